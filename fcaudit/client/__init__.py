"""What an app imports. Nothing here needs Django."""

from fcaudit.client.functions import CallContext
from fcaudit.client.gates import AsyncGate, Gate
from fcaudit.client.loop import mend_history
from fcaudit.client.signatures import BadSignature, verify_signature
from fcaudit.client.values import Answer, Call, GateError, HeldCall, Policy, Question, Synced, Turn, TurnOptions, new_id
from fcaudit.handling import Refusal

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
