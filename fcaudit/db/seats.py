"""Keeps half of the PostgreSQL pool at hand for single statements, the connection last used first.

The pool lends its connections in rotation, so each statement would meet the server process whose caches are coldest.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.conf import settings
from psycopg import Connection
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool

from fcaudit.db import postgres

# The free seats. A seat is filled from the pool when it is first used.
_free: list[Connection | None] = [None] * (settings.FCAUDIT_DATABASE_CONNECTIONS // 2)


def run(pool: ConnectionPool, statement: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    try:
        seated, connection = True, _free.pop()
    except IndexError:
        seated, connection = False, None
    try:
        if connection is None:
            pool.open()
            connection = pool.getconn()
        return postgres.run(connection, statement, parameters)
    finally:
        if connection and not (seated and connection.pgconn.transaction_status == TransactionStatus.IDLE):
            pool.putconn(connection)
            connection = None
        if seated:
            _free.append(connection)


def vacate(pool: ConnectionPool) -> None:
    """Give the idle connections back, for the pool to check or close."""
    taken = []
    with suppress(IndexError):
        while True:
            taken.append(_free.pop())
    _free.extend([None] * len(taken))
    for connection in filter(None, taken):
        pool.putconn(connection)
