"""Stages 2 to 5, which do not depend on other turns: the tool, the arguments and ownership."""

from dataclasses import dataclass, field
from typing import Any

from django.utils import timezone
from django.utils.functional import cached_property

from fcaudit import vault
from fcaudit.checks import names
from fcaudit.checks.arguments import check_arguments
from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.jsontext import dumps, printable
from fcaudit.checks.problems import Problem
from fcaudit.dialects import ProposedCall
from fcaudit.execution import endings
from fcaudit.execution.endings import Columns
from fcaudit.gate.request import TurnRequest
from fcaudit.models import App
from fcaudit.models.fields import ID_LENGTH, to_json
from fcaudit.policy import ownership
from fcaudit.policy.resources import named_by
from fcaudit.registry import catalog

_MOST_TOOLS_LISTED = 30


@dataclass
class Judged:
    """One call so far. `record` holds its columns; `block` holds those that end it, if a stage stopped it."""

    record: Columns
    tool: ToolDefinition | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    block: Columns | None = None
    # It failed at stages 2 to 4, so the run's repair limit counts it.
    malformed: bool = False

    def stop(self, block: Columns) -> None:
        """For stages 4 and 5, which a tool under `observe` only notes."""
        if self.tool is None or not self.tool.observe:
            self.block = block
        elif "would_block" not in self.record:
            self.record |= {"would_block": block["reason"], "problems": block["problems"]}


def judge(app: App, request: TurnRequest) -> list[Judged]:
    judged = list(map(_Judge(app, request).call, request.proposal.calls))
    if request.proposal.truncated:
        return judged
    naming = [(one, one.tool) for one in judged if one.tool and one.tool.resources and not one.block]
    found = ownership.check(app, request.body.actor, [named_by(tool, one.arguments) for one, tool in naming])
    for (one, tool), problems in zip(naming, found, strict=True):
        if problems:
            one.stop(endings.not_owned(timezone.now(), tool, tool.redact.problems(problems, one.arguments)))
    return judged


class _Judge:
    def __init__(self, app: App, request: TurnRequest) -> None:
        self.app = app
        self.catalog = catalog.of(app)
        self.roles = frozenset(request.body.roles or ())
        self.allowed = None if request.body.allowed_tools is None else frozenset(request.body.allowed_tools)
        self.now = timezone.now()

    @cached_property
    def permitted(self) -> list[str]:
        return self.catalog.permitted(self.roles, self.allowed)

    def call(self, proposed: ProposedCall) -> Judged:
        name = printable(proposed.name, ID_LENGTH)
        record = {"tool": name, "raw_name": None if name == proposed.name else dumps(proposed.name)}
        judged = Judged({**record, "wire": proposed.wire})
        entry = self.catalog.entries.get(proposed.name) if proposed.is_function else None
        if entry is None:
            self._unknown(judged, proposed)
        else:
            tool = judged.tool = catalog.definition(self.app, entry.version_id)
            judged.record |= {
                "tool_version_id": entry.version_id,
                "is_write": tool.is_write,
                "handler_type": tool.handler.type,
                "raw_arguments": dumps(tool.redact.raw(proposed.arguments)),
            }
            if not entry.enabled:
                judged.block = endings.blocked(self.now, "tool_disabled")
            elif not entry.open_to(self.roles) or (self.allowed is not None and name not in self.allowed):
                judged.block = endings.blocked(self.now, "tool_not_allowed")
            else:
                self._check_arguments(judged, tool, proposed.arguments)
        judged.malformed = judged.block is not None
        return judged

    def _unknown(self, judged: Judged, proposed: ProposedCall) -> None:
        suggestion = names.suggest(proposed.name, self.permitted) if proposed.is_function else None
        if suggestion:
            hint = f"Did you mean {suggestion}?"
        elif 0 < len(self.permitted) <= _MOST_TOOLS_LISTED:
            hint = f"The tools are: {', '.join(self.permitted)}."
        else:
            hint = ""
        redaction = self.catalog.any_redaction
        if (name := redaction.name(proposed.name, proposed.arguments)) != proposed.name:
            shown = printable(name, ID_LENGTH)
            judged.record |= {"tool": shown, "raw_name": None, "wire": {**proposed.wire, "name": shown}}
        problem = Problem("unknown_tool", "name", "the exact name of a function that was offered", name)
        judged.block = endings.blocked(self.now, "unknown_tool", [problem], hint)
        raw = dumps(redaction.raw(proposed.arguments))
        judged.record |= {"raw_arguments": raw, "suggestion": suggestion}

    def _check_arguments(self, judged: Judged, tool: ToolDefinition, raw: Any) -> None:
        checked = check_arguments(tool, raw)
        true, redact = checked.arguments, tool.redact
        judged.record |= {
            "fixups": [fixup.as_json() for fixup in redact.fixups(checked.fixups, true)],
            "undeclared": [printable(redact.text(name, true), ID_LENGTH) for name in checked.undeclared],
        }
        block = checked.reason and endings.blocked(self.now, checked.reason, redact.problems(checked.problems, true))
        if true is None:
            judged.block = block or endings.blocked(self.now, "bad_value")
            return
        judged.arguments = true
        judged.record["arguments"] = redact.arguments(true)
        if redact.argument_rules:
            judged.record["encrypted_arguments"] = vault.encrypt(to_json(true))
        if block:
            judged.stop(block)
