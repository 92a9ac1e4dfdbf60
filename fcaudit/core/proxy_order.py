"""The order of calls behind the proxy. The app gets a turn's calls in one response, so none can wait for another."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from uuid import UUID

from fcaudit.core import end_states, present_version, recheck
from fcaudit.core.calls import Call, Held, Ready, Waiting
from fcaudit.core.changes import Change
from fcaudit.core.needs import CallById, CurrentSetup
from fcaudit.core.snapshot import Snapshot, Steps
from fcaudit.core.verdicts import Hold, Pass, Verdict

_LEFT_OUT = (
    "Not run, because it could not be checked before other calls had ended. If it is still needed, make it again."
)


def goes_along(call: Call, verdict: Verdict, earlier: Sequence[Call], snapshot: Snapshot) -> bool:
    """Whether a call can go to the app in the same response as the earlier calls that it would otherwise wait for.

    It can if the app runs them all, its verdict did not depend on their results, and none of them is held or waiting.
    """
    ahead = [snapshot.call(one.duplicate_of) if one.duplicate_of else one for one in earlier if not one.ended]
    return (
        isinstance(verdict, Pass | Hold)
        and all(one.run_by_app for one in (call, *ahead))
        and not any(isinstance(one.state, Held | Waiting) for one in ahead)
    )


def go_along(call_id: UUID, by: str, snapshot: Snapshot, *, handed_out: Collection[UUID]) -> Steps[Call]:
    """Stop an agreed call waiting for the earlier calls of its turn that the app gets, ahead of it, in this response.

    Two approved refunds can so go out together. One whose rules read facts or `calls` still waits for the results.
    """
    yield [CallById(one) for one in handed_out]
    change = yield from Change.of(snapshot, call_id, by)
    call = change.call
    is_agreed = call.state == Waiting() and call.rulings.let_go_at is not None
    if not (is_agreed and call.run_by_app and call.waits_for) or call.sequential:
        return call
    yield [CurrentSetup()]
    present = present_version.of(call, snapshot[CurrentSetup()])
    versions = [change.tool, *([present.definition] if present else [])]
    if any(tool.rulebook.facts or "calls" in tool.rulebook.uses for tool in versions):
        return call
    in_turn = (one for one in map(snapshot.call, handed_out) if one.turn_id == call.turn_id)
    gone = {one.position: one for one in in_turn if one.position in call.waits_for}
    if not gone:
        return call
    call = recheck.with_time_for_the_wait(change, gone.values())
    return change.to(replace(call, waits_for=tuple(one for one in call.waits_for if one not in gone)), "rechecking")


def is_unstarted(call: Call) -> bool:
    return not (call.ended or call.attempts.count or call.duplicate_of)


def leave_out(call_id: UUID, by: str, snapshot: Snapshot) -> Steps[Call]:
    """End a call that the app will not get, and free what it claimed. One that a person has agreed to stays."""
    change = yield from Change.of(snapshot, call_id, by)
    call = change.call
    is_agreed = call.review.decided_by is not None or call.rulings.confirmation is not None
    if is_agreed or not is_unstarted(call) or not isinstance(call.state, Waiting | Ready):
        return call
    skipped = end_states.skipped(snapshot.now)
    assert skipped.model_reply
    return change.end(replace(skipped, model_reply={"error": skipped.model_reply["error"] | {"message": _LEFT_OUT}}))
