"""Builds a deployment's engine from the settings: which store, which delivery, and the real handlers."""

import threading
from collections import deque
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID

from django.conf import settings

from fcaudit.core.calls import Call, Ready, Running
from fcaudit.core.needs import Need, ResolvedOwnership
from fcaudit.core.traces import TraceContext
from fcaudit.engine import catalog, progress, resolvers
from fcaudit.engine.database import sql, threads
from fcaudit.engine.engine import Clock, Engine
from fcaudit.engine.handlers.attempts import Run
from fcaudit.engine.handlers.by_type import HandlerRunner
from fcaudit.engine.loop import EngineLoop
from fcaudit.engine.periodic import Periodic
from fcaudit.engine.store import following
from fcaudit.engine.store.stores import PostgresStore, SqliteStore, SqlStore
from fcaudit.engine.wakeups import Headway, Wakeups
from fcaudit.engine.worker.running import Job
from fcaudit.policy.definition import Handler

# How soon a waiting request notices a change if the message about it was lost.
_POLL_S = 0.5
# The same, for a call that may be running in the process that holds its MCP session.
_MCP_POLL_S = 0.05
# If a server reports progress faster than Redis takes it, the oldest reports are dropped.
_MOST_UNSENT_PROGRESS = 1000
_MOST_HANDLERS_CACHED = 10_000


def new_engine() -> Engine:
    return Engine(
        store=_new_store(),
        delivery=RedisDelivery() if settings.FCAUDIT_REDIS_URL else LocalDelivery(),
        handlers=RegisteredHandlers(),
        clock=Clock(),
        loop=EngineLoop(),
    )


def _new_store() -> SqlStore:
    if not sql.POSTGRES:
        return SqliteStore()
    # With one or two connections for the whole process, none can be set aside for the loop.
    return PostgresStore() if settings.FCAUDIT_ASYNC_CONNECTIONS else SqlStore()


class LocalDelivery:
    """Without Redis, the process that records a call also runs it, unless another holds its MCP session."""

    def __init__(self) -> None:
        self._progress_writer = progress.ProgressWriter()

    def send(self, engine: Engine, jobs: Sequence[Job], news: Sequence[Call]) -> None:
        engine.take_jobs(jobs)
        engine.wakeups.pass_on(news)

    def send_progress(self, engine: Engine, headway: Headway) -> None:
        if engine.wakeups.is_watched(headway.turn_id):
            engine.wakeups.pass_on_progress(headway)
        else:
            engine.loop.call(self._progress_writer.add, engine, headway)

    def listen(self, wakeups: Wakeups) -> None:
        """Another process, such as the admin's, may still change a call. Only polling finds that."""
        Periodic().every(_POLL_S, _poll_for_progress_and_news, wakeups)
        Periodic().every(_MCP_POLL_S, _poll_for_mcp_news, wakeups)


class RedisDelivery:
    """Jobs go to Celery, and news to a Redis channel. One thread sends them, so that nobody waits for Redis."""

    def __init__(self) -> None:
        from fcaudit.engine import broker

        self._broker = broker
        self._sender = ThreadPoolExecutor(1, thread_name_prefix="outbox")
        self._lock = threading.Lock()
        self._jobs: list[Job] = []
        self._turn_ids: set[UUID] = set()
        self._progress: deque[Headway] = deque(maxlen=_MOST_UNSENT_PROGRESS)

    def send(self, engine: Engine, jobs: Sequence[Job], news: Sequence[Call]) -> None:
        with self._lock:
            was_empty = not (self._jobs or self._turn_ids or self._progress)
            self._jobs += jobs
            self._turn_ids.update(call.turn_id for call in news)
        if was_empty:
            self._sender.submit(self._send_all)

    def send_progress(self, engine: Engine, headway: Headway) -> None:
        with self._lock:
            was_empty = not (self._jobs or self._turn_ids or self._progress)
            self._progress.append(headway)
        if was_empty:
            self._sender.submit(self._send_all)

    def listen(self, wakeups: Wakeups) -> None:
        Periodic().every(_POLL_S, _poll_for_news, wakeups)
        self._broker.subscribe(wakeups.wake, wakeups.pass_on_progress)

    def _send_all(self) -> None:
        with self._lock:
            jobs, turn_ids, reports = self._jobs, self._turn_ids, list(self._progress)
            self._jobs, self._turn_ids = [], set()
            self._progress.clear()
        if reports:
            self._broker.publish_progress(reports)
        if jobs:
            self._broker.send_jobs([(job.call_id.hex, *job[1:]) for job in jobs])
        if turn_ids:
            self._broker.publish(turn_ids)


def _poll_for_progress_and_news(wakeups: Wakeups) -> None:
    if turn_ids := wakeups.turns_hearing_progress():
        for headway in progress.latest(turn_ids):
            wakeups.pass_on_progress(headway)
    _poll_for_news(wakeups)


def _poll_for_news(wakeups: Wakeups) -> None:
    _wake_if_changed(wakeups, wakeups.awaited_calls())


def _poll_for_mcp_news(wakeups: Wakeups) -> None:
    """Without Redis, no message says that another process has run such a call."""
    under_way = (call for call in wakeups.awaited_calls() if isinstance(call.state, Ready | Running))
    _wake_if_changed(wakeups, [call for call in under_way if call.proposed.handler_type == "mcp"])


def _wake_if_changed(wakeups: Wakeups, awaited: list[Call]) -> None:
    if awaited:
        wakeups.wake_those_awaiting({call.id for call in following.with_news(awaited)})


class RegisteredHandlers(HandlerRunner):
    """The tools and resolvers that apps have registered. Only the engine's loop uses this."""

    def __init__(self) -> None:
        super().__init__()
        self._resolvers = resolvers.Resolvers(self)
        # For each version of a tool, its handler and its app's name.
        self._handlers: dict[int, tuple[Handler, str]] = {}

    @asynccontextmanager
    async def reserve_for(self, job: Job) -> AsyncIterator[Run | None]:
        async with self.reserve(*await self._handler_of(job), job) as run:
            yield run

    async def resolve(
        self, app_id: int, questions: Sequence[ResolvedOwnership], trace: TraceContext | None
    ) -> dict[Need[Any], Any]:
        return await self._resolvers.ask(app_id, questions, trace)

    async def _handler_of(self, job: Job) -> tuple[Handler, str]:
        if found := self._handlers.get(job.version_id):
            return found
        if len(self._handlers) >= _MOST_HANDLERS_CACHED:
            self._handlers.clear()
        found = self._handlers[job.version_id] = await threads.run(_look_up, job)
        return found


def _look_up(job: Job) -> tuple[Handler, str]:
    return catalog.definition(job.app_id, job.version_id).handler, catalog.last_known(job.app_id).name
