"""What every kind of suggestion reads: a tool as it stands, and one of its calls taken apart into paths and values."""

import re
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.jsontext import location_text
from fcaudit.policy.omissions import ERASED
from fcaudit.policy.paths import Step
from fcaudit.policy.redaction import MASK
from fcaudit.policy.schema import declared
from fcaudit.policy.schema.node import Node
from fcaudit.registry.tools.backtest.recorded import RecordedCall
from fcaudit.review.suggestions.values import Evidence, Json, Kind, Suggestion

Steps = tuple[Step, ...]
Leaf = tuple[Steps, Any]
Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# These keep memory level, whatever a schema or a result holds.
MOST_PATHS = 300
_DEEPEST = 6
_MOST_LEAVES = 2_000

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# A result's key such as `gift_card_7245904` is data, and may be a secret. It is never put in a path.
_FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]{0,39}\d{0,2}")
_ID_WORDS = frozenset({"id", "ids", "uuid", "guid", "number", "no", "ref", "reference", "code"})


@lru_cache(maxsize=4_096)
def words_of(name: str) -> tuple[str, ...]:
    """`orders.getHTTPStatus` is orders, get, http and status."""
    return tuple(word.lower() for word in _WORD.findall(name))


def name_of(steps: Steps) -> str:
    """The last name in a path: `seat` in `$.legs[*].seat`, and `tags` in `$.tags[*]`."""
    return next((step for step in reversed(steps) if step is not None), "")


def is_named_as_an_id(steps: Steps) -> bool:
    return not _ID_WORDS.isdisjoint(words_of(name_of(steps))[-1:])


def noun_of(steps: Steps) -> str:
    """What an id is of: `order` for `$.order_id`, `$.orderIds[*]` and `$.order.id`. Empty for a bare `$.id`."""
    for step in reversed(steps):
        if words := [word for word in words_of(step or "") if word not in _ID_WORDS]:
            return "_".join(words).removesuffix("s")
    return ""


def path_text(steps: Steps, root: str = "$") -> str:
    return root + "".join("[*]" if step is None else location_text((step,))[1:] for step in steps)


@lru_cache(maxsize=4_096)
def is_field_name(key: str) -> bool:
    return _FIELD_NAME.fullmatch(key) is not None


def leaves(value: Any, *, keys_may_be_data: bool = False) -> list[Leaf]:
    """Each text, number and boolean in a value, with its path. A masked or erased one says nothing, and is left out."""
    found: list[Leaf] = []

    def walk(steps: Steps, inner: Any) -> None:
        if isinstance(inner, dict | list):
            if len(steps) == _DEEPEST or len(found) > _MOST_LEAVES:
                return
            if isinstance(inner, dict):
                for key, child in inner.items():
                    walk((*steps, None if keys_may_be_data and not is_field_name(key) else key), child)
            else:
                for child in inner[:_MOST_LEAVES]:
                    walk((*steps, None), child)
        elif inner is not None and inner != MASK and inner != ERASED:
            found.append((steps, inner))

    walk((), value)
    return found


class Tool:
    """A registered tool, and the arguments that a policy may name, which are those that its schema declares."""

    def __init__(self, written: Json, definition: ToolDefinition) -> None:
        self.name = definition.name
        self.written = written
        self.definition = definition
        self.arguments = dict(_declared_leaves(definition.schema.root))
        self.calls = 0

    def requires(self, steps: Steps) -> bool:
        """Whether every valid call has exactly one value at this path."""
        nodes = [self.definition.schema.root]
        for step in steps:
            if step is None or not any(declared.requires(node, step) for node in nodes):
                return False
            nodes = declared.enter(nodes, step) or []
        return not any("null" in node.types for node in nodes)

    def schema_says(self, steps: Steps, keyword: str) -> list[Any]:
        nodes = declared.possible(self.arguments[steps])
        return [node.keywords[keyword] for node in nodes if keyword in node.keywords]

    def has_rule_about(self, steps: Steps, besides: tuple[str, ...] = ()) -> bool:
        """Whether a rule reads this argument already, other than those with these names."""
        rules = (rule for rule in self.definition.rulebook.rules if rule.name not in besides)
        return any(name_of(steps) in re.findall(r"[\w-]+", rule.require.text) for rule in rules)

    def suggest(
        self, kind: Kind, subject: str, change: Json, *evidence: Evidence, doubtful: bool = False
    ) -> Suggestion:
        return Suggestion(self.name, kind, subject, change, evidence, doubtful)


def _declared_leaves(root: Node) -> Iterator[tuple[Steps, list[Node]]]:
    pending: list[tuple[Steps, list[Node]]] = [((), [root])]
    # The list grows as it is read. A schema that refers to itself ends at one of the two limits.
    for steps, nodes in pending:
        possible = declared.possible(nodes)
        inner: list[Step] = list(dict.fromkeys(name for node in possible for name in node.properties))
        if any("items" in node.single or node.prefix for node in possible):
            inner.append(None)
        if steps and not inner:
            yield steps, nodes
        for step in inner:
            if len(steps) < _DEEPEST and len(pending) < MOST_PATHS and (found := declared.enter(nodes, step)):
                pending.append(((*steps, step), found))


@dataclass
class SeenCall:
    """A recorded call that was valid, and that the gate let through."""

    tool: Tool
    recorded: RecordedCall
    arguments: Json
    # None if the record has none.
    result: Any
    # The record or the result shows that the tool did not do its job.
    failed: bool

    @property
    def actor(self) -> str | None:
        return self.recorded.actor

    @property
    def run(self) -> Hashable:
        """The same for the calls that answer one message. Without a run, it is the turn."""
        return (self.actor, self.recorded.conversation, self.recorded.run or self.recorded.turn_id)

    @property
    def conversation(self) -> Hashable:
        return (self.actor, self.recorded.conversation) if self.recorded.conversation else self.run

    @cached_property
    def argument_leaves(self) -> list[Leaf]:
        return [leaf for leaf in leaves(self.arguments) if leaf[0] in self.tool.arguments]

    @cached_property
    def result_leaves(self) -> list[Leaf]:
        return leaves(self.result, keys_may_be_data=True)


class Recent(Generic[Key, Value]):
    """A mapping that forgets what was used longest ago, so that memory stays level."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: OrderedDict[Key, Value] = OrderedDict()

    def get(self, key: Key) -> Value | None:
        return self._items.get(key)

    def setdefault(self, key: Key, default: Value) -> Value:
        if key in self._items:
            self._items.move_to_end(key)
        else:
            self._items[key] = default
            if len(self._items) > self._size:
                self._items.popitem(last=False)
        return self._items[key]
