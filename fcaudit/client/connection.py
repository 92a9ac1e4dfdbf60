"""Requests to fcaudit. Each one that the client makes is safe to repeat, so all are retried."""

import itertools
import os
import random
import time
from typing import Any

import httpx

from fcaudit.client.values import GateError, Json
from fcaudit.client.waiting import Io

_DEFAULT_URL = "http://127.0.0.1:8000"
# Longer than any wait that a request asks for, with room for a busy server.
_TIMEOUT = httpx.Timeout(45, connect=5)
_LONGEST_PAUSE_S = 2


class Connection:
    def __init__(self, io: Io, url: str | None, key: str | None, retry_s: float) -> None:
        self.io, self.retry_s = io, retry_s
        self.url = (url or os.environ.get("FCAUDIT_URL") or _DEFAULT_URL).rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise ValueError(f"fcaudit's URL must start with http:// or https://, as in {_DEFAULT_URL}.")
        if not (key := (key or os.environ.get("FCAUDIT_KEY", "")).strip()):
            raise ValueError("Pass key=, or set FCAUDIT_KEY. `fcaudit createapp NAME` prints a key on its last line.")
        if not (key.isascii() and key.isprintable()):
            raise ValueError("A key is one line of ASCII. Use only the last line that `fcaudit createapp` prints.")
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    async def request(
        self, method: str, path: str, body: bytes | None = None, *, key: str | None = None, retry_s: float | None = None
    ) -> Json:
        headers = self._headers | ({"Idempotency-Key": key} if key else {})
        url = f"{self.url}/api/v1/{path}"
        request = self.io.http.build_request(method, url, content=body, headers=headers, timeout=_TIMEOUT)
        give_up = None
        for failures in itertools.count():
            pause = min(0.1 * 2 ** min(failures, 8), _LONGEST_PAUSE_S) * random.uniform(0.5, 1)
            try:
                response = await self.io.send(request)
            except httpx.TransportError as cause:
                error = GateError(f"fcaudit at {self.url} did not answer: {cause!r}", "unreachable")
            else:
                if response.is_success and (answer := _read(response)):
                    return answer
                error = _refusal(response)
                if response.status_code != 429 and not response.is_server_error:
                    break
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause += int(asked)
            give_up = give_up or time.monotonic() + (self.retry_s if retry_s is None else retry_s)
            if time.monotonic() + pause > give_up:
                break
            await self.io.sleep(pause)
        if key and give_up:
            error.add_note(f"The turn may exist. To join it, send it again with idempotency_key={key!r}.")
        raise error


def _read(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return None


def _refusal(response: httpx.Response) -> GateError:
    status = response.status_code
    match _read(response):
        case {"error": {"code": code, "message": message}}:
            return GateError(message, code, status)
    return GateError(f"{response.url} answered {status}, and not as fcaudit would.", "bad_answer", status)
