"""Parses JSON text without losing anything.

Where Python has no faithful value for what was written, the result holds a marker: `RepeatedKeys`, `RoundedFloat`,
`BadNumber` or `TooDeep`. `dumps` writes a marker back as it came.
"""

import json
import math
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

MAX_DEPTH = 64
# How deep `loads` builds values: enough for arguments of `MAX_DEPTH` inside a request that is itself that deep.
KEPT_DEPTH = 2 * MAX_DEPTH + 2
# Longer integers are infinity to any reader that uses doubles.
MAX_DIGITS = 308
INTEGER_BOUND = 10**MAX_DIGITS


class JsonError(ValueError):
    """The text is not JSON. The message gives the place and quotes none of the text."""


class RepeatedKeys(dict[str, Any]):
    """An object that names a key more than once. As a dict it has the last value; `pairs` has them all."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


class RoundedFloat(float):
    """The float nearest to `literal`, which has more digits than a float holds."""

    literal: str

    def __new__(cls, literal: str) -> "RoundedFloat":
        number = super().__new__(cls, literal)
        number.literal = str(literal)
        return number


@dataclass(frozen=True, slots=True)
class BadNumber:
    """NaN, an infinity, or a number too large, small or long to hold."""

    literal: str


@dataclass(frozen=True, slots=True)
class TooDeep:
    """The JSON text of an array or object that lies too deep to build."""

    literal: str


_EXACT_LENGTH = 16  # fifteen digits and a point always survive a float
_LONGEST_FLOAT = 1100  # the full decimal expansion of any float fits
_ZERO = re.compile(r"-?[0.]+(?:[eE].*)?")
_NEXT_BRACKETS = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[{]++|[\]}]++)', re.DOTALL)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    return value if len(value) == len(pairs) else RepeatedKeys(pairs)


def _integer(literal: str) -> int | BadNumber:
    return int(literal) if len(literal.lstrip("-")) <= MAX_DIGITS else BadNumber(literal)


def _float(literal: str) -> float | BadNumber:
    number = float(literal)
    if len(literal) <= _EXACT_LENGTH and 1e-300 < abs(number) < 1e300:
        return number
    if number == 0:
        return number if _ZERO.fullmatch(literal) else BadNumber(literal)
    if math.isinf(number) or len(literal) > _LONGEST_FLOAT:
        return BadNumber(literal)
    shortest = repr(number)
    return number if shortest == literal or Decimal(shortest) == Decimal(literal) else RoundedFloat(literal)


def _decoder(parse_float: Callable[[str], Any]) -> json.JSONDecoder:
    return json.JSONDecoder(
        object_pairs_hook=_object, parse_int=_integer, parse_float=parse_float, parse_constant=BadNumber
    )


_decode = _decoder(_float).decode
_check_syntax = json.JSONDecoder(parse_int=len).decode


def loads(text: str | bytes) -> Any:
    """Parse JSON. Bad syntax raises `JsonError`. Unsafe values do not raise: see `find_unsafe_values`."""
    try:
        if not isinstance(text, str):
            text = text.decode("utf-8", "surrogatepass").removeprefix("\ufeff")
        if text.count("[") + text.count("{") <= KEPT_DEPTH:
            return _decode(text)
        return _decode_any_depth(text)
    except UnicodeDecodeError as error:
        raise JsonError(f"not UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise JsonError(f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}") from None


def _decode_any_depth(text: str) -> Any:
    try:
        value = _decode(text)
    except RecursionError:
        return _decode_in_layers(text)
    return _decode_in_layers(text) if _deeper_than_kept(value) else value


def _deeper_than_kept(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(KEPT_DEPTH + 1):
        level = [child for parent in level for child in _children(parent) if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def _children(parent: Any) -> Any:
    if type(parent) is list:
        return parent
    return parent.values() if type(parent) is dict else [child for _, child in parent.pairs]


def _layer_edges(text: str) -> Iterator[tuple[bool, int]]:
    """Where nesting passes a multiple of the kept depth: (True, start) going in, (False, end) coming out."""
    depth = position = 0
    while found := _NEXT_BRACKETS.match(text, position):
        start, position = found.span(1)
        count = position - start
        if text[start] in "[{":
            for offset in range(-depth % KEPT_DEPTH, count, KEPT_DEPTH):
                if depth + offset:
                    yield True, start + offset
            depth += count
            continue
        for offset in range((depth - 1) % KEPT_DEPTH, min(count, depth - 1), KEPT_DEPTH):
            yield False, start + offset + 1
        depth -= count
        if depth <= 0:
            return


def _decode_in_layers(text: str) -> Any:
    """Parse text that is nested too deeply for Python's parser.

    The text is cut every `KEPT_DEPTH` levels. The top layer is parsed, and each part below it becomes a `TooDeep` once
    its syntax has been checked.
    """
    # A number that no sender can guess holds the place of each part that was cut out.
    placeholder = f"0.{secrets.randbits(64)}e"
    cut: list[TooDeep] = []
    layers: list[tuple[int, list[str]]] = [(0, [])]
    checked: set[str] = set()
    copied = 0
    for entering, position in _layer_edges(text):
        layers[-1][1].append(text[copied:position])
        copied = position
        if entering:
            layers.append((position, []))
            continue
        start, pieces = layers.pop()
        if (layer := "".join(pieces)) not in checked:
            _check_syntax(layer)
            checked.add(layer)
        layers[-1][1].append(f" {placeholder}{len(cut)} ")
        if len(layers) == 1:
            cut.append(TooDeep(text[start:position]))
    if len(layers) > 1:
        raise json.JSONDecodeError("Unclosed bracket", text, layers[-1][0])

    def number(literal: str) -> Any:
        return cut[int(literal[len(placeholder) :])] if literal.startswith(placeholder) else _float(literal)

    return _decoder(number).decode("".join(layers[0][1]) + text[copied:])


# Each value but the first follows one of these, outside any string. An empty array or object counts as two.
_MARKS = (b",", b"[", b"{")
_TO_NEXT_MARK = re.compile(rb'(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+")*+[,\[{]', re.DOTALL)


def has_more_values(text: bytes, most: int) -> bool:
    """Whether this UTF-8 JSON text holds more than `most` values, found out without parsing it.

    A limit on bytes does not limit memory: `{}` takes two bytes as text, and 64 once it is parsed.
    """
    if len(text) <= most or sum(map(text.count, _MARKS)) <= most:
        return False
    position = 0
    for _ in range(most + 1):
        if not (found := _TO_NEXT_MARK.match(text, position)):
            return False
        position = found.end()
    return True
