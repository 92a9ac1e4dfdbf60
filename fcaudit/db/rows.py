"""Model instances to and from rows."""

import json
from collections.abc import Callable, Sequence
from datetime import UTC
from functools import cache
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.db import models
from django.db.models.base import ModelState

from fcaudit.db import sql, sqlite
from fcaudit.models.fields import JsonText, to_json

Row = TypeVar("Row", bound=models.Model)

_NOT_IN_SQLITE = (models.UUIDField, models.DateTimeField)


class Statement(NamedTuple):
    text: str
    parameters: Sequence[Any]


class Table:
    """All that reading and writing one model needs, worked out once."""

    def __init__(self, model: type[models.Model]) -> None:
        fields = model._meta.concrete_fields
        self.model = model
        self.name = model._meta.db_table
        self.columns = [field.attname for field in fields]
        self.selected = ", ".join(f'{self.name}."{column}"' for column in self.columns)
        self.inserted = [field.attname for field in fields if not isinstance(field, models.BigAutoField)]
        self.json = {field.attname for field in fields if isinstance(field, JsonText)}
        self.adapted = [field.attname for field in fields if isinstance(_kind(field), _NOT_IN_SQLITE)]
        self.readers = [(field.attname, reader) for field in fields if (reader := _reader(field))]
        self.defaults = {field.attname: field.get_default() for field in fields if not callable(field.default)}
        self.factories = [(field.attname, field.default) for field in fields if _has_factory(field)]
        self.defaults |= {field.attname: field.get_default() for field in fields if not field.has_default()}

    def instance(self, values: dict[str, Any]) -> Any:
        # As unpickling does. Model.__init__ would send two signals and set each field through its descriptor.
        row = self.model.__new__(self.model)
        row.__dict__ = values
        row._state = ModelState()
        row._state.adding, row._state.db = False, "default"
        return row

    def load(self, stored: Sequence[Any]) -> Any:
        values = dict(zip(self.columns, stored, strict=True))
        for column, read in self.readers:
            if values[column] is not None:
                values[column] = read(values[column])
        return self.instance(values)

    def stored(self, values: dict[str, Any], columns: Sequence[str]) -> dict[str, Any]:
        """The columns that are not null, with JSON as text."""
        return {
            column: to_json(value) if column in self.json else value
            for column in columns
            if (value := values[column]) is not None
        }


def _has_factory(field: Any) -> bool:
    return field.has_default() and callable(field.default)


def _kind(field: Any) -> Any:
    return field.target_field if field.is_relation else field


def _reader(field: Any) -> Callable[[Any], Any] | None:
    kind = _kind(field)
    if isinstance(kind, JsonText):
        return json.loads
    if not sql.POSTGRES and isinstance(kind, models.UUIDField):
        return UUID
    if not sql.POSTGRES and isinstance(kind, models.DateTimeField):
        return lambda moment: moment.replace(tzinfo=UTC)
    return None


table: Callable[[type[models.Model]], Table] = cache(Table)
_records = json.JSONEncoder(separators=(",", ":"), default=str).encode


def new(model: type[Row], /, **columns: Any) -> Row:
    """An unsaved row. Give references by id, as `app_id`."""
    layout = table(model)
    return layout.instance({**layout.defaults, **{name: make() for name, make in layout.factories}, **columns})


def copy(row: Row) -> Row:
    return table(type(row)).instance(dict(row.__dict__))


def select(model: type[Row], condition: str, *parameters: Any) -> list[Row]:
    layout = table(model)
    found = sql.quick(f"SELECT {layout.selected} FROM {layout.name} WHERE {condition}", parameters)
    return [layout.load(stored) for stored in found]


def select_pairs(first: type[Row], second: type[models.Model], join: str, *parameters: Any) -> list[tuple[Row, Any]]:
    """`join` is all that follows ON."""
    left, right = table(first), table(second)
    statement = f"SELECT {left.selected}, {right.selected} FROM {left.name} JOIN {right.name} ON {join}"
    split = len(left.columns)
    return [(left.load(stored[:split]), right.load(stored[split:])) for stored in sql.quick(statement, parameters)]


@cache
def _insert_text(layout: Table) -> str:
    columns = ", ".join(f'"{column}"' for column in layout.inserted)
    if sql.POSTGRES:
        source = f"SELECT {columns} FROM json_populate_recordset(NULL::{layout.name}, %s::json)"
    else:
        source = f"VALUES ({', '.join(['%s'] * len(layout.inserted))})"
    return f"INSERT INTO {layout.name} ({columns}) {source}"


def insertion(new_rows: Sequence[models.Model], suffix: str = "") -> Statement:
    """One statement for any number of rows of one model. On SQLite its parameters are a list for each row."""
    layout = table(type(new_rows[0]))
    records = [layout.stored(row.__dict__, layout.inserted) for row in new_rows]
    if sql.POSTGRES:
        return Statement(_insert_text(layout) + suffix, [_records(records)])
    for record in records:
        record.update({column: sql.for_sqlite(record[column]) for column in layout.adapted if column in record})
    lists = [list(map(record.get, layout.inserted)) for record in records]
    return Statement(_insert_text(layout) + suffix, lists)


def insert(new_rows: Sequence[models.Model], suffix: str = "") -> None:
    statement = insertion(new_rows, suffix)
    if sql.POSTGRES:
        sql.run(*statement)
    else:
        with sql.connection().cursor() as cursor:
            cursor.executemany(*statement)


def update(row: models.Model, columns: Sequence[str]) -> Statement:
    layout = table(type(row))
    values = layout.stored(row.__dict__, columns)
    assignments = ", ".join(f'"{column}" = %s' for column in columns)
    return Statement(f"UPDATE {layout.name} SET {assignments} WHERE id = %s", [*map(values.get, columns), row.pk])


def write(statements: Sequence[Statement], tables: Sequence[Sequence[models.Model]]) -> None:
    """Insert each table's new rows and run the statements, all or none."""
    if sql.POSTGRES:
        # One statement is atomic by itself, which saves the round trips of BEGIN and COMMIT.
        steps = [*statements, *map(insertion, tables)]
        text = ", ".join(f"step{index} AS ({step.text})" for index, step in enumerate(steps))
        sql.quick(f"WITH {text} SELECT", [value for step in steps for value in step.parameters])
        return
    batches = [*map(insertion, tables), *((text, [list(map(sql.for_sqlite, values))]) for text, values in statements)]
    database = sql.connection()
    if database.in_atomic_block:
        with database.cursor() as cursor:
            for batch in batches:
                cursor.executemany(*batch)
    else:
        with database.wrap_database_errors:
            sqlite.write(batches)
