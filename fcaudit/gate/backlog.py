"""Turns an app away while too many of its calls wait for a worker. Other apps are not affected."""

import time

from django.conf import settings

from fcaudit.db import sql
from fcaudit.errors import Unavailable
from fcaudit.models import App

_COUNT_EVERY_S = 1

_counted: dict[int, tuple[float, int]] = {}


def refuse_if_full(app: App) -> None:
    limit, now = settings.FCAUDIT_MAX_BACKLOG, time.monotonic()
    valid_until, count = _counted.get(app.pk, (0, 0))
    if now > valid_until:
        _counted[app.pk] = (now + _COUNT_EVERY_S, count)
        ready = (
            "SELECT 1 FROM fcaudit_call WHERE ended_at IS NULL AND status = 'queued' AND due_at IS NOT NULL"
            " AND app_id + 0 = %s AND handler_type <> 'app' LIMIT %s"
        )
        [(count,)] = sql.run(f"SELECT count(*) FROM ({ready}) AS ready", [app.pk, limit])
        _counted[app.pk] = (now + _COUNT_EVERY_S, count)
    if count >= limit:
        raise Unavailable(
            f"{limit:,} of this app's calls are waiting for a worker.", code="overloaded", retry_after_s=2
        )
