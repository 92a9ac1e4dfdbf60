"""The worker role, the same in both modes: it opens the engine's pool, and shows by a heartbeat that it is alive.

It also finds, in the database alone, what a lost message or a dead process left behind. The poll finds calls that are
ready to run. The sweeper ends those that are overdue, and moves those whose wait is over.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import Error
from django.utils import timezone

from fcaudit import __version__, engine
from fcaudit.core import lifecycle
from fcaudit.core.batch import Unanswered
from fcaudit.engine import periodic
from fcaudit.engine.database import sql
from fcaudit.engine.store import following, statements
from fcaudit.engine.worker.running import Job
from fcaudit.models import Worker as Heartbeat
from fcaudit.registry.tools import python_handlers

log = logging.getLogger(__name__)

# A call's message normally arrives long before this.
_MESSAGE_LOST_AFTER = timedelta(seconds=0.5)
_AT_ONCE = 50
_HEARTBEAT_S = 2


def sweep(loops: periodic.Periodic) -> None:
    loops.every(0.5, end_overdue)
    loops.every(3, advance_waiting)


def any_alive() -> bool:
    return Heartbeat.alive().exists()


class Worker:
    def __init__(self) -> None:
        self._engine = engine.current()
        self._id = self._engine.handlers.worker_id
        self._loops = periodic.Periodic()
        self._has_published = False

    def start(self) -> None:
        self._engine.run(self._engine.handlers.warm_up())
        self._engine.open_pool(settings.FCAUDIT_WORKER_SLOTS)
        self._loops.every(0.25, self._poll)
        self._loops.every(0.05, self._poll_for_mcp_calls)
        self._loops.every(_HEARTBEAT_S, self._beat)
        self._loops.every(_HEARTBEAT_S, self._publish_once)
        sweep(self._loops)

    def stop(self) -> None:
        """Let the running calls finish."""
        self._loops.stop()
        self._engine.run(self._engine.close_pool())
        self._engine.run(self._engine.handlers.close())
        periodic.attempt(self._sign_off)

    def _poll(self) -> None:
        self._engine.take_jobs(ready_jobs())

    def _poll_for_mcp_calls(self) -> None:
        """A call for one of this process's sessions is often delivered to another, which leaves it in the database."""
        if self._engine.handlers.holds_mcp_sessions:
            self._engine.take_jobs(_jobs(sql.run(statements.READY_MCP_CALLS, [timezone.now()])))

    def _publish_once(self) -> None:
        """Stores which apps may use each Python handler and MCP server. Tried until the database answers."""
        if not self._has_published:
            python_handlers.publish_lists()
            self._has_published = True

    def _beat(self) -> None:
        now = timezone.now()
        with sql.atomic():
            if not Heartbeat.objects.filter(id=self._id).update(seen_at=now):
                Heartbeat.objects.filter(seen_at__lt=now - timedelta(hours=1)).delete()
                Heartbeat.objects.create(id=self._id, seen_at=now, version=__version__)

    def _sign_off(self) -> None:
        with sql.atomic():
            Heartbeat.objects.filter(id=self._id).delete()


def ready_jobs() -> list[Job]:
    """Calls whose message is overdue, and retries, which have none."""
    now = timezone.now()
    return _jobs(sql.run(statements.READY_FOR_A_WORKER, [now, now - _MESSAGE_LOST_AFTER]))


def _jobs(rows: Iterable[tuple[Any, ...]]) -> list[Job]:
    return [Job(sql.as_uuid(call_id), *rest) for call_id, *rest in rows]


def end_overdue() -> None:
    now = timezone.now()
    found = sql.run(statements.OVERDUE, [now, now, now - timedelta(seconds=settings.FCAUDIT_START_WITHIN_S), now])
    for app_id, call_ids in _by_app(found).items():
        _sweep(app_id, call_ids, lifecycle.expire)


def advance_waiting() -> None:
    """Move the calls whose wait ended in a process that then died."""
    for app_id, turn_ids in _by_app(sql.run(statements.TURNS_WITH_WAITING_CALLS)).items():
        _sweep(app_id, following.unblocked_in(turn_ids), lifecycle.advance)
    for app_id, call_ids in _by_app(sql.run(statements.REPEATS_OF_SETTLED_CALLS)).items():
        _sweep(app_id, call_ids, lifecycle.advance)


def _by_app(rows: Iterable[tuple[Any, ...]]) -> dict[int, list[UUID]]:
    found = defaultdict(list)
    for app_id, row_id in rows:
        found[app_id].append(sql.as_uuid(row_id))
    return found


def _sweep(app_id: int, call_ids: list[UUID], operation: Callable[..., Any]) -> None:
    for start in range(0, len(call_ids), _AT_ONCE):
        batch = call_ids[start : start + _AT_ONCE]
        steps = [partial(operation, call_id, "sweeper") for call_id in batch]
        results = engine.current().perform_all_now(app_id, steps, judge_later=True)
        for call_id, result in zip(batch, results, strict=True):
            if isinstance(result, Error) and sql.is_outage(result):
                raise result
            if isinstance(result, Unanswered):
                engine.current().advance_soon(app_id, call_id)
            elif isinstance(result, Exception):
                # One broken call must not keep the others waiting for ever.
                log.error("A call could not be swept.", exc_info=result, extra={"fields": {"call_id": call_id}})
