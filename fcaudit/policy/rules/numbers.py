"""Exact arithmetic for rules, so that `0.1 + 0.2 == 0.3` and `7 / 2 == 3.5`.

The CEL runtime has no decimal type, so each number is passed through it (is "carried") as one of the types below. Equal
numbers always get the same form, which keeps the runtime's own `==` and `in` right:

- a whole number that fits in 64 bits is an `int`, so 90.0 is 90;
- any other short decimal is a `double`, which stands for its shortest spelling, so 0.1 is one tenth;
- the rest, such as 1/3 or 10^30, are tagged `bytes` that hold a numerator and a denominator.
"""

import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_CEILING, Context, Decimal, Inexact
from fractions import Fraction
from typing import Any

Carried = int | float | bytes | bytearray

# No text starts with this byte in UTF-8, so `bytes(args.note)` is never taken for a number.
_TAG = b"\xff/"
# Room for any double. Without a limit, a few squarings would fill the memory.
_MOST_BITS = 2048
# The budget is worked out before `lists.range(args.n)` runs, so it needs a bound on n.
LONGEST_RANGE = 1000
_DECIMAL = re.compile(r"[+-]?(?:\d{1,400}\.?\d{0,400}|\.\d{1,400})(?:[eE][+-]?\d{1,3})?", re.ASCII)


def from_json(number: int | float) -> Carried:
    """Raises ValueError for NaN, an infinity, or a number with too many digits."""
    if isinstance(number, int):
        return number if -(2**63) <= number < 2**63 else _carried(Fraction(number))
    # A `RoundedFloat` keeps the digits that a float has no room for.
    if literal := getattr(number, "literal", None):
        return from_text(literal)
    if math.isfinite(number) and not number.is_integer():
        return float(number)
    return int(number) if abs(number) < 2**53 else from_text(repr(number))


def from_text(text: str) -> Carried:
    if not _DECIMAL.fullmatch(text.strip()):
        raise ValueError("it is not a decimal number")
    return _carried(Fraction(Decimal(text)))


def is_fraction(value: Any) -> bool:
    return isinstance(value, bytes | bytearray) and value.startswith(_TAG)


def to_json(value: Carried) -> int | float:
    """Exact if it is whole, and otherwise the nearest float."""
    exact = _exact(value)
    return exact.numerator if exact.denominator == 1 else float(exact)


def as_decimal(value: Carried) -> str | None:
    """All of its digits, or None for a number such as 1/3, whose digits never end."""
    try:
        return format(Context(prec=_MOST_BITS, traps=[Inexact]).divide(*_exact(value).as_integer_ratio()), "f")
    except Inexact:
        return None


def rounded_up(value: Carried) -> Decimal:
    """Exact up to 50 digits. A third is rounded up, so that rounding never makes room under a cap."""
    return Context(prec=50, rounding=ROUND_CEILING).divide(*_exact(value).as_integer_ratio())


def _carried(exact: Fraction) -> Carried:
    top, bottom = exact.as_integer_ratio()
    if bottom == 1 and -(2**63) <= top < 2**63:
        return top
    if max(top.bit_length(), bottom.bit_length()) > _MOST_BITS:
        raise ValueError("a number has too many digits to be kept exactly")
    if abs(top) < 2**52 * bottom and Decimal(repr(top / bottom)).as_integer_ratio() == (top, bottom):
        return top / bottom
    return _TAG + b"%d/%d" % (top, bottom)


def _exact(value: Carried) -> Fraction:
    if isinstance(value, int | float):
        return Fraction(value if isinstance(value, int) else Decimal(repr(value)))
    if not is_fraction(value):
        raise ValueError("bytes are not a number")
    top, bottom = value[len(_TAG) :].split(b"/")
    return Fraction(int(top), int(bottom))


def _is_plain_bytes(value: Carried) -> bool:
    return isinstance(value, bytes | bytearray) and not is_fraction(value)


def _arithmetic(operation: Callable[[Fraction, Fraction], Fraction]) -> Callable[[Carried, Carried], Carried]:
    return lambda left, right: _carried(operation(_exact(left), _exact(right)))


def _comparison(operation: Callable[[Any, Any], bool]) -> Callable[[Carried, Carried], bool]:
    def compare(left: Carried, right: Carried) -> bool:
        if _is_plain_bytes(left) and _is_plain_bytes(right):
            return operation(left, right)
        return operation(_exact(left), _exact(right))

    return compare


def _add(left: Any, right: Any) -> Carried:
    if _is_plain_bytes(left) and _is_plain_bytes(right):
        return bytes(left + right)
    return _carried(_exact(left) + _exact(right))


def _divide(left: Fraction, right: Fraction) -> Fraction:
    if not right:
        raise ValueError("divide by zero")
    return left / right


