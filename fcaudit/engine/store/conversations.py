"""Reads what was said and done earlier in a conversation, for the rules that look at it."""

import json
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple
from uuid import UUID

from fcaudit.core import end_states
from fcaudit.core.apps import AppSetup
from fcaudit.core.needs import Conversation, PastCall, Said
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk, columns
from fcaudit.engine.store.bulk import Statement
from fcaudit.models import BY_ACCESS_TOKEN

# Past this, as past `MOST_ROWS`, the history is not read, and a rule that needs it gives an error.
MOST_BYTES = 16 * 2**20


def is_by_a_bound_key(row: str) -> str:
    """For the turn, or an event of one of its calls. It is `keys.SENT_BY_A_BOUND_KEY` in SQL."""
    return f"""({row}."by" = '{BY_ACCESS_TOKEN}' OR EXISTS (SELECT 1 FROM fcaudit_apikey apikey
        WHERE apikey.app_id = turn.app_id AND apikey.actor = turn.actor AND 'key ' || apikey.prefix = {row}."by"))"""


# A bound key's turns and the app's are two conversations, even under one name.
_SAME_SENDER = f"""{is_by_a_bound_key("turn")} = given.bound_key"""
# A repeat has the outcome of its first call.
_REPORTED_BY_THE_ACTOR = f"""call.handler_type = 'app' AND EXISTS (
    SELECT 1 FROM fcaudit_event report WHERE report.call_id = coalesce(call.duplicate_of_id, call.id)
    AND report.kind IN ('succeeded', 'returned', 'refused', 'failed', 'settled') AND {is_by_a_bound_key("report")})"""


# Past this, a conversation is not read, and a rule that needs it gives an error.
MOST_ROWS = 2000


class History(NamedTuple):
    """A conversation's rows, and a listing that ends with each one's length. Both are by the column that names it."""

    listing: dict[str, Statement]
    rows: dict[str, Statement]


def _history(listing: str, columns: str, joins: str, condition: str, order: str, wanted: str = "TRUE") -> History:
    given = {
        "app_id": "bigint",
        "actor": "text",
        "mode": "text",
        "bound_key": "boolean",
        "conversation": "text",
        "run_key": "text",
        "id": "uuid",
        "since": "bigint",
    }
    sources = {
        # What came before the user was identified is theirs too.
        by: f"""FROM {{given}} CROSS JOIN fcaudit_turn turn {joins} WHERE turn.{by} = given.{by}
        AND turn.app_id = given.app_id AND {_SAME_SENDER} AND {condition}
        AND (turn.actor IS NULL OR turn.actor = given.actor)"""
        for by in ("conversation", "run_key", "id")
    }
    return History(
        {by: Statement(given, f"SELECT {listing} {source} LIMIT {MOST_ROWS + 1}") for by, source in sources.items()},
        {
            by: Statement(given, f"SELECT {columns} {source} AND {wanted} ORDER BY {order}")
            for by, source in sources.items()
        },
    )


SAID = _history(
    columns="turn.id, turn.run, turn.actor, turn.said, turn.encrypted_inputs",
    listing="length(coalesce(turn.encrypted_inputs, turn.said))",
    joins="",
    condition="turn.said IS NOT NULL",
    order="turn.id",
)
_LENGTH_OF_CALL = "coalesce(length(call.arguments), 0) + coalesce(length(call.result), 0)"
# The events give the order in which the database took the calls, and saw them end.
# Where only the actor says how a call ended, rules see that it was made, and no more.
PAST_CALLS = _history(
    columns=f"""call.id, call.tool, call.arguments,
        CASE WHEN {_REPORTED_BY_THE_ACTOR} THEN 'unknown' ELSE call.status END, call.message,
        CASE WHEN {_REPORTED_BY_THE_ACTOR} THEN NULL ELSE call.result END, call.is_write,
        call.fact_for_id, call.run, call.started_at, first.id, last.id, {_LENGTH_OF_CALL}""",
    listing=f"call.id, last.id, {_LENGTH_OF_CALL}",
    joins="CROSS JOIN fcaudit_call call CROSS JOIN fcaudit_event first CROSS JOIN fcaudit_event last",
    condition="""call.turn_id = turn.id AND call.ended_at IS NOT NULL AND call.mode IN ('execute', given.mode)
        AND coalesce(turn.actor, '') = coalesce(given.actor, '')
        AND first.call_id = call.id AND first.revision = 0
        AND last.call_id = call.id AND last.revision = call.revision""",
    order="first.id",
    wanted="last.id >= given.since",
)

_EARLIER_OPEN_CALL = """
    SELECT given.place FROM {{given}} WHERE EXISTS (
        SELECT 1 FROM fcaudit_turn turn CROSS JOIN fcaudit_call call CROSS JOIN fcaudit_event first
        WHERE turn.{by} = given.{by} AND turn.app_id = given.app_id AND {same_sender}
        AND coalesce(turn.actor, '') = coalesce(given.actor, '') AND call.turn_id = turn.id AND call.ended_at IS NULL
        AND call.fact_for_id IS NULL AND call.turn_id <> given.turn_id
        AND first.call_id = call.id AND first.revision = 0
        AND first.id < (SELECT id FROM fcaudit_event WHERE call_id = given.call_id AND revision = 0))"""
