"""Turns judged calls into rows: limits, claims and order, written in one commit."""

from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from fcaudit.audit.change import Change
from fcaudit.checks.jsontext import printable
from fcaudit.db import rows
from fcaudit.execution import endings, order
from fcaudit.execution.claiming import claim
from fcaudit.execution.endings import Columns
from fcaudit.gate.judging import Judged
from fcaudit.gate.limits import RunState, counted_as
from fcaudit.gate.request import TurnRequest
from fcaudit.models import Call, Status, Turn
from fcaudit.models.fields import ID_LENGTH, new_id
from fcaudit.policy.claims import Ledger
from fcaudit.policy.demands import Demand, demand
from fcaudit.policy.resources import apart
from fcaudit.registry.keys import Caller

_NO_MORE_TRIES = "No more tries are left for this request. Do not call a tool again."


@dataclass(frozen=True)
class _Placed:
    call: Call
    resources: frozenset[str] = frozenset()


class Admission:
    """One try at the commit. Another turn of the run, or another claim on a key, can make it start again."""

    def __init__(self, change: Change, caller: Caller, request: TurnRequest) -> None:
        self.change, self.caller, self.app = change, caller, caller.app
        self.body, self.proposal = body, proposal = request.body, request.proposal
        model = body.model or proposal.model
        self.labels = {
            "app_id": self.app.pk,
            "created_at": change.now,
            "actor": body.actor,
            "conversation": body.conversation,
            "run": body.run,
            "mode": body.mode,
            "model": printable(model, ID_LENGTH) if model else None,
        }
        self.turn_id = new_id(change.now)
        # The mode is left out, so that a check reads the claims of the executed run.
        self.claim_run = self.app.digest("claims", body.conversation, body.run or [uuid4().hex], body.actor)
        self.placed: list[_Placed] = []

    def admit(self, judged: list[Judged], **turn_columns: Any) -> tuple[Turn, list[Call]]:
        run_key, ordinal, run = self._run_so_far()
        blocks = self._blocks(judged, run)
        demands = {
            position: demand(self.app, one.tool, self.body.actor, one.arguments, self.claim_run)
            for position, one in enumerate(judged)
            if one.tool and not blocks[position]
        }
        run.keyless = run.keyless or any(wanted.keyless for wanted in demands.values())
        ledger = Ledger(self.change, list(demands.values()), claiming=self.body.mode == "execute")
        for position, one in enumerate(judged):
            call = rows.new(Call, id=new_id(self.change.now, position), turn_id=self.turn_id, position=position)
            call.__dict__.update(self.labels | one.record)
            if block := blocks[position]:
                call.__dict__.update(block, ended_at=self.change.now)
                self.placed.append(_Placed(call))
            else:
                self._place(call, one, demands[position], ledger, run.keyless)

        turn = self._turn(run_key=run_key, ordinal=ordinal, run=run, **turn_columns)
        self.change.add_turn(turn)
        for placed in self.placed:
            self.change.add_call(placed.call)
        return turn, [placed.call for placed in self.placed]

    def _run_so_far(self) -> tuple[str | None, int, RunState]:
        body = self.body
        if body.run is None:
            return None, 1, RunState()
        # A key that is bound to an actor has runs of its own, so it can neither stop nor probe anyone else's.
        run_key = self.app.digest(
            "run", body.mode, self.caller.actor, self.caller.run_space, body.conversation, body.run
        )
        if self.change.contended:
            self.change.lock(run_key)
        for last in rows.select(Turn, "run_key = %s ORDER BY ordinal DESC LIMIT 1", run_key):
            return run_key, last.ordinal + 1, RunState(**last.run_state)
        return run_key, 1, RunState()

    def _blocks(self, judged: list[Judged], run: RunState) -> list[Columns | None]:
        """Each call's block from stages 1 to 5."""
        limit = run.enter(self.app, self.proposal)
        if self.proposal.truncated:
            block = endings.blocked(self.change.now, "truncated")
            return [_final(block) if limit else block for _ in judged]
        if limit:
            block = endings.blocked(self.change.now, limit, hint="Do not call a tool again.")
            return [one.block if one.tool and one.tool.fallback else block for one in judged]
        spent = run.count_repairs(self.app, judged)
        return [_final(one.block) if one.block and counted_as(one) in spent else one.block for one in judged]

    def _place(self, call: Call, one: Judged, wanted: Demand, ledger: Ledger, keyless_run: bool) -> None:
        """Stages 6 and 7, and the call's place in the turn's order."""
        assert one.tool is not None
        now, sequential = self.change.now, self.body.sequential
        earlier = [placed.call for placed in self.placed if sequential or _depends(call, wanted, placed)]
        call.sequential = sequential
        call.waits_for = [other.position for other in earlier if not other.ended]
        if keyless_run and call.is_write:
            call.keyless_run = self.claim_run
            call.footprint = {"fingerprint": wanted.fingerprint, "resources": sorted(wanted.resources)}

        if sequential and any(other.ended and other.status not in order.SUCCESSES for other in earlier):
            columns = endings.skipped(now)
        elif ledger.must_wait(wanted):
            ledger.expect(wanted)
            pending = {"status": Status.QUEUED, "claim_pending": True}
            columns = endings.ended(now, Status.ALLOWED) if call.mode == "check" else pending
        else:
            columns = claim(ledger, call, one.tool, one.arguments, wanted, now)
        call.__dict__.update(columns)

        if not call.ended:
            call.recheck = call.recheck or bool(call.waits_for)
            for position in call.waits_for:
                self.placed[position].call.awaited = True
            if call.status == Status.QUEUED and not call.waits_for and not call.duplicate_of_id:
                call.due_at = now
        self.placed.append(_Placed(call, wanted.resources))

    def _turn(self, run: RunState, **columns: Any) -> Turn:
        body, finish_reason = self.body, self.proposal.finish_reason
        return rows.new(
            Turn,
            id=self.turn_id,
            by=self.caller.by,
            dialect=body.dialect,
            roles=body.roles,
            allowed_tools=body.allowed_tools,
            metadata=body.metadata,
            finish_reason=finish_reason and printable(finish_reason, 100),
            conclusion=run.conclusion(self.proposal),
            run_state=vars(run),
            **self.labels,
            **columns,
        )


def _depends(call: Call, wanted: Demand, earlier: _Placed) -> bool:
    return (call.is_write or earlier.call.is_write) and not apart(wanted.resources, earlier.resources)


def _final(block: Columns) -> Columns:
    """The same block, telling the model not to try again."""
    error = block["told"]["error"]
    return {
        **block,
        "told": {"error": {**error, "message": f"{error['message']} {_NO_MORE_TRIES}", "retryable": False}},
    }
