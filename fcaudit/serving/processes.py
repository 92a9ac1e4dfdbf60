"""Child processes that do not outlive their parent."""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess as Child

from fcaudit.db import sql

log = logging.getLogger(__name__)

# Closing the terminal stops the server, unless it runs under nohup. Granian and Celery would restart on that signal.
STOPS_ON_HANGUP = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
_STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if STOPS_ON_HANGUP else [])]


def prepare_to_fork() -> None:
    """A child must not share its parent's connections."""
    sql.close_all()
    # A call makes many short-lived objects and few cycles, so the default of 700 collects far too often.
    gc.set_threshold(20_000)
    # Each thread may hold a socket and the database's files, which passes the usual limit of 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536) if hard > 0 else 10_240), hard))


def die_with_parent() -> None:
    # Not the present parent: the one that forked this process may be dead already.
    parent = multiprocessing.parent_process()

    def watch() -> None:
        while parent and os.getppid() == parent.pid:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="orphan-watch", daemon=True).start()


def on_stop(action: Callable[[], object]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: action())


def end_all(children: Sequence[Child]) -> None:
    """Ask again until each has ended: one that is still starting can miss the signal."""
    while living := [child for child in children if child.is_alive()]:
        for child in living:
            child.terminate()
        living[0].join(0.5)


def _child(role: Callable[[], None]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    die_with_parent()
    role()


def _launch(role: Callable[[], None]) -> Child:
    process = multiprocessing.get_context("fork").Process(target=_child, args=[role])
    process.start()
    return process


def supervise(essential: Callable[[], None], others: dict[str, Callable[[], None]]) -> int:
    """Run each role in a process until told to stop, or `essential` ends. One of the `others` is started again."""
    stopping = threading.Event()
    on_stop(stopping.set)
    main, running = _launch(essential), {name: _launch(role) for name, role in others.items()}
    while not stopping.is_set() and not wait([main.sentinel], 0.2):
        for name, process in running.items():
            if not process.is_alive() and not stopping.wait(1):
                log.error("The %s ended with code %s, and is started again.", name, process.exitcode)
                running[name] = _launch(others[name])
    asked = stopping.is_set()
    end_all([main, *running.values()])
    return 0 if asked else 1
