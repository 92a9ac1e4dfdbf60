"""Opening a file as text. UTF-8 is the one encoding: a guess at another could change an id without a trace."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from fcaudit.loaders.errors import FilePath, LoadError

NOT_UTF8 = (
    "this is not UTF-8 text (it has a NUL or a byte of another encoding, such as UTF-16 or Windows-1252). "
    "Save the file as UTF-8"
)
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")


@contextmanager
def opened(path: FilePath, encoding: str = "utf-8-sig") -> Iterator[TextIO]:
    """Bytes that do not decode are kept as surrogates, so that the reader can name their line."""
    try:
        with open(path, encoding=encoding, errors="surrogateescape", newline="") as file:
            yield file
    except OSError as error:
        raise LoadError.at(path, None, f"cannot be read: {error.strerror}.") from None


def is_text(line: str) -> bool:
    return "\0" not in line if line.isascii() else not _NOT_TEXT.search(line)
