"""What a call's state means, in a sentence for its page. The remedies are the same as on the other pages."""

from typing import NamedTuple

from fcaudit.review import advice


class Advice(NamedTuple):
    meaning: str
    remedy: str


_MEANINGS = {
    "truncated": "The model's response was cut off.",
    "round_limit": "The run used all its rounds of calls.",
    "repair_limit": "The model had used up its tries.",
    "unknown_tool": "The model called a tool that does not exist.",
    "tool_disabled": "The tool is switched off.",
    "tool_not_allowed": "The tool was not offered on this turn, or needs a role that the user lacks.",
    "invalid_json": "The arguments were not a JSON object.",
    "bad_value": "The arguments held a value that cannot be passed on safely.",
    "missing_field": "A required argument was left out.",
    "wrong_type": "An argument had the wrong type.",
    "not_in_enum": "An argument was not one of the allowed values.",
    "out_of_range": "An argument was too large, small, long or short.",
    "bad_format": "An argument was not in the required format.",
    "unexpected_field": "The model sent an argument that the tool does not declare.",
    "schema_mismatch": "The arguments broke a rule of the schema.",
    "forbidden": "The call named something that belongs to another user.",
    "not_found": "The call named something that nobody owns.",
    "resolver_unavailable": "The ownership resolver gave no answer.",
    "duplicate": "This write was already done, so the model got the first result.",
    "key_conflict": "A different write already holds the same business key.",
    "cap_exceeded": "The call would have passed a cap.",
    "rule_failed": "The call broke a business rule.",
    "rule_error": "A business rule gave an error, or no boolean.",
    "facts_unavailable": "A fact that the rules need could not be read.",
    "facts_changed": "The facts changed between the yes and the start of the call.",
    "confirmation_required": "The call needs the user's confirmation.",
    "user_declined": "The user said no.",
    "approval_required": "The call needs a person's approval.",
    "approval_denied": "A person declined the call.",
    "approval_expired": "Nobody decided in time.",
    "business_refusal": "The tool itself said no, and changed nothing.",
    "timeout": "The tool did not answer in time.",
    "tool_error": "The tool broke.",
    "worker_lost": "The worker stopped while it ran the call.",
    "expired": "No worker started the call in time.",
    "earlier_call_failed": "An earlier call of a sequential turn did not succeed.",
}

ADVICE = {reason: Advice(meaning, advice.on(reason).remedy) for reason, meaning in _MEANINGS.items()}

# For calls that have no reason, and for the one status that matters more than its reason.
BY_STATUS = {
    "succeeded": Advice("The call passed the gate and ran.", ""),
    "allowed": Advice("The call passed every check. It was sent in check mode, so it did not run.", ""),
    "held": Advice("The call is waiting for a person's decision.", "It runs as soon as it is approved."),
    "queued": Advice("The call is waiting for its turn to start.", ""),
    "running": Advice("The call is running.", ""),
    "unknown": Advice(
        "This write may or may not have happened.",
        "Look it up by the call's id in the system behind the tool, then record what you found.",
    ),
}

AWAITS_USER = Advice("The call is waiting for the user's answer.", "Only the user can give it, through the app.")

FIXUPS = {
    "empty_arguments": "empty arguments were read as {}",
    "decoded_twice": "twice-encoded JSON was decoded",
    "fence_removed": "a Markdown fence was removed",
    "whole_number": "a whole number lost its decimals",
    "null_dropped": "a null was dropped",
    "empty_dropped": "an empty string was dropped",
    "coerced": "it was read as the declared type",
    "normalized": "it was normalized",
    "field_dropped": "an undeclared field was dropped",
}


def on(status: str, reason: str | None) -> Advice | None:
    return BY_STATUS.get(status) or ADVICE.get(reason or "")
