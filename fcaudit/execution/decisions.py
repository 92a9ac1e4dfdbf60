"""What people and apps decide about a call: approving it, reporting its outcome, settling it."""

from dataclasses import replace
from uuid import UUID

from fcaudit.checks.jsontext import canonical, printable
from fcaudit.core.outcomes import Outcome
from fcaudit.errors import Conflict, Forbidden
from fcaudit.execution import endings, flow, steps
from fcaudit.execution.steps import Step
from fcaudit.models import Call, Status


def decide(call_id: UUID, *, approve: bool, person: str, note: str = "", by: str) -> Call:
    """`person` is who decided; `by` is the key or login that said so."""

    def action(step: Step) -> None:
        call = step.call
        if call.status != Status.HELD:
            state = "was already decided" if call.decided_by else f"is {call.status}, not held"
            raise Conflict(f"This call {state}.", code="not_held")
        if steps.expire(step):
            return
        data = {"by": person, "note": printable(step.tool.redact.text(note, call.true_arguments), 2000)}
        if approve:
            step.update("approved", data, status=Status.QUEUED, due_at=None, decided_by=person)
        else:
            step.end(endings.blocked(step.change.now, "approval_denied") | {"decided_by": person}, "denied", data)

    if flow.apply(call_id, by, action)[0].call.reason == "approval_expired":
        raise Conflict("The time to decide this call has run out.", code="approval_expired")
    return flow.load(call_id)[0]


def record_outcome(call_id: UUID, outcome: Outcome, *, by: str, as_app: bool, may_settle: bool) -> Call:
    """End an app-run call (`as_app`), or settle an unknown one (`may_settle`). Saying the same again does nothing."""

    def action(step: Step) -> None:
        call = step.call
        own_call = as_app and call.handler_type == "app"
        if not (own_call or may_settle):
            raise Forbidden("Settling this call needs the scope 'settle'.", code="missing_scope")
        if call.duplicate_of_id:
            raise Conflict(f"This call repeats {call.duplicate_of_id}, and follows its outcome.", code="is_repeat")
        if not call.attempts or (not call.ended and call.handler_type != "app"):
            raise Conflict(f"This call is {call.status}, so it takes no outcome.", code="takes_no_outcome")
        said = steps.interpret(step.tool, outcome)
        if not call.ended:
            steps.conclude(step, said, call.true_arguments)
        elif call.status == Status.UNKNOWN and said.status != "unknown":
            said = replace(said, reason=call.reason) if said.status == "failed" else said
            steps.conclude(step, said, None, "settled", settled_by=by)
        elif not _agrees(step, said):
            if own_call:
                steps.note_late(step, said, None)
            refusals.append(Conflict(f"This call has already ended as {call.status}.", code="contradicts_outcome"))

    refusals: list[Conflict] = []
    call = flow.apply(call_id, by, action)[0].call
    if refusals:
        raise refusals[-1]
    return call


def _agrees(step: Step, said: Outcome) -> bool:
    if said.status != step.call.status:
        return False
    if said.status != "succeeded" or said.result is None or step.tool.redact.argument_rules:
        return True
    return canonical(steps.visible(step.tool, said, None)[0]) == canonical(step.call.result)
