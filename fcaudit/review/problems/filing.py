"""Files each blocked or duplicate call under its problem, and notes the tool names that models made up.

`review/counts/rollup.py` runs it on each batch of audit events.
"""

import json
from collections import Counter, defaultdict
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from fcaudit.engine.database import sql
from fcaudit.models import Problem, ProblemCount, Rejection, ToolVersion
from fcaudit.policy.definition import schema_of
from fcaudit.review.counts import buckets, store, totals
from fcaudit.review.problems import repairs, triage
from fcaudit.review.problems.name_groups import NameGroupUpdate

_CALLS_BACK = 100
_OF_CONVERSATION = "fcaudit_call c WHERE c.app_id = %s AND c.conversation = %s"
_OF_RUN = (
    "fcaudit_turn own JOIN fcaudit_turn t ON t.run_key = own.run_key JOIN fcaudit_call c ON c.turn_id = t.id"
    " WHERE own.id = %s"
)

MOST_PATHS = 50
_TALLIES = ("count", "retried", "repaired")


class _UnknownCall(NamedTuple):
    app_id: int
    name: str
    call_id: UUID
    turn_id: UUID
    at: datetime
    actor: str | None
    conversation: str | None
    run: str | None


class _Echo(NamedTuple):
    tool: str
    same_actor: bool


def _find_echo(sent: _UnknownCall) -> _Echo | None:
    """The earlier result from which the model copied this unknown name, if a field of a recent result has that name."""
    if sent.conversation is None and sent.run is None:
        return None
    source, keys = (
        (_OF_CONVERSATION, [sent.app_id, sent.conversation]) if sent.conversation else (_OF_RUN, [sent.turn_id])
    )
    candidates = store.select(
        f"SELECT tool, actor, result FROM (SELECT c.tool, c.actor, c.result, c.ended_at FROM {source} AND c.id < %s"
        f" AND {store.PROPOSED}"
        f" ORDER BY c.id DESC LIMIT {_CALLS_BACK}) AS earlier WHERE ended_at <= %s AND {store.FIND}(result, %s) > 0",
        *keys,
        sent.call_id,
        sent.at,
        # With no closing quote, as that is escaped where a result holds JSON as text.
        json.dumps(sent.name)[:-1],
    )
    for tool, actor, result in sorted(candidates, key=lambda row: row[1] != sent.actor):
        if _has_field(json.loads(result), sent.name):
            return _Echo(tool, actor == sent.actor)
    return None


def _has_field(result: Any, name: str) -> bool:
    left = [result]
    while left:
        value = left.pop()
        if isinstance(value, dict):
            if name in value:
                return True
            left += value.values()
        elif isinstance(value, list):
            left += value
        elif isinstance(value, str) and f'"{name}":' in value:
            # Many tools return JSON as text.
            return True
    return False


