"""The seam between the two modes: how ids reach workers, and how waiting requests hear of progress.

Both are hints. If one is lost, polling the database finds the same thing a little later.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from uuid import UUID

from django.conf import settings

from fcaudit.db import rows
from fcaudit.execution.pool import Job
from fcaudit.models import Call

if settings.FCAUDIT_REDIS_URL:
    from fcaudit.execution import broker

# Set while this process is a worker.
local_worker: Callable[[Job], None] | None = None

News = SimpleQueue[Call | None]

_watchers: dict[str, set[News]] = defaultdict(set)
_lock = threading.Lock()


def dispatch(call: Call) -> None:
    job = Job(call.id, call.app_id, call.tool)
    if settings.FCAUDIT_REDIS_URL:
        broker.send(job)
    elif local_worker:
        local_worker(job._replace(call=rows.copy(call)))


def wake(call: Call) -> None:
    if settings.FCAUDIT_REDIS_URL:
        broker.publish(call.turn_id.hex)
    else:
        _wake_here(call.turn_id.hex, call)


def _wake_here(turn: str, call: Call | None = None) -> None:
    with _lock:
        for news in _watchers.get(turn, ()):
            news.put(call)


@contextmanager
def watching(turn_id: UUID) -> Iterator[News]:
    """A queue that gets an item whenever a call of the turn moves: the call, if that happened in this process."""
    news: News = SimpleQueue()
    turn = turn_id.hex
    with _lock:
        if settings.FCAUDIT_REDIS_URL:
            broker.listen(_wake_here)
        _watchers[turn].add(news)
    try:
        yield news
    finally:
        with _lock:
            _watchers[turn].remove(news)
            if not _watchers[turn]:
                del _watchers[turn]
