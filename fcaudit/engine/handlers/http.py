"""The `http` handler type: one signed POST for each attempt, whose status says how the call ended.

`send` is shared with the `rest` type.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import aclosing
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import NamedTuple

import httpx2
from standardwebhooks import Webhook

from fcaudit.core import outcomes
from fcaudit.core.app_values import SigningSecret
from fcaudit.core.outcomes import Outcome
from fcaudit.engine.handlers import attempts, hosts, oauth
from fcaudit.engine.handlers.attempts import Attempt, Exchange
from fcaudit.engine.handlers.http_client import HttpClient, before_each_write
from fcaudit.policy import omissions
from fcaudit.policy.definition import Handler

# The business said no, and the model reads why.
REFUSALS = (400, 404, 422)
# The request did not get as far as the business, so it had no effect.
_TURNED_AWAY = (401, 403, 405, 429)
_USUAL_HEADERS = {"User-Agent": "fcaudit", "Accept": "*/*", "Accept-Encoding": "identity"}

_parsed_url = lru_cache(maxsize=4096)(httpx2.URL)


class Message(NamedTuple):
    """A request, without the handler's secret headers."""

    method: str
    url: httpx2.URL
    headers: dict[str, str]
    body: bytes


# From the status, the body as it was read, and the secret headers that were sent.
Interpret = Callable[[int, object, Mapping[str, str]], Outcome]


async def run(client: HttpClient, handler: Handler, attempt: Attempt) -> Outcome:
    return await send(client, handler, attempt, partial(_signed_post, handler.url or ""), _interpret)


async def send(
    client: HttpClient, handler: Handler, attempt: Attempt, write: Callable[[Exchange], Message], interpret: Interpret
) -> Outcome:
    if not handler.url or not hosts.is_allowed(handler.url):
        return outcomes.not_done(hosts.NOT_ALLOWED)
    exchange = Exchange(attempt)

    async def send_once(*, may_repeat: bool) -> bool:
        """False if the token was turned down, and the request is to be sent again with a new one."""
        secret_headers = await oauth.headers_for(handler)
        async with client.stream(_request(write(exchange), secret_headers, exchange)) as response:
            if response.status_code == 401 and handler.oauth:
                oauth.forget(handler, secret_headers)
                if may_repeat:
                    exchange.had_no_effect()
                    return False
            exchange.end(interpret(response.status_code, await _read(response), secret_headers))
        return True

    async def converse() -> None:
        try:
            if not await send_once(may_repeat=True):
                await send_once(may_repeat=False)
        except oauth.NoToken as error:
            exchange.fail(str(error))
        except Exception as error:
            # An error's own text may quote a header.
            exchange.fail(f"The request failed: {type(error).__name__}.")

    return await exchange.carry_out(converse)


def _request(message: Message, secret_headers: dict[str, str], exchange: Exchange) -> httpx2.Request:
    given = {**_USUAL_HEADERS, **exchange.attempt.trace_headers, **message.headers, **secret_headers}
    # A later header replaces an earlier one of the same name, in any case.
    headers = {name.lower(): (name.encode(), value.strip().encode()) for name, value in given.items()}
    return httpx2.Request(
        message.method,
        message.url,
        headers=list(headers.values()),
        content=message.body,
        extensions={"trace": before_each_write(exchange.before_sending)},
    )


def _signed_post(url: str, exchange: Exchange) -> Message:
    attempt = exchange.attempt
    body = json.dumps({**attempt.body, "not_after": exchange.not_after} if attempt.is_tool_call else attempt.body)
    headers = {"Content-Type": "application/json", **signature_headers(attempt.signing_secrets, attempt.id, body)}
    return Message("POST", _parsed_url(url), headers, body.encode())


def signature_headers(secrets: tuple[SigningSecret, ...], message_id: str, body: str) -> dict[str, str]:
    """By Standard Webhooks, the header is a list of signatures, and a receiver accepts it if any one fits."""
    now = datetime.now(UTC)
    signers = [Webhook(secret.value) for secret in secrets if now.timestamp() < secret.until]
    return {
        "Idempotency-Key": message_id,
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signer.sign(message_id, now, body) for signer in signers),
    }


async def _read(response: httpx2.Response) -> object:
    """Some servers compress although they are asked not to. The size limit counts the expanded bytes."""
    content = bytearray()
    try:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                content += chunk
                if len(content) > attempts.LARGEST_RESULT:
                    return omissions.TOO_LARGE
    except httpx2.DecodingError:
        return omissions.BINARY
    # httpx2 notices a gzip body that is cut short, but not a deflate one. Half of a deny list must not become a fact.
    if content and "deflate" in response.headers.get("Content-Encoding", "").lower():
        return omissions.BINARY
    return attempts.read_result(bytes(content), response.charset_encoding or "utf-8")


def _interpret(status: int, reply: object, _secret_headers: Mapping[str, str]) -> Outcome:
    if status in REFUSALS:
        message = reply.get("message") if isinstance(reply, dict) else None
        return outcomes.refused(message if isinstance(message, str) else "")
    return unless_refused(status, reply)


def unless_refused(status: int, reply: object) -> Outcome:
    """The outcome for any status that is not a refusal."""
    if 200 <= status < 300:
        return outcomes.succeeded(reply)
    return (outcomes.not_done if status in _TURNED_AWAY else outcomes.in_doubt)(f"The handler answered {status}.")
