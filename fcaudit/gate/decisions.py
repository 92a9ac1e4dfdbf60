"""What people and apps decide about a call, for the API, the admin and the commands. Each raises RequestError."""

from functools import partial
from uuid import UUID

from fcaudit.core import settling
from fcaudit.core.calls import Call
from fcaudit.core.outcomes import Outcome
from fcaudit.core.settling import Reporter
from fcaudit.dispatch.operations import perform_now
from fcaudit.errors import Conflict


def decide(app_id: int, call_id: UUID, *, approve: bool, person: str, note: str = "", by: str) -> None:
    call = perform_now(app_id, partial(settling.decide, call_id, by, approve=approve, person=person, note=note))
    if call.reason == "approval_expired":
        raise Conflict("The time to decide this call has run out.", code="approval_expired")


def record_outcome(app_id: int, call_id: UUID, outcome: Outcome, reporter: Reporter) -> Call:
    result = perform_now(app_id, partial(settling.record_outcome, call_id, outcome, reporter))
    assert isinstance(result, Call)
    return result


def release(app_id: int, call_id: UUID, *, reason: str, by: str) -> None:
    perform_now(app_id, partial(settling.release, call_id, by, reason=reason))
