"""The admin's pages for API keys. An API key is created and revoked, and never edited."""

from datetime import datetime
from functools import reduce
from operator import or_

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from fcaudit.admin import access, repeats
from fcaudit.admin.access import Role
from fcaudit.admin.filters import AppFilters, Choice
from fcaudit.admin.forms import back_to_list, secret_page
from fcaudit.admin.model_admins import AppTableForm, badge, row_button, with_detail
from fcaudit.admin.site import NavEntry, link, site
from fcaudit.audit.change import Change, commit
from fcaudit.errors import RequestError
from fcaudit.models import ApiKey
from fcaudit.registry import keys
from fcaudit.registry.revocable import RevocableAdmin
from fcaudit.templatetags.audit import ago

_SCOPES = {
    "turns": _("turns: propose calls, and report the outcome of those that the app runs"),
    "tools": _("tools: register and change tools and upstreams"),
    "ownership": _("ownership: add and revoke ownership records"),
    "audit": _("audit: read the audit"),
    "settle": _("settle: approve held calls, and settle unknown ones"),
}


class KeyForm(AppTableForm):
    field_order = ["app", "label", "scopes", "actor", "roles", "rate_per_minute", "expires_at"]

    scopes = forms.MultipleChoiceField(
        label=_("Scopes"), choices=list(_SCOPES.items()), widget=forms.CheckboxSelectMultiple, initial=["turns"]
    )
    roles = forms.CharField(
        label=_("Roles"),
        required=False,
        help_text=_("For a key with an actor: the roles of its turns, with commas between."),
    )
    rate_per_minute = forms.IntegerField(
        label=_("Rate per minute"), required=False, help_text=_("Requests a minute. Empty: no practical limit.")
    )
    expires_at = forms.CharField(
        label=_("Expires"),
        required=False,
        help_text=_("A duration such as 12h or 90d, or a date such as 2030-06-30, at 00:00 UTC. Empty: never."),
    )
    # The key itself, once it is made. It lasts only as long as the request.
    token = ""

    class Meta:
        model = ApiKey
        fields = ["label", "actor"]
        labels = {"label": _("Label"), "actor": _("Actor")}
        help_texts = {
            "label": _("What it is for, such as production."),
            "actor": _("If set, the key can act for this actor alone, and have only the scopes turns and audit."),
        }

    def clean_roles(self) -> list[str]:
        return keys.names_in(self.cleaned_data["roles"])

    def clean_expires_at(self) -> datetime | None:
        text = self.cleaned_data["expires_at"]
        try:
            return keys.read_expiry(text) if text else None
        except RequestError as error:
            raise forms.ValidationError(error.message) from None


class KeyFilters(AppFilters):
    state = Choice(
        {"in_force": _("in force"), "expired": _("expired"), "revoked": _("revoked")},
        label=_("State"),
        method="in_state",
    )

    def in_state(self, rows: QuerySet[ApiKey], name: str, states: list[str]) -> QuerySet[ApiKey]:
        revoked, past = Q(revoked_at__isnull=False), Q(expires_at__lte=timezone.now())
        conditions = {"in_force": ~revoked & ~past, "expired": ~revoked & past, "revoked": revoked}
        return rows.filter(reduce(or_, (conditions[state] for state in states)))


@admin.register(ApiKey, site=site)
class KeyAdmin(RevocableAdmin):
    title = _("API keys")
    lead = _("A key is shown once, when it is made. Only its first characters and a digest are kept.")
    empty_text = _("There is no key yet.")
    add_label = _("New key")
    add_title = _("New API key")
    add_button = _("Create")

    list_display = ["key", "app_name", "its_scopes", "its_actor", "made", "last_used", "expires"]
    list_select_related = ["app", "allowance"]
    search_fields = ["prefix", "label", "actor"]
    ordering = ["-pk"]
    filterset_class = KeyFilters
    form = KeyForm
    actions = ["revoke_selected"]
    action_questions = {"revoke_selected": _("Revoke the ticked keys? Requests with them will be refused from now on.")}
    change_list_template = "fcaudit/registry/revocable.html"

    @admin.display(description=_("API key"))
    def key(self, key: ApiKey) -> str:
        return with_detail(format_html("<code>{}…</code>", key.prefix), key.label)

    @admin.display(description=_("Scopes"))
    def its_scopes(self, key: ApiKey) -> str:
        return ", ".join(key.scopes)

    @admin.display(description=_("Actor"), ordering="actor")
    def its_actor(self, key: ApiKey) -> str:
        roles = key.roles and f"{gettext('Roles')}: {Truncator(', '.join(key.roles)).chars(80)}"
        return with_detail(Truncator(key.actor or gettext("any")).chars(40), roles)

    @admin.display(description=_("Made"), ordering="created_at")
    def made(self, key: ApiKey) -> str:
        return ago(key.created_at)

    @admin.display(description=_("Last used"), ordering="allowance__minute")
    def last_used(self, key: ApiKey) -> str:
        return ago(key.last_used_at) or (gettext("never used") if key.is_use_recorded else gettext("not recorded"))

    @admin.display(description=_("Expires"), ordering="expires_at")
    def expires(self, key: ApiKey) -> str:
        if key.has_expired:
            return badge(format_html("{} {}", gettext("expired"), ago(key.expires_at)), "bad")
        return ago(key.expires_at) or gettext("no expiry")

    def revoke_button(self, key: ApiKey) -> str:
        question = gettext(
            "Revoke the key %(prefix)s… (%(label)s) of %(app)s? Requests with it will be refused from now on."
        ) % {"prefix": key.prefix, "label": key.label or gettext("no label"), "app": key.app.name}
        return row_button(gettext("Revoke"), link("key_revoke", key.pk), question)

    @admin.action(description=_("Revoke the ticked keys"), permissions=["change"])
    def revoke_selected(self, request: HttpRequest, ticked: QuerySet[ApiKey]) -> None:
        for key in ticked:
            _revoke(request, key)

    def list_showing(self, key: ApiKey) -> str:
        return link("fcaudit_apikey_changelist", app=key.app.name)

    def save_model(self, request: HttpRequest, obj: ApiKey, form: KeyForm, change: bool) -> None:
        def work(audited: Change) -> tuple[ApiKey, str]:
            repeats.refuse(request, audited, "key_created")
            return keys.create(**form.cleaned_data, by=audited.by)

        form.instance, form.token = commit(access.by(request), work)

    def response_saved(self, request: HttpRequest, form: KeyForm) -> HttpResponse:
        title = gettext("New key for %(app)s") % {"app": form.instance.app.name}
        use = gettext("Send it as: Authorization: Bearer KEY")
        return secret_page(request, title, form.token, use, link("fcaudit_apikey_changelist"))


@site.page("fcaudit/apikey/<int:key_id>/revoke/", "key_revoke", role=Role.OPERATOR)
@require_POST
def revoke(request: HttpRequest, key_id: int) -> HttpResponse:
    key = access.find(request, ApiKey.objects.all(), key_id)
    _revoke(request, key)
    return back_to_list(request, "fcaudit_apikey_changelist", app=key.app.name)


def _revoke(request: HttpRequest, key: ApiKey) -> None:
    if key.revoked_at:
        messages.info(request, gettext("The key %(key)s had already been revoked.") % {"key": key.prefix})
    else:
        keys.revoke(key, by=access.by(request))
        messages.success(request, gettext("Revoked key %(key)s. It stops working at once.") % {"key": key.prefix})


site.add_entry(NavEntry("Set-up", 50, _("API keys")), "fcaudit_apikey_changelist")
