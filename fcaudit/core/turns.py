"""A turn, and what its run carries from one turn to the next."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal
from uuid import UUID

from fcaudit.core.calls import Json, Origin

Conclusion = Literal["continue", "final", "regenerate", "stop"]

# All unknown names share one count of repairs. No tool can have this name.
ANY_UNKNOWN_NAME = "?"


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    turns: int = 0
    # The turns that count towards `max_rounds`.
    rounds: int = 0
    # For each tool, the turns in a row in which the model got it wrong.
    misses: Mapping[str, int] = field(default_factory=dict)
    # The limit that stopped the run.
    stopped: str | None = None

    def with_round(self, max_rounds: int) -> "Run":
        spent = "round_limit" if self.rounds >= max_rounds else None
        return replace(self, rounds=self.rounds + 1, stopped=self.stopped or spent)

    def with_tries(self, passed: Collection[str], missed: Collection[str], max_repairs: int) -> "Run":
        """Count the tools that a turn got right at least once, and those that it only got wrong."""
        if not missed and not self.misses:
            return self
        misses = {name: count for name, count in self.misses.items() if name not in passed}
        misses |= {name: misses.get(name, 0) + 1 for name in sorted(missed)}
        spent = any(misses[name] > max_repairs for name in missed)
        return replace(self, misses=misses, stopped="repair_limit" if spent else self.stopped)


@dataclass(frozen=True, slots=True)
class IdempotencyKey:
    text: str
    body_digest: str


@dataclass(frozen=True, slots=True)
class Repeated:
    """A turn's `said` started with the last `count` messages of an earlier turn's, which are not stored again."""

    turn_id: UUID
    count: int
    # Their characters in all, by which the size of an audit row is known before it is read.
    length: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One model response. It is written once."""

    id: UUID
    origin: Origin
    # The key or the person that sent it.
    by: str
    dialect: str
    roles: list[str] | None = None
    allowed_tools: list[str] | None = None
    metadata: Json | None = None
    # The user's messages, and the app's values for rules. Both are masked if any tool redacts an argument.
    said: list[str] | None = None
    context: Json | None = None
    # The messages that came before those in `said`, which an earlier turn has stored.
    repeated: Repeated | None = None
    # `said` and `context` without their masks.
    encrypted_inputs: str | None = None
    finish_reason: str | None = None
    idempotency_key: IdempotencyKey | None = None
    # A digest that names its run. Without one, the turn is a run of its own.
    run_key: str | None = None
    # The run, as this turn left it.
    run: Run = Run()
    # What `next` is once every call has ended.
    conclusion: Conclusion = "final"
