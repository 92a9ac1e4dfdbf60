"""The gate between a language model's proposed tool calls and their execution."""

from fcaudit.handling import CallInfo, Refusal, handler

__all__ = ["CallInfo", "Refusal", "handler"]
