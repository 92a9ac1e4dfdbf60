"""The SQL on a call's way, by name. The same text runs on PostgreSQL and SQLite. `conversations` has its own.

CROSS JOIN tells SQLite to start from the given rows. It needs `WHERE TRUE` between a SELECT and ON CONFLICT.
"""

from collections.abc import Iterable

from django.db import models

from fcaudit.audit.guards import PROPOSAL
from fcaudit.engine.store.bulk import Statement
from fcaudit.models import App, Call, Claim, Event, Ownership, Reply, Turn

_TYPES = {
    "BigAutoField": "bigint",
    "BigIntegerField": "bigint",
    "BooleanField": "boolean",
    "CharField": "text",
    "DateTimeField": "timestamptz",
    "PositiveIntegerField": "integer",
    "PositiveSmallIntegerField": "integer",
    "TextField": "text",
    "UUIDField": "uuid",
}


def _typed_columns(model: type[models.Model], *but: str) -> dict[str, str]:
    fields = [field for field in model._meta.concrete_fields if field.attname not in but]
    return {field.attname: _TYPES[getattr(field, "target_field", field).get_internal_type()] for field in fields}


def _listed(columns: Iterable[str], table: str = "") -> str:
    return ", ".join(f'{table}{table and "."}"{column}"' for column in columns)


def _insert(table: str, columns: dict[str, str], on_conflict: str = "") -> Statement:
    names = _listed(columns)
    return Statement(columns, f"INSERT INTO {table} ({names}) SELECT {names} FROM {{given}} WHERE TRUE {on_conflict}")


def _taken_from(table: str, columns: Iterable[str]) -> str:
    return ", ".join(f'"{column}" = {table}."{column}"' for column in columns)


APP, TURN, CALL, CLAIM = map(_typed_columns, (App, Turn, Call, Claim))
_TURN, _CALL = _listed(TURN, "turn"), _listed(CALL, "call")
_KEY = "claim.digest, claim.fingerprint, claim.scope, claim.expires_at"
# The condition of the index `spend_outside_totals`.
_OUTSIDE_TOTALS = (
    "((spend.released_at IS NULL AND spend.running_total IS NULL)"
    " OR (spend.released_at IS NOT NULL AND spend.running_total IS NOT NULL))"
)
_LAST_TOTAL = """
    SELECT {} FROM fcaudit_spend summed
    WHERE summed.bucket = given.bucket AND summed.running_total IS NOT NULL AND summed.succeeded_at {}
    ORDER BY summed.succeeded_at DESC LIMIT 1"""

# Reading a snapshot.

