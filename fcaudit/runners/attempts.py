"""What a runner is given, and what it reports."""

import json
import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from fcaudit.checks import jsontext

LARGEST_RESULT = 2**20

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
    signing_secret: str
    timeout_s: float
    # On the monotonic clock. Soon after this the call is given up as lost, so nothing may still be running.
    not_after: float
    # An answer is worth having even after the timeout, since it would end the doubt about a write.
    wants_late_answer: bool = False

    def seconds_left(self) -> float:
        return min(self.timeout_s, self.not_after - time.monotonic())


@dataclass(frozen=True)
class Outcome:
    """`failed` means that the handler certainly did nothing. `unknown` means that it may have done something."""

    status: Literal["succeeded", "refused", "failed", "unknown"]
    reason: str | None = None
    result: Any = None
    message: str = ""
    # After a timeout: the real outcome, if the handler still answers.
    late: "Future[Outcome] | None" = None


def succeeded(result: Any) -> Outcome:
    return Outcome("succeeded", result=result)


def refused(message: str) -> Outcome:
    return Outcome("refused", "business_refusal", message=message)


def not_done(message: str, reason: str = "tool_error") -> Outcome:
    return Outcome("failed", reason, message=message)


def in_doubt(message: str, reason: str = "tool_error") -> Outcome:
    return Outcome("unknown", reason, message=message)


TOO_LARGE = "[result omitted: over 1 MiB]"
BINARY = "[result omitted: binary data]"


def read_result(body: bytes, charset: str = "utf-8") -> Any:
    """A reply as JSON if it is JSON, else as text, else as a marker."""
    if len(body) > LARGEST_RESULT:
        return TOO_LARGE
    try:
        text = body.decode(charset)
    except (ValueError, LookupError):
        return BINARY
    try:
        return jsontext.loads(text) if text else None
    except jsontext.JsonError:
        return BINARY if "\0" in text else text


def within_limit(result: Any) -> Any:
    """For a result that is already a value."""
    text = jsontext.dumps(result)
    # Escapes make the ASCII form the longer one, so only a long one needs measuring as it would be sent.
    if len(text) > LARGEST_RESULT and len(_as_utf8(jsontext.plain(result)).encode()) > LARGEST_RESULT:
        return TOO_LARGE
    return result
