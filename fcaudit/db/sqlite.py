"""Single statements and small commits on SQLite, through two connections that all threads share.

A connection for each thread would find its page cache emptied by every other thread's write.
"""

import os
import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any
from uuid import UUID

from django.db import connections

# SQLite makes a waiting writer sleep and poll. Threads that queue here instead take over at once.
one_writer = threading.RLock()
_one_reader = threading.Lock()

# A statement, and its parameters for each time that it runs.
Batch = tuple[str, Sequence[Sequence[Any]]]


def for_sqlite(value: Any) -> Any:
    """As Django stores it."""
    if type(value) is UUID:
        return value.hex
    if type(value) is datetime:
        return value.astimezone(UTC).isoformat(" ")[:-6]
    return value


@cache
def _connection(role: str, process: int) -> sqlite3.Connection:
    database: Any = connections["default"]
    connection = database.get_new_connection(database.get_connection_params())
    connection.isolation_level = None
    _open.append(connection)
    return connection


_open: list[sqlite3.Connection] = []


def close() -> None:
    _connection.cache_clear()
    while _open:
        _open.pop().close()


def read(statement: str, parameters: Iterable[Any]) -> list[tuple[Any, ...]]:
    values = list(map(for_sqlite, parameters))
    with _one_reader:
        return _connection("reader", os.getpid()).execute(statement.replace("%s", "?"), values).fetchall()


@dataclass(eq=False)
class _Write:
    batches: Sequence[Batch]
    done: bool = False
    error: Exception | None = None


_waiting: deque[_Write] = deque()


def write(batches: Sequence[Batch]) -> None:
    """Commit these together. Whoever gets the lock commits all that is waiting, with one flush to disk."""
    mine = _Write(batches)
    _waiting.append(mine)
    with one_writer:
        if not mine.done:
            _commit([_waiting.popleft() for _ in range(len(_waiting))])
    if mine.error:
        raise mine.error


def _commit(writes: list[_Write]) -> None:
    error = None
    try:
        with _connection("writer", os.getpid()) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for statement, parameters in (batch for one in writes for batch in one.batches):
                connection.executemany(statement.replace("%s", "?"), parameters)
    except Exception as raised:
        error = raised
    if len(writes) > 1 and error and not isinstance(error, sqlite3.OperationalError):
        # One of them lost a race, which must not fail the others.
        for one in writes:
            _commit([one])
    else:
        for one in writes:
            one.done, one.error = True, error
