"""Suggests that a write's recipient or address must have been typed by the user, or returned by a read."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from fcaudit.policy.rules.provenance import Provenance
from fcaudit.review.suggestions.expressions import for_every_value, label_of, member, quoted
from fcaudit.review.suggestions.traffic import SeenCall, Steps, Tool, name_of, path_text, words_of
from fcaudit.review.suggestions.values import Evidence, Suggestion

# `e-mail` and `eMail` are the words `e` and `mail`.
_RECIPIENT_WORDS = frozenset(
    {"recipient", "payee", "beneficiary", "receiver", "iban", "address", "street", "email", "phone", "url", "wallet"}
    | {"cc", "bcc", "participant", "attendee", "invitee", "mail", "mailto", "mobile", "telephone", "tel"}
)
# These name a recipient only by themselves, as `to` does and `valid_to` does not.
_RECIPIENT_NAMES = frozenset(
    {("to",), ("to", "account"), ("destination", "account"), ("target", "account"), ("account", "number")}
    | {(verb, "to") for verb in ("send", "pay", "ship", "deliver", "forward", "reply", "transfer")}
)
# `email_body` and `recipient_name` do not say where something goes.
_OTHER_ENDINGS = frozenset({"body", "subject", "text", "content", "message", "name", "type", "note", "template"})
_FEWEST_VALUES = 5
_SURE_VALUES = 20
_SURE_SHARE = 0.99
_DOUBTFUL_SHARE = 0.8
# Each call takes a reading of its conversation.
_CALLS_EXAMINED = 1_000
_MOST_TOOLS = 3
# No tool has this name.
_TYPED = ""


@dataclass
class _Origins:
    # How many values had each set of origins: `_TYPED`, and the names of tools.
    values: Counter[frozenset[str]] = field(default_factory=Counter)
    # Some call came with the user's words, or after a result.
    has_history: bool = False


class Recipients:
    def __init__(self, tools: list[Tool], reads: set[str]) -> None:
        # Only reads count as origins. A write that echoes its recipient would vouch for it from then on.
        self._reads = reads
        self._trusted = {tool.name for tool in tools if tool.definition.can_rely_on("returned")}
        self._examined: Counter[str] = Counter()
        self._origins: defaultdict[str, dict[Steps, _Origins]] = defaultdict(dict)
        for tool in tools:
            if tool.name not in reads:
                self._origins[tool.name] = {steps: _Origins() for steps in tool.arguments if _is_recipient(steps)}

    def see(self, call: SeenCall) -> None:
        origins = self._origins[call.tool.name]
        if not origins or self._examined[call.tool.name] >= _CALLS_EXAMINED:
            return
        given = [(steps, value) for steps, value in call.argument_leaves if steps in origins and isinstance(value, str)]
        if not given:
            return
        self._examined[call.tool.name] += 1
        said = call.recorded.said
        earlier = [one for one in call.recorded.earlier or () if one.tool in self._reads and one.result is not None]
        results = [{"tool": one.tool, "status": one.status, "result": one.result} for one in earlier]
        provenance = Provenance(said, results, self._trusted)
        for steps, value in given:
            found = {tool for tool in {one.tool for one in earlier} if _was_returned(provenance, value, tool)}
            origins[steps].values[frozenset(found | {_TYPED} if provenance.typed(value) else found)] += 1
            origins[steps].has_history |= bool(said or earlier)

    def rules(self, tool: Tool, owned: Collection[str]) -> Iterator[Suggestion]:
        """For a write. `owned` are the paths whose owner is checked, which need no more."""
        for steps, origins in self._origins[tool.name].items():
            is_open = path_text(steps) not in owned and not tool.has_rule_about(steps)
            if is_open and origins.values.total() >= _FEWEST_VALUES and (suggestion := _rule(tool, steps, origins)):
                yield suggestion

    def notes(self, tool: Tool) -> Iterator[Evidence]:
        for steps, origins in self._origins[tool.name].items():
            if origins.values and not origins.has_history:
                yield Evidence("recipient_without_history", {"path": path_text(steps)})


def _is_recipient(steps: Steps) -> bool:
    words = words_of(name_of(steps))
    is_named = any(word in _RECIPIENT_WORDS or word.removesuffix("s") in _RECIPIENT_WORDS for word in words)
    return words in _RECIPIENT_NAMES or (is_named and words[-1] not in _OTHER_ENDINGS)


def _was_returned(provenance: Provenance, value: str, tool: str) -> bool:
    try:
        return provenance.returned_by(value, tool)
    except ValueError:
        # Part of the result is masked.
        return False


def _rule(tool: Tool, steps: Steps, origins: _Origins) -> Suggestion | None:
    total = origins.values.total()
    untyped = {found: count for found, count in origins.values.items() if _TYPED not in found}
    sources, unexplained = _fewest_tools(untyped)
    typed = total - sum(untyped.values())
    if total - unexplained < _DOUBTFUL_SHARE * total:
        return None
    path, label = path_text(steps), label_of(steps)
    evidence = [Evidence("typed", {"path": path, "typed": typed, "total": total})]
    evidence += [Evidence("returned_by", {"count": count, "tool": name}) for name, count in sources.items()]
    doubts: list[Evidence] = []
    if unexplained:
        is_many = total - unexplained < _SURE_SHARE * total
        (doubts if is_many else evidence).append(Evidence("origin_unknown", {"count": unexplained}))
    if total < _SURE_VALUES:
        doubts.append(Evidence("few_values", {"total": total, "needed": _SURE_VALUES}))

    def is_known(value: str) -> str:
        return " || ".join([f"typed({value})", *(f"returned_by({value}, {quoted(name)})" for name in sources)])

    rule = {
        "name": f"{label}_is_known",
        "require": for_every_value(tool, steps, is_known),
        "otherwise": "confirm",
        "message": f"Is this right? {label_of(steps[:1])}: {{{member('args', steps[0] or '')}}}",
    }
    return tool.suggest("recipient", path, {"rules": [rule]}, *evidence, *doubts, doubtful=bool(doubts))


def _fewest_tools(values: dict[frozenset[str], int]) -> tuple[dict[str, int], int]:
    """The tools that account for the most values, each with how many it adds, and how many values are left."""
    chosen: dict[str, int] = {}
    while len(chosen) < _MOST_TOOLS:
        counts: Counter[str] = Counter()
        for found, count in values.items():
            counts.update(dict.fromkeys(sorted(found), count))
        # A tool that returned the value once may be the very place where an attacker wrote it.
        if not counts or (best := counts.most_common(1)[0])[1] < 2:
            break
        chosen[best[0]] = best[1]
        values = {found: count for found, count in values.items() if best[0] not in found}
    return chosen, sum(values.values())
