"""A simulated fcaudit process: the real `Engine`, on a real asyncio loop whose clock is the world's."""

import asyncio
import logging
import selectors
from contextlib import contextmanager

from fcaudit.engine.engine import Engine
from fcaudit.engine.loop import EngineLoop
from fcaudit.engine.transactions import CommitLost
from fcaudit.errors import RequestError
from tests.simulation.handlers import Handlers
from tests.simulation.scheduler import Process, Reply
from tests.simulation.store import Store

_FOR_EVER_S = 3600
# The engine may raise these at any time. Any other exception is a bug, and fails the world.
EXPECTED = (RequestError, CommitLost)


class Server(Process):
    def __init__(self, world, name):
        super().__init__(name, skew_s=world.random.uniform(-0.5, 0.5))
        self._world, self._loop = world, _SimulatedLoop(world, self)
        self.engine = Engine(
            store=Store(world),
            delivery=_Delivery(world),
            handlers=Handlers(world),
            clock=_Clock(world),
            loop=EngineLoop(self._loop),
        )

    def start(self, coroutine):
        """From one of the world's tasks. Gives a reply, which will hold the result or an expected exception."""
        reply = Reply()

        async def answer():
            try:
                self._world.give(reply, await coroutine())
            except EXPECTED as error:
                self._world.give(reply, error)
            except Exception as error:
                self._world.fail(error)

        self.engine.loop.call(lambda: self.engine.loop.spawn(answer()))
        return reply

    def wait_for(self, coroutine):
        return self._world.wait(self.start(coroutine), _FOR_EVER_S)

    def close(self):
        # A task that starts now is outside any simulated process. It fails at its first look at the clock, and says so.
        logging.disable(logging.ERROR)
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_forever()
        logging.disable(logging.NOTSET)
        self._loop.close()


class _SimulatedLoop(asyncio.SelectorEventLoop):
    """One step of the world runs it until it would wait. So a process can crash or freeze at any `await` that waits."""

    def __init__(self, world, process):
        self._world, self._idle = world, _StopWhenIdle(self)
        super().__init__(self._idle)
        self._task = world.spawn(process, self._live)

    def time(self):
        return self._world.time

    def call_soon_threadsafe(self, callback, *arguments, context=None):
        self._world.wake(self._task)
        return self.call_soon(callback, *arguments, context=context)

    def _live(self):
        while True:
            self.run_forever()
            self._world.sleep(self._idle.next_timer_s)


class _StopWhenIdle(selectors.SelectSelector):
    def __init__(self, loop):
        super().__init__()
        self._loop, self.next_timer_s = loop, 0

    def select(self, timeout=None):
        if timeout != 0:
            self.next_timer_s = timeout or _FOR_EVER_S
            self._loop.stop()
        return []


class _Clock:
    def __init__(self, world):
        self._world, self.now = world, world.now

    def monotonic(self):
        return self._world.time

    def jitter(self, most_s):
        return self._world.random.uniform(0, most_s)


class _Delivery:
    """Simulated requests poll, so only jobs are carried."""

    def __init__(self, world):
        self._world = world

    def send(self, engine, jobs, news):
        world = self._world
        for job in jobs:
            for _ in range(0 if world.fault("message lost") else 2 if world.fault("message doubled") else 1):
                worker = world.random.choice(world.workers)
                world.spawn(worker, worker.engine.take_jobs, [job])

    def listen(self, wakeups):
        raise NotImplementedError


@contextmanager
def failing_on_logged_bugs(world):
    """The engine logs what goes wrong in the background, and leaves the call to the sweeper, which would hide a bug."""

    class Watcher(logging.Handler):
        def emit(self, record):
            if record.exc_info and not isinstance(record.exc_info[1], EXPECTED):
                world.fail(record.exc_info[1])

    logger, watcher = logging.getLogger("fcaudit.engine"), Watcher()
    logger.addHandler(watcher)
    logger.propagate = False
    # A line for every call that ends would take a good part of the run's time.
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(watcher)
        logger.propagate = True
        logging.disable(logging.NOTSET)
