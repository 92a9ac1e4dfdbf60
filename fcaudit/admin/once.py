"""A form acts once, however often it is sent, and its answer is always a redirect.

Write every POST form like this. The site does the rest around every view, so a view needs no code for it:

    <form method="post" autocomplete="off">{% csrf_token %}{% once %} ... </form>

`fcaudit/fields.html` holds both tags. A form that edits something also needs `fcaudit.admin.stale`.

The first request to bring a token with the same fields runs the view. Its answer is stored, messages included, and
a repeat waits for that answer and gets it too. If the answer is a page, such as an error, a preview or a new secret,
the browser is sent to fetch it, so that reloading posts nothing. A POST without a token, as from a script, simply runs.
"""

import base64
import hmac
import json
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

from cryptography.fernet import Fernet
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.utils import timezone
from django.utils.encoding import escape_uri_path
from django.utils.safestring import SafeData, SafeString
from django.utils.translation import gettext as _

from fcaudit import vault
from fcaudit.admin import access
from fcaudit.db import sql
from fcaudit.errors import Conflict, NotFound
from fcaudit.models import Submission

FIELD = "once"
_PARAMETER = "answer"
_REMEMBERED = timedelta(days=1)
_PAGE_KEPT = timedelta(hours=1)
_WAIT_S = 30


class SecretPage(HttpResponse):
    """A page that is shown once. Whoever reloads it gets `afterwards`."""

    def __init__(self, first: HttpResponse, afterwards: HttpResponse) -> None:
        super().__init__(first.content)
        self.afterwards = afterwards.text


@dataclass
class _Answer:
    status: int
    # Of a redirect.
    location: str = ""
    # Each has its level, its text, and whether that is HTML.
    messages: list[tuple[int, str, bool]] = field(default_factory=list)
    cookies: list[str] = field(default_factory=list)
    # A change of one's own password gives the session a new key.
    renewed_login: bool = False
    page: str = ""
    afterwards: str = ""
    # The rights that the page was drawn with.
    role: int = 0
    apps: list[int] = field(default_factory=list)


class _Ticket:
    """Finds and opens an answer. That takes the browser's CSRF cookie, so the database alone gives no secret away."""

    def __init__(self, request: HttpRequest, name: str) -> None:
        holder = [request.user.pk, request.COOKIES.get(settings.CSRF_COOKIE_NAME), request.path, name]
        self.name, self.digest = name, _digest("find", holder).hex()
        self.row = Submission.objects.filter(digest=self.digest)
        self._cipher = Fernet(base64.urlsafe_b64encode(_digest("open", holder)))

    def claim(self) -> bool:
        """Whether this request is the first."""
        now = timezone.now()
        with sql.atomic():
            sql.lock("submissions")
            Submission.objects.filter(at__lt=now - _REMEMBERED).delete()
            return Submission.objects.get_or_create(digest=self.digest, defaults={"at": now})[1]

    def store(self, answer: _Answer) -> None:
        with sql.atomic():
            self.row.update(encrypted_answer=self._cipher.encrypt(json.dumps(asdict(answer)).encode()).decode())

    def read(self, within: timedelta = _REMEMBERED) -> _Answer | None:
        stored = self.row.filter(at__gte=timezone.now() - within).values_list("encrypted_answer", flat=True).first()
        return _Answer(**json.loads(self._cipher.decrypt(stored))) if stored else None

    def wait(self) -> _Answer:
        give_up = time.monotonic() + _WAIT_S
        while (answer := self.read()) is None:
            if time.monotonic() > give_up:
                raise Conflict(_("This form was sent before, and has no answer yet. See in Changes whether it worked."))
            sql.release()
            time.sleep(0.05)
        return answer

    def use_up(self) -> bool:
        """Whether it had been claimed."""
        with sql.atomic():
            return bool(self.row.delete()[0])


