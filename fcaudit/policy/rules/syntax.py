"""An expression's syntax tree, read from the protobuf message (`cel.expr.CheckedExpr`) that the runtime serializes.

The runtime ships no classes for that message, so this file also reads and writes protobuf's wire format. The field
numbers are those of syntax.proto and checked.proto in the CEL specification.
"""

import struct
from collections import defaultdict
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Constant:
    # None for any but a string or a whole number.
    value: str | int | None
    offset: int


@dataclass(frozen=True, slots=True)
class Identifier:
    name: str
    offset: int


@dataclass(frozen=True, slots=True)
class Select:
    """`of.key` or `of[key]`, or with `tested`, `has(of.key)`, or with `optional`, `of.?key`."""

    of: "SyntaxNode"
    key: "SyntaxNode"
    tested: bool = False
    optional: bool = False


@dataclass(frozen=True, slots=True)
class FunctionCall:
    """A function or an operator. A method's receiver comes first."""

    function: str
    operands: tuple["SyntaxNode", ...]


@dataclass(frozen=True, slots=True)
class ListOrMap:
    """A list, or a map's keys and values."""

    members: tuple["SyntaxNode", ...]


@dataclass(frozen=True, slots=True)
class Loop:
    """A macro. `all`, `exists` and `exists_one` only test; `map` and `filter` collect what they yield."""

    variable: str
    over: "SyntaxNode"
    test: "SyntaxNode | None"
    yields: "SyntaxNode | None"


@dataclass(frozen=True, slots=True)
class Bind:
    """`cel.bind(variable, value, result)`. The macros `sortBy`, `optMap` and `optFlatMap` expand to it too."""

    variable: str
    value: "SyntaxNode"
    result: "SyntaxNode"


SyntaxNode = Constant | Identifier | Select | FunctionCall | ListOrMap | Loop | Bind

# The runtime writes a `Bind` as a loop over nothing, with this for the loop's variable.
BIND_MARK = "#unused"


# Each field's values, as numbers or bytes.
Message = dict[int, list[Any]]


def decode(data: bytes) -> Message:
    """A protobuf message's fields, by number."""
    fields: Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, at = _read_varint(data, at)
            fields[number].append(value)
        else:
            length, at = _read_varint(data, at) if wire_type == 2 else (8 if wire_type == 1 else 4, at)
            fields[number].append(data[at : at + length])
            at += length
    return fields


def inner(message: Message, number: int) -> Message:
    return decode(b"".join(message[number]))


def text_in(message: Message, number: int) -> str:
    return b"".join(message[number]).decode()


def encode(message: Message) -> bytes:
    """For a message with no double in it, as `decode` gives a double as bytes."""
    return b"".join(field(number, value) for number, values in message.items() for value in values)


def field(number: int, value: int | float | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number * 8) + _varint(value % 2**64)
    if isinstance(value, float):
        return _varint(number * 8 + 1) + struct.pack("<d", value)
    return _varint(number * 8 + 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _varint(value // 128)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] >= 128:
        value |= (data[at] - 128) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def read_tree(serialized: bytes) -> SyntaxNode:
    checked = inner(decode(serialized), 2)
    positions = [decode(entry) for entry in inner(checked, 5)[4]]
    return _node(inner(checked, 4), {entry[1][0]: sum(entry[2]) for entry in positions})


def _node(expr: Message, offsets: dict[int, int]) -> SyntaxNode:
    def nodes(encoded: list[bytes]) -> tuple[SyntaxNode, ...]:
        return tuple(_node(decode(one), offsets) for one in encoded)

    offset = offsets.get(sum(expr[2]), 0)
    kind = next(number for number in range(3, 10) if expr[number])
    body = inner(expr, kind)
    match kind:
        case 3:
            return Constant(text_in(body, 6) if body[6] else _signed(body[3][0]) if body[3] else None, offset)
        case 4:
            return Identifier(text_in(body, 1), offset)
        case 5:
            return Select(nodes(body[1])[0], Constant(text_in(body, 2), offset + 1), tested=any(body[3]))
        case 6:
            function, operands = text_in(body, 2), nodes(body[1] + body[3])
            if function in ("_[_]", "_[?_]", "_?._"):
                return Select(operands[0], operands[1], optional=function != "_[_]")
            return FunctionCall(function, operands)
        case 7:
            return ListOrMap(nodes(body[1]))
        case 8:
            return ListOrMap(nodes([part for entry in map(decode, body[2]) for part in entry[3] + entry[4]]))
    if text_in(body, 1) == BIND_MARK:
        return Bind(text_in(body, 3), *nodes(body[4] + body[7]))
    return _loop(text_in(body, 1), *nodes(body[2] + body[4] + body[6]))


def _loop(variable: str, over: SyntaxNode, start: SyntaxNode, step: SyntaxNode) -> Loop:
    match start, step:
        case ListOrMap(), FunctionCall("_+_", (_, ListOrMap((yields,)))):
            return Loop(variable, over, None, yields)
        case ListOrMap(), FunctionCall("_?_:_", (test, FunctionCall("_+_", (_, ListOrMap((yields,)))), _)):
            return Loop(variable, over, test, yields)
    return Loop(variable, over, step, None)


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number
