"""Judges a call again when its wait or hold is over, since the world may have changed meanwhile.

The call gets to the front of its resource queues, has its facts fetched, and then meets the policy checks again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from uuid import UUID

from fcaudit.core import (
    candidates,
    checks,
    end_states,
    facts,
    present_version,
    resource_queues,
    rule_variables,
    verdict_effects,
)
from fcaudit.core.calls import FIRST_FACT_POSITION, Call, Ended, Ready, Waiting
from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.changes import Change
from fcaudit.core.checks import Moment
from fcaudit.core.checks.approval import hold_s
from fcaudit.core.facts import FRESH_FOR
from fcaudit.core.ids import id_at
from fcaudit.core.needs import (
    CallById,
    CallIdsInTurn,
    CurrentSetup,
    EarlierCallIsOpen,
    QueueFor,
    TurnById,
)
from fcaudit.core.snapshot import Snapshot, Steps
from fcaudit.core.transitions import Effect, LeaveQueues, Transition
from fcaudit.core.verdicts import Block, Hold, Pass
from fcaudit.errors import Damaged

_AFTER_WAITING = Position(has_claimed=True)
# Reads that fetch facts need positions in the turn too. Each of its 128 calls gets blocks of this many.
_FACTS_IN_A_BLOCK = 64


def judge(change: Change) -> Steps[Call]:
    """Take the next step. This is run again whenever a fact's read ends, or a call ahead in a queue."""
    try:
        return (yield from _judge(change))
    except Damaged as error:
        return change.fail_as_damaged(error)


def _judge(change: Change) -> Steps[Call]:
    call, snapshot, rulebook = change.call, change.snapshot, change.tool.rulebook
    if call.rulings.wanted_read:
        return _end_if_never_read(change)
    if call.waits_for and _may_be_kept(call):
        yield [in_turn := CallIdsInTurn(call.turn_id)]
        ahead = [snapshot[in_turn][position] for position in call.waits_for]
        yield [CallById(one) for one in ahead]
        extended = with_time_for_the_wait(change, map(snapshot.call, ahead))
        if extended.rulings != call.rulings:
            return change.to(extended, "rechecking")
    yield [CurrentSetup(), *([TurnById(call.turn_id)] if rulebook else [])]
    present = present_version.of(call, snapshot[CurrentSetup()])
    if present and not rulebook:
        yield [TurnById(call.turn_id)]
    turn = snapshot[TurnById(call.turn_id)] if rulebook or present else None
    candidate = candidates.recorded(snapshot[CurrentSetup()], call, change.tool, turn)
    if present:
        candidate = present_version.added_to(candidate, present)
        yield present_version.needs(candidate, snapshot)
        if objection := present_version.objection(candidate, snapshot):
            return change.abandon(end_states.blocked(change.now, objection))

    if any(one.reads_calls for one in candidate.versions) and not call.in_line:
        # It waits before joining any queue, because the earlier call may still have to pass through the same one.
        yield [earlier := EarlierCallIsOpen(rule_variables.conversation_of(candidate), call.id)]
        if snapshot[earlier]:
            return call
    needed = [queue for one in candidate.versions for queue in resource_queues.of(one)]
    if not {queue.resource for queue in needed} <= {queue.resource for queue in resource_queues.stood_in(call)}:
        return (yield from _go_to_the_back(change, needed))
    yield resource_queues.stood_in(call)
    if any(snapshot[queue].front != call.id for queue in resource_queues.stood_in(call)):
        return call
    fetching = [CallById(call_id) for call_id in call.rulings.facts.values()]
    yield fetching
    if not all(snapshot.call(need.id).ended for need in fetching):
        return call

    due = checks.AT[Moment.RECHECK]
    yield checks.needs(due, candidate, snapshot)
    gathered = facts.FactPlan()
    candidate = yield from facts.gather(call, candidate, gathered, snapshot)
    if not resource_queues.are_empty(gathered.more_queues, snapshot):
        return (yield from _go_to_the_back(change, gathered.more_queues))
    if call.rulings.recheck == "due" and _may_be_kept(call) and _needs_the_app(gathered):
        # The app may be away for an hour. A read that waited for it would hold up the queue, and then expire.
        return keep(change, call)
    if gathered.to_fetch:
        return (yield from _fetch(change, gathered))
    # Checked again, as another call in the batch may have filled a cap during those reads.
    if objection := present_version.objection(candidate, snapshot):
        return change.abandon(end_states.blocked(change.now, objection))
    position = replace(_AFTER_WAITING, in_doubt=call.attempts.doubt is not None)
    return _conclude(change, candidate, checks.judge(due, candidate, position, snapshot), gathered)


