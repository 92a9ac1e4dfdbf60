"""Subscriptions to alerts, and what was sent to them."""

from django.conf import settings
from django.contrib import messages
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from fcaudit.admin import access
from fcaudit.admin.access import Role
from fcaudit.admin.alert_form import SubscriptionForm
from fcaudit.admin.deliveries import shown
from fcaudit.admin.forms import errors_into
from fcaudit.admin.scope import Scope
from fcaudit.admin.site import Entry, link, site
from fcaudit.models import Alert, Delivery, Subscription
from fcaudit.review.alerts import delivery, subscriptions, wording
from fcaudit.review.alerts.kinds import KINDS
from fcaudit.worker import worker


@site.page("alerts/", "alerts", nav=Entry("Set-up", 37, gettext_lazy("Alerts")))
def alert_list(request: HttpRequest) -> HttpResponse:
    scope = Scope(request)
    subscribed = list(Subscription.objects.filter(app__in=scope.apps).select_related("app").order_by("name", "pk"))
    raised = Alert.objects.filter(app__in=scope.apps).select_related("app", "subscription").order_by("-pk")
    raised = raised.prefetch_related(Prefetch("deliveries", Delivery.objects.order_by("pk"), "ways"))
    rows = [(one, wording.headline(one), list(map(shown, vars(one)["ways"]))) for one in raised[scope.window]]
    return site.render(
        request,
        "fcaudit/alerts/list.html",
        _("Alerts"),
        subscriptions=[(one, [KINDS[kind].label for kind in one.kinds], delivery.addresses(one)) for one in subscribed],
        all_kinds=len(KINDS),
        lacks_worker=not worker.any_alive(),
        lacks_mail_server=not settings.FCAUDIT_EMAIL_URL and any(one.recipients for one in subscribed),
        lacks_public_url=subscribed and not settings.FCAUDIT_PUBLIC_URL,
        **scope.paged(rows),
    )


@site.page("alerts/new/", "new_subscription", role=Role.OPERATOR)
@site.page("alerts/<int:pk>/", "subscription", role=Role.OPERATOR)
def subscription_page(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    stored = None if pk is None else access.find(request, Subscription.objects.select_related("app"), pk)
    form = SubscriptionForm(request, stored)
    if form.is_valid():
        with errors_into(form):
            saved = subscriptions.save(pk, form.fill, by=access.by(request))
            messages.success(request, _("The subscription “%(name)s” is saved.") % {"name": saved.name})
            return _send_test(request, saved) if "test" in request.POST else _to_the_list(request)
    title = stored.name if stored else _("Subscribe to alerts")
    return site.render(request, "fcaudit/alerts/subscription.html", title, form=form, subscription=stored)


@site.page("alerts/<int:pk>/test/", "subscription_test", role=Role.OPERATOR)
@require_POST
def test(request: HttpRequest, pk: int) -> HttpResponse:
    return _send_test(request, access.find(request, Subscription.objects.all(), pk))


@site.page("alerts/<int:pk>/delete/", "subscription_delete", role=Role.OPERATOR)
@require_POST
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    subscription = access.find(request, Subscription.objects.all(), pk)
    subscriptions.delete(pk, by=access.by(request))
    messages.success(request, _("The subscription “%(name)s” is deleted.") % {"name": subscription.name})
    return _to_the_list(request)


def _send_test(request: HttpRequest, subscription: Subscription) -> HttpResponse:
    subscriptions.send_test(subscription.pk, by=access.by(request))
    messages.success(request, _("A test is on its way. Reload this page in a few seconds to see whether it arrived."))
    return _to_the_list(request)


def _to_the_list(request: HttpRequest) -> HttpResponse:
    return redirect(link("alerts", app=request.GET.get("app")))
