"""One expression: compiled once, and evaluated within a budget."""

import math
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from typing import Any

from fcaudit.checks.jsontext import location_text, printable
from fcaudit.checks.rules import runtime
from fcaudit.checks.rules.budget import Cost, any_value
from fcaudit.checks.rules.errors import OVER_BUDGET, ExpressionError, SourceError
from fcaudit.checks.rules.reads import Reads
from fcaudit.checks.rules.scope import Scope
from fcaudit.checks.rules.syntax import read_tree

_WEIGHTS = (0, *(2**power for power in range(7, 31)))
_KINDS = {type(None): "null", int: "an int", float: "a double", str: "a string", list: "a list", dict: "a map"}


class Expression:
    """Raises `SourceError` for a text that does not compile. Threads may share one."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._program = runtime.compile_text(text)
        self._tree = read_tree(self._program.serialize())
        self.reads = Reads(self._tree)
        self.uses = frozenset(str(read.steps[0]) for read in self.reads.all)
        self.facts = self._named_facts()
        # The plain selections, such as `facts.order.status`, in the order written. Each is an expression too.
        self.paths = tuple(dict.fromkeys(read.text for read in self.reads.all if read.text))
        self._safe_weight = self._find_safe_weight()

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    @property
    def may_be_boolean(self) -> bool:
        return self._program.return_type().name() in ("BOOL", "DYN")

    def evaluate(self, scope: Scope) -> Any:
        """Plain JSON, with a timestamp or a duration as CEL writes it."""
        return _as_json(self._run(scope))

    def holds(self, scope: Scope) -> bool:
        value = self._run(scope)
        if isinstance(value, bool):
            return value
        raise ExpressionError(f"its value is {_KINDS.get(type(value), 'something else')}, not a boolean.")

    def _run(self, scope: Scope) -> Any:
        light = True
        for name in self.uses:
            variable = scope.variable(name)
            light = light and variable.weight < self._safe_weight
            for location in variable.unfit:
                if any(read.touches(location) for read in self.reads.all):
                    raise ExpressionError(
                        f"{printable(location_text(location)[2:], 200)} is a value that CEL cannot hold, "
                        "such as an integer beyond 64 bits or text with a NUL."
                    )
        if light and self._safe_weight:
            return scope.run(self._program, apart=False)
        cost = Cost(self._tree, {name: scope.variable(name).size for name in self.uses})
        if not cost.affordable:
            raise ExpressionError(f"{OVER_BUDGET}.")
        return scope.run(self._program, apart=not cost.slight)

    def _find_safe_weight(self) -> int:
        """Variables lighter than this cost little whatever they hold, so they need no measuring."""

        def is_costly(weight: int) -> bool:
            return not Cost(self._tree, dict.fromkeys(self.uses, any_value(weight))).slight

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
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        # The runtime's own order differs from one process to the next.
        return {key: _as_json(value[key]) for key in sorted(value)}
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}".rstrip("0").removesuffix(".") + "s"
    raise ExpressionError("its value has no form in JSON, like bytes, an infinity or a map with numbers for keys.")
