"""Runs one MCP `tools/call` as a turn.

MCP has no "not finished yet" answer and no idempotency key. A client that times out can only call again, and a
refund must not then run twice. So the commit that records a write also stores an `OpenMcpCall` row, keyed by a
fingerprint of the actor, tool and arguments. While the row exists, the same call joins the first one. The row is
deleted once the outcome has gone to a client that is still listening.

Reads, `repeatable` writes and tools of undeclared effect run each time. They get a row only while they wait for a
person.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID, uuid4

from django.db import Error

from fcaudit import engine
from fcaudit.api.mcp import results
from fcaudit.api.mcp.elicitation import SignedQuestion, Ticket
from fcaudit.audit.change import Change, commit
from fcaudit.core import claims, end_states
from fcaudit.core.admission import Admitted, OpenUnderOlderFingerprint, Submission
from fcaudit.core.apps import RegisteredTool
from fcaudit.core.calls import Call, Ended, Json
from fcaudit.core.snapshot import OpenCall
from fcaudit.core.traces import TraceContext
from fcaudit.engine import catalog, turns
from fcaudit.engine.database import sql, threads
from fcaudit.engine.store import following, statements
from fcaudit.engine.tracing import spans
from fcaudit.engine.waiting import Waiter
from fcaudit.engine.wakeups import Headway
from fcaudit.errors import Forbidden, Unconfirmed
from fcaudit.models import OpenMcpCall
from fcaudit.policy.jsontext import canonical
from fcaudit.providers import dialects
from fcaudit.providers.envelope import field
from fcaudit.registry.keys import Caller


@dataclass(frozen=True, kw_only=True)
class McpCaller:
    """Who makes an MCP request: the API key, and what the request's headers say."""

    caller: Caller
    actor: str | None
    conversation: str | None
    run: str | None
    idempotency_key: str | None
    roles: list[str] | None = None
    context: Any = None
    trace: TraceContext | None = None
    # Set if the client wants to hear of the call's progress.
    on_progress: Callable[[Headway], None] | None = None

    @property
    def is_anonymous(self) -> bool:
        """Nothing tells this caller from another, so it never gets the outcome of an earlier call."""
        return not (self.actor or self.conversation or self.run)

    def name_of(self, request_id: Any) -> str:
        """A digest that identifies a request, for `notifications/cancelled`.

        Two clients with the same API key and actor may use the same request id. That is safe: a mistaken cancel only
        keeps a call's row for longer.
        """
        return self.caller.app.digest("mcp request", self.caller.by, self.actor, request_id)


@dataclass(frozen=True)
class CallReply:
    # The request's `result`. With a question, it is for a client that cannot ask its user.
    result: Json
    question: SignedQuestion | None


def offered(asker: McpCaller) -> list[str]:
    """The tools that this caller may call. Those that the app runs are left out: an MCP client cannot run one."""
    return [name for name, tool in catalog.of(asker.caller.app).catalog.tools.items() if _may_call(asker, tool)]


def is_offered(asker: McpCaller, name: Any) -> bool:
    """Like `name in offered(asker)`, without going through a thousand tools."""
    tool = catalog.of(asker.caller.app).catalog.tools.get(name) if isinstance(name, str) else None
    return tool is not None and _may_call(asker, tool)


def _may_call(asker: McpCaller, tool: RegisteredTool) -> bool:
    return tool.is_permitted(asker.roles or (), None) and not tool.run_by_app


async def call(
    asker: McpCaller, message: Json, wait_s: float, hung_up: asyncio.Future[None], *, is_small: bool
) -> CallReply:
    """Raises RequestError to refuse the request. A message that `is_small` is read on the event loop."""
    run = threads.run_if_it_blocks if is_small else threads.run
    submission, open_call = await run(_prepare, asker, message)
    asks_again = False
    wakeups = engine.current().wakeups
    with (
        spans.turn(submission) as submission,
        Waiter(submission.turn.id, asker.caller.by, hung_up) as waiter,
        ExitStack() as hearing,
    ):
        hearing.enter_context(wakeups.hearing_progress(submission.turn.id, asker.on_progress))
        try:
            admitted = await engine.current().submit(submission)
        except OpenUnderOlderFingerprint:
            await threads.run(_rename_stored_row, asker, submission.older_fingerprint, open_call)
            submission = replace(submission, older_fingerprint=None)
            admitted = await engine.current().submit(submission)
        if admitted.calls is None and asker.is_anonymous and submission.open_call:
            admitted = await _turn_away(submission, admitted)
        if admitted.turn.id != submission.turn.id:
            hearing.enter_context(wakeups.hearing_progress(admitted.turn.id, asker.on_progress))
            try:
                asks_again = await threads.run(_take_over, open_call)
            except Error as error:
                raise Unconfirmed from error
        await waiter.follow(admitted.turn, admitted.calls)
        [made] = (await waiter.wait(wait_s)).calls
    return await _deliver(asker, open_call, made, hung_up, asks_again)


