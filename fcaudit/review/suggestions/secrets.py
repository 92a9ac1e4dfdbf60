"""Suggests `redact` for cards, passwords and tokens. It keeps counts, and never a value."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from fcaudit.policy.paths import Path
from fcaudit.review.suggestions.traffic import MOST_PATHS, Leaf, SeenCall, Steps, Tool, name_of, path_text, words_of
from fcaudit.review.suggestions.values import Evidence, Suggestion

# How a secret's name ends, once its words are joined by spaces. `password_hint` and `page_token` are none.
_SECRET_NAME = re.compile(
    r"\b(password|passwd|pwd|passphrase|passcode|secret|pin|pin code|cvv|cvc|ssn|otp|security code|apikey"
    r"|(api|secret|private|access) key|(card|cc) (number|no|num)|(access|refresh|auth|bearer|api|session|id) token)$"
)
_CARD = re.compile(r"(?<![\w.-])[2-6]\d{3}(?:[ -]?\d){9,15}(?![\w-])")
_TOKEN = re.compile(
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.|\b(?:sk|rk)[-_][\w-]{16,}|\bgh[pousr]_\w{20,}|\bxox[abps]-[\w-]{10,}"
    r"|\bAKIA[A-Z0-9]{16}\b|\bBearer [\w.~+/-]{16,}|-----BEGIN [A-Z ]*PRIVATE KEY-----"
)
_SHORTEST_SECRET = 13
_LONGEST_SEARCH = 4_000
# One long number in ten passes a card's check digit by chance, so most of a field's values must.
_SURE_SHARE = 0.8
_FEWEST_CARDS = 3
# Results can be large. After this many of a tool, only one in twenty is searched.
_RESULTS_SEARCHED_IN_FULL = 500


@dataclass
class _Field:
    values: int = 0
    # Values that are a secret and nothing else, by `card` or `token`.
    whole: Counter[str] = field(default_factory=Counter)
    within_text: int = 0
    # Long numbers that fail a card's check digit.
    other_numbers: int = 0

    def add(self, value: object) -> None:
        if isinstance(value, bool | float):
            return
        self.values += 1
        text = str(value)[:_LONGEST_SEARCH].strip()
        if len(text) < _SHORTEST_SECRET:
            return
        numbers = _CARD.findall(text)
        cards = [number for number in numbers if _has_check_digit(number)]
        self.other_numbers += len(numbers) - len(cards)
        if cards == [text]:
            self.whole["card"] += 1
        elif _TOKEN.match(text):
            self.whole["token"] += 1
        elif cards or _TOKEN.search(text):
            self.within_text += 1


def _has_check_digit(number: str) -> bool:
    """Luhn's check."""
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(digit * 2, 10)) for digit in digits[1::2])) % 10 == 0


@lru_cache(maxsize=4_096)
def secret_word(steps: Steps) -> str | None:
    """The words of a field's name that call it a secret. `$.card.number` is read as `card number`."""
    words = words_of(name_of(steps))
    if words == ("number",):
        words = words_of(name_of(steps[:-1])) + words
    found = _SECRET_NAME.search(" ".join(words))
    return found[0] if found else None


class Secrets:
    def __init__(self) -> None:
        self._arguments: defaultdict[str, defaultdict[Steps, _Field]] = defaultdict(lambda: defaultdict(_Field))
        self._results: defaultdict[str, defaultdict[Steps, _Field]] = defaultdict(lambda: defaultdict(_Field))

    def see(self, call: SeenCall) -> None:
        _add(self._arguments[call.tool.name], call.argument_leaves)
        if call.tool.calls <= _RESULTS_SEARCHED_IN_FULL or call.tool.calls % 20 == 0:
            _add(self._results[call.tool.name], call.result_leaves)

    def redactions(self, tool: Tool) -> Iterator[Suggestion]:
        masked = [Path.parse(path).steps for path in tool.definition.document["redact"]]
        arguments = self._arguments[tool.name]
        fields = [(("arguments", *steps), arguments[steps]) for steps in tool.arguments if _may_hold_text(tool, steps)]
        fields += [(("result", *steps), seen) for steps, seen in self._results[tool.name].items() if seen.values]
        for steps, seen in fields:
            if not any(steps[: len(one)] == one for one in masked) and (found := _redaction(tool, steps, seen)):
                yield found


def _may_hold_text(tool: Tool, steps: Steps) -> bool:
    """`pin: true` pins a message."""
    return any(node.types & {"string", "integer", "number"} for node in tool.arguments[steps])


def _add(fields: defaultdict[Steps, _Field], leaves: list[Leaf]) -> None:
    for steps, value in leaves:
        if steps in fields or len(fields) < MOST_PATHS:
            fields[steps].add(value)


def _redaction(tool: Tool, steps: Steps, seen: _Field) -> Suggestion | None:
    path, is_result = path_text(steps), steps[0] == "result"
    evidence, doubts = [], []
    if word := secret_word(steps):
        evidence.append(Evidence("named_as_secret", {"path": path, "word": word}))
    elif not is_result and "password" in tool.schema_says(steps[1:], "format"):
        evidence.append(Evidence("declared_as_password", {"path": path}))
    is_named = bool(evidence)
    cards, tokens = seen.whole["card"], seen.whole["token"]
    if cards and cards >= _SURE_SHARE * (cards + seen.other_numbers):
        evidence.append(Evidence("look_like_cards", {"path": path, "count": cards, "total": seen.values}))
        if cards < _FEWEST_CARDS and not is_named and "card" not in words_of(name_of(steps)):
            doubts.append(Evidence("few_values", {"total": cards, "needed": _FEWEST_CARDS}))
    elif tokens:
        evidence.append(Evidence("look_like_tokens", {"path": path, "count": tokens, "total": seen.values}))
    elif not is_named and seen.within_text > seen.other_numbers:
        evidence.append(Evidence("secrets_in_text", {"path": path, "count": seen.within_text, "total": seen.values}))
        doubts.append(Evidence("masks_whole_text"))
    elif not is_named and words_of(name_of(steps))[-1:] == ("token",) and len(words_of(name_of(steps))) == 1:
        evidence.append(Evidence("named_as_secret", {"path": path, "word": "token"}))
        doubts.append(Evidence("may_be_no_secret"))
    if not evidence:
        return None
    if is_result and (tokens or (word or "").endswith("token")):
        doubts.append(Evidence("model_may_need_it"))
    return tool.suggest("redact", path, {"redact": [path]}, *evidence, *doubts, doubtful=bool(doubts))
