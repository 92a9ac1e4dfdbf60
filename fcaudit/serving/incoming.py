"""A request's body, which is read on the event loop so that a slow client holds no thread."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Self

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Any], Awaitable[None]]

# An oversized body is read and dropped up to this size, so that the client gets to read the refusal.
_MOST_DRAINED = 32 * 2**20


class HungUp(Exception):
    """The client left before it had sent its whole request."""


class Incoming:
    def __init__(self, body: bytes, is_cut_short: bool, receive: Receive) -> None:
        self.body = body
        self.is_cut_short = is_cut_short
        self._receive = receive

    @classmethod
    async def read(cls, receive: Receive, limit: int) -> Self:
        """Keeps at most one byte more than `limit`, which is enough for a view to see that the body is too large."""
        kept, size, more = bytearray(), 0, True
        while more and size <= limit + _MOST_DRAINED:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise HungUp
            chunk, more = message.get("body", b""), message.get("more_body", False)
            kept += chunk[: limit + 1 - len(kept)]
            size += len(chunk)
        return cls(bytes(kept), size > limit, receive)

    async def hang_up(self) -> None:
        """Wait for the client to leave."""
        while (await self._receive())["type"] != "http.disconnect":
            continue