async def _turn_away(submission: Submission, earlier: Admitted) -> Admitted:
    """Record an anonymous caller's write as a repeat, because nobody has collected the outcome of the same write.

    The caller may be retrying, or may be another user. So the call does not run, and does not get the first one's
    result. If the first has ended, its row is deleted, and the next such call counts as new.
    """
    if earlier.turn.id == submission.turn.id:
        return earlier
    [first, *_] = await threads.run(following.calls_of, earlier.turn.id)
    repeats = {call_id: replace(one, repeats=first.id) for call_id, one in submission.candidates.items()}
    admitted = await engine.current().submit(replace(submission, open_call=None, candidates=repeats))
    if not first.is_open:
        with suppress(Error):
            await threads.run(_forget_turn, earlier.turn.id)
    return admitted


async def take_up(asker: McpCaller, message: Json, ticket: Ticket) -> None:
    """Make this request, which brings the user's answer, the one that collects the ticket's call."""
    open_call = _open_call(asker, message, _fingerprint(asker, message))
    if open_call.fingerprint != ticket.fingerprint:
        raise Forbidden("The question was about another call.", code="wrong_question")
    await threads.run(_take_over, open_call)


async def follow(
    asker: McpCaller, message: Json, ticket: Ticket, wait_s: float, hung_up: asyncio.Future[None]
) -> CallReply:
    """Wait for a call whose question the user has been asked."""
    with engine.current().wakeups.hearing_progress(ticket.turn_id, asker.on_progress):
        [made] = (await turns.look(asker.caller, ticket.turn_id, wait_s, hung_up)).calls
    open_call = _open_call(asker, message, _fingerprint(asker, message))
    return await _deliver(asker, open_call, made, hung_up, asks_again=False)


async def _deliver(
    asker: McpCaller, open_call: OpenCall, made: Call, hung_up: asyncio.Future[None], asks_again: bool
) -> CallReply:
    """Build the reply, and delete the call's row if the client is now getting its outcome."""
    # If the tool's version cannot be read, the model gets the more careful words.
    is_remembered = made.proposed.is_write
    with suppress(Error):
        is_remembered = is_remembered and await threads.run_if_it_blocks(_runs_once, made)
        has_outcome = not made.is_open if is_remembered else made.ended
        if asks_again:
            await threads.run(_note_asked_again, asker, made)
        waits_for_a_person = made.awaits == "user" or (made.awaits and made.proposed.is_write)
        if waits_for_a_person and not is_remembered and not asker.is_anonymous:
            await threads.run(_remember, open_call, made.turn_id, open_call.request)
            is_remembered = True
        if (is_remembered or made.review.needs_approval or asks_again) and has_outcome and not hung_up.done():
            forgotten = await threads.run(_forget, open_call, made.turn_id)
            if forgotten and hung_up.done():
                await threads.run(_remember, open_call, made.turn_id, None)
    told = _reply(made, asks_again, is_remembered, asker.is_anonymous)
    result = results.of(made, told, is_repeat=asks_again or made.duplicate_of is not None)
    if made.awaits != "user":
        return CallReply(result, None)
    ticket = Ticket(made.turn_id, made.id, open_call.fingerprint).signed(asker.caller, asker.actor)
    return CallReply(result, SignedQuestion(made.rulings.question or "", ticket))


def cancel(asker: McpCaller, request_id: Any) -> None:
    """The client will not read that request's answer. The call itself goes on."""
    with sql.atomic():
        OpenMcpCall.objects.filter(request=asker.name_of(request_id)).update(request=None)