APP_BY_ID = Statement(
    {"id": "bigint"},
    f"SELECT {_listed(APP, 'app')} FROM {{given}} CROSS JOIN fcaudit_app app WHERE app.id = given.id",
)
CALLS = Statement(
    {"id": "uuid"},
    f"SELECT {_CALL} FROM {{given}} CROSS JOIN fcaudit_call call WHERE call.id = given.id",
)
STATUSES_IN_TURN = Statement(
    {"turn_id": "uuid"},
    """SELECT given.place, call."position", call.status FROM {given}
    CROSS JOIN fcaudit_call call WHERE call.turn_id = given.turn_id""",
)
# Not a join: planned while the table is small, that would go on reading all of it.
_OF_LATEST_TURN = "(SELECT {} FROM fcaudit_turn WHERE run_key = given.run_key ORDER BY ordinal DESC LIMIT 1)"
LATEST_TURN_OF_RUN = Statement(
    {"run_key": "text"},
    f"SELECT given.place, {_OF_LATEST_TURN.format('ordinal')}, {_OF_LATEST_TURN.format('run_state')} FROM {{given}}",
)
TURN_BY_ID = Statement(
    {"id": "uuid"},
    f"SELECT given.place, {_TURN} FROM {{given}} CROSS JOIN fcaudit_turn turn WHERE turn.id = given.id",
)
TURN_WITH_KEY = Statement(
    {"app_id": "bigint", "idempotency_key": "text"},
    f"""SELECT given.place, {_TURN} FROM {{given}} CROSS JOIN fcaudit_turn turn
    WHERE turn.app_id = given.app_id AND turn.idempotency_key = given.idempotency_key""",
)
OPEN_TURN = Statement(
    {"fingerprint": "text"},
    f"""SELECT given.place, {_TURN} FROM {{given}} CROSS JOIN fcaudit_openmcpcall asked CROSS JOIN fcaudit_turn turn
    WHERE asked.fingerprint = given.fingerprint AND turn.id = asked.turn_id""",
)
# In one statement, or the holder could be read after it had lost the claim.
CLAIM_WITH_HOLDER = Statement(
    {"digest": "text"},
    f"""SELECT {_KEY}, {_CALL} FROM {{given}} CROSS JOIN fcaudit_claim claim CROSS JOIN fcaudit_call call
    WHERE claim.digest = given.digest AND call.id = claim.call_id""",
)
# The last two lines are the condition of the index `call_in_doubt`.
WRITES_IN_DOUBT = Statement(
    {"app_id": "bigint", "tool": "text", "fingerprint": "text"},
    f"""SELECT given.place, {_CALL} FROM {{given}} CROSS JOIN fcaudit_call call
    WHERE call.app_id = given.app_id AND call.tool = given.tool AND call.mode = 'execute'
    AND (SELECT max(fingerprint) FROM fcaudit_claim WHERE call_id = call.id AND scope IS NULL) = given.fingerprint
    AND call.effect_undeclared IS NULL
    AND (call.status = 'unknown' OR call.listening_until IS NOT NULL)""",
)
KEY_OF_CALL = Statement(
    {"call_id": "uuid"},
    f"SELECT given.place, {_KEY} FROM {{given}} CROSS JOIN fcaudit_claim claim WHERE claim.call_id = given.call_id",
)
RUN_MARK = Statement(
    {"subject": "text"},
    """SELECT given.place, mark.number FROM {given}
    CROSS JOIN fcaudit_runmark mark WHERE mark.subject = given.subject""",
)
# The running totals at both ends of the window, then the spends that those get wrong, grouped by amount.
USE_OF_CAP = Statement(
    {"bucket": "text", "since": "timestamptz"},
    f"""SELECT given.place,
    (SELECT max(ordinal) FROM fcaudit_spend WHERE bucket = given.bucket AND ordinal IS NOT NULL),
    ({_LAST_TOTAL.format("running_total", "IS NOT NULL")}), ({_LAST_TOTAL.format("running_total", "<= given.since")}),
    spend.amount, count(spend.amount) - 2 * count(spend.released_at)
    FROM {{given}} LEFT JOIN fcaudit_spend spend ON spend.bucket = given.bucket AND {_OUTSIDE_TOTALS}
    AND coalesce(spend.succeeded_at > given.since, TRUE)
    GROUP BY given.place, given.bucket, given.since, spend.amount""",
)
STANDING = Statement(
    {"app_id": "bigint", "resource_type": "text", "resource_id": "text", "actor": "text"},
    """SELECT given.place, max(CASE WHEN record.owner IN (given.actor, '*') THEN 1 ELSE 0 END)
    FROM {given} CROSS JOIN fcaudit_ownership record
    WHERE record.resource_id = given.resource_id AND record.app_id = given.app_id
    AND record.resource_type = given.resource_type AND record.revoked_at IS NULL GROUP BY given.place""",
)
EVER_RECORDED = Statement(
    {"app_id": "bigint", "resource_type": "text", "resource_id": "text", "erased_id": "text"},
    """SELECT given.place FROM {given} WHERE EXISTS (
        SELECT 1 FROM fcaudit_ownership record WHERE record.resource_id IN (given.resource_id, given.erased_id)
        AND record.app_id = given.app_id AND record.resource_type = given.resource_type)""",
)

_IN_LINE = """
    FROM fcaudit_placeinline stood CROSS JOIN fcaudit_call call
    WHERE stood.resource = {} AND stood.left_at IS NULL AND call.id = stood.call_id"""
_FRONT_OF_LINE = f"SELECT stood.call_id {_IN_LINE} AND call.ended_at IS NULL ORDER BY stood.ordinal LIMIT 1"
LINE = Statement(
    {"resource": "text"},
    f"""SELECT given.place, (SELECT max(ordinal) FROM fcaudit_placeinline WHERE resource = given.resource),
    ({_FRONT_OF_LINE.format("given.resource")}),
    EXISTS (SELECT 1 {_IN_LINE.format("given.resource")} AND call.ended_at IS NOT NULL),
    (SELECT max(wrote_by) FROM fcaudit_placeinline WHERE resource = given.resource AND wrote_by IS NOT NULL)
    FROM {{given}}""",
)
TRUE_RESULT = Statement(
    {"call_id": "uuid"},
    """SELECT given.place, kept.encrypted FROM {given}
    CROSS JOIN fcaudit_trueresult kept WHERE kept.call_id = given.call_id""",
)


# Committing transitions.

