"""What an app imports. Nothing here needs Django."""

from importlib import import_module
from typing import TYPE_CHECKING

from fcaudit.client.functions import CallContext
from fcaudit.client.signatures import BadSignature, verify_signature
from fcaudit.client.values import Answer, Call, GateError, HeldCall, Policy, Question, Synced, Turn, TurnOptions, new_id
from fcaudit.handling import Refusal

# Loaded at their first use, as they bring httpx2, asyncio and every dialect. A tool's server that only calls
# `verify_signature` needs none of that.
_MODULE_OF = {"AsyncGate": "gates", "Gate": "gates", "mend_history": "loop"}

if TYPE_CHECKING:
    from fcaudit.client.gates import AsyncGate, Gate
    from fcaudit.client.loop import mend_history
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULE_OF]


__all__ = [
    "Answer",
    "AsyncGate",
    "BadSignature",
    "Call",
    "CallContext",
    "Gate",
    "GateError",
    "HeldCall",
    "Policy",
    "Question",
    "Refusal",
    "Synced",
    "Turn",
    "TurnOptions",
    "mend_history",
    "new_id",
    "verify_signature",
]
