"""The checks in order, the tables of their settings and reasons, and how a call is judged by them.

A new check is one file here and one line in `CHECKS`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fcaudit.core.calls import Observed
from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.checks import approval, arguments, caps, ownership, repeats, replay, rules, tool, turn
from fcaudit.core.checks.base import PHASES, Check, Moment, PolicyCheck, ScreeningCheck, phase_of
from fcaudit.core.needs import Need
from fcaudit.core.rule_results import RuleResults
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import (
    PASS,
    Block,
    Duplicate,
    Hold,
    Pass,
    Postpone,
    Ruled,
    RuleProblem,
    Verdict,
    without_details,
)
from fcaudit.policy.problems import MAX_PROBLEMS, Problem
from fcaudit.reasons import EXECUTION_REASONS

# Within a phase, they are judged in this order.
CHECKS: list[Check] = [
    turn.TurnIsSound(),
    tool.ToolExists(),
    tool.ToolIsEnabled(),
    tool.ToolIsOffered(),
    tool.RetryCanBeTold(),
    tool.DeclarationFitsPolicy(),
    arguments.ArgumentsParse(),
    arguments.ArgumentsFitSchema(),
    ownership.ActorOwnsResources(),
    repeats.KeyIsFree(),
    repeats.SameWriteIsNotInDoubt(),
    caps.CapsHaveRoom(),
    replay.KeyIsFreeInLog(),
    replay.CapsHaveRoomInLog(),
    rules.RulesAreKept(),
    approval.NeedsNoApproval(),
]

__all__ = ["AT", "CHECKS", "REASONS", "SETTINGS", "Check", "Judgement", "Moment", "judge", "needs"]


def in_order(checks: Iterable[Check]) -> list[Check]:
    """Phase by phase, wherever each was listed."""

    def place(check: Check) -> int:
        return list(PHASES).index(phase_of(type(check)))

    return sorted(checks, key=place)


AT = {moment: in_order(check for check in CHECKS if moment in check.moments) for moment in Moment}

Value = TypeVar("Value")


def by_name(declared: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    """Refuses a name that is declared twice, since one check would silently change another's bounds or words."""
    table: dict[str, Value] = {}
    for name, value in declared:
        if name in table:
            raise TypeError(f"'{name}' is declared twice.")
        table[name] = value
    return table


SETTINGS = by_name((setting.name, setting) for check in CHECKS for setting in check.settings)
_CHECK_REASONS = sorted((one for check in CHECKS for one in check.reasons.items()), key=lambda one: one[1].stage or 0)
# Every reason, in the order of the stages.
REASONS = by_name([*_CHECK_REASONS, *EXECUTION_REASONS.items()])


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict = PASS
    # The check that gave the verdict, if one did.
    check: Check | None = None
    observed: Observed | None = None
    needs_approval: bool = False
    rulings: RuleResults | None = None

    @property
    def spends_repair(self) -> bool:
        return isinstance(self.check, ScreeningCheck) and self.check.spends_repair

    @property
    def reached_policy(self) -> bool:
        return self.check is None or isinstance(self.check, PolicyCheck)


def needs(checks: Sequence[Check], candidate: Candidate, snapshot: Snapshot) -> Iterator[Need[Any]]:
    """What the checks need to know. Nothing is read, and no resolver asked, for a call that is plainly blocked."""
    for index, check in enumerate(checks):
        if wanted := list(check.needs(candidate)):
            if not isinstance(judge(checks[:index], candidate, Position(), snapshot).verdict, Block):
                yield from wanted
                yield from (need for later in checks[index + 1 :] for need in later.needs(candidate))
            return


def judge(checks: Sequence[Check], candidate: Candidate, position: Position, snapshot: Snapshot) -> Judgement:
    """The first check that finds anything gives the verdict. Under `observe` it is noted, and the call goes on."""
    observing = candidate.tool is not None and candidate.tool.observe
    observed, needs_approval, rulings = None, False, None
    for check in checks:
        verdict = check.decide(candidate, position, snapshot)
        if not _is_allowed(check, verdict):
            block = _faulty(check, "a verdict that its phase does not allow")
            return Judgement(block, check, observed, needs_approval, rulings)
        if isinstance(verdict, Ruled):
            rulings, observed = verdict.rulings, observed or verdict.observed
            verdict = verdict.verdict
        if isinstance(verdict, Pass):
            observed = observed or verdict.observed
            continue
        if isinstance(verdict, Block):
            if verdict.reason not in REASONS:
                block = _faulty(check, f"the reason '{verdict.reason}', which no check declares")
                return Judgement(block, check, observed, needs_approval, rulings)
            verdict = _redacted(verdict, candidate)
        needs_approval = needs_approval or isinstance(verdict, Hold)
        if not (observing and check.observable) or isinstance(verdict, Postpone):
            return Judgement(verdict, check, observed, needs_approval, rulings)
        observed = observed or _as_observed(verdict)
    return Judgement(PASS, None, observed, needs_approval, rulings)


def _is_allowed(check: Check, verdict: Verdict | Ruled) -> bool:
    """Whether the check's phase allows this verdict. mypy checks the same, but not everyone runs it."""
    allowed = PHASES[phase_of(type(check))]
    return isinstance(verdict, allowed) and (not isinstance(verdict, Ruled) or isinstance(verdict.verdict, allowed))


def _faulty(check: Check, what: str) -> Block:
    """A bug in a check blocks the call, even under `observe`."""
    message = f"The check {type(check).__name__} gave {what}."
    return without_details(Block("rule_error", [RuleProblem("rule_error", "", message)]))


def _redacted(block: Block, candidate: Candidate) -> Block:
    problems = block.problems[:MAX_PROBLEMS]
    if block.reason == "truncated":
        # Its problem shows the finish reason, and no argument.
        return block
    if candidate.tool and (with_values := [problem for problem in problems if isinstance(problem, Problem)]):
        problems = candidate.tool.redact.problems(with_values, candidate.checked.arguments)
    return replace(
        block, problems=problems, shown_to_model=block.shown_to_model and _redacted(block.shown_to_model, candidate)
    )


def _as_observed(verdict: Block | Hold | Duplicate) -> Observed:
    if isinstance(verdict, Block):
        return Observed(verdict.reason, tuple(problem.as_json() for problem in verdict.problems))
    if isinstance(verdict, Hold):
        return Observed("confirmation_required" if verdict.awaits == "user" else "approval_required")
    return Observed("duplicate")
