"""The ids of turns and calls."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
RANDOM_BITS = 54


def first_id_at(moment: datetime) -> UUID:
    """The least id that `id_at` can give at this moment."""
    milliseconds, micro = divmod(max(0, (moment - _EPOCH) // timedelta(microseconds=1)), 1000)
    return UUID(int=milliseconds << 80 | 7 << 76 | micro * 4 << 64 | 2 << 62)


def id_at(moment: datetime, position: int, unguessable: int) -> UUID:
    """A version 7 UUID. These sort by time, so a period is a range of ids.

    Within one microsecond they sort by `position`, which is under 256.
    """
    return UUID(int=first_id_at(moment).int | position << RANDOM_BITS | unguessable % 2**RANDOM_BITS)
