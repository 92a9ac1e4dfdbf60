"""How a changed definition would have judged a tool's recent calls. It runs nothing, and writes nothing.

Both definitions judge each call afresh, by the gate's own checks, so that a difference comes from the change alone.
Keys, caps and resolvers depend on the moment, and are left out.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fcaudit.admin import selection
from fcaudit.admin.selection import Selection
from fcaudit.audit.tombstones import ERASED
from fcaudit.checks import jsontext
from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.redaction import MASK
from fcaudit.core import candidates, checks
from fcaudit.core.apps import AppSetup, Catalog, RegisteredTool
from fcaudit.core.calls import Origin
from fcaudit.core.candidates import Candidate, Circumstances, Placement
from fcaudit.core.claims import ClaimRequest
from fcaudit.core.snapshot import Snapshot, Steps
from fcaudit.core.verdicts import Block, Hold
from fcaudit.dialects import ProposedCall
from fcaudit.dispatch import operations
from fcaudit.models import App, Call, Turn
from fcaudit.registry import catalog

_CALLS = 100
_LONGEST_ARGUMENTS = 65_536


@dataclass(frozen=True)
class Verdict:
    status: str
    # For an allowed call, what `observe` let pass.
    reason: str | None = None
    problem: str = ""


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
    setups = [_with_only(catalog.of(app), tool) for tool in (before, after)]
    readable, to_judge = [], []
    for call in calls:
        text = vars(call)["excerpt"]
        if len(text) <= _LONGEST_ARGUMENTS and (raw := jsontext.loads(text)) not in (MASK, ERASED):
            readable.append(call)
            to_judge += [_candidate(setup, call, raw, turns[call.turn_id].roles or ()) for setup in setups]
    verdicts = operations.perform_now(app.pk, partial(_judge, to_judge))
    pairs = zip(readable, verdicts[::2], verdicts[1::2], strict=True)
    changed = [(call, old, new) for call, old, new in pairs if (old.status, old.reason) != (new.status, new.reason)]
    return Preview(len(readable), len(calls) - len(readable), changed)


def _with_only(app: AppSetup, tool: ToolDefinition | None) -> AppSetup:
    tools = {tool.name: RegisteredTool(tool.name, 0, tool.document)} if tool else {}
    return replace(app, catalog=Catalog(tools, resolvers=app.catalog.resolvers))


def _candidate(app: AppSetup, call: Call, raw: Any, roles: Collection[str]) -> Candidate:
    origin = Origin(app_id=app.id, created_at=call.created_at, actor=call.actor, mode="check")
    circumstances = Circumstances(app=app, origin=origin, turn_id=call.turn_id, roles=roles)
    proposed = ProposedCall(call.tool, raw, {})
    candidate = candidates.read(circumstances, proposed)
    # A mask says nothing of the value behind it.
    problems = tuple(problem for problem in candidate.checked.problems if problem.received != MASK)
    checked = replace(candidate.checked, problems=problems, reason=problems[0].code if problems else None)
    if candidate.tool:
        candidate = candidates.with_tool(circumstances, candidate.proposed, candidate.tool, checked)
    known = tuple(one for one in candidate.resources if one.value != MASK and one.type not in app.catalog.resolvers)
    return replace(candidate, resources=known, claim=ClaimRequest())


def _judge(to_judge: list[Candidate], snapshot: Snapshot) -> Steps[list[Verdict]]:
    due = checks.AT[checks.Moment.ADMISSION]
    yield [need for candidate in to_judge for need in checks.needs(due, candidate, snapshot)]
    return [_shown(checks.judge(due, candidate, Placement(), snapshot)) for candidate in to_judge]


def _shown(judgement: checks.Judgement) -> Verdict:
    match judgement.verdict:
        case Block(reason, problems):
            return Verdict("blocked", reason, problems[0].sentence() if problems else "")
        case Hold():
            return Verdict("held", "approval_required")
    return Verdict("allowed", judgement.observed.reason if judgement.observed else None)
