"""What the database knows of MCP sessions: whose each is, which worker holds it, and whether it has been lost.

A session lives in one process's memory. So the calls of its conversation are left to that worker while it is alive.
"""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone

from fcaudit.engine import catalog
from fcaudit.engine.database import sql, threads
from fcaudit.engine.store import lookups
from fcaudit.engine.store.bulk import Statement
from fcaudit.engine.store.conversations import is_by_a_bound_key
from fcaudit.models import Call, McpSession, Worker
from fcaudit.policy.definition import Handler

# A conversation that is taken up again after this long gets a new session without being told.
_REMEMBERED_FOR = timedelta(days=30)
# `used_at` only starts those days, so it is not worth a commit for every call.
_USE_NOTED_EVERY = timedelta(minutes=1)

_SENDER = Statement(
    {"id": "uuid"},
    f"""SELECT given.place, turn.actor, turn.conversation, turn.run, turn."by", {is_by_a_bound_key("turn")},
    call.fact_for_id FROM {{given}} CROSS JOIN fcaudit_call call CROSS JOIN fcaudit_turn turn
    WHERE call.id = given.id AND turn.id = call.turn_id""",
)
# The worker that holds a conversation, and its session if `begin_call` would find nothing to note or to refuse.
_HOLDER = Statement(
    {"key": "text", "call_id": "uuid", "used_since": "timestamptz"},
    """SELECT given.place, kept.worker, CASE WHEN kept.used_at > given.used_since AND NOT kept.must_tell
    AND (kept.lost_at IS NULL OR kept.lost_at < call.created_at) THEN kept.session END
    FROM {given} CROSS JOIN fcaudit_mcpsession kept CROSS JOIN fcaudit_call call
    WHERE kept."key" = given."key" AND call.id = given.call_id""",
)


@dataclass(frozen=True)
class Caller:
    """One call's link to its conversation's session."""

    session_key: str
    call_id: UUID
    # False for the read of a rule's fact, whose outcome the model never sees.
    is_the_model: bool
    # The session that has the state which the model counts on, if `claim` found one.
    cleared_for: UUID | None = None


async def caller_of(app_id: int, call_id: UUID, handler: Handler) -> Caller | None:
    """None if nothing tells this caller from a stranger, so that no session may be kept for it."""
    if not (found := await lookups.find(_SENDER, {"id": call_id})):
        raise Call.DoesNotExist
    actor, conversation, run, by, is_bound, fact_for_id = found
    if actor:
        # A bound API key is in the user's own hands, and may name any conversation. So it never gets the app's session.
        who = ["actor", actor, bool(is_bound), conversation]
    elif conversation or run:
        who = ["no actor", by, conversation or [run]]
    else:
        return None
    app = await threads.run_if_it_blocks(catalog.last_known, app_id)
    return Caller(app.digest("mcp session", who, server_of(handler)), call_id, not fact_for_id)


def server_of(handler: Handler) -> dict[str, Any]:
    """All that a connection depends on, such as the URL and the headers. Tools that agree in it may share one."""
    return {name: value for name, value in handler.as_json().items() if name != "name"}


async def claim(caller: Caller, worker: UUID) -> Caller | None:
    """None if another worker is to run the call. This one takes the conversation unless a live worker has it."""
    given = {"key": caller.session_key, "call_id": caller.call_id, "used_since": timezone.now() - _USE_NOTED_EVERY}
    holder, session = (one and sql.as_uuid(one) for one in await lookups.find(_HOLDER, given) or (None, None))
    if holder == worker:
        return replace(caller, cleared_for=session)
    return caller if await threads.run(_take_from, holder, caller, worker) else None


def _take_from(holder: UUID | None, caller: Caller, worker: UUID) -> bool:
    if holder and Worker.alive().filter(id=holder).exists():
        return False
    row, now = McpSession.objects.filter(key=caller.session_key), timezone.now()
    with sql.atomic():
        if holder:
            return bool(row.filter(worker=holder).update(worker=worker))
        McpSession.objects.filter(used_at__lt=now - _REMEMBERED_FOR).delete()
        new = McpSession(key=caller.session_key, worker=worker, used_at=now)
        McpSession.objects.bulk_create([new], ignore_conflicts=True)
        return row.filter(worker=worker).exists()


async def begin_call(caller: Caller, worker: UUID, session: UUID) -> bool:
    """Whether the call may be sent in this session. It may not if the model counts on the state of an earlier one."""
    return caller.cleared_for == session or await threads.run(_note_use, caller, worker, session)


def _note_use(caller: Caller, worker: UUID, session: UUID) -> bool:
    row = McpSession.objects.filter(key=caller.session_key, worker=worker)
    with sql.atomic():
        if not row.update(used_at=timezone.now()):
            # This worker seemed dead for a while, and another has taken the conversation.
            return False
        stored = row.get()
        if stored.session not in (None, session) or (stored.must_tell and caller.is_the_model):
            note_loss(caller)
            return False
        # Of three calls in one response, the second and third were also proposed before the model knew.
        if stored.lost_at and Call.objects.filter(id=caller.call_id, created_at__lte=stored.lost_at).exists():
            return False
        if stored.session is None:
            row.update(session=session)
        return True


def note_loss(caller: Caller) -> None:
    """This call is about to end as `session_lost`. Those that are proposed after it may start afresh."""
    with sql.atomic():
        row = McpSession.objects.filter(key=caller.session_key)
        row.update(session=None, lost_at=timezone.now(), must_tell=not caller.is_the_model)


def release(caller: Caller) -> None:
    """The server turned out to keep no sessions, so any worker may run its calls."""
    with sql.atomic():
        McpSession.objects.filter(key=caller.session_key).delete()
