"""What a person does to a call in the admin: approve or deny it, settle its outcome, or release its idempotency key.

Two people may act on one call at once. The slower one is told who decided, and which way.
"""

import re
import time
from collections.abc import Callable
from typing import NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from fcaudit.admin import access, links, vocabulary
from fcaudit.admin.access import Role
from fcaudit.admin.site import site
from fcaudit.admin.vocabulary import word
from fcaudit.core.calls import WITH_RESULT
from fcaudit.core.outcomes import Outcome, not_done, succeeded
from fcaudit.core.settling import Reporter
from fcaudit.engine import decisions
from fcaudit.engine.database import sql
from fcaudit.engine.handlers import attempts
from fcaudit.errors import Conflict, RequestError
from fcaudit.models import Call, Event, Status
from fcaudit.policy import jsontext
from fcaudit.policy.jsontext.text import storable
from fcaudit.review.calls import detail, selection

_CHECKS_AWAITED_S = 1.5
# An object, or a list of objects or texts. "[T-12] checked" is a remark.
_MEANT_AS_JSON = re.compile(r'\{|\[\s*[{"]')

APPROVING = ("approved", "denied")
SETTLING = ("settled", "settling_upheld")
RELEASING = ("key_released",)


class Decider(NamedTuple):
    name: str
    # How the audit trail names them, such as `user kim by emailed link`.
    by: str


class Notice(NamedTuple):
    """What the person is told."""

    text: str
    level: int = messages.SUCCESS

    @property
    def tone(self) -> str:
        return {messages.SUCCESS: "good", messages.WARNING: "warn", messages.ERROR: "bad"}.get(self.level, "info")


class _TooLate(Exception):
    """There is nothing left to do, and the message says who or what came first."""


_Action = Callable[[HttpRequest, Call, str], Notice]


@site.page("fcaudit/call/<str:call_id>/decide/", "call_decide", role=Role.REVIEWER)
@require_POST
def decide(request: HttpRequest, call_id: str) -> HttpResponse:
    return _act(request, call_id, _decide, request.POST.get("note", ""))


@site.page("fcaudit/call/<str:call_id>/settle/", "call_settle", role=Role.REVIEWER)
@require_POST
def settle(request: HttpRequest, call_id: str) -> HttpResponse:
    return _act(request, call_id, _settle, request.POST.get("note", ""))


@site.page("fcaudit/call/<str:call_id>/release/", "call_release", role=Role.OPERATOR)
@require_POST
def release(request: HttpRequest, call_id: str) -> HttpResponse:
    """The URL names the call and not the idempotency key. If the page is old, another call may hold that key by now."""
    return _act(request, call_id, _release, request.POST.get("reason", ""))


def _act(request: HttpRequest, call_id: str, action: _Action, note: str) -> HttpResponse:
    """Do the action, and go back to the form's page.

    An error that the person can correct is shown on the call's page, with their note kept.
    """
    call, back = access.find(request, selection.listed(), call_id), links.back(request)
    try:
        done = action(request, call, note.strip())
    except _TooLate as late:
        done = _too_late(str(late), note.strip(), is_own_repeat=_is_own_repeat(request, _now(call), action))
    except RequestError as error:
        return detail.call_page(request, Call.objects.get(pk=call.pk), detail.FormError(error.message, note, back))
    opener = format_html(' <a href="{}">{}</a>', links.call(call.pk), _("Open the call"))
    elsewhere = back and back != links.call(call.pk)
    messages.add_message(request, done.level, format_html("{}{}", done.text, opener if elsewhere else ""))
    return redirect(back or links.call(call.pk))


def _too_late(why: str, note: str, *, is_own_repeat: bool) -> Notice:
    if is_own_repeat:
        return Notice(f"{why} {_('Only what you sent first is recorded.')}", messages.INFO)
    lost = _("Your note was not recorded: %(note)s") % {"note": storable(note)} if note else ""
    return Notice(f"{why} {lost}".strip(), messages.ERROR)


def _is_own_repeat(request: HttpRequest, call: Call, action: _Action) -> bool:
    """Whether this person has already settled or released the same way, as when a form is sent twice."""
    kinds: tuple[str, ...]
    if action is _settle:
        kinds, agrees = SETTLING, (call.status in WITH_RESULT) == (request.POST.get("outcome") == "succeeded")
    else:
        kinds, agrees = RELEASING, True
    event = _last_event(call, kinds)
    return agrees and event is not None and event.by == access.by(request)


def _decide(request: HttpRequest, call: Call, note: str) -> Notice:
    decider = Decider(request.user.get_username(), access.by(request))
    saw = words_seen(request) if "saw" in request.POST else None
    return approve_or_deny(call, decider, request.POST.get("decision"), note, saw)


def words_seen(request: HttpRequest) -> list[str]:
    """The rules' words that the form showed, from its field `saw`. One that is missing or damaged showed none."""
    try:
        words = jsontext.loads(request.POST.get("saw", ""))
    except jsontext.JsonError:
        return []
    return words if isinstance(words, list) else []


