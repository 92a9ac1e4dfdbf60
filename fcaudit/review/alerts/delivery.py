"""Queues an alert for a subscription's addresses, and writes it as an email, a chat message or JSON."""

from functools import partial
from typing import Any

from django.template.loader import render_to_string
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from fcaudit.admin.site import link
from fcaudit.models import Alert, Delivery, ServerChange, Subscription
from fcaudit.review.alerts import call_messages, kinds
from fcaudit.review.alerts.kinds import CALL_DECIDED, HELD_CALL, KINDS, TEST
from fcaudit.review.delivery import sending
from fcaudit.review.delivery.chats import ChatLine, ChatMessage
from fcaudit.review.delivery.sending import Address, site_address


def hosts(subscription: Subscription) -> dict[str, str]:
    """The host of each channel's webhook. The rest of the URL is a secret."""
    return {channel: one.host for channel, one in subscription.webhooks.items()}


def addresses(subscription: Subscription | None) -> list[Address]:
    """Where a subscription's alerts go. A deleted subscription, given as None, has no address."""
    if subscription is None:
        return []
    emails = [Address("email", address) for address in subscription.recipients]
    return [*emails, *map(Address._make, hosts(subscription).items())]


def queue(alert: Alert, subscription: Subscription) -> None:
    alert.app, alert.subscription = subscription.app, subscription
    alert.save()
    # A decision is news for the app. People would get one message for each call of a flood that expires.
    wanted = [one for one in addresses(subscription) if alert.kind != CALL_DECIDED or one.channel == "webhook"]
    sending.queue(wanted, alert=alert)


def post_due() -> None:
    sending.send_due(Delivery.objects.filter(alert__isnull=False), _wanted, _send, by_email=False)


def email_due() -> None:
    sending.send_due(Delivery.objects.filter(alert__isnull=False), _wanted, _send, by_email=True)


def _wanted(delivery: Delivery) -> list[Address]:
    return addresses(Subscription.objects.filter(alerts=delivery.alert_id).first())


def _send(delivery: Delivery) -> None:
    alert = Alert.objects.select_related("app", "subscription").get(deliveries=delivery)
    subscription = Subscription.objects.get(alerts=alert)
    if alert.kind == CALL_DECIDED:
        body = as_json(alert, call=call_messages.decision(alert))
        sending.post(delivery, alert.app, subscription.webhooks["webhook"].url, body)
    elif alert.kind == HELD_CALL:
        held = call_messages.HeldCallMessage(alert, subscription)
        sending.send_by_channel(
            delivery,
            subscription,
            as_json=lambda: as_json(alert, call=held.as_json()),
            as_chat=held.as_chat,
            as_email=partial(held.as_email, delivery.target),
        )
    else:
        sending.send_by_channel(
            delivery,
            subscription,
            as_json=partial(as_json, alert),
            as_chat=partial(as_chat, alert),
            as_email=partial(as_email, alert),
        )


def headline(alert: Alert) -> str:
    if alert.kind == TEST:
        return _("This is a test of your alerts")
    if alert.kind == HELD_CALL:
        return _("A call awaits approval")
    if alert.kind == CALL_DECIDED:
        return _("A call was decided or has expired")
    return KINDS[alert.kind].headline(alert.count) % {"count": f"{alert.count:,}"}


def _advice(alert: Alert) -> str:
    return (
        _("Nothing is wrong. Real alerts will arrive as this one did.")
        if alert.kind == TEST
        else str(KINDS[alert.kind].advice)
    )


def _lines(alert: Alert) -> list[ChatLine]:
    items = [kinds.AlertLine(**item) for item in alert.items]
    return [
        ChatLine(" ".join(filter(None, [one.reason, one.tool])), _detail(one), site_address() + one.path)
        for one in items
    ]


def _detail(item: kinds.AlertLine) -> str:
    if item.change:
        return str(ServerChange.Kind(item.change).label)
    if item.effect_assumed:
        return _("assumed to be a write, going by its name")
    if item.effect == "undeclared":
        return _("undeclared, so its repeats are not stopped")
    if item.effect:
        return _("read") if item.effect == "read" else _("write")
    if item.percent is not None:
        return (
            _("%(percent)s%% of its last %(calls)s calls were blocked, against %(usual_percent)s%% before")
            % item._asdict()
        )
    if item.reason:
        return ngettext("%(count)s call so far", "%(count)s calls so far", item.calls) % {"count": f"{item.calls:,}"}
    return ngettext("%(count)s call", "%(count)s calls", item.calls) % {"count": f"{item.calls:,}"}


def as_email(alert: Alert) -> sending.Email:
    context = {"alert": alert, "headline": headline(alert), "advice": _advice(alert), "lines": _lines(alert)}
    context |= {"url": site_address() + alert.path, "settings_url": site_address() + link("alerts")}
    text, page = (render_to_string(f"fcaudit/alerts/email.{form}", context) for form in ("txt", "html"))
    return sending.Email(f"[fcaudit] {alert.app.name}: {headline(alert)}", text, page)


def as_chat(alert: Alert) -> ChatMessage:
    return ChatMessage(
        ChatLine(alert.app.name, headline(alert), site_address() + alert.path), _lines(alert), _advice(alert)
    )


def as_json(alert: Alert, **more: Any) -> dict[str, Any]:
    items = [
        {name: value for name, value in item.items() if name != "path" and value is not None}
        | {"url": site_address() + item["path"]}
        for item in alert.items
    ]
    data = {"id": alert.pk, "app": alert.app.name, "kind": alert.kind, "count": alert.count, "text": headline(alert)}
    data |= {"url": site_address() + alert.path, "items": items, **more}
    return {"type": "alert", "timestamp": alert.created_at.isoformat(), "data": data}
