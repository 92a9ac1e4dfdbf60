"""Rewrites a checked expression so that its arithmetic is done by `numbers`.

The runtime's operators cannot be replaced, so the tree is made to call functions of our own, such as `@_/_` for `/`.
Where an operator also serves other types, as `+` serves text, the tree chooses by type as it runs.
The field numbers are those of the CEL specification's syntax.proto, as in `syntax`.
"""

import itertools
import re
import struct
from collections.abc import Callable

from fcaudit.policy.rules import numbers
from fcaudit.policy.rules.syntax import BIND_MARK, Message, decode, encode, field, inner, text_in

_CONSTANT, _NAME, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)
# For each kind of node, the fields that hold other nodes.
_CHILDREN = {_SELECT: (1,), _CALL: (1, 3), _LIST: (1,), _LOOP: (2, 4, 5, 6, 7)}
_NUMBER_TYPES = ("int", "double", "uint", "bytes")
# The types of first operand for which our function is called. For any other, the runtime's own is right.
_OURS_FOR = {"_+_": _NUMBER_TYPES, "_-_": _NUMBER_TYPES, "string": ("double", "bytes"), "int": ("bytes",)}
_ALWAYS_OURS = ("_*_", "_/_", "_%_", "-_", "double", "sum", *numbers.MATH)
_COMPARISONS = ("_<_", "_<=_", "_>_", "_>=_")
_DOUBLE_LITERAL = re.compile(r"[-\s]*(\d*\.?\d+(?:[eE][+-]?\d+)?)")


def with_exact_numbers(serialized: bytes, text: str) -> bytes:
    """From a `cel.expr.CheckedExpr` to a `cel.expr.ParsedExpr`, each within a protobuf `Any`."""
    checked = inner(decode(serialized), 2)
    positions = [decode(entry) for entry in inner(checked, 5)[4]]
    rewriter = _Rewriter(text, {entry[1][0]: sum(entry[2]) for entry in positions})
    tree = rewriter.rewrite(checked[4][0])
    return field(1, b"type.googleapis.com/cel.expr.ParsedExpr") + field(2, field(2, tree))


