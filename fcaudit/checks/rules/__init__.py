"""Business rules: expressions in CEL, the texts that quote them, and a tool's book of both."""

from fcaudit.checks.rules.errors import ExpressionError
from fcaudit.checks.rules.expression import Expression
from fcaudit.checks.rules.rulebook import Fact, Rule, Rulebook
from fcaudit.checks.rules.scope import Scope
from fcaudit.checks.rules.template import Template

__all__ = ["Expression", "ExpressionError", "Fact", "Rule", "Rulebook", "Scope", "Template"]
