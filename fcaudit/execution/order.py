"""Which calls wait for which."""

import json
from collections.abc import Mapping, Sequence
from typing import Literal
from uuid import UUID

from fcaudit.db import rows, sql
from fcaudit.models import UNENDED, Call, Status

SUCCESSES = (Status.SUCCEEDED, Status.DUPLICATE, Status.ALLOWED)


def is_waiting(call: Call) -> bool:
    return call.status == Status.HELD or (call.status == Status.QUEUED and call.due_at is None)


def is_ready(call: Call) -> bool:
    return call.status == Status.QUEUED and call.due_at is not None


def readiness(
    waits_for: Sequence[int], sequential: bool, status_at: Mapping[int, str]
) -> Literal["go", "wait", "skip"]:
    earlier = [status_at[position] for position in waits_for]
    if sequential and any(status not in UNENDED and status not in SUCCESSES for status in earlier):
        return "skip"
    return "wait" if any(status in UNENDED for status in earlier) else "go"


def statuses(call: Call) -> dict[int, str]:
    if not call.waits_for:
        return {}
    return dict(sql.quick('SELECT "position", status FROM fcaudit_call WHERE turn_id = %s', [call.turn_id]))


def first_of(repeat: Call) -> Call:
    return rows.select(Call, "id = %s", repeat.duplicate_of_id)[0]


def unblocked_in(turn_id: UUID) -> list[UUID]:
    """The waiting calls of a turn that no earlier call of it holds up any longer."""
    columns = 'id, "position", status, due_at IS NULL, waits_for, sequential'
    calls = sql.quick(f'SELECT {columns} FROM fcaudit_call WHERE turn_id = %s ORDER BY "position"', [turn_id])
    status_at = {position: status for _, position, status, *_ in calls}
    return [
        sql.as_uuid(call_id)
        for call_id, _, status, undated, waits_for, sequential in calls
        if (status == Status.HELD or (status == Status.QUEUED and undated))
        and readiness(json.loads(waits_for), sequential, status_at) != "wait"
    ]


def dependants(call: Call) -> list[UUID]:
    """The calls that may be able to move now that this one has ended."""
    found = unblocked_in(call.turn_id) if call.awaited else []
    # A repeat marks a call that has not ended as awaited. One that was settled may have gained repeats since.
    if call.is_write and not call.duplicate_of_id and (call.awaited or call.settled_by or call.doubt_reason):
        query = "SELECT id FROM fcaudit_call WHERE duplicate_of_id = %s AND status || '' IN ('queued', 'unknown')"
        found += [sql.as_uuid(row[0]) for row in sql.quick(query, [call.id])]
    return found
