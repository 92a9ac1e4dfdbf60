"""Requests to fcaudit. Each one that the client makes is safe to repeat, so all are retried."""

import itertools
import os
import random
import sys
import time
from typing import Any

import httpx2

from fcaudit.client.values import GateError, Json
from fcaudit.client.waiting import NEVER, Deadline, Io

_DEFAULT_URL = "http://127.0.0.1:8000"
# Longer than any wait that a request asks for, with room for a busy server.
_READ_S = 45
_CONNECT_S = 5
_LONGEST_PAUSE_S = 2
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class GaveUp(GateError):
    """A request still failed when its retries ran out. The cause may be temporary."""

    # It was the caller's `timeout` that ran out, and not `retry_s`.
    out_of_time = False
    # No try got a 429, and the last got no answer, or only a load balancer's 502, 503 or 504.
    unreachable = False
    # False only if no try got as far as a connection.
    maybe_received = True


class GateConnection:
    def __init__(self, io: Io, url: str | None, key: str | None, retry_s: float) -> None:
        self.io, self.retry_s = io, retry_s
        self.url = (url or os.environ.get("FCAUDIT_URL") or _DEFAULT_URL).rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise ValueError(f"fcaudit's URL must start with http:// or https://, as in {_DEFAULT_URL}.")
        if not (key := (key or os.environ.get("FCAUDIT_KEY", "")).strip()):
            raise ValueError("Pass key=, or set FCAUDIT_KEY. `fcaudit createapp NAME` prints a key on its last line.")
        if not (key.isascii() and key.isprintable()):
            raise ValueError("A key is one line of ASCII. Use only the last line that `fcaudit createapp` prints.")
        # The client never reads the audit row that could come back for an outcome.
        self._headers = {
            "Authorization": f"Bearer {key}",
            "Content-Type": "application/json",
            "Prefer": "return=minimal",
        }

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        key: str | None = None,
        retry_s: float | None = None,
        deadline: Deadline = NEVER,
    ) -> Json:
        headers = self._headers | _current_trace() | ({"Idempotency-Key": key} if key else {})
        url = f"{self.url}/api/v1/{path}"
        give_up, sent, throttled = None, False, False
        for failures in itertools.count():
            pause = min(0.1 * 2 ** min(failures, 8), _LONGEST_PAUSE_S) * random.uniform(0.5, 1)
            request = self.io.http.build_request(method, url, content=body, headers=headers, timeout=_limits(deadline))
            try:
                response = await self.io.send(request, deadline.answer_within_s)
            except (httpx2.TransportError, TimeoutError) as cause:
                error = GateError(f"fcaudit at {self.url} did not answer: {cause!r}", "unreachable")
                sent = sent or not isinstance(cause, _NEVER_SENT)
            else:
                if response.is_success and (answer := _read(response)):
                    return answer
                error = _refusal(response)
                if response.status_code != 429 and not response.is_server_error:
                    raise _with_advice(error, key if failures else None)
                sent, throttled = True, throttled or response.status_code == 429
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause += int(asked)
            give_up = give_up or time.monotonic() + (self.retry_s if retry_s is None else retry_s)
            if time.monotonic() + pause > min(give_up, deadline.at):
                break
            await self.io.sleep(pause)
        failure = GaveUp(error.message, error.code, error.status)
        failure.out_of_time, failure.maybe_received = pause >= deadline.left_s, sent
        failure.unreachable = not throttled and _is_outage(error)
        raise _with_advice(failure, key)


def _current_trace() -> dict[str, str]:
    """The app's `traceparent` and `tracestate`, if it uses OpenTelemetry. Its baggage is not sent."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def _limits(deadline: Deadline) -> httpx2.Timeout:
    """Connecting gives up before the request as a whole does, so that it is known when nothing was sent."""
    within_s = deadline.answer_within_s
    return httpx2.Timeout(min(_READ_S, within_s), connect=min(_CONNECT_S, 0.8 * within_s))


def _is_outage(error: GateError) -> bool:
    """Nothing answered, or a load balancer did."""
    return error.status is None or (error.code == "bad_answer" and error.status in (502, 503, 504))


def _with_advice(error: GateError, key: str | None) -> GateError:
    if key:
        error.add_note(f"The turn may exist. To join it, send it again with idempotency_key={key!r}.")
    return error


def _read(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return None


def _refusal(response: httpx2.Response) -> GateError:
    status = response.status_code
    match _read(response):
        case {"error": {"code": code, "message": message}}:
            return GateError(message, code, status)
    return GateError(f"{response.url} answered {status}, and not as fcaudit would.", "bad_answer", status)
