"""Single statements on PostgreSQL, prepared once for each connection and sent with one call into libpq.

A cursor takes several, and every one of them hands the interpreter lock to another thread.
"""

import secrets
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus

_MOST_PREPARED = 200
_NO_SUCH_STATEMENT = psycopg.errors.InvalidSqlStatementName


class _Prepared:
    def __init__(self, connection: psycopg.Connection, name: bytes, statement: str, parameters: int) -> None:
        self.name, self.formats = name, [PyFormat.TEXT] * parameters
        self.text = (statement % tuple(f"${number + 1}" for number in range(parameters))).encode()
        self.values = Transformer(connection.adapters)
        self.has_run = False
        _checked(connection, connection.pgconn.prepare(name, self.text))

    def run(self, connection: psycopg.Connection, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
        dumped: Any = self.values.dump_sequence(parameters, self.formats)
        result = _checked(connection, connection.pgconn.exec_prepared(self.name, dumped))
        self.values.set_pgresult(result, set_loaders=not self.has_run)
        self.has_run = True
        found = self.values.load_rows(0, result.ntuples, tuple) if result.nfields else []
        result.clear()
        return found


_prepared: WeakKeyDictionary[psycopg.Connection, dict[str, _Prepared]] = WeakKeyDictionary()


def _checked(connection: psycopg.Connection, result: Any) -> Any:
    if result.status not in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
        error = psycopg.errors.error_from_result(result)
        # A lost connection has no error code of its own.
        raise psycopg.OperationalError(str(error)) if connection.closed else error
    return result


def run(connection: psycopg.Connection, statement: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    """The connection must not be in a transaction."""
    known = _prepared.get(connection) or _prepared.setdefault(connection, {})
    if statement in known:
        try:
            return known[statement].run(connection, parameters)
        except _NO_SUCH_STATEMENT:
            # After a rollback, psycopg drops every prepared statement of the connection.
            known.clear()
    if len(known) >= _MOST_PREPARED:
        return _run_once(connection, statement, parameters)
    name = b"fcaudit_" + secrets.token_hex(8).encode()
    known[statement] = _Prepared(connection, name, statement, len(parameters))
    return known[statement].run(connection, parameters)


def _run_once(connection: psycopg.Connection, statement: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    return _Prepared(connection, b"", statement, len(parameters)).run(connection, parameters)
