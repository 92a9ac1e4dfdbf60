"""The admin's pages for alerts: the subscription form, and the list of subscriptions and recent alerts."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.utils import translation
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from fcaudit.admin import access, repeats
from fcaudit.admin.access import Role
from fcaudit.admin.model_admins import badge
from fcaudit.admin.site import NavEntry, link, site
from fcaudit.audit.change import Change, commit
from fcaudit.engine.worker import worker
from fcaudit.models import Alert, Delivery, Subscription
from fcaudit.models.notifications import Webhook
from fcaudit.review.alerts import delivery, subscriptions
from fcaudit.review.alerts.kinds import CALL_DECIDED, KINDS, LABELS
from fcaudit.review.delivery.pages import (
    WEBHOOK_FIELDS,
    DestinationAdmin,
    DestinationForm,
    Recipients,
    delivery_context,
)
from fcaudit.review.delivery.sending import Address
from fcaudit.review.scope import PageScope


class SubscriptionForm(DestinationForm):
    gone = _("This subscription has been deleted.")

    kinds = forms.MultipleChoiceField(
        label=_("Send an alert when"),
        choices=list(LABELS.items()),
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": _("Choose at least one.")},
    )
    recipients = Recipients(label=_("Email"), required=False, help_text=_("Email addresses, separated by commas."))
    language = forms.ChoiceField(
        label=_("Language"), choices=settings.LANGUAGES, help_text=_("Of the emails and the chat messages.")
    )
    pause_minutes = forms.TypedChoiceField(
        label=_("At most one message of a kind"),
        choices=[(1, _("a minute")), (5, _("in 5 minutes")), (15, _("in 15 minutes")), (60, _("an hour"))],
        coerce=int,
        initial=5,
        help_text=_("What happens in between is counted in the next message. Messages about single calls do not wait."),
    )

    class Meta:
        model = Subscription
        fields = ["name", "kinds", "details", "recipients", *WEBHOOK_FIELDS, "language", "pause_minutes", "enabled"]
        labels = {"name": _("Name"), "details": _("Send the details of each held call"), "enabled": _("Enabled")}
        help_texts = {
            "name": _("Such as the team that gets these alerts."),
            "details": _(
                "Its actor, its rules' messages and its arguments, after redaction. They go "
                "to every address below, and erasure cannot call them back."
            ),
        }

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if not self.instance.pk:
            self.initial = {**self.initial, "kinds": list(KINDS), "language": translation.get_language()}

    def subject(self) -> str:
        return subscriptions.subject(self.instance.pk)

    def settings_of(self, row: Subscription) -> dict[str, Any]:
        return {name: getattr(row, name) for name in subscriptions.SETTINGS}

    def clean(self) -> None:
        super().clean()
        if not (self.errors or self.cleaned_data["recipients"] or self.webhooks):
            raise forms.ValidationError(gettext("Give an email address or a webhook, or the alerts will go nowhere."))
        if not self.errors and CALL_DECIDED in self.cleaned_data["kinds"] and "webhook" not in self.webhooks:
            self.add_error("webhook_url", gettext("The app is told of decisions by this webhook, so give its address."))


@admin.register(Subscription, site=site)
class SubscriptionAdmin(DestinationAdmin):
    title = _("Alerts")
    lead = _("Be told by email, chat or webhook when something needs a person.")
    empty_text = _("Nobody is alerted yet.")
    add_label = _("Subscribe to alerts")

    list_name = "alerts"
    created_event = "alerts_created"
    list_display = ["subscription", "app_name", "occasions", "destinations"]
    form = SubscriptionForm
    change_list_template = "fcaudit/alerts/list.html"
    change_form_template = "fcaudit/alerts/subscription.html"

    def get_list_display(self, request: HttpRequest) -> Any:
        @admin.display(description="")
        def test_button(row: Subscription) -> str:
            address = link("subscription_test", row.pk, app=request.GET.get("app"))
            return format_html('<button class="button" formaction="{}">{}</button>', address, gettext("Send a test"))

        return [*self.list_display, test_button] if self.has_change_permission(request) else self.list_display

    @admin.display(description=_("Name"), ordering="name")
    def subscription(self, row: Subscription) -> str:
        return row.name if row.enabled else format_html("{} {}", row.name, badge(gettext("paused")))

    @admin.display(description=_("Send an alert when"))
    def occasions(self, row: Subscription) -> str:
        labels = [LABELS[kind] for kind in row.kinds]
        if set(row.kinds) >= set(KINDS):
            labels = [_("Anything needs a person"), *(LABELS[kind] for kind in row.kinds if kind not in KINDS)]
        return format_html_join("", "<div>{}</div>", ([label] for label in labels))

    def addresses(self, row: Subscription) -> list[Address]:
        return delivery.addresses(row)

    def store(self, row: Subscription, webhooks: dict[str, Webhook], by: str) -> None:
        subscriptions.save(row, webhooks, by=by)

    def delete_model(self, request: HttpRequest, obj: Subscription) -> None:
        subscriptions.delete(obj.pk, by=access.by(request))

    def response_saved(self, request: HttpRequest, form: SubscriptionForm) -> HttpResponse:
        messages.success(request, gettext("The subscription “%(name)s” is saved.") % {"name": form.instance.name})
        return self.send_test(request, form.instance) if "test" in request.POST else self.to_the_list(request)

    def response_deleted(self, request: HttpRequest, row: Subscription) -> HttpResponse:
        messages.success(request, gettext("The subscription “%(name)s” is deleted.") % {"name": row.name})
        return self.to_the_list(request)

    def send_test(self, request: HttpRequest, row: Subscription) -> HttpResponse:
        def work(audited: Change) -> None:
            if not repeats.earlier(request, audited, "alerts_tested", subscriptions.subject(row.pk)):
                subscriptions.send_test(row.pk, by=audited.by)

        commit(access.by(request), work)
        messages.info(
            request, gettext("A test is on its way. Reload this page in a few seconds to see whether it arrived.")
        )
        return self.to_the_list(request)


_table: Any = site.get_model_admin(Subscription)


@site.page("alerts/", "alerts", nav=NavEntry("Set-up", 37, _("Alerts")))
def alert_list(request: HttpRequest) -> HttpResponse:
    """The subscriptions, and under them the latest alerts."""
    scope = PageScope(request)
    raised = Alert.objects.filter(app__in=scope.apps).select_related("app", "subscription").order_by("-pk")
    raised = raised.prefetch_related(Prefetch("deliveries", Delivery.objects.order_by("pk"), "ways"))
    rows = [
        (one, delivery.headline(one), list(map(delivery_context, vars(one)["ways"]))) for one in raised[scope.window]
    ]
    return _table.changelist_view(request, {"lacks_worker": not worker.any_alive(), **scope.paged(rows)})


@site.page("alerts/new/", "fcaudit_subscription_add", role=Role.OPERATOR)
@site.page("alerts/<int:pk>/", "fcaudit_subscription_change", role=Role.OPERATOR)
def subscription_page(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    return _table.changeform_view(request, None if pk is None else str(pk))


@site.page("alerts/<int:pk>/test/", "subscription_test", role=Role.OPERATOR)
@require_POST
def test(request: HttpRequest, pk: int) -> HttpResponse:
    return _table.send_test(request, _table.get_object(request, str(pk)))
