"""Masks secrets in what people and models write, where a value is seldom spelled as it is in a call.

A user types "4111 1111 1111 1111", and the model passes "4111111111111111". So both are *folded* before they are
compared: case, spaces, dashes and the full-width forms of Chinese keyboards make no difference.
"""

import unicodedata
from collections.abc import Collection, Iterable, Iterator

from fcaudit.policy.redaction import MASK, SHORTEST, SHORTEST_INSIDE_WORDS, Digests, find_by_digest


def folded_secrets(spellings: Iterable[str]) -> set[str]:
    return {secret for spelling in spellings if len(secret := _fold(spelling)) >= SHORTEST}


def masked(text: str, secrets: Collection[str]) -> str:
    """`secrets` are folded."""
    whole = _fold(text) if secrets else ""
    present = [secret for secret in secrets if secret in whole]
    if not present:
        return text
    # For each character of the folded text, where in the text it came from.
    origins = [at for at, character in enumerate(text) for _ in _fold(character)]
    spans = [
        (origins[at], origins[at + len(secret) - 1] + 1, len(secret))
        for secret in present
        for at in _occurrences(secret, whole)
    ]
    pieces, done = [], 0
    for start, end, length in sorted(spans):
        if length < SHORTEST_INSIDE_WORDS and (_is_in_a_word(text, start - 1) or _is_in_a_word(text, end)):
            continue
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def masked_by_digest(text: str, digests: Digests, key: bytes) -> str:
    """For folded secrets of which only digests are kept. A text that is too long to search is masked whole."""
    if not (text and digests):
        return text
    secrets = find_by_digest(digests, key, [_fold(text)])
    return MASK if secrets is None else masked(text, secrets)


def _fold(text: str) -> str:
    letters = "".join(unicodedata.normalize("NFKD", character).casefold() for character in text)
    return "".join(one for one in letters if not (one.isspace() or unicodedata.category(one) in ("Pd", "Cf")))


def _occurrences(secret: str, text: str) -> Iterator[int]:
    at = text.find(secret)
    while at >= 0:
        yield at
        at = text.find(secret, at + 1)


def _is_in_a_word(text: str, at: int) -> bool:
    """Chinese has no spaces, so only a Latin letter or a digit joins a secret to its neighbours."""
    return 0 <= at < len(text) and text[at].isascii() and text[at].isalnum()
