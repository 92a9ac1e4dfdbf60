"""Each key's requests a minute, counted across processes. A process draws a hundredth of the rate at a time."""

import threading
import time
from dataclasses import dataclass, field

from fcaudit.db import sql
from fcaudit.errors import RateLimited
from fcaudit.models import ApiKey

_DRAW = (
    "INSERT INTO fcaudit_allowance AS stored (key_id, minute, drawn) VALUES (%s, %s, %s) ON CONFLICT (key_id) DO UPDATE"
    " SET drawn = excluded.drawn + CASE WHEN stored.minute = excluded.minute THEN stored.drawn ELSE 0 END,"
    " minute = excluded.minute RETURNING drawn"
)


@dataclass
class _Share:
    # The minute, and the rate that held in it.
    period: tuple[int, int] = (0, 0)
    left: int = 0
    exhausted: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


_shares: dict[str, _Share] = {}


def admit(key: ApiKey) -> None:
    minute, second = divmod(int(time.time()), 60)
    rate = key.rate_per_minute
    share = _shares.get(key.digest) or _shares.setdefault(key.digest, _Share())
    with share.lock:
        if share.period != (minute, rate):
            share.period, share.left, share.exhausted = (minute, rate), 0, False
        if not share.left and not share.exhausted:
            wanted = max(1, rate // 100)
            with sql.atomic():
                [(drawn,)] = sql.run(_DRAW, [key.pk, minute, wanted])
            share.left, share.exhausted = max(0, min(wanted, rate - drawn + wanted)), drawn >= rate
        if not share.left:
            raise RateLimited(f"This key may make {rate:,} requests a minute.", retry_after_s=60 - second)
        share.left -= 1
