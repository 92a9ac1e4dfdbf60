"""This process's open MCP sessions. They are bounded in number, and in how long they may be idle."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from uuid import uuid4

import anyio
import httpx2
from django.conf import settings
from mcp import Client
from mcp.client import MCPMessage, SendNext

from fcaudit.engine import loop
from fcaudit.engine.handlers.attempts import Exchange, TooLate
from fcaudit.engine.handlers.http_client import before_each_write
from fcaudit.engine.handlers.mcp import routing, servers
from fcaudit.engine.handlers.mcp.connections import BadReply, connect
from fcaudit.policy.definition import Handler

CALL_ID = "fcaudit/call_id"
_CLOSING_S = 5
# How long after its opening a spare connection is used again. It goes by the revision and the tools that the server had
# then, and a write that an upgraded server turns away for that would end `unknown`.
_SPARE_FOR_S = 5


class Ended(BadReply):
    def __init__(self) -> None:
        super().__init__("the server exited or closed the connection")


class Session:
    """One connection, which several calls may use at once. It is opened by the first call that needs it.

    The SDK's client must be entered and left by one task, so the session has a task of its own.
    """

    def __init__(
        self, handler: Handler, app: str, *, keep: bool, on_change: Callable[["Session"], None], is_spare: bool = False
    ) -> None:
        self.id = uuid4()
        self.handler = handler
        self.app = app
        # Whether it stays open when no call is using it.
        self.keep = keep
        # Whether the server may remember something from one call to the next. Known once the session is open.
        self.has_state = False
        # A connection to a server that keeps no sessions. It belongs to no caller, and serves one call after another.
        self.is_spare = is_spare
        # The tools that a spare connection has listed, and need not list again.
        self.listed: set[str] = set()
        # Whether the latest call ran to its end. After an error or a timeout, the connection may be broken.
        self.was_answered = False
        self._has_cookies = False
        self.users = 0
        self.opened_at = self.used_at = time.monotonic()
        # What broke the connection.
        self.error: Exception | None = None
        # The calls under way, by id.
        self.exchanges: dict[str, Exchange] = {}
        self._on_change = on_change
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._task: asyncio.Task[None] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def has_ended(self) -> bool:
        return self._ending.is_set()

    @property
    def is_closed(self) -> bool:
        return self.has_ended and (self._task is None or self._task.done())

    @property
    def may_serve_anyone(self) -> bool:
        """Not once the server has given a session id or a cookie, by which it would take the next user for the last."""
        is_fresh = time.monotonic() - self.opened_at < _SPARE_FOR_S
        return is_fresh and self.was_answered and not (self.has_state or self._has_cookies or self.has_ended)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            yield
        finally:
            self.users -= 1
            self.used_at = time.monotonic()
            is_wanted = self.keep and (self.may_serve_anyone or not self.is_spare)
            if not self.users and is_wanted and self._client.done() and not self.has_ended:
                idle_s = _SPARE_FOR_S if self.is_spare else settings.FCAUDIT_MCP_IDLE_S
                self._idle_timer = asyncio.get_running_loop().call_later(idle_s, self.end)
                self._on_change(self)
            elif not self.users:
                self.end()

    async def client(self) -> Client:
        """Wait until the session is open, or raise what kept it from opening."""
        if self._task is None and not self.has_ended:
            self._task = loop.spawn(self._hold_open())
            self._task.add_done_callback(lambda _: self.end())
        if self._task:
            either: list[asyncio.Future[Any]] = [self._client, self._task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self.has_ended or not self._client.done():
            raise self.error or Ended
        return self._client.result()

    def end(self) -> None:
        """Start closing. A server that was started by a command is stopped, with its process group."""
        if not self.has_ended:
            self._ending.set()
            self._scope.deadline = asyncio.get_running_loop().time() + (_CLOSING_S if self._client.done() else 0)
        if self._idle_timer:
            self._idle_timer.cancel()
        self._on_change(self)

    async def close(self) -> None:
        self.end()
        if self._task:
            await asyncio.wait([self._task])

    async def _hold_open(self) -> None:
        try:
            if self.handler.server:
                self.has_state = not servers.named(self.handler.server).stateless
                connection = connect(self.handler, middleware=[self._before_message], on_exit=self.end)
            else:
                connection = connect(self.handler, on_request=[self._before_request], on_response=[self._on_response])
            with self._scope:
                async with connection as client:
                    self._client.set_result(client)
                    await self._ending.wait()
        except Exception as error:
            self.error = error

    # Only `tools/call` has an effect. So a failure during the handshake counts as a call that was not sent.

    async def _before_message(self, message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
        if message.method == "tools/call":
            if self.has_ended:
                raise Ended
            self._exchange(message.meta[CALL_ID]).before_sending()
        return await call_next(message)

    async def _before_request(self, request: httpx2.Request) -> None:
        if request.method == "POST" and (message := json.loads(request.content)).get("method") == "tools/call":
            exchange = self._exchange(message["params"]["_meta"][CALL_ID])
            request.headers.update(exchange.attempt.trace_headers | {"Idempotency-Key": exchange.attempt.id})
            request.extensions["trace"] = before_each_write(exchange.before_sending)

    def _exchange(self, call_id: str) -> Exchange:
        if call_id not in self.exchanges:
            raise TooLate
        return self.exchanges[call_id]

    async def _on_response(self, response: httpx2.Response) -> None:
        self.has_state |= "Mcp-Session-Id" in response.headers
        self._has_cookies |= "Set-Cookie" in response.headers
        # Many servers answer 400 for a session that they have forgotten, where the specification says 404.
        if response.status_code == 400 and self._client.done() and response.request.method == "POST":
            self.keep = False


class SessionPool:
    """Use and close it on one event loop."""

    def __init__(self) -> None:
        self._kept: dict[str, Session] = {}
        # Also those that serve a single call, and those that are closing.
        self._all: set[Session] = set()
        # The spare connections, each with its app and server.
        self._spares: dict[Session, tuple[str, dict[str, Any]]] = {}
        self._changed = asyncio.Event()

    @property
    def keeps_any(self) -> bool:
        return bool(self._kept)

    @asynccontextmanager
    async def use(self, key: str | None, handler: Handler, app: str) -> AsyncIterator[Session]:
        """The session that is kept under `key`, or a new one. With no key, it serves one call."""
        while not (session := self._find(key)) and not self._make_room(handler):
            self._changed.clear()
            await self._changed.wait()
        if session is None:
            session = Session(handler, app, keep=key is not None, on_change=self._note_change)
            self._all.add(session)
            if key:
                self._kept[key] = session
        with session.in_use():
            yield session

    @contextmanager
    def borrow(self, handler: Handler, app: str) -> Iterator[Session]:
        """A spare connection, which saves the handshake. No other call has it meanwhile: a bad reply ends it."""
        wanted = (app, routing.server_of(handler))
        idle = (one for one, serves in self._spares.items() if not one.users and serves == wanted)
        session = next((one for one in idle if one.may_serve_anyone), None)
        if session is None:
            session = Session(handler, app, keep=True, on_change=self._note_change, is_spare=True)
            self._all.add(session)
            self._spares[session] = wanted
        with session.in_use():
            yield session

    def end_idle_spares(self, handler: Handler) -> None:
        """After one has failed. If the server was restarted in another mode, each would fail a call of its own."""
        for spare in [one for one in self._spares if not one.users and one.handler.url == handler.url]:
            spare.end()

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in list(self._all)))

    def _find(self, key: str | None) -> Session | None:
        session = self._kept.get(key) if key else None
        return session if session and session.keep and not session.has_ended else None

    def _make_room(self, handler: Handler) -> bool:
        """At the limit, end an idle session. False if the call must wait, as every process is busy or still exiting."""
        limit = settings.FCAUDIT_MCP_PROCESSES if handler.server else settings.FCAUDIT_MCP_SESSIONS
        alike = [one for one in self._all if bool(one.handler.server) == bool(handler.server) and not one.is_spare]
        live = [one for one in alike if not one.has_ended and (one.keep or handler.server)]
        per_app = Counter(one.app for one in live)
        # The app that holds most gives way, so that a busy app does not cost a quiet one its state.
        idle = sorted((one for one in live if not one.users), key=lambda one: (-per_app[one.app], one.used_at))
        for session in idle[: max(len(live) + 1 - limit, 0)]:
            session.end()
        return not handler.server or len(alike) < limit

    def _note_change(self, session: Session) -> None:
        if session.has_ended:
            self._kept = {key: one for key, one in self._kept.items() if one is not session}
            self._spares.pop(session, None)
        if session.is_closed:
            self._all.discard(session)
        self._changed.set()
