"""The `http` handler type."""

import asyncio
import json
import threading
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from typing import Any

import aiohttp
from standardwebhooks import Webhook

from fcaudit.checks.definition import Handler
from fcaudit.runners import attempts, hosts, loop
from fcaudit.runners.attempts import Attempt, Outcome

_REFUSALS = (400, 404, 422)
_TURNED_AWAY = (401, 403, 405, 429)

# How long after a write's timeout its connection is kept open, and for how many at once. None holds a worker's slot.
_LISTEN_S = 60
_listeners = threading.Semaphore(1000)

_on_connect: ContextVar[Callable[[], None]] = ContextVar("on_connect")


class _Connector(aiohttp.TCPConnector):
    """Reports the moment after which a request may have been sent."""

    async def connect(self, *args: Any, **kwargs: Any) -> Any:
        connection = await super().connect(*args, **kwargs)
        _on_connect.get()()
        return connection


@cache
def _session() -> aiohttp.ClientSession:
    # A write sent just as the server closes an idle connection ends `unknown`. Common servers wait 2 s or more.
    connector = _Connector(limit=0, keepalive_timeout=1)
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        headers={"User-Agent": "fcaudit", "Content-Type": "application/json"},
    )


def signature_headers(secret: str, message_id: str, body: str) -> dict[str, str]:
    now = datetime.now(UTC)
    return {
        "Idempotency-Key": message_id,
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body),
    }


def run(handler: Handler, attempt: Attempt) -> Outcome:
    if not handler.url or not hosts.is_allowed(handler.url):
        return attempts.not_done(hosts.NOT_ALLOWED)
    body = json.dumps(attempt.body)
    headers = {**handler.headers, **signature_headers(attempt.signing_secret, attempt.id, body)}
    reply = loop.start(_post(handler.url, body.encode(), headers, attempt))
    try:
        # The margin lets a request that never connected say so itself.
        return reply.result(attempt.seconds_left() + 0.05 if attempt.wants_late_answer else None)
    except TimeoutError:
        if not _listeners.acquire(blocking=False):
            reply.cancel()
            return attempts.in_doubt(_too_slow(attempt), "timeout")
        reply.add_done_callback(lambda _: _listeners.release())
        return Outcome("unknown", "timeout", message=_too_slow(attempt), late=reply)


def _too_slow(attempt: Attempt) -> str:
    return f"No complete answer within {attempt.timeout_s:g} s."


async def _post(url: str, body: bytes, headers: dict[str, str], attempt: Attempt) -> Outcome:
    if (seconds := attempt.seconds_left()) <= 0:
        return attempts.not_done("The worker was held up until the deadline had passed.", "timeout")
    deadline, connected = asyncio.timeout(seconds), False

    def on_connect() -> None:
        nonlocal connected
        connected = True
        if attempt.wants_late_answer:
            deadline.reschedule((deadline.when() or 0) + _LISTEN_S)

    _on_connect.set(on_connect)
    try:
        async with deadline, _session().post(url, data=body, headers=headers, allow_redirects=False) as response:
            content = bytearray()
            while len(content) <= attempts.LARGEST_RESULT and (chunk := await response.content.readany()):
                content += chunk
        return _interpret(response.status, bytes(content), response.charset or "utf-8")
    except TimeoutError:
        reason, message = "timeout", _too_slow(attempt)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        reason, message = "tool_error", f"The request failed: {type(error).__name__}."
    if connected:
        return attempts.in_doubt(message, reason)
    return attempts.not_done(f"{message} No connection was made.", reason)


def _interpret(status: int, body: bytes, charset: str) -> Outcome:
    if 200 <= status < 300:
        return attempts.succeeded(attempts.read_result(body, charset))
    if status in _REFUSALS:
        reply = attempts.read_result(body, charset)
        message = reply.get("message") if isinstance(reply, dict) else None
        return attempts.refused(message if isinstance(message, str) else "")
    return (attempts.not_done if status in _TURNED_AWAY else attempts.in_doubt)(f"The handler answered {status}.")
