"""What a call would count against its tool's caps."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import MAX_PREC, Context, Decimal, localcontext
from itertools import product
from math import prod
from typing import Any

from fcaudit.checks.definition import Cap, ToolDefinition
from fcaudit.checks.problems import Problem
from fcaudit.db import sql
from fcaudit.models import App
from fcaudit.policy.resources import comparable

_MOST_BUCKETS = 100

# The default context keeps 28 digits, and would round a tiny excess away.
EXACT = Context(prec=MAX_PREC)


@dataclass(frozen=True)
class Charge:
    cap: Cap
    # It leaves out `max` and `window_s`, so editing either keeps what was spent.
    bucket: str
    amount: Decimal

    def excess(self) -> Problem:
        """It gives the cap, not what is left of it, which could reveal what others have spent."""
        cap = self.cap
        window = f" within {cap.window_s:,.10g} seconds" if cap.window_s else ""
        if cap.sum is None:
            return Problem("cap_exceeded", "$", f"at most {cap.max} such calls{window}", "one more")
        amount = int(self.amount) if self.amount == int(self.amount) else float(self.amount)
        expected = f"a total of at most {cap.max}{window}, earlier calls included"
        return Problem("cap_exceeded", cap.sum.text, expected, amount)


def charges(
    app: App, tool: ToolDefinition, actor: str | None, arguments: dict[str, Any]
) -> tuple[list[Charge], list[Problem]]:
    """The charges, and a problem for each cap that cannot be applied."""
    found: list[Charge] = []
    problems: list[Problem] = []
    for cap in tool.caps:
        amount, groups = _amount(cap, arguments), _groups(cap, actor, arguments)
        if isinstance(amount, Problem) or isinstance(groups, Problem):
            problems += [one for one in (amount, groups) if isinstance(one, Problem)]
            continue
        shape = [cap.sum and cap.sum.steps, [per if isinstance(per, str) else per.steps for per in cap.per]]
        buckets = {app.digest("cap", tool.name, shape, group) for group in groups}
        found += [Charge(cap, bucket, amount) for bucket in sorted(buckets)]
    return found, problems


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


def spent(buckets: set[str], window_s: float | None, now: datetime) -> dict[str, Decimal]:
    named, parameter = sql.among("bucket", buckets)
    part = f"SELECT bucket, amount, count(*) FROM fcaudit_spend WHERE {named} {{}} GROUP BY bucket, amount"
    if window_s is None:
        found = sql.run(part.format(""), [parameter])
    else:
        both = " UNION ALL ".join([part.format("AND succeeded_at IS NULL"), part.format("AND succeeded_at > %s")])
        found = sql.run(both, [parameter, parameter, now - timedelta(seconds=window_s)])
    totals = dict.fromkeys(buckets, Decimal())
    for bucket, amount, count in found:
        totals[bucket] = EXACT.fma(Decimal(amount), count, totals[bucket])
    return totals
