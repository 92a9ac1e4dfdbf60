"""SQL helpers for the running totals, which hide the differences between SQLite and PostgreSQL."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import models

from fcaudit.engine.database import sql

FIND = "strpos" if sql.POSTGRES else "instr"
# True for a call that a model proposed, and false for a read that fetched a fact. It is not written `IS NULL`: until
# the column has statistics, PostgreSQL takes that to be rare, and reads every call in place of an index.
PROPOSED = "CASE WHEN fact_for_id IS NULL THEN 0 ELSE 1 END <> 1"
_LEAST, _GREATEST = ("least", "greatest") if sql.POSTGRES else ("min", "max")
# How a stored column and a new value combine, where they are not added.
_MERGES = {"first_seen": _LEAST, "last_seen": _GREATEST}
SEEN = ("count", "first_seen", "last_seen")


@dataclass
class Occurrences:
    count: int
    first_seen: datetime
    last_seen: datetime


def note(seen: dict[Any, Occurrences], key: Any, at: datetime) -> None:
    entry = seen.setdefault(key, Occurrences(0, at, at))
    entry.count += 1
    entry.first_seen, entry.last_seen = min(entry.first_seen, at), max(entry.last_seen, at)


def select(statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """Unlike `sql.run`, never prepared: a plan made while the tables were small would scan them once they are large."""
    with sql.connection().cursor() as cursor:
        cursor.execute(statement, _bound(parameters))
        return cursor.fetchall()


def _bound(values: Iterable[Any]) -> list[Any]:
    return list(values if sql.POSTGRES else map(sql.for_sqlite, values))


def hour(column: str) -> str:
    if sql.POSTGRES:
        return f"floor(date_part('epoch', {column}) / 3600)::bigint * 3600"
    return f"CAST(strftime('%%s', substr({column}, 1, 13) || ':00') AS integer)"


def milliseconds(start: str, end: str) -> str:
    if sql.POSTGRES:
        return f"date_part('epoch', {end} - {start}) * 1000"
    return f"(julianday({end}) - julianday({start})) * 86400000"


def add(
    model: type[models.Model], key: Sequence[str], merged: Sequence[str], new_rows: Sequence[Mapping[str, Any]]
) -> None:
    """Upsert: insert each row, or add its `merged` columns to the stored row with the same `key`.

    The ORM can only overwrite.
    """
    if not new_rows:
        return
    table, columns = model._meta.db_table, list(new_rows[0])
    statement = (
        f"INSERT INTO {table} ({_listed(columns)}) VALUES ({', '.join(['%s'] * len(columns))})"
        f" ON CONFLICT ({_listed(key)}) DO UPDATE SET {', '.join(_merge(table, column) for column in merged)}"
    )
    with sql.connection().cursor() as cursor:
        cursor.executemany(statement, [_bound(row[column] for column in columns) for row in new_rows])


def _listed(columns: Iterable[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)


def _merge(table: str, column: str) -> str:
    old, new = f'{table}."{column}"', f'excluded."{column}"'
    return f'"{column}" = ' + (f"{_MERGES[column]}({old}, {new})" if column in _MERGES else f"{old} + {new}")


def add_counts(model: type[models.Model], key: Sequence[str], counts: Mapping[tuple[Any, ...], int]) -> None:
    new_rows = [dict(zip(key, values, strict=True), count=count) for values, count in counts.items() if count]
    add(model, key, ["count"], new_rows)


class CappedValues:
    """Keeps the first `limit` different values, and maps all later ones to `overflow`.

    Otherwise a model that makes up a new name on each call would add a row for each.
    """

    def __init__(self, taken: Any, limit: int, overflow: str) -> None:
        self.taken, self.limit, self.overflow = set(taken), limit, overflow

    def admit(self, value: str) -> str:
        if len(self.taken) < self.limit:
            self.taken.add(value)
        return value if value in self.taken else self.overflow