ADD_EVENTS = _insert("fcaudit_event", _typed_columns(Event, "id", "erasure_mac", "seq", "chain"))
ADD_TURNS = _insert("fcaudit_turn", TURN)
ADD_CALLS = _insert("fcaudit_call", CALL)
_CHANGING = {column: kind for column, kind in CALL.items() if column not in PROPOSAL}
# No revision is compared here. A stale change fails at its event, as a call has only one for each revision.
CHANGE_CALLS = Statement(
    {"id": "uuid", **_CHANGING},
    f"UPDATE fcaudit_call SET {_taken_from('given', _CHANGING)} FROM {{given}} WHERE fcaudit_call.id = given.id",
)
TAKE_KEYS = _insert("fcaudit_claim", CLAIM)
TAKE_OVER_KEYS = _insert("fcaudit_claim", CLAIM, f"ON CONFLICT (digest) DO UPDATE SET {_taken_from('excluded', CLAIM)}")
EXPIRE_KEYS = Statement(
    {"call_id": "uuid", "at": "timestamptz"},
    "UPDATE fcaudit_claim SET expires_at = given.at FROM {given} WHERE fcaudit_claim.call_id = given.call_id",
)
FREE_KEYS = Statement(
    {"call_id": "uuid"},
    "DELETE FROM fcaudit_claim WHERE call_id IN (SELECT call_id FROM {given})",
)
CHARGE_CAPS = _insert("fcaudit_spend", {"bucket": "text", "call_id": "uuid", "amount": "text", "ordinal": "bigint"})
START_CAP_WINDOWS = Statement(
    {"call_id": "uuid", "at": "timestamptz"},
    """UPDATE fcaudit_spend SET succeeded_at = given.at FROM {given}
    WHERE fcaudit_spend.call_id = given.call_id AND succeeded_at IS NULL""",
)
# A null time undoes it.
RELEASE_CAPS = Statement(
    {"call_id": "uuid", "at": "timestamptz"},
    "UPDATE fcaudit_spend SET released_at = given.at FROM {given} WHERE fcaudit_spend.call_id = given.call_id",
)
RAISE_MARKS = Statement(
    {"subject": "text", "latest": "bigint"},
    """INSERT INTO fcaudit_runmark AS noted (subject, number) SELECT subject, latest FROM {given} WHERE TRUE
    ON CONFLICT (subject) DO UPDATE SET number = excluded.number WHERE noted.number < excluded.number""",
)
COUNT_DOUBTS = Statement(
    {"subject": "text"},
    """INSERT INTO fcaudit_runmark AS noted (subject, number) SELECT subject, 1 FROM {given} WHERE TRUE
    ON CONFLICT (subject) DO UPDATE SET number = noted.number + 1""",
)
# If the counter has moved, the column's NOT NULL constraint fails the commit, and `sql.is_race` has it tried again.
EXPECT_DOUBTS = Statement(
    {"subject": "text", "expected": "bigint"},
    """INSERT INTO fcaudit_runmark AS noted (subject, number) SELECT subject, expected FROM {given} WHERE TRUE
    ON CONFLICT (subject) DO UPDATE SET number = NULL WHERE noted.number <> excluded.number""",
)
# Fails the commit in the same way, unless each resource is its actor's or everyone's.
EXPECT_OWNED = Statement(
    STANDING.given,
    """INSERT INTO fcaudit_runmark (subject, number) SELECT 'not owned', NULL FROM {given} WHERE NOT EXISTS (
        SELECT 1 FROM fcaudit_ownership record
        WHERE record.resource_id = given.resource_id AND record.app_id = given.app_id
        AND record.resource_type = given.resource_type AND record.revoked_at IS NULL
        AND record.owner IN (given.actor, '*'))""",
)
GRANT = _insert("fcaudit_ownership", _typed_columns(Ownership, "id", "revoked_at"))
# A null time puts it back in force.
REVOKE_GRANTS = Statement(
    {"call_id": "uuid", "resource_type": "text", "resource_id": "text", "at": "timestamptz"},
    """UPDATE fcaudit_ownership SET revoked_at = given.at FROM {given}
    WHERE fcaudit_ownership.resource_id = given.resource_id AND fcaudit_ownership.resource_type = given.resource_type
    AND granted_by_id = given.call_id AND (given.at IS NULL OR revoked_at IS NULL)""",
)
JOIN_LINES = _insert("fcaudit_placeinline", {"resource": "text", "ordinal": "bigint", "call_id": "uuid"})
LEAVE_LINES = Statement(
    {"call_id": "uuid", "at": "timestamptz", "wrote": "boolean"},
    """UPDATE fcaudit_placeinline
    SET left_at = given.at, wrote_by = CASE WHEN given.wrote THEN (SELECT max(id) FROM fcaudit_event) END FROM {given}
    WHERE fcaudit_placeinline.call_id = given.call_id AND left_at IS NULL""",
)
KEEP_TRUE_RESULTS = _insert("fcaudit_trueresult", {"call_id": "uuid", "fact_for_id": "uuid", "encrypted": "text"})
FORGET_TRUE_RESULTS = Statement(
    {"call_id": "uuid"},
    "DELETE FROM fcaudit_trueresult WHERE fact_for_id IN (SELECT call_id FROM {given})",
)
REMEMBER_OPEN_CALLS = _insert("fcaudit_openmcpcall", {"fingerprint": "text", "turn_id": "uuid", "request": "text"})
FORGET_OPEN_CALL = (
    "DELETE FROM fcaudit_openmcpcall WHERE fingerprint = %s AND request = %s AND turn_id = %s RETURNING 1"
)

