"""Shares a worker's slots so that no tool or app can take them all."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from uuid import UUID

from fcaudit.models import Call

log = logging.getLogger(__name__)


class Job(NamedTuple):
    call_id: UUID
    app_id: int
    tool: str
    # The row, where this process has just written it.
    call: Call | None = None


Lane = tuple[int, str]


class FairPool:
    """A tool may hold no more slots than are still free, and an app no more than three times that.

    So one tool stops at half and one app at three quarters, and whoever comes next finds room.
    """

    def __init__(self, slots: int, run: Callable[[Job], None]) -> None:
        self._run = run
        self._free = slots
        self._threads = ThreadPoolExecutor(slots, thread_name_prefix="call")
        self._lock = threading.Lock()
        self._lanes: dict[Lane, deque[Job]] = {}
        self._known: set[UUID] = set()
        self._by_lane: Counter[Lane] = Counter()
        self._by_app: Counter[int] = Counter()
        self._closed = False

    def submit(self, job: Job) -> None:
        with self._lock:
            if job.call_id not in self._known and not self._closed:
                self._known.add(job.call_id)
                lane = (job.app_id, job.tool)
                # A backlog holds ids alone, however large its arguments are.
                self._lanes.setdefault(lane, deque()).append(job if self._has_room(lane) else job._replace(call=None))
                self._fill()

    def close(self) -> None:
        """Wait for the running calls. Those not started stay queued in the database, for another worker."""
        with self._lock:
            self._closed = True
            self._lanes.clear()
        self._threads.shutdown()

    def _has_room(self, lane: Lane) -> bool:
        running = self._by_lane[lane]
        return running < self._free and (running == 0 or self._by_app[lane[0]] < 3 * self._free)

    def _fill(self) -> None:
        while lane := next(filter(self._has_room, self._lanes), None):
            waiting = self._lanes.pop(lane)
            job = waiting.popleft()
            if waiting:
                self._lanes[lane] = waiting
            self._count(job, 1)
            self._threads.submit(self._work, job)

    def _count(self, job: Job, slots: int) -> None:
        self._free -= slots
        self._by_lane[job.app_id, job.tool] += slots
        self._by_app[job.app_id] += slots

    def _work(self, job: Job) -> None:
        try:
            self._run(job)
        except Exception:
            log.exception("A call was left to the sweeper.", extra={"fields": {"call_id": job.call_id}})
        with self._lock:
            self._known.remove(job.call_id)
            self._count(job, -1)
            self._fill()
