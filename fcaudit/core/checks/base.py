"""What a check is, and the phases that limit what it may say."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import Enum, auto
from functools import cache
from typing import Any, ClassVar

from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.needs import Need
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import Block, Duplicate, Hold, Pass, Postpone, Ruled, Verdict
from fcaudit.policy.definition import Setting
from fcaudit.reasons import Reason


class Moment(Enum):
    # When the turn arrives. Check mode, replay and the tool preview judge calls at this moment too.
    ADMISSION = auto()
    # When a call that was held, or had to wait, has nothing left to wait for, and its facts are there.
    RECHECK = auto()
    # Just before each attempt.
    START = auto()


class Check(ABC):
    """Subclass one of the three phases below."""

    moments: ClassVar[Set[Moment]] = {Moment.ADMISSION}
    # For a tool under `observe`, what this check finds is only noted.
    observable: ClassVar[bool] = True
    # The fields that it adds to a tool's definition.
    settings: ClassVar[Sequence[Setting[Any]]] = ()
    # The reasons that it adds, by name.
    reasons: ClassVar[Mapping[str, Reason]] = {}

    def needs(self, candidate: Candidate) -> Iterable[Need[Any]]:
        """All that `decide` will look up in the snapshot."""
        return ()

    @abstractmethod
    def decide(self, candidate: Candidate, position: Position, snapshot: Snapshot) -> Verdict | Ruled:
        """Problems hold the true values. They are redacted afterwards, in one place."""


class ScreeningCheck(Check):
    """First phase: judges a call on its own.

    It cannot hold a call. A hold skips the later checks, so an approved repeat would run without its key being checked.
    """

    # What it blocks is malformed, so the model uses up one of its tries to repair the call.
    spends_repair: ClassVar[bool] = False

    @abstractmethod
    def decide(self, candidate: Candidate, position: Position, snapshot: Snapshot) -> Pass | Block: ...


class ClaimCheck(Check):
    """Second phase: judges keys and caps, with the earlier calls of the turn counted. A duplicate never runs."""

    @abstractmethod
    def decide(self, candidate: Candidate, position: Position, snapshot: Snapshot) -> Pass | Block | Duplicate: ...


class PolicyCheck(Check):
    """Last phase: the call may have its key and caps, so it can be made to wait.

    A wait skips the checks that follow, so all of this phase is judged again when the wait is over.
    """

    moments: ClassVar[Set[Moment]] = frozenset({Moment.ADMISSION, Moment.RECHECK})

    def __init_subclass__(cls) -> None:
        if cls.moments != PolicyCheck.moments:
            raise TypeError(f"{cls.__name__} cannot choose its moments: it is judged on arrival, and after any wait.")

    @abstractmethod
    def decide(
        self, candidate: Candidate, position: Position, snapshot: Snapshot
    ) -> Pass | Block | Hold | Postpone | Ruled: ...


# The phases in order, each with the verdicts that its `decide` is declared to give.
PHASES: dict[type, tuple[type, ...]] = {
    ScreeningCheck: (Pass, Block),
    ClaimCheck: (Pass, Block, Duplicate),
    PolicyCheck: (Pass, Block, Hold, Postpone, Ruled),
}


@cache
def phase_of(kind: type[Check]) -> type:
    phases = [phase for phase in PHASES if issubclass(kind, phase)]
    if len(phases) != 1:
        raise TypeError(f"{kind.__name__} must subclass one of ScreeningCheck, ClaimCheck and PolicyCheck.")
    return phases[0]