# Those of its own turn are in a call's `waits_for`.
EARLIER_OPEN_CALL = {
    by: Statement(
        {"app_id": "bigint", "actor": "text", "bound_key": "boolean", by: "text", "turn_id": "uuid", "call_id": "uuid"},
        _EARLIER_OPEN_CALL.format(by=by, same_sender=_SAME_SENDER),
    )
    for by in ("conversation", "run_key")
}


class _Version(NamedTuple):
    """Every change to a call, such as settling or erasing it, adds an event."""

    call_id: UUID
    last_event: int
    length: int


class _RecentHistories:
    """The parsed calls of the conversations that were read last, up to `MOST_BYTES` of their JSON in all.

    A call is served only if the database has just listed that very version of it, so none is ever out of date.
    """

    # What a parsed call takes besides its arguments and result.
    _BYTES_PER_CALL = 500

    def __init__(self) -> None:
        self._histories: OrderedDict[Hashable, tuple[dict[_Version, PastCall], int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, conversation: Hashable) -> dict[_Version, PastCall]:
        with self._lock:
            return self._histories.get(conversation, ({}, 0))[0]

    def put(self, conversation: Hashable, calls: dict[_Version, PastCall]) -> None:
        size = sum(version.length + self._BYTES_PER_CALL for version in calls)
        with self._lock:
            self._bytes += size - self._histories.pop(conversation, ({}, 0))[1]
            if calls:
                self._histories[conversation] = calls, size
            while self._bytes > MOST_BYTES and len(self._histories) > 1:
                self._bytes -= self._histories.popitem(last=False)[1][1]


_recent = _RecentHistories()


def said(app: AppSetup, conversation: Conversation) -> list[Said] | None:
    listing = _read(SAID.listing, app, conversation)
    if _is_too_long(listing):
        return None
    found: dict[UUID, Said] = {}
    for stored_id, run, actor, shown, encrypted in _read(SAID.rows, app, conversation) if listing else ():
        turn_id = sql.as_uuid(stored_id)
        repeated, new = columns.said_from(json.loads(shown))
        if encrypted:
            new = app.decrypt(encrypted, "turn inputs", turn_id)["said"]
        # The words of a turn that has expired are gone, also for the turns that sent them again.
        again = found[repeated.turn_id].messages[-repeated.count :] if repeated and repeated.turn_id in found else ()
        found[turn_id] = Said(turn_id, run, (*again, *(new or ())), actor)
    return list(found.values())


def calls(app: AppSetup, conversation: Conversation) -> list[PastCall] | None:
    """Only what has changed since the last reading is fetched and parsed. The calls are shared: change none."""
    listing = _read(PAST_CALLS.listing, app, conversation)
    if _is_too_long(listing):
        return None
    name = app.id, conversation.actor, conversation.mode, conversation.bound_key, _named_by(conversation)
    versions = [_Version(sql.as_uuid(call_id), last_event, length) for call_id, last_event, length in listing]
    earlier = _recent.get(name)
    found = {version.call_id: (version, earlier[version]) for version in versions if version in earlier}
    if missing := [version.last_event for version in versions if version not in earlier]:
        for row in _read(PAST_CALLS.rows, app, conversation, since=min(missing)):
            version, call = _past_call(row)
            found[call.id] = version, call
    _recent.put(name, dict(found.values()))
    return sorted((call for _, call in found.values()), key=lambda call: call.start_order)


def _past_call(row: tuple[Any, ...]) -> tuple[_Version, PastCall]:
    call_id, tool, arguments, status, message, text, is_write, fact_for, run, started_at, start, end, length = row
    result = json.loads(text or "null")
    call = PastCall(
        id=sql.as_uuid(call_id),
        tool=tool,
        arguments=json.loads(arguments or "null"),
        status=end_states.status_in_log(message, result) if status == "allowed" else status,
        result=result,
        is_write=is_write,
        is_fact=fact_for is not None,
        run=run,
        started_at=started_at and columns.aware(started_at),
        start_order=start,
        end_order=end,
    )
    return _Version(call.id, end, length), call


def has_earlier_open_call(app: AppSetup, conversation: Conversation, call_id: UUID) -> bool:
    if not (conversation.name or conversation.run_key):
        return False
    given = {"app_id": app.id, "actor": conversation.actor, "turn_id": conversation.turn_id, "call_id": call_id}
    given |= {"conversation": conversation.name, "run_key": conversation.run_key, "bound_key": conversation.bound_key}
    return bool(bulk.read(EARLIER_OPEN_CALL["conversation" if conversation.name else "run_key"], [given]))


def _named_by(conversation: Conversation) -> tuple[str, str | UUID]:
    """The column of a turn that names its conversation, and the value there."""
    if conversation.name:
        return "conversation", conversation.name
    return ("run_key", conversation.run_key) if conversation.run_key else ("id", conversation.turn_id)


def _read(by: dict[str, Statement], app: AppSetup, conversation: Conversation, since: int = 0) -> list[tuple[Any, ...]]:
    given: dict[str, Any] = {"app_id": app.id, "actor": conversation.actor, "mode": conversation.mode, "since": since}
    given |= {"conversation": conversation.name, "run_key": conversation.run_key, "id": conversation.turn_id}
    return bulk.read(by[_named_by(conversation)[0]], [given | {"bound_key": conversation.bound_key}])


def _is_too_long(listing: list[tuple[Any, ...]]) -> bool:
    return len(listing) > MOST_ROWS or sum(row[-1] for row in listing) > MOST_BYTES
