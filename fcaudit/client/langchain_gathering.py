"""`create_agent` starts each call of a response as a task of its own. Here they meet again, to make one turn."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fcaudit.client.langchain_tools import Asked, Reply
from fcaudit.client.values import GateError, Json


def _promise() -> Future[Any]:
    """One that a waiter who is cancelled cannot cancel for the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass
class Group:
    """The calls of one response that have come so far, each under its place among those `expected`."""

    key: bytes
    expected: list[Json]
    asked: dict[int, Asked] = field(default_factory=dict)
    full: Future[None] = field(default_factory=_promise)
    replies: Future[dict[int, Reply]] = field(default_factory=_promise)

    def place_for(self, call: Json) -> int:
        """By its id, since other middleware may have edited the rest. Ids may repeat, so an equal call comes first."""
        free = [(place, one) for place, one in enumerate(self.expected) if place not in self.asked]
        fitting = [place for place, one in free if one == call] or [p for p, one in free if one["id"] == call["id"]]
        return fitting[0] if fitting else len(self.expected) + len(self.asked)


class Gathering:
    """Threads and event loops may share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[bytes, Group] = {}

    def join(self, key: bytes, expected: list[Json], asked: Asked) -> tuple[Group, int, bool]:
        """The call's group, its place there, and whether it came first, and so must lead."""
        with self._lock:
            group = self._open.setdefault(key, Group(key, expected))
            place = group.place_for(asked.call)
            group.asked[place] = asked
            if len(group.asked) >= len(group.expected):
                del self._open[key]
                group.full.set_result(None)
            return group, place, len(group.asked) == 1

    def close(self, group: Group) -> None:
        """A call that comes later starts a new group."""
        with self._lock:
            if self._open.get(group.key) is group:
                del self._open[group.key]

    @contextmanager
    def leading(self, group: Group) -> Iterator[None]:
        """However the leader ends, the others do not wait for ever."""
        try:
            yield
        except BaseException as error:
            self.close(group)
            if not group.replies.done():
                interrupted = GateError("The turn was interrupted.", "interrupted")
                group.replies.set_exception(error if isinstance(error, Exception) else interrupted)
            raise
