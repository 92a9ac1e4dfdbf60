"""Sends reports, at least once to each address."""

import logging
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.urls import reverse
from django.utils import timezone

from fcaudit.audit.change import Change, commit
from fcaudit.checks.definition import parse_handler
from fcaudit.checks.jsontext import printable
from fcaudit.db import sql
from fcaudit.models import Delivery, Report, ReportSchedule
from fcaudit.review import csvrows
from fcaudit.review.reports import rendering
from fcaudit.review.reports.selection import Selection
from fcaudit.runners import by_type, loop
from fcaudit.runners.attempts import Attempt

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 12
_FIRST_PAUSE = timedelta(seconds=30)
# If the sender dies, another may try after this long.
_LEASE = timedelta(minutes=10)
_WEBHOOK_TIMEOUT_S = 15
# Encoded, it stays under the 10 MB that many mail servers take.
_LARGEST_ATTACHMENT = 7_000_000
_NO_MAIL_SERVER = "No mail server is set (FCAUDIT_EMAIL_URL), so the report is only kept for download."


class _NotDelivered(Exception):
    pass


def csv_lines(report: Report) -> Iterator[str]:
    return csvrows.lines(Selection(report.app_id, report.since, report.until, report.content["filters"]).calls())


def file_name(report: Report, extension: str) -> str:
    return f"rejected-calls-{report.until:%Y-%m-%dT%H%M}Z.{extension}"


def document(report: Report) -> dict[str, Any]:
    """The figures, and where the stored report is."""
    urls = {"report_url": reverse("admin:report", args=[report.pk])}
    return {"id": report.pk, **report.content, **urls, "csv_url": reverse("admin:report_file", args=[report.pk, "csv"])}


def queue(report: Report, schedule: ReportSchedule) -> None:
    targets = [("email", address) for address in schedule.recipients]
    targets += [("webhook", schedule.webhook_url)] if schedule.webhook_url else []
    state = {"report": report, "status": "pending", "due_at": report.created_at}
    Delivery.objects.bulk_create(Delivery(channel=way, target=to, message_id=uuid4(), **state) for way, to in targets)


def try_again(report: Report, *, by: str) -> None:
    def work(change: Change) -> None:
        change.begin()
        unsent = Delivery.objects.filter(report=report).exclude(status="sent").exclude(status="pending", error="")
        if count := unsent.update(status="pending", error="", due_at=change.now):
            change.record(report.app_id, "report_resent", f"report {report.pk}", {"deliveries": count})

    commit(by, work)


def send_due() -> None:
    due = Delivery.objects.filter(due_at__lte=timezone.now()).order_by("due_at", "pk")
    for delivery in list(due.select_related("report__app")[:100]):
        attempts = delivery.attempts + 1
        row = Delivery.objects.filter(pk=delivery.pk)
        with sql.atomic():
            mine = row.filter(due_at=delivery.due_at).update(attempts=attempts, due_at=timezone.now() + _LEASE)
        if mine:
            outcome = _attempt(delivery, attempts)
            with sql.atomic():
                row.update(**outcome)


def _attempt(delivery: Delivery, attempts: int) -> dict[str, Any]:
    if delivery.channel == "email" and not settings.FCAUDIT_EMAIL_URL:
        return {"status": "kept", "error": _NO_MAIL_SERVER, "due_at": None, "attempts": delivery.attempts}
    try:
        (_email if delivery.channel == "email" else _post)(delivery)
    except Exception as error:
        cause = printable(str(error) if isinstance(error, _NotDelivered) else f"{type(error).__name__}: {error}", 300)
        log.warning("Report %s was not delivered by %s: %s", delivery.report.pk, delivery.channel, cause)
        if attempts >= MOST_ATTEMPTS:
            return {"status": "failed", "error": cause, "due_at": None}
        return {"error": cause, "due_at": timezone.now() + _FIRST_PAUSE * 2 ** (attempts - 1)}
    return {"status": "sent", "error": "", "due_at": None, "sent_at": timezone.now()}


def _email(delivery: Delivery) -> None:
    report = delivery.report
    rows, size = [], 0
    for line in csv_lines(report):
        if (size := size + len(line.encode())) > _LARGEST_ATTACHMENT:
            break
        rows.append(line)
    content, cut_at = document(report), len(rows) - 1 if size > _LARGEST_ATTACHMENT else None
    headers = {"Message-ID": f"<{delivery.message_id}@fcaudit>", "Auto-Submitted": "auto-generated"}
    body = rendering.text(content, cut_at=cut_at)
    message = EmailMultiAlternatives(rendering.subject(content), body, to=[delivery.target], headers=headers)
    message.attach_alternative(rendering.html(content, cut_at=cut_at), "text/html")
    message.attach(file_name(report, "csv"), "".join(rows), "text/csv")
    sql.release()
    message.send()


def _post(delivery: Delivery) -> None:
    report = delivery.report
    attempt = Attempt(
        id=str(delivery.message_id),
        app=report.app.name,
        actor=None,
        tool="report",
        arguments={},
        body={
            "type": "report",
            "timestamp": report.created_at.isoformat(),
            "data": rendering.with_links(document(report)),
        },
        signing_secret=report.app.signing_secret,
        timeout_s=_WEBHOOK_TIMEOUT_S,
        not_after=time.time() + _WEBHOOK_TIMEOUT_S,
    )
    sql.release()
    outcome = loop.wait_for(by_type.run(parse_handler({"type": "http", "url": delivery.target}), attempt))
    if outcome.status == "refused":
        raise _NotDelivered(f"The receiver refused it, with 400, 404 or 422. {outcome.message}")
    if outcome.status != "succeeded":
        raise _NotDelivered(outcome.message.replace("handler", "receiver"))
