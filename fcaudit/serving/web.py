"""The web role, on Granian. Without Redis, each web process is also a worker and a scheduler."""

import gc
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, cast

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from granian import _signals
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from granian.server import MPServer

from fcaudit.execution.periodic import Periodic
from fcaudit.execution.worker import Worker
from fcaudit.gate import progress
from fcaudit.gate.request import LONGEST_WAIT_S
from fcaudit.jobs import JOBS
from fcaudit.serving import processes
from fcaudit.serving.wsgi import create_application


def resolve(bind: str) -> tuple[str, int]:
    """The address to listen on, which must be free: Granian would share it with another server in silence."""
    host, colon, port = bind.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 65_536):
        raise ImproperlyConfigured(f"--bind takes HOST:PORT, such as 127.0.0.1:8000, not {bind!r}.")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", int(port), type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise ImproperlyConfigured(f"Cannot listen on {bind}: {error}. Choose another with --bind.") from None
    return str(address[0]), int(port)


class _Server(MPServer):
    def signal_handler_reload(self, *arguments: Any, **options: Any) -> None:
        if processes.STOPS_ON_HANGUP:
            self.signal_handler_interrupt()

    def shutdown(self, exit_code: int = 0) -> None:
        processes.end_all(cast(Any, self.wrks))
        # Ctrl-C reaches the children too, and one that ends before we ask it to has not failed.
        if self.interrupt_signal:
            self.interrupt_children.clear()
        super().shutdown(exit_code)


def _start_process(*arguments: Any) -> None:
    """Runs in each of Granian's processes, around its own loop."""
    processes.die_with_parent()
    roles, stopping = ExitStack(), threading.Lock()

    def stop_roles() -> None:
        # A second caller waits, so that it cannot end the process while calls are finishing.
        with stopping:
            roles.close()

    _watch_for_stop(stop_roles)
    if not settings.FCAUDIT_REDIS_URL:
        worker, scheduler = Worker(), Periodic()
        worker.start()
        roles.callback(worker.stop)
        roles.callback(scheduler.stop)
        for job in JOBS.values():
            scheduler.every(job.every_s, job.run)
    try:
        MPServer._spawn_wsgi_worker(*arguments)
    finally:
        processes.on_stop(lambda: None)
        stop_roles()


def _watch_for_stop(stop_roles: Callable[[], None]) -> None:
    told_to_stop = threading.Event()

    def take_signals(interrupt_handler: Any, reload_handler: Any = None) -> None:
        def stop() -> None:
            # Granian's handler must run once: called again and again, it blocks with the interpreter's lock held.
            processes.on_stop(lambda: None)
            told_to_stop.set()
            interrupt_handler(signal.SIGTERM, None)

        processes.on_stop(stop)

    def drop_stalled_clients() -> None:
        # Granian would wait for ever for a body that never comes. No request that works takes this long.
        told_to_stop.wait()
        time.sleep(LONGEST_WAIT_S + 5)
        stop_roles()
        os._exit(0)

    _signals.set_main_signals = take_signals
    progress.close_when(told_to_stop.wait)
    threading.Thread(target=drop_stalled_clients, name="stop-deadline", daemon=True).start()


def serve(host: str, port: int) -> None:
    application = create_application()
    processes.prepare_to_fork()
    multiprocessing.set_start_method("fork", force=True)
    # What is loaded by now is shared with the children, for as long as the collector leaves it untouched.
    gc.freeze()
    _Server(
        "fcaudit",
        address=host,
        port=port,
        interface=Interfaces.WSGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=settings.FCAUDIT_WEB_PROCESSES,
        blocking_threads=settings.FCAUDIT_WEB_THREADS,
        backlog=4096,
        backpressure=8192,
        respawn_failed_workers=True,
        # Its errors go to our JSON log.
        log_level=LogLevels.error,
        log_dictconfig={"loggers": {"_granian": {"propagate": True}}},
    ).serve(_start_process, lambda: application, wrap_loader=False)
