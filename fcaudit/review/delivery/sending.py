"""Takes reports and alerts to each of their addresses, at least once, and only while the address is still wanted."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone, translation
from django.utils.translation import gettext_noop

from fcaudit import engine
from fcaudit.engine.database import sql
from fcaudit.engine.handlers.attempts import Attempt
from fcaudit.models import Alert, App, Delivery, Report, ReportSchedule, Subscription
from fcaudit.policy.definition import parse_handler
from fcaudit.policy.jsontext import printable
from fcaudit.review.delivery import chats

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 12
_FIRST_PAUSE = timedelta(seconds=30)
# If the sender dies, another may try after this long.
_LEASE = timedelta(minutes=10)
_WEBHOOK_TIMEOUT_S = 15
_RECEIVERS_AT_ONCE = 16
# A round starts no attempt after this long. So a receiver that hangs costs it one timeout, not one for each message.
_ROUND_S = 10
# Where `fcaudit serve` listens unless it is told otherwise.
_DEFAULT_SITE = "http://127.0.0.1:8000"
_NO_MAIL_SERVER = gettext_noop("No mail server is set (FCAUDIT_EMAIL_URL), so it is only kept here.")
_STOPPED = {"status": "stopped", "error": gettext_noop("This address has since been removed."), "due_at": None}


class Address(NamedTuple):
    channel: str
    target: str


class Email(NamedTuple):
    subject: str
    text: str
    html: str
    # The file name, content and media type of each.
    attachments: Sequence[tuple[str, str, str]] = ()


class _NotDelivered(Exception):
    """Each argument is stored on a line of its own, so that a page can translate those that are our own words."""


class Outdated(Exception):
    """The message is no longer true, so it is not sent. The argument says why, for the admin to translate."""


Wanted = Callable[[Delivery], Collection[Address]]
Send = Callable[[Delivery], None]


def queue(addresses: Iterable[Address], **carried: Report | Alert) -> None:
    state = {"status": "pending", "due_at": timezone.now(), **carried}
    Delivery.objects.bulk_create(Delivery(**to._asdict(), message_id=uuid4(), **state) for to in addresses)


def withdraw(deliveries: QuerySet[Delivery], *, but: Iterable[Address] = ()) -> None:
    """Stop those that are still being tried. Call it in the transaction that removes their addresses."""
    for address in but:
        deliveries = deliveries.exclude(**address._asdict())
    deliveries.filter(status="pending").update(**_STOPPED)


def send_due(deliveries: QuerySet[Delivery], wanted: Wanted, send: Send, *, by_email: bool) -> None:
    """One round of the emails, or of the webhooks. They are separate jobs, so that neither waits for the other.

    Receivers are served side by side, and each gets its messages one at a time, first tries first.
    """
    due = deliveries.filter(due_at__lte=timezone.now()).order_by("attempts", "due_at", "pk")
    by_receiver = defaultdict(list)
    for delivery in due.filter(channel="email") if by_email else due.exclude(channel="email"):
        by_receiver[None if by_email else (delivery.channel, delivery.target)].append(delivery)
    ends, places = time.monotonic() + _ROUND_S, threading.Semaphore(_RECEIVERS_AT_ONCE)

    def serve(waiting: list[Delivery]) -> None:
        try:
            for delivery in waiting:
                if time.monotonic() < ends:
                    _claim_and_attempt(delivery, wanted, send)
        except Exception:
            log.exception("Some deliveries could not be tried, and will be later.")
        finally:
            places.release()
            connection.close()

    # Not a ThreadPoolExecutor: a process that is told to stop would first wait for a mail server that hangs.
    threads = [threading.Thread(target=serve, args=[waiting], daemon=True) for waiting in by_receiver.values()]
    sql.release()
    for thread in threads:
        places.acquire()
        thread.start()
    for thread in threads:
        thread.join()


def _claim_and_attempt(delivery: Delivery, wanted: Wanted, send: Send) -> None:
    attempts = delivery.attempts + 1
    row = Delivery.objects.filter(pk=delivery.pk)
    with sql.atomic():
        mine = row.filter(due_at=delivery.due_at).update(attempts=attempts, due_at=timezone.now() + _LEASE)
    if mine:
        outcome = _attempt(delivery, attempts, wanted, send)
        with sql.atomic():
            # One that was stopped during a failed attempt stays so.
            (row if "sent_at" in outcome else row.filter(status="pending")).update(**outcome)


def _attempt(delivery: Delivery, attempts: int, wanted: Wanted, send: Send) -> dict[str, Any]:
    # It may have been queued while its address was being removed.
    if Address(delivery.channel, delivery.target) not in wanted(delivery):
        return _STOPPED | {"attempts": delivery.attempts}
    if delivery.channel == "email" and not settings.FCAUDIT_EMAIL_URL:
        return {"status": "kept", "error": _NO_MAIL_SERVER, "due_at": None, "attempts": delivery.attempts}
    try:
        send(delivery)
    except Outdated as outdated:
        return _STOPPED | {"error": str(outdated), "attempts": delivery.attempts}
    except Exception as error:
        lines = error.args if isinstance(error, _NotDelivered) else [f"{type(error).__name__}: {error}"]
        cause = "\n".join(printable(line, 300) for line in lines if line)
        carried = f"Report {delivery.report_id}" if delivery.report_id else f"Alert {delivery.alert_id}"
        log.warning("%s was not delivered by %s: %s", carried, delivery.channel, cause.replace("\n", " "))
        if attempts >= MOST_ATTEMPTS:
            return {"status": "failed", "error": cause, "due_at": None}
        return {"error": cause, "due_at": timezone.now() + _FIRST_PAUSE * 2 ** (attempts - 1)}
    return {"status": "sent", "error": "", "due_at": None, "sent_at": timezone.now()}


def send_by_channel(
    delivery: Delivery,
    destination: ReportSchedule | Subscription,
    *,
    as_json: Callable[[], dict[str, Any]],
    as_chat: Callable[[], chats.ChatMessage],
    as_email: Callable[[], Email],
) -> None:
    """Send a report or an alert in the form that its channel takes. Only the form that is needed is made.

    A webhook's address is read for each attempt, so a retry goes to an address that has since been corrected.
    """
    if delivery.channel == "webhook":
        post(delivery, destination.app, destination.webhooks["webhook"].url, as_json())
        return
    with translation.override(destination.language):
        if delivery.channel == "email":
            _send_email(delivery, as_email())
        else:
            webhook = destination.webhooks[delivery.channel]
            post(delivery, destination.app, *chats.request(delivery.channel, webhook, as_chat()))


def _send_email(delivery: Delivery, email: Email) -> None:
    headers = {"Message-ID": f"<{delivery.message_id}@fcaudit>", "Auto-Submitted": "auto-generated"}
    message = EmailMultiAlternatives(
        email.subject, email.text, to=[delivery.target], headers=headers, attachments=email.attachments
    )
    message.attach_alternative(email.html, "text/html")
    sql.release()
    message.send()


def post(delivery: Delivery, app: App, url: str, body: dict[str, Any]) -> None:
    """As a tool call is sent: signed, and only to an allowed host."""
    attempt = Attempt(
        id=str(delivery.message_id),
        app=app.name,
        actor=None,
        tool=delivery.channel,
        arguments={},
        body=body,
        signing_secrets=app.signing_secrets,
        timeout_s=_WEBHOOK_TIMEOUT_S,
        not_after=time.time() + _WEBHOOK_TIMEOUT_S,
    )
    # A receiver's error often quotes what it was sent. Stored, that would be a copy of a call that erasure misses.
    may_quote = delivery.alert is None or delivery.alert.event_id is None
    sql.release()
    outcome = engine.current().run(engine.current().handlers.run(parse_handler({"type": "http", "url": url}), attempt))
    if outcome.status == "refused":
        quoted = without_secret(outcome.message, url) if may_quote else ""
        raise _NotDelivered(f"The receiver refused it, with 400, 404 or 422. {quoted}".strip())
    if outcome.status != "succeeded":
        raise _NotDelivered(without_secret(outcome.message, url).replace("handler", "receiver"))
    if error := chats.error_in(delivery.channel, outcome.result):
        explanation, quoted = error
        raise _NotDelivered(explanation, without_secret(quoted, url) if may_quote else "")


def without_secret(message: str, url: str) -> str:
    """A 404 often quotes the path, and that is often the webhook's password."""
    parts = urlsplit(url)
    # Feishu's token ends the path, and DingTalk's is in the query.
    tokens = [parts.path.rpartition("/")[2], *(value for _, value in parse_qsl(parts.query))]
    for secret in filter(None, [parts.path.strip("/"), parts.query, *(token for token in tokens if len(token) >= 8)]):
        message = message.replace(secret, "…")
    return message


def host_in(target: str) -> str:
    return (urlsplit(target).hostname or "") if "://" in target else target.partition(" ")[0]


def site_address() -> str:
    return settings.FCAUDIT_PUBLIC_URL or _DEFAULT_SITE
