"""A row of the table, and how it is timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

HEADING = """
"Added" is the median time, less that of the same work done without fcaudit where there is such a thing,
as a multiple of the time of a plain executed call.

| Feature | Interface | Small input | Median, ms | Added | Large input | Median, ms | Added |
|---|---|---|--:|--:|---|--:|--:|"""
_PLAIN_CALLS_A_TURN = 2


@dataclass(frozen=True)
class Case:
    size: str
    work: Callable[..., Any]
    # Says, from what `work` or `direct` returned, whether the work was done rightly.
    done: Callable[[Any], bool]
    # The same work without fcaudit.
    direct: Callable[..., Any] | None = None
    # Makes the arguments of each try, off the clock. An import needs an app that lacks its tools, for instance.
    prepare: Callable[[], tuple] = tuple

    def milliseconds(self, work: Callable[..., Any]) -> float:
        arguments = self.prepare()
        began = time.perf_counter()
        result = work(*arguments)
        elapsed = time.perf_counter() - began
        assert self.done(result), f"With {self.size}, the result is wrong: {result!r:.1500}"
        return elapsed * 1000


@dataclass(frozen=True)
class Row:
    feature: str
    interface: str
    small: Case
    # Some commands have no input that could grow.
    large: Case | None = None


def says(text: str) -> Callable[[str], bool]:
    return lambda output: text in output


def equals(expected: object) -> Callable[[object], bool]:
    return lambda result: result == expected


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def measured(row: Row, plain: Case, tries: int, seconds: float) -> str:
    small = _cells(row.small, plain, tries, seconds)
    large = _cells(row.large, plain, tries, seconds) if row.large else ("", "", "")
    return f"| {' | '.join((row.feature, row.interface, *small, *large))} |"


def _cells(case: Case, plain: Case, tries: int, seconds: float) -> tuple[str, str, str]:
    """A host's speed drifts, so the work, the direct work and the plain call take turns.

    They do so `tries` times, and then on until `seconds` have passed. The median leaves out a slow first try.
    """
    through, directly, plainly = [], [], []
    until = time.monotonic() + seconds
    while len(through) < tries or time.monotonic() < until:
        plainly += [plain.milliseconds(plain.work) for _ in range(_PLAIN_CALLS_A_TURN)]
        through.append(case.milliseconds(case.work))
        directly.append(case.milliseconds(case.direct) if case.direct else 0)
    whole, direct, unit = map(statistics.median, (through, directly, plainly))
    return case.size, f"{whole:,.1f}", f"{(whole - direct) / unit:,.1f}"
