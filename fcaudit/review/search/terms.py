"""Which values find a call in a search, and the terms (keyed digests) that stand for those values in the index."""

import json
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

from fcaudit.admin.filters import trimmed
from fcaudit.audit.tombstones import ERASED
from fcaudit.models import App
from fcaudit.policy import jsontext
from fcaudit.policy.redaction import MASK

MOST_VALUES = 1000
# What `values_of` takes of a call, in order.
COLUMNS = ("actor", "conversation", "raw_arguments", "arguments")
# How often JSON may be encoded as text within JSON, and still be looked into.
_MOST_LAYERS = 4
# The time to normalize a run of accents grows with the square of its length.
_LONGEST_NORMALIZED = 1000

_STARTS_LIKE_JSON = re.compile(r"""\s*+(?:\{|\[\s*+["'{\[\d-])""")
# A word, or text in quotes that may have been cut off. With : or = after it, it is a field's name.
_FRAGMENT = re.compile(
    r"""(?:"(?P<double>(?:[^"\\]|\\.)*+)"?|'(?P<single>[^']*+)'?|(?P<word>[^\s,:={}\[\]()"'`]++))"""
    r"(?P<names_a_field>\s*+[:=])?",
    re.DOTALL,
)


def folded(text: str) -> str:
    """The form in which two spellings of a value are equal."""
    text = trimmed(text).casefold()
    return unicodedata.normalize("NFC", text) if len(text) <= _LONGEST_NORMALIZED else text


def term(app: App, folded_value: str, *, may_hold_key: bool) -> int:
    """The index's term for a value.

    Calls that may hold an idempotency key get separate terms, so that a search for keys skips all the reads.
    """
    return int.from_bytes(bytes.fromhex(app.digest("search", may_hold_key, folded_value))[:8], signed=True)


def values_of(actor: str | None, conversation: str | None, raw_arguments: str, arguments: Any) -> dict[str, str]:
    """Each folded value of a call, and how the call spells it. In what is stored, a redacted value is a mask."""
    found: dict[str, str] = {}
    for value in chain(filter(None, (actor, conversation)), _values(raw_arguments, arguments)):
        if (key := folded(value)) not in ("", MASK, ERASED):
            found.setdefault(key, value)
            if len(found) == MOST_VALUES:
                break
    return found


def _values(raw_arguments: str, arguments: Any) -> Iterator[str]:
    """The outermost come first, so that a long list cannot crowd out the id beside it."""
    raw = jsontext.loads(raw_arguments or "null")
    sent = _inside(raw) if isinstance(raw, str) and raw not in (MASK, ERASED) else [raw]
    # Fixups may have changed a value, and either form finds the call.
    waiting = deque((value, 0) for value in (*sent, arguments))
    while waiting:
        value, layer = waiting.popleft()
        if isinstance(value, dict | list | jsontext.TooDeep):
            waiting.extend((member, layer) for member in _members(value))
        elif isinstance(value, str):
            yield value
            if layer < _MOST_LAYERS and _STARTS_LIKE_JSON.match(value):
                waiting.extend((member, layer + 1) for member in _inside(value))
        elif value is not None:
            yield (literal := jsontext.dumps(value))
            yield literal.removesuffix(".0")


def _members(container: dict[str, Any] | list[Any] | jsontext.TooDeep) -> list[Any]:
    if isinstance(container, jsontext.TooDeep):
        return _fragments(container.literal)
    if isinstance(container, jsontext.RepeatedKeys):
        return [value for _, value in container.pairs]
    return list(container.values()) if isinstance(container, dict) else container


def _inside(text: str) -> list[Any]:
    try:
        return [jsontext.loads(text)]
    except jsontext.JsonError:
        return [*_fragments(text), *([] if _STARTS_LIKE_JSON.match(text) else [text])]


def _fragments(text: str) -> list[str]:
    """What looks like a value in text that does not parse."""
    values = (found for found in _FRAGMENT.finditer(text) if not found["names_a_field"])
    return [found["word"] or found["single"] or _unescaped(found["double"] or "") for found in values]


def _unescaped(quoted: str) -> str:
    try:
        return json.loads(f'"{quoted}"', strict=False)
    except ValueError:
        return quoted
