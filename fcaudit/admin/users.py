"""Users of the admin. Only a superuser manages them, so nobody can raise their own rights."""

from collections import defaultdict
from typing import Any

from django import forms
from django.contrib import admin as django_admin
from django.contrib import messages
from django.contrib.auth import admin as _stock_pages  # noqa: F401  Registers the pages that are replaced below.
from django.contrib.auth import password_validation, update_session_auth_hash
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from fcaudit.admin import access
from fcaudit.admin.access import GROUPS, Role
from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.forms import errors_into, form_page, posted
from fcaudit.admin.site import Entry, site
from fcaudit.audit.change import Change, commit
from fcaudit.errors import Conflict
from fcaudit.models import App, Membership

_ROLES = {
    "viewer": "reads and exports",
    "reviewer": "also approves, settles and triages",
    "operator": "also edits tools, ownership, keys and settings",
    "superuser": "does everything in every app, and manages users and apps",
}

# Django's own pages would change rights without an audit event.
site.unregister([User, Group])


class UserForm(forms.Form):
    username = forms.CharField(max_length=150, validators=[User.username_validator])
    password = forms.CharField(widget=forms.PasswordInput({"autocomplete": "new-password"}), strip=False)
    role = forms.ChoiceField(
        choices=[(role, f"{role}: {rights}") for role, rights in _ROLES.items()], widget=forms.RadioSelect
    )
    apps = forms.ModelMultipleChoiceField(
        App.objects.order_by("name"), to_field_name="name", required=False, widget=forms.CheckboxSelectMultiple
    )
    every_app = forms.BooleanField(label="Every app, later ones too", required=False)
    active = forms.BooleanField(label="May log in", required=False)

    def __init__(self, request: HttpRequest, user: User | None) -> None:
        super().__init__(posted(request), initial=_rights(user) if user else {"role": "viewer", "active": True})
        if user:
            del self.fields["username"]
            self.fields["password"].required = False
            self.fields["password"].help_text = "Leave it empty to keep the present one."

    def clean_password(self) -> str:
        """Hashed here, as that is too slow to do inside a transaction."""
        if password := self.cleaned_data["password"]:
            password_validation.validate_password(password)
        return password and make_password(password)


def _rights(user: User) -> dict[str, Any]:
    opened = list(Membership.objects.filter(user=user).values_list("app__name", flat=True))
    apps = sorted(filter(None, opened))
    return {"role": _role(user), "apps": apps, "every_app": None in opened, "active": user.is_active}


def _role(user: User) -> str:
    return access.granted_role(user).name.lower()


def _save(change: Change, user_id: int | None, given: dict[str, Any]) -> User:
    change.lock("users")
    if user_id is None and User.objects.filter(username__iexact=given["username"]).exists():
        raise Conflict("A user of that name already exists.")
    user = User.objects.get(pk=user_id) if user_id else User(username=User.normalize_username(given["username"]))
    before = _rights(user) if user_id else None
    user.is_staff, user.is_active, user.is_superuser = True, given["active"], given["role"] == "superuser"
    user.password = given["password"] or user.password
    user.save()
    user.groups.set([Group.objects.get_or_create(name=given["role"])[0]] if given["role"] in GROUPS else [])
    Membership.objects.filter(user=user).delete()
    opened = [None] if given["every_app"] else given["apps"]
    Membership.objects.bulk_create(Membership(user=user, app=app) for app in opened)
    if not User.objects.filter(is_superuser=True, is_active=True).exists():
        raise Conflict("That would leave no superuser.")
    after, subject = _rights(user), f"user {user.username}"
    if before is None:
        change.record(None, "user_created", subject, after)
    elif changed := {name: [before[name], new] for name, new in after.items() if before[name] != new}:
        change.record(None, "user_changed", subject, changed)
    if before and given["password"]:
        change.record(None, "password_set", subject)
    return user


@django_admin.register(User, site=site)
class UserAdmin(ScopedAdmin):
    view_role = edit_role = Role.SUPERUSER

    def list_page(self, request: HttpRequest) -> HttpResponse:
        opened = defaultdict(list)
        for user_id, app in Membership.objects.order_by("app__name").values_list("user", "app__name"):
            opened[user_id].append(app or "every app")
        users = User.objects.prefetch_related("groups").order_by("username")
        rows = [(user, _role(user), ["every app"] if user.is_superuser else opened[user.pk]) for user in users]
        return site.render(request, "fcaudit/users.html", "Users", rows=rows, roles=_ROLES)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self.row_page(request, None)

    def row_page(self, request: HttpRequest, user: User | None) -> HttpResponse:
        form = UserForm(request, user)
        if form.is_valid():
            with errors_into(form):
                user_id = user.pk if user else None
                saved = commit(access.by(request), lambda change: _save(change, user_id, form.cleaned_data))
                if saved == request.user:
                    update_session_auth_hash(request, saved)
                messages.success(request, f"Saved {saved.username}.")
                return redirect("admin:auth_user_changelist")
        return form_page(request, user.username if user else "New user", form, "Save")


@site.page("auth/group/", "roles", role=Role.SUPERUSER)
def roles(request: HttpRequest) -> HttpResponse:
    """The groups are fixed, and the list of users explains them."""
    return redirect("admin:auth_user_changelist")


site.add_entry(Entry("Set-up", 60, "Users"), "auth_user_changelist", Role.SUPERUSER)
