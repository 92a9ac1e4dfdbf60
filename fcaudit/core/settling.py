"""What people and apps say about a call: approving it, reporting its outcome, settling it, releasing its key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from uuid import UUID

from fcaudit.core import candidates, end_states, late_answers, outcomes, recheck
from fcaudit.core.calls import WITH_RESULT, Call, Ended, Held, Json, Waiting
from fcaudit.core.changes import Change, Shown, interpret, visible
from fcaudit.core.checks.approval import hold_s
from fcaudit.core.needs import KeyOf
from fcaudit.core.outcomes import Outcome
from fcaudit.core.rule_results import Confirmation
from fcaudit.core.snapshot import Snapshot, Steps
from fcaudit.core.verdicts import Block
from fcaudit.errors import Conflict, Forbidden
from fcaudit.policy.jsontext import canonical, printable
from fcaudit.policy.paths import embedded
from fcaudit.policy.redaction import Echoes

_LONGEST_NOTE = 2000
_RESTORED = "It had not ended when the backup was made, and may have run since."


def decide(
    call_id: UUID,
    by: str,
    snapshot: Snapshot,
    *,
    approve: bool,
    person: str,
    note: str,
    saw: Sequence[str] | None = None,
) -> Steps[Call]:
    """Approve or deny a held call. `person` is who decided, and `by` is the API key or login that said so.

    `saw` is the rules' messages that the person read. An approval is refused if they have changed since.
    """
    change = yield from Change.of(snapshot, call_id, by)
    call = change.call
    if call.awaits == "user":
        raise Conflict("This call waits for the user's confirmation first.", code="not_held")
    if not isinstance(call.state, Held):
        state = "was already decided" if call.review.decided_by else f"is {call.status}, not held"
        raise Conflict(f"This call {state}.", code="not_held")
    if call.state.until <= snapshot.now:
        return change.end(end_states.unanswered(snapshot.now, call))
    shown = call.rulings.for_reviewer
    if approve and saw is not None and tuple(saw) != shown:
        raise Conflict(
            "The call's `review` has changed since it was read. Read it, and decide again.", code="review_changed"
        )
    data = {"by": person, "note": _note(change, note)}
    decided = replace(call, review=replace(call.review, decided_by=person), rulings=replace(call.rulings, review=shown))
    if approve:
        return change.to(_let_go(decided, change), "approved", data)
    return change.end(end_states.blocked(snapshot.now, Block("approval_denied")), "denied", data, decided)


def confirm(call_id: UUID, by: str, snapshot: Snapshot, *, actor: str | None, yes: bool, note: str) -> Steps[Call]:
    """The actor's answer to this call's question. It can be given once, to the call or to a repeat of it."""
    change = yield from Change.of(snapshot, call_id, by)
    if change.call.duplicate_of:
        change = yield from Change.of(snapshot, change.call.duplicate_of, by)
    call = change.call
    if actor != call.origin.actor:
        raise Forbidden("Only the actor for whom the call was proposed can confirm it.", code="wrong_actor")
    if not isinstance(call.state, Held) or call.awaits != "user":
        state = "was already answered" if call.rulings.confirmation else f"is {call.status}, and asks the user nothing"
        raise Conflict(f"This call {state}.", code="not_held")
    if call.state.until <= snapshot.now:
        return change.end(end_states.unanswered(snapshot.now, call))
    note = _note(change, note)
    answered = replace(call, rulings=replace(call.rulings, confirmation=Confirmation(yes, note)))
    if yes:
        return (yield from _record_yes(change, _let_go(answered, change)))
    declined = Block("user_declined", hint=note and f"They said: {note}")
    return change.end(end_states.blocked(snapshot.now, declined), "declined", None, answered)


def _record_yes(change: Change, confirmed: Call) -> Steps[Call]:
    hold = yield from recheck.held_for_review(change, confirmed)
    call = change.to(confirmed, "confirmed")
    if hold is None:
        return call
    held, effects = hold
    return Change(change.snapshot, call, "gate").to(held, "held", None, *effects)


def _note(change: Change, note: str) -> str:
    arguments = candidates.true_arguments(change.snapshot.app, change.call)
    return printable(change.tool.redact.text(note, arguments), _LONGEST_NOTE)


def _let_go(call: Call, change: Change) -> Call:
    """End a hold. The facts are old by now, so they are read again, and once more when the app collects the call."""
    rulings = replace(
        call.rulings,
        facts={},
        let_go_at=change.now,
        agreed_until=change.now + timedelta(seconds=hold_s(change.tool)),
        recheck="due" if call.run_by_app else None,
    )
    return replace(call, state=Waiting(), rulings=rulings)


@dataclass(frozen=True, kw_only=True)
class Reporter:
    """Who reports a call's outcome, and what they may do."""

    by: str
    # It may end the calls that were handed to the app.
    is_app: bool = False
    may_settle: bool = False
    # Its API key is bound to the call's actor, who may report anything.
    is_actor: bool = False
    # They have seen the tool's late answer. Without that, repeating the settled outcome may be a mere retry, and does
    # not end a dispute.
    saw_dispute: bool = False
    # Why it settles the call as it does, for the audit.
    note: str = ""


