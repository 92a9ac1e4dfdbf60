"""For each reason: what happened, in a few words, and what a reviewer can do about it."""

from typing import NamedTuple


class Advice(NamedTuple):
    headline: str
    remedy: str


_BY_REASON = {
    "truncated": Advice("Response cut off", "Raise the model's output limit, or ask for smaller arguments."),
    "round_limit": Advice(
        "Too many rounds", "Look for a loop in the conversation. If the work is real, raise max_rounds."
    ),
    "repair_limit": Advice("Too many invalid tries", "Fix the block that came first, and end the loop on next: stop."),
    "unknown_tool": Advice(
        "Unknown tool name", "See Unknown names for what the model meant and where it got the name."
    ),
    "tool_disabled": Advice("Tool is switched off", "Stop offering the tool to the model, or switch it on."),
    "tool_not_allowed": Advice(
        "Tool not allowed here", "Offer the model only the tools that the turn and its roles allow."
    ),
    "invalid_json": Advice("Arguments are not JSON", "Use the provider's strict mode, or flatten JSON inside strings."),
    "bad_value": Advice("Unusable value", "Pass long numbers as strings, and look for where the odd text comes from."),
    "missing_field": Advice(
        "Required field missing", "Say in the description where to get the value, or make it optional."
    ),
    "wrong_type": Advice("Wrong type", "Give an example in the field's description, or turn on coerce."),
    "not_in_enum": Advice("Not among the choices", "Name the choices in the description, or add normalize for case."),
    "out_of_range": Advice("Value out of range", "State the limit in the description, and what to do beyond it."),
    "bad_format": Advice("Wrong format", "Show the format by example in the description, or add normalize."),
    "unexpected_field": Advice(
        "Undeclared field", "Declare the parameter if it is useful, or set extra_fields to drop."
    ),
    "schema_mismatch": Advice(
        "Does not fit the schema", "Simplify the schema's alternatives, or split the tool in two."
    ),
    "forbidden": Advice(
        "Someone else's resource", "Read the conversation for an injection, or else for a missing owner."
    ),
    "not_found": Advice("No such resource", "Give the model a way to look ids up, and check that owners are loaded."),
    "resolver_unavailable": Advice(
        "Ownership could not be checked", "Check that the resolver is up and answers in time."
    ),
    "duplicate": Advice("Already done", "Nothing ran twice. Make the tool's result say plainly that the work is done."),
    "key_conflict": Advice(
        "Same key, different request", "See whether the second request is real. If so, widen the key."
    ),
    "cap_exceeded": Advice("Over a cap", "Look for one request split into many, or raise the cap."),
    "rule_failed": Advice(
        "Breaks a rule", "State the rule in the tool's description, so that the model knows it first."
    ),
    "rule_error": Advice(
        "Rule could not be checked", "Read the error on a call's page. Guard a value that may be absent with has()."
    ),
    "facts_unavailable": Advice(
        "Facts not available", "Open a call to see which read failed, or have the model make that read first."
    ),
    "facts_changed": Advice(
        "Changed after it was agreed",
        "Let the model ask again. If it is common, keep fast-changing values out of the question.",
    ),
    "confirmation_required": Advice(
        "Needs the user's yes", "Have the app put questions to the user before you turn observe off."
    ),
    "user_declined": Advice("Declined by the user", "Read the conversation to see what the model misunderstood."),
    "approval_required": Advice("Needs approval", "Have someone ready to decide before you turn observe off."),
    "approval_denied": Advice("Declined by a person", "Put the rule that people apply into the tool's description."),
    "approval_expired": Advice(
        "Nobody decided in time", "Watch the approvals queue, see that the app shows questions, or lengthen expires_s."
    ),
    "business_refusal": Advice("Refused by the tool", "Put the rule behind the refusal into the tool's description."),
    "timeout": Advice("Tool timed out", "Speed the handler up, or raise timeout_s."),
    "tool_error": Advice("Tool failed", "Look for the call's id in the handler's log."),
    "worker_lost": Advice("Worker lost", "Look for restarts or lack of memory among the workers."),
    "expired": Advice("Never started", "Add workers, or check that the app collects the calls that it runs."),
    "earlier_call_failed": Advice("Skipped after a failure", "Fix the earlier call of the turn."),
}

FAULTS = {
    "model": "Change prompts and descriptions",
    "policy": "A rule of yours stopped it",
    "business": "The tool said no",
    "tool": "Fix the handler",
    "gate": "Check fcaudit and its resolvers",
}


def on(reason: str) -> Advice:
    return _BY_REASON.get(reason) or Advice(reason, "")
