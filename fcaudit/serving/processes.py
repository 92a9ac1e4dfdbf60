"""Child processes that do not outlive their parent."""

import logging
import multiprocessing
import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait

from django.db import connections

from fcaudit.db import sql

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def prepare_to_fork() -> None:
    """A child must not share its parent's connections."""
    connections.close_all()
    if sql.POSTGRES:
        sql.connection().close_pool()
    # Each thread may hold a socket and the database's files, which passes the usual limit of 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536) if hard > 0 else 10_240), hard))


def die_with_parent() -> None:
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="orphan-watch", daemon=True).start()


def on_stop(action: Callable[[], object]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: action())


def _child(role: Callable[[], None]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    die_with_parent()
    role()


def supervise(essential: Callable[[], None], others: dict[str, Callable[[], None]]) -> int:
    """Run each role in a process until told to stop, or `essential` ends. One of the `others` is started again."""
    stopping = threading.Event()
    on_stop(stopping.set)

    def launch(role: Callable[[], None]) -> multiprocessing.process.BaseProcess:
        process = multiprocessing.get_context("fork").Process(target=_child, args=[role])
        process.start()
        return process

    main, running = launch(essential), {name: launch(role) for name, role in others.items()}
    while not stopping.is_set() and not wait([main.sentinel], 0.2):
        for name, process in running.items():
            if not process.is_alive() and not stopping.wait(1):
                log.error("The %s ended with code %s, and is started again.", name, process.exitcode)
                running[name] = launch(others[name])
    for process in (main, *running.values()):
        process.terminate()
    for process in (main, *running.values()):
        process.join()
    return 0 if stopping.is_set() else 1
