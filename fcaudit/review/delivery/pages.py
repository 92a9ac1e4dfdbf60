"""What the admin's pages for report schedules and alert subscriptions share.

Each of those is a destination: a row with email addresses and webhooks. This holds their form fields, saving and
deleting, and how the state of a delivery is shown.
"""

import re
from collections.abc import Iterable
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.core.validators import validate_email
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.functional import Promise
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext, pgettext_lazy
from django.utils.translation import gettext_lazy as _

from fcaudit.admin import access, repeats
from fcaudit.admin.forms import errors_into
from fcaudit.admin.model_admins import AppTableForm, TableAdmin
from fcaudit.admin.secret_fields import SecretInput
from fcaudit.admin.site import link
from fcaudit.audit.change import Change, commit
from fcaudit.engine.handlers import hosts
from fcaudit.models import Delivery
from fcaudit.models.fields import ID_LENGTH
from fcaudit.models.notifications import Webhook, WithWebhooks
from fcaudit.policy.definition import DefinitionError, parse_handler
from fcaudit.policy.jsontext import printable
from fcaudit.review.delivery.sending import Address, host_in

_MOST_ITEMS = 50

_CHANNELS = ("feishu", "dingtalk", "slack", "webhook")
_BOT_HOSTS = {"open.feishu.cn": "feishu", "open.larksuite.com": "feishu", "oapi.dingtalk.com": "dingtalk"}
WEBHOOK_FIELDS = [
    *("feishu_url", "feishu_secret", "remove_feishu"),
    *("dingtalk_url", "dingtalk_secret", "remove_dingtalk"),
    *("slack_url", "remove_slack", "webhook_url", "remove_webhook"),
]

_STATUSES = {
    "sent": (pgettext_lazy("delivery", "sent"), "good"),
    "failed": (pgettext_lazy("delivery", "failed"), "bad"),
    "retrying": (pgettext_lazy("delivery", "retrying"), "warn"),
    "pending": (pgettext_lazy("delivery", "pending"), "info"),
    "kept": (pgettext_lazy("delivery", "kept"), "neutral"),
    "stopped": (pgettext_lazy("delivery", "stopped"), "neutral"),
}
_WEBHOOKS = {
    "webhook": _("Signed webhook at %(host)s"),
    "slack": _("Slack webhook at %(host)s"),
    "feishu": _("Feishu webhook at %(host)s"),
    "dingtalk": _("DingTalk webhook at %(host)s"),
}


