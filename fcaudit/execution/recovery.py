"""Finds, in the database alone, the work that a lost message or a dead process left behind."""

import logging
from collections.abc import Iterable
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import Error
from django.utils import timezone

from fcaudit.db import sql
from fcaudit.execution import flow, order, steps
from fcaudit.execution.pool import Job

log = logging.getLogger(__name__)

_UNENDED = "FROM fcaudit_call WHERE ended_at IS NULL AND"
# A call's message normally arrives long before this.
_MESSAGE_LOST_AFTER = timedelta(seconds=0.5)


def ready_jobs() -> list[Job]:
    """Calls whose message is overdue, and retries, which have none."""
    now = timezone.now()
    found = sql.run(
        f"SELECT id, app_id, tool {_UNENDED} status = 'queued' AND handler_type <> 'app'"
        " AND due_at <= %s AND (attempts > 0 OR due_at <= %s) ORDER BY due_at",
        [now, now - _MESSAGE_LOST_AFTER],
    )
    return [Job(sql.as_uuid(call_id), app_id, tool) for call_id, app_id, tool in found]


def end_overdue() -> None:
    now = timezone.now()
    found = sql.run(
        f"SELECT id {_UNENDED} status IN ('held', 'running') AND due_at <= %s"
        f" UNION ALL SELECT id {_UNENDED} status = 'queued' AND due_at <= %s",
        [now, now - timedelta(seconds=settings.FCAUDIT_START_WITHIN_S)],
    )
    _apply_to_each((sql.as_uuid(row[0]) for row in found), steps.expire)


def advance_waiting() -> None:
    """Move the calls whose wait ended in a process that then died."""
    waiting = f"{_UNENDED} ((status = 'queued' AND due_at IS NULL) OR (status = 'held' AND sequential))"
    for (turn_id,) in sql.run(f"SELECT DISTINCT turn_id {waiting}"):
        _apply_to_each(order.unblocked_in(sql.as_uuid(turn_id)), steps.advance)
    repeats = sql.run(
        "SELECT repeat.id FROM fcaudit_call repeat JOIN fcaudit_call first ON first.id = repeat.duplicate_of_id"
        " WHERE repeat.app_id IN (SELECT id FROM fcaudit_app) AND repeat.status = 'unknown'"
        " AND first.status <> 'unknown'"
    )
    _apply_to_each((sql.as_uuid(row[0]) for row in repeats), steps.advance)


def _apply_to_each(call_ids: Iterable[UUID], action: flow.Action) -> None:
    for call_id in call_ids:
        try:
            flow.apply(call_id, "sweeper", action)
        except Error:
            raise
        except Exception:
            # One broken call must not keep the others waiting for ever.
            log.exception("A call could not be swept.", extra={"fields": {"call_id": call_id}})