def held_for_review(change: Change, confirmed: Call) -> Steps[tuple[Call, tuple[Effect, ...]] | None]:
    """The call that the user has just confirmed, as held for a reviewer, if that need not wait for its turn.

    Two refunds that one yes confirms so reach the manager together. Rules that read facts or `calls` cannot be judged
    before the earlier calls have ended. Any verdict but a hold is left to the recheck, which follows in every case.
    """
    snapshot = change.snapshot
    if not confirmed.waits_for:
        return None
    yield [CurrentSetup(), TurnById(confirmed.turn_id)]
    app = snapshot[CurrentSetup()]
    try:
        candidate = candidates.recorded(app, confirmed, change.tool, snapshot[TurnById(confirmed.turn_id)])
        if present := present_version.of(confirmed, app):
            candidate = present_version.added_to(candidate, present)
        if any(one.reads_calls or (one.tool and one.tool.rulebook.facts) for one in candidate.versions):
            return None
        due = checks.AT[Moment.RECHECK]
        yield [*present_version.needs(candidate, snapshot), *checks.needs(due, candidate, snapshot)]
        if present_version.objection(candidate, snapshot):
            return None
        judgement = checks.judge(due, candidate, _AFTER_WAITING, snapshot)
    except Damaged:
        return None
    if not isinstance(judgement.verdict, Hold):
        return None
    return verdict_effects.enact(judgement, confirmed, candidate, _AFTER_WAITING, snapshot)


def with_time_for_the_wait(change: Change, ahead: Iterable[Call]) -> Call:
    """The agreed call, with more time to be collected if it had to wait for these earlier calls of its turn.

    A yes that keeps for a minute must not run out behind a refund whose review takes ten. It keeps for as long as
    the yes to any call that it waited for, and for its own time from the end of the wait.
    """
    call, own_time = change.call, timedelta(seconds=hold_s(change.tool))
    let_go_at, agreed_until = call.rulings.let_go_at, call.rulings.agreed_until
    if not (let_go_at and agreed_until):
        return call
    limits: list[datetime] = [agreed_until]
    for one in ahead:
        made_way_at = one.state.at if isinstance(one.state, Ended) else change.now
        if made_way_at > let_go_at:
            limits.append(one.rulings.agreed_until or agreed_until)
            # If the app never came, ten approvals of an hour each must not add up to ten hours.
            if one.reason != "expired":
                limits.append(made_way_at + own_time)
    return replace(call, rulings=replace(call.rulings, agreed_until=max(limits)))


def is_outdated(call: Call, snapshot: Snapshot) -> bool:
    """Whether a call that is ready must take its turn and have its facts read again before it starts."""
    assert isinstance(call.state, Ready)
    if call.rulings.recheck == "due" or present_version.has_yet_to_judge(call, snapshot[CurrentSetup()]):
        return True
    # A call that a worker runs is rechecked only once. Behind a long backlog its facts would be old every time.
    may_age = call.run_by_app or call.rulings.recheck is None
    return bool(call.rulings.facts) and may_age and snapshot.now - call.state.since > FRESH_FOR


def start_over(change: Change) -> Call:
    rulings = replace(change.call.rulings, facts={}, recheck="done", wanted_read=None)
    return change.to(replace(change.call, state=Waiting(), rulings=rulings), "rechecking")


def keep(change: Change, call: Call, *effects: Effect, recheck: bool = True) -> Call:
    """Set a call that a person agreed to aside until the app collects it, which may be an hour later.

    It leaves its queues, so that it holds up no other call. It takes its turn again, with new facts, when collected.
    """
    rulings = replace(call.rulings, recheck="due" if recheck else "done")
    # A call that an earlier release let go has no `agreed_until`, and gets the usual time to start.
    kept = Ready(rulings.let_go_at, rulings.agreed_until) if rulings.let_go_at and rulings.agreed_until else None
    after = replace(call, state=kept or Ready(change.now), in_line=False, rulings=rulings)
    return change.to(after, "ready", None, *effects)


def _may_be_kept(call: Call) -> bool:
    return call.run_by_app and call.rulings.agreed_until is not None


def _needs_the_app(gathered: facts.FactPlan) -> bool:
    return any(read.proposed.handler_type == "app" for read in gathered.to_fetch.values())


def resume(call_id: UUID, by: str, snapshot: Snapshot) -> Steps[Call]:
    """The proxy is here to collect a call that a person has agreed to."""
    change = yield from Change.of(snapshot, call_id, by)
    call = change.call
    # The sweeper may not have come to it yet.
    has_lapsed = isinstance(call.state, Ready) and call.state.kept_until and call.state.kept_until <= change.now
    return start_over(change) if waits_to_be_collected(call) and not has_lapsed else call


def waits_to_be_collected(call: Call) -> bool:
    if isinstance(call.state, Ready):
        return call.run_by_app and call.rulings.recheck == "due"
    return isinstance(call.state, Waiting) and call.rulings.wanted_read is not None


def _end_if_never_read(change: Change) -> Call:
    rulings = change.call.rulings
    assert rulings.let_go_at
    usual_limit = rulings.let_go_at + timedelta(seconds=change.snapshot.app.start_within_s)
    if change.now < (rulings.agreed_until or usual_limit):
        return change.call
    return change.end(end_states.blocked(change.now, Block("facts_unavailable")))


