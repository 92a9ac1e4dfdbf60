"""Untrusted text, made safe to show."""

import json
import re

Location = tuple[str | int, ...]

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Also the line separators and direction overrides, which can forge the look of a log line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_BARE_NAME = re.compile(r"[^\W\d]\w*")
_LONGEST_NAME = 100
# The last branches pass over other escapes, so that an escaped backslash never starts one.
_ESCAPED = re.compile(r"((?:\\u[0-9a-fA-F]{4})+)|\\.")
_ESCAPED_TWICE = re.compile(r"((?:\\\\u[0-9a-fA-F]{4})+)|\\\\\\\\|\\.")


def _escape(found: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}"


def storable(text: str) -> str:
    """`text` with NUL and lone surrogates written out as visible escapes."""
    return text if text.isascii() and "\0" not in text else UNSTORABLE.sub(_escape, text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else (text[: max(limit - 1, 0)] + "…")[:limit]


def printable(text: str, limit: int) -> str:
    """One line of at most `limit` characters that is safe in a text column, a log or a page."""
    return shorten(_UNPRINTABLE.sub(_escape, text[: limit + 1]), limit)


def readable(json_text: str) -> str:
    """JSON text, whole or cut short, with the letters of every script in place of their escapes.

    Arguments often come as a string that holds JSON, which has escapes of its own. Those are written out too.
    """
    text = _ESCAPED.sub(lambda found: _letters(found, "\\"), json_text)
    if text.startswith('"'):
        return _ESCAPED_TWICE.sub(lambda found: _letters(found, "\\\\"), text)
    return text


def _letters(found: re.Match[str], backslash: str) -> str:
    if not found[1]:
        return found[0]
    letters = json.loads('"' + found[1].replace(backslash, "\\") + '"')
    return "".join(
        f"{backslash}u{ord(letter):04x}" if letter.isascii() or _UNPRINTABLE.match(letter) else letter
        for letter in letters
    )


def step_text(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    name = shorten(str(step), _LONGEST_NAME)
    if _BARE_NAME.fullmatch(name):
        return f".{name}"
    quoted = name.replace("\\", "\\\\").replace("'", "\\'")
    return f"['{_UNPRINTABLE.sub(_escape, quoted)}']"


def location_text(location: Location) -> str:
    """A place in a value as JSONPath, such as `$.items[0]['unit price']`."""
    return "$" + "".join(map(step_text, location))