class ProblemUpdate:
    """What a batch of events changes in the problems. `file` and `judge` only read, and `save` writes."""

    def __init__(self) -> None:
        self._paths, self._declared = cache(_capped_paths), cache(_declared_steps)
        self._books: dict[int, NameGroupUpdate] = {}
        self._problems: dict[tuple[int, str, str, str], store.Occurrences] = {}
        self._tallies: dict[tuple[int, int, int], Counter[str]] = defaultdict(Counter)
        self._new: dict[UUID, Rejection] = {}
        self._verdicts: dict[bool | None, list[UUID]] = defaultdict(list)

    def file(self, after: int, through: int) -> None:
        for row in _newly_rejected(after, through):
            self._file(*row)
        for book in self._books.values():
            book.place_noted()

    def judge(self, runs: list[list[repairs.Try]]) -> None:
        """Note, for each block in these runs, whether the model's next try passed."""
        new_problems = {call_id: rejection.problem_id for call_id, rejection in self._new.items()}
        for block, repaired in repairs.changed_verdicts(runs, new_problems):
            self._judged(block, repaired)

    def _file(
        self, call_id: Any, app_id: int, at: Any, tool: str, version: int | None, reason: str, *more: Any
    ) -> None:
        hour, problems, turn_id, mode, created_at, *speaker = more
        call_id, at, echo_of = sql.as_uuid(call_id), sql.aware(at), None
        # A replayed call was made when its log says, and not when it was judged.
        judged_at, at = at, sql.aware(created_at) if mode == "check" else at
        if reason == "unknown_tool":
            echo_of = self._note_name(
                _UnknownCall(app_id, tool, call_id, sql.as_uuid(turn_id), judged_at, *speaker), at
            )
        path = ""
        if version is None:
            tool = totals.NONE
        elif found := json.loads(problems or "[]"):
            first, declared = found[0], self._declared(version)
            path = first.get("rule") or triage.general_path(first.get("path", ""), reason, declared)
            path = self._paths(app_id, tool, reason).admit(path)
        store.note(self._problems, (app_id, tool, reason, path), at)
        problem_id = triage.problem_id(app_id, tool, reason, path)
        self._tallies[app_id, hour, problem_id]["count"] += 1
        self._new[call_id] = Rejection(call_id=call_id, app_id=app_id, problem_id=problem_id, at=at, echo_of=echo_of)

    def _note_name(self, sent: _UnknownCall, at: datetime) -> str | None:
        if sent.app_id not in self._books:
            self._books[sent.app_id] = NameGroupUpdate(sent.app_id)
        echo = _find_echo(sent)
        self._books[sent.app_id].note(sent.name, at, echo.tool if echo else None)
        return echo.tool if echo and echo.same_actor else None

    def _judged(self, block: repairs.Try, repaired: bool | None) -> None:
        assert block.problem_id is not None
        tallies = self._tallies[block.app_id, block.hour, block.problem_id]
        tallies["retried"] += (repaired is not None) - (block.stored_verdict is not None)
        tallies["repaired"] += bool(repaired) - bool(block.stored_verdict)
        if (call_id := sql.as_uuid(block.call_id)) in self._new:
            self._new[call_id].repaired = repaired
        else:
            self._verdicts[repaired].append(call_id)

    def save(self) -> None:
        problems = [
            dict(zip(("app_id", "tool", "reason", "path"), key, strict=True), id=triage.problem_id(*key)) | vars(seen)
            for key, seen in self._problems.items()
        ]
        store.add(Problem, ["id"], store.SEEN, problems)
        store.add(ProblemCount, ["app_id", "span", "start", "problem_id"], _TALLIES, self._bucketed())
        Rejection.objects.bulk_create(self._new.values())
        for repaired, call_ids in self._verdicts.items():
            Rejection.objects.filter(pk__in=call_ids).update(repaired=repaired)
        for book in self._books.values():
            book.save()

    def _bucketed(self) -> list[dict[str, int]]:
        found: dict[tuple[int, ...], Counter[str]] = defaultdict(Counter)
        for (app_id, hour, problem_id), tallies in self._tallies.items():
            for span, start in buckets.containing(hour):
                found[app_id, span, start, problem_id].update(tallies)
        return [
            {"app_id": app_id, "span": span, "start": start, "problem_id": problem_id}
            | {name: tallies[name] for name in _TALLIES}
            for (app_id, span, start, problem_id), tallies in found.items()
        ]


def _newly_rejected(after: int, through: int) -> list[tuple[Any, ...]]:
    return store.select(
        f"SELECT c.id, c.app_id, e.at, c.tool, c.tool_version_id, e.reason, {store.hour('c.created_at')}, c.problems,"
        " c.turn_id, c.mode, c.created_at, c.actor, c.conversation, c.run"
        " FROM fcaudit_event e JOIN fcaudit_call c ON c.id = e.call_id"
        f" WHERE e.seq > %s AND e.seq <= %s AND e.status IN ('blocked', 'duplicate') AND {store.PROPOSED}"
        # File each call once. A duplicate can become one a second time, when the settling of its first call is
        # reversed.
        " AND (e.revision = 0 OR NOT EXISTS (SELECT 1 FROM fcaudit_event earlier WHERE earlier.call_id = e.call_id"
        "  AND earlier.revision < e.revision AND earlier.status IN ('blocked', 'duplicate')))",
        after,
        through,
    )


def _capped_paths(app_id: int, tool: str, reason: str) -> store.CappedValues:
    statement = "SELECT path FROM fcaudit_problem WHERE app_id = %s AND tool = %s AND reason = %s"
    return store.CappedValues(
        (path for (path,) in store.select(statement, app_id, tool, reason)), MOST_PATHS, triage.OTHER_PATHS
    )


def _declared_steps(version_id: int) -> frozenset[str]:
    definition = ToolVersion.objects.values_list("definition", flat=True).get(pk=version_id)
    return triage.declared_steps(schema_of(definition))
