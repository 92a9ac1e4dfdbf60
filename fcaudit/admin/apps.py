"""Apps and their API keys."""

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from fcaudit.admin import access, paging
from fcaudit.admin.access import Role
from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.forms import AppForm, errors_into, form_page, posted, secret_page
from fcaudit.admin.site import Entry, link, site
from fcaudit.models import ApiKey, App
from fcaudit.registry import apps, keys

_SETTINGS = ("max_rounds", "max_repairs", "retention_days")
_SIGNING = "HTTP handlers check with it that a request came from fcaudit."
_SCOPES = {
    "turns": "propose calls, and report the outcome of those that the app runs",
    "tools": "register and change tools and upstreams",
    "ownership": "add and revoke ownership records",
    "audit": "read the audit",
    "settle": "approve held calls, and settle unknown ones",
}


class NewAppForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="It cannot be changed later.")


SettingsForm = forms.modelform_factory(App, fields=_SETTINGS)


@admin.register(App, site=site)
class AppAdmin(ScopedAdmin):
    app_field = "pk"
    edit_role = Role.OPERATOR

    def list_page(self, request: HttpRequest) -> HttpResponse:
        return site.render(request, "fcaudit/apps.html", "Apps")

    def add_page(self, request: HttpRequest) -> HttpResponse:
        # An operator would have to be given the new app, which is a change of their own rights.
        access.require(request, Role.SUPERUSER)
        form = NewAppForm(posted(request))
        if form.is_valid():
            with errors_into(form):
                app = apps.create(form.cleaned_data["name"], by=access.by(request))
                use, onward = f"{_SIGNING} Next, give the app a key.", link("fcaudit_apikey_add", app=app.name)
                return secret_page(request, f"Signing secret of {app.name}", app.signing_secret, use, onward)
        return form_page(
            request, "New app", form, "Create", "An app is a client program. It sees nothing of any other."
        )

    def row_page(self, request: HttpRequest, app: App) -> HttpResponse:
        form = SettingsForm(posted(request), instance=app)
        if form.is_valid():
            with errors_into(form):
                apps.update(app, by=access.by(request), **form.cleaned_data)
                messages.success(request, f"Saved {app.name}.")
                return redirect("admin:fcaudit_app_changelist")
        return site.render(request, "fcaudit/app.html", app.name, app=app, form=form)


@site.page("fcaudit/app/<int:app_id>/rotate/", "app_rotate", role=Role.OPERATOR)
@require_POST
def rotate(request: HttpRequest, app_id: int) -> HttpResponse:
    app = access.find(request, App.objects.all(), app_id, "pk")
    secret = apps.rotate_signing_secret(app, by=access.by(request))
    use = f"{_SIGNING} The old one is no longer used, so update them now."
    return secret_page(request, f"New signing secret of {app.name}", secret, use, link("fcaudit_app_changelist"))


class KeyForm(AppForm):
    label = forms.CharField(max_length=100, required=False, help_text="What it is for, such as production.")
    scopes = forms.MultipleChoiceField(
        choices=[(scope, f"{scope}: {right}") for scope, right in _SCOPES.items()],
        widget=forms.CheckboxSelectMultiple,
        initial=["turns"],
    )
    actor = forms.CharField(required=False, empty_value=None, help_text="If set, the key can act for this actor alone.")
    rate_per_minute = forms.IntegerField(required=False, help_text="Requests a minute. Empty: no practical limit.")


@admin.register(ApiKey, site=site)
class KeyAdmin(ScopedAdmin):
    edit_role = Role.OPERATOR

    def list_page(self, request: HttpRequest) -> HttpResponse:
        page = paging.plain_page(request, ApiKey.objects.filter(app__in=access.chosen_apps(request)))
        return site.render(request, "fcaudit/keys.html", "API keys", page=page)

    def row_page(self, request: HttpRequest, key: ApiKey) -> HttpResponse:
        return redirect(link("fcaudit_apikey_changelist", app=key.app.name))

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = KeyForm(request)
        if form.is_valid():
            with errors_into(form):
                key, token = keys.create(**form.cleaned_data, by=access.by(request))
                use, onward = "Send it as: Authorization: Bearer KEY", link("fcaudit_apikey_changelist")
                return secret_page(request, f"New key for {key.app.name}", token, use, onward)
        return form_page(request, "New API key", form, "Create")


@site.page("fcaudit/apikey/<int:key_id>/revoke/", "key_revoke", role=Role.OPERATOR)
@require_POST
def revoke(request: HttpRequest, key_id: int) -> HttpResponse:
    key = access.find(request, ApiKey.objects.all(), key_id)
    keys.revoke(key, by=access.by(request))
    messages.success(request, f"Revoked {key}. It stops working at once.")
    return redirect(link("fcaudit_apikey_changelist", app=key.app.name))


site.add_entry(Entry("Set-up", 40, "Apps"), "fcaudit_app_changelist")
site.add_entry(Entry("Set-up", 50, "API keys"), "fcaudit_apikey_changelist")