def _remainder(left: Fraction, right: Fraction) -> Fraction:
    """It has the sign of `left`, as in CEL."""
    return left - right * math.trunc(_divide(left, right))


def _string(value: Any) -> str:
    if _is_plain_bytes(value):
        return value.decode()
    return format(Decimal(repr(to_json(value))), "f")


def _double(value: Carried | str) -> Carried:
    return from_text(value) if isinstance(value, str) else _carried(_exact(value))


def _nearest(value: Any) -> float | bytes:
    return float(_exact(value)) if is_fraction(value) else bytes(value)


def _square_root(value: Carried) -> Carried:
    """Exact if the root is a fraction, as that of 0.01 is. Any other is cut after 30 decimals or more."""
    top, bottom = _exact(value).as_integer_ratio()
    if top < 0:
        raise ValueError("a negative number has no square root")
    return _carried(Fraction(math.isqrt(top * bottom * 10**60), bottom * 10**30))


def _round(exact: Fraction) -> int:
    """A half goes away from zero, as in CEL. Python's own `round` would make 2 of 2.5."""
    return math.trunc(exact + Fraction(_sign(exact), 2))


def _sign(exact: Fraction) -> int:
    return (exact > 0) - (exact < 0)


def _exactly(operation: Callable[[Fraction], Fraction | int]) -> Callable[[Carried], Carried]:
    return lambda value: _carried(Fraction(operation(_exact(value))))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or is_fraction(value)


def _all_exact(function: str, values: list[Any]) -> list[Fraction]:
    if not all(map(_is_number, values)):
        raise ValueError(f"{function} takes only numbers; convert text with double()")
    return [_exact(value) for value in values]


def _sum(values: list[Any]) -> Carried:
    total = Fraction(0)
    for value in _all_exact("sum", values):
        total += value
        # 1/2 + 1/3 + 1/5 + … gets longer, and slower, with each item.
        if total.denominator.bit_length() > _MOST_BITS:
            break
    return _carried(total)


def _extreme(function: str, choose: Callable[[list[Fraction]], Fraction]) -> Callable[[list[Any]], Carried]:
    def extreme(values: list[Any]) -> Carried:
        if not values:
            raise ValueError(f"{function} has no value for an empty list")
        return _carried(choose(_all_exact(function, values)))

    return extreme


def _ranks(keys: list[Any]) -> list[int]:
    """The place of each key once they are sorted. The runtime itself refuses to sort 1 with 1.5."""
    if all(map(_is_number, keys)):
        keys = [_exact(key) for key in keys]
    elif len(set(map(type, keys))) > 1 or isinstance(keys[0], list | dict | None) or any(map(is_fraction, keys)):
        raise ValueError("a list is sorted by values of one kind, such as all numbers or all text")
    ranks = [0] * len(keys)
    for rank, index in enumerate(sorted(range(len(keys)), key=keys.__getitem__)):
        ranks[index] = rank
    return ranks


def _range_length(value: Carried) -> int:
    if not isinstance(value, int) or not 0 <= value <= LONGEST_RANGE:
        raise ValueError(f"lists.range takes a whole number from 0 to {LONGEST_RANGE:,}")
    return value


# By the name of the CEL function that each stands in for.
BINARY: dict[str, Callable[[Carried, Carried], Any]] = {
    "_+_": _add,
    "_-_": _arithmetic(operator.sub),
    "_*_": _arithmetic(operator.mul),
    "_/_": _arithmetic(_divide),
    "_%_": _arithmetic(_remainder),
    "_<_": _comparison(operator.lt),
    "_<=_": _comparison(operator.le),
    "_>_": _comparison(operator.gt),
    "_>=_": _comparison(operator.ge),
}
MATH: dict[str, Callable[[Carried], Any]] = {
    "math.abs": _exactly(abs),
    "math.sign": _exactly(_sign),
    "math.ceil": _exactly(math.ceil),
    "math.floor": _exactly(math.floor),
    "math.trunc": _exactly(math.trunc),
    "math.round": _exactly(_round),
    "math.sqrt": _square_root,
    # NaN and the infinities are errors wherever they would arise, so no number that gets here is one.
    "math.isNaN": lambda _: False,
    "math.isInf": lambda _: False,
    "math.isFinite": lambda _: True,
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "-_": lambda value: _carried(-_exact(value)),
    "int": lambda value: _carried(Fraction(math.trunc(_exact(value)))),
    "double": _double,
    "string": _string,
    "nearest": _nearest,
    "range_length": _range_length,
    **MATH,
}
OF_A_LIST: dict[str, Callable[[list[Any]], Any]] = {
    "sum": _sum,
    "math.@max": _extreme("math.greatest", max),
    "math.@min": _extreme("math.least", min),
    "ranks": _ranks,
}