def record_outcome(call_id: UUID, outcome: Outcome, reporter: Reporter, snapshot: Snapshot) -> Steps[Call | Conflict]:
    """End a call that the app ran, or settle one that has ended.

    A Conflict is returned, not raised, when the contradicting report must still be committed.
    """
    change = yield from Change.of(snapshot, call_id, reporter.by)
    call = change.call
    its_own = reporter.is_app and call.run_by_app
    if not (its_own or reporter.may_settle):
        raise Forbidden("Settling this call needs the scope 'settle'.", code="missing_scope")
    if call.duplicate_of:
        raise Conflict(f"This call repeats {call.duplicate_of}, and follows its outcome.", code="is_repeat")
    if not call.attempts.count or not (call.ended or call.run_by_app):
        raise Conflict(f"This call is {call.status}, so it takes no outcome.", code="takes_no_outcome")

    said = interpret(change.tool, outcome)
    if reporter.is_actor:
        said = _as_the_actors_word(call, said)
    if not isinstance(call.state, Ended):
        return (yield from change.conclude(said, candidates.arguments_to_mask(snapshot.app, call)))
    if call.review.disputed_at and reporter.may_settle and said.status != "unknown":
        if (said.status in WITH_RESULT) != (call.status in WITH_RESULT):
            return (yield from _settle(change, call.state, said, reporter.note, is_the_tool=False))
        if reporter.saw_dispute:
            return (yield from _uphold(change, said, reporter.note))
    if call.status == "unknown" and said.status != "unknown":
        return (yield from _settle(change, call.state, said, reporter.note, is_the_tool=its_own))
    if its_own and (yield from late_answers.replaces_the_result(change, said)):
        return (yield from late_answers.record(change, said, change.shown_later(said), decisive=True))
    if _agrees(change, call.state, said):
        return call
    message = f"This call has already ended as {call.status}."
    if its_own:
        call = yield from late_answers.record(change, said, change.shown_later(said), decisive=said.status != "unknown")
        seen = ", and a reviewer will see it" if call.review.disputed_at else " in its timeline"
        message += f" Your report was recorded{seen}."
    return Conflict(message, code="contradicts_outcome")


def _as_the_actors_word(call: Call, said: Outcome) -> Outcome:
    """What a report counts for when it comes with an API key that is bound to the actor, who may lie."""
    if call.fact_for:
        return outcomes.not_done("A key that is bound to an actor reported this result, so it is no fact.")
    if call.proposed.is_write and not call.rulings.bound_key:
        # The app proposed it, and may well have made the payment. "It failed" must not free the key for another.
        if said.status not in WITH_RESULT:
            return outcomes.in_doubt(f"A key that is bound to an actor reported it as {said.status}.")
        if call.status == "unknown":
            raise Forbidden("A key that is bound to an actor cannot settle a call of the app's.", code="bound_key")
    return replace(said, may_grant=False)


