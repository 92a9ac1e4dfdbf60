"""Stage 6: keys and caps are claimed together, and released only when a write is known to have had no effect."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

from fcaudit.audit.change import Change, commit
from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.problems import Problem
from fcaudit.db import rows, sql
from fcaudit.errors import Conflict
from fcaudit.models import Call, Claim, Spend, Status
from fcaudit.policy import caps
from fcaudit.policy.demands import Demand
from fcaudit.policy.resources import apart


@dataclass(frozen=True)
class Obstacle:
    reason: str
    problems: Sequence[Problem] = ()
    # The call that this one repeats.
    first: Call | None = None


def key_conflict(demand: Demand) -> Obstacle:
    """It says nothing of the holder, who may be another actor."""
    expected = "a value that no earlier request has used"
    values = demand.key_values or (("$", None),)
    return Obstacle("key_conflict", [Problem("key_conflict", path, expected, value) for path, value in values])


class Ledger:
    """The claims and spending that some demands touch, read once and kept current as they are granted.

    Keys need no lock: if another transaction takes one first, the primary key fails this one, which starts again.
    """

    def __init__(self, change: Change, demands: Sequence[Demand], *, claiming: bool = True) -> None:
        self._change = change
        self._claiming = claiming
        self._holders: dict[str, tuple[Claim, Call]] = {}
        self._new: set[UUID] = set()
        self._lapsed: set[str] = set()
        # Keyless claims that a call ahead in this turn will end, if it succeeds.
        self._may_end: set[str] = set()
        self._taken: dict[str, Decimal] = defaultdict(Decimal)

        windows: dict[float | None, set[str]] = defaultdict(set)
        for charge in (charge for demand in demands for charge in demand.charges):
            windows[charge.cap.window_s].add(charge.bucket)
        if windows and claiming:
            change.lock(*(bucket for buckets in windows.values() for bucket in buckets))
        self._spent = {window: caps.spent(buckets, window, change.now) for window, buckets in windows.items()}
        self._read_claims({demand.digest for demand in demands if demand.digest})

    def _read_claims(self, digests: set[str]) -> None:
        if not digests:
            return
        named, parameter = sql.among("digest", digests)
        for claim, holder in rows.select_pairs(Claim, Call, f"fcaudit_call.id = call_id WHERE {named}", parameter):
            if holder.status == Status.SUCCEEDED and claim.expires_at and claim.expires_at <= self._change.now:
                self._lapsed.add(claim.digest)
            else:
                self._holders[claim.digest] = (claim, holder)

    def must_wait(self, demand: Demand) -> bool:
        """Whether it is a repeat depends on how an earlier call of the turn ends, as in lock, unlock, lock."""
        return demand.digest in self._may_end

    def obstacle(self, demand: Demand) -> Obstacle | None:
        if demand.digest in self._holders:
            claim, holder = self._holders[demand.digest]
            return (
                Obstacle("duplicate", first=holder) if claim.fingerprint == demand.fingerprint else key_conflict(demand)
            )
        problems = demand.uncountable + [charge.excess() for charge in demand.charges if self._overdrawn(charge)]
        return Obstacle("cap_exceeded", problems) if problems else None

    def _overdrawn(self, charge: caps.Charge) -> bool:
        before = caps.EXACT.add(self._spent[charge.cap.window_s][charge.bucket], self._taken[charge.bucket])
        return caps.EXACT.add(before, charge.amount) > charge.cap.max

    def expect(self, demand: Demand) -> None:
        """Note a write that is going to run."""
        for digest, (claim, _) in self._holders.items() if demand.digest else ():
            different = claim.fingerprint != demand.fingerprint
            if claim.keyless_run and different and not apart(claim.resources, demand.resources):
                self._may_end.add(digest)

    def await_end(self, first: Call) -> None:
        """Have the first call look for its repeats when it ends. No other call needs that query."""
        if first.id in self._new:
            first.awaited = True
        elif not first.ended and not first.awaited:
            self._change.update_call(first, "repeated", awaited=True)

    def take(self, demand: Demand, call: Call) -> None:
        """Under `observe` the key may be another call's, and then only the caps are charged."""
        if not self._claiming:
            return
        if demand.digest and demand.digest not in self._holders:
            self._take_key(demand, call)
        for bucket, amount in {charge.bucket: charge.amount for charge in demand.charges}.items():
            self._taken[bucket] = caps.EXACT.add(self._taken[bucket], amount)
            self._change.insert(rows.new(Spend, bucket=bucket, call_id=call.id, amount=str(amount)))

    def _take_key(self, demand: Demand, call: Call) -> None:
        change = self._change
        if demand.digest in self._lapsed:
            change.begin()
            sql.run("DELETE FROM fcaudit_claim WHERE digest = %s AND expires_at <= %s", [demand.digest, change.now])
        keyless = {"keyless_run": call.keyless_run, "resources": sorted(demand.resources)} if demand.keyless else {}
        claim = rows.new(
            Claim,
            digest=demand.digest,
            app_id=call.app_id,
            call_id=call.id,
            fingerprint=demand.fingerprint,
            scope=demand.scope,
            created_at=change.now,
            **keyless,
        )
        change.insert(claim)
        self._new.add(call.id)
        self._holders[demand.digest] = (claim, call)


def give_back(change: Change, call: Call, tool: ToolDefinition) -> None:
    if tool.is_write:
        change.execute("DELETE FROM fcaudit_claim WHERE call_id = %s", call.id)
    if tool.caps:
        change.execute("DELETE FROM fcaudit_spend WHERE call_id = %s", call.id)


def confirm(change: Change, call: Call, tool: ToolDefinition) -> None:
    """The call succeeded: start its key's and caps' clocks, and end the keyless claims that it outdates."""
    if tool.caps:
        change.execute("UPDATE fcaudit_spend SET succeeded_at = %s WHERE call_id = %s", change.now, call.id)
    if tool.is_write and tool.key_ttl_s:
        expiry = change.now + timedelta(seconds=tool.key_ttl_s)
        change.execute("UPDATE fcaudit_claim SET expires_at = %s WHERE call_id = %s", expiry, call.id)
    if tool.is_write and call.keyless_run:
        _end_earlier_claims(change, call)


def _end_earlier_claims(change: Change, call: Call) -> None:
    # An ended claim still holds until its own call has succeeded, so this cannot free a write that is in doubt.
    ended = [
        claim.digest
        for claim in rows.select(Claim, "keyless_run = %s AND call_id < %s", call.keyless_run, call.id)
        if claim.fingerprint != call.footprint["fingerprint"]
        and not apart(claim.resources, call.footprint["resources"])
        and not (claim.expires_at and claim.expires_at <= change.now)
    ]
    if ended:
        named, parameter = sql.among("digest", ended)
        statement = f"UPDATE fcaudit_claim SET expires_at = %s WHERE {named} AND call_id < %s"
        change.execute(statement, change.now, parameter, call.id)


def release(claim: Claim, *, by: str) -> None:
    """A person frees a key, so that the same write may run again."""

    def work(change: Change) -> None:
        join = "fcaudit_call.id = call_id WHERE digest = %s AND call_id = %s"
        for _, call in rows.select_pairs(Claim, Call, join, claim.digest, claim.call_id):
            if not call.ended:
                raise Conflict("The call that holds this key has not ended.")
            change.execute("DELETE FROM fcaudit_claim WHERE digest = %s AND call_id = %s", claim.digest, call.id)
            change.update_call(call, "key_released", {"scope": claim.scope})

    commit(by, work)
