"""Suggests which arguments name what the actor must own, and which results create such a thing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from fcaudit.core.claims import as_id
from fcaudit.models import App, Ownership
from fcaudit.models.fields import ID_LENGTH
from fcaudit.review.suggestions.effects import looks_like_a_read
from fcaudit.review.suggestions.traffic import (
    MOST_PATHS,
    Leaf,
    Recent,
    SeenCall,
    Steps,
    Tool,
    is_named_as_an_id,
    noun_of,
    path_text,
)
from fcaudit.review.suggestions.values import Evidence, Json, Suggestion

_ACTOR = "actor"
_SURE_SHARE = 0.9
# For an argument whose name is owned in other tools too. One invented id among five should not hide it.
_SUPPORTED_SHARE = 0.75
_DOUBTFUL_SHARE = 0.6
_FEWEST_VALUES = 5
_FEWEST_VALUES_ELSEWHERE = 10
_FEWEST_NEW_IDS = 3
_MOST_WITHOUT_ACTOR = 0.01
_REMEMBERED_NEW_IDS = 50_000
_IDS_IN_A_QUERY = 900

# A tool's name, and a path in its results.
_Source = tuple[str, Steps]
_ANY_SOURCE: _Source = ("", ())


class _Record(NamedTuple):
    type: str
    owner: str
    is_granted: bool
    revoked_at: datetime | None


@dataclass
class _Argument:
    values: int = 0
    without_actor: int = 0
    # By resource type: the values that are the actor's or everyone's, only the actor's, and someone else's.
    owned: Counter[str] = field(default_factory=Counter)
    personal: Counter[str] = field(default_factory=Counter)
    foreign: Counter[str] = field(default_factory=Counter)
    # Those with no record, which an earlier write had returned to the same actor.
    created: Counter[_Source] = field(default_factory=Counter)

    def own(self, type_: str) -> int:
        return self.owned[type_] + (0 if type_ == _ACTOR else self.created.total())

    def likeliest_type(self) -> str | None:
        # A user's id may be in the records too. Comparing it with the actor needs none.
        return max(self.personal, key=lambda type_: (self.owned[type_], type_ == _ACTOR), default=None)


@dataclass
class _ResultField:
    values: int = 0
    # Neither among the call's arguments nor in the loaded records.
    new: int = 0


@dataclass
class CheckedTypes:
    """What is known of the resource types whose owner some tool checks, or is suggested to check."""

    # For the ids that a write had returned: how often each was then given as each type.
    uses: defaultdict[_Source, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # By the type's own name, and by the noun of each argument that has it.
    named: dict[str, str] = field(default_factory=dict)
    in_force: set[str] = field(default_factory=set)
    # In force, or suggested without doubt.
    sure: set[str] = field(default_factory=set)


class Owners:
    """Give it all the calls before you ask for a suggestion."""

    def __init__(self, app: App, tools: list[Tool]) -> None:
        self._app, self._tools = app, tools
        self.has_records = Ownership.objects.filter(app=app).exists()
        self._writes = {tool.name for tool in tools if not looks_like_a_read(tool)}
        self._arguments: dict[str, defaultdict[Steps, _Argument]] = {one.name: defaultdict(_Argument) for one in tools}
        self._results: dict[str, defaultdict[Steps, _ResultField]] = {
            one.name: defaultdict(_ResultField) for one in tools
        }
        self._new_ids: Recent[tuple[str, str], _Source] = Recent(_REMEMBERED_NEW_IDS)

    def see(self, calls: list[SeenCall]) -> None:
        """Takes many calls at once, so that one query finds the records of all their values."""
        ids = [(_ids(call.argument_leaves), self._returned_ids(call)) for call in calls]
        records = self._records({id_ for given, returned in ids for _, id_ in given + returned})
        for call, (given, returned) in zip(calls, ids, strict=True):
            for steps, id_ in given:
                self._see_argument(call, self._arguments[call.tool.name][steps], id_, records.get(id_, []))
            fields, echoed = self._results[call.tool.name], {id_ for _, id_ in given} | {call.actor}
            for steps, id_ in returned:
                if call.actor and (steps in fields or len(fields) < MOST_PATHS):
                    fields[steps].values += 1
                    if id_ not in echoed and all(record.is_granted for record in records.get(id_, [])):
                        fields[steps].new += 1
                        self._new_ids.setdefault((call.actor, id_), (call.tool.name, steps))

    def _returned_ids(self, call: SeenCall) -> list[tuple[Steps, str]]:
        if call.failed or not call.actor or call.tool.name not in self._writes:
            return []
        return _ids([leaf for leaf in call.result_leaves if is_named_as_an_id(leaf[0])])

    def _records(self, ids: set[str]) -> dict[str, list[_Record]]:
        found = defaultdict(list)
        remaining = iter(ids if self.has_records else ())
        while some := list(islice(remaining, _IDS_IN_A_QUERY)):
            rows = Ownership.objects.filter(app=self._app, resource_id__in=some)
            columns = ("resource_id", "resource_type", "owner", "granted_by", "revoked_at")
            for id_, type_, owner, granted_by, revoked_at in rows.values_list(*columns):
                found[id_].append(_Record(type_, owner, granted_by is not None, revoked_at))
        return found

    def _see_argument(self, call: SeenCall, argument: _Argument, id_: str, records: list[_Record]) -> None:
        if not call.actor:
            argument.without_actor += 1
            return
        argument.values += 1
        owners = defaultdict(set, {_ACTOR: {call.actor}} if id_ == call.actor else {})
        for record in records:
            if record.revoked_at is None or record.revoked_at > call.recorded.at:
                owners[record.type].add(record.owner)
        for type_, of_type in owners.items():
            if call.actor in of_type:
                argument.personal[type_] += 1
            (argument.owned if call.actor in of_type or "*" in of_type else argument.foreign)[type_] += 1
        if not owners and (source := self._new_ids.get((call.actor, id_))):
            argument.created[source] += 1

    def resources(self, tool: Tool) -> Iterator[Suggestion]:
        guarded = {rule.path.steps for rule in tool.definition.resources}
        for steps in tool.arguments:
            if steps not in guarded and (suggestion := self._resource(tool, steps)):
                yield suggestion

    def _resource(self, tool: Tool, steps: Steps) -> Suggestion | None:
        seen = self._arguments[tool.name].get(steps) or _Argument()
        elsewhere = self._elsewhere(tool, steps)
        recorded_type = seen.likeliest_type() or elsewhere.likeliest_type()
        type_ = recorded_type or (noun_of(steps) if seen.created.total() >= _FEWEST_VALUES else None)
        if not type_ or seen.own(type_) < _DOUBTFUL_SHARE * seen.values:
            return None
        is_supported = elsewhere.own(type_) >= max(_FEWEST_VALUES_ELSEWHERE, _SURE_SHARE * elsewhere.values)
        if not (seen.values or is_supported):
            return None

        evidence = _findings(steps, type_, seen)
        if is_supported and seen.own(type_) < max(_FEWEST_VALUES, _SURE_SHARE * seen.values):
            counts = {"owned": elsewhere.own(type_), "total": elsewhere.values}
            evidence.append(Evidence("owned_elsewhere", {"path": path_text(steps), **counts}))
        doubts = []
        if seen.own(type_) < (_SUPPORTED_SHARE if is_supported else _SURE_SHARE) * seen.values:
            doubts.append(Evidence("often_not_owned"))
        if seen.values < _FEWEST_VALUES and not is_supported:
            doubts.append(Evidence("few_values", {"total": seen.values, "needed": _FEWEST_VALUES}))
        if seen.without_actor > _MOST_WITHOUT_ACTOR * seen.values:
            doubts.append(Evidence("values_without_actor", {"count": seen.without_actor}))
        if not recorded_type:
            doubts.append(Evidence("type_has_no_records", {"type": type_}))
        change = {"resources": [{"path": path_text(steps), "type": type_}]}
        subject = f"resources {path_text(steps)}"
        return tool.suggest("ownership", subject, change, *evidence, *doubts, doubtful=bool(doubts))

    def _elsewhere(self, tool: Tool, steps: Steps) -> _Argument:
        """The sum over the other tools' ids of the same thing, such as every `order_id`."""
        total = _Argument()
        if is_named_as_an_id(steps) and (noun := noun_of(steps)) in self._ids_by_noun:
            _add(total, self._ids_by_noun[noun])
            for own_steps, own in self._arguments[tool.name].items():
                if is_named_as_an_id(own_steps) and noun_of(own_steps) == noun:
                    _subtract(total, own)
        return total

    @cached_property
    def _ids_by_noun(self) -> dict[str, _Argument]:
        totals: defaultdict[str, _Argument] = defaultdict(_Argument)
        for arguments in self._arguments.values():
            for steps, seen in arguments.items():
                if is_named_as_an_id(steps) and (noun := noun_of(steps)):
                    _add(totals[noun], seen)
        return totals

    def grants(self, tool: Tool, checked: CheckedTypes) -> Iterator[Suggestion]:
        """For a write."""
        granted = {rule.path.steps for rule in tool.definition.grants}
        for steps, returned in self._results[tool.name].items():
            if steps in granted or returned.new < _SURE_SHARE * returned.values:
                continue
            used = checked.uses[tool.name, steps]
            type_ = used.most_common(1)[0][0] if used.total() else checked.named.get(noun_of(steps))
            if not type_ or not (used.total() or (noun_of(steps) and returned.new >= _FEWEST_NEW_IDS)):
                continue
            counts: Json = {"path": path_text(steps), "new": returned.new, "total": returned.values}
            evidence = [Evidence("creates_ids", counts)]
            if used.total():
                evidence.append(Evidence("created_ids_used", {"count": used.total()}))
            # A grant lets calls through that the present policy stops, so that is for a person to decide.
            doubts = [Evidence("loosens")] if type_ in checked.in_force else []
            if type_ not in checked.sure:
                doubts.append(Evidence("type_not_checked", {"type": type_}))
            change = {"grants": [{"path": path_text(steps), "type": type_}]}
            subject = f"grants {path_text(steps)}"
            yield tool.suggest("ownership", subject, change, *evidence, *doubts, doubtful=bool(doubts))

    def checked_types(self, resources: list[Suggestion]) -> CheckedTypes:
        """`resources` are those that are suggested for any tool."""
        checked = CheckedTypes()
        suggested = {(one.tool, one.change["resources"][0]["path"]): one for one in resources}
        for tool in self._tools:
            in_force = {rule.path.steps: rule.type for rule in tool.definition.resources}
            for steps in tool.arguments:
                one = suggested.get((tool.name, path_text(steps)))
                type_ = one.change["resources"][0]["type"] if one else in_force.get(steps)
                if not type_ or type_ == _ACTOR:
                    continue
                for source, count in (self._arguments[tool.name].get(steps) or _Argument()).created.items():
                    checked.uses[source][type_] += count
                for noun in (noun_of(steps), type_):
                    checked.named.setdefault(noun, type_)
                if not one:
                    checked.in_force.add(type_)
                if not (one and one.doubtful):
                    checked.sure.add(type_)
        return checked


