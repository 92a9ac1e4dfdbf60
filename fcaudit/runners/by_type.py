"""Finds the runner for a handler."""

import logging
from importlib import import_module

from fcaudit.checks.definition import Handler
from fcaudit.runners import attempts
from fcaudit.runners.attempts import Attempt, Outcome

log = logging.getLogger(__name__)

# Imported on first use: a web process that has no resolvers needs none of their libraries.
_MODULES = {"http": "fcaudit.runners.http", "python": "fcaudit.runners.python", "mcp": "fcaudit.runners.mcp"}


def run(handler: Handler, attempt: Attempt) -> Outcome:
    """Never raises: a fault of our own leaves the outcome in doubt."""
    try:
        return import_module(_MODULES[handler.type]).run(handler, attempt)
    except Exception as error:
        log.exception("A runner broke.", extra={"fields": {"call_id": attempt.id}})
        return attempts.in_doubt(f"The runner raised {type(error).__name__}.")
