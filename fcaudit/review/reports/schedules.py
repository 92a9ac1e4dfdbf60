"""Report schedules: when their periods end, saving and deleting them, and making each period's report exactly once."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone
from django.utils.translation import gettext as _

from fcaudit.audit.change import Change, commit
from fcaudit.engine.database import sql
from fcaudit.errors import NotFound
from fcaudit.models import App, Delivery, Event, Report, ReportSchedule
from fcaudit.models.notifications import Webhook
from fcaudit.registry import times
from fcaudit.review.counts import rollup
from fcaudit.review.delivery import sending
from fcaudit.review.reports import content, delivery
from fcaudit.review.reports.content import ReportedCalls

# After a long outage, the oldest missed periods share one report, so that nobody's inbox is flooded.
MOST_AT_ONCE = 24

_QUARTER = timedelta(minutes=15)

log = logging.getLogger(__name__)

# How long after a period ends its report is made. A call gets its time before it commits, and may wait 45 s for the
# database in between.
SETTLING = timedelta(minutes=1)
SETTINGS = (
    *("name", "frequency", "time_zone", "hour", "weekday", "filters"),
    *("recipients", "language", "send_empty", "enabled"),
)


@dataclass(frozen=True)
class Recurrence:
    """When a schedule's periods begin and end. Every result is in UTC, where no hour is repeated or missing."""

    frequency: str
    time_zone: str
    hour: int = 0
    weekday: int = 0

    def after(self, moment: datetime) -> datetime:
        return next(boundary for boundary in self._around(moment) if boundary > moment)

    def at_or_before(self, moment: datetime) -> datetime:
        return max(boundary for boundary in self._around(moment) if boundary <= moment)

    def last_whole_period(self, moment: datetime) -> tuple[datetime, datetime]:
        until = self.at_or_before(moment)
        return self.at_or_before(until - _QUARTER), until

    def due(
        self, covered_until: datetime, now: datetime, restarted_at: datetime | None = None
    ) -> list[tuple[datetime, datetime]]:
        """The periods that have ended since `covered_until`, oldest first, each starting where the last ended.

        None ends before `restarted_at`. A daily schedule that is made hourly at 07:30 has not missed 23 reports:
        its next one, at 08:00, covers all the time since its last.
        """
        ends: list[datetime] = []
        end = self.at_or_before(now)
        while end > max(covered_until, restarted_at or covered_until) and len(ends) < MOST_AT_ONCE:
            ends.insert(0, end)
            end = self.at_or_before(end - _QUARTER)
        return list(zip([covered_until, *ends], ends, strict=False))

    def _around(self, moment: datetime) -> Iterator[datetime]:
        """The boundaries on both sides of a moment, in order."""
        zone = ZoneInfo(self.time_zone)
        if self.frequency == "hourly":
            # Every zone is a whole number of quarters from UTC.
            start = moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
            quarters = (start + step * _QUARTER for step in range(-8, 12))
            return (quarter for quarter in quarters if quarter.astimezone(zone).minute == 0)
        days = (moment.astimezone(zone).date() + timedelta(days=step) for step in range(-8, 9))
        chosen = (day for day in days if self.frequency == "daily" or day.weekday() == self.weekday)
        # A repeated hour counts the first time. A skipped one counts as the moment that the clocks jump.
        return (datetime.combine(day, time(self.hour), zone).astimezone(UTC) for day in chosen)


def read_since(text: str, now: datetime) -> datetime:
    """An ISO time or date, in UTC unless it has an offset, or a span back from now such as 7d. Raises ValueError."""
    return times.read_time(text, now, ahead=False)


def recurrence(schedule: ReportSchedule) -> Recurrence:
    return Recurrence(schedule.frequency, schedule.time_zone, schedule.hour, schedule.weekday)


def next_end(schedule: ReportSchedule) -> datetime:
    """The end of the period that the schedule's next report covers."""
    return recurrence(schedule).after(max(schedule.covered_until, schedule.restarted_at or schedule.covered_until))


def subject(pk: int) -> str:
    """How the audit trail names this schedule."""
    return f"report schedule {pk}"


