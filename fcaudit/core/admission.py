"""Admits a turn: judges its calls, decides which must wait for which, and records them with their keys and caps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from fcaudit.core import (
    candidates,
    checks,
    claims,
    end_states,
    proxy_order,
    repeated_blocks,
    resource_queues,
    rule_variables,
    verdict_effects,
)
from fcaudit.core.app_values import DEFAULT_MAX_ROUNDS
from fcaudit.core.calls import SUCCESSES, Call, Ended, Waiting
from fcaudit.core.candidates import Candidate, Position, TurnContext
from fcaudit.core.checks import Judgement, Moment
from fcaudit.core.checks.base import ScreeningCheck
from fcaudit.core.checks.repeats import repeat_of
from fcaudit.core.claims import apart
from fcaudit.core.needs import (
    CallById,
    Need,
    OpenTurn,
    ResolvedOwnership,
    RunSoFar,
    SaidSoFar,
    TurnById,
    TurnWithKey,
)
from fcaudit.core.snapshot import OpenCall, Snapshot, Steps
from fcaudit.core.traces import TraceContext
from fcaudit.core.transitions import Transition
from fcaudit.core.turns import ANY_UNKNOWN_NAME, Conclusion, Repeated, Run, Turn
from fcaudit.errors import KeyReused, RequestError

# Messages shorter than this in all are simply stored again, which is cheaper than reading the conversation.
_WORTH_A_READ = 200
_CHECKS = checks.AT[Moment.ADMISSION]
_ON_ITS_OWN = [check for check in _CHECKS if isinstance(check, ScreeningCheck)]
# Their verdicts depend on the calls ahead in the turn.
_AMONG_OTHERS = [check for check in _CHECKS if not isinstance(check, ScreeningCheck)]


@dataclass(frozen=True, kw_only=True)
class Submission:
    turn: Turn
    turn_context: TurnContext
    # Each call's id, and the call.
    candidates: dict[UUID, Candidate]
    sequential: bool = False
    open_call: OpenCall | None = None
    # The open call's fingerprint in releases up to 0.2, if that differs. See `OpenUnderOlderFingerprint`.
    older_fingerprint: str | None = None
    # Why a new turn must be refused. A retry of a turn that is already recorded still gets its answer.
    refusal: RequestError | None = None
    # An earlier try lost its connection while committing, so the turn may be in the database already.
    perhaps_recorded: bool = False
    trace: TraceContext | None = None
    # It comes from a log. That model was never told of a block, so it has used up no tries to repair a call.
    replayed: bool = False


@dataclass(frozen=True)
class Admitted:
    turn: Turn
    # None if the request joined a turn that was recorded before.
    calls: list[Call] | None


class OpenUnderOlderFingerprint(Exception):
    """Nothing was recorded, as this may be a retry across the upgrade. The sender must sort that out, and ask again."""


def admit(submission: Submission, snapshot: Snapshot) -> Steps[Admitted]:
    turn, candidates = submission.turn, list(submission.candidates.values())
    wanted = _needs(submission, snapshot)
    # One read serves the whole turn. A resolver is asked only once the turn is known to be new.
    stored = [need for need in wanted if not isinstance(need, ResolvedOwnership)]
    older = [OpenTurn(submission.older_fingerprint)] if submission.older_fingerprint else []
    yield [*_identities(submission), *older, *stored]
    if any(snapshot[need] for need in older) and not submission.perhaps_recorded:
        raise OpenUnderOlderFingerprint
    if not _recorded_before(submission, snapshot):
        if submission.refusal:
            raise submission.refusal
        yield wanted
    # Checked again, because another request in the same batch may just have recorded the same turn.
    if earlier := _recorded_before(submission, snapshot):
        return Admitted(earlier, None)

    app, truncated = submission.turn_context.app, submission.turn_context.truncated
    run = snapshot[RunSoFar(turn.run_key)] if turn.run_key else Run()
    if not run.stopped and any(snapshot[need] for need in _stopped_by_rules(submission)):
        run = replace(run, stopped="repair_limit")
    run = run.with_round(app.max_rounds) if _spends_a_round(submission) else run
    judgements = [_screen(candidate, run, submission.replayed, snapshot) for candidate in candidates]
    if not (truncated or run.stopped or submission.replayed):
        run = _count_repairs(run, candidates, judgements, app.max_repairs)

    turn = replace(turn, run=replace(run, turns=run.turns + 1), conclusion=_conclusion(submission, run))
    turn = _without_repeated_messages(turn, submission.turn_context, candidates, snapshot)
    snapshot.record(turn)
    calls = _record_calls(submission, run, judgements, snapshot)
    runs_once = (call for call, one in zip(calls, candidates, strict=True) if one.tool and claims.runs_once(one.tool))
    if submission.open_call and any(call.is_open for call in runs_once):
        snapshot.remember(submission.open_call, turn)
    return Admitted(turn, calls)


def _screen(candidate: Candidate, run: Run, replayed: bool, snapshot: Snapshot) -> Judgement:
    """Run the screening checks. A replay reports a call's own fault ahead of the run's limit, which would hide it."""
    if replayed and run.stopped and (own := checks.judge(_ON_ITS_OWN, candidate, Position(), snapshot)).check:
        return own
    return checks.judge(_ON_ITS_OWN, candidate, Position(run_limit=run.stopped), snapshot)


def _identities(submission: Submission) -> list[Need[Turn | None]]:
    """The ways in which this request could be one that was sent before."""
    turn, found = submission.turn, list[Need[Turn | None]]()
    if submission.perhaps_recorded:
        found.append(TurnById(turn.id))
    if submission.open_call:
        found.append(OpenTurn(submission.open_call.fingerprint))
    if turn.idempotency_key:
        found.append(TurnWithKey(turn.idempotency_key.text))
    return found


def _recorded_before(submission: Submission, snapshot: Snapshot) -> Turn | None:
    for identity in _identities(submission):
        if earlier := snapshot[identity]:
            if isinstance(identity, TurnWithKey) and earlier.idempotency_key != submission.turn.idempotency_key:
                raise KeyReused("This Idempotency-Key was already used with a different body.")
            return earlier
    return None


def _needs(submission: Submission, snapshot: Snapshot) -> list[Need[Any]]:
    wanted: list[Need[Any]] = [RunSoFar(submission.turn.run_key)] if submission.turn.run_key else []
    for candidate in submission.candidates.values():
        wanted += [*checks.needs(_CHECKS, candidate, snapshot), *resource_queues.of(candidate)]
        wanted += [CallById(candidate.repeats)] if candidate.repeats else []
    return [*wanted, *_stopped_by_rules(submission), *_earlier_messages(submission.turn_context)]


def _stopped_by_rules(submission: Submission) -> list[Need[int]]:
    app, run_key = submission.turn_context.app, submission.turn.run_key
    return (
        [repeated_blocks.stopped(app.digest, run_key)]
        if run_key and app.catalog.has_rules and not submission.replayed
        else []
    )


def _spends_a_round(submission: Submission) -> bool:
    """Whether the turn counts towards `max_rounds`.

    Behind the proxy, calls to tools with no policy do not count against the default limit: a coding agent makes
    hundreds in one run.
    """
    turn_context, tools = submission.turn_context, [one.tool for one in submission.candidates.values()]
    if turn_context.truncated:
        return True
    if turn_context.proxied and turn_context.app.max_rounds == DEFAULT_MAX_ROUNDS:
        return not all(tool and tool.effect == "undeclared" and tool.handler.type == "app" for tool in tools)
    return bool(tools)


def _counted_as(candidate: Candidate) -> str:
    return candidate.tool.name if candidate.tool else ANY_UNKNOWN_NAME


def _count_repairs(run: Run, candidates: Sequence[Candidate], judgements: Sequence[Judgement], most: int) -> Run:
    """Count, for each tool, the turns in a row in which the model's calls to it were all malformed."""
    counted = [
        pair for pair in zip(candidates, judgements, strict=True) if not (pair[0].tool and pair[0].tool.fallback)
    ]
    passed = {_counted_as(candidate) for candidate, judgement in counted if not judgement.spends_repair}
    missed = {_counted_as(candidate) for candidate, _ in counted} - passed
    if candidates and ANY_UNKNOWN_NAME not in missed:
        passed.add(ANY_UNKNOWN_NAME)
    return run.with_tries(passed, missed, most)


