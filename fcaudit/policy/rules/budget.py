"""An upper bound on an expression's time and memory, worked out before it runs.

The runtime cannot be interrupted, and limits only the number of iterations. That is not enough: one iteration can
search a megabyte, and 30 that each double a string make a gigabyte.

A value's weight is roughly the bytes that it takes. A unit of work is roughly a nanosecond.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from fcaudit.policy.rules.numbers import LONGEST_RANGE, MATH
from fcaudit.policy.rules.syntax import Bind, Constant, FunctionCall, Identifier, ListOrMap, Loop, Select, SyntaxNode

# The weight of any value, before its text or members.
VALUE = 32
_ITERATIONS = 10_000
_MOST_WORK = 500_000_000
_MOST_MEMORY = 64_000_000
# Arithmetic and conversions of numbers are done in Python.
_EXACT_WORK = 5000
_EXACT = frozenset(["_+_", "_-_", "_*_", "_/_", "_%_", "-_", "double", "string", "typed", "returned_by", *MATH])
_EXACT_FOR_EACH_ITEM = frozenset(["sum", "math.@max", "math.@min"])
# Finding the words in one byte of text, for `typed`.
_WORD_WORK = 80
# The longest text that `format` makes of one number.
_FORMATTED = 1400
_REPEAT = re.compile(r"\{(?:\d*,)?(\d{1,4}),?\}")
_CONSTANT_TIME = frozenset(["_&&_", "_||_", "!_", "-_", "_-_", "_*_", "_/_", "_%_", "type"])
_STOP_AT_THE_SHORTER = frozenset(["_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "startsWith", "endsWith"])
_NO_LONGER = frozenset(["lowerAscii", "upperAscii", "trim", "substring", "string", "bytes"])

# An optional value has the size of what it holds.
_RETURN_AN_OPERAND = frozenset(["dyn", "optional.of", "optional.ofNonZeroValue", "value", "or", "orValue"])


@dataclass(frozen=True, slots=True)
class Size:
    """Upper bounds on a value: its weight, the length of its text, and how many members it has."""

    weight: int
    text: int
    count: int
    # Gives the size of the field with this name. Given None, it gives a bound on any member or key.
    member: Callable[[str | None], "Size"]
    # The strings that it may be, if they are known.
    strings: frozenset[str] | None = None


def any_value(weight: int) -> Size:
    """The bounds on a value of which only the weight is known."""
    return Size(weight, weight, weight // VALUE, lambda _: any_value(weight))


def _text(length: int) -> Size:
    return Size(VALUE + length, length, 0, lambda _: _SCALAR)


_SCALAR = _text(0)


def _container(count: int, weight: int, member: Size) -> Size:
    return Size(VALUE + weight, 0, count, lambda _: member)


def _either(*sizes: Size) -> Size:
    """Bounds on a value that may have any of these sizes."""
    sizes = sizes or (_SCALAR,)
    weight, text, count = map(max, zip(*((size.weight, size.text, size.count) for size in sizes), strict=True))
    known = all(size.strings is not None for size in sizes)
    strings = frozenset(one for size in sizes for one in size.strings or ()) if known else None
    return Size(weight, text, count, cache(lambda name: _either(*(size.member(name) for size in sizes))), strings)


def measured(values: list[Any]) -> Size:
    """Bounds that hold for each of these JSON values."""
    objects = [value for value in values if type(value) is dict]
    lists = [value for value in values if type(value) is list]
    strings = frozenset(value for value in values if type(value) is str)

    @cache
    def member(name: str | None) -> Size:
        if name is not None:
            return measured([one[name] for one in objects if name in one])
        return measured([part for one in objects for pair in one.items() for part in pair] + _items(lists))

    weight = max(map(_weight, values), default=VALUE)
    text = max((len(one.encode()) for one in strings), default=0)
    return Size(weight, text, max(map(len, objects + lists), default=0), member, strings)


def _items(lists: list[list[Any]]) -> list[Any]:
    return [item for one in lists for item in one]


def _weight(value: Any) -> int:
    if type(value) is str:
        return VALUE + len(value.encode())
    if type(value) is dict:
        return VALUE + sum(map(_weight, value)) + sum(map(_weight, value.values()))
    return VALUE + sum(map(_weight, value)) if type(value) is list else VALUE


class Cost:
    """The worst case of evaluating `tree` on variables of these sizes."""

    def __init__(self, tree: SyntaxNode, variables: Mapping[str, Size]) -> None:
        self._work = self._memory = 0
        self._variables = variables
        self._calls_typed = False
        result = self._size(tree, variables, 1)
        # The words of `said` are found once, however many values are looked for.
        self._work += _WORD_WORK * variables["said"].weight if self._calls_typed else 0
        self._memory += result.weight

    @property
    def affordable(self) -> bool:
        return self._work <= _MOST_WORK and self._memory <= _MOST_MEMORY

    def _size(self, node: SyntaxNode, names: Mapping[str, Size], times: int) -> Size:
        """Add the cost of evaluating `node` up to `times` times, and return the bounds on its value."""
        self._work += times * VALUE
        match node:
            case Constant(value):
                return measured([value]) if isinstance(value, str) else _SCALAR
            case Identifier(name):
                return names.get(name) or self._variables.get(name.removeprefix("."), _SCALAR)
            case Select(of, key, tested):
                outer = self._size(of, names, times)
                self._work += times * self._size(key, names, times).text
                field = key.value if isinstance(key, Constant) and isinstance(key.value, str) else None
                return _SCALAR if tested else outer.member(field)
            case ListOrMap(members):
                sizes = [self._size(member, names, times) for member in members]
                self._work += times * sum(size.text for size in sizes)
                self._memory += times * VALUE * len(sizes)
                return _container(len(sizes), sum(size.weight for size in sizes), _either(*sizes))
            case Loop():
                return self._loop(node, names, times)
            case Bind(variable, value, result):
                return self._size(result, {**names, variable: self._size(value, names, times)}, times)
            case FunctionCall("lists.range", (Constant(int(length)),)):
                return self._range(min(max(length, 0), LONGEST_RANGE), times)
            case FunctionCall("lists.range", (length,)):
                self._size(length, names, times)
                return self._range(LONGEST_RANGE, times)
            case FunctionCall(function, operands):
                sizes = [self._size(operand, names, times) for operand in operands]
                return self._call(function, sizes, times) if sizes else _SCALAR

    def _loop(self, loop: Loop, names: Mapping[str, Size], times: int) -> Size:
        over = self._size(loop.over, names, times)
        self._work += times * over.count * VALUE
        count, times = min(over.count, _ITERATIONS), min(times * over.count, _ITERATIONS)
        names = {**names, loop.variable: over.member(None)}
        if loop.test:
            self._size(loop.test, names, times)
        if not loop.yields:
            return _SCALAR
        member = self._size(loop.yields, names, times)
        # The runtime copies the list so far for each member that it adds, and frees none of the copies.
        self._memory += times * (count + 1) * VALUE // 2
        filters = member is names[loop.variable]
        return _container(count, over.weight if filters else count * member.weight, member)

    def _range(self, length: int, times: int) -> Size:
        self._work += times * (_EXACT_WORK + length * VALUE)
        self._memory += times * length * VALUE
        return _container(length, length * VALUE, _SCALAR)

    def _call(self, function: str, operands: list[Size], times: int) -> Size:
        if function == "_?_:_" or function in _RETURN_AN_OPERAND:
            return _either(*operands[-2:])
        if function in ("first", "last"):
            return operands[0].member(None)
        if function == "typed":
            self._calls_typed = True
            self._work += times * (2 * self._variables["said"].weight + _WORD_WORK * operands[0].text)
        made = _made(function, operands)
        self._work += times * _EXACT_WORK if function in _EXACT else 0
        self._work += times * (_work(function, operands) + (made.weight if made else 0))
        self._memory += times * (made.text + made.count * VALUE) if made else 0
        return made or _SCALAR


def _work(function: str, operands: list[Size]) -> int:
    first, last = operands[0], operands[-1]
    if function in _CONSTANT_TIME:
        return 0
    if function in _STOP_AT_THE_SHORTER:
        return min(first.weight, last.weight)
    if function == "size":
        return first.text
    if function == "@in":
        return first.text + min(last.weight, last.count * first.weight)
    if function in _EXACT_FOR_EACH_ITEM:
        return sum(operand.weight + (operand.count + 1) * _EXACT_WORK for operand in operands)
    if function in ("sort", "@sortByAssociatedKeys"):
        return (last.weight + last.count * _EXACT_WORK // 2) * (last.count.bit_length() + 1)
    if function == "distinct":
        # Each item is compared with every one before it.
        return first.count * first.weight
    if function == "matches":
        if last.strings is None:
            return _MOST_WORK // 2 + 5000 * first.text
        return max((_matching(pattern, first.text) for pattern in last.strings), default=0)
    if function in ("contains", "indexOf", "lastIndexOf", "split", "replace") and len(operands) > 1:
        return first.text * (5 + operands[1].text // VALUE)
    return sum(operand.weight for operand in operands)


def _matching(pattern: str, length: int) -> int:
    """The work of one regular expression match.

    The pattern is compiled at each use. A short one such as `(a{30}){30}` has many states, and a Unicode class is a
    large table.
    """
    repeats = [max(int(count), 1) for count in _REPEAT.findall(pattern)]
    states = len(pattern) * min(math.prod(repeats[:100]), 1000) if "){" in pattern else len(pattern) + sum(repeats)
    return states * (5 * length + (800_000 if "\\p" in pattern.lower() else 1000))


def _at_any_depth(items: Size) -> Size:
    """Bounds on an item of a flattened list, which may have been an item, or an item of an item, and so on."""
    return any_value(items.member(None).weight)


def _made(function: str, operands: list[Size]) -> Size | None:
    """The size of the new text or list that a function returns, or None if it makes none."""
    first, last = operands[0], operands[-1]
    match function:
        case "_+_":
            weight, text, count = first.weight + last.weight, first.text + last.text, first.count + last.count
            return Size(weight, text, count, _either(first, last).member)
        case "reverse" | "slice" | "distinct" | "sort" | "@sortByAssociatedKeys":
            return Size(first.weight, first.text, first.count, first.member)
        case "flatten":
            return _container(first.weight // VALUE, first.weight, _at_any_depth(first))
        case "replace":
            return _text(first.text + (first.text + 1) * operands[2].text)
        case "split":
            return _container(first.text + 1, (first.text + 1) * (VALUE + 1), _text(first.text))
        case "join":
            return _text(first.weight + first.count * last.text)
        case "format":
            return _text(first.text + 4 * last.weight + last.weight // VALUE * _FORMATTED)
        case "strings.quote":
            return _text(2 * last.text + 2)
        case "charAt":
            return _text(4)
    return _text(first.text + VALUE) if function in _NO_LONGER else None
