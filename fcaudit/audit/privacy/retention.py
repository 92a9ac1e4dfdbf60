"""Erases the turns and calls that are older than their app keeps them."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.utils import timezone

from fcaudit.audit import proofs
from fcaudit.audit.change import commit
from fcaudit.audit.privacy.emptying import Tally, erase_turns, flush_log
from fcaudit.core.ids import first_id_at
from fcaudit.models import UNENDED, App, RetentionMark, Status, Turn

_BY = "retention"
_TURNS_BETWEEN_MARKS = 2000
# Whoever settles an unknown call needs to see what it was.
_SPARED = (*UNENDED, Status.UNKNOWN)


def apply(now: datetime | None = None) -> None:
    now = now or timezone.now()
    longest = (now - datetime.fromtimestamp(0, UTC)).days
    apps = App.objects.filter(retention_days__range=(1, longest)).values_list("pk", "retention_days")
    if sum(_apply_to(app_id, days, now - timedelta(days=days)) for app_id, days in apps):
        flush_log()


def look_again_from(app_id: int, moment: datetime) -> None:
    """A replay records turns with old dates, which retention may already have passed. This sends it back to them."""
    before = UUID(int=first_id_at(moment).int - 1)
    RetentionMark.objects.filter(app=app_id, reached__gt=before).update(reached=before)


def _apply_to(app_id: int, days: int, before: datetime) -> int:
    mark = RetentionMark.objects.get_or_create(app_id=app_id, defaults={"reached": UUID(int=0)})[0]
    why, end, total = {"retention_days": days}, first_id_at(before), Tally()
    # If the period has been lengthened, some of the turns that waited are no longer due.
    due = [turn for turn in mark.waiting_turns if UUID(turn) < end]
    total.waiting = sorted(set(mark.waiting_turns) - set(due))
    while True:
        found = Turn.objects.filter(app=app_id, id__gt=mark.reached, id__lt=end).order_by("id")
        page = list(found.values_list("id", flat=True)[:_TURNS_BETWEEN_MARKS])
        total.add(erase_turns([*due, *page], spare=_SPARED, why=why, by=_BY))
        more = len(page) == _TURNS_BETWEEN_MARKS
        # If a replay has moved the mark back meanwhile, it stays there for the next run.
        unmoved = RetentionMark.objects.filter(app=app_id, reached=mark.reached)
        mark.reached, due = page[-1] if more else max(end, mark.reached), []
        if not (unmoved.update(reached=mark.reached, waiting_turns=total.waiting) and more):
            break
    if total.turns:
        data = why | {"before": proofs.time_text(before), "turns": total.turns, "calls": total.calls}
        commit(_BY, lambda change: change.record(app_id, "retention_applied", "retention", data))
    return total.turns
