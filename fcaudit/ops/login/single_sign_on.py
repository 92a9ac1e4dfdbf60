"""Single sign-on by OpenID Connect: the authorization code flow, with state, nonce and PKCE.

`begin` sends the browser to the provider, and `finish` receives it back. There `identify` learns who the person is,
`entitlement` turns their groups into a role and apps, and `admit` creates or updates their user.

Authlib checks the state, and the ID token's signature, issuer, audience, expiry and nonce. It accepts a response with
no ID token, and an empty subject, so those are refused here. The login page starts the flow with a link, because the
content security policy lets no form be redirected to another site.
"""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain, count
from typing import Any, NamedTuple

from django import forms
from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext as _

from fcaudit.admin import vocabulary
from fcaudit.admin.access import Role
from fcaudit.admin.site import link, site
from fcaudit.audit.change import Change, commit
from fcaudit.engine.database import sql
from fcaudit.models import App, Identity
from fcaudit.ops.login import users
from fcaudit.ops.login.oidc import EVERY_APP, OidcSettings
from fcaudit.policy.jsontext.text import storable

log = logging.getLogger(__name__)

_TIMEOUT_S = 10
_CLOCK_SKEW_S = 60
# Anyone can begin a login. While the provider hangs, they must not take the threads that serve the API.
_exchanges = threading.BoundedSemaphore(32)

_ONWARD = "sso_onward"
_BACKEND = "fcaudit.ops.login.single_sign_on.ProviderBackend"
_TIME_TO_LOG_IN = timedelta(hours=1)


class LoginRefused(Exception):
    """Nobody was logged in. The message is for the person who tried."""

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.message, self.status = message, status


class Person(NamedTuple):
    issuer: str
    subject: str
    # Only a label: people can often choose it themselves.
    name: str
    # None if the provider did not send the claim.
    groups: frozenset[str] | None
    # Empty unless the provider says that it has verified the address.
    email: str


def send_to(provider: OidcSettings, request: HttpRequest) -> HttpResponse:
    with _client(provider) as client:
        return client.authorize_redirect(request, settings.FCAUDIT_PUBLIC_URL + reverse("admin:sso_callback"))


def identify(provider: OidcSettings, request: HttpRequest) -> Person:
    """Who has come back from the provider with this request."""
    # Read now, so that no database connection is taken while the provider answers.
    request.session.keys()
    with _client(provider) as client:
        token = client.authorize_access_token(request, leeway=_CLOCK_SKEW_S)
        if "id_token" not in token:
            raise ValueError("The answer has no ID token.")
        claims = token["userinfo"]
        subject = claims["sub"]
        if not (isinstance(subject, str) and 0 < len(subject) <= 255 and storable(subject) == subject):
            raise ValueError("The ID token's subject is not a text of 1 to 255 characters.")
        # Some providers keep the ID token small.
        if provider.groups_claim not in claims and "userinfo_endpoint" in client.load_server_metadata():
            claims = client.userinfo(token=token) | claims
    name = claims.get("preferred_username") or claims.get("email") or subject
    return Person(provider.issuer, subject, str(name), _groups(claims.get(provider.groups_claim)), _email(claims))


def _email(claims: dict[str, Any]) -> str:
    address = claims.get("email")
    if claims.get("email_verified") is not True or not isinstance(address, str):
        return ""
    try:
        return forms.EmailField(max_length=254).clean(address)
    except forms.ValidationError:
        return ""


def _groups(claim: Any) -> frozenset[str] | None:
    if claim is None:
        return None
    return frozenset(group for group in (claim if isinstance(claim, list) else [claim]) if isinstance(group, str))


@contextmanager
def _client(provider: OidcSettings) -> Iterator[Any]:
    """A new one each time, so that a key which the provider has withdrawn is never trusted."""
    from authlib.integrations.django_client import OAuth

    client = OAuth().register(
        "provider",
        issuer=provider.issuer,
        server_metadata_url=provider.issuer.rstrip("/") + "/.well-known/openid-configuration",
        client_id=provider.client_id,
        client_secret=provider.client_secret or None,
        client_kwargs={
            "scope": " ".join(provider.scopes),
            "code_challenge_method": "S256",
            "default_timeout": _TIMEOUT_S,
        },
    )
    if not _exchanges.acquire(blocking=False):
        raise LoginRefused(_("Too many logins are waiting for the provider. Try again."), 503)
    try:
        sql.release()
        yield client
    except Exception as error:
        # A malformed answer comes out of Authlib as an error of any kind.
        log.warning("Single sign-on failed: %s: %.300s", type(error).__name__, error)
        raise _refusal_for(error) from error
    finally:
        _exchanges.release()


def _refusal_for(error: Exception) -> LoginRefused:
    from authlib.integrations.base_client import errors

    if isinstance(error, errors.MismatchingStateError):
        return LoginRefused(
            _("This login was begun in another browser, was already used, or is too old. Try again."), 400
        )
    if isinstance(error, errors.InvalidIDTokenError | errors.InvalidUserInfoError | errors.MismatchingIssuerError):
        return LoginRefused(_("The provider's answer did not pass the checks. The server's log has the cause."))
    if isinstance(error, errors.OAuthError):
        # Anyone can write a link with an error in it, so nothing that could be a sentence is shown.
        code = error.error if re.fullmatch(r"[a-z_]{1,30}", str(error.error)) else "error"
        return LoginRefused(_("The provider refused the login (%(code)s).") % {"code": code})
    return LoginRefused(_("The provider is down, or its answer was unusable. The server's log has the cause."), 502)


