"""What the author of a Python handler imports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

HANDLERS: dict[str, Callable[..., Any]] = {}


class Refusal(Exception):
    """The business said no, and nothing was changed. The model reads the message."""


@dataclass(frozen=True, kw_only=True)
class CallInfo:
    """A handler's first argument. `id` is the same on every attempt, so it serves as an idempotency key."""

    id: str
    actor: str | None
    app: str


def handler(name: str) -> Callable[[Function], Function]:
    """Register a function for tools whose handler is `{"type": "python", "name": name}`."""
    if not isinstance(name, str):
        raise TypeError('Give the handler a name: @fcaudit.handler("refund").')

    def register(function: Function) -> Function:
        if HANDLERS.setdefault(name, function) is not function:
            raise ValueError(f"Two handlers are named {name!r}.")
        return function

    return register
