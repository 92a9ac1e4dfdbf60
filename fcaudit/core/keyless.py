"""Writes that have no business key. Within a run, the same one twice is a repeat unless something came between."""

from collections.abc import Sequence, Set

from fcaudit.core.apps import Digest

# A turn holds no more calls than this, so no longer sequence can be proposed again at once.
LONGEST_SEQUENCE = 128

_ANYTHING, _UNNAMED = "anything", "unnamed"


def short(fingerprint: str) -> str:
    """A chance match is harmless: it only makes a call look for a claim under its whole fingerprint."""
    return fingerprint[:8]


def repeated(earlier: Sequence[str], proposed: Sequence[str]) -> list[bool]:
    """For each of a turn's writes, whether it is part of a block that says again what came just before it.

    A, B, A, B repeats A, B. In lock, unlock, lock nothing is repeated.
    """
    writes, flags = [*earlier, *proposed], []
    start = len(earlier)
    while start < len(writes):
        lengths = range(min(start, len(writes) - start), 0, -1)
        length = next((n for n in lengths if writes[start - n : start] == writes[start : start + n]), 0)
        flags += [True] * length or [False]
        start += length or 1
    return flags


def whole_run(digest: Digest, run: str) -> str:
    """The subject under which every success of the run is noted."""
    return digest("wrote", run, _ANYTHING)


def subjects_of(digest: Digest, run: str, resources: Set[str]) -> list[str]:
    """What a write's success is noted under. This spares each success a look at all the run's earlier claims."""
    return [digest("wrote", run, subject) for subject in (*sorted(resources or [_UNNAMED]), _ANYTHING)]


def subjects_that_end(digest: Digest, run: str, resources: Set[str]) -> list[str]:
    """A later success under one of these was not independent of a write to these resources, and ends its claim."""
    subjects = (*sorted(resources), _UNNAMED) if resources else (_ANYTHING,)
    return [digest("wrote", run, subject) for subject in subjects]
