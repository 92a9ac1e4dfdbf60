"""Reads an app's recorded calls, and drafts each tool's policy.

One pass gathers the evidence for every kind of suggestion, and a second counts the calls that each would have stopped.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice

from fcaudit.core.definitions import parse_definition
from fcaudit.models import App, Call, Status
from fcaudit.policy import omissions
from fcaudit.policy.definition.fields import DefinitionError
from fcaudit.policy.redaction import MASK
from fcaudit.registry.tools import loading
from fcaudit.registry.tools.backtest.recorded import Record, RecordedCall
from fcaudit.review.suggestions import counting
from fcaudit.review.suggestions.bounds import Bounds
from fcaudit.review.suggestions.effects import Effects, looks_like_a_read
from fcaudit.review.suggestions.keys import Keys
from fcaudit.review.suggestions.ownership import CheckedTypes, Owners
from fcaudit.review.suggestions.recipients import Recipients
from fcaudit.review.suggestions.results import Results, sign_of
from fcaudit.review.suggestions.secrets import Secrets
from fcaudit.review.suggestions.traffic import SeenCall, Tool
from fcaudit.review.suggestions.values import Draft, Evidence, Suggestion, ToolDraft, applied

_CALLS_AT_ONCE = 250
_ENOUGH_FOR_AN_APP = 100
_ENOUGH_FOR_A_TOOL = 20
_FAILED = (Status.REFUSED, Status.FAILED, Status.BLOCKED, Status.SKIPPED)


def draft(app: App, *, since: datetime | None = None, progress: Callable[[str], None] = lambda line: None) -> Draft:
    """It changes nothing. `progress` is given a line of English every few hundred calls."""
    record = Record(app)
    registered = record.setup.catalog.tools
    written = (one for one in loading.dump(app).tools if one["name"] in registered)
    tools = {one["name"]: Tool(one, registered[one["name"]].definition) for one in written}
    study = _Study(app, tools)
    calls, total, done = record.calls(since=since), record.count(since=since), 0
    while some := list(islice(calls, _CALLS_AT_ONCE)):
        study.see(some)
        done += len(some)
        progress(f"{done:,} calls read ({done / max(total, done):.0%})")

    def judged(number: int) -> None:
        if number % _CALLS_AT_ONCE == 0:
            progress(f"{number:,} calls judged under the draft")

    suggestions = counting.counted(record, tools, study.suggestions(), since=since, progress=judged)
    drafts, by_tool = [], _by_tool(suggestions)
    for tool in tools.values():
        own = tuple(by_tool[tool.name])
        drafts.append(ToolDraft(tool.name, tool.written, tool.calls, own, tuple(study.notes_on(tool, own))))
    return Draft(app.name, done, tuple(drafts), tuple(study.notes()))


def _by_tool(suggestions: list[Suggestion]) -> defaultdict[str, list[Suggestion]]:
    by_tool = defaultdict(list)
    for one in suggestions:
        by_tool[one.tool].append(one)
    return by_tool


class _Study:
    """The evidence of every kind."""

    def __init__(self, app: App, tools: dict[str, Tool]) -> None:
        self._app, self._tools = app, tools
        every = list(tools.values())
        self._reads = {tool.name for tool in every if looks_like_a_read(tool)}
        self._effects, self._owners = Effects(every), Owners(app, every)
        self._keys, self._bounds, self._secrets = Keys(every), Bounds(every), Secrets()
        self._results, self._recipients = Results(self._reads), Recipients(every, self._reads)
        self._totals: Counter[str] = Counter()

    def see(self, recorded: list[RecordedCall]) -> None:
        calls = []
        for one in recorded:
            if call := self._usable(one):
                call.tool.calls += 1
                self._totals["usable"] += 1
                self._totals["with actor"] += bool(call.actor)
                self._totals["with result"] += call.result is not None
                for kind in (self._effects, self._keys, self._bounds, self._secrets, self._results, self._recipients):
                    kind.see(call)
                calls.append(call)
        self._owners.see(calls)

    def _usable(self, call: RecordedCall) -> SeenCall | None:
        """A call that the gate stopped says nothing of what is normal."""
        if (tool := self._tools.get(call.tool)) is None:
            self._totals["unregistered"] += 1
            return None
        if call.arguments is None or not call.was.goes_ahead:
            return None
        result = None if call.result in (MASK, omissions.ERASED) else call.result
        sign = sign_of(result, is_read=tool.name in self._reads)
        return SeenCall(tool, call, call.arguments, result, call.status in _FAILED or bool(sign and sign.is_failure))

    def suggestions(self) -> list[Suggestion]:
        tools = [tool for tool in self._tools.values() if not tool.definition.mismatch]
        resources = [one for tool in tools for one in self._owners.resources(tool)]
        checked, by_tool = self._owners.checked_types(resources), _by_tool(resources)
        return [
            one
            for tool in tools
            for one in _those_that_load(tool, list(self._suggestions_for(tool, checked, by_tool[tool.name])))
        ]

    def _suggestions_for(
        self, tool: Tool, checked: CheckedTypes, own_resources: list[Suggestion]
    ) -> Iterator[Suggestion]:
        effect: str = tool.definition.effect
        if suggested := self._effects.effect(tool):
            effect = effect if suggested.doubtful else suggested.change["effect"]
            yield suggested
        yield from own_resources
        if effect == "write":
            yield from self._for_a_write(tool, checked, own_resources)
        elif tool.name not in self._reads:
            # It may write, so these may matter. They wait for a person, who will settle the effect too.
            for one in self._for_a_write(tool, checked, own_resources):
                if one.kind != "effect":
                    yield replace(one, evidence=(*one.evidence, Evidence("only_if_write")), doubtful=True)
        yield from self._secrets.redactions(tool)
        yield from self._results.schemas(tool, is_read=effect == "read")

    def _for_a_write(self, tool: Tool, checked: CheckedTypes, own: list[Suggestion]) -> Iterator[Suggestion]:
        unsettled = Call.objects.filter(app=self._app, tool=tool.name, status__in=[Status.RUNNING, Status.UNKNOWN])
        # A write cannot have both.
        if repeats := self._keys.key(tool, has_unsettled_calls=unsettled.exists()) or self._effects.repeatable(tool):
            yield repeats
        yield from self._owners.grants(tool, checked)
        yield from self._bounds.bounds(tool)
        owned = [one.change["resources"][0]["path"] for one in own if not one.doubtful]
        yield from self._recipients.rules(tool, [*owned, *(rule.path.text for rule in tool.definition.resources)])

    def notes_on(self, tool: Tool, suggestions: tuple[Suggestion, ...]) -> Iterator[Evidence]:
        if tool.definition.mismatch:
            yield Evidence("policy_mismatch")
            return
        if tool.definition.effect == "undeclared" and not any("effect" in one.change for one in suggestions):
            yield Evidence("effect_unknown")
        if tool.calls < _ENOUGH_FOR_A_TOOL:
            yield Evidence("few_calls_of_tool", {"total": tool.calls, "needed": _ENOUGH_FOR_A_TOOL})
        yield from self._recipients.notes(tool)

    def notes(self) -> Iterator[Evidence]:
        totals = self._totals
        if totals["usable"] < _ENOUGH_FOR_AN_APP:
            yield Evidence("too_little_traffic", {"total": totals["usable"], "needed": _ENOUGH_FOR_AN_APP})
        if totals["unregistered"]:
            yield Evidence("unregistered_tools", {"count": totals["unregistered"]})
        if totals["usable"] and not totals["with actor"]:
            yield Evidence("no_actors")
        elif totals["usable"] and not self._owners.has_records:
            yield Evidence("no_records")
        if totals["usable"] and not totals["with result"]:
            yield Evidence("no_results")


def _those_that_load(tool: Tool, suggestions: list[Suggestion]) -> list[Suggestion]:
    """Without any that the definition has no room for, such as a 101st rule, or a second rule of one name."""
    kept: list[Suggestion] = []
    document = tool.definition.document
    for one in suggestions:
        changed = applied(document, [one.change])
        try:
            if parse_definition(tool.name, changed).mismatch:
                continue
        except DefinitionError:
            continue
        kept.append(one)
        # A doubtful `read` must not rule out what follows it.
        document = document if one.doubtful and "effect" in one.change else changed
    return kept
