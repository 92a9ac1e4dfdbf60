"""The checks, in order, and how a call is judged by them. A new check is one file here and one line in `CHECKS`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fcaudit.checks.problems import MAX_PROBLEMS
from fcaudit.core.calls import Observed
from fcaudit.core.candidates import Candidate, Placement
from fcaudit.core.checks import approval, arguments, caps, key, ownership, tool, turn
from fcaudit.core.checks.base import Check, Moment
from fcaudit.core.needs import Need
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import PASS, Block, Defer, Duplicate, Hold, Pass, Verdict

CHECKS: list[Check] = [
    turn.TurnIsSound(),
    tool.ToolExists(),
    tool.ToolIsEnabled(),
    tool.ToolIsOffered(),
    arguments.ArgumentsParse(),
    arguments.ArgumentsFitSchema(),
    ownership.ActorOwnsResources(),
    key.KeyIsFree(),
    caps.CapsHaveRoom(),
    approval.NeedsNoApproval(),
]

__all__ = ["AT", "CHECKS", "Check", "Judgement", "Moment", "judge", "needs"]

AT = {moment: [check for check in CHECKS if moment in check.moments] for moment in Moment}


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict = PASS
    # The stage that gave the verdict, unless the call passed.
    stage: int | None = None
    observed: Observed | None = None
    needs_approval: bool = False


def needs(checks: Sequence[Check], candidate: Candidate, snapshot: Snapshot) -> Iterator[Need[Any]]:
    """What the checks need to know. Nothing is read, and no resolver asked, for a call that is plainly blocked."""
    for index, check in enumerate(checks):
        if wanted := list(check.needs(candidate)):
            if isinstance(judge(checks[:index], candidate, Placement(), snapshot).verdict, Pass):
                yield from wanted
                yield from (need for later in checks[index + 1 :] for need in later.needs(candidate))
            return


def judge(checks: Sequence[Check], candidate: Candidate, placement: Placement, snapshot: Snapshot) -> Judgement:
    """The first check that finds anything gives the verdict. Under `observe` it is noted, and the call goes on."""
    observing = candidate.tool is not None and candidate.tool.observe
    observed, needs_approval = None, False
    for check in checks:
        verdict = check.decide(candidate, placement, snapshot)
        if isinstance(verdict, Pass):
            continue
        if isinstance(verdict, Block):
            verdict = _redacted(verdict, candidate)
        needs_approval = needs_approval or isinstance(verdict, Hold)
        if not (observing and check.observable) or isinstance(verdict, Defer):
            return Judgement(verdict, check.stage, observed, needs_approval)
        observed = observed or _as_observed(verdict)
    return Judgement(PASS, None, observed, needs_approval)


def _redacted(block: Block, candidate: Candidate) -> Block:
    problems = block.problems[:MAX_PROBLEMS]
    if candidate.tool:
        problems = candidate.tool.redact.problems(problems, candidate.checked.arguments)
    return replace(block, problems=problems, disguise=block.disguise and _redacted(block.disguise, candidate))


def _as_observed(verdict: Block | Hold | Duplicate) -> Observed:
    if isinstance(verdict, Block):
        return Observed(verdict.reason, tuple(problem.as_json() for problem in verdict.problems))
    return Observed("approval_required" if isinstance(verdict, Hold) else "duplicate")
