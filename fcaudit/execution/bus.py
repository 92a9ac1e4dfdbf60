"""The seam between the two modes: how ids reach workers, and how waiting requests hear of progress.

Both are hints. If one is lost, polling the database finds the same thing a little later.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import UUID

from django.conf import settings

from fcaudit.execution.pool import Job
from fcaudit.models import Call

if settings.FCAUDIT_REDIS_URL:
    from fcaudit.execution import broker

# Set while this process is a worker.
local_worker: Callable[[Job], None] | None = None

_watchers: dict[str, set[threading.Event]] = defaultdict(set)
_lock = threading.Lock()


def dispatch(call: Call) -> None:
    job = Job(call.id, call.app_id, call.tool)
    if settings.FCAUDIT_REDIS_URL:
        broker.send(job)
    elif local_worker:
        local_worker(job)


def wake(turn_id: UUID) -> None:
    if settings.FCAUDIT_REDIS_URL:
        broker.publish(turn_id.hex)
    else:
        _wake_here(turn_id.hex)


def _wake_here(turn: str) -> None:
    with _lock:
        for signal in _watchers.get(turn, ()):
            signal.set()


@contextmanager
def watching(turn_id: UUID) -> Iterator[threading.Event]:
    """An event that is set whenever the turn may have moved."""
    signal, turn = threading.Event(), turn_id.hex
    with _lock:
        if settings.FCAUDIT_REDIS_URL:
            broker.listen(_wake_here)
        _watchers[turn].add(signal)
    try:
        yield signal
    finally:
        with _lock:
            _watchers[turn].remove(signal)
            if not _watchers[turn]:
                del _watchers[turn]