def _add(total: _Argument, part: _Argument) -> None:
    total.values += part.values
    total.owned += part.owned
    total.personal += part.personal
    total.created[_ANY_SOURCE] += part.created.total()


def _subtract(total: _Argument, part: _Argument) -> None:
    total.values -= part.values
    total.owned -= part.owned
    total.personal -= part.personal
    total.created[_ANY_SOURCE] -= part.created.total()


def _ids(leaves: list[Leaf]) -> list[tuple[Steps, str]]:
    """The values that a record could hold."""
    ids = ((steps, as_id(value)) for steps, value in leaves)
    return [(steps, id_) for steps, id_ in ids if id_ is not None and len(id_) <= ID_LENGTH and id_.isprintable()]


def _findings(steps: Steps, type_: str, seen: _Argument) -> list[Evidence]:
    if not seen.values:
        return []
    counts: Json = {"path": path_text(steps), "owned": seen.own(type_), "total": seen.values}
    if type_ == _ACTOR:
        return [Evidence("is_actor", counts)]
    findings = [Evidence("owned", {**counts, "type": type_})]
    if seen.created:
        findings.append(Evidence("some_created", {"count": seen.created.total()}))
    if seen.own(type_) < seen.values:
        unknown = seen.values - seen.own(type_) - seen.foreign[type_]
        findings.append(Evidence("not_owned", {"foreign": seen.foreign[type_], "unknown": unknown}))
    return findings