def _prepare(asker: McpCaller, message: Json) -> tuple[Submission, OpenCall]:
    params = message.get("params")
    name = field(params, "name")
    body = {
        "actor": asker.actor,
        "dialect": "mcp",
        "proposal": message,
        "conversation": asker.conversation,
        "run": asker.run or (asker.conversation and (asker.idempotency_key or str(uuid4()))),
        # The list is stored with the turn, and only a wrong name needs all of it, for the suggestion.
        "allowed_tools": [name] if is_offered(asker, name) else offered(asker),
        "roles": asker.roles,
        "context": asker.context,
    }
    # MCP's own place for a trace goes before the header, which may belong to the connection.
    meta = field(params, "_meta")
    trace = TraceContext.read(field(meta, "traceparent"), field(meta, "tracestate")) or asker.trace
    submission, _ = turns.prepare(asker.caller, body, asker.idempotency_key, app_runs_lookups=False, trace=trace)
    open_call = _open_call(asker, message, fingerprint := _fingerprint(asker, message))
    if asker.is_anonymous and asker.idempotency_key:
        return submission, open_call
    older = fingerprint if asker.conversation or asker.caller.is_bound else None
    return replace(submission, open_call=open_call, older_fingerprint=older), open_call


def _open_call(asker: McpCaller, message: Json, fingerprint: str) -> OpenCall:
    if asker.conversation or (asker.run and not asker.actor):
        fingerprint = asker.caller.app.digest("mcp in", fingerprint, asker.conversation or [asker.run])
    return OpenCall(asker.caller.own_name(fingerprint), asker.name_of(message["id"]))


def _fingerprint(asker: McpCaller, message: Json) -> str:
    [proposed] = dialects.get("mcp").read(message).calls
    return asker.caller.app.digest("mcp", asker.actor, proposed.name, canonical(proposed.arguments or {}))


def _rename_stored_row(asker: McpCaller, older: str | None, open_call: OpenCall) -> None:
    """A retry across the upgrade must find its write.

    Releases up to 0.2 left the conversation, and that the key is bound, out of a fingerprint.
    """
    stored = OpenMcpCall.objects.filter(pk=older)
    its_turn = asker.caller.own_turns().filter(pk__in=stored.values("turn_id"), conversation=asker.conversation)
    if its_turn.exists():
        with sql.atomic():
            stored.update(fingerprint=open_call.fingerprint)


def _runs_once(made: Call) -> bool:
    version_id = made.proposed.tool_version_id
    return version_id is not None and claims.runs_once(catalog.definition(made.origin.app_id, version_id))


def _take_over(open_call: OpenCall) -> bool:
    """Make this request the one whose answer counts as delivered. False if the call has no row."""
    with sql.atomic():
        return bool(OpenMcpCall.objects.filter(pk=open_call.fingerprint).update(request=open_call.request))


def _forget(open_call: OpenCall, turn_id: UUID) -> bool:
    return bool(sql.change(statements.FORGET_OPEN_CALL, [open_call.fingerprint, open_call.request, turn_id]))


def _forget_turn(turn_id: UUID) -> None:
    with sql.atomic():
        OpenMcpCall.objects.filter(turn_id=turn_id).delete()


def _remember(open_call: OpenCall, turn_id: UUID, request: str | None) -> None:
    with sql.atomic():
        OpenMcpCall.objects.get_or_create(pk=open_call.fingerprint, defaults={"turn_id": turn_id, "request": request})


def _note_asked_again(asker: McpCaller, made: Call) -> None:
    def work(change: Change) -> None:
        change.record(made.origin.app_id, "mcp_asked_again", f"call {made.id}", {"status": made.status})

    commit(asker.caller.by, work)


def _reply(made: Call, asks_again: bool, is_remembered: bool, is_anonymous: bool) -> Json:
    if isinstance(made.state, Ended):
        # The stored reply stays as it was when the call is settled, so a later question gets a fresh one.
        ended = end_states.like(made.state.at, made.state) if asks_again else made.state
        if ended.status == "unknown" and made.proposed.effect == "undeclared":
            ended = end_states.free_to_retry(ended)
        assert ended.model_reply is not None
        return ended.model_reply
    state = "is waiting for a person's approval" if made.status == "held" else "has not finished yet"
    if made.awaits == "user":
        state = "is waiting for the user to confirm it, which you cannot do for them"
    message = f"This call {state}. It has not failed, and may still be carried out. Tell the user so."
    if is_remembered or asks_again:
        message += " Do not try it another way. The same call is not run again."
        message += "" if is_anonymous else " It only gives this one's outcome."
    elif made.proposed.is_write:
        message += " The same call again would be a new one, and might be carried out as well."
    retryable = made.proposed.effect != "write"
    return {"error": {"code": "pending", "message": message, "problems": [], "retryable": retryable}}
