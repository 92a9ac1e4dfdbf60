"""Runs a named statement for many rows at once, on either database."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from fcaudit.db import sql

Row = Mapping[str, Any]

_for_postgres = json.JSONEncoder(separators=(",", ":"), default=str).encode
_for_sqlite = json.JSONEncoder(separators=(",", ":"), default=sql.for_sqlite).encode


@dataclass(frozen=True, eq=False)
class Statement:
    """In `text`, `{given}` stands for a table of the rows that it is given. Its columns have PostgreSQL's types."""

    given: Mapping[str, str]
    text: str


def read(statement: Statement, rows: Sequence[Row]) -> list[tuple[Any, ...]]:
    """The given table also has the column `place`, which is a row's index in `rows`."""
    numbered = [{**row, "place": place} for place, row in enumerate(rows)]
    return sql.run(_reading(statement), [(_for_postgres if sql.POSTGRES else _for_sqlite)(numbered)])


def write(writes: Mapping[Statement, Sequence[Row]]) -> None:
    """All or none."""
    if sql.POSTGRES:
        # One statement is atomic by itself. It needs no BEGIN or COMMIT, so a process that freezes holds no lock.
        sql.run(_writing_together(tuple(writes)), list(map(_for_postgres, writes.values())))
        return
    with sql.atomic(), sql.connection().cursor() as cursor:
        for statement, rows in writes.items():
            values = [[sql.for_sqlite(row.get(column)) for column in statement.given] for row in rows]
            cursor.executemany(_writing_one_row(statement), values)


@cache
def _reading(statement: Statement) -> str:
    given = {"place": "integer", **statement.given}
    if sql.POSTGRES:
        return statement.text.format(given=_recordset(given))
    columns = ", ".join(f"json_extract(value, '$.{name}') AS \"{name}\"" for name in given)
    return statement.text.format(given=f"(SELECT {columns} FROM json_each(%s)) AS given")


@cache
def _writing_together(statements: tuple[Statement, ...]) -> str:
    steps = (one.text.format(given=_recordset({"place": "integer", **one.given})) for one in statements)
    return "WITH " + ", ".join(f"step{number} AS ({step})" for number, step in enumerate(steps)) + " SELECT"


@cache
def _writing_one_row(statement: Statement) -> str:
    columns = ", ".join(f'%s AS "{name}"' for name in statement.given)
    return statement.text.format(given=f"(SELECT {columns}) AS given")


def _recordset(columns: Mapping[str, str]) -> str:
    typed = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
    # The planner expects 100 rows, and for so many it would scan a young table and keep that plan as the table grows.
    # Every row passes this test, but it makes the planner expect one.
    few = "coalesce(place, 0) BETWEEN 0 AND 2147483647"
    return f"(SELECT * FROM json_to_recordset(%s::json) AS sent ({typed}) WHERE {few}) AS given"
