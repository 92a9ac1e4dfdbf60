"""Masks the values that a tool lists under `redact`, in everything that is stored or shown.

`Redaction` is the entry point. A secret is masked in two ways:

- By path (`Masker`): with `redact: [$.card]`, the argument `card` becomes "[redacted]".
- By content (`Echoes`): an echo is a copy of the secret elsewhere, as in the result "Charged 4111111111111111".

Once the true value is no longer kept, `find_by_digest` still finds it in later text, such as a reviewer's note.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any
from urllib.parse import quote, quote_plus

from fcaudit.policy.jsontext import JsonError, dumps, find_unsafe_values, loads, location_text, plain
from fcaudit.policy.paths import Path, Step, embedded, members, read_steps
from fcaudit.policy.problems import Fixup, Problem
from fcaudit.policy.schema import declared
from fcaudit.policy.schema.compiled import Schema
from fcaudit.policy.schema.node import Node

MASK = "[redacted]"


@dataclass(frozen=True, slots=True)
class MaskRule:
    """The steps of a `redact` path that are still to be followed. With no steps left, the value here is secret.

    `known` has the field names that the schema declares at each step.
    """

    steps: tuple[Step, ...]
    known: tuple[frozenset[str], ...] = ()

    @classmethod
    def of(cls, path: Path, root: Node) -> "MaskRule":
        known, nodes = [], [root]
        for step in path.steps:
            known.append(declared.mentioned(declared.possible(nodes)))
            nodes = declared.enter(nodes, step) or []
        return cls(path.steps, tuple(known))


MaskRules = tuple[MaskRule, ...]
EVERYTHING: MaskRules = (MaskRule(()),)
# For a field that the schema does not declare: `crad` may be a misspelt `card`, so it is masked too.
SUSPECT: MaskRules = (MaskRule(()),)


def covers(rules: MaskRules) -> bool:
    """Whether the whole value at this place is secret."""
    return any(not rule.steps for rule in rules)


def descend(rules: MaskRules, step: str | int) -> MaskRules:
    """The rules that apply to one field or item of a value. Call it only if `covers(rules)` is false."""
    if isinstance(step, int) and any(rule.steps[0] is not None for rule in rules):
        return EVERYTHING
    inner = tuple(MaskRule(rule.steps[1:], rule.known[1:]) for rule in rules if rule.steps[0] in (None, step))
    known = [rule.known[0] for rule in rules if rule.known]
    if not inner and known and not any(step in names for names in known):
        return SUSPECT
    return inner


@dataclass
class Masker:
    """Masks values by path, and collects what it removed, so that `Echoes` can look for copies."""

    secrets: list[Any] = field(default_factory=list)
    suspects: list[Any] = field(default_factory=list)

    def mask(self, rules: MaskRules, value: Any) -> Any:
        if not rules or value is None:
            return value
        if covers(rules) or not isinstance(value, str | dict | list):
            return self._hide(rules, value)
        if isinstance(value, str):
            return self._mask_text(rules, value)
        masked = [self.mask(descend(rules, step), child) for step, child in members(value)]
        return dict(zip(value, masked, strict=True)) if isinstance(value, dict) else masked

    def _hide(self, rules: MaskRules, value: Any) -> str:
        (self.suspects if rules is SUSPECT else self.secrets).append(value)
        return MASK

    def _mask_text(self, rules: MaskRules, text: str) -> str:
        if not text.strip():
            return text
        try:
            value = loads(text)
        except JsonError:
            return self._hide(rules, text)
        if any(find_unsafe_values(value)):
            return self._hide(rules, text)
        masked = self.mask(rules, value)
        return text if masked == value else MASK if masked is MASK else dumps(masked)


def merged(groups: Iterable[MaskRules]) -> MaskRules:
    return tuple(dict.fromkeys(rule for rules in groups for rule in rules))


def could_be_masked_from(shown: Any, true: Any) -> bool:
    """Whether `shown` could be `true` after masking: the two are equal wherever `shown` has no mask."""
    if isinstance(shown, str) and MASK in shown:
        return True
    if isinstance(shown, dict) and isinstance(true, dict):
        plain = [name for name in shown if MASK not in name]
        has_no_more = len(plain) < len(shown) or len(shown) == len(true)
        return has_no_more and all(name in true and could_be_masked_from(shown[name], true[name]) for name in plain)
    if isinstance(shown, list) and isinstance(true, list):
        return len(shown) == len(true) and all(map(could_be_masked_from, shown, true))
    return bool(shown == true)


# Shorter text turns up everywhere by chance.
SHORTEST = 3
# Text shorter than this is an echo only where it stands as a word of its own.
SHORTEST_INSIDE_WORDS = 6
# The number of spellings times the length of the text to search. Past this, the whole value is masked instead.
_MOST_WORK = 50_000_000


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for _, child in members(value):
            yield from _leaves(child)
    elif isinstance(value, str):
        yield value.strip()
        if (inner := embedded(value)) is not value:
            yield from _leaves(inner)
    elif value is not None and not isinstance(value, bool):
        yield dumps(value).removesuffix(".0")


def _spellings(text: str) -> set[str]:
    """A secret as it is, and as code tends to quote it."""
    escaped = json.dumps(text)[1:-1]
    forms = {text, escaped, json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1], text.upper(), text.lower()}
    return forms | {quote(text, safe="", errors="replace"), quote_plus(text, errors="replace")}


def could_hold_a_secret(value: Any) -> bool:
    return isinstance(value, dict) or any(len(text) >= SHORTEST for text in _leaves(value))


def can_all_be_found(secrets: list[Any]) -> bool:
    """Whether `Echoes` would find each of these in a text. It does not look for `42` or `true`."""
    unseen = list(secrets)
    while unseen:
        value = unseen.pop()
        if isinstance(value, dict | list):
            unseen += (child for _, child in members(value))
        elif isinstance(value, bool) or any(0 < len(text) < SHORTEST for text in _leaves(value)):
            return False
    return True


class Echoes:
    """Masks copies of these secrets wherever they occur, also when they are escaped, URL-encoded or in another case."""

    def __init__(self, secrets: list[Any]) -> None:
        texts = {text for text in _leaves(secrets) if len(text) >= SHORTEST and text != MASK}
        self.forms = sorted({form for text in texts for form in _spellings(text)}, key=len, reverse=True)

    def scrub(self, value: Any) -> Any:
        if not self.forms or value is None:
            return value
        whole = dumps(value)
        if len(self.forms) * len(whole) > _MOST_WORK:
            return MASK
        present = [form for form in self.forms if dumps(form)[1:-1] in whole]
        return _scrub(value, present) if present else value


def _scrub(value: Any, forms: list[str]) -> Any:
    if isinstance(value, str):
        return _scrub_text(value, forms)
    if isinstance(value, dict):
        return {_scrub(key, forms): _scrub(child, forms) for key, child in value.items()}
    if isinstance(value, list):
        return [_scrub(child, forms) for child in value]
    if value is None or isinstance(value, bool):
        return value
    text = dumps(value)
    return value if _scrub_text(text, forms) == text else MASK


def _scrub_text(text: str, forms: list[str]) -> str:
    for form in forms:
        if form in text:
            # Masks that are already there stay whole.
            text = MASK.join(_replace(piece, form) for piece in ([text] if MASK in form else text.split(MASK)))
    return text


def _replace(text: str, form: str) -> str:
    if len(form) >= SHORTEST_INSIDE_WORDS:
        return text.replace(form, MASK)
    return re.sub(rf"(?<![0-9A-Za-z]){re.escape(form)}(?![0-9A-Za-z])", MASK, text)


# As in `pay({"card": "…"})` or `pay card=…`, where a model has written the arguments into the name.
_ARGUMENTS_IN_NAME = re.compile(r"""(?<=[(\[{="'])(?![)\]}"']*$).+""", re.DOTALL)
_LONGEST_NAME = 1000


@dataclass(frozen=True, slots=True)
class Redaction:
    """One tool's `redact` paths. Each method returns a masked copy, and leaves its input unchanged.

    `true_arguments` are the call's unmasked arguments. If they are None the secrets are unknown, so more is masked.
    """

    argument_rules: MaskRules = ()
    result_rules: MaskRules = ()
    # The redacted values of the turn's other calls. Copies of them are masked too.
    other_secrets: tuple[Any, ...] = ()

    @classmethod
    def of(cls, arguments: Iterable[Path], results: Iterable[Path], schema: Schema) -> "Redaction":
        return cls(
            tuple(MaskRule.of(path, schema.root) for path in arguments), tuple(MaskRule(path.steps) for path in results)
        )

    @classmethod
    def union(cls, redactions: Iterable["Redaction"]) -> "Redaction":
        """For a call whose tool is unknown: it may have been meant for any of these."""
        every = list(redactions)
        return cls(merged(one.argument_rules for one in every), merged(one.result_rules for one in every))

    def __bool__(self) -> bool:
        return bool(self.argument_rules or self.result_rules)

    def raw(self, raw: Any) -> Any:
        """Arguments as they were sent. Text stays text, and what does not parse cleanly is masked whole."""
        if not self.argument_rules or raw is None:
            return raw
        if not isinstance(raw, str | dict) or any(find_unsafe_values(raw)):
            return MASK
        masker = Masker([*self.other_secrets])
        masked = masker.mask(self.argument_rules, raw)
        return Echoes(masker.secrets).scrub(masked)

    def name(self, name: str, raw: Any) -> str:
        """Mask an unknown tool name, since a model may have written arguments into it.

        `raw` are the call's arguments.
        """
        if not self.argument_rules:
            return name
        name = _ARGUMENTS_IN_NAME.sub(MASK, name[:_LONGEST_NAME], 1)
        return Echoes(self.secrets_in(raw)).scrub(name)

    def secrets_in(self, arguments: Any) -> list[Any]:
        return self._masker(None if any(find_unsafe_values(arguments)) else arguments).secrets

    def secrets_in_result(self, result: Any) -> list[Any]:
        masker = Masker()
        masker.mask(self.result_rules, plain(result))
        return masker.secrets

    def echoes(self, true_arguments: Any, also: Iterable[Any] = ()) -> Echoes:
        """Finds copies of the arguments' secrets, and of those in `also`."""
        masker = self._masker(true_arguments)
        return Echoes([*masker.secrets, *masker.suspects, *also])

    def spellings(self, true_arguments: Any) -> list[str]:
        """Every text that `text` would mask."""
        return self.echoes(true_arguments).forms

    def arguments(self, arguments: Any) -> Any:
        """Mask parsed arguments. The result is always an object: at worst, each of its fields is masked."""
        masked = self.raw(arguments)
        return dict.fromkeys(arguments, MASK) if masked is MASK and isinstance(arguments, dict) else masked

    def result(self, result: Any, true_arguments: Any) -> Any:
        if not self:
            return result
        masker = self._masker(true_arguments)
        masked = masker.mask(self.result_rules, plain(result))
        return Echoes(masker.secrets + masker.suspects).scrub(masked)

    def text(self, message: str, true_arguments: Any) -> str:
        return self.echoes(true_arguments).scrub(message) if self.argument_rules else message

    def problems(self, problems: Sequence[Problem], true_arguments: Any) -> Sequence[Problem]:
        if not self.argument_rules:
            return problems
        echoes = self.echoes(true_arguments)
        masked = []
        for problem in problems:
            if problem.own_sentence and problem.path == "$":
                # It is about the call as a whole, such as one call too many, and holds none of its values.
                masked.append(problem)
                continue
            path, rules = self._locate(problem.path)
            received = self._shown(EVERYTHING if true_arguments is None else rules, problem.received)
            # The allowed values come from the schema; masking one of them would show which was sent.
            expected = problem.expected if problem.code == "not_in_enum" else echoes.scrub(problem.expected)
            masked.append(replace(problem, path=echoes.scrub(path), expected=expected, received=echoes.scrub(received)))
        return tuple(masked)

    def fixups(self, fixups: Sequence[Fixup], true_arguments: Any = None) -> Sequence[Fixup]:
        """Without `true_arguments` an echo in another field cannot be found, so all text is masked."""
        if not self.argument_rules:
            return fixups
        echoes = self.echoes(true_arguments)
        masked = []
        for fixup in fixups:
            path, rules = self._locate(fixup.path)
            if true_arguments is None and (isinstance(fixup.before, str) or isinstance(fixup.after, str)):
                rules = EVERYTHING
            before, after = (echoes.scrub(self._shown(rules, value)) for value in (fixup.before, fixup.after))
            masked.append(
                fixup if fixup.code == "more_fixups" else replace(fixup, path=path, before=before, after=after)
            )
        return tuple(masked)

    def _masker(self, true_arguments: Any) -> Masker:
        masker = Masker([*self.other_secrets])
        masker.mask(self.argument_rules, true_arguments)
        return masker

    def _locate(self, path: str) -> tuple[str, MaskRules]:
        """The rules at a path. The path is cut where it enters a secret, as the names in there may be secret too."""
        try:
            steps = [0 if step is None else step for step in read_steps(path)]
        except ValueError:
            return path, EVERYTHING
        rules = self.argument_rules
        for depth, step in enumerate(steps):
            if covers(rules):
                return location_text(tuple(steps[:depth])), rules
            rules = descend(rules, step)
        return path, rules

    @staticmethod
    def _shown(rules: MaskRules, value: Any) -> Any:
        return MASK if rules and any(find_unsafe_values(value)) else Masker().mask(rules, value)


# Each piece of text that is as long as a secret is hashed. This many blocks take about half a second.
_MOST_BLOCKS = 500_000

# The length of each spelling of a secret inside a JSON string, and its digest.
Digests = list[tuple[int, str]]


def digests_of(spellings: Iterable[str], key: bytes) -> Digests:
    """Keyed digests of a secret's spellings. They can be stored where the secret cannot."""
    in_json = (dumps(spelling)[1:-1] for spelling in spellings)
    return sorted((len(text), _digest(text, key)) for text in in_json)


def find_by_digest(digests: Digests, key: bytes, values: Iterable[Any]) -> list[str] | None:
    """The secrets with these digests that occur in `values`. None if the values are too long to search."""
    texts, lengths = {dumps(value) for value in values}, {length for length, _ in digests}
    if sum(map(len, texts)) * sum(1 + length // blake2b().block_size for length in lengths) > _MOST_BLOCKS:
        return None
    wanted = {digest for _, digest in digests}
    pieces = (text[at : at + length] for text in texts for length in lengths for at in range(len(text) - length + 1))
    return [loads(f'"{piece}"') for piece in {piece for piece in pieces if _digest(piece, key) in wanted}]


def _digest(text: str, key: bytes) -> str:
    return blake2b(text.encode(errors="surrogatepass"), key=key, digest_size=12).hexdigest()
