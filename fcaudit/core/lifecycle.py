"""How a recorded call waits, starts, is retried and ends, without a person's help.

Every operation here is safe to repeat. One that no longer applies, such as starting a running call, does nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal
from uuid import UUID

from fcaudit.core import (
    candidates,
    checks,
    end_states,
    late_answers,
    outcomes,
    present_version,
    recheck,
    unknown_writes,
    verdict_effects,
)
from fcaudit.core.apps import AppSetup
from fcaudit.core.calls import (
    SUCCESSES,
    UNENDED,
    WITH_RESULT,
    Call,
    Doubt,
    Ended,
    Held,
    Json,
    Ready,
    Running,
    Status,
    Waiting,
)
from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.changes import Change, interpret, not_listening, visible
from fcaudit.core.checks import Judgement, Moment
from fcaudit.core.claims import named_by
from fcaudit.core.facts import FRESH_FOR
from fcaudit.core.needs import CallById, CurrentSetup, StatusesInTurn, TurnById
from fcaudit.core.outcomes import Outcome
from fcaudit.core.snapshot import Snapshot, Steps
from fcaudit.core.transitions import Effect, FreeKey
from fcaudit.core.verdicts import Block, Duplicate
from fcaudit.errors import Damaged
from fcaudit.policy.definition import ToolDefinition

# How long after a call's timeout its worker has to report, before the call is given up as lost.
GRACE = timedelta(seconds=5)
# A call that starts this soon after admission need not ask the resolver again. Stored ownership is always re-read.
_AT_ONCE = timedelta(seconds=0.5)
_LONGEST_BACKOFF_S = 30
_NEVER_CLAIMED = "An earlier release left it waiting to repeat a write of its run."


def readiness(
    waits_for: tuple[int, ...], sequential: bool, statuses: Mapping[int, Status]
) -> Literal["go", "wait", "skip"]:
    earlier = [statuses[position] for position in waits_for]
    if sequential and any(status not in UNENDED and status not in SUCCESSES for status in earlier):
        return "skip"
    return "wait" if any(status in UNENDED for status in earlier) else "go"


def advance(call_id: UUID, by: str, snapshot: Snapshot) -> Steps[Call]:
    """Move a call that waits for others: skip it, end it as a repeat, or let it start."""
    change = yield from Change.of(snapshot, call_id, by)
    call, now = change.call, snapshot.now
    if call.status == "unknown" and call.duplicate_of:
        first = yield from _end_of(call.duplicate_of, snapshot)
        return change.end(end_states.like(now, first), "settled") if first and first.status != "unknown" else call
    if not isinstance(call.state, Waiting | Held):
        return call
    if call.waits_for and not call.attempts.count:
        yield [StatusesInTurn(call.turn_id)]
        match readiness(call.waits_for, call.sequential, snapshot[StatusesInTurn(call.turn_id)]):
            case "skip":
                return change.end(end_states.skipped(now))
            case "wait":
                return call
    match call.state:
        case Waiting("start"):
            return (yield from recheck.judge(change))
        case Waiting("claim"):
            return change.end(end_states.unsuccessful(now, "failed", "expired", _NEVER_CLAIMED))
        case Waiting("repeat") if call.duplicate_of and (first := (yield from _end_of(call.duplicate_of, snapshot))):
            return change.end(end_states.like(now, first))
    return call


def _end_of(call_id: UUID, snapshot: Snapshot) -> Steps[Ended | None]:
    yield [CallById(call_id)]
    return state if isinstance(state := snapshot.call(call_id).state, Ended) else None


@dataclass(frozen=True)
class Started:
    """Permission to run one attempt. Only the worker or request that committed the start gets it."""

    call: Call
    state: Running
    app: AppSetup
    tool: ToolDefinition
    arguments: Json
    context: Json | None = None


def start(
    call_id: UUID, by: str, snapshot: Snapshot, *, by_app: bool, was_queued: bool = False
) -> Steps[Started | Call]:
    """Take a ready call for one attempt, if it still passes. Otherwise gives the call as it then is."""
    yield [CallById(call_id), CurrentSetup()]
    change = yield from Change.of(snapshot, call_id, by)
    call, app, now = change.call, snapshot[CurrentSetup()], snapshot.now
    if (
        not isinstance(call.state, Ready)
        or call.run_by_app != by_app
        or (call.attempts.count and call.state.since > now)
    ):
        return call
    if is_overdue(call, snapshot) and not _is_still_agreed(call, now):
        return (yield from _give_up(change))
    if recheck.is_outdated(call, snapshot):
        return recheck.start_over(change)

    turn_needs = [TurnById(call.turn_id)] if call.has_context and not by_app else []
    try:
        candidate = candidates.recorded(app, call, change.tool)
    except Damaged as error:
        return change.fail_as_damaged(error)
    if present := present_version.of(call, app):
        # Ownership can be revoked up to the last moment, also of a resource that only the present version names.
        added = () if present.definition.observe else named_by(present.definition, candidate.arguments)
        candidate = replace(
            candidate, resources=(*candidate.resources, *(one for one in added if one not in candidate.resources))
        )
    if not (was_queued or call.has_waited or call.attempts.count or abs(now - call.state.since) > _AT_ONCE):
        in_records = tuple(one for one in candidate.resources if one.type not in app.catalog.resolvers)
        candidate = replace(candidate, resources=in_records)
    yield [*checks.needs(checks.AT[Moment.START], candidate, snapshot), *turn_needs]
    turn = snapshot[turn_needs[0]] if turn_needs else None
    try:
        context = candidates.true_inputs(app, turn)[1] if turn else None
    except Damaged as error:
        return change.fail_as_damaged(error)
    judgement = checks.judge(checks.AT[Moment.START], candidate, Position(is_retry=call.attempts.count > 0), snapshot)
    if isinstance(judgement.verdict, Block):
        return change.abandon(end_states.blocked(now, judgement.verdict))
    if isinstance(judgement.verdict, Duplicate):
        # If it is itself the unknown write, another process has run it since it was read.
        return call if judgement.verdict.first.id == call.id else _become_repeat(change, judgement, candidate)

    running = Running(now + timedelta(seconds=change.tool.timeout_s) + (timedelta() if by_app else GRACE))
    attempts = replace(call.attempts, count=call.attempts.count + 1, first_at=call.attempts.first_at or now)
    after = replace(call, state=running, attempts=attempts, observed=call.observed or judgement.observed)
    after = change.to(after, "handed_out" if by_app else "started", None, *unknown_writes.on_start(candidate, snapshot))
    return Started(after, running, app, change.tool, candidate.arguments, context)


def _become_repeat(change: Change, judgement: Judgement, candidate: Candidate) -> Call:
    """The same write has become `unknown` in another run since this one was accepted."""
    after, _ = verdict_effects.enact(judgement, change.call, candidate, Position(), change.snapshot)
    others = verdict_effects.others_to_change(after, (), change.snapshot, change.by)
    after = change.to(after, after.status, None, *change.freeing())
    for transition in others:
        change.snapshot.apply(transition)
    return after


def take_back(started: Started, by: str, snapshot: Snapshot) -> Steps[Call]:
    """Undo handing a call to the app. The client disconnected before the response, so nobody will run it."""
    change = yield from Change.of(snapshot, started.call.id, by)
    call = change.call
    if call.state != started.state:
        return call
    attempts = replace(call.attempts, count=0, first_at=None)
    return change.to(replace(call, state=Ready(snapshot.now), attempts=attempts, has_waited=True), "taken_back")


def report(call_id: UUID, attempt: int, outcome: Outcome, arguments: Json, by: str, snapshot: Snapshot) -> Steps[Call]:
    """Store what a worker saw. It may come late: after the call was given up, tried again, or settled."""
    change = yield from Change.of(snapshot, call_id, by)
    call, outcome = change.call, interpret(change.tool, outcome)
    if isinstance(call.state, Running) and call.attempts.count == attempt:
        return (yield from _end_attempt(change, outcome))
    if call.attempts.listening_until and call.attempts.count == attempt and not outcome.listening_s:
        return (yield from _request_closed(change, outcome, arguments))
    if outcome.status == "unknown":
        return call
    return (yield from _late_result(change, attempt, outcome, arguments, call))


def _request_closed(change: Change, outcome: Outcome, arguments: Json) -> Steps[Call]:
    """The request that stayed open after its timeout has ended. A call that was settled as not done frees its key.

    It keeps the key if the tool has reported a success, in this answer or in one to an earlier attempt.
    """
    call = change.call
    may_have_happened = outcome.status in WITH_RESULT or call.review.disputed_at is not None
    frees = [FreeKey()] if call.had_no_effect and not may_have_happened else []
    if outcome.status == "unknown":
        return change.to(not_listening(call), "request_closed", None, *frees)
    return (yield from _late_result(change, call.attempts.count, outcome, arguments, not_listening(call), *frees))


def _late_result(
    change: Change, attempt: int, outcome: Outcome, arguments: Json, call: Call, *effects: Effect
) -> Steps[Call]:
    """Record an answer to an attempt that was already given up. `call` has any other changes to store with it."""
    # A success always shows what happened. A failure does so only if no other attempt can have had an effect.
    only_attempt = call.attempts.doubt is not None and call.attempts.doubt.attempt == call.attempts.count == attempt
    decisive = outcome.status in WITH_RESULT or (only_attempt and call.ended)
    if decisive and (call.status == "unknown" or not call.ended):
        return (yield from change.conclude(outcome, arguments, "late_result", call))
    shown = visible(change.tool, outcome, arguments)
    return (yield from late_answers.record(change, outcome, shown, *effects, decisive=decisive, after=call))


def _end_attempt(change: Change, outcome: Outcome) -> Steps[Call]:
    call, tool, attempts = change.call, change.tool, change.call.attempts
    arguments, earlier_doubt = candidates.arguments_to_mask(change.snapshot.app, call), attempts.doubt
    if outcome.status == "unknown" and tool.is_write and not earlier_doubt:
        attempts = replace(attempts, doubt=Doubt(attempts.count, outcome.reason or "tool_error"))
    may_retry = outcome.status in ("failed", "unknown") and outcome.reason != outcomes.SESSION_LOST
    if may_retry and attempts.count <= tool.retries and not call.run_by_app:
        message = visible(tool, outcome, arguments).message
        after = replace(call, state=Ready(change.now + _backoff(call)), attempts=replace(attempts, last_error=message))
        after = replace(after, rulings=replace(call.rulings, recheck="due")) if tool.rulebook.facts else after
        data = {"attempt": attempts.count, "reason": outcome.reason, "message": message}
        return change.to(after, "retry_scheduled", data)
    if outcome.listening_s:
        attempts = replace(attempts, listening_until=change.now + timedelta(seconds=outcome.listening_s))
    if earlier_doubt and outcome.status not in WITH_RESULT:
        outcome = outcomes.in_doubt(outcome.message if outcome.result is None else "", earlier_doubt.reason)
    return (yield from change.conclude(interpret(tool, outcome), arguments, after=replace(call, attempts=attempts)))


def _backoff(call: Call) -> timedelta:
    # The id's random end spreads out the retries of calls that failed together.
    jitter = 0.75 + call.id.int % 256 / 1024
    return timedelta(seconds=min(0.25 * 2**call.attempts.count, _LONGEST_BACKOFF_S) * jitter)


def is_overdue(call: Call, snapshot: Snapshot) -> bool:
    match call.state:
        case Held(until) | Running(until):
            return until <= snapshot.now
        case Ready(kept_until=datetime() as until):
            return until <= snapshot.now
        case Ready(since):
            limit = timedelta(seconds=snapshot.app.start_within_s)
            if call.run_by_app and call.rulings.agreed_until:
                # The app came for it, and left. It gives up its place once its facts are too old to use.
                limit = min(limit, FRESH_FOR)
            return since + limit <= snapshot.now
        case Ended() if call.in_line and not call.is_open:
            return not call.attempts.has_open_request(snapshot.now)
    return False


def _is_still_agreed(call: Call, now: datetime) -> bool:
    """Whether the app may yet collect this call on the strength of a person's yes."""
    return call.run_by_app and call.rulings.agreed_until is not None and now < call.rulings.agreed_until


def expire(call_id: UUID, by: str, snapshot: Snapshot) -> Steps[Call]:
    """End a call whose time is up. One that the app may still collect is only set aside."""
    change = yield from Change.of(snapshot, call_id, by)
    return (yield from _give_up(change)) if is_overdue(change.call, snapshot) else change.call


def _give_up(change: Change) -> Steps[Call]:
    match change.call.state:
        case Held():
            return change.end(end_states.unanswered(change.now, change.call))
        case Ready() if _is_still_agreed(change.call, change.now):
            return recheck.keep(change, change.call, recheck=change.call.in_line or bool(change.call.rulings.facts))
        case Ready():
            return change.abandon(end_states.unsuccessful(change.now, "failed", "expired"))
        case Ended():
            # It was settled while its request was open, and the worker that kept the request open has died.
            return (yield from _request_closed(change, outcomes.in_doubt(""), {}))
    if change.call.run_by_app:
        silence = outcomes.in_doubt("The app reported no outcome in time.", "timeout")
    else:
        silence = outcomes.in_doubt("The worker reported no outcome in time.", "worker_lost")
    return (yield from _end_attempt(change, silence))
