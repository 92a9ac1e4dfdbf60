"""What a check can say about a call."""

from collections.abc import Sequence
from dataclasses import dataclass

from fcaudit.checks.problems import Problem
from fcaudit.core.calls import Call


@dataclass(frozen=True, slots=True)
class Pass:
    pass


@dataclass(frozen=True, slots=True)
class Block:
    reason: str
    problems: Sequence[Problem] = ()
    # Follows the reason's own message in what the model reads.
    hint: str = ""
    # What the model is told instead, where the truth would give something away.
    disguise: "Block | None" = None


@dataclass(frozen=True, slots=True)
class Hold:
    expires_s: float


@dataclass(frozen=True, slots=True)
class Duplicate:
    first: Call


@dataclass(frozen=True, slots=True)
class Defer:
    """It cannot be told until the earlier calls of the turn have ended, as with the last of lock, unlock, lock."""


Verdict = Pass | Block | Hold | Duplicate | Defer

PASS = Pass()
