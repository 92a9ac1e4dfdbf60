"""The page that a message's Approve and Deny links lead to. Opening it decides nothing, as mail scanners open links."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from fcaudit.admin import access, jsonview, vocabulary
from fcaudit.admin.access import Role
from fcaudit.admin.site import link, site
from fcaudit.engine.store import columns, second_runs
from fcaudit.errors import RequestError
from fcaudit.models import Call, Status
from fcaudit.review.queues import deciding, links
from fcaudit.review.queues.deciding import Decider, Notice

_METHODS = ["GET", "HEAD", "POST"]


@site.page("decide/<str:call_id>/", "shared_link", role=Role.REVIEWER)
@require_http_methods(_METHODS)
def shared(request: HttpRequest, call_id: str) -> HttpResponse:
    # A repeat takes no decision of its own.
    call = access.find(request, Call.objects.filter(duplicate_of=None), call_id)
    decider = Decider(request.user.get_username(), access.by(request) + vocabulary.BY_SHARED_LINK)
    return _respond(request, call, decider, is_logged_in=True)


# No cookie counts here, so another site has nothing to forge a request with. A mail app's browser may also keep none.
@site.open_page("decide/", "emailed_link")
@csrf_exempt
def emailed(request: HttpRequest) -> HttpResponse:
    response = _respond_to_token(request)
    # The page's address holds the token.
    response["Referrer-Policy"] = "no-referrer"
    return response


@require_http_methods(_METHODS)
def _respond_to_token(request: HttpRequest) -> HttpResponse:
    token = links.read_token(request.GET.get("token", ""))
    call = Call.objects.filter(pk=token.call_id).first() if token else None
    if token is None or call is None:
        why = _("This link is incomplete, or its call is gone. Open it from the message again, or log in.")
        return _page(request, None, http_status=404, notice=Notice(why, messages.ERROR))
    if (reviewer := links.reviewer_of(token, call.app)) is None:
        why = _("This link has ended, because its reviewer's rights or address changed.")
        return _page(request, None, http_status=403, notice=Notice(why, messages.ERROR))
    if links.must_log_in_again(reviewer):
        # That page asks for a login, and the token stays out of the address that the login comes back to.
        return redirect(link("shared_link", call.pk, choice=_choice(request)))
    decider = Decider(reviewer.username, f"user {reviewer.username}{vocabulary.BY_EMAILED_LINK}")
    return _respond(request, call, decider, is_logged_in=False)


def _respond(request: HttpRequest, call: Call, decider: Decider, *, is_logged_in: bool) -> HttpResponse:
    note = request.POST.get("note", "").strip()
    notice = None
    if request.method == "POST":
        saw = deciding.words_seen(request)
        try:
            notice = deciding.approve_or_deny(call, decider, request.POST.get("decision"), note, saw)
            return _page(request, call, notice=notice, is_logged_in=is_logged_in)
        except RequestError as error:
            notice = Notice(error.message, messages.ERROR)
            call.refresh_from_db()
    if not _awaits_a_reviewer(call):
        notice = Notice(deciding.why_no_approval(call), messages.INFO)
        return _page(request, call, notice=notice, is_logged_in=is_logged_in)
    return _page(
        request,
        call,
        notice=notice,
        is_logged_in=is_logged_in,
        decider=decider,
        choice=_choice(request),
        note=note,
        arguments=jsonview.render(call.arguments),
        rulings=columns.rulings_from(call.rulings),
        again=second_runs.of(call),
    )


def _awaits_a_reviewer(call: Call) -> bool:
    if call.status != Status.HELD or call.due_at is None or call.due_at <= timezone.now():
        return False
    return columns.call_from(vars(call)).awaits != "user"


def _choice(request: HttpRequest) -> str:
    """The button that the person pressed in the message."""
    return choice if (choice := request.GET.get("choice", "")) in ("approve", "deny") else ""


def _page(request: HttpRequest, call: Call | None, **context: Any) -> HttpResponse:
    """Without a `decider` it has no buttons, and none of the call's details."""
    return site.render(request, "fcaudit/queues/link_page.html", _("Approve or deny"), call=call, **context)
