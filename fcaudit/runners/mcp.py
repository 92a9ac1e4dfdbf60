"""The `mcp` handler type: one session for each attempt, and one `tools/call` in it."""

import asyncio
from typing import Any

import httpx2
from mcp.types import CallToolResult, ResourceLink, TextContent
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fcaudit.checks.definition import Handler
from fcaudit.runners import attempts, hosts, loop, mcp_session
from fcaudit.runners.attempts import Attempt, Outcome

# How long a session has to say goodbye once its outcome is known.
_CLOSING_S = 5
# A write that overruns is left to finish, as its answer ends the doubt: for this long, while sessions are this few.
_LISTEN_S = 60
_MOST_LISTENING = 1000

# An event loop holds its tasks only weakly.
_sessions: set[asyncio.Task[None]] = set()


def run(handler: Handler, attempt: Attempt) -> Outcome:
    if not handler.url or not hosts.is_allowed(handler.url):
        return attempts.not_done(hosts.NOT_ALLOWED)
    return loop.wait_for(_Exchange(handler.url, handler, attempt).within_deadline())


class _Exchange:
    """The session is a task apart, because the SDK's clean-up can outlast a deadline."""

    outcome: asyncio.Future[Outcome]
    session: asyncio.Task[None]

    def __init__(self, url: str, handler: Handler, attempt: Attempt) -> None:
        self.url, self.handler, self.attempt = url, handler, attempt
        self.sent = False

    async def within_deadline(self) -> Outcome:
        if (seconds := self.attempt.seconds_left()) <= 0:
            return attempts.not_done("The worker was held up until the deadline had passed.", "timeout")
        self.outcome = asyncio.get_running_loop().create_future()
        self.session = asyncio.create_task(self._session())
        _sessions.add(self.session)
        self.session.add_done_callback(_sessions.discard)
        await asyncio.wait([self.outcome], timeout=seconds)
        if (
            not self.outcome.done()
            and self.sent
            and self.attempt.wants_late_answer
            and len(_sessions) < _MOST_LISTENING
        ):
            return Outcome("unknown", "timeout", message=self._too_slow(), late=loop.start(self._listen()))
        return self._close()

    async def _listen(self) -> Outcome:
        await asyncio.wait([self.outcome], timeout=_LISTEN_S)
        return self._close()

    def _close(self) -> Outcome:
        if not self.outcome.done():
            self._fail(self._too_slow(), "timeout")
            self.session.cancel()
        closing = asyncio.get_running_loop().call_later(_CLOSING_S, self.session.cancel)
        self.session.add_done_callback(lambda _: closing.cancel())
        return self.outcome.result()

    def _too_slow(self) -> str:
        return f"No complete answer within {self.attempt.timeout_s:g} s."

    async def _session(self) -> None:
        name = self.handler.name or self.attempt.tool
        about: Any = {"fcaudit/call_id": self.attempt.id, "fcaudit/actor": self.attempt.actor}
        try:
            async with mcp_session.connect(self.url, self.handler.headers, self._before_request) as client:
                if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    # The listing tells the SDK which arguments this revision wants repeated in headers.
                    await mcp_session.list_tools(client, until=name)
                if not self.outcome.done():
                    self.sent = True
                    # Not `client.call_tool`, which sends the call again after certain replies.
                    self._end(_interpret(await client.session.call_tool(name, self.attempt.arguments, meta=about)))
        except Exception as error:
            self._fail(f"The MCP request failed: {mcp_session.cause(error)}.", "tool_error")

    async def _before_request(self, request: httpx2.Request) -> None:
        if self.sent and not self.outcome.done() and request.method == "POST":
            request.headers["Idempotency-Key"] = self.attempt.id

    def _end(self, outcome: Outcome) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    def _fail(self, message: str, reason: str) -> None:
        if self.sent:
            self._end(attempts.in_doubt(message, reason))
        else:
            self._end(attempts.not_done(f"{message} The call was not sent.", reason))


def _interpret(reply: CallToolResult) -> Outcome:
    result = reply.structured_content
    if result is None:
        blocks = [_value(block) for block in reply.content]
        result = blocks[0] if len(blocks) == 1 else blocks or None
    result = attempts.within_limit(result)
    if not reply.is_error:
        return attempts.succeeded(result)
    # Only text is quoted: an object may hold what `redact` is to mask.
    words = f" {result}" if isinstance(result, str) else ""
    return Outcome("unknown", "tool_error", result, f"The tool reported an error.{words}")


def _value(block: Any) -> Any:
    if isinstance(block, ResourceLink):
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    text = block.text if isinstance(block, TextContent) else getattr(getattr(block, "resource", None), "text", None)
    return attempts.BINARY if text is None else attempts.read_result(text.encode(errors="backslashreplace"))
