"""Reads the durations and times that people type, such as `90d` and `2027-06-30`."""

import re
from datetime import UTC, datetime, timedelta

_DURATION = re.compile(r"(\d+(?:\.\d+)?) *([smhdw])", re.IGNORECASE)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_duration(text: str) -> timedelta:
    """Such as 30m, 12h or 7d. Only 0 needs no unit. Raises ValueError."""
    if text.strip() == "0":
        return timedelta(0)
    if not (duration := _DURATION.fullmatch(text.strip())):
        raise ValueError(text)
    try:
        return timedelta(**{_UNITS[duration[2].lower()]: float(duration[1])})
    except OverflowError as error:
        raise ValueError(text) from error


def read_time(text: str, now: datetime, *, ahead: bool) -> datetime:
    """An ISO time or date, in UTC unless it has an offset, or a duration ahead of now or back. Raises ValueError."""
    try:
        if _DURATION.fullmatch(text.strip()):
            return now + read_duration(text) if ahead else now - read_duration(text)
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError as error:
        raise ValueError(text) from error


def in_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
