"""Tool definitions: validated once, then ready to judge calls."""

from fcaudit.checks.definition.fields import POLICY_FIELDS, DefinitionError, with_defaults
from fcaudit.checks.definition.handlers import Handler, parse_handler
from fcaudit.checks.definition.parsing import NAME, parse_definition
from fcaudit.checks.definition.references import BrokenReference, check_references
from fcaudit.checks.definition.values import Approval, Cap, NormalizeRule, ResourceRule, ToolDefinition

__all__ = [
    "NAME",
    "POLICY_FIELDS",
    "Approval",
    "BrokenReference",
    "Cap",
    "DefinitionError",
    "Handler",
    "NormalizeRule",
    "ResourceRule",
    "ToolDefinition",
    "check_references",
    "parse_definition",
    "parse_handler",
    "with_defaults",
]
