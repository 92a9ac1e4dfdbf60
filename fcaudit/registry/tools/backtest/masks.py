"""Tells whether a verdict would rest on a value that the record has only as a mask."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fcaudit.core import candidates
from fcaudit.core.candidates import Candidate
from fcaudit.core.checks import REASONS
from fcaudit.core.facts import Facts
from fcaudit.core.rule_variables import RuleVariables
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.jsontext import dumps
from fcaudit.policy.paths import Path
from fcaudit.policy.redaction import MASK
from fcaudit.policy.schema import declared
from fcaudit.registry.tools.backtest.judge import Gap
from fcaudit.registry.tools.backtest.recorded import RecordedCall
from fcaudit.review.calls.recorded_inputs import reads_a_mask

_SCHEMA_STAGE = 4


def with_schema_as_recorded(candidate: Candidate, call: RecordedCall) -> Candidate:
    """A mask fits no pattern and is no number. So for a masked argument, what the schema found at the time stands."""
    if candidate.tool is None or candidate.checked.arguments is None:
        return candidate
    then = [one for one in call.was.problems if one.code in REASONS and REASONS[one.code].stage == _SCHEMA_STAGE]
    problems = (
        *(one for one in candidate.checked.problems if not _has_mask(one.received) or one.code == "unexpected_field"),
        *(one for one in then if _has_mask(one.received) and one.code != "unexpected_field"),
    )
    codes = [one.code for one in problems]
    reason = call.was.reason if call.was.reason in codes else next(iter(codes), None)
    checked = replace(candidate.checked, problems=problems, reason=reason)
    return candidates.with_tool(candidate.turn_context, candidate.proposed, candidate.tool, checked)


def hide_a_verdict(candidate: Candidate, call: RecordedCall) -> bool:
    """Whether a check other than the rules reads a masked argument."""
    tool, arguments = candidate.tool, candidate.checked.arguments
    assert tool
    if arguments is None:
        return True
    masked = {name for name, value in arguments.items() if _has_mask(value)}
    if call.version is None or any(_schema_of(tool, name) != _schema_of(call.version, name) for name in masked):
        return True
    if candidate.checked.reason and not tool.observe:
        return False
    if tool.approval and masked & set(declared.mentioned(tool.approval.when.root.possible)):
        return True
    return any(_leads_to_mask(path, arguments) for path in _paths(tool))


def gap_in_rules(candidate: Candidate, variables: RuleVariables, known: Facts) -> Gap | None:
    """Masks in `calls` are no gap, as the gate's own rules see them too."""
    assert candidate.tool
    rulebook = candidate.tool.rulebook
    seen = {"args": candidate.arguments, "facts": known.masked, "context": candidate.turn_context.context}
    conditions = [*(rule.require for rule in rulebook.rules), *rulebook.amounts.values()]
    return "masked" if _has_mask(seen) and reads_a_mask(conditions, seen) else None


def _has_mask(value: Any) -> bool:
    return isinstance(value, str | dict | list) and MASK in dumps(value)


def _schema_of(tool: ToolDefinition, argument: str) -> Any:
    schema = tool.parameters.get("properties", {}).get(argument)
    return {key: value for key, value in schema.items() if key != "description"} if isinstance(schema, dict) else schema


def _paths(tool: ToolDefinition) -> Iterator[Path]:
    yield from (rule.path for rule in tool.resources)
    yield from tool.key
    yield from (path for cap in tool.caps for path in (cap.sum, *cap.per) if isinstance(path, Path))


def _leads_to_mask(path: Path, arguments: dict[str, Any]) -> bool:
    """`$.card.id` does if that is masked, and also if all of `$.card` is."""
    starts = (Path(path.text, path.steps[:length]) for length in range(1, len(path.steps)))
    return any(_has_mask(value) for _, value in path.find(arguments)) or any(
        value == MASK for start in starts for _, value in start.find(arguments)
    )
