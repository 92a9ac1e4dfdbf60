"""One expression: compiled once, and evaluated within a budget."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from fcaudit.policy.jsontext import printable
from fcaudit.policy.rules import numbers, runtime
from fcaudit.policy.rules.budget import Cost, any_value, measured
from fcaudit.policy.rules.errors import OVER_BUDGET, STILL_OPTIONAL, ExpressionError, SourceError, missing_field
from fcaudit.policy.rules.reads import Reads
from fcaudit.policy.rules.syntax import Bind, Constant, FunctionCall, ListOrMap, Loop, Select, SyntaxNode, read_tree
from fcaudit.policy.rules.variables import Projection, Scope, Wanted

_WEIGHTS = (0, *(2**power for power in range(7, 31)))
_TOO_DEEP = "it is nested too deeply."
_KINDS = {type(None): "null", int: "an int", float: "a double", str: "a string", list: "a list", dict: "a map"}


class Expression:
    """A compiled CEL expression.

    It is safe to share between threads. Raises `SourceError` if `text` does not compile.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        checked = runtime.check(text)
        self._program = runtime.runnable(checked, text)
        self._tree = read_tree(checked.serialize())
        self.reads = Reads(self._tree)
        self.uses = frozenset(str(read.steps[0]) for read in self.reads.all)
        self._wanted = {
            name: Wanted(read for read in self.reads.by_runtime if read.steps[0] == name)
            for name in sorted({str(read.steps[0]) for read in self.reads.by_runtime} - {"now"})
        }
        self.may_be_boolean = checked.return_type().name() in ("BOOL", "DYN")
        self._is_optional = checked.return_type().name().startswith("optional")
        self.may_be_number = checked.return_type().name() in ("INT", "UINT", "DOUBLE", "DYN")
        self.facts = self._named_facts()
        # The plain selections, such as `facts.order.status`, in the order written. Each is an expression too.
        self.paths = tuple(dict.fromkeys(read.text for read in self.reads.all if read.text))
        self._safe_weight = self._find_safe_weight()

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    @property
    def is_arithmetic(self) -> bool:
        return isinstance(self._tree, FunctionCall) and self._tree.function in runtime.ARITHMETIC

    def fault(self) -> SourceError | None:
        """An error that every evaluation would hit, such as `duration("14d")`, or None.

        It is reported when a tool is saved. It is not raised when compiling, because a tool that is already stored must
        still load.
        """
        if self._is_optional:
            return SourceError(f"{STILL_OPTIONAL}.", 0)
        return SourceError(_TOO_DEEP, 0) if self._program is None else next(_literal_faults(self._tree), None)

    def evaluate(self, scope: Scope) -> Any:
        """Its value as plain JSON. A timestamp or a duration becomes text, as CEL writes it."""
        return _as_json(self._run(scope))

    def holds(self, scope: Scope) -> bool:
        value = self._run(scope)
        if isinstance(value, bool):
            return value
        raise ExpressionError(f"its value is {_KINDS.get(type(value), 'something else')}, not a boolean.")

    def number(self, scope: Scope) -> Decimal | None:
        """None if its value is not a finite number."""
        value = self._run(scope)
        is_number = type(value) is int or (type(value) is float and math.isfinite(value)) or numbers.is_fraction(value)
        return numbers.rounded_up(value) if is_number else None

    def _run(self, scope: Scope) -> Any:
        if self._program is None:
            raise ExpressionError(_TOO_DEEP)
        variables = {name: scope.variable(name, wanted) for name, wanted in self._wanted.items()}
        if not self._is_affordable(variables):
            raise ExpressionError(f"{OVER_BUDGET}.")
        values = {name: one.value for name, one in variables.items()} | {"now": scope.now}
        provenance = scope.provenance if self.reads.calls_typed or self.reads.calls_returned_by else None
        try:
            return runtime.value_of(self._program, values, provenance)
        except ExpressionError as error:
            gaps = (
                why for one in variables.values() for name, why in one.gaps.items() if missing_field(name) in str(error)
            )
            raise ExpressionError(next(gaps, str(error))) from None

    def _is_affordable(self, variables: dict[str, Projection]) -> bool:
        """Tries ever closer bounds on the variables, each of which takes longer to work out."""
        return (
            (self._safe_weight > 0 and all(one.weight < self._safe_weight for one in variables.values()))
            or Cost(self._tree, {name: one.bounds for name, one in variables.items()}).affordable
            or Cost(self._tree, {name: measured([one.value]) for name, one in variables.items()}).affordable
        )

    def _find_safe_weight(self) -> int:
        """A weight below which any variables are within the budget, so that small calls skip the costly measuring."""

        def is_costly(weight: int) -> bool:
            return not Cost(self._tree, dict.fromkeys(self.uses, any_value(weight))).affordable

        return _WEIGHTS[bisect_left(_WEIGHTS, True, lo=1, key=is_costly) - 1]

    def _named_facts(self) -> frozenset[str]:
        names = set()
        for read in self.reads.all:
            if read.steps[0] == "facts":
                if len(read.steps) < 2 or read.steps[1] is None:
                    raise SourceError("facts must be followed by a fact's name, as in facts.order.", read.offsets[0])
                names.add(read.steps[1])
        return frozenset(names)


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if numbers.is_fraction(value):
        try:
            return numbers.to_json(value)
        except OverflowError:
            raise ExpressionError("its value is too large to be shown.") from None
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        # The runtime's own order differs from one process to the next.
        return {key: _as_json(value[key]) for key in sorted(value)}
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}".rstrip("0").removesuffix(".") + "s"
    raise ExpressionError("its value has no form in JSON, like bytes or a map with numbers for keys.")