class TextList(forms.CharField):
    """A list, as people type or paste one."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        items = list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,;\n，；、]", super().clean(value))))))  # noqa: RUF001
        if len(items) > _MOST_ITEMS or any(printable(item, ID_LENGTH) != item for item in items):
            message = gettext("Give at most %(most)d, each of up to %(length)d printable characters.")
            raise forms.ValidationError(message % {"most": _MOST_ITEMS, "length": ID_LENGTH})
        return items


class Recipients(TextList):
    def clean(self, value: Any) -> list[str]:
        addresses = super().clean(value)
        for address in addresses:
            try:
                validate_email(address)
            except forms.ValidationError:
                raise forms.ValidationError(
                    gettext("%(address)s is not an email address.") % {"address": address}
                ) from None
        return addresses


class BotSecret(forms.CharField):
    widget = SecretInput

    def __init__(self, **options: Any) -> None:
        help_text = _("Only if the bot's security settings ask for a signature.")
        super().__init__(required=False, max_length=200, help_text=help_text, **options)


class WebhookUrl(forms.CharField):
    widget = SecretInput

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, max_length=2000, **options)

    def clean(self, value: Any) -> str:
        if url := super().clean(value):
            try:
                parse_handler({"type": "http", "url": url})
            except DefinitionError:
                raise forms.ValidationError(
                    gettext("Give an http or https address, with no user name or password.")
                ) from None
            if not hosts.is_allowed(url):
                raise forms.ValidationError(
                    gettext("Its host is not in FCAUDIT_ALLOWED_TOOL_HOSTS, so nothing can be sent to it."),
                    code="host_not_allowed",
                )
        return url


class DestinationForm(AppTableForm):
    """The form of a schedule or a subscription.

    A stored webhook's URL and secret are never shown, so an empty field keeps them.
    """

    feishu_url = WebhookUrl(label=_("Feishu or Lark webhook"), help_text=_("The address of a group's custom bot."))
    feishu_secret = BotSecret(label=_("Feishu signing secret"))
    remove_feishu = forms.BooleanField(label=_("Remove the Feishu webhook"), required=False)
    dingtalk_url = WebhookUrl(label=_("DingTalk webhook"), help_text=_("The address of a group's custom bot."))
    dingtalk_secret = BotSecret(label=_("DingTalk signing secret"))
    remove_dingtalk = forms.BooleanField(label=_("Remove the DingTalk webhook"), required=False)
    slack_url = WebhookUrl(
        label=_("Slack webhook"),
        help_text=_("The address of an incoming webhook, in Slack or a chat that takes its form."),
    )
    remove_slack = forms.BooleanField(label=_("Remove the Slack webhook"), required=False)
    webhook_url = WebhookUrl(label=_("Signed webhook"), help_text=_("Gets JSON, signed with the app's secret."))
    remove_webhook = forms.BooleanField(label=_("Remove the signed webhook"), required=False)

    # The message for a row that someone else has deleted.
    gone: str | Promise

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.stored_webhooks: dict[str, Webhook] = self.instance.webhooks
        for channel in _CHANNELS:
            if not (stored := self.stored_webhooks.get(channel)):
                del self.fields[f"remove_{channel}"]
                continue
            kept = gettext("An address at %(host)s is stored, and is not shown again. Leave this empty to keep it.")
            self.fields[f"{channel}_url"].help_text = kept % {"host": stored.host}
            if stored.secret:
                kept = gettext("A secret is stored. It is kept until you give another secret or another address.")
                self.fields[f"{channel}_secret"].help_text = kept
        if self.instance.pk:
            secret = [f"{channel}_url" for channel in _CHANNELS]
            self.watch(self._read_again, app_id=self.instance.app_id, subject=self.subject(), secret=secret)

    def subject(self) -> str:
        """How the audit trail names the stored row."""
        raise NotImplementedError

    def settings_of(self, row: Any) -> dict[str, Any]:
        """The row's values by field name, except for its webhooks."""
        raise NotImplementedError

    def fields_of_secret(self, name: str) -> list[str]:
        channel = name.removesuffix("_url")
        return [name, f"{channel}_secret", f"remove_{channel}"]

    def _read_again(self) -> dict[str, Any]:
        if (row := type(self.instance).objects.filter(pk=self.instance.pk).first()) is None:
            raise Http404(self.gone)
        webhooks = row.webhooks
        return self.settings_of(row) | {f"{channel}_url": webhooks.get(channel) for channel in _CHANNELS}

    def clean_name(self) -> str:
        return printable(self.cleaned_data["name"], 100)

    def clean(self) -> None:
        """Set `self.webhooks` to all the webhooks that the row will have once it is saved, new or kept."""
        given = self.cleaned_data
        self.webhooks: dict[str, Webhook] = {}
        for channel in _CHANNELS:
            url, secret = given.get(f"{channel}_url"), given.get(f"{channel}_secret", "")
            stored = None if given.get(f"remove_{channel}") else self.stored_webhooks.get(channel)
            if url:
                self.webhooks[channel] = Webhook(url, secret)
                self._refuse_another_chats_bot(channel)
            elif stored:
                self.webhooks[channel] = Webhook(stored.url, secret or stored.secret)
            elif secret and f"{channel}_url" not in self.errors:
                self.add_error(f"{channel}_secret", gettext("Give the bot's address with its secret."))

    def _refuse_another_chats_bot(self, channel: str) -> None:
        if (right := _BOT_HOSTS.get(self.webhooks[channel].host, channel)) != channel:
            advice = gettext("This address belongs under “%(field)s”.") % {"field": self[f"{right}_url"].label}
            self.add_error(f"{channel}_url", advice)


