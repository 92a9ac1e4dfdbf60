"""One attempt at a call: what a handler is given, how its result is read, and how a request keeps its deadline."""

import asyncio
import codecs
import json
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any

from fcaudit.core import outcomes
from fcaudit.core.app_values import SigningSecret
from fcaudit.core.outcomes import Outcome, not_done
from fcaudit.core.traces import TraceContext
from fcaudit.engine import loop
from fcaudit.policy import jsontext
from fcaudit.policy.omissions import BINARY, TOO_LARGE

LARGEST_RESULT = 2**20
# How long a write's request stays open after its timeout, in case the handler answers late.
LISTEN_S = 60
# How long an MCP session may take to close once its outcome is known.
_CLOSING_S = 5
# The most requests that may be kept open past their timeout.
_MOST_LISTENING = 1000

_listening: set[asyncio.Task[None]] = set()

HELD_UP = not_done("The worker was held up until the deadline had passed.", "timeout")

_as_utf8 = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, kw_only=True)
class Attempt:
    id: str
    app: str
    actor: str | None
    tool: str
    # The keyword arguments of a Python handler, or the arguments of an MCP tool.
    arguments: dict[str, Any]
    # What an HTTP handler is sent.
    body: dict[str, Any]
    signing_secrets: tuple[SigningSecret, ...]
    timeout_s: float
    # In Unix seconds. Soon after this the call is given up as lost, so nothing is sent or waited for any later.
    not_after: float
    # Set if an answer is worth having even after the timeout. Called on the event loop when that request ends.
    on_late: Callable[[Outcome], None] | None = None
    # Told how far the handler has got, and out of what total. Called on the event loop.
    on_progress: Callable[[float, float | None], None] | None = None
    trace: TraceContext | None = None

    @property
    def trace_headers(self) -> dict[str, str]:
        return self.trace.headers if self.trace else {}

    @property
    def is_tool_call(self) -> bool:
        """False for a question to a resolver, and for a report."""
        return "call_id" in self.body

    def deadline(self) -> float:
        """In Unix seconds, for a handler that starts now."""
        return min(time.time() + self.timeout_s, self.not_after)


Run = Callable[[Attempt], Awaitable[Outcome]]


def read_result(body: bytes, charset: str = "utf-8") -> Any:
    """A reply as JSON if it is JSON, else as text, else as a marker."""
    if len(body) > LARGEST_RESULT:
        return TOO_LARGE
    try:
        # .NET and PHP servers often start with a byte order mark, which is no part of the JSON.
        text = body.decode("utf-8-sig" if body.startswith(codecs.BOM_UTF8) else charset).removeprefix("\ufeff")
    except (ValueError, LookupError):
        return BINARY
    try:
        return jsontext.loads(text) if text else None
    except jsontext.JsonError:
        return BINARY if "\0" in text else text


def within_limit(result: Any) -> Any:
    """What `read_result` does, for a result that is already parsed."""
    text = jsontext.dumps(result)
    # `text` has escapes such as \u00e9, so it is never shorter than the UTF-8 form, which is what the limit counts.
    if len(text) > LARGEST_RESULT and len(_as_utf8(jsontext.plain(result)).encode()) > LARGEST_RESULT:
        return TOO_LARGE
    return read_result(result.encode(errors="backslashreplace")) if _has_bom(result) else result


def _has_bom(result: Any) -> bool:
    return isinstance(result, str) and result.startswith("\ufeff")


class TooLate(Exception):
    """Stops a request that was about to be sent past its deadline."""


class Exchange:
    """One request to an HTTP or MCP handler. It knows whether the request was sent, and so what a failure means.

    A refused connection means that the call was not done. A broken one, after sending, leaves the call in doubt.
    The sender calls `before_sending` ahead of each write, and then `end` or `fail`. The first outcome stands.
    """

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._deadline = attempt.deadline()
        self._sent = False
        self._outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

    @property
    def not_after(self) -> int:
        """The deadline as the handler is told it."""
        return math.ceil(self._deadline)

    def before_sending(self) -> None:
        if self._outcome.done() or time.time() >= self._deadline:
            self.end(self._timeout() if self._sent else HELD_UP)
            raise TooLate
        self._sent = True

    def had_no_effect(self) -> None:
        """The request was turned away, as with a 401. Until it is sent again, a failure leaves no doubt."""
        self._sent = False

    def end(self, outcome: Outcome) -> None:
        if not self._outcome.done():
            self._outcome.set_result(outcome)

    def fail(self, message: str) -> None:
        self.end(self._failure(message, "tool_error"))

    async def carry_out(self, send: Callable[[], Coroutine[Any, Any, None]]) -> Outcome:
        """Run `send` until the deadline. It gets its own task, which may go on to hear a late answer or to clean up."""
        if time.time() >= self._deadline:
            return HELD_UP
        task = loop.spawn(send())
        try:
            answered = await loop.done_by(self._outcome, self._deadline)
        except asyncio.CancelledError:
            self._close(task)
            raise
        if not answered and self._sent and self.attempt.on_late and len(_listening) < _MOST_LISTENING:
            listener = loop.spawn(self._listen(task, self.attempt.on_late))
            _listening.add(listener)
            listener.add_done_callback(_listening.discard)
            return replace(self._timeout(), listening_s=LISTEN_S)
        self._close(task)
        return self._outcome.result()

    async def _listen(self, task: asyncio.Task[None], on_late: Callable[[Outcome], None]) -> None:
        await loop.done_by(self._outcome, self._deadline + LISTEN_S)
        self._close(task)
        # Called even with no answer: the call holds its business key until its request is known to be closed.
        on_late(self._outcome.result())

    def _close(self, task: asyncio.Task[None]) -> None:
        if not self._outcome.done():
            self.end(self._timeout())
            task.cancel()
        if not task.done():
            closing = asyncio.get_running_loop().call_later(_CLOSING_S, task.cancel)
            task.add_done_callback(lambda _: closing.cancel())

    def _timeout(self) -> Outcome:
        return self._failure(f"No complete answer within {self.attempt.timeout_s:g} s.", "timeout")

    def _failure(self, message: str, reason: str) -> Outcome:
        if self._sent:
            return outcomes.in_doubt(message, reason)
        return outcomes.not_done(f"{message} The call was not sent.", reason)
