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

# An event loop holds its tasks only weakly.
_sessions: set[asyncio.Task[None]] = set()


def run(handler: Handler, attempt: Attempt) -> Outcome:
    if not handler.url or not hosts.is_allowed(handler.url):
        return attempts.not_done(hosts.NOT_ALLOWED)
    reply = loop.wait_for(_Exchange(handler.url, handler, attempt).within_deadline())
    return reply if isinstance(reply, Outcome) else _interpret(reply)


class _Exchange:
    """The session is a task apart, because the SDK's clean-up can outlast a deadline."""

    reply: asyncio.Future[CallToolResult | Outcome]

    def __init__(self, url: str, handler: Handler, attempt: Attempt) -> None:
        self.url, self.handler, self.attempt = url, handler, attempt
        self.sent = False

    async def within_deadline(self) -> CallToolResult | Outcome:
        if (seconds := self.attempt.seconds_left()) <= 0:
            return attempts.not_done("The worker was held up until the deadline had passed.", "timeout")
        running = asyncio.get_running_loop()
        self.reply = running.create_future()
        session = running.create_task(self._session())
        _sessions.add(session)
        session.add_done_callback(_sessions.discard)
        await asyncio.wait([self.reply], timeout=seconds)
        if not self.reply.done():
            self._fail(f"No complete answer within {self.attempt.timeout_s:g} s.", "timeout")
            session.cancel()
        if not session.done():
            closing = running.call_later(_CLOSING_S, session.cancel)
            session.add_done_callback(lambda _: closing.cancel())
        return self.reply.result()

    async def _session(self) -> None:
        name = self.handler.name or self.attempt.tool
        about: Any = {"fcaudit/call_id": self.attempt.id, "fcaudit/actor": self.attempt.actor}
        try:
            async with mcp_session.connect(self.url, self.handler.headers, self._before_request) as client:
                if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    # The listing tells the SDK which arguments this revision wants repeated in headers.
                    await mcp_session.list_tools(client, until=name)
                if not self.reply.done():
                    self.sent = True
                    # Not `client.call_tool`, which sends the call again after certain replies.
                    self._end(await client.session.call_tool(name, self.attempt.arguments, meta=about))
        except Exception as error:
            self._fail(f"The MCP request failed: {mcp_session.cause(error)}.", "tool_error")

    async def _before_request(self, request: httpx2.Request) -> None:
        if self.sent and not self.reply.done() and request.method == "POST":
            request.headers["Idempotency-Key"] = self.attempt.id

    def _end(self, reply: CallToolResult | Outcome) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)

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
