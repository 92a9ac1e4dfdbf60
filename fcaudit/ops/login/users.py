"""Users of the admin: their roles and apps, their passwords, and the pages that manage them.

Only a superuser manages users, so nobody can raise their own rights. Every change is recorded in the audit trail, also
one that single sign-on makes.
"""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.auth import admin as _stock_pages  # noqa: F401  Registers the pages that are replaced below.
from django.contrib.auth import password_validation, update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import MinimumLengthValidator
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from fcaudit.admin import access, vocabulary
from fcaudit.admin.access import Role
from fcaudit.admin.filters import AppFilters, Choice
from fcaudit.admin.forms import errors_into, form_page, posted
from fcaudit.admin.model_admins import TableAdmin, TableForm, badge
from fcaudit.admin.secret_fields import SecretInput
from fcaudit.admin.site import NavEntry, site
from fcaudit.audit.change import Change, commit
from fcaudit.errors import Conflict
from fcaudit.models import App, Membership
from fcaudit.ops.login import throttle
from fcaudit.review.delivery import lost_roles
from fcaudit.templatetags.audit import ago

_ROLES = {
    "viewer": _("reads and exports"),
    "reviewer": _("also approves, settles and triages"),
    "operator": _("also edits tools, ownership, keys and settings"),
    "superuser": _("does everything in every app, and manages users and apps"),
}


def rights_of(user: User) -> dict[str, Any]:
    """The user's role, apps and active flag, as the form and the audit trail show them."""
    opened = list(Membership.objects.filter(user=user).values_list("app__name", flat=True))
    apps = sorted(filter(None, opened))
    return {"role": role_name(user), "apps": apps, "every_app": None in opened, "active": user.is_active}


def details_of(user: User) -> dict[str, Any]:
    """Their rights, and their email address. That is audited with them, because links that decide calls go to it."""
    return rights_of(user) | {"email": user.email}


def role_name(user: User) -> str:
    return access.granted_role(user).name.lower()


def give_rights(user: User, role: str, apps: Iterable[App | None]) -> None:
    """Save the user with this role and these apps, in place of those they had. An app of None means every app."""
    user.is_staff, user.is_superuser = role != "none", role == "superuser"
    user.save()
    user.groups.set([Group.objects.get_or_create(name=role)[0]] if role in access.GROUPS else [])
    Membership.objects.filter(user=user).delete()
    Membership.objects.bulk_create(Membership(user=user, app=app) for app in apps)


def record_rights(change: Change, user: User, before: dict[str, Any] | None, **cause: Any) -> None:
    """Record in the audit trail how `details_of` the user changed, if it did. `before` is None for a new user."""
    after, subject = details_of(user), f"user {user.username}"
    # Also on reactivating a user: a login that was in progress when they were deactivated may have left a session.
    if before and before["active"] != after["active"]:
        access.end_logins(user)
    if before is None:
        change.record(None, "user_created", subject, after | cause)
    elif changed := {name: [before[name], new] for name, new in after.items() if before[name] != new}:
        change.record(None, "user_changed", subject, changed | cause)
        lost_roles.remove_addresses(change, user, before, after)


def before_deleting(user: User) -> None:
    """The admin only deactivates users. One who is deleted from Django's shell loses their alerts too."""

    def work(change: Change) -> None:
        change.lock("users")
        before = details_of(user)
        lost_roles.remove_addresses(change, user, before, before | {"active": False})

    commit("command line", work)


class LengthValidator(MinimumLengthValidator):
    """Django's Chinese catalogue lacks the message that its own validator gives."""

    def get_error_message(self) -> str:
        message = gettext("This password is too short. It must contain at least %(least)d characters.")
        return message % {"least": self.min_length}


def record_new_password(change: Change, user: User) -> None:
    """Record that the password was set, and lift any lock-out."""
    change.begin()
    throttle.forgive(user.username)
    change.record(None, "password_set", f"user {user.username}")


@site.page("password_change/", "password_change", role=Role.NONE)
def change_own_password(request: HttpRequest) -> HttpResponse:
    """Replaces Django's page, which records no audit event and also overwrites the user's other columns."""
    user = request.user
    assert isinstance(user, User)
    if not access.uses_password(user):
        raise PermissionDenied(gettext("You log in by single sign-on, and have no password here."))
    form = PasswordChangeForm(user, posted(request))
    form.fields["new_password1"].help_text = gettext("At least 8 characters, and not a common password.")
    if form.is_valid():
        hashed = make_password(form.cleaned_data["new_password1"])

        def work(change: Change) -> None:
            change.lock("users")
            if not User.objects.filter(pk=user.pk, password=user.password).update(password=hashed):
                raise Conflict(gettext("Your password was changed a moment ago, so this one was not saved."))
            record_new_password(change, user)

        with errors_into(form):
            commit(access.by(request), work)
            user.password = hashed
            update_session_auth_hash(request, user)
            return redirect("admin:password_change_done")
    return form_page(request, gettext("Change your password"), form, gettext("Change my password"))


# Django's own pages would change rights without an audit event.
site.unregister([User, Group])


