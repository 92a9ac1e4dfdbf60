"""Runs one attempt as one `tools/call`, in the session of its actor and conversation."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fcaudit.core import outcomes
from fcaudit.core.outcomes import Outcome
from fcaudit.engine.database import threads
from fcaudit.engine.handlers import hosts
from fcaudit.engine.handlers.attempts import Attempt, Exchange, Run
from fcaudit.engine.handlers.mcp import routing, servers
from fcaudit.engine.handlers.mcp.connections import cause
from fcaudit.engine.handlers.mcp.listing import list_tools
from fcaudit.engine.handlers.mcp.results import interpret, progress_callback
from fcaudit.engine.handlers.mcp.routing import Caller
from fcaudit.engine.handlers.mcp.sessions import CALL_ID, Session, SessionPool
from fcaudit.handling import is_listed
from fcaudit.policy.definition import Handler

if TYPE_CHECKING:
    from fcaudit.engine.worker.running import Job

_LOST = outcomes.not_done("The conversation's session with the MCP server had ended.", outcomes.SESSION_LOST)


class McpRunner:
    def __init__(self, worker_id: UUID) -> None:
        self._worker_id = worker_id
        self.sessions = SessionPool()
        # The URLs of servers that gave no session id. Their calls need no session kept, and may run in any worker.
        self._sessionless: set[str | None] = set()

    @asynccontextmanager
    async def reserve(self, handler: Handler, app: str, job: "Job | None") -> AsyncIterator[Run | None]:
        """Wait until there is room for the call's session. Gives None if another worker holds it."""
        if refusal := _why_not(handler, app):
            yield partial(_not_done, refusal)
            return
        if handler.url in self._sessionless:
            with self.sessions.borrow(handler, app) as session:
                yield partial(self._run, handler, session, None)
            return
        caller = await routing.caller_of(job.app_id, job.call_id, handler) if job else None
        is_stateless = handler.server and servers.named(handler.server).stateless
        if caller and not is_stateless and not (caller := await routing.claim(caller, self._worker_id)):
            yield None
            return
        async with self.sessions.use(caller.session_key if caller else None, handler, app) as session:
            yield partial(self._run, handler, session, caller)

    async def _run(self, handler: Handler, session: Session, caller: Caller | None, attempt: Attempt) -> Outcome:
        # A command that overruns is stopped, so no late answer can come.
        exchange = Exchange(replace(attempt, on_late=None) if handler.server else attempt)
        outcome = await exchange.carry_out(partial(self._call, handler, session, caller, exchange))
        if handler.server and outcome.status == "unknown" and outcome.reason == "timeout":
            await session.close()
        return outcome

    async def _call(self, handler: Handler, session: Session, caller: Caller | None, exchange: Exchange) -> None:
        call_id = exchange.attempt.id
        session.exchanges[call_id] = exchange
        # This task may outlast the reservation, to hear a late answer.
        with session.in_use():
            session.was_answered = False
            try:
                exchange.end(await self._send(handler, session, caller, exchange))
                session.was_answered = True
            except Exception as error:
                if isinstance(error, ConnectionClosedError) or session.has_ended:
                    # The session's own task has the cause.
                    await session.close()
                if session.is_spare:
                    self.sessions.end_idle_spares(handler)
                exchange.fail(f"The MCP request failed: {cause(session.error or error)}.")
            finally:
                if session.exchanges.get(call_id) is exchange:
                    del session.exchanges[call_id]

    async def _send(self, handler: Handler, session: Session, caller: Caller | None, exchange: Exchange) -> Outcome:
        attempt, client = exchange.attempt, await session.client()
        name = handler.name or attempt.tool
        if handler.url:
            await self._note_whether_sessionless(session, caller)
            if session.is_spare and session.has_state:
                # The server has begun to keep sessions. This one is nobody's, so a page opened in it would be gone
                # by the user's next call.
                return _LOST
            if client.protocol_version in MODERN_PROTOCOL_VERSIONS and name not in session.listed:
                # The listing tells the SDK which arguments this revision wants repeated in headers.
                tools = await list_tools(client, until=name)
                if session.is_spare:
                    session.listed = {tool.name for tool in tools}
        if caller and session.has_state and not await routing.begin_call(caller, self._worker_id, session.id):
            return _LOST
        meta: Any = {CALL_ID: attempt.id, "fcaudit/actor": attempt.actor, "fcaudit/not_after": exchange.not_after}
        meta |= attempt.trace_headers
        try:
            # Not `client.call_tool`, which sends the call again after certain replies.
            reply = await client.session.call_tool(
                name, attempt.arguments, progress_callback=progress_callback(attempt), meta=meta
            )
        except SessionNotFoundError:
            # The server turned the request away, so the call did not run.
            session.keep = False
            if caller:
                await threads.run(routing.note_loss, caller)
            return _LOST
        return interpret(reply)

    async def _note_whether_sessionless(self, session: Session, caller: Caller | None) -> None:
        if session.has_state:
            self._sessionless.discard(session.handler.url)
            return
        self._sessionless.add(session.handler.url)
        if not session.is_spare:
            session.keep = False
        if caller:
            await threads.run(routing.release, caller)


def _why_not(handler: Handler, app: str) -> str | None:
    if not handler.server:
        return None if handler.url and hosts.is_allowed(handler.url) else hosts.NOT_ALLOWED
    try:
        listed = servers.named(handler.server).apps
    except servers.CannotStart as error:
        return f"{error}."
    if listed is not None and not is_listed(app, listed):
        return f"The MCP server {handler.server!r} does not have the app {app!r} in its `apps`."
    return None


async def _not_done(message: str, attempt: Attempt) -> Outcome:
    return outcomes.not_done(message)
