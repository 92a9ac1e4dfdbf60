"""Each way in which a call can move on. A step works inside one change, and does nothing if it no longer applies."""

import random
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.functional import cached_property

from fcaudit.audit.change import Change
from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.jsontext import dumps, find_poison, plain, printable
from fcaudit.checks.redaction import MASK
from fcaudit.core import outcomes
from fcaudit.core.outcomes import Outcome
from fcaudit.execution import endings, order
from fcaudit.execution.claiming import claim
from fcaudit.execution.endings import Columns
from fcaudit.models import App, Call, Status
from fcaudit.policy import claims, ownership
from fcaudit.policy.demands import demand
from fcaudit.policy.resources import named_by
from fcaudit.registry import catalog

# How long after a call's timeout its worker has to report, before the call is given up as lost.
GRACE_S = 5
_LONGEST_BACKOFF_S = 30
_LONGEST_MESSAGE = 2000


@dataclass
class Step:
    change: Change
    call: Call
    app: App

    @cached_property
    def tool(self) -> ToolDefinition:
        """The version that judged the call, whatever has been registered since."""
        return catalog.definition(self.app, self.call.tool_version_id)

    def update(self, kind: str, data: Any = None, **columns: Any) -> None:
        self.change.update_call(self.call, kind, data, **columns)

    def end(self, columns: Columns, kind: str | None = None, data: Any = None, true_result: Any = None) -> None:
        """End the call, or settle it, and do what that means for its key, caps and grants."""
        change, call, status = self.change, self.call, columns["status"]
        if call.duplicate_of_id or status == Status.UNKNOWN:
            pass
        elif status == Status.SUCCEEDED:
            claims.confirm(change, call, self.tool)
            if self.tool.grants:
                data = {**(data or {}), "grants": ownership.grant(change, self.app, call, self.tool, true_result)}
        else:
            claims.give_back(change, call, self.tool)
        self.update(kind or str(status), data, **(endings.revised(columns) if call.ended else columns))


def advance(step: Step) -> None:
    """Move a call that waits for others: skip it, end it as a repeat, claim for it, or let it start."""
    call, now = step.call, step.change.now
    if call.status == Status.UNKNOWN and call.duplicate_of_id:
        if (first := order.first_of(call)).status != Status.UNKNOWN:
            step.end(endings.like(now, first), "settled")
        return
    if not order.is_waiting(call):
        return
    readiness = order.readiness(call.waits_for, call.sequential, order.statuses(call))
    if readiness == "skip":
        step.end(endings.skipped(now))
    elif readiness == "wait" or call.status == Status.HELD:
        return
    elif call.duplicate_of_id:
        if (first := order.first_of(call)).ended:
            step.end(endings.like(now, first))
    elif call.claim_pending:
        _claim_now(step)
    else:
        step.update("ready", due_at=now)


def _claim_now(step: Step) -> None:
    call, now, arguments = step.call, step.change.now, step.call.true_arguments
    wanted = demand(step.app, step.tool, call.actor, arguments, call.keyless_run)
    columns = claim(claims.Ledger(step.change, [wanted]), call, step.tool, arguments, wanted, now)
    if columns["status"] == Status.QUEUED and "duplicate_of_id" not in columns:
        columns["due_at"] = now
    step.update("claimed" if columns.get("due_at") else str(columns["status"]), claim_pending=False, **columns)


def start(step: Step) -> None:
    """Take a ready call for one attempt. Whoever commits this is the only one who may run it."""
    call, now = step.call, step.change.now
    if call.status != Status.QUEUED or call.due_at is None or (call.attempts and call.due_at > now):
        return
    if expire(step):
        return
    if not catalog.of(step.app).is_enabled(call.tool):
        _abandon(step, endings.blocked(now, "tool_disabled"))
        return
    extra: Columns = {}
    if call.recheck and not call.attempts:
        arguments = call.true_arguments
        if problems := ownership.check(step.app, call.actor, [named_by(step.tool, arguments)])[0]:
            columns = endings.not_owned(now, step.tool, step.tool.redact.problems(problems, arguments))
            if not step.tool.observe:
                step.end(columns)
                return
            extra = {} if call.would_block else {"would_block": columns["reason"], "problems": columns["problems"]}
    now = timezone.now()
    due_at = now + timedelta(seconds=step.tool.timeout_s + (0 if call.handler_type == "app" else GRACE_S))
    state = {"status": Status.RUNNING, "attempts": call.attempts + 1, "started_at": call.started_at or now}
    step.update("handed_out" if call.handler_type == "app" else "started", due_at=due_at, **state, **extra)


def expire(step: Step) -> bool:
    """End a call whose time is up. Gives whether it was."""
    call, now = step.call, step.change.now
    allowance = settings.FCAUDIT_START_WITHIN_S if call.status == Status.QUEUED else 0
    if call.ended or call.due_at is None or call.due_at + timedelta(seconds=allowance) > now:
        return False
    if call.status == Status.HELD:
        step.end(endings.blocked(now, "approval_expired"))
    elif call.status == Status.QUEUED:
        _abandon(step, endings.unsuccessful(now, Status.FAILED, "expired"))
    elif call.handler_type == "app":
        _end_attempt(step, outcomes.in_doubt("The app reported no outcome in time.", "timeout"))
    else:
        _end_attempt(step, outcomes.in_doubt("The worker reported no outcome in time.", "worker_lost"))
    return True


