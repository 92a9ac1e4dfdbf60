"""Submitting a turn, and looking at one."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import Error

from fcaudit import dialects
from fcaudit.audit.change import Change, commit
from fcaudit.checks.jsontext import canonical, printable
from fcaudit.db import rows
from fcaudit.errors import KeyReused, NotFound, RequestError, Unavailable
from fcaudit.gate import backlog, request
from fcaudit.gate.admission import Admission
from fcaudit.gate.judging import judge
from fcaudit.gate.progress import Progress, follow
from fcaudit.models import Call, Turn
from fcaudit.models.fields import ID_LENGTH, new_id
from fcaudit.registry import catalog
from fcaudit.registry.keys import Caller

_KEPT_OF_REFUSED_BODY = 65_536


def submit(caller: Caller, document: Any, idempotency_key: str | None = None) -> Progress:
    """Check, record and run a turn, given its body as `jsontext.loads` reads it. Raises RequestError to refuse it."""
    asked = request.read(document)
    caller.must_speak_for(asked.body.actor)
    identity = _identity(caller, document, idempotency_key)
    if earlier := _sent_before(caller, identity):
        return follow(caller, earlier, asked.body.wait_s)
    if asked.body.mode == "execute" and asked.proposal.calls:
        backlog.refuse_if_full(caller.app)
    judged = judge(caller.app, asked)

    def work(change: Change) -> tuple[Turn, list[Call] | None]:
        if change.contended and (joined := _sent_before(caller, identity)):
            return joined, None
        return Admission(change, caller, asked).admit(judged, **identity)

    turn, new_calls = commit(caller.by, work)
    return follow(caller, turn, asked.body.wait_s, new_calls)


def look(caller: Caller, turn_id: UUID, wait_s: float) -> Progress:
    for turn in rows.select(Turn, "id = %s", turn_id):
        if caller.may_see(turn.app_id, turn.actor) and turn.dialect in dialects.NAMES:
            return follow(caller, turn, wait_s)
    raise NotFound("There is no such turn.")


def record_refusal(caller: Caller, error: RequestError, body: bytes = b"", document: Any = None) -> None:
    """Shed load is not recorded, as that would add to it: the client sends the same turn again."""
    if isinstance(error, Unavailable):
        return
    refusal: dict[str, Any] = {"status": error.status, "code": error.code, "message": printable(error.message, 1000)}
    actor = caller.actor or (document.get("actor") if isinstance(document, dict) else None)
    actor = printable(actor, ID_LENGTH) if isinstance(actor, str) else None

    def work(change: Change) -> None:
        # A body that could not be read cannot be redacted either.
        if not catalog.of(caller.app).redacting_versions:
            refusal["body"] = body[:_KEPT_OF_REFUSED_BODY].decode(errors="backslashreplace")
        columns = {"app_id": caller.app.pk, "created_at": change.now, "by": caller.by, "actor": actor}
        change.add_turn(rows.new(Turn, id=new_id(change.now), refusal=refusal, **columns))

    with suppress(Error):
        commit(caller.by, work)


def _identity(caller: Caller, document: dict[str, Any], key: str | None) -> dict[str, str]:
    if key is None:
        return {}
    if not key or printable(key, ID_LENGTH) != key:
        raise RequestError(f"Idempotency-Key must be 1 to {ID_LENGTH} printable characters.")
    body = canonical({name: value for name, value in document.items() if name != "wait_s"})
    return {"idempotency_key": key, "body_digest": caller.app.digest("body", body)}


def _sent_before(caller: Caller, identity: dict[str, str]) -> Turn | None:
    if not identity:
        return None
    for turn in rows.select(Turn, "app_id = %s AND idempotency_key = %s", caller.app.pk, identity["idempotency_key"]):
        if turn.body_digest != identity["body_digest"]:
            raise KeyReused("This Idempotency-Key was already used with a different body.")
        return turn
    return None
