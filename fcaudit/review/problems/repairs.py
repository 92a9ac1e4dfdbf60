"""Works out whether a blocked call was repaired: whether the model's next try at the same thing passed.

"The same thing" is the same tool and the same subject, so that a refund of order 2 does not count as the repair of a
refund of order 1. A try can wait for a fact or a person, and be blocked or skipped afterwards. So a run is judged again
whenever one of its calls changes status, and the answer may change.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from fcaudit.audit import tombstones
from fcaudit.core.checks import REASONS
from fcaudit.core.claims import comparable
from fcaudit.engine import catalog
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk
from fcaudit.models import Call, Rejection, Status
from fcaudit.policy import jsontext
from fcaudit.policy.arguments import check_arguments
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.jsontext import canonical
from fcaudit.review.counts import store

# What a call is about: the values at the paths of its tool's resources and business key. A path with no value is left
# out.
Subject = dict[str, set[str]]

_APPROVAL_STAGE = 8
_RECHECKED_AT_ONCE = 500


def _subject_of_call(tool: ToolDefinition, arguments: Any) -> Subject:
    return _subject_values(tool, arguments, faulty=(), with_key=True)


def _subject_of_block(tool: ToolDefinition, arguments: Any, problems: list[dict[str, Any]]) -> Subject:
    """The subject of a blocked call. The values that were at fault are left out, since a repair has to change those."""
    faulty = [problem["path"] for problem in problems if problem.get("path")]
    # A rule does not say which value it objects to, and that may be part of the business key, such as an amount.
    by_rule = any(problem.get("rule") for problem in problems)
    return (by_rule and _subject_values(tool, arguments, faulty, with_key=False)) or _subject_values(
        tool, arguments, faulty, with_key=True
    )


def _has_same_subject(block: Subject, later: Subject, *, passed: bool) -> bool:
    """Whether a later call is about the same thing.

    One that was also blocked counts even if it left its subject out.
    """
    return all(values & later[path] if path in later else not passed for path, values in block.items())


def _subject_values(tool: ToolDefinition, arguments: Any, faulty: Collection[str], *, with_key: bool) -> Subject:
    subject: Subject = {}
    if isinstance(arguments, dict):
        for path in [*(rule.path for rule in tool.resources), *(tool.key if with_key else ())]:
            for place, value in path.find(arguments, misshapen=False):
                at_fault = any(fault == place or fault.startswith((f"{place}.", f"{place}[")) for fault in faulty)
                if value is not None and not at_fault:
                    subject.setdefault(path.text, set()).add(str(canonical(comparable(value))))
    return subject


class Try(NamedTuple):
    """One proposed call of a run, with what is needed to judge repairs."""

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
    # It is queued, and has yet to get its turn, its facts and its last checks.
    is_waiting: bool
    # What the model was told, as JSON text. It is read only for `facts_unavailable`.
    told: str | None
    # Null unless the call is a stored rejection.
    problem_id: int | None
    stored_verdict: bool | None

    @property
    def passed(self) -> bool:
        if self.status == Status.BLOCKED:
            # A person's refusal is no fault of the call.
            return REASONS[self.reason or ""].stage == _APPROVAL_STAGE
        return not self.is_waiting and self.status != Status.SKIPPED

    @property
    def can_be_repaired(self) -> bool:
        if self.status != Status.BLOCKED or not REASONS[self.reason or ""].retryable:
            return False
        # Some facts can never be had, such as one that is too large, and the model is then told not to try again.
        error = json.loads(self.told)["error"] if self.told else {}
        return error.get("retryable", True) or error == tombstones.TOLD["error"]["error"]


# Counts and lookups, which no planner can turn into joins. For a join, PostgreSQL would read every call and every turn
# for each batch of events, at least until it has statistics on them.
_MOVED_AFTER_A_BLOCK = """
    SELECT run_key FROM (
        SELECT DISTINCT (
            SELECT run_key FROM fcaudit_turn
            WHERE id = coalesce(e.turn_id, (SELECT turn_id FROM fcaudit_call WHERE id = e.call_id))) AS run_key
        FROM fcaudit_event e WHERE e.seq > %s AND e.seq <= %s AND (e.turn_id IS NOT NULL OR e.revision > 0
        AND (e.status IN ('held', 'queued') OR e.previous_status IN ('held', 'queued')))) AS moved
    WHERE 0 < (
        SELECT count(*) FROM fcaudit_turn earlier WHERE earlier.run_key = moved.run_key
        AND earlier.ordinal < (SELECT max(ordinal) FROM fcaudit_turn WHERE run_key = moved.run_key)
        AND 0 < (SELECT count(*) FROM fcaudit_call WHERE turn_id = earlier.id AND status || '' = 'blocked'))"""
_TRIES = bulk.Statement(
    {"run_key": "text"},
    f"""SELECT t.run_key, t.ordinal, c.id, c.app_id, {store.hour("c.created_at")}, c.tool, c.tool_version_id,
    c.status, c.reason, c.status = 'queued' AND c.due_at IS NULL AND c.attempts = 0,
    CASE WHEN c.status = 'blocked' AND c.reason = 'facts_unavailable' THEN c.told END, r.problem_id, r.repaired
    FROM {{given}} CROSS JOIN fcaudit_turn t CROSS JOIN fcaudit_call c LEFT JOIN fcaudit_rejection r ON r.call_id = c.id
    WHERE t.run_key = given.run_key AND c.turn_id = t.id AND {store.PROPOSED} ORDER BY t.ordinal""",
)


def runs_that_moved(after: int, through: int) -> list[list[Try]]:
    """The runs with a turn after a block, in which these events added a turn or moved a call that had not started."""
    return _read_runs(_MOVED_AFTER_A_BLOCK, after, through)


def runs_to_recheck(after: UUID) -> tuple[list[list[Try]], UUID | None]:
    """The runs of the next blocks that are stored as repaired, and the last of those blocks. None if there are none."""
    repaired = Rejection.objects.filter(repaired=True, pk__gt=after).order_by("pk")
    if not (blocks := list(repaired.values_list("pk", flat=True)[:_RECHECKED_AT_ONCE])):
        return [], None
    runs = _read_runs(
        "SELECT DISTINCT its.run_key FROM fcaudit_call block JOIN fcaudit_turn its ON its.id = block.turn_id"
        f" WHERE block.id IN ({', '.join(['%s'] * len(blocks))})",
        *blocks,
    )
    return runs, blocks[-1]


def changed_verdicts(runs: list[list[Try]], new_problems: dict[UUID, int]) -> Iterator[tuple[Try, bool | None]]:
    """Each block whose verdict is not the stored one. `new_problems` are those of blocks that are not yet stored."""
    for calls in runs:
        run = _RunOfTries(calls)
        for call in calls:
            problem_id = call.problem_id or new_problems.get(sql.as_uuid(call.call_id))
            if problem_id and (verdict := run.verdict(call)) != call.stored_verdict:
                yield call._replace(problem_id=problem_id), verdict


class _RunOfTries:
    def __init__(self, calls: list[Try]) -> None:
        self.calls = calls
        self._subjects: dict[tuple[Any, int, bool], Subject] = {}

    def verdict(self, block: Try) -> bool | None:
        """Whether its next try passed. None if it has none, or while that is not known."""
        if not block.can_be_repaired:
            return None
        if block.stored_verdict is not None and self._is_erased(block):
            # Its arguments were erased, so keep the stored answer, unless that says repaired and no later call of the
            # tool passed.
            later = (one for one in self.calls if one.ordinal > block.ordinal)
            if not block.stored_verdict or any(one.passed and self._is_same_tool(block, one) for one in later):
                return bool(block.stored_verdict)
        again = self._next_try(block)
        if any(one.reason == block.reason for one in again):
            return False
        if not again or any(one.is_waiting for one in again):
            return None
        return any(one.passed for one in again)

    def _is_erased(self, call: Try) -> bool:
        return self._stored[sql.as_uuid(call.call_id)].wire == tombstones.CALL["wire"]

    @staticmethod
    def _is_same_tool(block: Try, later: Try) -> bool:
        """After an unknown name, any tool may be the one that was meant."""
        return not block.version_id or later.tool == block.tool

    def _next_try(self, block: Try) -> list[Try]:
        """The calls of the first later turn that has any for the same tool and subject."""
        found: list[Try] = []
        for call in self.calls:
            if found and call.ordinal > found[0].ordinal:
                break
            if call.ordinal > block.ordinal and self._tries_again(block, call):
                found.append(call)
        return found

    def _tries_again(self, block: Try, later: Try) -> bool:
        # A skipped call was never judged to the end, so it neither passed nor failed.
        if later.status == Status.SKIPPED or not self._is_same_tool(block, later):
            return False
        # After an unknown name, the tool that was called next says which arguments make the subject.
        if (version_id := block.version_id or later.version_id) is None:
            return True
        blocked, tried = self._subject(block, version_id, is_block=True), self._subject(later, version_id)
        return _has_same_subject(blocked, tried, passed=later.passed or later.is_waiting)

    def _subject(self, call: Try, version_id: int, *, is_block: bool = False) -> Subject:
        tool = catalog.definition(call.app_id, version_id)
        if not (tool.resources or tool.key):
            return {}
        if (key := (call.call_id, version_id, is_block)) not in self._subjects:
            stored = self._stored[sql.as_uuid(call.call_id)]
            arguments = stored.arguments if call.version_id else _as_read_by(tool, stored.raw_arguments)
            self._subjects[key] = (
                _subject_of_block(tool, arguments, stored.problems or [])
                if is_block
                else _subject_of_call(tool, arguments)
            )
        return self._subjects[key]

    @cached_property
    def _stored(self) -> dict[UUID, Call]:
        ids = [sql.as_uuid(call.call_id) for call in self.calls]
        return Call.objects.only("arguments", "raw_arguments", "problems", "wire").in_bulk(ids)


def _as_read_by(tool: ToolDefinition, raw_arguments: str) -> Any:
    try:
        return check_arguments(tool, jsontext.loads(raw_arguments)).arguments
    except jsontext.JsonError:
        return None


def _read_runs(run_keys: str, *parameters: Any) -> list[list[Try]]:
    """The calls of each run that the query `run_keys` selects, as they are now. It must select each only once."""
    wanted = [{"run_key": run_key} for (run_key,) in store.select(run_keys, *parameters)]
    runs = defaultdict(list)
    for row in bulk.read(_TRIES, wanted):
        runs[row[0]].append(Try(*row))
    return list(runs.values())
