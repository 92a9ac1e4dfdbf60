"""The spans of time in which counts are kept, and the periods that pages offer."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Q
from django.utils import timezone

HOUR, DAY, EVER = 3600, 86400, 0
_FAR_FUTURE = 2**40


def containing(hour: int) -> tuple[tuple[int, int], ...]:
    """The span and start of each bucket that holds this hour."""
    return (HOUR, hour), (DAY, hour - hour % DAY), (EVER, 0)


def hour_of(moment: datetime) -> int:
    return int(moment.timestamp()) // HOUR * HOUR


def covering(since: datetime | None, until: datetime | None) -> Q:
    """The fewest buckets that make up a period, widened to whole hours."""
    if since is None and until is None:
        return Q(span=EVER, start=0)
    first = hour_of(since) if since else 0
    end = math.ceil(until.timestamp() / HOUR) * HOUR if until else _FAR_FUTURE * DAY
    first_day, end_day = math.ceil(first / DAY) * DAY, end - end % DAY
    if first_day >= end_day:
        return Q(span=HOUR, start__gte=first, start__lt=end)
    found = Q(span=DAY, start__gte=first_day, start__lt=end_day)
    for low, high in ((first, first_day), (end_day, end)):
        if low < high:
            found |= Q(span=HOUR, start__gte=low, start__lt=high)
    return found


def moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


@dataclass(frozen=True)
class Period:
    """`length` buckets of `span` seconds, of which the last is still filling."""

    key: str
    label: str
    span: int
    length: int
    end: int

    @property
    def starts(self) -> range:
        return range(self.end - self.length * self.span, self.end, self.span)

    @property
    def since(self) -> datetime:
        return moment(self.starts[0])

    @property
    def buckets(self) -> Q:
        return Q(span=self.span, start__gte=self.starts[0], start__lt=self.end)

    @property
    def buckets_before(self) -> Q:
        return Q(span=self.span, start__gte=2 * self.starts[0] - self.end, start__lt=self.starts[0])


PERIODS = {
    "24h": ("24 hours", HOUR, 24),
    "7d": ("7 days", DAY, 7),
    "30d": ("30 days", DAY, 30),
    "90d": ("90 days", DAY, 90),
}


def period(key: str) -> Period:
    label, span, length = PERIODS[key]
    return Period(key, label, span, length, (int(timezone.now().timestamp()) // span + 1) * span)
