"""Keeping the values that a tool marks as secret out of everything but its handler."""

from fcaudit.checks.redaction.masks import MASK
from fcaudit.checks.redaction.policy import Redaction

__all__ = ["MASK", "Redaction"]
