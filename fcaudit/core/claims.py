"""What a call must claim before it may run, and the resources that its arguments name.

A write claims a key, so that it runs only once. That is its business key, such as the order id, if the tool has one.
Otherwise the write is "keyless", and its key is made from its run and arguments. A call also claims an amount under
each cap. A cap has a bucket for each group that it counts, such as each customer.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from datetime import datetime
from decimal import MAX_PREC, Context, Decimal, localcontext
from itertools import product
from math import prod
from typing import Any, NamedTuple

from fcaudit.core.apps import Digest
from fcaudit.policy.definition import Cap, ToolDefinition
from fcaudit.policy.jsontext import canonical
from fcaudit.policy.problems import Problem

_MOST_BUCKETS = 100

# The default context keeps 28 digits, and would round a tiny excess away.
EXACT = Context(prec=MAX_PREC)


class Resource(NamedTuple):
    path: str
    type: str
    value: Any
    # None if the value cannot be an id.
    id: str | None


def as_id(value: Any) -> str | None:
    """Ids are exact text, and the integer 7 is the id "7"."""
    return value if isinstance(value, str) else str(value) if type(value) is int else None


def comparable(value: Any) -> Any:
    """A form in which the values of keys and caps compare as ids do."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return identifier if (identifier := as_id(value)) is not None else [canonical(value)]


def named_by(tool: ToolDefinition, arguments: dict[str, Any]) -> tuple[Resource, ...]:
    return tuple(
        Resource(path, rule.type, value, as_id(value))
        for rule in tool.resources
        for path, value in rule.path.find(arguments)
        # A null argument names nothing, but a null in a list of ids is a bad id.
        if value is not None or rule.path.steps[-1] is None
    )


def digests(digest: Digest, resources: Iterable[Resource]) -> frozenset[str]:
    return frozenset(digest(one.type, one.id)[:20] for one in resources)


def apart(first: Set[str], second: Set[str]) -> bool:
    """Whether two calls are known to touch different resources. One that names none could touch anything."""
    return bool(first) and bool(second) and first.isdisjoint(second)


@dataclass(frozen=True, slots=True, kw_only=True)
class WriteKey:
    """A write's key. It holds digests alone, so it can outlive the data of its call."""

    digest: str
    # The tool, actor and arguments: equal for a repeat, different for a conflict.
    fingerprint: str
    # None for a write that has no business key, and is unique only within its run.
    scope: str | None
    expires_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Spend:
    # The cap and the group that it is counted by. It leaves out `max` and `window_s`, so that editing either keeps
    # what was spent.
    bucket: str
    amount: Decimal
    # The call is being judged again, and the bucket's total includes this.
    is_charged: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimRequest:
    # None for a read, and for a `repeatable` write.
    key: WriteKey | None = None
    # The path and value of each part of a business key.
    key_values: tuple[tuple[str, Any], ...] = ()
    # The key that this write would have without a business key. It finds the same write from before the tool got one.
    keyless_digest: str | None = None
    charges: tuple[tuple[Cap, Spend], ...] = ()
    # Each cap that has `sum_of`, with each of its buckets. The amount is worked out with the rules: see amounts.py.
    computed: tuple[tuple[Cap, str], ...] = ()
    # A problem for each cap that cannot be applied to these arguments.
    uncountable: tuple[Problem, ...] = ()

    @property
    def spends(self) -> set[Spend]:
        """Caps that differ only in their maximum or window share a bucket, which is charged once."""
        return {spend for _, spend in self.charges}

    @property
    def buckets(self) -> list[tuple[Cap, str]]:
        """Every bucket that the call counts in, with its cap."""
        return [*((cap, spend.bucket) for cap, spend in self.charges), *self.computed]

    @property
    def keyless(self) -> bool:
        return self.key is not None and self.key.scope is None


def runs_once(tool: ToolDefinition) -> bool:
    """Whether the gate stops this tool's repeats."""
    return tool.effect == "write" and not tool.repeatable


def request(
    digest: Digest, tool: ToolDefinition, actor: str | None, arguments: dict[str, Any], run: str | None
) -> ClaimRequest:
    """`run` identifies the run and actor, within which a write without a business key is unique."""
    under_caps = _under_caps(digest, tool, actor, arguments)
    if not tool.is_write or tool.repeatable:
        return under_caps
    fingerprint = digest("call", tool.name, actor, canonical(arguments))
    keyless = digest("keyless", run, fingerprint)
    matches = [path.find(arguments) for path in tool.key]
    # A key's arguments can be absent under `observe`, or inside an object that may be null.
    if any(matches) or any(None in path.steps for path in tool.key):
        values = [[comparable(value) for _, value in found] for found in matches]
        key = WriteKey(digest=digest("key", tool.key_scope, values), fingerprint=fingerprint, scope=tool.key_scope)
    else:
        key = WriteKey(digest=keyless, fingerprint=fingerprint, scope=None)
    key_values = tuple(found[0] for found in matches if found)
    return ClaimRequest(
        key=key,
        key_values=key_values,
        keyless_digest=keyless if key.scope else None,
        charges=under_caps.charges,
        computed=under_caps.computed,
        uncountable=under_caps.uncountable,
    )


def _under_caps(digest: Digest, tool: ToolDefinition, actor: str | None, arguments: dict[str, Any]) -> ClaimRequest:
    computed: list[tuple[Cap, str]] = []
    charges: list[tuple[Cap, Spend]] = []
    problems: list[Problem] = []
    for cap in tool.caps:
        amount, groups = _amount(cap, arguments), _groups(cap, actor, arguments)
        if isinstance(amount, Problem) or isinstance(groups, Problem):
            problems += [one for one in (amount, groups) if isinstance(one, Problem)]
            continue
        shape = [cap.counts, [per if isinstance(per, str) else per.steps for per in cap.per]]
        buckets = {digest("cap", tool.name, shape, group) for group in groups}
        if cap.sum_of:
            computed += [(cap, bucket) for bucket in sorted(buckets)]
        else:
            charges += [(cap, Spend(bucket, amount)) for bucket in sorted(buckets)]
    return ClaimRequest(charges=tuple(charges), computed=tuple(computed), uncountable=tuple(problems))


def _amount(cap: Cap, arguments: dict[str, Any]) -> Decimal | Problem:
    if cap.sum is None:
        return Decimal(1)
    matches = cap.sum.find(arguments) or [(cap.sum.text, None)]
    for path, value in matches:
        if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
            return Problem("cap_exceeded", path, "a number of 0 or more, as a limit applies to it", value)
    with localcontext(EXACT):
        return sum((Decimal(str(value)) for _, value in matches), Decimal())


def _groups(cap: Cap, actor: str | None, arguments: dict[str, Any]) -> list[tuple[Any, ...]] | Problem:
    """A path with several matches puts the call in several groups, each charged in full."""
    choices: list[list[Any]] = []
    for per in cap.per:
        if isinstance(per, str):
            choices.append([actor])
            continue
        values = [value for _, value in per.find(arguments)]
        if not values or None in values:
            return Problem("cap_exceeded", per.text, "a value, as a limit is counted by it")
        choices.append([comparable(value) for value in values])
    if (count := prod(map(len, choices))) > _MOST_BUCKETS:
        return Problem("cap_exceeded", "$", f"at most {_MOST_BUCKETS} items that a limit is counted by", count)
    return list(product(*choices))
