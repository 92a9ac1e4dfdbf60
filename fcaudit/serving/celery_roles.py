"""The worker and scheduler roles with Redis: a Celery worker, and Celery beat."""

import gc
import logging
import os
from typing import Any

import redis
from celery import bootsteps, signals
from celery.apps.worker import Worker
from celery.worker import state

from fcaudit.execution import broker, worker
from fcaudit.execution.periodic import Periodic
from fcaudit.serving import heartbeat, processes
from fcaudit.tasks import app

log = logging.getLogger(__name__)

_STALLED_AFTER_S = 5

# Django's logging settings hold. Celery sets up its own unless something listens here.
signals.setup_logging.connect(lambda **_: None, weak=False)


class StallWatch(bootsteps.StartStopStep):
    """After Redis restarts, a consumer can stay up and take nothing. Raising its own error makes it reconnect."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    timer: Any = None

    def start(self, consumer: Any) -> None:
        self.oldest: object = None
        self.timer = consumer.timer.call_repeatedly(_STALLED_AFTER_S, self.check)

    def stop(self, consumer: Any) -> None:
        if self.timer:
            self.timer.cancel()

    shutdown = stop

    def check(self) -> None:
        before, self.oldest = self.oldest, broker.client().lindex(broker.QUEUE, -1)
        if before is not None and before == self.oldest:
            log.warning("The worker had stopped taking messages, and reconnects.")
            raise redis.ConnectionError("stalled")


class Consumer(Worker):
    def install_platform_tweaks(self, worker: Any) -> None:
        """In place of Celery's signal handlers, which print plain text, restart on SIGHUP and fail on Ctrl-C."""
        processes.on_stop(lambda: setattr(state, "should_stop", 0))


def run_worker() -> None:
    # Django's system checks would load the whole admin into a process that serves no page.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    app.steps["consumer"].add(StallWatch)
    calls, loops = worker.Worker(), Periodic()
    consumer = Consumer(
        app=app,
        pool="solo",
        concurrency=1,
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    gc.freeze()
    calls.start()
    heartbeat.keep(loops)
    try:
        consumer.start()
    finally:
        processes.on_stop(lambda: None)
        calls.stop()
        loops.stop()


def run_scheduler() -> None:
    # Not a Celery task: it must go on when Redis or every worker is down.
    sweeper = Periodic()
    worker.sweep(sweeper)
    heartbeat.keep(sweeper)
    try:
        app.Beat(quiet=True, redirect_stdouts=False, max_interval=1).run()
    finally:
        processes.on_stop(lambda: None)
        sweeper.stop()
