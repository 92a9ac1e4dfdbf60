"""Suggests limits on a write's numbers, and the amount from which a reviewer decides."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from fcaudit.review.suggestions.expressions import for_every_value, label_of
from fcaudit.review.suggestions.secrets import secret_word
from fcaudit.review.suggestions.traffic import SeenCall, Steps, Tool, is_named_as_an_id, name_of, path_text, words_of
from fcaudit.review.suggestions.values import Evidence, Json, Suggestion

_MONEY_WORDS = frozenset(
    {"amount", "price", "cost", "fee", "total", "sum", "credit", "refund", "discount", "tip", "budget", "fare"}
    | {"cents", "dollars", "euros", "usd", "eur", "gbp", "cny"}
)
# Numbers that name or place something. A larger one is no riskier than a smaller one.
_NOT_QUANTITIES = frozenset(
    {"zip", "postcode", "phone", "account", "card", "year", "month", "day", "date", "time", "timestamp", "at", "port"}
    | {"lat", "latitude", "lon", "lng", "longitude", "x", "y", "index", "offset", "page", "line", "version", "seed"}
)
_FEWEST_VALUES = 5
_SURE_VALUES = 20
_ROOM_BEFORE_REVIEW = 3
_ROOM_BEFORE_BLOCK = 10
# One transfer of a million among hundreds of under 100 is what a bound is for, and must not set it.
_USUAL_SHARE = 0.98
_OUTLIER_FACTOR = 20
# From here up a number is an id or a card's, and must not be quoted.
_LARGEST_QUANTITY = 1e11


def _round_up(number: float) -> int:
    """The first of 1, 2, 5, 10, 20, 50 and so on that is no smaller."""
    power = 10 ** math.floor(math.log10(max(number, 1)))
    return next(power * step for step in (1, 2, 5, 10) if power * step >= number)


@dataclass
class _Numbers:
    # By the round number above them: how many there were, and the largest.
    counts: Counter[int] = field(default_factory=Counter)
    largest: dict[int, float] = field(default_factory=dict)
    has_negative: bool = False
    has_other_values: bool = False

    def add(self, value: object) -> None:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _LARGEST_QUANTITY:
            self.has_other_values = True
            return
        step = _round_up(value)
        self.counts[step] += 1
        self.largest[step] = max(value, self.largest.get(step, value))
        self.has_negative |= value < 0

    def largest_usual(self) -> tuple[float, int]:
        """The largest value that is no outlier, and the number of outliers."""
        below, usual = 0, 1
        for usual in sorted(self.counts):
            below += self.counts[usual]
            if below >= _USUAL_SHARE * self.counts.total():
                break
        outliers = [step for step in self.counts if step > usual * _OUTLIER_FACTOR]
        largest = max(value for step, value in self.largest.items() if step not in outliers)
        return largest, sum(self.counts[step] for step in outliers)


class Bounds:
    def __init__(self, tools: list[Tool]) -> None:
        self._numbers: defaultdict[str, dict[Steps, _Numbers]] = defaultdict(dict)
        for tool in tools:
            self._numbers[tool.name] = {steps: _Numbers() for steps in tool.arguments if _may_be_bounded(tool, steps)}

    def see(self, call: SeenCall) -> None:
        numbers = self._numbers[call.tool.name]
        for steps, value in call.argument_leaves:
            if steps in numbers:
                numbers[steps].add(value)

    def bounds(self, tool: Tool) -> Iterator[Suggestion]:
        """For a write."""
        for steps, numbers in self._numbers[tool.name].items():
            if numbers.counts.total() >= _FEWEST_VALUES and not numbers.has_other_values:
                yield from _suggestions(tool, steps, numbers)


def _may_be_bounded(tool: Tool, steps: Steps) -> bool:
    words = words_of(name_of(steps))
    is_quantity = not (is_named_as_an_id(steps) or secret_word(steps) or _NOT_QUANTITIES.intersection(words[-1:]))
    return is_quantity and not any(tool.schema_says(steps, keyword) for keyword in ("enum", "const"))


def _suggestions(tool: Tool, steps: Steps, numbers: _Numbers) -> Iterator[Suggestion]:
    path, label, total = path_text(steps), label_of(steps), numbers.counts.total()
    limit_rule, review_rule = f"{label}_in_bounds", f"{label}_needs_review"
    present = {rule.name for rule in tool.definition.rulebook.rules}
    if tool.has_rule_about(steps, besides=(limit_rule, review_rule)):
        return
    largest, outliers = numbers.largest_usual()
    if largest <= 0:
        return
    notes = [Evidence("outliers", {"count": outliers})] if outliers else []
    if is_doubtful := total < _SURE_VALUES:
        notes.append(Evidence("few_values", {"total": total, "needed": _SURE_VALUES}))
    seen: Json = {
        "path": path,
        "total": total - outliers,
        "largest": int(largest) if largest == int(largest) else largest,
    }
    maxima = [*tool.schema_says(steps, "maximum"), *tool.schema_says(steps, "exclusiveMaximum")]

    if not maxima and limit_rule not in present:
        limit = _round_up(largest * _ROOM_BEFORE_BLOCK)
        lowest = "" if numbers.has_negative else "{0} >= 0 && "
        rule = {
            "name": limit_rule,
            "require": for_every_value(tool, steps, f"{lowest}{{0}} <= {limit}".format),
            "message": f"{label} must be {'at most' if numbers.has_negative else 'from 0 to'} {limit}.",
        }
        evidence = Evidence("bound", {**seen, "limit": limit})
        yield tool.suggest("bounds", f"limit {path}", {"rules": [rule]}, evidence, *notes, doubtful=is_doubtful)

    threshold = _round_up(largest * _ROOM_BEFORE_REVIEW)
    is_money = not _MONEY_WORDS.isdisjoint(words_of(name_of(steps))[-1:])
    is_reachable = all(maximum > threshold for maximum in maxima)
    if is_money and is_reachable and not tool.definition.approval and review_rule not in present:
        rule = {
            "name": review_rule,
            "require": for_every_value(tool, steps, f"{{0}} <= {threshold}".format),
            "otherwise": "review",
            "message": f"{label} is over {threshold}.",
        }
        evidence = Evidence("review_threshold", {**seen, "limit": threshold})
        yield tool.suggest("bounds", f"review {path}", {"rules": [rule]}, evidence, *notes, doubtful=is_doubtful)
