"""Server-sent events, read and written.

httpx2's `EventSource` loses things that the proxy must pass on or refuse: comments (providers' keep-alives), the bare
JSON with which Gemini reports an error, a last event with no empty line after it, and bytes that are not UTF-8.
"""

from collections.abc import AsyncIterator, Iterable

from fcaudit.policy.jsontext import JsonError, loads
from fcaudit.providers.protocol import StreamEvent, Unreadable

_LINE_ENDS = (b"\n", b"\r")


class Reader:
    """Takes a stream in pieces of any size."""

    def __init__(self) -> None:
        # The start of a line whose end has not come yet.
        self._unfinished = bytearray()
        self._after_return = False
        self._name: str | None = None
        self._data: list[str] = []
        # The lines of a JSON object that stands outside any event.
        self._bare: list[str] = []

    def feed(self, piece: bytes) -> list[StreamEvent]:
        if not piece:
            return []
        # A line's end may be split between two pieces.
        lines = (piece.removeprefix(b"\n") if self._after_return else piece).splitlines()
        self._after_return = piece.endswith(b"\r")
        rest = b"" if piece.endswith(_LINE_ENDS) else lines.pop()
        if lines and self._unfinished:
            lines[0] = b"".join([self._unfinished, lines[0]])
            self._unfinished.clear()
        self._unfinished += rest
        try:
            return self._events_in(lines)
        except UnicodeDecodeError:
            raise Unreadable("Its stream is not UTF-8.") from None

    def close(self) -> list[StreamEvent]:
        """The stream has ended in good order. Some servers leave out the empty line after their last event."""
        self._after_return = False
        return self.feed(b"\n\n")

    def _events_in(self, lines: list[bytes]) -> list[StreamEvent]:
        events = []
        # Each is dropped once it is decoded, as one line may hold a whole image.
        lines.reverse()
        while lines:
            if not lines[-1]:
                lines.pop()
                if self._data:
                    events.append(StreamEvent("\n".join(self._data), self._name))
                if self._bare:
                    events += _bare_error("".join(self._bare))
                self._name, self._data, self._bare = None, [], []
                continue
            field, colon, value = lines.pop().decode().removeprefix("\ufeff").partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif field == "event":
                self._name = value.removeprefix(" ")
            elif self._bare or field.startswith("{"):
                self._bare.append(field + colon + value)
            elif colon and not field:
                events.append(StreamEvent(value.removeprefix(" "), form="comment"))
        return events


def _bare_error(written: str) -> list[StreamEvent]:
    """In mid-stream, Gemini reports an error as a JSON object with no `data:` before it."""
    try:
        is_error = bool(loads(written).get("error"))
    except JsonError:
        return []
    return [StreamEvent(written, form="bare")] if is_error else []


def written(events: Iterable[StreamEvent]) -> bytes:
    pieces = []
    for event in events:
        if event.form == "bare":
            pieces += [event.data.encode(), b"\n"]
            continue
        field = b": " if event.form == "comment" else b"data: "
        pieces += [f"event: {event.name}\n".encode()] if event.name else []
        pieces += [field, event.data.encode().replace(b"\n", b"\n" + field), b"\n\n"]
    return b"".join(pieces)


async def as_array(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Written events as the items of a JSON array, which is how Gemini streams without `alt=sse`.

    Each piece holds whole events. One with none is a keep-alive, and becomes white space.
    """
    reader, before = Reader(), "["
    async for piece in pieces:
        if events := reader.feed(piece) + reader.close():
            yield (before + ",\r\n".join(event.data for event in events)).encode()
            before = ",\r\n"
        else:
            yield b"\n"
    yield b"[]" if before == "[" else b"]"


def asked_for(query: str) -> str:
    """Gemini's query, changed to ask for events."""
    others = [pair for pair in query.split("&") if pair.partition("=")[0] not in ("", "alt", "$alt", "%24alt")]
    return "&".join([*others, "alt=sse"])