def _settle(change: Change, ended: Ended, said: Outcome, note: str, *, is_the_tool: bool) -> Steps[Call]:
    """Record what really happened.

    If the tool itself has answered, its result or error becomes the call's. What the person gave stays in the event.
    """
    call, happened = change.call, said.status in WITH_RESULT
    yield [KeyOf(call.id)]
    late = yield from late_answers.in_dispute(change)
    # The repeats of an `unknown` call follow it by themselves.
    repeats = [] if call.status == "unknown" else (yield from late_answers.repeats_of(change))
    data = _what_was_said(change, said, note, late)
    shown = change.shown_later(said)
    if not happened and late and late.outcome.status == "refused":
        said, shown = replace(late.outcome, result=None), Shown(None, late.shown.message)
    elif not happened:
        tools_error = late.shown.message if late else "" if is_the_tool and shown.message else ended.message
        if said.status == "failed":
            said = replace(said, reason=ended.reason)
            shown = Shown(None, tools_error or (data["note"] if said.message == note != "" else shown.message))
    elif late and late.outcome.result is not None:
        said, shown, data["result_from_tool"] = replace(said, result=late.outcome.result), late.shown, True
    elif is_the_tool and said.result is not None:
        data["result_from_tool"] = True
    elif said.result == note and change.tool.redact.result_rules:
        # Stored as the result, this text would be masked whole, since `redact` paths do not apply to it. Keep it as a
        # note.
        shown = Shown(None, "")
    # The call's result may yet be replaced or withdrawn, so what a person gave stays here even if it is the same.
    if is_the_tool and "result" in data and data["result"] == shown.result:
        del data["result"]
    if ended.message and (happened or ended.message != shown.message):
        data["earlier_message"] = ended.message
    freed_key = call.review.freed_key if happened else change.snapshot[KeyOf(call.id)]
    after = replace(call, review=replace(call.review, settled_by=change.by, disputed_at=None, freed_key=freed_key))
    return late_answers.pass_on(change, (yield from change.conclude_as(said, shown, "settled", after, data)), repeats)


def _uphold(change: Change, said: Outcome, note: str) -> Steps[Call]:
    """A person has seen the late result, and says that the settling was right."""
    call = change.call
    data = _what_was_said(change, said, note, (yield from late_answers.in_dispute(change)))
    effects = [] if call.status in WITH_RESULT else change.freeing()
    after = replace(call, review=replace(call.review, disputed_at=None))
    return change.to(after, "settling_upheld", data or None, *effects)


def _what_was_said(change: Change, said: Outcome, note: str, late: late_answers.LateAnswer | None) -> Json:
    """For a settling's event: the note, and any result that came with it. Neither shows a redacted value."""
    data: Json = {}
    # The admin's form has a single field, so a remark beside "It happened" arrives as both the result and the note.
    given = None if said.result == note else said.result
    if given is not None:
        data["result"] = change.shown_later(said).result
    if note:
        pasted = embedded(note)
        results = [given, late and late.outcome.result, None if pasted is note else pasted]
        secrets = [change.tool.redact.secrets_in_result(result) for result in results]
        data["note"] = change.shown_later(outcomes.not_done(Echoes(secrets).scrub(note))).message
    return data


def _agrees(change: Change, ended: Ended, said: Outcome) -> bool:
    if change.call.review.settled_by and (said.status, ended.status) == ("failed", "refused"):
        # "It did not happen" is recorded as the tool's refusal where there was one, and may be sent again.
        return True
    if said.status != ended.status:
        return False
    if said.status not in WITH_RESULT or said.result is None or change.tool.redact.argument_rules:
        return True
    return canonical(visible(change.tool, said, None)[0]) == canonical(ended.result)


def release(call_id: UUID, by: str, snapshot: Snapshot, *, reason: str) -> Steps[Call]:
    """A person frees a call's key and caps, so that the same write may run again."""
    change = yield from Change.of(snapshot, call_id, by)
    if not change.call.ended:
        raise Conflict("This call has not ended, so its key cannot be released.")
    yield [KeyOf(call_id)]
    if (key := snapshot[KeyOf(call_id)]) is None:
        raise Conflict("This call holds no key.")
    data = {"scope": key.scope, "reason": printable(reason, _LONGEST_NOTE)}
    return change.to(change.call, "key_released", data, *change.freeing())


def doubt_after_restore(call_id: UUID, by: str, snapshot: Snapshot) -> Steps[Call]:
    """A write that had not ended when a backup was made may have run since. It must not run again."""
    change = yield from Change.of(snapshot, call_id, by)
    call = change.call
    if call.ended:
        return call
    # Only a call that has had an attempt can be settled.
    tried = replace(call, attempts=replace(call.attempts, count=max(1, call.attempts.count)))
    return change.end(
        end_states.unsuccessful(snapshot.now, "unknown", "worker_lost", _RESTORED), "restored", after=tried
    )