def _go_to_the_back(change: Change, more: Sequence[QueueFor]) -> Steps[Call]:
    """Move the call to the back of its queues and of these. Its facts are dropped, as they may change meanwhile."""
    call, snapshot = change.call, change.snapshot
    wanted = list(dict.fromkeys([*(QueueFor(queue.resource) for queue in resource_queues.stood_in(call)), *more]))
    yield wanted
    after, joins = resource_queues.join(replace(call, rulings=replace(call.rulings, facts={})), wanted, snapshot)
    return change.to(after, "lined_up", None, *([LeaveQueues()] if call.in_line else []), *joins)


def _fetch(change: Change, gathered: facts.FactPlan) -> Steps[Call]:
    """Record a call for each fact. It is checked and run like any other."""
    parent, snapshot, due = change.call, change.snapshot, checks.AT[Moment.ADMISSION]
    yield [need for read in gathered.to_fetch.values() for need in checks.needs(due, read, snapshot)]
    # Another call in the batch may have joined one of the queues during that read.
    if not resource_queues.are_empty(gathered.more_queues, snapshot):
        return (yield from _go_to_the_back(change, gathered.more_queues))
    calls = {
        name: _fact_call(parent, read, number, snapshot)
        for number, (name, read) in enumerate(gathered.to_fetch.items(), parent.rulings.fetched)
    }
    made = gathered.calls | {name: call.id for name, call in calls.items()}
    parent, joins = resource_queues.join(parent, gathered.more_queues, snapshot)
    rulings = replace(parent.rulings, facts=made, fetched=parent.rulings.fetched + len(calls))
    parent = change.to(replace(parent, rulings=rulings), "facts_requested", {"facts": list(calls)}, *joins)
    for name, read in gathered.to_fetch.items():
        judgement = checks.judge(due, read, Position(), snapshot)
        call, effects = verdict_effects.enact(judgement, calls[name], read, Position(), snapshot)
        snapshot.apply(
            Transition(
                before=None, after=verdict_effects.with_secrets(call, read), kind="proposed", by="gate", effects=effects
            )
        )
    return parent


def _fact_call(parent: Call, read: Candidate, number: int, snapshot: Snapshot) -> Call:
    block, place = divmod(number, _FACTS_IN_A_BLOCK)
    return Call(
        id=id_at(snapshot.now, number, int(snapshot.app.digest("fact", parent.id.hex, number), 16)),
        turn_id=parent.turn_id,
        position=FIRST_FACT_POSITION + (block * FIRST_FACT_POSITION + parent.position) * _FACTS_IN_A_BLOCK + place,
        origin=replace(parent.origin, created_at=snapshot.now),
        proposed=read.proposed,
        state=Waiting(),
        fact_for=parent.id,
        has_context=parent.has_context,
        rulings=read.rulings,
        trace=parent.trace,
    )


def _conclude(change: Change, candidate: Candidate, judgement: checks.Judgement, gathered: facts.FactPlan) -> Call:
    call, snapshot, verdict = change.call, change.snapshot, judgement.verdict
    if call.attempts.count and not isinstance(verdict, Pass):
        # No person is asked about a retry.
        return change.abandon(
            end_states.blocked(change.now, verdict if isinstance(verdict, Block) else Block("facts_changed"))
        )
    was_agreed = call.rulings.proxied and call.rulings.let_go_at
    if was_agreed and gathered.wanted_read and isinstance(verdict, Block) and verdict.reason == "facts_unavailable":
        # Keep it waiting. If it were blocked, the model would make the read and propose it anew, the person would be
        # asked again, and so on for ever.
        rulings = replace(call.rulings, facts={}, wanted_read=gathered.wanted_read)
        return change.to(replace(call, in_line=False, rulings=rulings), "read_wanted")

    after, effects = verdict_effects.enact(judgement, call, candidate, _AFTER_WAITING, snapshot)
    if after.ended and candidate.present:
        after = replace(
            after, rulings=replace(after.rulings, present_version_id=candidate.present.proposed.tool_version_id)
        )
    elif candidate.present:
        after, charges = present_version.passed(after, candidate, snapshot)
        effects = (*effects, *charges)
    if not isinstance(after.state, Ready):
        return change.to(after, after.status, None, *effects, *(change.freeing() if after.ended else []))
    if after.rulings.recheck == "due" and _is_worth_rechecking(after, snapshot):
        return keep(change, after, *effects)
    if after.rulings.recheck == "due" and _may_be_kept(after) and not after.rulings.facts:
        return keep(change, after, *effects, recheck=False)
    if after.rulings.recheck == "due":
        after = replace(after, rulings=replace(after.rulings, recheck="done"))
    after, joins = resource_queues.join(after, gathered.more_queues, snapshot)
    return change.to(after, "ready", None, *effects, *joins)


def _is_worth_rechecking(call: Call, snapshot: Snapshot) -> bool:
    """Whether to recheck when the app collects the call. Not if the app has just fetched all its facts itself."""
    if not call.rulings.facts:
        return call.in_line
    fetched = (snapshot.known.get(CallById(call_id)) for call_id in call.rulings.facts.values())
    return not all(fact and fact.fact_for and fact.run_by_app for fact in fetched)
