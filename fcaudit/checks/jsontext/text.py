"""Untrusted text, made safe to show."""

import re

Location = tuple[str | int, ...]

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Also the line separators and direction overrides, which can forge the look of a log line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_BARE_NAME = re.compile(r"[^\W\d]\w*")
_LONGEST_NAME = 100


def _escape(found: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}"


def storable(text: str) -> str:
    """`text` with NUL and lone surrogates written out as visible escapes."""
    return UNSTORABLE.sub(_escape, text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else (text[: max(limit - 1, 0)] + "…")[:limit]


def printable(text: str, limit: int) -> str:
    """One line of at most `limit` characters that is safe in a text column, a log or a page."""
    return shorten(_UNPRINTABLE.sub(_escape, text[: limit + 1]), limit)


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
