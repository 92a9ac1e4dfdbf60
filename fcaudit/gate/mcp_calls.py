"""One MCP `tools/call`, as a turn.

MCP has no "not yet" and no retry key. A client that hears no outcome can only call again, which must not run twice.
"""

from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from fcaudit import dialects
from fcaudit.audit.change import Change, commit
from fcaudit.checks.jsontext import canonical
from fcaudit.dialects.envelope import field
from fcaudit.errors import NotFound
from fcaudit.execution import endings
from fcaudit.gate import request, turns
from fcaudit.gate.progress import Progress
from fcaudit.models import App, Call, OpenMcpCall, Status
from fcaudit.registry import catalog
from fcaudit.registry.keys import Caller

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Asker:
    caller: Caller
    actor: str | None
    conversation: str | None
    run: str | None
    idempotency_key: str | None


def offered(app: App) -> list[str]:
    """An MCP client has no roles, and cannot be handed a call to run."""
    tools = catalog.of(app)
    return [name for name in tools.permitted((), None) if tools.entries[name].handler_type != "app"]


def turn_body(asker: Asker, message: Json, wait_s: float) -> Json:
    name, names = field(message.get("params"), "name"), offered(asker.caller.app)
    return {
        "actor": asker.actor,
        "dialect": "mcp",
        "proposal": message,
        "conversation": asker.conversation,
        "run": asker.run or (asker.conversation and (asker.idempotency_key or str(uuid4()))),
        # The list is stored with the turn, and only a wrong name needs all of it, for the suggestion.
        "allowed_tools": [name] if name in names else names,
        "wait_s": wait_s,
    }


def call(asker: Asker, body: Json) -> Json:
    """The `result` of the request. Raises RequestError to refuse it."""
    caller, asked = asker.caller, request.read(body)
    [proposed] = asked.proposal.calls
    fingerprint = caller.app.digest("mcp", asker.actor, proposed.name, canonical(proposed.arguments or {}))
    if earlier := _ask_after(caller, fingerprint, asked.body.wait_s):
        [made] = earlier.calls
        commit(caller.by, lambda change: _note_asked_again(change, made, fingerprint))
        told = _outcome_now(made) if made.ended else _not_yet(made)
    else:
        [made] = turns.submit(caller, body, asker.idempotency_key).calls
        if made.is_write and _is_open(made):
            commit(caller.by, lambda change: _remember(change, made, fingerprint))
        told = made.told if made.ended else _not_yet(made)
    [result] = dialects.get("mcp").write([({}, told)])
    return result | {"_meta": {"fcaudit/call_id": str(made.id), "fcaudit/status": made.status}}


def _is_open(call: Call) -> bool:
    return not call.ended or call.status == Status.UNKNOWN


def _ask_after(caller: Caller, fingerprint: str, wait_s: float) -> Progress | None:
    turn_id = OpenMcpCall.objects.filter(pk=fingerprint).values_list("turn_id", flat=True).first()
    try:
        return turns.look(caller, turn_id, wait_s) if turn_id else None
    except NotFound:
        return None


def _remember(change: Change, call: Call, fingerprint: str) -> None:
    change.lock(fingerprint)
    OpenMcpCall.objects.update_or_create(pk=fingerprint, defaults={"turn_id": call.turn_id})


def _note_asked_again(change: Change, call: Call, fingerprint: str) -> None:
    change.record(call.app_id, "mcp_asked_again", f"call {call.id}", {"status": call.status})
    if not _is_open(call):
        change.begin()
        OpenMcpCall.objects.filter(pk=fingerprint, turn_id=call.turn_id).delete()


def _outcome_now(call: Call) -> Json:
    """Not `call.told`, which stays as it was when the call is settled."""
    if call.status == Status.DUPLICATE:
        return {"output": call.result, "duplicate": True}
    return endings.like(call.created_at, call)["told"]


def _not_yet(call: Call) -> Json:
    state = "is waiting for a person's approval" if call.status == Status.HELD else "has not finished yet"
    message = f"This call {state}. It has not failed, and may still be carried out. Tell the user so."
    if call.is_write:
        message += " Do not try it another way. Exactly the same call, made later, only gives this one's outcome."
    return {"error": {"code": "pending", "message": message, "problems": [], "retryable": not call.is_write}}
