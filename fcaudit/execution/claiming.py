"""Stages 6 and 7 for one call, at the gate or when its turn comes."""

from datetime import datetime, timedelta
from typing import Any

from fcaudit.checks.definition import ToolDefinition
from fcaudit.execution import endings
from fcaudit.execution.endings import Columns
from fcaudit.models import Call, Status
from fcaudit.policy.claims import Ledger, key_conflict
from fcaudit.policy.demands import Demand


def claim(
    ledger: Ledger, call: Call, tool: ToolDefinition, arguments: dict[str, Any], demand: Demand, now: datetime
) -> Columns:
    """The call's next state. If that is `queued`, the caller decides when it may start."""
    obstacle = ledger.obstacle(demand)
    first = obstacle.first if obstacle else None
    # A check cannot wait for the first call. Nor may a call wait for a later one, which might be waiting for it.
    unanswerable = call.mode == "check" or (call.claim_pending and first is not None and first.id > call.id)
    if first and unanswerable and first.status != Status.SUCCEEDED:
        obstacle, first = key_conflict(demand), None
    if obstacle and not tool.observe:
        if first is None:
            return endings.blocked(now, obstacle.reason, tool.redact.problems(obstacle.problems, arguments))
        ledger.await_end(first)
        at_once = first.ended and not (call.sequential and call.waits_for)
        return {"duplicate_of_id": first.id, **(endings.like(now, first) if at_once else {"status": Status.QUEUED})}

    ledger.take(demand, call)
    ledger.expect(demand)
    approval = tool.approval if tool.approval and tool.approval.applies(arguments) else None
    columns: Columns = {"status": Status.QUEUED, "needs_approval": approval is not None}
    if tool.observe and not call.would_block:
        if obstacle:
            problems = endings.blocked(now, obstacle.reason, tool.redact.problems(obstacle.problems, arguments))
            columns |= {"would_block": obstacle.reason, "problems": problems["problems"]}
        elif approval:
            columns["would_block"] = "approval_required"
    if call.mode == "check":
        return columns | endings.ended(now, Status.ALLOWED)
    if approval and not tool.observe:
        columns |= {"status": Status.HELD, "recheck": True, "due_at": now + timedelta(seconds=approval.expires_s)}
    return columns
