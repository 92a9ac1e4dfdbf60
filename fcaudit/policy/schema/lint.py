"""Finds likely mistakes in a schema that is valid: a misspelt keyword, or bounds that no value can meet."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import OSA

from fcaudit.policy.jsontext import printable
from fcaudit.policy.schema.document import KEYWORDS, Subschema, is_number

_LONGEST_CONSIDERED = 40
# From OpenAPI, providers and editors, and words that are one letter from a keyword by chance.
_MEANT_AS_WRITTEN = {
    *("example", "id", "nullable", "schema", "comment", "anchor", "vocabulary", "descriptions"),
    *("cost", "when", "patterns", "formats", "titles"),
}
# What other validators call a keyword.
_SYNONYMS = {
    "maximum": ("max", "maxvalue", "maxval", "le", "lte"),
    "minimum": ("min", "minvalue", "minval", "ge", "gte"),
    "exclusiveMaximum": ("lt", "exclusivemax"),
    "exclusiveMinimum": ("gt", "exclusivemin"),
    "maxLength": ("maxlen", "maxchars"),
    "minLength": ("minlen", "minchars"),
    "pattern": ("regex", "regexp"),
    "enum": ("choices", "allowedvalues", "enumvalues"),
    "multipleOf": ("divisibleby",),
    "uniqueItems": ("unique",),
    "required": ("isrequired", "mandatory"),
    "properties": ("props", "property"),
    "additionalProperties": ("additionalproperty", "additionalprops"),
}
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


def _folded(word: str) -> str:
    return re.sub(r"[\s$_:-]", "", word).lower()


_BY_FOLDED = {_folded(keyword): keyword for keyword in sorted({*KEYWORDS, "nullable"})}
_BY_SYNONYM = {synonym: keyword for keyword, synonyms in _SYNONYMS.items() for synonym in synonyms}
# Too many words are one letter from a short keyword, as `note` is from `not`.
_LONG_ENOUGH = [folded for folded in _BY_FOLDED if len(folded) > 3]


def misspellings(subschemas: Iterable[Subschema]) -> list[str]:
    """A warning for each unknown keyword that is close to a real one.

    A validator ignores `maximun: 100`, so the limit would never apply.
    """
    remarks = []
    for part in subschemas:
        for word in part.keywords:
            if word not in KEYWORDS and len(word) <= _LONGEST_CONSIDERED and (meant := _keyword_near(word)):
                kind = part.keywords.get("type")
                if _folded(word) in ("min", "max") and isinstance(kind, str) and kind in _SIZES:
                    meant = _folded(word) + _SIZES[kind]
                remark = f"`{printable(word, 80)}` is not a keyword, so it has no effect. Did you mean `{meant}`?"
                remarks.append(part.remark(remark))
    return remarks


@lru_cache(maxsize=1024)
def _keyword_near(word: str) -> str | None:
    if word in _MEANT_AS_WRITTEN or word.lower().startswith(("x-", "x_")):
        return None
    folded = _folded(word)
    if same := _BY_FOLDED.get(folded) or _BY_SYNONYM.get(folded):
        return same
    near = process.extractOne(folded, _LONG_ENOUGH, scorer=OSA.distance, score_cutoff=2 if len(folded) > 8 else 1)
    return _BY_FOLDED[near[0]] if near else None


_BOUNDS = [
    *product(("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")),
    *((f"min{size}", f"max{size}") for size in ("Length", "Items", "Properties", "Contains")),
]


def empty_ranges(subschemas: Iterable[Subschema]) -> list[str]:
    """A message for each pair of bounds with no value between them, such as a minimum of 50 and a maximum of 40."""
    remarks = []
    for part in subschemas:
        for lower, upper in _BOUNDS:
            if lower not in part.keywords:
                continue
            least, most = part.keywords[lower], part.keywords.get(upper)
            if is_number(least) and is_number(most) and _is_empty(least, most, "exclusive" in lower + upper):
                remarks.append(part.remark(f"no value fits both `{lower}` {least} and `{upper}` {most}."))
    return remarks


def _is_empty(least: Any, most: Any, is_exclusive: bool) -> bool:
    return least >= most if is_exclusive else least > most