_IN_A_ZONE = "getFullYear getMonth getDate getDayOfMonth getDayOfWeek getDayOfYear getHours getMinutes getSeconds"
_ZONE = (
    "timestamp(0).getHours(actor)",
    'is not a time zone. Write a name such as "Europe/Paris", or an offset such as "+02:00"',
)
# By function and number of operands: a trial of the last operand, given as `actor`, and what to say if it fails.
_TRIALS = {
    ("duration", 1): (
        "duration(actor)",
        'is not a duration. Its units are h, m, s, ms, us and ns, so 14 days is "336h"',
    ),
    ("timestamp", 1): (
        "timestamp(actor)",
        'is not a timestamp. Write a date, a time and a zone: "2024-01-01T00:00:00Z"',
    ),
    ("matches", 2): ("''.matches(actor)", "is not a regular expression in RE2's syntax, which has no lookahead"),
    ("int", 1): ("int(actor)", "is not a whole number"),
    ("uint", 1): ("uint(actor)", "is not a whole number without a sign"),
    ("double", 1): ("double(actor)", "is not a decimal number"),
    ("bool", 1): ("bool(actor)", 'is not "true" or "false"'),
    **{(function, 2): _ZONE for function in (*_IN_A_ZONE.split(), "getMilliseconds")},
}


def _literal_faults(node: SyntaxNode | None) -> Iterator[SourceError]:
    """Finds literals that can never work, such as `duration("14d")`, by trying each one on the runtime."""
    match node:
        case FunctionCall(function, operands):
            if trial := _TRIALS.get((function, len(operands))):
                yield from _failures(operands[-1], *trial)
            match function, operands:
                case "lists.range", (Constant(int(length), offset),) if not 0 <= length <= numbers.LONGEST_RANGE:
                    yield SourceError(f"lists.range takes a number from 0 to {numbers.LONGEST_RANGE:,}.", offset)
            parts: tuple[SyntaxNode | None, ...] = operands
        case ListOrMap(members):
            parts = members
        case Select(of, key):
            parts = (of, key)
        case Loop(_, over, test, yields):
            parts = (over, test, yields)
        case Bind(_, value, result):
            parts = (value, result)
        case _:
            parts = ()
    for part in parts:
        yield from _literal_faults(part)


def _failures(operand: SyntaxNode, trial: str, complaint: str) -> Iterator[SourceError]:
    match operand:
        case FunctionCall("_?_:_", (_, *branches)):
            for branch in branches:
                yield from _failures(branch, trial, complaint)
        case Constant(str(literal), offset):
            try:
                runtime.value_of(_program(trial), {"actor": literal})
            except ExpressionError:
                yield SourceError(f'"{printable(literal, 80)}" {complaint}.', offset)


@cache
def _program(trial: str) -> Any:
    # Only whether it fails matters, and Python has no form for some timestamps that CEL has.
    return runtime.runnable(runtime.check(f"[{trial}].size()"), trial)
