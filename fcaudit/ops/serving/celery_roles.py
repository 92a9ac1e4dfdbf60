"""What makes a Celery worker an fcaudit worker, and Celery beat its scheduler. Importing this module sets both up.

A task only hands call ids to the `Worker` of the process that it runs in, which keeps the deadlines. So each process
that runs tasks has one: every child of the prefork pool, or the main process with the solo or the threads pool.
"""

import gc
import logging
import logging.handlers
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import redis
from celery import bootsteps, signals
from celery.concurrency import prefork, solo, thread
from celery.utils.nodenames import gethostname, node_format
from celery.worker import state
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError

from fcaudit.admin import pages
from fcaudit.engine import broker
from fcaudit.engine.database import sql
from fcaudit.engine.handlers import python
from fcaudit.engine.handlers.mcp import servers
from fcaudit.engine.periodic import Periodic
from fcaudit.engine.tracing import spans
from fcaudit.engine.worker import worker
from fcaudit.management import base
from fcaudit.ops.logs import JsonFormatter
from fcaudit.ops.serving import processes, redis_check, worker_monitor
from fcaudit.ops.serving.tasks import app

log = logging.getLogger(__name__)

# Alerts and reports link to the admin's pages. Load them now, and not in each process and thread that sends one.
pages.load()

_STALLED_AFTER_S = 5
_HEARTBEAT_FILE_EVERY_S = 5

# Closing this stops whatever runs in this process, the latest first.
_running = ExitStack()


def run_worker() -> None:
    """As `celery worker --pool solo`, but with our signals: a second Ctrl-C must not abandon the running calls."""
    processes.on_stop(lambda: setattr(state, "should_stop", 0))
    controller = app.WorkController(pool_cls="solo", without_mingle=True, without_gossip=True, without_heartbeat=True)
    controller.start()
    if controller.exitcode:
        sys.exit(1)


def run_scheduler() -> None:
    with _running:
        try:
            app.Beat(quiet=True, redirect_stdouts=False).run()
        finally:
            processes.on_stop(lambda: None)


def check_installation(**_: Any) -> None:
    """For Celery's own commands: the checks that `fcaudit serve` makes before it starts."""
    try:
        if not settings.FCAUDIT_REDIS_URL:
            raise ImproperlyConfigured("Celery needs FCAUDIT_REDIS_URL. Without Redis, `fcaudit serve` runs the calls.")
        if outage := redis_check.outage():
            log.warning(outage)
        with base.Command().database():
            python.check_modules()
            servers.configured()
    except (ImproperlyConfigured, CommandError) as error:
        sys.exit(f"fcaudit: {error}")
    processes.prepare_to_fork()


@signals.setup_logging.connect
def _keep_json_logs(loglevel: int, logfile: str | None, **_: Any) -> None:
    """Because this receiver exists, Celery leaves logging alone. Its own format would print exceptions' text."""
    logging.getLogger("celery").setLevel(loglevel)
    if logfile:
        handler = logging.handlers.WatchedFileHandler(node_format(logfile, gethostname()))
        handler.setFormatter(JsonFormatter())
        logging.getLogger().addHandler(handler)


def _start_worker(**_: Any) -> None:
    gc.freeze()
    _running.callback(spans.stop)
    _start_loops()
    calls = worker.Worker()
    calls.start()
    _running.callback(calls.stop)
    broker.warn_if_unreachable()


def _stop_worker(**_: Any) -> None:
    """Waits for the running calls."""
    _running.close()


@signals.beat_init.connect
def _start_scheduler(**_: Any) -> None:
    """These are not Celery tasks, because they must go on when Redis or every worker is down."""
    loops = _start_loops()
    worker.sweep(loops)
    worker_monitor.keep(loops)


def _start_loops() -> Periodic:
    loops = Periodic()
    _running.callback(loops.stop)
    if settings.FCAUDIT_HEARTBEAT_FILE:
        loops.every(_HEARTBEAT_FILE_EVERY_S, touch_heartbeat_file)
    return loops


def touch_heartbeat_file() -> None:
    """A health check for roles that have no port: the file stays fresh while the process can reach its database."""
    sql.run("SELECT 1")
    Path(settings.FCAUDIT_HEARTBEAT_FILE).touch()


class RunCalls(bootsteps.StartStopStep):
    """Starts before the worker connects to Redis, so that calls run by polling if Redis is down."""

    # Both of these fork, which must happen before this process has threads.
    requires = ("celery.worker.components:Pool", "celery.worker.components:Beat")

    def include_if(self, controller: Any) -> bool:
        if issubclass(controller.pool_cls, prefork.TaskPool):
            signals.worker_process_init.connect(_start_worker)
            signals.worker_process_shutdown.connect(_stop_worker)
            return False
        if not issubclass(controller.pool_cls, solo.TaskPool | thread.TaskPool):
            sys.exit("fcaudit: --pool must be prefork, threads or solo.")
        return True

    def start(self, controller: Any) -> None:
        _start_worker()

    def stop(self, controller: Any) -> None:
        _stop_worker()


class ReconnectIfStalled(bootsteps.StartStopStep):
    """After Redis restarts, a consumer can stay connected and take nothing. A connection error makes it reconnect."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None
    _oldest_message: object = None

    def start(self, consumer: Any) -> None:
        log.info("Redis answers. The worker takes calls from Celery.")
        self._oldest_message = None
        self._timer = consumer.timer.call_repeatedly(_STALLED_AFTER_S, self._check)

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    shutdown = stop

    def _check(self) -> None:
        before, self._oldest_message = self._oldest_message, broker.client().lindex(broker.QUEUE, -1)
        if before is not None and before == self._oldest_message:
            log.warning("The worker had stopped taking messages, and reconnects.")
            raise redis.ConnectionError("stalled")


app.steps["worker"].add(RunCalls)
app.steps["consumer"].add(ReconnectIfStalled)