class DestinationAdmin(TableAdmin):
    """The table of schedules or subscriptions.

    It is served at short URLs such as /admin/alerts/, and not at Django's usual ones.
    """

    # The name of the list's address.
    list_name: str
    # The kind of event that adding a row records.
    created_event: str
    list_select_related = ["app"]
    ordering = ["name", "pk"]

    def addresses(self, row: Any) -> Iterable[Address]:
        raise NotImplementedError

    def store(self, row: Any, webhooks: dict[str, Webhook], by: str) -> None:
        raise NotImplementedError

    def response_deleted(self, request: HttpRequest, row: Any) -> HttpResponse:
        raise NotImplementedError

    def get_urls(self) -> list[Any]:
        return []

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Also warns if a setting that delivery needs is missing."""
        recipients = list(
            self.model.objects.filter(app__in=access.chosen_apps(request)).values_list("recipients", flat=True)
        )
        context = {
            "add_url": access.apps(request) and link(f"fcaudit_{self.opts.model_name}_add"),
            "lacks_mail_server": any(recipients) and not settings.FCAUDIT_EMAIL_URL,
            "lacks_public_url": recipients and not settings.FCAUDIT_PUBLIC_URL,
        }
        return super().changelist_view(request, context | (extra_context or {}))

    def get_list_display_links(self, request: HttpRequest, list_display: Any) -> Any:
        return list_display[:1] if self.has_change_permission(request) else None

    @admin.display(description=_("To"))
    def destinations(self, row: Any) -> str:
        lines = format_html_join("", "<div>{}</div>", ([address_text(one)] for one in self.addresses(row)))
        notes = format_html_join("", '<div class="note warn">{}</div>', ([note] for note in _why_removed(row)))
        return format_html("{}{}", lines or gettext("only kept here"), notes)

    def save_model(self, request: HttpRequest, obj: Any, form: DestinationForm, change: bool) -> None:
        def work(audited: Change) -> None:
            if change:
                audited.lock(form.subject())
                form.refuse_if_changed()
            else:
                repeats.refuse(request, audited, self.created_event)
                # If this transaction is being retried, the rolled-back insert has left an id on the object.
                obj.pk, obj.app = None, form.cleaned_data["app"]
            self.store(obj, form.webhooks, audited.by)
            self.model.objects.filter(pk=obj.pk).update(lost_addresses=None)

        commit(access.by(request), work)

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        """Delete is a button of the form, so that it too is refused if the row has changed meanwhile."""
        if object_id is None or "delete" not in request.POST:
            return super().changeform_view(request, object_id, form_url, extra_context)
        self.authorize(request, changes=True)
        row = self.get_object(request, object_id)
        form = self.get_form(request, row)(request.POST, instance=self.get_object(request, object_id))
        form.full_clean()

        def work(audited: Change) -> None:
            audited.lock(form.subject())
            form.refuse_if_changed()
            self.delete_model(request, row)

        with errors_into(form):
            commit(access.by(request), work)
            return self.response_deleted(request, row)
        return self.show_again(request, form, row)

    def to_the_list(self, request: HttpRequest) -> HttpResponse:
        return redirect(link(self.list_name, app=request.GET.get("app")))


def address_text(address: Address) -> str:
    if address.channel == "email":
        return address.target
    return _WEBHOOKS[address.channel] % {"host": host_in(address.target)}


def _why_removed(row: WithWebhooks) -> list[str]:
    note = gettext("Removed, because %(user)s lost their role: %(address)s")
    return [
        note % {"user": one["user"], "address": address_text(Address(one["channel"], one["target"]))}
        for one in row.lost_addresses or ()
    ]


def delivery_context(one: Delivery) -> dict[str, Any]:
    status = "retrying" if one.status == "pending" and one.error else one.status
    word, tone = _STATUSES[status]
    target = address_text(Address(one.channel, one.target))
    error = " ".join(map(gettext, one.error.splitlines()))
    return vars(one) | {"status": status, "word": word, "tone": tone, "target": target, "error": error}
