"""Carries out a verdict: sets the call's next state, and takes its key, its caps and its places in queues."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from fcaudit.core import amounts, end_states, repeated_blocks, resource_queues
from fcaudit.core.calls import Call, CallState, Ended, Held, Ready, Waiting
from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.checks import Judgement
from fcaudit.core.checks.repeats import has_lapsed
from fcaudit.core.claims import Spend
from fcaudit.core.needs import ClaimOn, UseOfCap
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.transitions import Charge, Count, Effect, TakeKey, Transition, move
from fcaudit.core.verdicts import Block, Duplicate, Hold, Pass, Postpone


def enact(
    judgement: Judgement, call: Call, candidate: Candidate, position: Position, snapshot: Snapshot
) -> tuple[Call, tuple[Effect, ...]]:
    """The call as the judgement leaves it. Key and caps are taken together, or not at all."""
    now, verdict = snapshot.now, judgement.verdict
    behind_others = position.behind_others
    # A call that waits for earlier calls joins its queues later. Otherwise it could get ahead of them, and deadlock.
    joins_now = isinstance(verdict, Pass | Postpone) and not (behind_others or position.has_claimed)
    to_join = resource_queues.of(candidate) if joins_now and not candidate.reads_calls else []
    state: CallState
    match verdict:
        case Block():
            state = end_states.blocked(now, verdict)
        case Duplicate(first):
            # In a sequential turn, an earlier call may yet have it skipped.
            at_once = not (call.sequential and behind_others)
            state = (
                end_states.like(now, first.state) if at_once and isinstance(first.state, Ended) else Waiting("repeat")
            )
        case _ if call.origin.mode == "check":
            state = end_states.allowed(now, candidate.logged)
        case Hold(expires_s):
            state = Held(now + timedelta(seconds=expires_s))
        case Postpone():
            state = Waiting()
        case Pass():
            state = Waiting() if behind_others or not resource_queues.are_empty(to_join, snapshot) else Ready(now)
    call = replace(
        call,
        state=state,
        observed=call.observed or judgement.observed,
        duplicate_of=verdict.first.id if isinstance(verdict, Duplicate) else None,
        has_waited=call.has_waited or isinstance(state, Waiting | Held),
        review=replace(call.review, needs_approval=True) if judgement.needs_approval else call.review,
        rulings=judgement.rulings or call.rulings,
    )
    call, joins = resource_queues.join(call, to_join, snapshot)
    if call.reason == "rule_failed" and isinstance(verdict, Block) and not candidate.in_log:
        return _count_block(call, candidate, snapshot)
    takes = isinstance(verdict, Pass | Hold | Postpone) and not call.ended and not position.has_claimed
    computed = amounts.charges(candidate, judgement.rulings, snapshot) if judgement.rulings and not call.ended else ()
    return call, (*(_take(candidate, snapshot) if takes else ()), *computed, *joins)


def with_secrets(call: Call, candidate: Candidate) -> Call:
    """A new call whose record shows masks keeps its true arguments, encrypted, until it ends."""
    if call.ended or not (candidate.tool and candidate.tool.redact.argument_rules):
        return call
    encrypted = candidate.turn_context.app.encrypt(candidate.arguments, "call arguments", call.id)
    return replace(call, encrypted_arguments=encrypted)


def _take(candidate: Candidate, snapshot: Snapshot) -> Iterator[Effect]:
    if key := candidate.claim.key:
        claim = snapshot[ClaimOn(key.digest)]
        # Under `observe`, or with an undeclared effect, the key may be another call's. Then only caps are charged.
        if claim is None or has_lapsed(claim, candidate, snapshot):
            yield TakeKey(key, from_holder=claim is not None)
    # Caps that differ only in their maximum or window share a bucket, which is charged once.
    seen: dict[Spend, int] = {}
    for cap, spend in candidate.claim.charges:
        charges = snapshot.use_of(UseOfCap(spend.bucket, cap.window_s)).charges
        seen[spend] = min(charges, seen.get(spend, charges))
    yield from (Charge(spend, charges + 1) for spend, charges in seen.items())


def others_to_change(call: Call, effects: tuple[Effect, ...], snapshot: Snapshot, by: str) -> list[Transition]:
    """Changes to the call that this one repeats, or takes a lapsed key from.

    They raise that call's revision, so the commit fails if it has changed since it was read.
    """
    changes = []
    if call.duplicate_of and not (first := snapshot.call(call.duplicate_of)).ended and not first.awaited:
        changes.append(move(first, replace(first, awaited=True), "repeated", by))
    for effect in effects:
        if isinstance(effect, TakeKey) and effect.from_holder and (claim := snapshot[ClaimOn(effect.key.digest)]):
            holder = snapshot.call(claim.holder)
            changes.append(move(holder, holder, "key_lapsed", by, {"taken_by": str(call.id)}))
    return changes


def _count_block(call: Call, candidate: Candidate, snapshot: Snapshot) -> tuple[Call, tuple[Count, ...]]:
    """Count a block by a rule, and stop the run if this call has been blocked too often."""
    turn = candidate.turn_context
    counts = tuple(Count(blocks.subject, snapshot[blocks] + 1) for blocks in repeated_blocks.needs(candidate))
    if not counts or counts[0].number < repeated_blocks.MOST_BLOCKS:
        return call, counts
    assert turn.run_key
    assert isinstance(call.state, Ended)
    call = replace(call, state=end_states.for_good(call.state), rulings=replace(call.rulings, stops_run=True))
    return call, (*counts, Count(repeated_blocks.stopped(turn.app.digest, turn.run_key).subject, 1))
