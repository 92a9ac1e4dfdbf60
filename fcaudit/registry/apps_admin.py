"""The admin's pages for apps: their limits, their data retention, their OAuth issuer and their signing secrets."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html_join
from django.utils.text import format_lazy
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from fcaudit.admin import access
from fcaudit.admin.access import Role
from fcaudit.admin.filters import NoFilters
from fcaudit.admin.forms import EditForm, errors_into, form_page, secret_page
from fcaudit.admin.model_admins import TableAdmin, TableForm
from fcaudit.admin.site import NavEntry, link, site
from fcaudit.audit.change import Change, commit
from fcaudit.errors import Damaged
from fcaudit.models import App
from fcaudit.registry import apps, times

_SIGNING = _("HTTP handlers check with it that a request came from fcaudit.")


class NewAppForm(TableForm):
    class Meta:
        model = App
        fields = ["name"]
        labels = {"name": _("Name")}
        help_texts = {"name": _("It cannot be changed later.")}


class SettingsForm(TableForm):
    retention_days = forms.IntegerField(
        label=_("Retention days"),
        required=False,
        min_value=1,
        help_text=_("Days after which the data in calls and turns is erased. Empty: never."),
    )
    # Set to the new number of days when a shorter retention waits for the person to confirm it.
    shorter: int | None = None

    class Meta:
        model = App
        fields = [
            "max_rounds",
            "max_repairs",
            "retention_days",
            "keep_words",
            "oauth_issuer",
            "oauth_roles_claim",
            "oauth_rate_per_minute",
        ]
        labels = {
            "max_rounds": _("Max rounds"),
            "max_repairs": _("Max repairs"),
            "keep_words": _("Keep the words"),
            "oauth_issuer": _("OAuth issuer"),
            "oauth_roles_claim": _("Roles claim"),
            "oauth_rate_per_minute": _("Requests a minute for each user"),
        }
        help_texts = {
            "max_rounds": _("Turns with tool calls allowed in one run."),
            "max_repairs": _("Further tries at a tool after an invalid call."),
            "keep_words": _("Store the user's messages and the agent's answers, and show them in each conversation."),
            "oauth_issuer": _("MCP clients may call this app's tools with its access tokens. Empty: API keys only."),
            "oauth_roles_claim": _("The claim of an access token that lists the user's roles. Empty: no roles."),
            "oauth_rate_per_minute": format_lazy(_("With access tokens. Empty: {rate}."), rate=apps.DEFAULT_OAUTH_RATE),
        }

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        app = self.instance
        self.watch(lambda: _columns(app, *self.fields), app_id=app.pk, subject=f"app {app.name}")

    def needs_asking(self, stored: App) -> bool:
        """Whether saving would shorten the retention, and so erase data, before the person has confirmed that.

        A POST from a script is not asked to confirm.
        """
        days = self.cleaned_data["retention_days"]
        is_shorter = days is not None and (stored.retention_days is None or days < stored.retention_days)
        return is_shorter and self.is_from_page and self.data.get("erase_after") != str(days)


class RotationForm(EditForm):
    overlap = forms.TypedChoiceField(
        label=_("Sign with the old secret too"),
        choices=[
            ("24h", _("for 24 hours")),
            ("1h", _("for 1 hour")),
            ("7d", _("for 7 days")),
            ("0", _("not at all: it has leaked")),
        ],
        coerce=times.read_duration,
        required=False,
        empty_value=apps.DEFAULT_OVERLAP,  # type: ignore[arg-type]
        help_text=_("Meanwhile, handlers, resolvers and webhook receivers work with either secret."),
    )

    def __init__(self, data: Any, app: App) -> None:
        super().__init__(data)
        column = "encrypted_signing_secret"
        labels = {column: _("Signing secret")}
        self.watch(
            lambda: _columns(app, column), app_id=app.pk, subject=f"app {app.name}", labels=labels, secret=labels
        )


def _columns(app: App, *names: str) -> dict[str, Any]:
    return dict(App.objects.values(*names).get(pk=app.pk))


@admin.register(App, site=site)
class AppAdmin(TableAdmin):
    app_field = "pk"
    # An operator would have to be given the new app, which is a change of their own rights.
    add_role = Role.SUPERUSER

    title = _("Apps")
    lead = _("An app is a client program, with its own keys, tools, ownership records and calls.")
    add_label = _("New app")
    add_lead = _("An app is a client program. It sees nothing of any other.")
    add_button = _("Create")

    list_display = ["app", "rounds", "repairs", "retention", "pages"]
    search_fields = ["name"]
    ordering = ["name"]
    filterset_class = NoFilters
    form, add_form = SettingsForm, NewAppForm
    change_list_template = "fcaudit/registry/apps.html"
    change_form_template = "fcaudit/registry/app.html"

    @admin.display(description=_("App"), ordering="name")
    def app(self, app: App) -> str:
        return app.name

    @admin.display(description=_("Max rounds"), ordering="max_rounds")
    def rounds(self, app: App) -> int:
        return app.max_rounds

    @admin.display(description=_("Max repairs"), ordering="max_repairs")
    def repairs(self, app: App) -> int:
        return app.max_repairs

    @admin.display(description=_("Data is kept"), ordering="retention_days")
    def retention(self, app: App) -> str:
        days = app.retention_days
        return ngettext("%(days)s day", "%(days)s days", days) % {"days": days} if days else gettext("for ever")

    @admin.display(description="")
    def pages(self, app: App) -> str:
        pages = {"call": gettext("Calls"), "tool": gettext("Tools"), "apikey": gettext("Keys")}
        links = [(link(f"fcaudit_{model}_changelist", app=app.name), label) for model, label in pages.items()]
        return format_html_join(" · ", '<a href="{}">{}</a>', links)

    def row_context(self, request: HttpRequest, row: App) -> dict[str, Any]:
        try:
            overlap_ends_at = row.overlap_ends_at
        except Damaged:
            # This page must still open, as it is where a damaged secret is replaced.
            overlap_ends_at = None
        return {"rotation": RotationForm(None, row), "overlap_ends_at": overlap_ends_at}

    def save_model(self, request: HttpRequest, obj: App, form: Any, change: bool) -> None:
        if not change:
            form.instance = apps.create(obj.name, by=access.by(request))
            return

        def work(audited: Change) -> None:
            stored = apps.locked(audited, obj)
            form.refuse_if_changed()
            if form.needs_asking(stored):
                form.shorter = obj.retention_days
            else:
                apps.update(obj, by=audited.by, **form.cleaned_data)

        commit(access.by(request), work)

    def response_saved(self, request: HttpRequest, form: Any) -> HttpResponse:
        app = form.instance
        if isinstance(form, NewAppForm):
            title = gettext("Signing secret of %(app)s") % {"app": app.name}
            use = " ".join([str(_SIGNING), gettext("Next, give the app a key.")])
            return secret_page(request, title, app.signing_secret, use, link("fcaudit_apikey_add", app=app.name))
        return self.show_again(request, form, app) if form.shorter else super().response_saved(request, form)


@site.page("fcaudit/app/<int:app_id>/rotate/", "app_rotate", role=Role.OPERATOR)
@require_POST
def rotate(request: HttpRequest, app_id: int) -> HttpResponse:
    app = access.find(request, App.objects.all(), app_id, "pk")
    form = RotationForm(request.POST, app)

    def replace(change: Change) -> App:
        apps.locked(change, app)
        form.refuse_if_changed()
        return apps.rotate_signing_secret(app, by=change.by, overlap=form.cleaned_data["overlap"])

    if form.is_valid():
        with errors_into(form):
            rotated = commit(access.by(request), replace)
            title = gettext("New signing secret of %(app)s") % {"app": app.name}
            use = " ".join([str(_SIGNING), _when_to_update(rotated)])
            return secret_page(request, title, rotated.signing_secret, use, link("fcaudit_app_changelist"))
    return form_page(request, app.name, form, gettext("Replace the secret"))


def _when_to_update(app: App) -> str:
    if ends_at := app.overlap_ends_at:
        return gettext("The old one signs too until %(time)s, so update them before then.") % {
            "time": times.in_utc(ends_at)
        }
    return gettext("The old one is no longer used, so update them now.")


@site.page("fcaudit/app/<int:app_id>/end-overlap/", "app_end_overlap", role=Role.OPERATOR)
@require_POST
def end_overlap(request: HttpRequest, app_id: int) -> HttpResponse:
    app = access.find(request, App.objects.all(), app_id, "pk")
    apps.end_overlap(app, by=access.by(request))
    messages.success(request, gettext("Only the newest secret signs from now on."))
    return redirect(link("fcaudit_app_change", app.pk))


site.add_entry(NavEntry("Set-up", 40, _("Apps")), "fcaudit_app_changelist")
