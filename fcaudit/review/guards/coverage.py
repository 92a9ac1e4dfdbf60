"""Says what guards each tool and what does not, from its definition alone."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from fcaudit.models import App, Tool
from fcaudit.policy.definition import schema_of
from fcaudit.policy.definition.effects import READ_WORDS
from fcaudit.review.suggestions.traffic import words_of

Guard = Literal["owner", "key", "cap", "bounds", "person", "rules", "redaction"]
# `observed` is a guard that is set, but only records what it would have stopped.
State = Literal["enforced", "observed", "missing"]

# A write with none of these is unguarded. Bounds do not count: with `amount` at most 100, a model can still refund
# anyone's order any number of times.
_STOP_A_WRONG_WRITE: tuple[Guard, ...] = ("owner", "key", "cap", "person", "rules")
# A read has no business key, and seldom needs a cap or a reviewer.
_EXPECTED_OF_A_READ: tuple[Guard, ...] = ("owner", "redaction")
_UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxItems", "maxLength")


@dataclass(frozen=True, slots=True)
class Coverage:
    app_id: int
    tool_id: int
    name: str
    effect: str
    is_named_as_a_read: bool
    is_repeatable: bool
    is_enabled: bool
    is_observed: bool
    guards: Mapping[Guard, State]

    @property
    def strength(self) -> int:
        return sum(self.guards[guard] == "enforced" for guard in _STOP_A_WRONG_WRITE)

    @property
    def is_unguarded(self) -> bool:
        return self.is_enabled and self.effect != "read" and not self.strength

    @property
    def rank(self) -> tuple[int, ...]:
        """The riskiest sorts first: writes and undeclared tools before reads, and of those the least guarded.

        Among undeclared tools, `get_order` comes after `modify_order`, however much busier it is.
        """
        is_undeclared = self.effect == "undeclared"
        may_only_read = is_undeclared and self.is_named_as_a_read
        return not self.is_enabled, self.effect == "read", may_only_read, self.strength, is_undeclared

    @property
    def listed_guards(self) -> dict[Guard, State]:
        return {
            guard: state
            for guard, state in self.guards.items()
            if self.effect != "read" or state != "missing" or guard in _EXPECTED_OF_A_READ
        }


def of(apps: Iterable[App]) -> list[Coverage]:
    """Every tool of these apps that is not retired."""
    return [tool for app in apps for tool in _of_app(app.pk, app.encrypted_salt, app.registry_revision)]


def unguarded(apps: Iterable[App]) -> dict[str, int]:
    """The counts for the dashboard's notice, or nothing if all is guarded."""
    effects = [tool.effect for tool in of(apps) if tool.is_unguarded]
    return {"writes": effects.count("write"), "undeclared": effects.count("undeclared")} if effects else {}


@lru_cache(maxsize=256)
def _of_app(app_id: int, _salt: str, _revision: str) -> tuple[Coverage, ...]:
    """The revision changes with any tool. The salt tells apart two apps with one id, as after a restore."""
    tools = Tool.objects.filter(app=app_id, retired_at=None).select_related("current")
    return tuple(_coverage(tool, tool.current.full_definition) for tool in tools.iterator() if tool.current)


def _coverage(tool: Tool, document: dict[str, Any]) -> Coverage:
    return Coverage(
        app_id=tool.app_id,
        tool_id=tool.pk,
        name=tool.name,
        effect=document["effect"],
        is_named_as_a_read=not READ_WORDS.isdisjoint(words_of(tool.name)),
        is_repeatable=document["repeatable"],
        is_enabled=document["enabled"],
        is_observed=document["observe"],
        guards=guards_of(document),
    )


def guards_of(document: dict[str, Any]) -> dict[Guard, State]:
    def state(is_set: Any, rules: Iterable[dict[str, Any]] = ()) -> State:
        observing = [rule.get("observe", False) for rule in rules]
        if not (is_set or observing):
            return "missing"
        return "enforced" if (is_set or not all(observing)) and not document["observe"] else "observed"

    asking = [rule for rule in document["rules"] if rule.get("otherwise", "block") != "block"]
    return {
        "owner": state(document["resources"]),
        "key": state(document["key"]),
        "cap": state(document["caps"]),
        "bounds": state(any(_upper_limits(schema_of(document)))),
        "person": state(document["approval"] is not None or document["confirm"], asking),
        "rules": state(False, document["rules"]),
        # Values are masked under `observe` too.
        "redaction": "enforced" if document["redact"] else "missing",
    }


def _upper_limits(schema: Any) -> Iterator[str]:
    """The keywords, at any depth, that limit a number or a length."""
    waiting = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            # An argument may itself be named `maximum`. Its value is then a schema, and not a number.
            yield from (word for word in _UPPER_LIMITS if not isinstance(part.get(word), dict | bool | None))
            waiting += [value for word, value in part.items() if word not in ("examples", "const", "enum")]
        elif isinstance(part, list):
            waiting += part
