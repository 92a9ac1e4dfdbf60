"""Which tool an unknown name was meant to be. A wrong hint is worse than none, so doubt gives None."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from rapidfuzz.distance import OSA, Levenshtein

_LONGEST = 300
_SHORTEST_TYPO = 5
_SHORTEST_FOR_TWO_EDITS = 10

_LEADING_NOISE = re.compile(r"(?:\s|<[^<>]*>|\[[A-Z_]+\]|(?:assistant|commentary|analysis)(?=\s*(?:<|to=))|to=)*")
_TRAILING_NOISE = re.compile(r"[<({\[\n]")
_NAMESPACE = re.compile(r"__|[.:/]+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Words that frameworks put around a name.
_PACKAGING = frozenset(["function", "functions", "func", "fn", "tool", "tools", "default", "api", "mcp"])
# With one of these, the order of the words is the meaning.
_DIRECTIONS = frozenset(["to", "from", "into", "by", "for", "per", "of", "in", "on", "2"])
_VERBS = _vocabulary(
    """
    add apply approve archive book calculate call cancel change charge check clear close confirm convert copy count
    create delete deny disable download drop edit enable execute export fetch find generate get grant import insert
    list load lock lookup make merge modify move open patch pause pay post preview print pull purge push put query
    read refund reject remove rename reply reserve reset restart restore resume retry revert revoke run save
    schedule search sell send set show sign simulate start stop submit sync test transfer undo update upload
    validate verify view write
    """
)
_QUALIFIERS = _vocabulary("not no dont never un re force bulk batch mass auto dry can should is has all admin")
# Real words that lie an edit or two from another word common in tool names.
_REAL_WORDS = _VERBS | _vocabulary(
    """
    account amount author batch bill card cart case cash chart chat clone code comment commit content context
    contact contract cost count country county data date draft even event file fill filter form from host item label
    last lead lease least level line link log mail email model mode modal node note older order plan plant plane
    port price prize product project rate region role rule sale scale score scope share shape site size stack stake
    state stats status stock store story stream table task team term text thread threat trace track trade trail
    trial unit value
    """
)
_REVERSING_PREFIXES = ("un", "re", "de", "in", "dis", "non", "pre", "sub", "a")


@dataclass(frozen=True, slots=True)
class NameMatch:
    """`distance` is the Levenshtein distance between the two names as written."""

    tool: str
    kind: Literal["typo", "variant"]
    distance: int


@dataclass(frozen=True, slots=True)
class _Shape:
    words: tuple[str, ...]  # without packaging
    letters: str
    every_letter: str  # with packaging
    local: tuple[str, ...]  # the words after the last namespace
    bag: tuple[str, ...]


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(text))


def _unwrapped(words: tuple[str, ...]) -> tuple[str, ...]:
    while len(words) > 1 and words[0] in _PACKAGING:
        words = words[1:]
    return words[:-1] if len(words) > 1 and words[-1] in ("tool", "function") and words[-2] not in _VERBS else words


@lru_cache(maxsize=32_768)
def _shape(name: str) -> _Shape:
    start = _LEADING_NOISE.match(name)
    core = _TRAILING_NOISE.split(name[start.end() if start else 0 :], maxsplit=1)[0]
    every_word = _words(core)
    words = _unwrapped(every_word)
    local = _words(_NAMESPACE.split(core)[-1])
    return _Shape(words, "".join(words), "".join(every_word), min(local or words, words, key=len), tuple(sorted(words)))


def _variant_rank(sent: _Shape, tool: _Shape) -> int | None:
    """How far `sent` is from being another way to write `tool`. Lower is nearer."""
    if sent.every_letter == tool.every_letter:
        return 0
    if sent.letters in (tool.letters, tool.letters * 2):
        return 1
    if sent.bag == tool.bag and _DIRECTIONS.isdisjoint(sent.words):
        return 2
    if sent.words[-1] != tool.words[-1]:
        return None
    shorter, longer = sorted((sent, tool), key=lambda shape: len(shape.words))
    if _is_prefixed(shorter, longer):
        return 3
    # `user.delete` is not `order.delete`, but `crm.delete_user` can only be `users.delete_user`.
    return 4 if sent.local == tool.local and len(sent.local) > 1 else None


def _is_prefixed(shorter: _Shape, longer: _Shape) -> bool:
    prefix, rest = longer.words[: -len(shorter.words)], longer.words[-len(shorter.words) :]
    if rest != shorter.words or not _VERBS.isdisjoint(prefix) or not _QUALIFIERS.isdisjoint(prefix):
        return len(shorter.words) > 1 and longer.local == shorter.words
    return longer.local == rest or (len(rest) > 1 and rest[0] in _VERBS)


def _typo_edits(sent: _Shape, tool: _Shape) -> int | None:
    if sent.letters[:-1] + "ies" == tool.letters or tool.letters[:-1] + "ies" == sent.letters:
        return 2 if "y" in (sent.letters[-1], tool.letters[-1]) else None
    longest = max(len(sent.letters), len(tool.letters))
    allowed = 2 if longest >= _SHORTEST_FOR_TWO_EDITS else 1
    edits = OSA.distance(sent.letters, tool.letters, score_cutoff=allowed)
    if edits > allowed or longest < _SHORTEST_TYPO:
        return None
    if len(sent.words) == len(tool.words):
        return edits if all(map(_is_slip, sent.words, tool.words)) else None
    extra_word = set(sent.words) < set(tool.words) or set(tool.words) < set(sent.words)
    return edits if edits == 1 and not extra_word and _is_slip(sent.letters, tool.letters) else None


def _is_slip(sent: str, word: str) -> bool:
    """Whether `sent` is `word` mistyped, and not a different word."""
    shorter, longer = sorted((sent, word), key=len)
    if sent == word or (len(shorter) > 2 and longer in (shorter + "s", shorter + "es", shorter[:-1] + "ies")):
        return True
    if sent in _REAL_WORDS or sent.isdigit() or word.isdigit() or len(longer) < 3:
        return False
    if sent[1:] == word and sent[0] != word[0]:  # `block` for `lock`
        return False
    if any(longer == prefix + shorter for prefix in _REVERSING_PREFIXES):
        return False
    if OSA.distance(sent, word) > 1:
        return len(longer) >= 6 and sent[:2] == word[:2] and (len(longer) >= 8 or set(sent) <= set(word))
    # One letter in place of another makes a new word most easily at the start, or in a short word.
    replaced = len(sent) == len(word) and sorted(sent) != sorted(word)
    return not replaced or (sent[0] == word[0] and (len(word) > 4 or word in _VERBS or word == "user"))


def _candidates(name: str, tools: Iterable[str]) -> list[tuple[int, str]]:
    """Nearest first. Variants have a rank below 10, and typos above it."""
    sent = _shape(name[:_LONGEST])
    found = []
    for tool in tools if sent.words else ():
        shape = _shape(tool[:_LONGEST])
        if not shape.words:
            continue
        if (rank := _variant_rank(sent, shape)) is not None:
            found.append((rank, tool))
        elif abs(len(sent.letters) - len(shape.letters)) <= 2 and (edits := _typo_edits(sent, shape)):
            found.append((10 + edits, tool))
    return sorted(set(found))


def match(name: str, tools: Iterable[str]) -> NameMatch | None:
    """The one tool that an unknown `name` evidently stands for. A name that is among `tools` gives None."""
    found = _candidates(name, tools)
    if not found or any(tool == name for _, tool in found) or (len(found) > 1 and found[0][0] == found[1][0]):
        return None
    rank, tool = found[0]
    return NameMatch(tool, "variant" if rank < 10 else "typo", Levenshtein.distance(name, tool))


def suggest(name: str, tools: Iterable[str]) -> str | None:
    found = match(name, tools)
    return found.tool if found else None


def cluster_key(name: str, heads: Iterable[str]) -> str:
    """The head of the cluster that an invented name joins: the nearest of `heads`, or else the name itself."""
    near = [head for _, head in _candidates(name, heads)]
    return name if name in near or not near else near[0]


def differ_in_action(name: str, other: str) -> bool:
    """Whether they begin with different verbs, as `get_user` and `set_user` do, or `lock` and `unlock`."""
    one, another = sorted((next(iter(_shape(text[:_LONGEST]).words), "") for text in (name, other)), key=len)
    is_reversed = any(another == prefix + one for prefix in _REVERSING_PREFIXES)
    return one != another and one in _VERBS and (another in _VERBS or is_reversed)
