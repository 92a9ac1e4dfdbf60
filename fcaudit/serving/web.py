"""The web role, on Granian. Without Redis, each web process is also a worker and a scheduler."""

import gc
import multiprocessing
import signal
import socket
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.server import MPServer

from fcaudit.execution.periodic import Periodic
from fcaudit.execution.worker import Worker
from fcaudit.gate import progress
from fcaudit.jobs import JOBS
from fcaudit.serving import processes
from fcaudit.serving.wsgi import Application, create_application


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


def _start_process(*arguments: Any) -> None:
    """Runs in each of Granian's processes, around its own loop."""
    processes.die_with_parent()
    worker, scheduler = Worker(), Periodic()
    embedded = not settings.FCAUDIT_REDIS_URL
    if embedded:
        worker.start()
        for job in JOBS.values():
            scheduler.every(job.every_s, job.run)
    try:
        MPServer._spawn_wsgi_worker(*arguments)
    finally:
        processes.on_stop(lambda: None)
        if embedded:
            scheduler.stop()
            worker.stop()


def _release_waiters_on_stop(application: Application) -> Application:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    progress.close_when(lambda: reader.recv(1))
    return application


def serve(host: str, port: int) -> None:
    application = create_application()
    processes.prepare_to_fork()
    multiprocessing.set_start_method("fork", force=True)
    # What is loaded by now is shared with the children, for as long as the collector leaves it untouched.
    gc.freeze()
    Granian(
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
        log_enabled=False,
    ).serve(_start_process, lambda: _release_waiters_on_stop(application), wrap_loader=False)
