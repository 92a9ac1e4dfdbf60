"""A worker's pool, and one attempt at one call: commit its start, run its handler, and commit the outcome."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from uuid import UUID

from django.db import Error

from fcaudit.core import lifecycle
from fcaudit.core.calls import Call
from fcaudit.core.lifecycle import Started
from fcaudit.core.outcomes import Outcome
from fcaudit.engine.handlers.attempts import Attempt
from fcaudit.engine.tracing import spans
from fcaudit.engine.wakeups import Headway
from fcaudit.errors import Unavailable
from fcaudit.policy.jsontext import rough_size

if TYPE_CHECKING:
    from fcaudit.engine.engine import Engine

log = logging.getLogger(__name__)

_BY = "worker"
# A job that starts later than this after it arrived has had to wait for a slot.
_AT_ONCE_S = 0.05
# The handler's last moment comes this long before the call is given up as lost. That leaves room for the rounding of
# `not_after`, and for the clock of the handler's host.
_MARGIN_S = 2
# An outcome exists only in this process's memory, so it is worth holding through a database restart.
_KEEP_OUTCOME_S = 300

# An app and one of its tools.
_Lane = tuple[int, str]


class Job(NamedTuple):
    """Enough for a worker to find a slot for a call. It reads the rest when the call starts."""

    call_id: UUID
    app_id: int
    tool: str
    version_id: int

    @classmethod
    def of(cls, call: Call) -> "Job":
        return cls(call.id, call.origin.app_id, call.proposed.tool, call.proposed.tool_version_id or 0)


class FairPool:
    """Runs jobs on the engine's loop, and shares the slots so that no tool or app can take them all.

    A tool may hold no more slots than are still free, and an app no more than three times that. So one tool stops at
    half and one app at three quarters, and whoever comes next finds room.
    """

    def __init__(self, engine: "Engine", slots: int) -> None:
        self._engine = engine
        self._free = slots
        self._lanes: dict[_Lane, deque[Job]] = {}
        # For each job that waits or runs. A call that arrives twice, by message and by poll, runs once.
        self._arrived: dict[UUID, float] = {}
        self._by_lane: Counter[_Lane] = Counter()
        self._by_app: Counter[int] = Counter()
        self._running: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def submit(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.call_id not in self._arrived and not self._is_closed:
                self._arrived[job.call_id] = self._engine.clock.monotonic()
                self._lanes.setdefault((job.app_id, job.tool), deque()).append(job)
        self._fill_slots()

    async def close(self) -> None:
        """Wait for the running calls. Those not started stay queued in the database, for another worker."""
        self._is_closed = True
        self._lanes.clear()
        await asyncio.gather(*self._running)

    def _fill_slots(self) -> None:
        while lane := next(filter(self._has_room, self._lanes), None):
            # The lane goes to the back, so that lanes take turns.
            waiting = self._lanes.pop(lane)
            job = waiting.popleft()
            if waiting:
                self._lanes[lane] = waiting
            self._count(job, 1)
            task = self._engine.loop.spawn(self._work(job))
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    def _has_room(self, lane: _Lane) -> bool:
        running = self._by_lane[lane]
        return running < self._free and (running == 0 or self._by_app[lane[0]] < 3 * self._free)

    def _count(self, job: Job, slots: int) -> None:
        self._free -= slots
        self._by_lane[job.app_id, job.tool] += slots
        self._by_app[job.app_id] += slots

    async def _work(self, job: Job) -> None:
        try:
            await self._attempt(job)
        except Exception:
            log.exception("A call was left to the sweeper.", extra={"fields": {"call_id": job.call_id}})
        del self._arrived[job.call_id]
        self._count(job, -1)
        self._fill_slots()

    async def _attempt(self, job: Job) -> None:
        engine = self._engine
        # The call starts only once its handler can, so that waiting uses none of its timeout.
        async with engine.handlers.reserve_for(job) as run_handler:
            if self._is_closed or run_handler is None:
                return
            was_queued = engine.clock.monotonic() - self._arrived[job.call_id] > _AT_ONCE_S
            start = partial(lifecycle.start, job.call_id, _BY, by_app=False, was_queued=was_queued)
            started = await engine.perform(job.app_id, start)
            if not isinstance(started, Started):
                return
            outcome = await spans.run_traced(started.call, run_handler, _attempt_of(engine, started))
        await _report(engine, started, outcome)


def _attempt_of(engine: "Engine", started: Started) -> Attempt:
    call, tool, origin = started.call, started.tool, started.call.origin

    def on_late(outcome: Outcome) -> None:
        engine.loop.spawn(_report(engine, started, outcome, is_late=True))

    def on_progress(progress: float, total: float | None) -> None:
        engine.report_progress(Headway(call.turn_id, progress, total))

    body = {"call_id": str(call.id), "tool": tool.name, "arguments": started.arguments, "actor": origin.actor}
    return Attempt(
        id=str(call.id),
        app=started.app.name,
        actor=origin.actor,
        tool=tool.name,
        arguments=started.arguments,
        body=body | {"conversation": origin.conversation, "context": started.context},
        signing_secrets=started.app.signing_secrets,
        timeout_s=tool.timeout_s,
        not_after=started.state.until.timestamp() - _MARGIN_S,
        # After a write's last attempt, even a late answer is worth having, as it says whether the write happened.
        on_late=on_late if tool.is_write and call.attempts.count > tool.retries else None,
        # A fact's read is in the same turn as the call that the client waits for.
        on_progress=None if call.fact_for else on_progress,
        trace=call.trace,
    )


async def _report(engine: "Engine", started: Started, outcome: Outcome, *, is_late: bool = False) -> None:
    call, give_up = started.call, engine.clock.monotonic() + _KEEP_OUTCOME_S
    report = partial(lifecycle.report, call.id, call.attempts.count, outcome, started.arguments, _BY)
    # Most often nothing has happened to the call since it started.
    last_seen = None if is_late else call
    size = rough_size(outcome.mcp_reply or outcome.result)
    while True:
        try:
            await engine.perform(call.origin.app_id, report, size=size, last_seen=last_seen)
            return
        except (Error, Unavailable):
            if engine.clock.monotonic() > give_up:
                raise
            last_seen = None
            await asyncio.sleep(0.5)
