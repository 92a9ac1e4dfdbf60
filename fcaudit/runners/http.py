"""The `http` handler type."""

import asyncio
import json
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

_connected = ContextVar("connected", default=False)


class _Connector(aiohttp.TCPConnector):
    """Notes the moment after which a request may have been sent."""

    async def connect(self, *args: Any, **kwargs: Any) -> Any:
        connection = await super().connect(*args, **kwargs)
        _connected.set(True)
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
    reply = loop.wait_for(_post(handler.url, body.encode(), headers, attempt))
    return reply if isinstance(reply, Outcome) else _interpret(*reply)


async def _post(url: str, body: bytes, headers: dict[str, str], attempt: Attempt) -> Outcome | tuple[int, bytes, str]:
    if (seconds := attempt.seconds_left()) <= 0:
        return attempts.not_done("The worker was held up until the deadline had passed.", "timeout")
    try:
        async with (
            asyncio.timeout(seconds),
            _session().post(url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            content = bytearray()
            while len(content) <= attempts.LARGEST_RESULT and (chunk := await response.content.readany()):
                content += chunk
            return response.status, bytes(content), response.charset or "utf-8"
    except TimeoutError:
        reason, message = "timeout", f"No complete answer within {attempt.timeout_s:g} s."
    except (aiohttp.ClientError, OSError, ValueError) as error:
        reason, message = "tool_error", f"The request failed: {type(error).__name__}."
    if _connected.get():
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
