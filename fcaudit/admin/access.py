"""Who may see and do what. Every page asks here.

A user has one role, from the group of that name, and holds it in each app that is open to them.
A superuser has every role in every app, and alone manages users.
"""

from enum import IntEnum
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _

from fcaudit.admin.vocabulary import word
from fcaudit.models import App, Membership

Row = TypeVar("Row", bound=Model)


class Role(IntEnum):
    """A role may do everything that the lower ones may."""

    NONE = 0
    # Reads and exports.
    VIEWER = 1
    # Also approves, settles and triages.
    REVIEWER = 2
    # Also edits apps, keys, tools, upstreams and ownership, and releases idempotency keys.
    OPERATOR = 3
    SUPERUSER = 4


GROUPS = {role.name.lower(): role for role in (Role.VIEWER, Role.REVIEWER, Role.OPERATOR)}


def role_of(user: Any) -> Role:
    return granted_role(user) if user.is_active and user.is_staff else Role.NONE


def granted_role(user: Any) -> Role:
    """The role that the user was given, even if their account is switched off."""
    if user.is_superuser:
        return Role.SUPERUSER
    return max((GROUPS.get(group.name, Role.NONE) for group in user.groups.all()), default=Role.NONE)


def role_in(app_name: str, rights: dict[str, Any]) -> Role:
    """The role that these rights give in one app. They have the form in which the audit trail records them."""
    role = Role[rights["role"].upper()]
    app_is_open = role == Role.SUPERUSER or rights["every_app"] or app_name in rights["apps"]
    return role if rights["active"] and app_is_open else Role.NONE


def is_managed(user: Any) -> bool:
    """Whether the provider of single sign-on decides this user's role and apps."""
    return hasattr(user, "identity")


def uses_password(user: Any) -> bool:
    return settings.FCAUDIT_PASSWORD_LOGIN and not is_managed(user)


def end_logins(user: Any) -> None:
    """Delete the user's sessions.

    Django only ignores those of an inactive user, so they would work again once the user is reactivated.
    """
    sessions = Session.objects.filter(expire_date__gt=timezone.now()).iterator()
    theirs = [one.pk for one in sessions if one.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=theirs).delete()


def _grant(request: HttpRequest) -> tuple[Role, list[App]]:
    """The user's role and apps.

    They are read once for each request, so a change of rights applies from the next request.
    """
    if "fcaudit_grant" not in request.__dict__:
        role, visible = role_of(request.user), App.objects.order_by("name")
        if role == Role.NONE:
            visible = visible.none()
        elif role != Role.SUPERUSER:
            opened = set(Membership.objects.filter(user=request.user.pk).values_list("app", flat=True))
            visible = visible if None in opened else visible.filter(pk__in=opened)
        request.__dict__["fcaudit_grant"] = role, list(visible)
    return request.__dict__["fcaudit_grant"]


def role(request: HttpRequest) -> Role:
    return _grant(request)[0]


def has(request: HttpRequest, least: Role) -> bool:
    return role(request) >= least


def require(request: HttpRequest, least: Role) -> None:
    if not has(request, least):
        raise PermissionDenied(
            _("This needs the role %(role)s. Ask a superuser for it.") % {"role": word(least.name.lower())}
        )


def apps(request: HttpRequest) -> list[App]:
    """Every app that the user may see, by name."""
    return _grant(request)[1]


def chosen_apps(request: HttpRequest) -> list[App]:
    """The app that `?app=NAME` names, or else all that the user may see."""
    if not (name := request.GET.get("app")):
        return apps(request)
    if not (named := [app for app in apps(request) if app.name == name]):
        raise Http404(_("There is no such app, or it is not open to you."))
    return named


def scoped(request: HttpRequest, rows: QuerySet[Row], app_field: str = "app") -> QuerySet[Row]:
    """Keep only the rows of apps that the user may see. `app_field` is the path from a row to its app."""
    if has(request, Role.SUPERUSER):
        return rows
    return rows.filter(**{f"{app_field}__in": [app.pk for app in apps(request)]})


def find(request: HttpRequest, rows: QuerySet[Row], pk: Any, app_field: str = "app") -> Row:
    """Fetch one row of the user's apps. A malformed id, a missing row and another app's row all give the same 404."""
    try:
        return scoped(request, rows, app_field).get(pk=pk)
    except (rows.model.DoesNotExist, ValidationError, ValueError):
        missing = _("There is no such %(kind)s, or it is not open to you.") % {"kind": rows.model._meta.verbose_name}
        raise Http404(missing) from None


def by(request: HttpRequest) -> str:
    """How the audit trail names this user, such as `user kim`."""
    return f"user {request.user.get_username()}"
