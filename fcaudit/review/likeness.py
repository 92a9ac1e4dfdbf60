"""Which name lies nearest to another, by edit distance scaled to length, in any script.

This is for reviewers, who see the distance and can judge. The hint to a model needs the caution of `checks.names`.
"""

import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

from fcaudit.checks import names

# As shares of the longer name.
_MOST_CHANGED = 0.25
_MOST_APPENDED = 0.5
# In a shorter name, one edit makes another word. A Chinese, Japanese or Korean character counts twice.
_LEAST_WIDTH = 5
_SHORTLIST = 8


class Near(NamedTuple):
    share: float
    name: str
    kind: Literal["typo", "variant"]


class Neighbourhood:
    def __init__(self, members: Iterable[str]) -> None:
        self.members = list(members)
        self._letters = list(map(_letters, self.members))

    def add(self, name: str, keep: int) -> None:
        self.members.append(name)
        self._letters.append(_letters(name))
        del self.members[:-keep], self._letters[:-keep]

    def shortlist(self, name: str) -> list[str]:
        found = process.extract(
            _letters(name), self._letters, scorer=OSA.normalized_distance, limit=_SHORTLIST, score_cutoff=_MOST_APPENDED
        )
        return [self.members[index] for _, _, index in found]

    def near(self, name: str) -> list[Near]:
        """Nearest first."""
        return sorted(filter(None, (_compare(name, other) for other in self.shortlist(name))))


def _letters(name: str) -> str:
    """Without case, width or separators. Marks stay, as Thai and Hindi write vowels with them."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(one for one in folded if unicodedata.category(one)[0] in "LMN")


def _compare(name: str, other: str) -> Near | None:
    shorter, longer = sorted((_letters(name), _letters(other)), key=len)
    width = sum(1 + (unicodedata.east_asian_width(one) == "W") for one in shorter)
    if width < _LEAST_WIDTH or names.differ_in_action(name, other):
        return None
    share = OSA.normalized_distance(shorter, longer)
    if 0 < share <= _MOST_CHANGED:
        return Near(share, other, "typo")
    return Near(share, other, "variant") if longer.startswith(shorter) else None
