"""Turns what a snapshot has decided into the rows of one commit."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import assert_never
from uuid import UUID

from fcaudit import models
from fcaudit.audit import events, tombstones
from fcaudit.audit.events import Row
from fcaudit.core import transitions
from fcaudit.core.calls import Call
from fcaudit.core.snapshot import Snapshot
from fcaudit.engine.store import columns, statements
from fcaudit.engine.store.bulk import Statement

# On SQLite they run in this order. The events are first, so that a stale change fails as a race and not at a guard.
_ORDER = (
    *(statements.ADD_EVENTS, statements.ADD_TURNS, statements.ADD_CALLS, statements.CHANGE_CALLS),
    statements.REMEMBER_OPEN_CALLS,
    *(statements.EXPIRE_KEYS, statements.FREE_KEYS, statements.TAKE_KEYS, statements.TAKE_OVER_KEYS),
    *(statements.CHARGE_CAPS, statements.START_CAP_WINDOWS, statements.RELEASE_CAPS),
    *(statements.RAISE_MARKS, statements.GRANT, statements.REVOKE_GRANTS),
    *(statements.LEAVE_LINES, statements.JOIN_LINES),
    *(statements.KEEP_TRUE_RESULTS, statements.FORGET_TRUE_RESULTS, statements.EXPECT_DOUBTS, statements.COUNT_DOUBTS),
)
# What adds a row, its column that names a call, and what later changes the rows of that call.
_CHANGED_LATER = (
    (statements.TAKE_KEYS, "call_id", (statements.EXPIRE_KEYS, statements.FREE_KEYS)),
    (statements.TAKE_OVER_KEYS, "call_id", (statements.EXPIRE_KEYS, statements.FREE_KEYS)),
    (statements.CHARGE_CAPS, "call_id", (statements.START_CAP_WINDOWS, statements.RELEASE_CAPS)),
    (statements.JOIN_LINES, "call_id", (statements.LEAVE_LINES,)),
    (statements.KEEP_TRUE_RESULTS, "fact_for_id", (statements.FORGET_TRUE_RESULTS,)),
)


def writes(snapshot: Snapshot, as_read: Mapping[UUID, Row]) -> dict[Statement, list[Row]]:
    now, found = snapshot.now, defaultdict[Statement, list[Row]](list)
    for turn in snapshot.turns:
        row = columns.of_turn(turn)
        event = events.about_turn(now, turn.by, "turn", None, None, row)
        found[statements.ADD_TURNS].append(columns.encoded(models.Turn, row))
        found[statements.ADD_EVENTS].append(columns.encoded(models.Event, event))
    for turn_id, open_call in snapshot.open_calls.items():
        found[statements.REMEMBER_OPEN_CALLS].append({"turn_id": turn_id, **open_call._asdict()})

    latest: dict[UUID, Row] = {}
    for transition in snapshot.transitions:
        call, data = transition.after, transition.data
        before = latest.get(call.id) or as_read.get(call.id)
        if before is None and transition.before:
            # The worker supplied the call as it last saw it, so no row was read.
            before = columns.of_call(transition.before)
        after = columns.of_call(call)
        if tombstones.is_erased(after):
            # A late result or a settling must not bring an erased actor's data back.
            after, data = tombstones.emptied(after), None
        latest[call.id] = after
        event = events.about_call(now, transition.by, transition.kind, data, before, after)
        found[statements.ADD_EVENTS].append(columns.encoded(models.Event, event))
        for effect in transition.effects:
            statement, row = _effect(effect, call, now)
            found[statement].append(row)
    new = {transition.after.id for transition in snapshot.transitions if transition.before is None}
    for call_id, row in latest.items():
        # The proposal may be megabytes long, so it is sent only once.
        statement = statements.ADD_CALLS if call_id in new else statements.CHANGE_CALLS
        found[statement].append(columns.encoded(models.Call, {column: row[column] for column in statement.given}))

    # One statement may not change a row twice. The order keeps two commits from waiting for each other.
    for statement in (statements.RAISE_MARKS, statements.EXPECT_DOUBTS, statements.COUNT_DOUBTS):
        noted = sorted(found[statement], key=lambda row: tuple(row.values()))
        found[statement] = list({row["subject"]: row for row in noted}.values())
    return {statement: found[statement] for statement in _ORDER if found[statement]}


def change_what_they_add(planned: Mapping[Statement, list[Row]]) -> bool:
    """Whether the commit would change a row that it also adds, as by taking a business key and freeing it.

    On PostgreSQL a commit is one statement, which does not see its own new rows, so that change would be lost.
    """
    for adding, column, changing in _CHANGED_LATER:
        added_for = {row[column] for row in planned.get(adding, ())}
        if any(row["call_id"] in added_for for statement in changing for row in planned.get(statement, ())):
            return True
    # A write that starts must see that the same write has become `unknown`, so those two cannot share a commit either.
    expected = {row["subject"] for row in planned.get(statements.EXPECT_DOUBTS, ())}
    return any(row["subject"] in expected for row in planned.get(statements.COUNT_DOUBTS, ()))


def _effect(effect: transitions.Effect, call: Call, now: datetime) -> tuple[Statement, Row]:
    match effect:
        case transitions.TakeKey(key, from_holder):
            claim = {"digest": key.digest, "fingerprint": key.fingerprint, "scope": key.scope, "created_at": now}
            statement = statements.TAKE_OVER_KEYS if from_holder else statements.TAKE_KEYS
            return statement, {"app_id": call.origin.app_id, "call_id": call.id, **claim}
        case transitions.ExpireKey(at):
            return statements.EXPIRE_KEYS, {"call_id": call.id, "at": at}
        case transitions.FreeKey():
            return statements.FREE_KEYS, {"call_id": call.id}
        case transitions.Charge(spend, ordinal):
            row = {"call_id": call.id, "bucket": spend.bucket, "amount": str(spend.amount), "ordinal": ordinal}
            return statements.CHARGE_CAPS, row
        case transitions.StartCapWindows():
            return statements.START_CAP_WINDOWS, {"call_id": call.id, "at": now}
        case transitions.FreeCaps():
            return statements.RELEASE_CAPS, {"call_id": call.id, "at": now}
        case transitions.RestoreCaps():
            return statements.RELEASE_CAPS, {"call_id": call.id, "at": None}
        case transitions.CountDoubt(subject):
            return statements.COUNT_DOUBTS, {"subject": subject}
        case transitions.ExpectDoubts(subject, number):
            return statements.EXPECT_DOUBTS, {"subject": subject, "expected": number}
        case transitions.Count(subject, number):
            return statements.RAISE_MARKS, {"subject": subject, "latest": number}
        case transitions.JoinQueue(resource, ordinal):
            return statements.JOIN_LINES, {"call_id": call.id, "resource": resource, "ordinal": ordinal}
        case transitions.LeaveQueues(wrote):
            return statements.LEAVE_LINES, {"call_id": call.id, "at": now, "wrote": wrote}
        case transitions.KeepTrueResult(encrypted):
            return statements.KEEP_TRUE_RESULTS, {
                "call_id": call.id,
                "fact_for_id": call.id if call.review.disputed_at else call.fact_for,
                "encrypted": encrypted,
            }
        case transitions.ForgetTrueResults():
            return statements.FORGET_TRUE_RESULTS, {"call_id": call.id}
        case transitions.Grant(resource_type, resource_id):
            record = {"resource_type": resource_type, "resource_id": resource_id, "owner": call.origin.actor}
            return statements.GRANT, {
                "app_id": call.origin.app_id,
                "granted_by_id": call.id,
                "created_at": now,
                **record,
            }
        case transitions.ReviseGrant(resource_type, resource_id, in_force):
            record = {"resource_type": resource_type, "resource_id": resource_id}
            return statements.REVOKE_GRANTS, {"call_id": call.id, "at": None if in_force else now, **record}
    assert_never(effect)
