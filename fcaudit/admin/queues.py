"""Calls that wait for a person: approvals and unknown outcomes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from fcaudit.admin import access, jsonview, links, paging, selection
from fcaudit.admin.access import Role
from fcaudit.admin.selection import Selection
from fcaudit.admin.site import Entry, link, site
from fcaudit.checks import jsontext
from fcaudit.core.outcomes import Outcome, not_done, succeeded
from fcaudit.core.rulings import Rulings
from fcaudit.core.settling import Reporter
from fcaudit.errors import RequestError
from fcaudit.gate import decisions
from fcaudit.models import Call, Status
from fcaudit.review import awaiting
from fcaudit.runners import attempts
from fcaudit.store import columns

_MOST_IN_A_BADGE = 99
_SHOWN_WHOLE = 2000
# A repeat follows the settling of its first call.
_FIRST_CALLS = paging.Condition("duplicate_of_id IS NULL")
_FOR_THE_USER = paging.Condition(awaiting.THE_USER)
_FOR_A_REVIEWER = paging.Condition(f"NOT {awaiting.THE_USER}")


class _Shown(NamedTuple):
    call: Call
    # None if they are too long for the queue.
    arguments: str | None
    rulings: Rulings


def _waiting(chosen: Selection, status: str, limit: int, before: Any = None) -> list[Any]:
    """The ids in a queue, newest first. A settling that a late result disputes is in doubt again."""
    conditions = [_FIRST_CALLS, _FOR_A_REVIEWER] if status == Status.HELD else [_FIRST_CALLS]
    ids = chosen.having(status=[status]).walk(*conditions).ids(limit, before)
    if status == Status.UNKNOWN:
        disputed = selection.disputed(chosen.apps).filter(**{"pk__lt": before} if before else {})
        ids += disputed.order_by("-pk").values_list("pk", flat=True)[:limit]
    return sorted(ids, reverse=True)[:limit]


def _badge(status: str) -> Callable[[HttpRequest], str]:
    def count(request: HttpRequest) -> str:
        apps = [app for app in access.apps(request) if app.name == request.GET.get("app")] or access.apps(request)
        waiting = len(_waiting(Selection(apps, {}), status, _MOST_IN_A_BADGE + 1))
        return f"{_MOST_IN_A_BADGE}+" if waiting > _MOST_IN_A_BADGE else str(waiting or "")

    return count


def _queue(request: HttpRequest, status: str, title: str) -> HttpResponse:
    chosen, before = selection.read(request), paging.cursor(request, Call)
    page = paging.page_of(_calls(_waiting(chosen, status, paging.PAGE_SIZE + 1, before)))
    context: dict[str, Any] = {"page": page, "waiting": _shown(page.rows, status), "status": status}
    if status == Status.HELD and before is None:
        asked = chosen.having(status=[status]).walk(_FIRST_CALLS, _FOR_THE_USER).ids(paging.PAGE_SIZE + 1)
        context["with_users"] = _shown(_calls(asked[: paging.PAGE_SIZE]), status)
        context["more_with_users"] = len(asked) > paging.PAGE_SIZE
    return site.render(request, "fcaudit/queue.html", title, **context)


def _calls(ids: list[Any]) -> list[Call]:
    return list(selection.listed(_SHOWN_WHOLE + 1).filter(pk__in=ids).order_by("-pk"))


def _shown(calls: list[Call], status: str) -> list[_Shown]:
    # A decision is about the checked arguments, which are what runs. Long ones must be read on the call's page.
    short = Call.objects.filter(pk__in=[call.pk for call in calls if len(vars(call)["excerpt"]) <= _SHOWN_WHOLE])
    arguments = {pk: jsonview.render(checked) for pk, checked in short.values_list("pk", "arguments")}
    held = Call.objects.filter(pk__in=[call.pk for call in calls] if status == Status.HELD else [])
    rulings = dict(held.values_list("pk", "rulings"))
    return [_Shown(call, arguments.get(call.pk), columns.rulings_from(rulings.get(call.pk))) for call in calls]


@site.page("approvals/", "approvals", nav=Entry("Queues", 10, "Approvals", _badge(Status.HELD)))
def approvals(request: HttpRequest) -> HttpResponse:
    return _queue(request, Status.HELD, "Approvals")


@site.page("outcomes/", "outcomes", nav=Entry("Queues", 20, "Unknown outcomes", _badge(Status.UNKNOWN)))
def outcomes(request: HttpRequest) -> HttpResponse:
    return _queue(request, Status.UNKNOWN, "Unknown outcomes")


def _act(request: HttpRequest, call_id: str, queue: str, action: Callable[[Call], str]) -> HttpResponse:
    call = access.find(request, selection.listed(), call_id)
    try:
        messages.success(request, action(call))
    except RequestError as error:
        messages.error(request, error.message)
    from_queue = "queue" in request.POST
    return redirect(link(queue, app=request.POST["queue"]) if from_queue else links.call(call.pk))


@site.page("fcaudit/call/<str:call_id>/decide/", "call_decide", role=Role.REVIEWER)
@require_POST
def decide(request: HttpRequest, call_id: str) -> HttpResponse:
    def action(call: Call) -> str:
        if (decision := request.POST.get("decision")) not in ("approve", "deny"):
            raise RequestError("Choose Approve or Deny.")
        person, note = request.user.get_username(), request.POST.get("note", "")
        decisions.decide(
            call.app_id, call.pk, approve=decision == "approve", person=person, note=note, by=access.by(request)
        )
        return f"Approved: {call.tool} may run." if decision == "approve" else f"Denied: {call.tool} will not run."

    return _act(request, call_id, "approvals", action)


@site.page("fcaudit/call/<str:call_id>/settle/", "call_settle", role=Role.REVIEWER)
@require_POST
def settle(request: HttpRequest, call_id: str) -> HttpResponse:
    def action(call: Call) -> str:
        if call.status != Status.UNKNOWN and not call.disputed_at:
            raise RequestError(f"This call is {call.status}, so there is nothing to settle.")
        outcome = _outcome(request.POST.get("outcome"), request.POST.get("note", "").strip())
        # A form from before the late result says nothing about it.
        reporter = Reporter(by=access.by(request), may_settle=True, saw_dispute="disputed" in request.POST)
        settled = decisions.record_outcome(call.app_id, call.pk, outcome, reporter)
        if settled.review.disputed_at:
            raise RequestError("The tool has answered since you opened this page. Read its answer, and decide again.")
        return f"Settled: {call.tool} is recorded as {settled.status}."

    return _act(request, call_id, "outcomes", action)


def _outcome(status: str | None, note: str) -> Outcome:
    if status == "failed":
        return not_done(note)
    if status != "succeeded":
        raise RequestError("Say whether the write happened.")
    try:
        # Grants are read from the result, so JSON that is mistyped must not pass for a remark.
        result = jsontext.loads(note) if note.startswith(("{", "[")) else note or None
    except jsontext.JsonError as error:
        raise RequestError(f"The result starts like JSON, but cannot be read: {error}") from None
    return succeeded(attempts.within_limit(result))
