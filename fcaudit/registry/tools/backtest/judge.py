"""Puts one call to the gate's own checks, outside the engine, and says what they found."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from fcaudit.core import checks
from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.needs import Need
from fcaudit.core.rule_results import RuleResult
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import Block, Duplicate, Hold
from fcaudit.policy.problems import Problem

CHECKS = checks.AT[checks.Moment.ADMISSION]
# Nothing is ahead of the call, so no check puts its verdict off.
_POSITION = Position()

# What the record lacks, where a call cannot be judged again.
Gap = Literal["masked", "erased", "no_fact", "resolver", "too_long", "queued"]


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Literal["allowed", "held", "blocked", "duplicate", "not judged"]
    # For an allowed call, what `observe` let pass.
    reason: str | None = None
    # What the checks found, such as an argument that is over a cap.
    problems: tuple[Problem, ...] = ()
    # Those that it does not keep.
    rules: tuple[RuleResult, ...] = ()
    gap: Gap | None = None

    @property
    def name(self) -> str:
        """`allowed`, `held`, the reason for which the call is stopped, or `not judged`."""
        return self.reason if self.reason and self.status in ("blocked", "duplicate") else self.status

    @property
    def observed(self) -> str | None:
        return self.reason if self.status == "allowed" else None

    @property
    def goes_ahead(self) -> bool:
        """Whether the call runs, at once or after a person's yes."""
        return self.status in ("allowed", "held")

    @property
    def causes(self) -> list[str]:
        """The paths of the arguments at fault, or else the names of the rules. A cap on the number of calls has `$`."""
        return list(dict.fromkeys(one.path for one in self.problems)) or [rule.name for rule in self.rules]

    @property
    def problem(self) -> str:
        return self.problems[0].sentence() if self.problems else ""


ALLOWED = Verdict("allowed")


class _AnsweredOnDemand(dict[Need[Any], Any]):
    def __init__(self, answer: Callable[[Need[Any]], Any]) -> None:
        self._answer = answer

    def __missing__(self, need: Need[Any]) -> Any:
        return self._answer(need)


def snapshot_for(candidate: Candidate, now: datetime, answer: Callable[[Need[Any]], Any]) -> Snapshot:
    """A snapshot that calls `answer` for whatever a check looks up, in place of the engine's store."""
    snapshot = Snapshot(candidate.turn_context.app, now)
    snapshot.known = _AnsweredOnDemand(answer)
    return snapshot


def judge(candidate: Candidate, snapshot: Snapshot) -> checks.Judgement:
    """The candidate must come with its `facts`, since none is fetched."""
    return checks.judge(CHECKS, candidate, _POSITION, snapshot)


def verdict_of(judgement: checks.Judgement) -> Verdict:
    results = judgement.rulings.rules if judgement.rulings else ()
    rules = tuple(rule for rule in results if rule.result in ("broken", "error"))
    match judgement.verdict:
        case Block(reason, problems):
            return Verdict("blocked", reason, tuple(one for one in problems if isinstance(one, Problem)), rules)
        case Duplicate():
            return Verdict("duplicate", "duplicate")
        case Hold(awaits=awaits):
            return Verdict("held", "confirmation_required" if awaits == "user" else "approval_required", rules=rules)
    if observed := judgement.observed:
        return Verdict("allowed", observed.reason, problems_from(observed.problems), rules)
    return Verdict("allowed", rules=rules) if rules else ALLOWED


def problems_from(stored: Any) -> tuple[Problem, ...]:
    """From their JSON, without those that name a rule."""
    return tuple(
        Problem(one["code"], one["path"], one.get("expected", ""), one.get("received"))
        for one in stored
        if isinstance(one, dict) and "path" in one
    )
