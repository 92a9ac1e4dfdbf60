"""A tool's compiled rules, the facts that they need, and the question that it asks the user before a call."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from fcaudit.policy.rules.expression import Expression
from fcaudit.policy.rules.template import Template


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    require: Expression
    message: Template
    otherwise: Literal["block", "review", "confirm"]
    observe: bool

    @property
    def facts(self) -> frozenset[str]:
        return self.require.facts | self.message.facts

    @property
    def uses(self) -> frozenset[str]:
        return self.require.uses | self.message.uses


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    tool: str
    arguments: Mapping[str, Expression]
    # The facts that its arguments read.
    after: frozenset[str]


@dataclass(frozen=True, slots=True)
class Rulebook:
    rules: tuple[Rule, ...] = ()
    # Each comes after those that it needs.
    facts: tuple[Fact, ...] = ()
    confirm: Template | None = None
    # The variables that any of its expressions reads.
    uses: frozenset[str] = frozenset()
    # The `sum_of` of each cap that has one, by the cap's position.
    amounts: Mapping[int, Expression] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.rules or self.facts or self.confirm or self.amounts)

    @property
    def required_facts(self) -> set[str]:
        """The facts without which a call is blocked: all of them, except those that only `observe` rules need."""
        enforced = [rule for rule in self.rules if not rule.observe]
        if self.rules and not enforced and not self.confirm and not self.amounts:
            return set()
        # A fact that no rule reads is there to be checked, for example for its ownership.
        unread = {fact.name for fact in self.facts} - self._with_sources(n for one in self.rules for n in one.facts)
        asked = self.confirm.facts if self.confirm else ()
        counted = (name for amount in self.amounts.values() for name in amount.facts)
        return self._with_sources([*unread, *asked, *counted, *(name for rule in enforced for name in rule.facts)])

    @property
    def required_variables(self) -> set[str]:
        """The variables that are read by anything other than an `observe` rule."""
        enforced = (rule for rule in self.rules if not rule.observe)
        arguments = (one for fact in self.facts for one in fact.arguments.values())
        readers: list[Rule | Expression | Template] = [*enforced, *arguments, *filter(None, [self.confirm])]
        return {name for reader in readers for name in reader.uses}

    def _with_sources(self, names: Iterable[str]) -> set[str]:
        """These facts, and those that their arguments are made from."""
        found = set(names)
        for fact in reversed(self.facts):
            if fact.name in found:
                found |= fact.after
        return found
