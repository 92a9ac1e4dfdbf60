"""Whether the model's next try, after a block, passed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import UUID

from fcaudit.db import sql
from fcaudit.models import Status
from fcaudit.reasons import REASONS
from fcaudit.review import store

_APPROVAL_STAGE = 8


class Try(NamedTuple):
    run_key: str
    ordinal: int
    call_id: Any
    app_id: int
    hour: int
    tool: str
    known: bool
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
        for call in calls:
            problem_id = call.problem_id or (not call.passed and new_problems.get(sql.as_uuid(call.call_id)))
            if problem_id and can_be_repaired(call.reason or "") and (again := _next_try(call, calls)):
                repaired = any(one.passed for one in again) and all(one.reason != call.reason for one in again)
                yield call._replace(problem_id=problem_id), repaired


def _next_try(block: Try, calls: list[Try]) -> list[Try]:
    later = [call for call in calls if call.ordinal > block.ordinal and (call.tool == block.tool or not block.known)]
    return [call for call in later if call.ordinal == later[0].ordinal]


def _runs_with_blocks(after: int, through: int) -> list[list[Try]]:
    found = store.select(
        f"SELECT t.run_key, t.ordinal, c.id, c.app_id, {store.hour('c.created_at')}, c.tool,"
        " c.tool_version_id IS NOT NULL, c.status, c.reason, r.problem_id"
        " FROM fcaudit_turn t JOIN fcaudit_call c ON c.turn_id = t.id AND c.fact_for_id IS NULL"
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
