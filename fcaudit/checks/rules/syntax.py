"""An expression's tree, read from the `cel.expr.CheckedExpr` message that the runtime serializes.

The numbers below are the field numbers in the CEL specification's syntax.proto and checked.proto. The runtime ships
no classes for them.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Constant:
    # None for any but a string or a whole number.
    value: str | int | None
    offset: int


@dataclass(frozen=True, slots=True)
class Name:
    name: str
    offset: int


@dataclass(frozen=True, slots=True)
class Select:
    """`of.key` or `of[key]`, or with `tested`, `has(of.key)`."""

    of: "Node"
    key: "Node"
    tested: bool = False


@dataclass(frozen=True, slots=True)
class Call:
    """A function or an operator. A method's receiver comes first."""

    function: str
    operands: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Collection:
    """A list, or a map's keys and values."""

    members: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Loop:
    """A macro. `all`, `exists` and `exists_one` only test; `map` and `filter` collect what they yield."""

    variable: str
    over: "Node"
    test: "Node | None"
    yields: "Node | None"


Node = Constant | Name | Select | Call | Collection | Loop
_Message = dict[int, list[Any]]


def read_tree(serialized: bytes) -> Node:
    checked = _inner(_message(serialized), 2)
    positions = [_message(entry) for entry in _inner(checked, 5)[4]]
    return _node(_inner(checked, 4), {entry[1][0]: sum(entry[2]) for entry in positions})


def _node(expr: _Message, offsets: dict[int, int]) -> Node:
    def nodes(encoded: list[bytes]) -> tuple[Node, ...]:
        return tuple(_node(_message(one), offsets) for one in encoded)

    offset = offsets.get(sum(expr[2]), 0)
    kind = next(number for number in range(3, 10) if expr[number])
    body = _inner(expr, kind)
    match kind:
        case 3:
            return Constant(_text(body, 6) if body[6] else _signed(body[3][0]) if body[3] else None, offset)
        case 4:
            return Name(_text(body, 1), offset)
        case 5:
            return Select(nodes(body[1])[0], Constant(_text(body, 2), offset + 1), tested=any(body[3]))
        case 6:
            function, operands = _text(body, 2), nodes(body[1] + body[3])
            return Select(operands[0], operands[1]) if function == "_[_]" else Call(function, operands)
        case 7:
            return Collection(nodes(body[1]))
        case 8:
            return Collection(nodes([part for entry in map(_message, body[2]) for part in entry[3] + entry[4]]))
    return _loop(_text(body, 1), *nodes(body[2] + body[4] + body[6]))


def _loop(variable: str, over: Node, start: Node, step: Node) -> Loop:
    match start, step:
        case Collection(), Call("_+_", (_, Collection((yields,)))):
            return Loop(variable, over, None, yields)
        case Collection(), Call("_?_:_", (test, Call("_+_", (_, Collection((yields,)))), _)):
            return Loop(variable, over, test, yields)
    return Loop(variable, over, step, None)


def _inner(message: _Message, number: int) -> _Message:
    return _message(b"".join(message[number]))


def _text(message: _Message, number: int) -> str:
    return b"".join(message[number]).decode()


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _message(data: bytes) -> _Message:
    """Protobuf's wire format: each field's values, as numbers or bytes."""
    fields: _Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, at = _varint(data, at)
            fields[number].append(value)
        else:
            length, at = _varint(data, at) if wire_type == 2 else (8 if wire_type == 1 else 4, at)
            fields[number].append(data[at : at + length])
            at += length
    return fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] >= 128:
        value |= (data[at] - 128) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1