def _conclusion(submission: Submission, run: Run) -> Conclusion:
    if not submission.candidates and not submission.turn_context.truncated:
        return "final"
    if run.stopped:
        return "stop"
    return "continue" if submission.candidates else "regenerate"


def _record_calls(
    submission: Submission,
    run: Run,
    judgements: Sequence[Judgement],
    snapshot: Snapshot,
) -> list[Call]:
    """Run the remaining checks and record the calls in order, so that each sees the keys and caps of those ahead."""
    turn, app = submission.turn, submission.turn_context.app
    candidates = list(submission.candidates.values())
    ahead: list[Call] = []
    for index, (call_id, candidate) in enumerate(submission.candidates.items()):
        judgement = judgements[index]
        position = Position(ahead=ahead)
        call = Call(
            id=call_id,
            turn_id=turn.id,
            position=index,
            origin=turn.origin,
            proposed=candidate.proposed,
            state=Waiting(),
            observed=judgement.observed,
            claim_run=candidate.turn_context.claim_run if candidate.claim.keyless else None,
            sequential=submission.sequential,
            has_context=turn.context is not None,
            rulings=candidate.rulings,
            trace=submission.trace,
        )
        if judgement.check is None:
            earlier = [one for one in ahead if call.sequential or _depends(candidate, candidates[one.position])]
            call = replace(call, waits_for=tuple(one.position for one in earlier if not one.ended))
            position = replace(position, behind_others=bool(call.waits_for))
            if call.sequential and any(one.ended and one.status not in SUCCESSES for one in earlier):
                call = replace(call, state=end_states.skipped(snapshot.now))
            elif candidate.repeats:
                judgement = Judgement(repeat_of(snapshot.call(candidate.repeats), candidate))
            else:
                judgement = checks.judge(_AMONG_OTHERS, candidate, position, snapshot)
            if submission.turn_context.proxied and proxy_order.goes_along(call, judgement.verdict, earlier, snapshot):
                call, position = replace(call, waits_for=()), replace(position, behind_others=False)
        call, effects = (
            (call, ()) if call.ended else verdict_effects.enact(judgement, call, candidate, position, snapshot)
        )

        if isinstance(call.state, Ended) and _is_last_try(candidate, judgement, run, app.max_repairs):
            call = replace(call, state=end_states.for_good(call.state))
        if not call.ended and any(call.sequential or _depends(one, candidate) for one in candidates[index + 1 :]):
            call = replace(call, awaited=True)
        call = verdict_effects.with_secrets(call, candidate)
        others = verdict_effects.others_to_change(call, effects, snapshot, turn.by)
        for transition in [Transition(before=None, after=call, kind="proposed", by=turn.by, effects=effects), *others]:
            snapshot.apply(transition)
        ahead.append(call)
    return [snapshot.call(call.id) for call in ahead]