def approve_or_deny(call: Call, decider: Decider, decision: str | None, note: str, saw: list[str] | None) -> Notice:
    """Decide for the queue, the call's page or a link. Raises RequestError if the person should try again."""
    if decision not in ("approve", "deny"):
        raise RequestError(_("Choose Approve or Deny."))
    approve = decision == "approve"
    try:
        decisions.decide(call.app_id, call.pk, approve=approve, person=decider.name, note=note, by=decider.by, saw=saw)
    except Conflict as conflict:
        if conflict.code == "review_changed":
            raise RequestError(
                _("The reasons for the review have changed since you opened this page. Read them, and decide again.")
            ) from None
        call = _now(call)
        event = _last_event(call, APPROVING)
        is_own = event is not None and _person(event) == decider.name and (event.kind == "approved") == approve
        return _too_late(why_no_approval(call), note, is_own_repeat=is_own)
    call = _after_its_checks(call)
    names = {"tool": call.tool, "reason": call.reason}
    if not approve:
        return Notice(_("Denied: %(tool)s will not run.") % names)
    if call.status == Status.BLOCKED:
        return Notice(_("Approved, but then blocked as %(reason)s: %(tool)s will not run.") % names, messages.WARNING)
    if call.status in (Status.QUEUED, Status.HELD):
        return Notice(_("Approved: %(tool)s will run if it still passes its checks.") % names)
    return Notice(_("Approved: %(tool)s may run.") % names)


def _after_its_checks(call: Call) -> Call:
    """Wait briefly while an approved call is checked again, so that the message can give the result."""
    give_up = time.monotonic() + _CHECKS_AWAITED_S
    while (call := _now(call)).status == Status.QUEUED and time.monotonic() < give_up:
        sql.release()
        time.sleep(0.05)
    return call


def _settle(request: HttpRequest, call: Call, note: str) -> Notice:
    if call.status != Status.UNKNOWN and not call.disputed_at:
        raise _TooLate(_why_no_settling(call))
    outcome = _outcome(request.POST.get("outcome"), note)
    # Only a form that showed the tool's late result can overrule it.
    saw_dispute = "disputed" in request.POST
    # JSON is the result, which is redacted by its paths. Anything else is a remark.
    remark = "" if isinstance(outcome.result, dict | list) else note
    reporter = Reporter(by=access.by(request), may_settle=True, saw_dispute=saw_dispute, note=remark)
    try:
        settled = decisions.record_outcome(call.app_id, call.pk, outcome, reporter)
    except Conflict:
        raise _TooLate(_why_no_settling(_now(call))) from None
    if settled.review.disputed_at:
        raise RequestError(_("The tool has answered since you opened this page. Read its answer, and decide again."))
    # If someone else just settled it the same way, no conflict is raised, but this person's note was not recorded.
    if (event := _last_event(call, SETTLING)) is None or event.by != reporter.by:
        raise _TooLate(_why_no_settling(_now(call)))
    names = {"tool": call.tool, "status": word(settled.status)}
    return Notice(_("Settled: %(tool)s is recorded as %(status)s.") % names)


def _outcome(status: str | None, note: str) -> Outcome:
    if status == "failed":
        return not_done(note)
    if status != "succeeded":
        raise RequestError(_("Say whether the write happened."))
    try:
        # Grants are read from the result, so JSON that is mistyped must not pass for a remark.
        result = jsontext.loads(note) if _MEANT_AS_JSON.match(note) else note or None
    except jsontext.JsonError as error:
        raise RequestError(_("The result starts like JSON, but cannot be read: %(why)s") % {"why": error}) from None
    return succeeded(attempts.within_limit(result))


def _release(request: HttpRequest, call: Call, reason: str) -> Notice:
    if not reason:
        raise RequestError(_("Nothing was released. Say why the write must run again."))
    try:
        decisions.release(call.app_id, call.pk, reason=reason, by=access.by(request))
    except Conflict:
        raise _TooLate(_why_no_release(_now(call))) from None
    return Notice(_("The key is released and the caps are freed, so the same write can run again."))


def _now(call: Call) -> Call:
    return selection.listed().get(pk=call.pk)


def _last_event(call: Call, kinds: tuple[str, ...]) -> Event | None:
    return Event.objects.filter(call=call, kind__in=kinds).defer("data").order_by("-revision").first()


def why_no_approval(call: Call) -> str:
    """Why a call takes no approval now."""
    names = {"person": call.decided_by, "tool": call.tool, "status": word(call.status), "reason": call.reason}
    is_overdue = call.status == Status.HELD and call.due_at is not None and call.due_at <= timezone.now()
    if call.reason == "approval_expired" or is_overdue:
        return _("This call expired before it was decided, so %(tool)s will not run.") % names
    if not call.decided_by:
        if call.status == Status.HELD:
            return _("This call waits for the user's confirmation first.")
        return _("This call is %(status)s, so it takes no approval.") % names
    if not detail.was_approved(call):
        return _("%(person)s has already denied this call, so %(tool)s will not run.") % names
    if call.status == Status.BLOCKED:
        return _("%(person)s has already approved this call, but it was then blocked as %(reason)s.") % names
    return _("%(person)s has already approved this call. Its status is now %(status)s.") % names


def _why_no_settling(call: Call) -> str:
    """Why a call takes no settling now."""
    names = {"status": word(call.status)}
    if (event := _last_event(call, SETTLING)) is None:
        if call.duplicate_of_id:
            return _("This call repeats an earlier one, and follows its outcome. Settle that one.")
        if call.attempts and call.ended:
            return _("The tool has answered, and the call is %(status)s, so there is nothing to settle.") % names
        return _("This call is %(status)s, so there is nothing to settle.") % names
    names["person"] = _person(event)
    if call.status in WITH_RESULT:
        return _("%(person)s has already settled this call: it happened.") % names
    return _("%(person)s has already settled this call: it did not happen, and is %(status)s.") % names


def _why_no_release(call: Call) -> str:
    """Why a call's key cannot be released."""
    if event := _last_event(call, RELEASING):
        return _("This call holds no key: %(person)s has already released it.") % {"person": _person(event)}
    if not call.ended:
        return _("This call has not ended, so its key cannot be released.")
    return _("This call holds no key.")


def _person(event: Event) -> str:
    return vocabulary.without_link(event.by).removeprefix("user ")
