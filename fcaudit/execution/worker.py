"""The worker role, the same in both modes: a pool, a poll for lost work, a sweeper and a heartbeat."""

from datetime import timedelta
from uuid import uuid4

from django.conf import settings
from django.utils import timezone

from fcaudit.db import sql
from fcaudit.execution import bus, periodic, recovery
from fcaudit.execution.pool import FairPool
from fcaudit.execution.running import run_call
from fcaudit.models import Worker as Heartbeat
from fcaudit.runners import python

_HEARTBEAT_S = 2
_SILENT_AFTER = timedelta(seconds=5 * _HEARTBEAT_S)


def sweep(loops: periodic.Periodic) -> None:
    loops.every(0.5, recovery.end_overdue)
    loops.every(3, recovery.advance_waiting)


def any_alive() -> bool:
    return Heartbeat.objects.filter(seen_at__gt=timezone.now() - _SILENT_AFTER).exists()


class Worker:
    def __init__(self) -> None:
        self._id = uuid4()
        self._pool = FairPool(settings.FCAUDIT_WORKER_SLOTS, run_call)
        self._loops = periodic.Periodic()

    def start(self) -> None:
        python.warm_up()
        bus.local_worker = self._pool.submit
        self._loops.every(0.25, self._poll)
        self._loops.every(_HEARTBEAT_S, self._beat)
        sweep(self._loops)

    def stop(self) -> None:
        """Let the running calls finish."""
        bus.local_worker = None
        self._loops.stop()
        self._pool.close()
        python.shut_down()
        periodic.attempt(self._sign_off)

    def _poll(self) -> None:
        for job in recovery.ready_jobs():
            self._pool.submit(job)

    def _beat(self) -> None:
        now = timezone.now()
        with sql.atomic():
            if not Heartbeat.objects.filter(id=self._id).update(seen_at=now):
                Heartbeat.objects.filter(seen_at__lt=now - timedelta(hours=1)).delete()
                Heartbeat.objects.create(id=self._id, seen_at=now)

    def _sign_off(self) -> None:
        with sql.atomic():
            Heartbeat.objects.filter(id=self._id).delete()
