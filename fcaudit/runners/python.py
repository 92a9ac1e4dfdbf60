"""The `python` handler type. A thread cannot be stopped, so each call borrows a process."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from multiprocessing import Pipe

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from fcaudit.checks.definition import Handler
from fcaudit.runners import attempts
from fcaudit.runners.attempts import Attempt, Outcome

_WARM = 4
_MOST_IDLE = 32
_LOAD_WITHIN_S = 120
# The worker's own kill normally comes first.
_ALARM_MARGIN_S = 0.5
_WITHHELD = ("DJANGO_SETTINGS_MODULE", "FCAUDIT_SECRET_KEY", "FCAUDIT_DATABASE_URL", "FCAUDIT_REDIS_URL")


class _Host:
    def __init__(self) -> None:
        self.pipe, far_end = Pipe()
        self.loaded = False
        command = [sys.executable, "-m", "fcaudit.runners.python_host", str(far_end.fileno())]
        with far_end:
            self.process = subprocess.Popen(
                [*command, *settings.FCAUDIT_HANDLERS],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name not in _WITHHELD},
                # Ctrl-C must not reach a running call, and a kill must reach whatever the handler started.
                start_new_session=True,
            )

    def wait_until_loaded(self, seconds: float) -> bool:
        if not self.loaded and self.pipe.poll(max(seconds, 0)):
            try:
                error = self.pipe.recv()
            except (EOFError, OSError):
                error = "A module in FCAUDIT_HANDLERS ended the process that imported it."
            if error:
                self.kill()
                raise ImproperlyConfigured(error)
            self.loaded = True
        return self.loaded

    def kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.pipe.close()


_idle: deque[_Host] = deque()


def check_modules() -> None:
    """Raise ImproperlyConfigured now, rather than fail every call later."""
    if settings.FCAUDIT_HANDLERS:
        host = _Host()
        host.wait_until_loaded(_LOAD_WITHIN_S)
        host.kill()


def warm_up() -> None:
    if settings.FCAUDIT_HANDLERS:
        _idle.extend(_Host() for _ in range(_WARM))


def shut_down() -> None:
    while _idle:
        _idle.pop().kill()


def _borrow() -> _Host:
    with suppress(IndexError):
        while (host := _idle.pop()).process.poll() is not None:
            host.kill()
        return host
    return _Host()


def _give_back(host: _Host) -> None:
    if len(_idle) < _MOST_IDLE:
        _idle.append(host)
    else:
        host.kill()


def run(handler: Handler, attempt: Attempt) -> Outcome:
    try:
        host = _borrow()
        loaded = host.wait_until_loaded(attempt.not_after - time.monotonic())
    except (ImproperlyConfigured, OSError) as error:
        return attempts.not_done(str(error))
    if not loaded or (seconds := attempt.seconds_left()) <= 0:
        _give_back(host)
        return attempts.not_done("The handler's process was not ready in time.", "timeout")
    call = {"id": attempt.id, "actor": attempt.actor, "app": attempt.app}
    try:
        host.pipe.send((seconds + _ALARM_MARGIN_S, handler.name, call, attempt.arguments))
        if not host.pipe.poll(seconds):
            host.kill()
            return attempts.in_doubt(f"No answer within {attempt.timeout_s:g} s.", "timeout")
        kind, value = host.pipe.recv()
    except (EOFError, OSError):
        host.kill()
        return attempts.in_doubt(f"The handler's process ended with code {host.process.returncode}.", "worker_lost")
    _give_back(host)
    if kind == "returned":
        return attempts.succeeded(attempts.BINARY if value is None else attempts.read_result(value))
    if kind == "missing":
        return attempts.not_done(f"No module in FCAUDIT_HANDLERS registers a handler named {handler.name!r}.")
    return attempts.refused(value) if kind == "refused" else attempts.in_doubt(value)
