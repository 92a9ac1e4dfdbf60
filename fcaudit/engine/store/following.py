"""Reads outside any batch: a turn's calls for a request that waits, and the calls that a commit has unblocked."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from uuid import UUID

from fcaudit import models
from fcaudit.core.calls import Call
from fcaudit.core.lifecycle import readiness
from fcaudit.core.turns import Turn
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk, columns, statements
from fcaudit.engine.store.bulk import Found, Query

if TYPE_CHECKING:
    from fcaudit.engine.store.stores import BlockingSession

# A row can hold megabytes, and is in memory several times over while it is read.
_ROWS_AT_ONCE = 16


def turn(turn_id: UUID) -> Turn | None:
    for stored in bulk.read(statements.TURN_BY_ID, [{"id": turn_id}]):
        return columns.turn_from(columns.decoded(models.Turn, stored[1:]))
    return None


def call(call_id: UUID) -> Call | None:
    return _calls_from(bulk.read(statements.CALLS, [{"id": call_id}])).get(call_id)


def calls_of(turn_id: UUID) -> list[Call]:
    ids = [sql.as_uuid(call_id) for *_, call_id in bulk.read(statements.CALL_IDS_OF_TURN, [{"turn_id": turn_id}])]
    return by_id(ids)


def by_id(ids: Sequence[UUID]) -> list[Call]:
    given = [{"id": call_id} for call_id in ids]
    found: dict[UUID, Call] = {}
    for start in range(0, len(given), _ROWS_AT_ONCE):
        found |= _calls_from(bulk.read(statements.CALLS, given[start : start + _ROWS_AT_ONCE]))
    return [found[call_id] for call_id in ids]


async def changed(session: "BlockingSession", calls: Iterable[Call]) -> dict[UUID, Call]:
    """As they are now, for those that have changed."""
    given = [{"id": call.id, "revision": call.revision} for call in calls]
    found: dict[UUID, Call] = {}
    for start in range(0, len(given), _ROWS_AT_ONCE):
        [rows] = await session.read([Query(statements.CHANGED_CALLS, given[start : start + _ROWS_AT_ONCE])])
        found |= _calls_from(rows)
    return found


def with_news(calls: Sequence[Call]) -> list[Call]:
    """Those that have since ended, or become the app's to run. It reads no large column."""
    given = [{"id": call.id, "revision": call.revision} for call in calls]
    return [calls[place] for (place,) in bulk.read(statements.WITH_NEWS, given)]


def _calls_from(rows: Found) -> dict[UUID, Call]:
    calls = (columns.call_from(columns.decoded(models.Call, stored)) for stored in rows)
    return {call.id: call for call in calls}


def waiting_for(awaited: Sequence[Call], out_of_line: Sequence[Call], in_conversations: Sequence[Call]) -> list[UUID]:
    """The calls that may be able to move after a commit. The arguments are fields of `FollowUp`."""
    return [
        *(_dependants(awaited) if awaited else ()),
        *(fronts_of_lines(out_of_line) if out_of_line else ()),
        *(_waiting_in_conversations(in_conversations) if in_conversations else ()),
    ]


def unblocked_in(turn_ids: Iterable[UUID]) -> list[UUID]:
    """The waiting calls of these turns that no earlier call holds up any longer."""
    statuses: dict[int, dict[int, Any]] = defaultdict(dict)
    waiting = []
    found = bulk.read(statements.ORDER_IN_TURN, [{"turn_id": turn_id} for turn_id in turn_ids])
    for place, call_id, position, status, undated, waits_for, sequential in found:
        statuses[place][position] = status
        if status == "held" or (status == "queued" and undated):
            waiting.append((place, position, call_id, json.loads(waits_for), sequential))
    return [
        sql.as_uuid(call_id)
        for place, _, call_id, waits_for, sequential in sorted(waiting)
        if readiness(waits_for, sequential, statuses[place]) != "wait"
    ]


def _dependants(ended: Sequence[Call]) -> list[UUID]:
    """The calls that may be able to move now that these have ended."""
    repeats = bulk.read(statements.OPEN_REPEATS, [{"id": call.id} for call in ended])
    return [*unblocked_in({call.turn_id for call in ended}), *(sql.as_uuid(call_id) for (call_id,) in repeats)]


def fronts_of_lines(calls: Sequence[Call]) -> list[UUID]:
    """The calls at the front of the lines that these stand in, or have left."""
    fronts = bulk.read(statements.FRONTS_OF_ITS_LINES, [{"id": call.id} for call in calls])
    return [sql.as_uuid(call_id) for (call_id,) in fronts if call_id]


def _waiting_in_conversations(ended: Sequence[Call]) -> list[UUID]:
    """For each of these calls' conversations, the first call that waits there. Any later one waits for that."""
    places = {(call.origin.app_id, call.origin.conversation, call.origin.run) for call in ended}
    given = [dict(zip(("app_id", "conversation", "run"), place, strict=True)) for place in places]
    first: dict[int, UUID] = {}
    for place, call_id in bulk.read(statements.WAITING_IN_CONVERSATION, given):
        first.setdefault(place, sql.as_uuid(call_id))
    return list(first.values())
