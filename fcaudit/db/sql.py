"""Statements on Django's connection, in the same words for both engines."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from uuid import UUID

import psycopg
from django.conf import settings
from django.db import Error, IntegrityError, connections, transaction

from fcaudit.db import postgres, seats, sqlite
from fcaudit.db.sqlite import for_sqlite
from fcaudit.models.fields import to_json

POSTGRES = settings.DATABASES["default"]["ENGINE"] == "django.db.backends.postgresql"

_one_writer: AbstractContextManager[Any] = nullcontext() if POSTGRES else sqlite.one_writer
_thread = threading.local()


def connection() -> Any:
    """This thread's connection, without the cost of Django's context-local lookup."""
    try:
        return _thread.connection
    except AttributeError:
        _thread.connection = connections["default"]
        return _thread.connection


def run(statement: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    database = connection()
    if POSTGRES:
        if database.connection is None:
            database.ensure_connection()
        # Django's own cursor binds on the client, so its statements are never prepared.
        with database.wrap_database_errors:
            cursor = database.make_cursor(psycopg.Cursor(database.connection))
        cursor.execute(statement, parameters)
        return cursor.cursor.fetchall() if cursor.cursor.pgresult.nfields else []
    with database.cursor() as cursor:
        cursor.execute(statement, list(map(for_sqlite, parameters)))
        return cursor.fetchall()


def quick(statement: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """`run` for the statements of every call. On SQLite it only reads. The SQL must imply each parameter's type."""
    database = connection()
    if database.in_atomic_block:
        return run(statement, parameters)
    with database.wrap_database_errors:
        if not POSTGRES:
            return sqlite.read(statement, parameters)
        if database.connection is not None:
            return postgres.run(database.connection, statement, parameters)
        return seats.run(database.pool, statement, parameters)


def among(column: str, values: Iterable[str]) -> tuple[str, Any]:
    """A test that a text column is one of `values`, and its one parameter."""
    listed = list(values)
    if len(listed) == 1:
        # The usual case. For a list, PostgreSQL plans the statement again each time.
        return f"{column} = %s", listed[0]
    if POSTGRES:
        return f"{column} = ANY(%s)", listed
    return f"{column} IN (SELECT value FROM json_each(%s))", to_json(listed)


@contextmanager
def atomic() -> Iterator[None]:
    with _one_writer, transaction.atomic():
        yield


def lock(*names: str) -> None:
    """Hold these names until the transaction ends. On SQLite a transaction already excludes all others."""
    if POSTGRES and names:
        numbers = sorted({int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in names})
        run("SELECT pg_advisory_xact_lock(number) FROM unnest(%s::bigint[]) AS number", [numbers])


def is_race(error: Error) -> bool:
    """Whether another transaction got there first, so that trying again from the start will see its work."""
    cause = error.__cause__
    if POSTGRES:
        return isinstance(cause, psycopg.errors.UniqueViolation | psycopg.errors.DeadlockDetected)
    unique = (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)
    return isinstance(error, IntegrityError) and getattr(cause, "sqlite_errorcode", None) in unique


def release() -> None:
    """Give the connection back to the pool before a long wait."""
    database = connection()
    if POSTGRES and database.connection is not None and not database.in_atomic_block:
        database.close()


def recover() -> None:
    """After a lost connection, drop the others that the same restart broke."""
    with suppress(Error, psycopg.Error):
        release()
        if POSTGRES:
            seats.vacate(connection().pool)
            connection().pool.check()


def close_all() -> None:
    connections.close_all()
    sqlite.close()
    if POSTGRES:
        seats.vacate(connection().pool)
        connection().close_pool()


def as_uuid(stored: UUID | str) -> UUID:
    return stored if isinstance(stored, UUID) else UUID(stored)
