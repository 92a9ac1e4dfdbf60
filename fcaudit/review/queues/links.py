"""The Approve and Deny links of a message about a held call. `link_page.py` has the page that they lead to.

A shared link holds only the call's id, and asks for a login. An emailed link holds a signed token that stands in for
one reviewer's login, for one call. Nothing is stored for it: the call and the audit trail show whether it has ended.
"""

from datetime import timedelta
from typing import Any, Literal, NamedTuple

from django.conf import settings
from django.contrib.auth.models import User
from django.core import signing
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from fcaudit.admin import access
from fcaudit.admin.access import Role
from fcaudit.admin.site import link
from fcaudit.models import App, Call, Event
from fcaudit.ops.login import users

Choice = Literal["approve", "deny"]

_SALT = "fcaudit.emailed_link"


class Token(NamedTuple):
    call_id: str
    user_id: int
    address_digest: str
    # The id of the latest event that had changed the user, or 0.
    last_change: int


def reviewer_for(address: str, app: App) -> User | None:
    """The user with this email address who may decide the app's calls.

    None if there are several, as the record could not say which of them decided.
    """
    if not (address := address.strip()):
        return None
    found = [user for user in User.objects.filter(email__iexact=address) if _may_decide(user, app)]
    return found[0] if len(found) == 1 else None


def shared_link(call: Call, choice: Choice) -> str:
    return link("shared_link", call.pk, choice=choice)


def emailed_link(call: Call, reviewer: User, choice: Choice) -> str:
    last_change = _changes_to(reviewer).values_list("pk", flat=True).first() or 0
    token = Token(str(call.pk), reviewer.pk, _address_digest(reviewer), last_change)
    # The token goes in the query, because Django logs the path of a request that fails.
    return link("emailed_link", choice=choice, token=_signer().sign_object(token))


def read_token(text: str) -> Token | None:
    """None unless this deployment signed it."""
    try:
        return Token(*_signer().unsign_object(text))
    except signing.BadSignature:
        return None


def reviewer_of(token: Token, app: App) -> User | None:
    """The token's reviewer, if they have kept their address and their right to decide ever since it was made."""
    user = User.objects.filter(pk=token.user_id).first()
    if user is None or _address_digest(user) != token.address_digest or not _may_decide(user, app):
        return None
    # Undo the later changes one by one. A role that was taken away on Monday and given back on Tuesday shows here.
    rights = users.rights_of(user)
    for event in _changes_to(user).filter(pk__gt=token.last_change):
        rights |= {name: event.data[name][0] for name in rights if name in event.data}
        if "email" in event.data or not _allow_deciding(rights, app):
            return None
    return user


def must_log_in_again(user: User) -> bool:
    """Whether the user's rights came from single sign-on, longer ago than a login lasts.

    Only a login shows that someone has left their group at the provider, so a link must not outlast one.
    """
    if not access.is_managed(user):
        return False
    lasts = timedelta(minutes=settings.FCAUDIT_OIDC.login_minutes)
    return user.last_login is None or user.last_login + lasts <= timezone.now()


def _may_decide(user: User, app: App) -> bool:
    can_log_in = bool(settings.FCAUDIT_OIDC) if access.is_managed(user) else access.uses_password(user)
    return can_log_in and user.is_staff and _allow_deciding(users.rights_of(user), app)


def _allow_deciding(rights: dict[str, Any], app: App) -> bool:
    return access.role_in(app.name, rights) >= Role.REVIEWER


def _changes_to(user: User) -> QuerySet[Event]:
    """Newest first. Users are changed under one lock, so these ids are in the order of their commits."""
    return Event.objects.filter(app=None, subject=f"user {user.username}", kind="user_changed").order_by("-pk")


def _address_digest(user: User) -> str:
    return salted_hmac(_SALT, user.email, algorithm="sha256").hexdigest()[:16]


def _signer() -> signing.Signer:
    # The default separator, a colon, would be escaped in a URL.
    return signing.Signer(salt=_SALT, sep=".")
