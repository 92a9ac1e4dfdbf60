"""Statements on Django's connection, in the same words for both databases."""

import atexit
import hashlib
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.conf import settings
from django.db import Error, IntegrityError, InterfaceError, OperationalError, connections, transaction

from fcaudit.models.fields import to_json

POSTGRES = settings.DATABASES["default"]["ENGINE"] == "django.db.backends.postgresql"

# Loading it would be a fifth of a command's time on SQLite.
if POSTGRES or TYPE_CHECKING:
    import psycopg

    from fcaudit.engine.database.postgres import numbered

    # Django's loader parses each time in Python, a third of sealing's cost. psycopg's gives the same UTC times, in C.
    _TIME_LOADER = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)

# SQLite makes a waiting writer sleep and poll. Threads that queue here instead take over at once.
_one_writer: AbstractContextManager[Any] = nullcontext() if POSTGRES else threading.RLock()
# A transaction may wait longer than a single statement may. If its process freezes, it is ended and its locks go.
_TRANSACTION_LIMITS = (
    "SELECT set_config('lock_timeout', '60s', true), set_config('idle_in_transaction_session_timeout', %s, true)"
)
_thread = threading.local()


def connection() -> Any:
    """This thread's connection, without the cost of Django's context-local lookup."""
    try:
        return _thread.connection
    except AttributeError:
        _thread.connection = connections["default"]
        return _thread.connection


def separate_connection() -> "psycopg.Connection[Any]":
    """To PostgreSQL, outside the pool. It leaves nothing in its session, and the caller closes it."""
    parameters = connection().get_connection_params() | {"autocommit": True, "prepare_threshold": None}
    with connection().wrap_database_errors:
        return psycopg.connect(**parameters)


def run(statement: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """On the driver's own cursor. Django's rewrites a statement each time, and never prepares one on PostgreSQL."""
    database = _usable_connection()
    with database.wrap_database_errors:
        if not POSTGRES:
            return database.connection.execute(
                with_question_marks(statement), [*map(for_sqlite, parameters)]
            ).fetchall()
        cursor = psycopg.RawCursor(database.connection)
        if _TIME_LOADER:
            cursor.adapters.register_loader("timestamptz", _TIME_LOADER)
        cursor.execute(numbered(statement, len(parameters)), parameters)
        return [] if cursor.rownumber is None else cursor.fetchall()


def change(statement: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Runs one statement that writes. It is atomic by itself, which saves a transaction's three round trips."""
    with _one_writer:
        return run(statement, parameters)


def run_for_each(statement: str, rows: Iterable[Iterable[Any]]) -> None:
    """On SQLite: runs the statement once for each row of parameters."""
    database = _usable_connection()
    with database.wrap_database_errors:
        database.connection.executemany(with_question_marks(statement), [[*map(for_sqlite, row)] for row in rows])


def _usable_connection() -> Any:
    database = connection()
    database.ensure_connection()
    return database


@lru_cache(maxsize=1024)
def with_question_marks(statement: str) -> str:
    """SQLite's spelling of a parameter."""
    return re.sub("%[s%]", lambda found: "?" if found[0] == "%s" else "%", statement)


def for_sqlite(value: Any) -> Any:
    """As Django stores it."""
    if type(value) is UUID:
        return value.hex
    if type(value) is datetime:
        return value.astimezone(UTC).isoformat(" ")[:-6]
    return value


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
def atomic(idle_s: int = 30) -> Iterator[None]:
    """`idle_s` is how long the process may pause between two statements. 0 is no limit."""
    outermost = not connection().in_atomic_block
    with _one_writer, transaction.atomic():
        if POSTGRES and outermost:
            run(_TRANSACTION_LIMITS, [f"{idle_s}s"])
        yield


def lock(*names: str) -> None:
    """Hold these names until the transaction ends. On SQLite a transaction already excludes all others."""
    if POSTGRES and names:
        numbers = sorted({int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in names})
        run("SELECT pg_advisory_xact_lock(number) FROM unnest(%s::bigint[]) AS number", [numbers])


def is_race(error: Error) -> bool:
    """Whether another transaction got there first, so that trying again from the start will see its work."""
    cause = error.__cause__
    # `statements.EXPECT_DOUBTS` and `EXPECT_OWNED` lose their race by storing a null there.
    if POSTGRES and isinstance(cause, psycopg.errors.NotNullViolation):
        return cause.diag.table_name == "fcaudit_runmark"
    if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_CONSTRAINT_NOTNULL:
        return "fcaudit_runmark" in str(cause)
    if POSTGRES:
        return isinstance(cause, psycopg.errors.UniqueViolation | psycopg.errors.DeadlockDetected)
    unique = (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)
    return isinstance(error, IntegrityError) and getattr(cause, "sqlite_errorcode", None) in unique


def is_outage(error: Exception) -> bool:
    """Whether the database itself failed, so that any other statement would have failed too."""
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    if not POSTGRES:
        return True
    refused = psycopg.errors.DeadlockDetected | psycopg.errors.LockNotAvailable | psycopg.errors.ProgramLimitExceeded
    return not isinstance(error.__cause__, refused)


def release() -> None:
    """Give the connection back to the pool before a long wait."""
    database = connection()
    if POSTGRES and database.connection is not None and not database.in_atomic_block:
        database.close()


def recover() -> None:
    """After a lost connection, drop the others that the same restart broke."""
    if POSTGRES:
        with suppress(Error, psycopg.Error):
            release()
            connection().pool.check()


def close_all() -> None:
    connections.close_all()
    if POSTGRES:
        connection().close_pool()


def close_at_exit() -> None:
    """From Python 3.13, a pool left to the interpreter's shutdown waits five seconds for each of its threads."""
    if POSTGRES:
        # Not `close_pool`, after which a thread that is still at work would open another.
        atexit.register(lambda: connection().pool.close())


def as_uuid(stored: UUID | str) -> UUID:
    return stored if isinstance(stored, UUID) else UUID(stored)


def aware(stored: datetime) -> datetime:
    """SQLite stores a time without its zone."""
    return stored if stored.tzinfo else stored.replace(tzinfo=UTC)
