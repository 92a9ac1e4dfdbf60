"""Whether the model's next try, after a block, passed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from fcaudit.checks import jsontext
from fcaudit.checks.arguments import check_arguments
from fcaudit.checks.definition import ToolDefinition
from fcaudit.db import sql
from fcaudit.models import Call, Status
from fcaudit.reasons import REASONS
from fcaudit.registry import catalog
from fcaudit.review import store, subjects

_APPROVAL_STAGE = 8


class Try(NamedTuple):
    run_key: str
    ordinal: int
    call_id: Any
    app_id: int
    hour: int
    tool: str
    # Null if the name was no tool.
    version_id: int | None
    status: str
    reason: str | None
    # Null unless the call is a stored rejection whose next try is still awaited.
    problem_id: int | None

    @property
    def passed(self) -> bool:
        # A person's refusal is no fault of the call.
        return self.status != Status.BLOCKED or REASONS[self.reason or ""].stage == _APPROVAL_STAGE


def can_be_repaired(reason: str) -> bool:
    return REASONS[reason].retryable


def judge(after: int, through: int, new_problems: dict[UUID, int]) -> Iterator[tuple[Try, bool]]:
    """Each block that these events gave a next try, and whether that passed. `new_problems` are not yet stored."""
    for calls in _runs_with_blocks(after, through):
        run = _Run(calls)
        for call in calls:
            problem_id = call.problem_id or (not call.passed and new_problems.get(sql.as_uuid(call.call_id)))
            if problem_id and can_be_repaired(call.reason or "") and (again := run.next_try(call)):
                repaired = any(one.passed for one in again) and all(one.reason != call.reason for one in again)
                yield call._replace(problem_id=problem_id), repaired


class _Run:
    def __init__(self, calls: list[Try]) -> None:
        self.calls = calls
        self._subjects: dict[tuple[Any, int, bool], subjects.Subject] = {}

    def next_try(self, block: Try) -> list[Try]:
        """The calls of the first later turn that has any for the same tool and subject."""
        found: list[Try] = []
        for call in self.calls:
            if found and call.ordinal > found[0].ordinal:
                break
            if call.ordinal > block.ordinal and self._tries_again(block, call):
                found.append(call)
        return found

    def _tries_again(self, block: Try, later: Try) -> bool:
        if block.version_id and later.tool != block.tool:
            return False
        # After an unknown name, the tool that was called next says which arguments make the subject.
        if (version_id := block.version_id or later.version_id) is None:
            return True
        blocked, tried = self._subject(block, version_id, is_block=True), self._subject(later, version_id)
        return subjects.continues(blocked, tried, passed=later.passed)

    def _subject(self, call: Try, version_id: int, *, is_block: bool = False) -> subjects.Subject:
        tool = catalog.definition(call.app_id, version_id)
        if not (tool.resources or tool.key):
            return {}
        if (key := (call.call_id, version_id, is_block)) not in self._subjects:
            stored = self._stored[sql.as_uuid(call.call_id)]
            arguments = stored.arguments if call.version_id else _as_read_by(tool, stored.raw_arguments)
            self._subjects[key] = (
                subjects.of_block(tool, arguments, stored.problems or [])
                if is_block
                else subjects.of_call(tool, arguments)
            )
        return self._subjects[key]

    @cached_property
    def _stored(self) -> dict[UUID, Call]:
        ids = [sql.as_uuid(call.call_id) for call in self.calls]
        return Call.objects.only("arguments", "raw_arguments", "problems").in_bulk(ids)


def _as_read_by(tool: ToolDefinition, raw_arguments: str) -> Any:
    try:
        return check_arguments(tool, jsontext.loads(raw_arguments)).arguments
    except jsontext.JsonError:
        return None


def _runs_with_blocks(after: int, through: int) -> list[list[Try]]:
    found = store.select(
        f"SELECT t.run_key, t.ordinal, c.id, c.app_id, {store.hour('c.created_at')}, c.tool,"
        " c.tool_version_id, c.status, c.reason, r.problem_id"
        f" FROM fcaudit_turn t JOIN fcaudit_call c ON c.turn_id = t.id AND {store.PROPOSED}"
        " LEFT JOIN fcaudit_rejection r ON r.call_id = c.id AND r.repaired IS NULL"
        " WHERE t.run_key IN ("
        "  SELECT latest.run_key FROM fcaudit_event e JOIN fcaudit_turn latest ON latest.id = e.turn_id"
        "  WHERE e.seq > %s AND e.seq <= %s AND latest.ordinal > 1 AND EXISTS ("
        "   SELECT 1 FROM fcaudit_turn earlier JOIN fcaudit_call block ON block.turn_id = earlier.id"
        "   WHERE earlier.run_key = latest.run_key AND earlier.ordinal < latest.ordinal"
        # As an expression, so that no planner starts from all the blocked calls there are.
        "   AND block.status || '' = 'blocked')"
        " ) ORDER BY t.ordinal",
        after,
        through,
    )
    runs = defaultdict(list)
    for row in found:
        runs[row[0]].append(Try(*row))
    return list(runs.values())
