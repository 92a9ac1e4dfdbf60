"""Subscriptions to alerts: saving, deleting and testing them, and the job that raises their alerts.

Each change to a subscription is audited. The job waits until a kind's news stops growing, and then raises one alert for
all of it, except for the kinds that tell of single calls. Any number of processes may run the job at once.
"""

import logging
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from fcaudit.admin.site import link
from fcaudit.audit.change import Change, commit
from fcaudit.engine.database import sql
from fcaudit.errors import NotFound
from fcaudit.models import Alert, Delivery, Subscription, Watch
from fcaudit.models.notifications import Webhook
from fcaudit.review.alerts import delivery, single_calls
from fcaudit.review.alerts.kinds import CALL_DECIDED, HELD_CALL, KINDS, LABELS, MOST_ITEMS, TEST
from fcaudit.review.delivery import sending

SETTINGS = ("name", "kinds", "recipients", "details", "language", "pause_minutes", "enabled")

log = logging.getLogger(__name__)

# A burst that does not stop is reported after this long anyway.
_LONGEST_GATHERING = timedelta(minutes=1)
_NOT_GATHERING = {"gathered": 0, "gathering_since": None, "grew_at": None}


def subject(pk: int) -> str:
    """How the audit trail names this subscription."""
    return f"alert subscription {pk}"


def save(subscription: Subscription, webhooks: Mapping[str, Webhook], *, by: str) -> None:
    """Save a subscription and its webhooks. It is alerted only of what happens from now on."""

    def work(change: Change) -> None:
        change.begin()
        adding = subscription.pk is None
        before = {} if adding else _locked(change, subscription.pk).webhooks
        subscription.save()
        subscription.store_webhooks(webhooks)

        watches, kinds = (
            Watch.objects.filter(subscription=subscription),
            subscription.kinds if subscription.enabled else [],
        )
        watches.exclude(kind__in=kinds).delete()
        for kind in kinds:
            told = single_calls.last_sealed() if kind in (HELD_CALL, CALL_DECIDED) else None
            start = {"since": change.now, "told": told}
            Watch.objects.get_or_create(subscription=subscription, kind=kind, defaults=start)
        sending.withdraw(
            Delivery.objects.filter(alert__subscription=subscription), but=delivery.addresses(subscription)
        )

        new_addresses = [channel for channel, one in webhooks.items() if one != before.get(channel)]
        _record(change, subscription, "alerts_created" if adding else "alerts_changed", new_addresses=new_addresses)

    commit(by, work)


def delete(pk: int, *, by: str) -> None:
    """Delete a subscription. The alerts that it was sent are kept."""

    def work(change: Change) -> None:
        subscription = _locked(change, pk)
        _record(change, subscription, "alerts_deleted")
        # First, so that a process that is raising an alert either finishes before this or raises none.
        Watch.objects.filter(subscription=subscription).delete()
        sending.withdraw(Delivery.objects.filter(alert__subscription=subscription))
        subscription.delete()

    commit(by, work)


def send_test(pk: int, *, by: str) -> None:
    def work(change: Change) -> None:
        subscription = _locked(change, pk)
        path = link("alerts", app=subscription.app.name)
        delivery.queue(Alert(kind=TEST, created_at=change.now, count=1, path=path), subscription)
        change.record(subscription.app_id, "alerts_tested", subject(pk))

    commit(by, work)


def _locked(change: Change, pk: int) -> Subscription:
    change.lock(subject(pk))
    if (subscription := Subscription.objects.select_related("app").filter(pk=pk).first()) is None:
        raise NotFound(_("This subscription has been deleted."))
    return subscription


def _record(change: Change, subscription: Subscription, kind: str, **more: list[str]) -> None:
    data = {name: getattr(subscription, name) for name in SETTINGS} | delivery.hosts(subscription) | more
    change.record(subscription.app_id, kind, subject(subscription.pk), data)


def raise_alerts(kinds: Collection[str] = LABELS) -> None:
    for watch in Watch.objects.filter(kind__in=kinds).select_related("subscription__app").order_by("pk"):
        try:
            if watch.kind in KINDS:
                _raise_gathered(watch)
            else:
                _raise_for_single_calls(watch)
        except Exception:
            log.exception("The alerts of subscription %s failed, and will be tried again.", watch.subscription.pk)
            sql.recover()


def _raise_for_single_calls(watch: Watch) -> None:
    look = single_calls.held if watch.kind == HELD_CALL else single_calls.decided
    found = look(watch, timezone.now())
    if found.told == watch.told:
        return
    with sql.atomic():
        if _update_watch(watch, told=found.told, told_at=found.summed_up_at or watch.told_at):
            for alert in found.alerts:
                delivery.queue(alert, watch.subscription)


def _raise_gathered(watch: Watch) -> None:
    kind, subscription = KINDS[watch.kind], watch.subscription
    news, now = kind.look(watch), timezone.now()
    if not news.count:
        _update_watch(watch, told=news.told, **_NOT_GATHERING)
        return

    began = watch.gathering_since or now
    grew_at = watch.grew_at if watch.grew_at and news.count <= watch.gathered else now
    is_gathered = now - grew_at >= kind.calm or now - began >= _LONGEST_GATHERING
    is_too_soon = watch.told_at and now - watch.told_at < timedelta(minutes=subscription.pause_minutes)
    if is_too_soon or not is_gathered:
        _update_watch(watch, gathered=news.count, gathering_since=began, grew_at=grew_at)
        return

    items = [item._asdict() for item in news.items[:MOST_ITEMS]]
    alert = Alert(kind=watch.kind, created_at=now, count=news.count, items=items, path=news.path)
    with sql.atomic():
        if _update_watch(watch, told=news.told, told_at=now, **_NOT_GATHERING):
            delivery.queue(alert, subscription)


def _update_watch(watch: Watch, **state: Any) -> bool:
    """Store the watch's new state. False if nothing changed, or if another process has updated it since it was read."""
    if all(getattr(watch, name) == value for name, value in state.items()):
        return False
    with sql.atomic():
        return bool(
            Watch.objects.filter(pk=watch.pk, revision=watch.revision).update(revision=F("revision") + 1, **state)
        )