# Following calls.

CALL_IDS_OF_TURN = Statement(
    {"turn_id": "uuid"},
    """SELECT given.place, call."position", call.id FROM {given} CROSS JOIN fcaudit_call call
    WHERE call.turn_id = given.turn_id ORDER BY "position" """,
)
# Those that a waiting request may have to do something about: they have ended, wait under rules, or are the app's.
_HAS_NEWS = """call.id = given.id AND call.revision <> given.revision AND (call.ended_at IS NOT NULL
    OR (call.rulings IS NOT NULL AND call.status <> 'running')
    OR (call.handler_type = 'app' AND call.status = 'queued' AND call.due_at IS NOT NULL))"""
WITH_NEWS = Statement(
    {"id": "uuid", "revision": "integer"},
    f"SELECT given.place FROM {{given}} CROSS JOIN fcaudit_call call WHERE {_HAS_NEWS}",
)
CHANGED_CALLS = Statement(
    {"id": "uuid", "revision": "integer"},
    f"""SELECT {_CALL} FROM {{given}} CROSS JOIN fcaudit_call call
    WHERE call.id = given.id AND call.revision <> given.revision""",
)
ORDER_IN_TURN = Statement(
    {"turn_id": "uuid"},
    """SELECT given.place, call.id, call."position", call.status, call.due_at IS NULL, call.waits_for, call.sequential
    FROM {given} CROSS JOIN fcaudit_call call WHERE call.turn_id = given.turn_id""",
)
FRONTS_OF_ITS_LINES = Statement(
    {"id": "uuid"},
    f"""SELECT ({_FRONT_OF_LINE.format("had.resource")}) FROM {{given}}
    CROSS JOIN fcaudit_placeinline had WHERE had.call_id = given.id""",
)
# With no conversation, a run stands in for one.
WAITING_IN_CONVERSATION = Statement(
    {"app_id": "bigint", "conversation": "text", "run": "text"},
    """SELECT given.place, call.id FROM {given} CROSS JOIN fcaudit_call call
    WHERE call.ended_at IS NULL AND call.status = 'queued' AND call.due_at IS NULL
    AND call.app_id + 0 = given.app_id
    AND coalesce(call.conversation, call.run) = coalesce(given.conversation, given.run)
    ORDER BY call.id""",
)
# The status is an expression, so that no planner starts from all the calls that have it.
OPEN_REPEATS = Statement(
    {"id": "uuid"},
    """SELECT call.id FROM {given} CROSS JOIN fcaudit_call call
    WHERE call.duplicate_of_id = given.id AND call.status || '' IN ('queued', 'unknown')""",
)
REPEATS = Statement(
    {"id": "uuid"},
    f"SELECT given.id, {_CALL} FROM {{given}} CROSS JOIN fcaudit_call call WHERE call.duplicate_of_id = given.id",
)

# Finding what a lost message or a dead process left behind. These take plain parameters.

_UNENDED = "FROM fcaudit_call WHERE ended_at IS NULL AND"
READY_FOR_A_WORKER = f"""SELECT id, app_id, tool, tool_version_id {_UNENDED} status = 'queued' AND handler_type <> 'app'
    AND due_at <= %s AND (attempts > 0 OR due_at <= %s) ORDER BY due_at"""
READY_MCP_CALLS = f"""SELECT id, app_id, tool, tool_version_id {_UNENDED} status = 'queued' AND handler_type = 'mcp'
    AND due_at <= %s ORDER BY due_at"""