def serve(request: HttpRequest, view: Callable[[], Any]) -> Any:
    """Run the view, unless this request repeats a submission or fetches the answer to one."""
    query = request.GET.copy()
    asked = query.pop(_PARAMETER, None)
    if asked:
        # The view must not pass it on in its links and forms.
        request.GET, request.META["QUERY_STRING"] = query.copy(), query.urlencode()  # type: ignore[assignment]
    if request.method != "POST":
        return _stored_page(request, asked[0]) if asked else view()
    if not request.POST.get(FIELD):
        return view()

    # One page may send several different things, so the fields count as well as the token.
    ticket = _Ticket(request, _digest("name", sorted(request.POST.lists())).hex()[:32])
    if ticket.claim():
        session_key = request.session.session_key
        answer = _answer_of(request, view())
        answer.renewed_login = request.user.is_authenticated and request.session.session_key != session_key
        ticket.store(answer)
    elif (answer := ticket.wait()).renewed_login:
        # The browser has given up on the first request, and so never gets its cookie.
        update_session_auth_hash(request, User.objects.get(username=request.user.get_username()))
    # A repeat may find the first one's messages still unread.
    unread = _take_messages(request)
    for level, text, is_html in unread + [one for one in answer.messages if tuple(one) not in unread]:
        messages.add_message(request, level, SafeString(text) if is_html else text)
    query[_PARAMETER] = _one_look(request, ticket) if answer.afterwards else ticket.name
    response = HttpResponseRedirect(answer.location or f"{escape_uri_path(request.path)}?{query.urlencode()}")
    for cookie in answer.cookies:
        response.cookies.load(cookie)
    return response


def without_answer(address: str) -> str:
    """The address of the page itself, for one that may be that of a stored answer."""
    path, _mark, query = address.partition("?")
    kept = QueryDict(query, mutable=True)
    kept.pop(_PARAMETER, None)
    return f"{path}?{kept.urlencode()}" if kept else path


def _answer_of(request: HttpRequest, response: Any) -> _Answer:
    cookies = [cookie.OutputString() for cookie in response.cookies.values()]
    if "Location" in response:
        return _Answer(response.status_code, response["Location"], _take_messages(request), cookies)
    if response.streaming or not response["Content-Type"].startswith("text/html"):
        # A download changes nothing, so it can be asked for again.
        return _Answer(response.status_code, request.get_full_path())
    # Django's own views draw their pages late.
    page = response.render() if hasattr(response, "render") else response
    return _Answer(
        response.status_code,
        cookies=cookies,
        page=page.text,
        afterwards=response.afterwards if isinstance(response, SecretPage) else "",
        role=access.role(request),
        apps=[app.pk for app in access.apps(request)],
    )


def _one_look(request: HttpRequest, ticket: _Ticket) -> str:
    """A name under which a secret is shown once. Each sending gets its own, as the browser may follow any one."""
    look = _Ticket(request, f"{ticket.name}.{secrets.token_hex(8)}")
    look.claim()
    return look.name


def _stored_page(request: HttpRequest, name: str) -> HttpResponse:
    answer = _Ticket(request, name.partition(".")[0]).read(_PAGE_KEPT)
    open_apps = {app.pk for app in access.apps(request)}
    if not (answer and answer.page and access.role(request) >= answer.role and open_apps.issuperset(answer.apps)):
        raise NotFound(_("This page was the answer to a form, and is no longer kept. Nothing was sent again."))
    seen_before = answer.afterwards and not ("." in name and _Ticket(request, name).use_up())
    return HttpResponse(answer.afterwards if seen_before else answer.page, status=answer.status)


def _take_messages(request: HttpRequest) -> list[tuple[int, str, bool]]:
    return [(one.level, str(one.message), isinstance(one.message, SafeData)) for one in messages.get_messages(request)]


def _digest(purpose: str, value: Any) -> bytes:
    return hmac.digest(vault.derived_key(f"submissions {purpose}"), json.dumps(value).encode(), "sha256")
