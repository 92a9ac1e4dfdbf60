"""Suggests a business key, where a write has happened once for each value of an id.

A wrong key blocks a sound call for ever, so the traffic alone is not enough: the tool's verb must agree.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from fcaudit.core.claims import as_id
from fcaudit.review.suggestions.effects import looks_like_a_read, verb_of
from fcaudit.review.suggestions.traffic import SeenCall, Steps, Tool, is_named_as_an_id, noun_of, path_text, words_of
from fcaudit.review.suggestions.values import Evidence, Suggestion

# What is done to a thing once. An order is cancelled once, but its address can be changed any number of times.
_FINAL_VERBS = frozenset(
    {"cancel", "refund", "reimburse", "delete", "destroy", "erase", "void", "redeem", "capture", "pay", "terminate"}
)
_FEWEST_VALUES = 10
_SURE_VALUES = 30
# A double refund is what a key is for, so a few in the traffic leave it worth showing.
_MOST_REPEATS = 0.05
_REMEMBERED_VALUES = 20_000


@dataclass
class _Id:
    # A hash of each value, with one of the conversation and the arguments with which it first came.
    first: dict[int, int] = field(default_factory=dict)
    # The same call again in the same conversation.
    retries: int = 0
    repeats: int = 0
    is_actor: int = 0


class Keys:
    def __init__(self, tools: list[Tool]) -> None:
        self._ids: defaultdict[str, dict[Steps, _Id]] = defaultdict(dict)
        for tool in tools:
            if not (looks_like_a_read(tool) or tool.definition.key or tool.definition.repeatable):
                ids = (steps for steps in tool.arguments if is_named_as_an_id(steps) and tool.requires(steps))
                self._ids[tool.name] = {steps: _Id() for steps in ids}

    def see(self, call: SeenCall) -> None:
        if call.failed or not (ids := self._ids[call.tool.name]):
            return
        this_call = hash((call.conversation, repr(call.arguments)))
        for steps, value in call.argument_leaves:
            if (seen := ids.get(steps)) is None or (id_ := as_id(value)) is None:
                continue
            seen.is_actor += id_ == call.actor
            if (first := seen.first.get(hash(id_))) is None:
                if len(seen.first) < _REMEMBERED_VALUES:
                    seen.first[hash(id_)] = this_call
            elif first == this_call:
                seen.retries += 1
            else:
                seen.repeats += 1

    def key(self, tool: Tool, *, has_unsettled_calls: bool) -> Suggestion | None:
        """For a write."""
        once = {
            steps: seen
            for steps, seen in self._ids[tool.name].items()
            if len(seen.first) >= _FEWEST_VALUES
            and seen.repeats <= _MOST_REPEATS * len(seen.first)
            and not seen.is_actor
        }
        if not once:
            return None
        # `cancel_order` is about its `order_id`, although each call may have another `card_id` too.
        in_name = {word.removesuffix("s") for word in words_of(tool.name)}
        named = [steps for steps in once if in_name.issuperset(words_of(noun_of(steps)))]
        steps = (named or list(once))[0]
        seen, verb = once[steps], verb_of(tool)

        evidence = [Evidence("once_for_each", {"path": path_text(steps), "total": len(seen.first)})]
        if seen.retries:
            evidence.append(Evidence("key_retries", {"count": seen.retries}))
        doubts = []
        if seen.repeats:
            doubts.append(Evidence("key_repeats", {"count": seen.repeats}))
        else:
            evidence.append(Evidence("no_key_repeats"))
        if len(seen.first) < _SURE_VALUES:
            doubts.append(Evidence("few_values", {"total": len(seen.first), "needed": _SURE_VALUES}))
        if verb in _FINAL_VERBS:
            evidence.append(Evidence("named_as_final", {"word": verb}))
        else:
            doubts.append(Evidence("may_happen_again"))
        if len(named) != 1 and len(self._ids[tool.name]) > 1:
            doubts.append(Evidence("other_ids"))
        if has_unsettled_calls:
            doubts.append(Evidence("unsettled_calls"))
        change = {"key": [path_text(steps)]}
        return tool.suggest("key", path_text(steps), change, *evidence, *doubts, doubtful=bool(doubts))
