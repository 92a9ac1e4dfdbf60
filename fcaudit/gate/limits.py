"""Stage 1: a run's rounds and repairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fcaudit.dialects import Proposal
from fcaudit.gate.judging import Judged
from fcaudit.models import App

# No tool can have this name.
_ANY_UNKNOWN_NAME = "?"


@dataclass
class RunState:
    rounds: int = 0
    # For each tool, the turns in a row in which the model got it wrong.
    misses: dict[str, int] = field(default_factory=dict)
    # The limit that stopped the run.
    stopped: str | None = None
    # The run has made a write that has no business key.
    keyless: bool = False

    def enter(self, app: App, proposal: Proposal) -> str | None:
        """Count the turn. Gives the limit that blocks its calls, if there is one."""
        if proposal.calls or proposal.truncated:
            self.rounds += 1
            if self.rounds > app.max_rounds and not self.stopped:
                self.stopped = "round_limit"
        return self.stopped

    def count_repairs(self, app: App, calls: Sequence[Judged]) -> set[str]:
        """Gives the names, as `counted_as` spells them, whose last repair this turn spent."""
        counted = [call for call in calls if not (call.tool and call.tool.fallback)]
        passed = {counted_as(call) for call in counted if not call.malformed}
        missed = {counted_as(call) for call in counted} - passed
        if calls and _ANY_UNKNOWN_NAME not in missed:
            passed.add(_ANY_UNKNOWN_NAME)
        self.misses = {name: count for name, count in self.misses.items() if name not in passed}
        self.misses |= {name: self.misses.get(name, 0) + 1 for name in sorted(missed)}
        spent = {name for name in missed if self.misses[name] > app.max_repairs}
        if spent:
            self.stopped = "repair_limit"
        return spent

    def conclusion(self, proposal: Proposal) -> str:
        if not proposal.calls and not proposal.truncated:
            return "final"
        if self.stopped:
            return "stop"
        return "continue" if proposal.calls else "regenerate"


def counted_as(call: Judged) -> str:
    return call.tool.name if call.tool else _ANY_UNKNOWN_NAME
