"""How a changed definition would have judged a tool's recent calls. It runs nothing, and writes nothing.

Both definitions judge each call afresh, so that a difference comes from the change alone. Keys, caps and
resolvers depend on the moment, and are left out.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fcaudit.admin import selection
from fcaudit.admin.selection import Selection
from fcaudit.audit.tombstones import ERASED
from fcaudit.checks import jsontext
from fcaudit.checks.arguments import check_arguments
from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.problems import Problem
from fcaudit.checks.redaction import MASK
from fcaudit.models import App, Call, Turn
from fcaudit.policy import ownership
from fcaudit.policy.resources import Named, named_by
from fcaudit.registry import catalog

_CALLS = 100
_LONGEST_ARGUMENTS = 65_536


@dataclass
class Verdict:
    reason: str | None = None
    problem: str = ""
    observe: bool = False
    named: Sequence[Named] = ()

    @property
    def status(self) -> str:
        if self.reason is None or self.observe:
            return "allowed"
        return "held" if self.reason == "approval_required" else "blocked"

    def stop(self, problems: Sequence[Problem]) -> "Verdict":
        self.reason, self.problem = problems[0].code, problems[0].sentence()
        return self


@dataclass(frozen=True)
class Preview:
    judged: int
    # Redacted whole, erased or too long.
    unreadable: int
    changed: list[tuple[Call, Verdict, Verdict]]


def of(app: App, before: ToolDefinition | None, after: ToolDefinition) -> Preview:
    ids = Selection([app], {"tool": [after.name]}).walk().ids(_CALLS)
    calls = list(selection.listed(_LONGEST_ARGUMENTS + 1).filter(pk__in=ids).order_by("-pk"))
    turns = Turn.objects.only("roles").in_bulk({call.turn_id for call in calls})
    judged = []
    for call in calls:
        text, turn = vars(call)["excerpt"], turns[call.turn_id]
        if len(text) <= _LONGEST_ARGUMENTS and (raw := jsontext.loads(text)) not in (MASK, ERASED):
            judged.append((call, _judge(before, raw, turn.roles), _judge(after, raw, turn.roles)))
    _check_ownership(app, judged)
    changed = [(call, old, new) for call, old, new in judged if (old.status, old.reason) != (new.status, new.reason)]
    return Preview(len(judged), len(calls) - len(judged), changed)


def _judge(tool: ToolDefinition | None, raw: Any, roles: list[str] | None) -> Verdict:
    if tool is None:
        return Verdict("unknown_tool")
    if not tool.enabled:
        return Verdict("tool_disabled")
    if tool.roles and set(tool.roles).isdisjoint(roles or ()):
        return Verdict("tool_not_allowed")
    checked = check_arguments(tool, raw)
    if checked.arguments is None:
        return Verdict().stop(checked.problems)
    verdict = Verdict(observe=tool.observe)
    # A mask says nothing of the value behind it.
    if problems := [problem for problem in checked.problems if problem.received != MASK]:
        return verdict.stop(problems)
    verdict.named = [one for one in named_by(tool, checked.arguments) if one.value != MASK]
    if tool.approval and tool.approval.applies(checked.arguments):
        verdict.reason = "approval_required"
    return verdict


def _check_ownership(app: App, judged: list[tuple[Call, Verdict, Verdict]]) -> None:
    resolved = catalog.of(app).resolvers
    by_actor: dict[str | None, list[Verdict]] = defaultdict(list)
    for call, *both in judged:
        by_actor[call.actor] += [verdict for verdict in both if verdict.named]
    for actor, verdicts in by_actor.items():
        named = [[one for one in verdict.named if one.type not in resolved] for verdict in verdicts]
        for verdict, problems in zip(verdicts, ownership.check(app, actor, named), strict=True):
            if problems:
                verdict.stop(problems)