def _abandon(step: Step, columns: Columns) -> None:
    """Start no further attempt. A call that has had one cannot be called blocked, nor its doubt forgotten."""
    call, now = step.call, step.change.now
    if call.doubt_reason:
        columns = endings.unsuccessful(now, Status.UNKNOWN, call.doubt_reason, call.message)
    elif call.attempts and columns["status"] == Status.BLOCKED:
        columns = endings.unsuccessful(now, Status.FAILED, "tool_error", "The tool was disabled before the next try.")
    step.end(columns)


def interpret(tool: ToolDefinition, outcome: Outcome) -> Outcome:
    """What an outcome means for this tool."""
    has_result = outcome.status == "succeeded" or outcome.result is not None
    if has_result and tool.refuses(outcome.result):
        return Outcome("refused", "business_refusal", outcome.result, _words(outcome.result))
    if outcome.status == "unknown" and not tool.is_write:
        return outcomes.not_done(outcome.message, outcome.reason or "tool_error")
    return outcome


def _words(result: Any) -> str:
    message = result.get("message") if isinstance(result, dict) else result
    return message if isinstance(message, str) else dumps(result)


def visible(tool: ToolDefinition, outcome: Outcome, arguments: dict[str, Any] | None) -> tuple[Any, str]:
    """An outcome's result and message, redacted. Once the true arguments are erased, no echo can be ruled out."""
    if arguments is None and tool.redact.argument_rules:
        return (None if outcome.result is None else MASK), outcome.message and MASK
    result, message = plain(tool.redact.result(outcome.result, arguments)), outcome.message
    if outcome.status == "refused" and outcome.result is not None and message == _words(outcome.result):
        message = _words(result)
    return result, printable(tool.redact.text(message, arguments), _LONGEST_MESSAGE)


def conclude(
    step: Step, outcome: Outcome, arguments: dict[str, Any] | None, kind: str | None = None, **extra: Any
) -> None:
    """End or settle the call with this outcome, as it stands."""
    result, message = visible(step.tool, outcome, arguments)
    if outcome.status == "succeeded":
        columns = endings.succeeded(step.change.now, result)
    else:
        columns = endings.unsuccessful(step.change.now, outcome.status, outcome.reason or "tool_error", message)
    # `result` has poison spelled out as text, so the event keeps it exactly.
    poisoned = not step.tool.redact and any(find_poison(outcome.result))
    step.end(columns | extra, kind, {"raw_result": dumps(outcome.result)} if poisoned else None, outcome.result)


def _end_attempt(step: Step, outcome: Outcome) -> None:
    call, tool, arguments = step.call, step.tool, step.call.true_arguments
    doubt: Columns = {}
    if outcome.status == "unknown" and tool.is_write and not call.doubt_reason:
        doubt = {"doubt_attempt": call.attempts, "doubt_reason": outcome.reason}
    if outcome.status in ("failed", "unknown") and call.attempts <= tool.retries:
        backoff = min(0.25 * 2**call.attempts, _LONGEST_BACKOFF_S) * random.uniform(0.75, 1)
        message = visible(tool, outcome, arguments)[1]
        data = {"attempt": call.attempts, "reason": outcome.reason, "message": message}
        due_at = step.change.now + timedelta(seconds=backoff)
        step.update("retry_scheduled", data, status=Status.QUEUED, due_at=due_at, message=message, **doubt)
        return
    if call.doubt_reason and outcome.status != "succeeded":
        outcome = outcomes.in_doubt(outcome.message if outcome.result is None else "", call.doubt_reason)
    conclude(step, interpret(tool, outcome), arguments, **doubt)


def report(step: Step, attempt: int, outcome: Outcome, arguments: dict[str, Any]) -> None:
    """Store what a worker saw. It may come late: after the call was given up, tried again, or settled."""
    call, outcome = step.call, interpret(step.tool, outcome)
    if call.status == Status.RUNNING and call.attempts == attempt:
        _end_attempt(step, outcome)
        return
    in_question = call.status == Status.UNKNOWN or not call.ended
    # That an attempt did nothing ends the doubt only if no other attempt can have done something.
    only_attempt = call.status == Status.UNKNOWN and call.doubt_attempt == call.attempts == attempt
    if in_question and (outcome.status == "succeeded" or (only_attempt and outcome.status != "unknown")):
        conclude(step, outcome, arguments, "late_result")
    elif outcome.status != "unknown":
        note_late(step, outcome, arguments)


def note_late(step: Step, outcome: Outcome, arguments: dict[str, Any] | None) -> None:
    result, message = visible(step.tool, outcome, arguments)
    data = {"status": outcome.status, "reason": outcome.reason, "result": result, "message": message}
    step.update("late_result", data, flagged=step.call.flagged or step.call.settled_by is not None)
