"""Works out what accepting or observing a suggestion would make of a tool's definition. It does no I/O."""

import re
from typing import Literal

from fcaudit.core.definitions import fields_of, with_defaults
from fcaudit.review.guards.coverage import guards_of
from fcaudit.review.suggestions.values import Json, applied

Standing = Literal["open", "accepted", "observed", "outdated"]

# These decide which values a call's arguments have, and so what all the evidence was about.
_SHAPE_THE_ARGUMENTS = ("parameters", "declared_parameters", "normalize", "coerce", "extra_fields")
# These stop no call, so there is nothing to observe.
_STOP_NOTHING = {"grants", "redact", "succeeded_when", "refused_when"}
_ARGUMENT = re.compile(r"\$\.([A-Za-z_]\w{0,40})", re.ASCII)


def standing(change: Json, drafted_for: Json, present: Json) -> Standing:
    """It is read from the tool itself, so it is right whoever edits the tool, and however."""
    if has(present, change):
        return "observed" if present["observe"] and can_stop_calls(change) else "accepted"
    if is_outdated(change, drafted_for, present):
        return "outdated"
    return "observed" if is_watched_by_rules(change, present) else "open"


def is_outdated(change: Json, drafted_for: Json, present: Json) -> bool:
    """A new description does not matter, and nor does accepting the tool's other suggestions."""
    wanted = _in_full(change)
    # A business key is one value: adding `amount` to someone's new `[order_id]` would allow a second refund.
    replaced = [name for name, value in wanted.items() if name == "key" or not isinstance(value, list)]
    return (
        any(present[name] != drafted_for[name] for name in _SHAPE_THE_ARGUMENTS)
        or any(present[name] not in (drafted_for[name], wanted[name]) for name in replaced)
        or ("key" in change and present["effect"] == "read")
    )


def can_stop_calls(change: Json) -> bool:
    lets_repeats_run = change.get("effect") == "read" or change.get("repeatable")
    return not (lets_repeats_run or change.keys() <= _STOP_NOTHING)


def is_watched_by_rules(change: Json, present: Json) -> bool:
    rules = _observing_rules(change)
    return bool(rules) and all(rule in present["rules"] for rule in rules)


def accepted(change: Json, present: Json) -> Json:
    """The change takes the place of the rules that observed it."""
    observing = _observing_rules(change)
    others = [rule for rule in present["rules"] if rule not in observing]
    return applied(present | {"rules": others}, [_in_full(change)])


def observed(change: Json, present: Json) -> Json | None:
    """The definition under which the change only records what it would stop, or None if there is none.

    The tool's own `observe` lets through all that its other checks stop, so it is set only where there is no guard.
    """
    if rules := _observing_rules(change):
        return applied(present, [{"rules": rules}])
    if starts_observing_the_tool(change, present) or (present["observe"] and can_stop_calls(change)):
        return accepted(change, present) | {"observe": True}
    return None


def starts_observing_the_tool(change: Json, present: Json) -> bool:
    """Whether observing the change sets the tool's own `observe`. No rule can stand in for these two."""
    needs_the_tool = not change.keys().isdisjoint({"resources", "key"}) and not _observing_rules(change)
    return needs_the_tool and not present["observe"] and not has_a_guard(present)


def has_a_guard(present: Json) -> bool:
    """One that `observe` would switch off. Values are masked under it too."""
    return any(state == "enforced" for guard, state in guards_of(present).items() if guard != "redaction")


def _observing_rules(change: Json) -> list[Json]:
    """Rules with `observe` that find the calls which the change would stop. Empty if rules cannot say that."""
    if not change.keys() <= {"rules", "resources"}:
        return []
    rules = [*change.get("rules", ()), *map(_rule_for_the_actor, change.get("resources", ()))]
    if None in rules:
        return []
    return _in_full({"rules": [rule | {"observe": True} for rule in rules if rule]})["rules"]


def _rule_for_the_actor(resource: Json) -> Json | None:
    """A rule can compare an argument with the actor, but cannot read the ownership records."""
    if resource["type"] != "actor" or not (argument := _ARGUMENT.fullmatch(resource["path"])):
        return None
    value = f"args.{argument[1]}"
    return {
        "name": f"{argument[1]}_is_the_actor",
        "require": f"!has({value}) || {value} == null || string({value}) == actor",
        "message": f"{argument[1]} must be the user's own id.",
    }


def has(definition: Json, change: Json) -> bool:
    """Whether the change is already part of the definition."""
    wanted = _in_full(change)
    if "key" in wanted and wanted["key"] != definition["key"]:
        return False
    return with_defaults(applied(definition, [wanted])) == definition


def _in_full(change: Json) -> Json:
    """With the defaults that a stored version spells out, such as a rule's `otherwise`."""
    return fields_of("tool", change).model_dump(include=set(change), warnings=False)