def _depends(later: Candidate, earlier: Candidate) -> bool:
    """Whether `later` must wait for `earlier`. Two reads need not, nor a refund of order 1 and a read of order 2."""
    has_write = later.proposed.is_write or earlier.proposed.is_write
    return later.reads_calls or (has_write and not apart(later.resource_digests, earlier.resource_digests))


def _is_last_try(candidate: Candidate, judgement: Judgement, run: Run, max_repairs: int) -> bool:
    """Whether the model is blocked for a fault that it could mend, but has no tries left."""
    if candidate.turn_context.truncated:
        return run.stopped is not None
    return judgement.spends_repair and run.misses.get(_counted_as(candidate), 0) > max_repairs


def _earlier_messages(turn_context: TurnContext) -> list[SaidSoFar]:
    has_history = turn_context.origin.conversation or turn_context.run_key
    if not has_history or sum(map(len, turn_context.said)) < _WORTH_A_READ:
        return []
    return [SaidSoFar(rule_variables.conversation_in(turn_context))]


def _without_repeated_messages(
    turn: Turn, turn_context: TurnContext, calls: Iterable[Candidate], snapshot: Snapshot
) -> Turn:
    """An app may send all the user's messages with every turn. Store the new ones, and a reference to the rest.

    The reference is only ever to a turn of the same actor, so that erasing one person takes nothing from another.
    """
    history = [one for need in _earlier_messages(turn_context) for one in snapshot[need] or ()]
    own = [one for one in history if one.actor == turn.origin.actor and one.turn_id < turn.id]
    said = list(turn_context.said)
    if not own or not (count := rule_variables.overlap(list(own[-1].messages), said, len(said))):
        return turn
    turn = candidates.with_inputs(turn, replace(turn_context, said=said[count:]), calls)
    return replace(turn, repeated=Repeated(own[-1].turn_id, count, sum(map(len, said[:count]))))