def save(schedule: ReportSchedule, webhooks: Mapping[str, Webhook] | None = None, *, by: str) -> None:
    """A new schedule starts with the period now under way. A changed one goes on from where it had got to."""

    def work(change: Change) -> None:
        change.begin()
        before: dict[str, Webhook] = {}
        if adding := schedule.pk is None:
            schedule.covered_until = recurrence(schedule).at_or_before(change.now)
        else:
            stored = _locked(change, schedule.pk)
            before = stored.webhooks
            if recurrence(stored) != recurrence(schedule) or not stored.enabled:
                ReportSchedule.objects.filter(pk=schedule.pk).update(restarted_at=change.now)
        schedule.save(update_fields=None if adding else SETTINGS)
        if webhooks is not None:
            schedule.store_webhooks(webhooks)
        sending.withdraw(Delivery.objects.filter(report__schedule=schedule), but=delivery.addresses(schedule))
        new_addresses = [channel for channel, one in schedule.webhooks.items() if one != before.get(channel)]
        _record(change, schedule, "schedule_created" if adding else "schedule_changed", new_addresses=new_addresses)

    commit(by, work)


def encrypt_old_webhooks() -> None:
    """Releases up to 0.2 kept the address in the clear, in its schedule and in each delivery."""
    for schedule in ReportSchedule.objects.filter(encrypted_webhook_url__contains="://"):
        schedule.store_webhooks({"webhook": Webhook(schedule.encrypted_webhook_url)})
    apps = App.objects.in_bulk()
    old = Delivery.objects.filter(report__isnull=False, channel="webhook", target__contains="://")
    for pk, app_id, url, error in list(old.values_list("pk", "report__app", "target", "error")):
        target = delivery.webhook_target(apps[app_id], url)
        Delivery.objects.filter(pk=pk).update(target=target, error=sending.without_secret(error, url))


def delete(schedule: ReportSchedule, *, by: str) -> None:
    """Delete a schedule. Its reports are kept."""

    def work(change: Change) -> None:
        _record(change, _locked(change, schedule.pk), "schedule_deleted")
        sending.withdraw(Delivery.objects.filter(report__schedule=schedule.pk))
        ReportSchedule.objects.filter(pk=schedule.pk).delete()

    commit(by, work)


def _locked(change: Change, pk: int) -> ReportSchedule:
    change.lock(subject(pk))
    if (schedule := ReportSchedule.objects.filter(pk=pk).first()) is None:
        raise NotFound(_("This schedule has been deleted."))
    return schedule


def _record(change: Change, schedule: ReportSchedule, kind: str, **more: list[str]) -> None:
    hosts = {"webhook": None} | {channel: one.host for channel, one in schedule.webhooks.items()}
    data = {name: getattr(schedule, name) for name in SETTINGS} | hosts | more
    change.record(schedule.app_id, kind, subject(schedule.pk), data)


def send_now(
    schedule: ReportSchedule, *, by: str, earlier_request: Callable[[Change], Event | None] | None = None
) -> Report:
    """A report of one period's length up to now, outside the sequence.

    If `earlier_request` finds that this request repeats one, that one's report is given and nothing is sent.
    """
    rollup.catch_up(10)
    now = timezone.now()
    since, until = recurrence(schedule).last_whole_period(now)
    report = _report(schedule, now - (until - since), now, scheduled=False)

    def work(change: Change) -> Report:
        if earlier_request and (event := earlier_request(change)):
            return Report.objects.get(pk=event.data["report"])
        change.begin()
        report.save()
        delivery.queue(report, schedule)
        change.record(schedule.app_id, "report_requested", subject(schedule.pk), {"report": report.pk})
        return report

    return commit(by, work)


def report_and_post() -> None:
    """Make the reports that are due, and post them to their webhooks. Their emails are another job."""
    for schedule in ReportSchedule.objects.filter(enabled=True):
        try:
            make_due(schedule)
        except Exception:
            log.exception("The report schedule %s failed, and will run again.", schedule.pk)
            sql.recover()
    delivery.post_due()


def make_due(schedule: ReportSchedule) -> None:
    if periods := recurrence(schedule).due(schedule.covered_until, timezone.now() - SETTLING, schedule.restarted_at):
        rollup.count_all()
    for since, until in periods:
        report = _report(schedule, since, until, scheduled=True)
        with sql.atomic():
            # If two schedulers run at once, only one of them gets to update this, and so to save the report.
            if not ReportSchedule.objects.filter(pk=schedule.pk, covered_until=since).update(covered_until=until):
                return
            report.save()
            if report.rejected or schedule.send_empty:
                delivery.queue(report, schedule)


def _report(schedule: ReportSchedule, since: datetime, until: datetime, *, scheduled: bool) -> Report:
    figures = content.build(
        ReportedCalls(schedule.app_id, since, until, schedule.filters), schedule.name, schedule.time_zone
    )
    columns: dict[str, Any] = {"app_id": schedule.app_id, "schedule": schedule, "name": schedule.name}
    columns |= {"since": since, "until": until, "scheduled": scheduled, "created_at": timezone.now()}
    return Report(**columns, rejected=figures["totals"]["rejected"], content=figures)