# Not a join: planned while the table is small, that would go on reading every call, twice a second.
_THAT_STOOD = "FROM fcaudit_call WHERE id = stood.call_id"
# A call that the app runs after a hold has time limits of its own, which `lifecycle.is_overdue` applies.
OVERDUE = f"""SELECT app_id, id {_UNENDED} status IN ('held', 'running') AND due_at <= %s
    UNION ALL SELECT app_id, id {_UNENDED} status = 'queued' AND due_at <= %s
    AND (due_at <= %s OR (handler_type = 'app' AND recheck))
    UNION ALL SELECT DISTINCT (SELECT app_id {_THAT_STOOD}), stood.call_id FROM fcaudit_placeinline stood
    WHERE stood.left_at IS NULL AND (SELECT listening_until {_THAT_STOOD} AND status <> 'unknown') <= %s"""
TURNS_WITH_WAITING_CALLS = f"""SELECT DISTINCT app_id, turn_id {_UNENDED}
    ((status = 'queued' AND due_at IS NULL) OR (status = 'held' AND sequential))"""
REPEATS_OF_SETTLED_CALLS = """SELECT repeat.app_id, repeat.id
    FROM fcaudit_call repeat JOIN fcaudit_call first ON first.id = repeat.duplicate_of_id
    WHERE repeat.app_id IN (SELECT id FROM fcaudit_app) AND repeat.status = 'unknown' AND first.status <> 'unknown'"""
# The app is an expression, so that the planner starts from the few calls that have not ended.
BACKLOG = f"""SELECT count(*) FROM (SELECT 1 {_UNENDED} status = 'queued' AND due_at IS NOT NULL
    AND app_id + 0 = %s AND handler_type <> 'app' LIMIT %s) AS ready"""

# Keeping the caps' running totals.

# A negative spend comes first, so that it never stays in a window after the spend that it corrects has left.
UNSUMMED_SPENDS = f"""SELECT spend.id, spend.bucket, spend.amount, spend.succeeded_at FROM fcaudit_spend spend
    WHERE {_OUTSIDE_TOTALS} AND spend.running_total IS NULL AND spend.succeeded_at IS NOT NULL
    ORDER BY spend.bucket, spend.succeeded_at, substr(spend.amount, 1, 1) <> '-' LIMIT %s"""
LAST_RUNNING_TOTAL = Statement(
    {"bucket": "text"},
    f"""SELECT spend.bucket, spend.running_total, spend.succeeded_at FROM {{given}} CROSS JOIN fcaudit_spend spend
    WHERE spend.id = ({_LAST_TOTAL.format("summed.id", "IS NOT NULL")})""",
)
SAVE_RUNNING_TOTALS = Statement(
    {"id": "bigint", "total": "text", "at": "timestamptz"},
    """UPDATE fcaudit_spend SET running_total = given.total, succeeded_at = given.at FROM {given}
    WHERE fcaudit_spend.id = given.id""",
)

# The proxy's replies.

REPLY = _typed_columns(Reply)
REPLIES = Statement(
    {"id": "uuid"},
    f"SELECT {_listed(REPLY, 'reply')} FROM {{given}} CROSS JOIN fcaudit_reply reply WHERE reply.id = given.id",
)
# For each mark, the newest reply that has it and the one before. Some servers give every call the same id.
# Without `+ 0`, PostgreSQL could walk back through the whole table by id, for a mark that nothing has.
_WITH_MARK = "(SELECT reply_id FROM fcaudit_replymark WHERE mark = given.mark ORDER BY id + 0 DESC LIMIT 1 OFFSET {})"
LATEST_WITH_MARK = Statement(
    {"mark": "text"},
    f"SELECT given.mark, {_WITH_MARK.format(0)}, {_WITH_MARK.format(1)} FROM {{given}}",
)
MARKS_IN_CONVERSATION = Statement(
    {"app_id": "bigint", "conversation": "text"},
    """SELECT marked.mark, marked.reply_id FROM {given}
    CROSS JOIN fcaudit_reply reply CROSS JOIN fcaudit_replymark marked
    WHERE reply.app_id = given.app_id AND reply.conversation = given.conversation AND marked.reply_id = reply.id
    ORDER BY marked.id DESC""",
)
# The row is there already if it was stored before the gate ran a write of its turn.
_SET_AT_THE_END = _taken_from("excluded", ("claims", "writes", "handed_out", "held", "encrypted_rounds"))
PUT_REPLY = _insert("fcaudit_reply", REPLY, f"ON CONFLICT (id) DO UPDATE SET {_SET_AT_THE_END}")
ADD_REPLY_MARK = _insert("fcaudit_replymark", {"mark": "text", "reply_id": "uuid"})
