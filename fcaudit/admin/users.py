"""Users of the admin. Only a superuser manages them, so nobody can raise their own rights."""

from collections import defaultdict
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin as django_admin
from django.contrib import messages
from django.contrib.auth import admin as _stock_pages  # noqa: F401  Registers the pages that are replaced below.
from django.contrib.auth import password_validation, update_session_auth_hash
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from fcaudit.admin import access, passwords, rights, throttle, vocabulary
from fcaudit.admin.access import Role
from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.forms import KeepsSecret, errors_into, form_page, posted
from fcaudit.admin.site import Entry, site
from fcaudit.admin.stale import EditForm
from fcaudit.audit.change import Change, commit
from fcaudit.errors import Conflict
from fcaudit.models import App, Membership

_ROLES = {
    "viewer": _("reads and exports"),
    "reviewer": _("also approves, settles and triages"),
    "operator": _("also edits tools, ownership, keys and settings"),
    "superuser": _("does everything in every app, and manages users and apps"),
}

# Django's own pages would change rights without an audit event.
site.unregister([User, Group])


class UserForm(EditForm, KeepsSecret):
    secret_field = "password"
    # A browser would insist on a password that is kept but not shown.
    use_required_attribute = False

    username = forms.CharField(label=_("Username"), max_length=150, validators=[User.username_validator])
    password = forms.CharField(
        label=_("Password"), widget=forms.PasswordInput({"autocomplete": "new-password"}), strip=False
    )
    role = forms.ChoiceField(
        label=_("Role"),
        choices=lambda: [(role, f"{vocabulary.word(role)}: {may}") for role, may in _ROLES.items()],
        widget=forms.RadioSelect,
    )
    apps = forms.ModelMultipleChoiceField(
        App.objects.order_by("name"),
        label=_("Apps"),
        to_field_name="name",
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    every_app = forms.BooleanField(label=_("Every app, later ones too"), required=False)
    active = forms.BooleanField(label=_("May log in"), required=False)

    def __init__(self, request: HttpRequest, user: User | None) -> None:
        super().__init__(posted(request), initial={"role": "viewer", "active": True})
        if user:
            del self.fields["username"]
            self.fields["password"].required = False
            self.fields["password"].help_text = _(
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
    return rights.of(user) | {"password": user.password}


def _save(change: Change, user_id: int | None, form: UserForm) -> User:
    change.lock("users")
    form.refuse_if_changed()
    given = form.cleaned_data
    if user_id is None and User.objects.filter(username__iexact=given["username"]).exists():
        raise Conflict(gettext("A user of that name already exists."))
    user = User.objects.get(pk=user_id) if user_id else User(username=User.normalize_username(given["username"]))
    before = rights.of(user) if user_id else None
    user.is_active, user.password = given["active"], given.get("password") or user.password
    if access.is_managed(user):
        user.save()
    else:
        rights.give(user, given["role"], [None] if given["every_app"] else given["apps"])
    if not User.objects.filter(is_superuser=True, is_active=True).exists():
        raise Conflict(gettext("That would leave no superuser."))
    rights.record(change, user, before)
    if before is None:
        throttle.forgive(user.username)
    elif given.get("password"):
        passwords.record_new(change, user)
    return user


@django_admin.register(User, site=site)
class UserAdmin(ScopedAdmin):
    view_role = edit_role = Role.SUPERUSER

    def list_page(self, request: HttpRequest) -> HttpResponse:
        opened = defaultdict(list)
        for user_id, app in Membership.objects.order_by("app__name").values_list("user", "app__name"):
            opened[user_id].append(app or gettext("every app"))
        users = User.objects.select_related("identity").prefetch_related("groups").order_by("username")
        every_app = [gettext("every app")]
        rows = [(user, rights.role_name(user), every_app if user.is_superuser else opened[user.pk]) for user in users]
        context = {"rows": rows, "roles": _ROLES, "may_add": settings.FCAUDIT_PASSWORD_LOGIN}
        return site.render(request, "fcaudit/users.html", gettext("Users"), **context)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        if not settings.FCAUDIT_PASSWORD_LOGIN:
            raise PermissionDenied(gettext("Passwords are switched off. Use single sign-on."))
        return self.row_page(request, None)

    def row_page(self, request: HttpRequest, user: User | None) -> HttpResponse:
        form = UserForm(request, user)
        if form.is_valid():
            with errors_into(form):
                user_id = user.pk if user else None
                saved = commit(access.by(request), lambda change: _save(change, user_id, form))
                if saved == request.user:
                    update_session_auth_hash(request, saved)
                messages.success(request, gettext("Saved %(name)s.") % {"name": saved.username})
                return redirect("admin:auth_user_changelist")
        return form_page(request, user.username if user else gettext("New user"), form, gettext("Save"), _lead(user))


def _lead(user: Any) -> str:
    if not access.is_managed(user):
        return ""
    lead = gettext("Known to %(issuer)s as %(subject)s. Their groups there set the role and apps at each login.")
    return lead % {"issuer": user.identity.issuer, "subject": user.identity.subject}


@site.page("auth/group/", "roles", role=Role.SUPERUSER)
def roles(request: HttpRequest) -> HttpResponse:
    """The groups are fixed, and the list of users explains them."""
    return redirect("admin:auth_user_changelist")


site.add_entry(Entry("Set-up", 60, _("Users")), "auth_user_changelist", Role.SUPERUSER)
