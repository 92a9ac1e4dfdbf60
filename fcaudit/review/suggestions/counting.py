"""Counts the recorded calls that each suggestion would have stopped, with the judge that `backtest` uses.

To judge every call once for each suggestion would take many times as long. So suggestions are tried together, and a
verdict's cause says which of them stopped the call.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal
from uuid import UUID

from fcaudit.core.definitions import parse_definition
from fcaudit.core.facts import OWNERSHIP_REASONS
from fcaudit.policy.paths import Path, read_steps
from fcaudit.registry.tools.backtest.judge import Verdict
from fcaudit.registry.tools.backtest.recorded import Record, RecordedCall
from fcaudit.registry.tools.backtest.rejudging import Backtest
from fcaudit.review.suggestions.traffic import Tool
from fcaudit.review.suggestions.values import Suggestion, applied

# The admin lists the calls behind each count, and drafts from no more calls than this.
_IDS_KEPT = 20_000
# These spare calls that others would stop. Without `grants`, the order that a user has just placed is not theirs.
_LETTING_THROUGH = frozenset({"grants", "refused_when", "repeatable"})
_Check = Literal["ownership", "repeats", "rules"]
_CHECKS: tuple[_Check, ...] = ("ownership", "repeats", "rules")


@dataclass
class _Count:
    stopped: int = 0
    ids: deque[UUID] = field(default_factory=lambda: deque(maxlen=_IDS_KEPT))
    not_judged: int = 0


def _check_of(suggestion: Suggestion) -> _Check | None:
    """The check through which it stops calls. None for one that stops none, such as `redact`."""
    change = suggestion.change
    if "resources" in change:
        return "ownership"
    if "key" in change or change.get("effect") == "write":
        return "repeats"
    return "rules" if "rules" in change else None


class _Trial:
    """Some suggestions in force together. `beside` are in force too, but are not counted."""

    def __init__(
        self, record: Record, tools: Mapping[str, Tool], tried: list[Suggestion], beside: list[Suggestion]
    ) -> None:
        self.tried: defaultdict[str, list[Suggestion]] = defaultdict(list)
        for one in tried:
            self.tried[one.tool].append(one)
        changes = defaultdict(list)
        for one in (*beside, *tried):
            changes[one.tool].append(one.change)
        drafts = {
            name: parse_definition(name, applied(tools[name].definition.document, changes[name])) for name in changes
        }
        self.backtest = Backtest(record, drafts)
        self.bearing = self.backtest.tools_that_bear_on(self.tried)

    def stopping(self, tool: str, verdict: Verdict) -> Iterator[Suggestion]:
        """The suggestions that caused this verdict. Under `observe`, those that would have."""
        tried = self.tried[tool]
        if verdict.reason in OWNERSHIP_REASONS:
            paths = {_without_indexes(problem.path) for problem in verdict.problems}
            for one in tried:
                if "resources" in one.change and Path.parse(one.change["resources"][0]["path"]).steps in paths:
                    yield one
        elif verdict.reason in ("duplicate", "key_conflict"):
            repeats = [one for one in tried if _check_of(one) == "repeats"]
            yield from [one for one in repeats if one.kind == "key"] or repeats
        broken = {rule.name for rule in verdict.rules}
        yield from (one for one in tried if "rules" in one.change and one.change["rules"][0]["name"] in broken)


def _without_indexes(path: str) -> tuple[str | None, ...]:
    return tuple(None if isinstance(step, int) else step for step in read_steps(path))


def counted(
    record: Record,
    tools: Mapping[str, Tool],
    suggestions: list[Suggestion],
    *,
    since: datetime | None,
    progress: Callable[[int], None],
) -> list[Suggestion]:
    """The same suggestions, with their counts. Only calls that went ahead are counted."""
    counts: defaultdict[str, _Count] = defaultdict(_Count)
    guards = [one for one in suggestions if _check_of(one)]
    sure = [one for one in guards if not one.doubtful]
    beside = [one for one in suggestions if not one.doubtful and not _LETTING_THROUGH.isdisjoint(one.change)]
    with ExitStack() as stack:

        def trial(tried: list[Suggestion]) -> _Trial:
            made = _Trial(record, tools, tried, beside)
            stack.enter_context(closing(made.backtest))
            return made

        # The doubtful ones are kept apart, so that none takes the credit for what another stops.
        doubtful = ([one for one in guards if one.doubtful and _check_of(one) == check] for check in _CHECKS)
        trials = [trial(tried) for tried in (sure, *doubtful) if tried]
        # Rules are judged last, so a call that an earlier check stops is put to them alone.
        sure_rules = trial([one for one in sure if _check_of(one) == "rules"])
        wanted = {name for one in trials for name in (*one.tried, *one.bearing)}
        for number, call in enumerate(record.calls(tools=wanted) if trials else (), 1):
            is_counted = call.was.goes_ahead and (since is None or call.at >= since)
            for one in trials:
                if is_counted and one.tried.get(call.tool):
                    verdict = _count(one, call, counts)
                    if sure and one is trials[0] and _stops_before_rules(verdict) and sure_rules.tried.get(call.tool):
                        _count(sure_rules, call, counts)
                elif call.tool in one.bearing:
                    one.backtest.count_as_recorded(call)
            progress(number)
    return [
        replace(one, stopped=count.stopped, stopped_ids=tuple(count.ids), not_judged=count.not_judged)
        for one in suggestions
        for count in [counts[one.id]]
    ]


def _stops_before_rules(verdict: Verdict) -> bool:
    return verdict.status in ("blocked", "duplicate") and not verdict.rules


def _count(trial: _Trial, call: RecordedCall, counts: defaultdict[str, _Count]) -> Verdict:
    verdict = trial.backtest.judge(call)
    for one in trial.tried[call.tool] if verdict.gap else ():
        counts[one.id].not_judged += 1
    for one in trial.stopping(call.tool, verdict):
        counts[one.id].stopped += 1
        counts[one.id].ids.append(call.id)
    return verdict
