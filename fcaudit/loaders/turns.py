"""Logged turns from JSON Lines, a line at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from fcaudit.checks import jsontext
from fcaudit.loaders.errors import FilePath, LoadError
from fcaudit.loaders.files import NOT_UTF8, opened

MAX_LINE_BYTES = 2 * 1024 * 1024
_BOM = "\ufeff".encode()


@dataclass(frozen=True, slots=True)
class LoggedTurn:
    """One line: its `body`, or else the `error` that says why it has none. `position` is the bytes read so far."""

    line: int
    body: dict[str, Any] | None
    error: str | None
    position: int


def read_turns(path: FilePath) -> Iterator[LoggedTurn]:
    """A broken line is reported and the rest are read. Only a file that is not JSON Lines at all raises."""
    # The BOM is left in, so that positions add up to the file's size.
    with opened(path, "utf-8") as file:
        position, started = 0, False
        for number, (data, size) in enumerate(_lines(file), 1):
            position += size
            if data is None:
                yield LoggedTurn(number, None, "The line is over 2 MiB, the limit for a turn.", position)
            elif content := data.removeprefix(_BOM).strip():
                if not started:
                    _refuse_other_formats(path, number, content)
                started = True
                yield LoggedTurn(number, *_parse(data), position)


def _lines(file: TextIO) -> Iterator[tuple[bytes | None, int]]:
    """Each line without its ending, and its size in the file. One over the limit is None, and is never held whole."""
    room = MAX_LINE_BYTES + len("\r\n")
    piece = file.readline(room)
    while piece:
        data = piece.encode(errors="surrogateescape")
        size = len(data)
        while len(piece) == room and not piece.endswith(("\n", "\r")):
            piece = file.readline(room)
            size += len(piece.encode(errors="surrogateescape"))
        following = file.readline(room)
        if piece.endswith("\r") and following == "\n":  # The limit fell inside a CRLF.
            size, following = size + 1, file.readline(room)
        piece, data = following, data.rstrip(b"\r\n")
        yield (data if len(data) <= MAX_LINE_BYTES else None), size


def _refuse_other_formats(path: FilePath, number: int, first: bytes) -> None:
    if b"\0" in first[:4]:
        raise LoadError.at(path, number, f"{NOT_UTF8}.")
    if first in (b"[", b"{"):
        raise LoadError.at(
            path, number, "this is JSON spread over many lines. Write each turn on one line, as `jq -c` does."
        )


def _parse(data: bytes) -> tuple[dict[str, Any] | None, str | None]:
    try:
        body = jsontext.loads(data)
    except jsontext.JsonError as error:
        return None, f"The line is not JSON: {str(error).replace('line 1, ', '')}."
    if not isinstance(body, dict):
        return None, "The line is not a JSON object. Write one turn on each line."
    return body, None