class ProviderBackend(ModelBackend):
    """Marks a session as made by single sign-on.

    Django ends sessions whose backend is no longer configured, so switching single sign-on off logs these users out.
    """

    def authenticate(self, *args: Any, **credentials: Any) -> None:
        """It takes no password."""


class Entitlement(NamedTuple):
    role: str
    apps: frozenset[str]
    # The groups that gave these.
    groups: list[str]
    # Groups that give a lower role in other apps. Those apps stay closed to the user.
    unused_groups: list[str]


def entitlement(provider: OidcSettings, person: Person) -> Entitlement:
    """A user has one role for all their apps.

    So the highest role wins, and only the apps that come with it are opened.
    """
    held = [grant for grant in provider.grants if grant.group in (person.groups or ())]
    role = max((grant.role for grant in held), key=lambda name: Role[name.upper()], default="none")
    highest = [grant for grant in held if grant.role == role]
    apps = frozenset(app for grant in highest for app in grant.apps)
    unused = set() if EVERY_APP in apps else {grant.group for grant in held if not grant.apps <= apps}
    return Entitlement(role, apps, sorted({grant.group for grant in highest}), sorted(unused))


def admit(provider: OidcSettings, person: Person, entitled: Entitlement) -> User:
    """Update the user's rights, and then let them in or refuse.

    In that order, so that someone who has left a group also loses what it gave.
    """
    user = commit("single sign-on", lambda change: _apply(change, person, entitled))
    if user and not user.is_active:
        raise LoginRefused(_("A superuser has barred your account from logging in."))
    if user and entitled.groups:
        return user
    log.warning("Single sign-on refused the subject %r: no group of theirs is in FCAUDIT_OIDC_GROUPS.", person.subject)
    if person.groups is None:
        message = _("The provider named no groups for you in the claim “%(claim)s”, so you have no access.")
        raise LoginRefused(message % {"claim": provider.groups_claim})
    raise LoginRefused(
        _("None of your groups has a role here, so you have no access. Ask to be added to one that has.")
    )


def _apply(change: Change, person: Person, entitled: Entitlement) -> User | None:
    change.lock("users")
    known = Identity.objects.select_related("user").filter(issuer=person.issuer, subject=person.subject).first()
    if not known and not entitled.groups:
        return None
    user = known.user if known else _create(person)
    before = users.details_of(user) if known else None
    user.email = person.email or user.email
    users.give_rights(user, entitled.role, _apps(entitled.apps))
    users.record_rights(change, user, before, groups=entitled.groups, issuer=person.issuer, sub=person.subject)
    return user


def _apps(names: frozenset[str]) -> list[App | None]:
    if EVERY_APP in names:
        return [None]
    found = App.objects.filter(name__in=names)
    if missing := names - {app.name for app in found}:
        log.warning("FCAUDIT_OIDC_GROUPS names apps that do not exist: %s.", ", ".join(sorted(missing)))
    return list(found)


def _create(person: Person) -> User:
    """The name never changes afterwards, as the audit knows people by it."""
    wanted = re.sub(r"[^\w.@+-]", "-", User.normalize_username(person.name))[:140]
    names = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    user = User(username=next(name for name in names if not User.objects.filter(username__iexact=name).exists()))
    user.set_unusable_password()
    user.save()
    Identity.objects.create(user=user, issuer=person.issuer, subject=person.subject)
    return user


@site.open_page("sso/", "sso")
def begin(request: HttpRequest) -> HttpResponse:
    if not settings.FCAUDIT_OIDC:
        return redirect("admin:login")
    # Only a page of the admin is taken, so the login cannot lead to another site.
    wanted = iri_to_uri(request.GET.get("next", ""))
    onward = wanted if wanted.startswith(link("index")) else link("index")
    try:
        response = send_to(settings.FCAUDIT_OIDC, request)
    except LoginRefused as refusal:
        return _refusal_page(request, refusal, onward)
    request.session[_ONWARD] = onward
    # Each login that is begun stores a session, and many are never finished, so those expire soon. A session that is
    # already logged in keeps its own expiry.
    if auth.SESSION_KEY not in request.session:
        request.session.set_expiry(timezone.now() + _TIME_TO_LOG_IN)
    with sql.atomic():
        request.session.clear_expired()
    return response


@site.open_page("sso/callback/", "sso_callback")
def finish(request: HttpRequest) -> HttpResponse:
    if not settings.FCAUDIT_OIDC:
        return redirect("admin:login")
    onward = request.session.get(_ONWARD, link("index"))
    try:
        person = identify(settings.FCAUDIT_OIDC, request)
        # Whoever was logged in here is not any more, even if this person is refused.
        auth.logout(request)
        entitled = entitlement(settings.FCAUDIT_OIDC, person)
        user = admit(settings.FCAUDIT_OIDC, person, entitled)
    except LoginRefused as refusal:
        return _refusal_page(request, refusal, onward)
    auth.login(request, user, _BACKEND)
    # Activity does not extend the session, so this is the longest that someone keeps a role after leaving its group.
    request.session.set_expiry(timezone.now() + timedelta(minutes=settings.FCAUDIT_OIDC.login_minutes))
    if entitled.unused_groups:
        note = _("A user has one role, and yours is %(role)s. Apps in which %(groups)s gives a lower one stay closed.")
        messages.warning(
            request, note % {"role": vocabulary.word(entitled.role), "groups": ", ".join(entitled.unused_groups)}
        )
    return redirect(onward)


def _refusal_page(request: HttpRequest, refusal: LoginRefused, onward: str) -> HttpResponse:
    return site.render(
        request,
        "fcaudit/login/sso_refused.html",
        _("Single sign-on failed"),
        http_status=refusal.status,
        message=refusal.message,
        onward=link("login", next=onward),
    )
