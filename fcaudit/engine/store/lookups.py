"""One row's lookup by a coroutine, outside any batch. It needs no trip to a thread, which costs more than the query."""

from functools import cache
from typing import TYPE_CHECKING, Any

from fcaudit import engine
from fcaudit.engine.store.bulk import Query, Row, Statement

if TYPE_CHECKING:
    from fcaudit.engine.engine import Reader
    from fcaudit.engine.store.stores import BlockingSession


async def find(statement: Statement, given: Row) -> tuple[Any, ...] | None:
    """The row that the statement finds, if any. Its first column must be `given.place`, which is left out here."""
    return await engine.current().read(None, _reader(statement), given)


@cache
def _reader(statement: Statement) -> "Reader":
    """One for each statement, so that lookups which arrive together share a query."""

    async def read(given: list[Row], session: "BlockingSession") -> list[Any]:
        [rows] = await session.read([Query(statement, given)])
        found = {row[0]: row[1:] for row in rows}
        return [found.get(place) for place in range(len(given))]

    return read