class _Rewriter:
    def __init__(self, text: str, offsets: dict[int, int]) -> None:
        self._text, self._offsets = text, offsets
        self._ids = itertools.count(1)

    def rewrite(self, encoded: bytes) -> bytes:
        expr = decode(encoded)
        kind = next(number for number in range(_CONSTANT, _LOOP + 1) if expr[number])
        body = inner(expr, kind)
        if kind == _CONSTANT:
            return self._double(body, sum(expr[2])) if body[5] else self._node(kind, expr[kind][0])
        for number in _CHILDREN.get(kind, ()):
            body[number] = [self.rewrite(child) for child in body[number]]
        if kind == _LOOP and text_in(body, 1) == BIND_MARK:
            return self._bind(text_in(body, 3), body[4][0], body[7][0])
        if kind == _MAP:
            body[2] = [self._entry(decode(entry)) for entry in body[2]]
        if kind == _CALL and (exact := self._exact_call(text_in(body, 2), body[1] + body[3])):
            return exact
        return self._node(kind, encode(body))

    def _entry(self, entry: Message) -> bytes:
        key, value, is_optional = self.rewrite(entry[3][0]), self.rewrite(entry[4][0]), sum(entry[5])
        return field(1, next(self._ids)) + field(3, key) + field(4, value) + field(5, is_optional)

    def _double(self, constant: Message, node_id: int) -> bytes:
        """The digits are taken from the text, as the parser has rounded 9007199254740993.0."""
        [parsed], offset = struct.unpack("<d", constant[5][0]), self._offsets.get(node_id, 0)
        found = _DOUBLE_LITERAL.match(self._text, offset)
        digits = found[1] if found and float(found[1]) == abs(parsed) else repr(abs(parsed))
        try:
            value = numbers.from_text(f"-{digits}" if parsed < 0 else digits)
        except ValueError:
            # A stored tool must still load, so this fails as it runs.
            return self._call("@double", self._node(_CONSTANT, field(6, digits.encode())))
        if isinstance(value, float):
            return self._node(_CONSTANT, field(5, value))
        return self._node(_CONSTANT, field(3, value) if isinstance(value, int) else field(7, bytes(value)))

    def _exact_call(self, function: str, operands: list[bytes]) -> bytes | None:
        if function in _ALWAYS_OURS:
            return self._call(f"@{function}", *operands)
        if function in _COMPARISONS:
            # The runtime compares ints and doubles rightly, and much faster.
            return self._choose(function, operands, self._either_is_bytes)
        if function in _OURS_FOR and not _is_accumulator(operands[0]):
            return self._choose(function, operands, lambda first, *_: self._is(first, *_OURS_FOR[function]))
        if function in ("type", "size"):
            return self._call(function, self._nearest(operands[0]))
        if function == "format" and (listed := decode(operands[1])[_LIST]):
            values = decode(listed[0])
            values[1] = [self._nearest(value) for value in values[1]]
            return self._method(operands[0], "format", self._node(_LIST, encode(values)))
        return self._exact_list_call(function, operands)

    def _exact_list_call(self, function: str, operands: list[bytes]) -> bytes | None:
        match function, operands:
            case "math.@max" | "math.@min", [only]:
                # It is a list of numbers or one number, and flattening makes a list of either.
                return self._call(f"@{function}", self._method(self._list(only), "flatten"))
            case "math.@max" | "math.@min", _:
                return self._call(f"@{function}", self._list(*operands))
            case "lists.range", [length]:
                return self._call(function, self._call("@range_length", length))
            case "sort", [items]:
                name = f"@operand{next(self._ids)}"
                return self._bind(name, items, self._sorted(self._name(name), self._name(name)))
            case "@sortByAssociatedKeys", [items, keys]:
                return self._sorted(items, keys)
        return None

    def _sorted(self, items: bytes, keys: bytes) -> bytes:
        return self._method(items, "@sortByAssociatedKeys", self._call("@ranks", keys))

    def _choose(self, function: str, operands: list[bytes], is_ours: Callable[..., bytes]) -> bytes:
        """`is_ours(a, b) ? @function(a, b) : function(a, b)`, with each operand evaluated once."""
        names = [f"@operand{next(self._ids)}" for _ in operands]
        ours, own = (self._call(name, *map(self._name, names)) for name in (f"@{function}", function))
        result = self._call("_?_:_", is_ours(*names), ours, own)
        for name, operand in reversed(list(zip(names, operands, strict=True))):
            result = self._bind(name, operand, result)
        return result

    def _nearest(self, operand: bytes) -> bytes:
        """A fraction as a double, for a function that would take it for bytes."""
        name = f"@operand{next(self._ids)}"
        as_double = self._call("@nearest", self._name(name))
        return self._bind(name, operand, self._call("_?_:_", self._is(name, "bytes"), as_double, self._name(name)))

    def _either_is_bytes(self, left: str, right: str) -> bytes:
        return self._call("_||_", self._is(left, "bytes"), self._is(right, "bytes"))

    def _is(self, name: str, first_type: str, *other_types: str) -> bytes:
        # Types are taken from values, because a macro's variable may be named `int` or `bytes`.
        sample = {"int": field(3, 0), "uint": field(4, 0), "double": field(5, 0.0), "bytes": field(7, b"")}[first_type]
        test = self._call(
            "_==_", self._call("type", self._name(name)), self._call("type", self._node(_CONSTANT, sample))
        )
        return self._call("_||_", test, self._is(name, *other_types)) if other_types else test

    def _bind(self, name: str, value: bytes, result: bytes) -> bytes:
        """A loop over nothing, whose accumulator starts as the value.

        `cel.bind` expands to the same, but names its variable `#unused`. The runtime evaluates that form lazily, and
        after an `exists` that stopped early it gives an item of that loop in place of the value:
        `[1, 2, 3].exists(i, i == 2) ? cel.bind(x, 5, x) : 0` is 3. So every `cel.bind` is rewritten to this form.
        """
        over_nothing = field(1, b"@nothing") + field(2, self._node(_LIST, b""))
        never = field(5, self._node(_CONSTANT, field(2, 0))) + field(6, self._name(name))
        return self._node(_LOOP, over_nothing + field(3, name.encode()) + field(4, value) + never + field(7, result))

    def _call(self, function: str, *operands: bytes) -> bytes:
        return self._node(_CALL, field(2, function.encode()) + b"".join(field(3, one) for one in operands))

    def _method(self, receiver: bytes, function: str, *operands: bytes) -> bytes:
        arguments = b"".join(field(3, one) for one in operands)
        return self._node(_CALL, field(1, receiver) + field(2, function.encode()) + arguments)

    def _list(self, *items: bytes) -> bytes:
        return self._node(_LIST, b"".join(field(1, item) for item in items))

    def _name(self, name: str) -> bytes:
        return self._node(_NAME, field(1, name.encode()))

    def _node(self, kind: int, body: bytes) -> bytes:
        return field(2, next(self._ids)) + field(kind, body)


def _is_accumulator(operand: bytes) -> bool:
    """As in the `@result + [item]` that `map` expands to."""
    return text_in(inner(decode(operand), _NAME), 1) == "@result"
