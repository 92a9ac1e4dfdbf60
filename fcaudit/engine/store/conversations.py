"""Reads what was said and done earlier in a conversation, for the rules that look at it."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from fcaudit.core import end_states
from fcaudit.core.apps import AppSetup
from fcaudit.core.needs import Conversation, PastCall, Said
from fcaudit.core.turns import Repeated
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk, columns
from fcaudit.engine.store.bulk import Statement
from fcaudit.models import BY_ACCESS_TOKEN
from fcaudit.policy.rules.history import EarlierMessage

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
    """How a conversation's turns, or its calls, are read. Each statement's rows start with an id and a revision."""

    # All that the conversation has now, by the column that names it.
    listing: dict[str, Statement]
    # These two are given ids. Their rows go on with a length, and `rows` then has the content.
    lengths: Statement
    rows: Statement


def _listing(version: str, joins: str, condition: str) -> dict[str, Statement]:
    given = {"app_id": "bigint", "actor": "text", "mode": "text", "bound_key": "boolean"}
    return {
        # What came before the user was identified is theirs too.
        by: Statement(
            given | {by: kind},
            f"""SELECT {version} FROM {{given}} CROSS JOIN fcaudit_turn turn {joins} WHERE turn.{by} = given.{by}
            AND turn.app_id = given.app_id AND {_SAME_SENDER} AND {condition}
            AND (turn.actor IS NULL OR turn.actor = given.actor) LIMIT {MOST_ROWS + 1}""",
        )
        for by, kind in (("conversation", "text"), ("run_key", "text"), ("id", "uuid"))
    }


# Ids are read as text, because making a thousand UUIDs would take longer than the query.
# A turn has no revisions. Only erasure and retention change it, and they take it out of the listing.
_TURN_VERSION = "CAST(turn.id AS text), 0"
_TURN_LENGTH = f"{_TURN_VERSION}, length(coalesce(turn.encrypted_inputs, turn.said))"
_GIVEN_TURNS = "FROM {given} CROSS JOIN fcaudit_turn turn WHERE turn.id = given.id AND turn.said IS NOT NULL"
SAID = History(
    _listing(_TURN_VERSION, joins="", condition="turn.said IS NOT NULL"),
    Statement({"id": "uuid"}, f"SELECT {_TURN_LENGTH} {_GIVEN_TURNS}"),
    Statement(
        {"id": "uuid"}, f"SELECT {_TURN_LENGTH}, turn.run, turn.actor, turn.said, turn.encrypted_inputs {_GIVEN_TURNS}"
    ),
)

# Every change to a call, such as settling or erasing it, raises its revision.
_CALL_VERSION = "CAST(call.id AS text), call.revision"
_CALL_LENGTH = f"{_CALL_VERSION}, coalesce(length(call.arguments), 0) + coalesce(length(call.result), 0)"
PAST_CALLS = History(
    _listing(
        _CALL_VERSION,
        joins="CROSS JOIN fcaudit_call call",
        condition="""call.turn_id = turn.id AND call.ended_at IS NOT NULL AND call.mode IN ('execute', given.mode)
        AND coalesce(turn.actor, '') = coalesce(given.actor, '')""",
    ),
    Statement(
        {"id": "uuid"}, f"SELECT {_CALL_LENGTH} FROM {{given}} CROSS JOIN fcaudit_call call WHERE call.id = given.id"
    ),
    # The events give the order in which the database took the calls, and saw them end.
    # Where only the actor says how a call ended, rules see that it was made, and no more.
    Statement(
        {"id": "uuid"},
        f"""SELECT {_CALL_LENGTH}, call.tool, call.arguments,
        CASE WHEN {_REPORTED_BY_THE_ACTOR} THEN 'unknown' ELSE call.status END, call.message,
        CASE WHEN {_REPORTED_BY_THE_ACTOR} THEN NULL ELSE call.result END, call.is_write,
        call.fact_for_id, call.run, call.started_at, first.id, last.id
        FROM {{given}} CROSS JOIN fcaudit_call call CROSS JOIN fcaudit_turn turn
        CROSS JOIN fcaudit_event first CROSS JOIN fcaudit_event last
        WHERE call.id = given.id AND turn.id = call.turn_id AND first.call_id = call.id AND first.revision = 0
        AND last.call_id = call.id AND last.revision = call.revision""",
    ),
)

_EARLIER_OPEN_CALL = """
    SELECT given.place FROM {{given}} WHERE EXISTS (
        SELECT 1 FROM {tables} CROSS JOIN fcaudit_event first
        WHERE {first}.{by} = given.{by} AND {first}.app_id = given.app_id AND {same_sender}
        AND coalesce(turn.actor, '') = coalesce(given.actor, '') AND call.turn_id = turn.id AND call.ended_at IS NULL
        AND call.fact_for_id IS NULL AND call.turn_id <> given.turn_id
        AND first.call_id = call.id AND first.revision = 0
        AND first.id < (SELECT id FROM fcaudit_event WHERE call_id = given.call_id AND revision = 0))"""
# Those of its own turn are in a call's `waits_for`.
EARLIER_OPEN_CALL = {
    by: Statement(
        {"app_id": "bigint", "actor": "text", "bound_key": "boolean", by: "text", "turn_id": "uuid", "call_id": "uuid"},
        _EARLIER_OPEN_CALL.format(by=by, first=first, tables=tables, same_sender=_SAME_SENDER),
    )
    for by, first, tables in (
        # The calls come first, so that the turns of the thousand that have ended are not read.
        ("conversation", "call", "fcaudit_call call CROSS JOIN fcaudit_turn turn"),
        ("run_key", "turn", "fcaudit_turn turn CROSS JOIN fcaudit_call call"),
    )
}


# The id and the revision of a turn or a call.
_Version = tuple[Any, ...]


class _Parsed(NamedTuple):
    """One conversation's turns, or its calls, and the length of each one's JSON."""

    items: dict[_Version, Any]
    lengths: dict[_Version, int]


class _RecentHistories:
    """The conversations that were read last, up to `MOST_BYTES` of their JSON in all.

    A row is served only if the database has just listed that very version of it, so none is ever out of date.
    """

    # What a parsed row takes besides its JSON.
    _BYTES_PER_ROW = 1000
    # All is then forgotten, even in an idle process, so that what another process has erased does not stay here.
    KEPT_S = 60.0

    def __init__(self) -> None:
        self._histories: OrderedDict[Hashable, tuple[_Parsed, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def get(self, name: Hashable) -> _Parsed:
        with self._lock:
            return self._histories[name][0] if name in self._histories else _Parsed({}, {})

    def put(self, name: Hashable, parsed: _Parsed) -> None:
        size = sum(parsed.lengths.values()) + len(parsed.lengths) * self._BYTES_PER_ROW
        with self._lock:
            self._bytes += size - self._histories.pop(name, (None, 0))[1]
            if parsed.items:
                self._histories[name] = parsed, size
            while self._bytes > MOST_BYTES and len(self._histories) > 1:
                self._bytes -= self._histories.popitem(last=False)[1][1]
            if self._histories and not (self._timer and self._timer.is_alive()):
                self._timer = threading.Timer(self.KEPT_S, self._forget)
                self._timer.daemon = True
                self._timer.start()

    def _forget(self) -> None:
        with self._lock:
            self._histories.clear()
            self._bytes, self._timer = 0, None


_recent = _RecentHistories()


def _current(
    history: History, app: AppSetup, conversation: Conversation, parse: Callable[..., Any]
) -> dict[_Version, Any] | None:
    """All that the conversation has now, or None if that is too much. Only what has changed is fetched and parsed."""
    by, value = _named_by(conversation)
    given = {"app_id": app.id, "actor": conversation.actor, "mode": conversation.mode, by: value}
    given["bound_key"] = conversation.bound_key
    listed = set(bulk.read(history.listing[by], [given]))
    if len(listed) > MOST_ROWS:
        return None
    name = history.rows.text, *given.items()
    earlier = _recent.get(name)
    # Copies, since another thread may be reading the same conversation.
    items, lengths = earlier.items.copy(), earlier.lengths.copy()
    for outdated in earlier.items.keys() - listed:
        del items[outdated], lengths[outdated]
    if missing := [{"id": sql.as_uuid(row_id)} for row_id, _ in listed.difference(items)]:
        if sum(lengths.values()) + sum(row[-1] for row in bulk.read(history.lengths, missing)) > MOST_BYTES:
            return None
        for row_id, revision, length, *content in bulk.read(history.rows, missing):
            items[row_id, revision], lengths[row_id, revision] = parse(sql.as_uuid(row_id), content), length
    _recent.put(name, _Parsed(items, lengths))
    return items


def said(app: AppSetup, conversation: Conversation) -> list[Said] | None:
    if (turns := _current(SAID, app, conversation, partial(_new_messages, app))) is None:
        return None
    # By the id's number, since hashing a UUID runs Python code.
    by_id: dict[int, Said] = {}
    for version in sorted(turns):
        turn, repeated = turns[version]
        # The words of a turn that has expired are gone, also for the turns that sent them again.
        if repeated and (first := by_id.get(repeated.turn_id.int)):
            turn = turn._replace(messages=(*first.messages[-repeated.count :], *turn.messages))
        by_id[turn.turn_id.int] = turn
    return list(by_id.values())


def _new_messages(app: AppSetup, turn_id: UUID, row: list[Any]) -> tuple[Said, Repeated | None]:
    run, actor, shown, encrypted = row
    repeated, new = columns.said_from(json.loads(shown))
    if encrypted:
        new = app.decrypt(encrypted, "turn inputs", turn_id)["said"]
    return Said(turn_id, run, tuple(map(EarlierMessage, new or ())), actor), repeated


def calls(app: AppSetup, conversation: Conversation) -> list[PastCall] | None:
    """The calls are shared: change none."""
    found = _current(PAST_CALLS, app, conversation, _past_call)
    return None if found is None else sorted(found.values(), key=attrgetter("start_order"))


def _past_call(call_id: UUID, row: list[Any]) -> PastCall:
    tool, arguments, status, message, text, is_write, fact_for, run, started_at, start, end = row
    result = json.loads(text or "null")
    return PastCall(
        id=call_id,
        tool=tool,
        arguments=json.loads(arguments or "null"),
        status=end_states.status_in_log(message, result) if status == "allowed" else status,
        result=result,
        is_write=is_write,
        is_fact=fact_for is not None,
        run=run,
        started_at=started_at and sql.aware(started_at),
        start_order=start,
        end_order=end,
    )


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
