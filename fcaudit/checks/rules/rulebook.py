"""A tool's rules, the facts that they need, and its question."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fcaudit.checks.rules.expression import Expression
from fcaudit.checks.rules.template import Template


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    require: Expression
    message: Template
    otherwise: Literal["block", "review", "confirm"]
    observe: bool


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

    def __bool__(self) -> bool:
        return bool(self.rules or self.facts or self.confirm)