class UserForm(TableForm):
    field_order = ["username", "password", "email", "role", "apps", "every_app", "active"]

    password = forms.CharField(
        label=_("Password"), widget=SecretInput({"type": "password", "autocomplete": "new-password"}), strip=False
    )
    email = forms.EmailField(
        label=_("Email address"),
        required=False,
        max_length=254,
        help_text=_("An email about a held call that goes here has links with which this user can decide it."),
    )
    role = forms.ChoiceField(
        label=_("Role"),
        choices=lambda: [(role, f"{vocabulary.word(role)}: {may}") for role, may in _ROLES.items()],
        widget=forms.RadioSelect,
        initial="viewer",
    )
    apps = forms.ModelMultipleChoiceField(
        App.objects.order_by("name"),
        label=_("Apps"),
        to_field_name="name",
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    every_app = forms.BooleanField(label=_("Every app, later ones too"), required=False)
    active = forms.BooleanField(label=_("May log in"), required=False, initial=True)

    class Meta:
        model = User
        fields = ["username"]
        labels = {"username": _("Username")}
        help_texts = {"username": ""}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if (user := self.instance).pk:
            del self.fields["username"]
            self.fields["password"].required = False
            self.fields["password"].help_text = gettext(
                "Leave it empty to keep the present one. A new one lifts a lock-out after failed logins."
            )
            self.watch(lambda: _stored(user.pk), app_id=None, subject=f"user {user.username}", secret=["password"])
            if not access.uses_password(user):
                del self.fields["password"]
            if access.is_managed(user):
                del self.fields["role"], self.fields["apps"], self.fields["every_app"]

    def clean_password(self) -> str:
        """Hashed here, as that is too slow to do inside a transaction."""
        if password := self.cleaned_data["password"]:
            password_validation.validate_password(password)
        return password and make_password(password)


def _stored(user_id: int) -> dict[str, Any]:
    user = User.objects.get(pk=user_id)
    return details_of(user) | {"password": user.password}


def _save(change: Change, user_id: int | None, form: UserForm) -> User:
    change.lock("users")
    form.refuse_if_changed()
    given = form.cleaned_data
    if user_id is None and User.objects.filter(username__iexact=given["username"]).exists():
        raise Conflict(gettext("A user of that name already exists."))
    user = User.objects.get(pk=user_id) if user_id else User(username=User.normalize_username(given["username"]))
    before = details_of(user) if user_id else None
    user.email = given["email"]
    user.is_active, user.password = given["active"], given.get("password") or user.password
    if access.is_managed(user):
        user.save()
    else:
        give_rights(user, given["role"], [None] if given["every_app"] else given["apps"])
    if not User.objects.filter(is_superuser=True, is_active=True).exists():
        raise Conflict(gettext("That would leave no superuser."))
    record_rights(change, user, before)
    if before is None:
        throttle.forgive(user.username)
    elif given.get("password"):
        record_new_password(change, user)
    return user


class UserFilters(AppFilters):
    role = Choice({role: vocabulary.WORDS[role] for role in _ROLES}, label=_("Role"), method="with_role")

    def of_app(self, users: QuerySet[User], app: App) -> QuerySet[User]:
        members = Membership.objects.filter(Q(app=app) | Q(app=None)).values("user")
        return users.filter(Q(is_superuser=True) | Q(pk__in=members))

    def with_role(self, users: QuerySet[User], name: str, roles: list[str]) -> QuerySet[User]:
        """Filtering by group would be wrong: a user who is in several groups has only the highest of their roles."""
        return users.filter(pk__in=[user.pk for user in users if role_name(user) in roles])


@admin.register(User, site=site)
class UserAdmin(TableAdmin):
    view_role = edit_role = add_role = Role.SUPERUSER
    roles = _ROLES

    title = _("Users")
    add_label = _("New user")
    add_button = _("Save")

    list_display = ["person", "role", "apps", "latest_login"]
    list_select_related = ["identity"]
    search_fields = ["username"]
    ordering = ["username"]
    filterset_class = UserFilters
    form = UserForm
    change_list_template = "fcaudit/login/users.html"
    change_form_template = "fcaudit/login/user.html"

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).prefetch_related("groups")

    @admin.display(description=_("User"), ordering="username")
    def person(self, user: User) -> str:
        marks = [badge(gettext("single sign-on"))] if access.is_managed(user) else []
        marks += [] if user.is_active else [badge(gettext("may not log in"), "bad")]
        return format_html_join(" ", "{}", ([part] for part in (user.username, *marks)))

    @admin.display(description=_("Role"))
    def role(self, user: User) -> str:
        name = role_name(user)
        return gettext("no role") if name == "none" else vocabulary.word(name)

    @admin.display(description=_("Apps"))
    def apps(self, user: User) -> str:
        held = rights_of(user)
        if user.is_superuser or held["every_app"]:
            return gettext("every app")
        return ", ".join(held["apps"]) or gettext("none")

    @admin.display(description=_("Last login"), ordering="last_login")
    def latest_login(self, user: User) -> str:
        return ago(user.last_login) or gettext("never")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return settings.FCAUDIT_PASSWORD_LOGIN and super().has_add_permission(request)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not settings.FCAUDIT_PASSWORD_LOGIN:
            raise PermissionDenied(gettext("Passwords are switched off. Use single sign-on."))
        return super().add_view(request, form_url, extra_context)

    def save_model(self, request: HttpRequest, obj: User, form: UserForm, change: bool) -> None:
        saved = commit(access.by(request), lambda audited: _save(audited, obj.pk, form))
        if saved == request.user:
            update_session_auth_hash(request, saved)


@site.page("auth/group/", "roles", role=Role.SUPERUSER)
def roles(request: HttpRequest) -> HttpResponse:
    """The groups are fixed, and the list of users explains them."""
    return redirect("admin:auth_user_changelist")


site.add_entry(NavEntry("Set-up", 60, _("Users")), "auth_user_changelist", Role.SUPERUSER)
