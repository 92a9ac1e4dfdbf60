"""The variables that an expression sees, cut down to the parts that it reads.

A rule must not compare against a value that is not the true one: a mask, a placeholder for an omitted result, or text
that the runtime would cut at a NUL. The field that holds such a value is left out, so reading it is an error. An
expression that stops earlier still works: `c.tool == "pay" && c.result.ok` is false for another tool's call.

If the expression could notice that the field is missing, with `has()` or `size()`, its parent is left out too.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from fcaudit.policy import omissions
from fcaudit.policy.jsontext import Location, location_text, printable
from fcaudit.policy.jsontext.reading import KEPT_DEPTH
from fcaudit.policy.jsontext.text import UNSTORABLE
from fcaudit.policy.redaction import MASK
from fcaudit.policy.rules import numbers
from fcaudit.policy.rules.budget import VALUE, Size, any_value
from fcaudit.policy.rules.errors import ExpressionError
from fcaudit.policy.rules.history import worked_out
from fcaudit.policy.rules.provenance import Provenance
from fcaudit.policy.rules.reads import Read

_UNFIT = "is a value that CEL cannot hold, such as NaN or text with a NUL"
_REDACTED = "is redacted, so its true value is not known"
_LEFT_OUT = "was left out, erased or could not be read"
# The runtime copies what it is given, at a hundred bytes or more for each value.
MOST_VALUES = 250_000


class Redacted(str):
    """Text that has a mask in it and whose true value is not available, so no rule may read it."""

    __slots__ = ()


def with_masks_marked(value: Any) -> Any:
    if isinstance(value, dict):
        return {with_masks_marked(key): with_masks_marked(child) for key, child in value.items()}
    if isinstance(value, list):
        return [with_masks_marked(item) for item in value]
    return Redacted(value) if isinstance(value, str) and MASK in value else value


class Wanted:
    """The parts of one value that an expression reads. The value lies `depth` steps into a variable."""

    def __init__(self, reads: Iterable[Read], depth: int = 1) -> None:
        self.reads, self._depth = frozenset(reads), depth
        # Equal for two that want the same parts. As text, it is quick to look up for each of 2,000 calls.
        self.identity = repr(sorted({repr((one.steps, one.whole, one.counted, one.tested)) for one in self.reads}))
        here = [read for read in self.reads if len(read.steps) == depth]
        self._deeper = [read for read in self.reads if len(read.steps) > depth]
        steps = {read.steps[depth] for read in self._deeper}
        self.whole = any(read.whole for read in here)
        self.tested = any(read.tested for read in here)
        self.every_member = self.whole or None in steps or any(read.counted for read in here)
        self.names = frozenset(step for step in steps if step is not None)
        self.nothing = not (self.every_member or self.names)
        self._members: dict[str | None, Wanted] = {}

    def member(self, name: str | None) -> "Wanted":
        if self.whole:
            return self
        name = name if name in self.names else None
        if name not in self._members:
            reads = (read for read in self._deeper if read.steps[self._depth] in (None, name))
            self._members[name] = Wanted(reads, self._depth + 1)
        return self._members[name]


class UnreadableValue(ExpressionError):
    def __init__(self, location: Location, cause: str) -> None:
        super().__init__(f"{printable(location_text(location)[2:], 200)} {cause}.")


class Projection:
    """A copy of one variable with only the `wanted` parts. Raises `ExpressionError` if none can be given."""

    def __init__(self, name: str, given: Any, wanted: Wanted, at: Location = ()) -> None:
        """With `at`, `given` is only the item at that place in the variable."""
        self.wanted = wanted
        self.weight = self._count = 0
        self._heaviest_item: int | None = None
        # Why a field of each name was left out.
        self.gaps: dict[str, str] = {}
        # Past calls come from the record, which has masks and markers in place of some values.
        self._is_recorded = name == "calls"
        self.value = self._project(given, wanted, (name, *at))

    @property
    def bounds(self) -> Size:
        """Looser than `measured` gives, but known without a look at the value."""
        if self._heaviest_item is None:
            return any_value(self.weight)
        item = any_value(self._heaviest_item)
        return Size(self.weight, 0, len(self.value), lambda _: item)

    def _project(self, value: Any, wanted: Wanted, location: Location) -> Any:
        self.weight += VALUE
        if value is None:
            return None
        if wanted.nothing:
            # The runtime checks the type of each item of `said` and `calls`, even one that is only counted.
            return {} if isinstance(value, Mapping) else [] if isinstance(value, list | tuple) else ""
        if isinstance(value, str):
            return self._text(value, location)
        if isinstance(value, int | float):
            try:
                return numbers.from_json(value)
            except ValueError:
                raise UnreadableValue(location, _UNFIT) from None
        if len(location) <= KEPT_DEPTH:
            if isinstance(value, list | tuple):
                return self._list(value, wanted, location)
            if isinstance(value, Mapping):
                return self._map(value, wanted, location)
        raise UnreadableValue(location, _UNFIT)

    def _list(self, value: list[Any] | tuple[Any, ...], wanted: Wanted, location: Location) -> list[Any]:
        if not wanted.every_member:
            return []
        self._make_room(len(value))
        each = wanted.member(None)
        if location in (("calls",), ("said",)):
            return self._history(value, each, str(location[0]))
        if each.nothing and len(location) > 1:
            self.weight += VALUE * len(value)
            return [None] * len(value)
        return [self._project(item, each, (*location, index)) for index, item in enumerate(value)]

    def _history(self, items: Sequence[Any], wanted: Wanted, name: str) -> list[Any]:
        """Each item is projected by itself, so that the conversation's next turn need only project the new ones."""
        parts = worked_out(items, wanted.identity, lambda index, item: Projection(name, item, wanted, (index,)))
        weights = [part.weight for part in parts]
        self.weight += sum(weights)
        self._heaviest_item = max(weights, default=VALUE)
        self._make_room(sum([part._count for part in parts]))
        for gaps in [part.gaps for part in parts if part.gaps]:
            self.gaps = gaps | self.gaps
        return [part.value for part in parts]

    def _map(self, value: Mapping[Any, Any], wanted: Wanted, location: Location) -> dict[str, Any]:
        names = value if wanted.every_member else [name for name in wanted.names if name in value]
        if not wanted.every_member and len(names) < len(wanted.names):
            self._refuse_masked_names(value, location)
        self._make_room(len(names))
        kept = {}
        for name in names:
            if not isinstance(name, str):
                raise UnreadableValue(location, _UNFIT)
            self.weight += VALUE
            key, member = self._text(name, location), wanted.member(name)
            try:
                kept[key] = self._project(value[name], member, (*location, name))
            except UnreadableValue as error:
                if wanted.every_member or member.tested:
                    raise
                self.gaps.setdefault(name, str(error))
        return kept

    def _refuse_masked_names(self, value: Mapping[Any, Any], location: Location) -> None:
        """A field that seems absent may be there under a masked name."""
        if any(isinstance(name, str) and self._has_mask(name) for name in value):
            raise UnreadableValue(location, _REDACTED)

    def _has_mask(self, text: str) -> bool:
        return isinstance(text, Redacted) or (self._is_recorded and MASK in text)

    def _text(self, text: str, location: Location) -> str:
        if self._has_mask(text):
            raise UnreadableValue(location, _REDACTED)
        if self._is_recorded and omissions.is_marker(text):
            raise UnreadableValue(location, _LEFT_OUT)
        is_ascii = text.isascii()
        if "\0" in text if is_ascii else UNSTORABLE.search(text):
            raise UnreadableValue(location, _UNFIT)
        self.weight += len(text) * (1 if is_ascii else 4)
        return str(text)

    def _make_room(self, count: int) -> None:
        self._count += count
        if self._count > MOST_VALUES:
            raise ExpressionError(f"it reads more than {MOST_VALUES:,} values of one variable.")


class Scope:
    """The variables for evaluating expressions, as plain JSON values. They must not be changed afterwards."""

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
        trust_returned: Collection[str] = (),
    ) -> None:
        self.now = now
        self.provenance = Provenance(said, calls, trust_returned)
        self._given = {
            "args": {} if args is None else args,
            "actor": actor,
            "roles": list(roles),
            "context": context or {},
            "said": said,
            "calls": calls,
            "facts": facts or {},
        }
        # Only the latest of each variable, or a hundred rules could keep a hundred copies of a large fact.
        self._latest: dict[str, Projection] = {}

    def variable(self, name: str, wanted: Wanted) -> Projection:
        latest = self._latest.get(name)
        if latest is None or latest.wanted.reads != wanted.reads:
            latest = self._latest[name] = Projection(name, self._given[name], wanted)
        return latest
