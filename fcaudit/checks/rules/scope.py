"""The values that expressions see."""

import math
import threading
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fcaudit.checks.jsontext import Location
from fcaudit.checks.jsontext.markers import KEPT_DEPTH
from fcaudit.checks.jsontext.text import UNSTORABLE
from fcaudit.checks.rules import runtime
from fcaudit.checks.rules.budget import VALUE, Size, measured

if TYPE_CHECKING:
    from cel_expr_python import cel


class Variable:
    """A value that the runtime can take whole.

    The runtime refuses all of a variable for one integer that is too large, and cuts a string at a NUL in silence.
    So such parts are blanked, and `unfit` has their places, for refusing the expressions that read them.
    """

    def __init__(self, name: str, given: Any) -> None:
        self.unfit: list[Location] = []
        self.weight = 0
        self.value = given if name == "now" and isinstance(given, datetime) else self._fit(given, (name,))

    @cached_property
    def size(self) -> Size:
        return measured([self.value])

    def _fit(self, value: Any, location: Location) -> Any:
        self.weight += VALUE
        if isinstance(value, str):
            if self._fits_text(value):
                return str(value)
        elif isinstance(value, int):
            if -(2**63) <= value < 2**63:
                return value
        elif value is None:
            return None
        elif isinstance(value, float):
            if math.isfinite(value):
                return float(value)
        elif len(location) > KEPT_DEPTH:
            pass
        elif isinstance(value, list | tuple):
            return [self._fit(item, (*location, index)) for index, item in enumerate(value)]
        elif isinstance(value, Mapping):
            self.weight += VALUE * len(value)
            if all(isinstance(key, str) for key in value) and self._fits_text("".join(value)):
                return {key: self._fit(child, (*location, key)) for key, child in value.items()}
            self.unfit.append(location)
            return {}
        self.unfit.append(location)
        return ""

    def _fits_text(self, text: str) -> bool:
        if text.isascii():
            self.weight += len(text)
            return "\0" not in text
        self.weight += 4 * len(text)
        return not UNSTORABLE.search(text)


class Scope:
    """Plain JSON values, which must not change afterwards. Each is converted when an expression first needs it."""

    def __init__(
        self,
        *,
        args: Any = None,
        actor: str | None = None,
        roles: Collection[str] = (),
        now: datetime | None = None,
        context: Mapping[str, Any] | None = None,
        said: Sequence[str] = (),
        calls: Sequence[Mapping[str, Any]] = (),
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        self._given = {
            "args": {} if args is None else args,
            "actor": actor,
            "roles": list(roles),
            "now": now,
            "context": context or {},
            "said": said,
            "calls": calls,
            "facts": facts or {},
        }
        self._variables: dict[str, Variable] = {}
        self._activation: cel.Activation | None = None
        # An activation fills a cache as it is used.
        self._lock = threading.Lock()

    def variable(self, name: str) -> Variable:
        if name not in self._variables:
            with self._lock:
                self._variables[name] = Variable(name, self._given[name])
                self._activation = None
        return self._variables[name]

    def run(self, program: "cel.Expression", *, apart: bool) -> Any:
        """Over the variables asked for so far. What it allocates lives as long as the scope, unless it runs `apart`."""
        with self._lock:
            if apart:
                return runtime.value_of(program, self._activate())
            self._activation = self._activation or self._activate()
            return runtime.value_of(program, self._activation)

    def _activate(self) -> "cel.Activation":
        return runtime.environment().Activation({name: one.value for name, one in self._variables.items()})
