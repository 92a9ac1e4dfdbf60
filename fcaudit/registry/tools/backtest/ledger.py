"""The business keys, caps and grants that a series of calls has taken, by those calls' own clock.

They are kept in a temporary file, so memory stays level, and live calls neither block the series nor are blocked by it.
"""

import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from math import inf, nextafter
from typing import Any
from uuid import UUID

from fcaudit.core import amounts, claims, needs
from fcaudit.core.calls import Call, Ended, EndStatus, Origin, Proposed
from fcaudit.core.candidates import Candidate, InLog
from fcaudit.core.checks.repeats import is_same_user
from fcaudit.core.claims import EXACT, ClaimRequest, WriteKey
from fcaudit.core.rule_results import RuleResults

_TABLES = """
    CREATE TABLE holder (
        id TEXT PRIMARY KEY, turn TEXT, actor TEXT, conversation TEXT, run TEXT, status TEXT) WITHOUT ROWID;
    CREATE TABLE claim (digest TEXT PRIMARY KEY, fingerprint TEXT, holder TEXT, until REAL) WITHOUT ROWID;
    CREATE TABLE doubt (fingerprint TEXT, holder TEXT, PRIMARY KEY (fingerprint, holder)) WITHOUT ROWID;
    CREATE TABLE charge (bucket TEXT, at REAL, running_total TEXT);
    CREATE INDEX charge_by_time ON charge (bucket, at);
    CREATE TABLE passing_charge (bucket TEXT, at REAL, until REAL, amount TEXT);
    CREATE INDEX passing_charge_by_end ON passing_charge (bucket, until);
    CREATE TABLE granted (type TEXT, id TEXT, owner TEXT, PRIMARY KEY (type, id)) WITHOUT ROWID;
    CREATE TABLE ending (id TEXT PRIMARY KEY, status TEXT) WITHOUT ROWID;
"""
_TOTAL_UNTIL = "SELECT running_total FROM charge WHERE bucket = ? AND at <= ? ORDER BY at DESC, rowid DESC LIMIT 1"
_WITHOUT_EFFECT = ("refused", "failed", "blocked", "skipped")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Ledger:
    """Calls that share a business key or a cap must come oldest first. Times are Unix times."""

    def __init__(self) -> None:
        # A replay opens it in the command, and uses it on the event loop's thread while the command waits.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def answer(self, need: needs.Need[Any], at: float) -> Any:
        """What the checks of keys and caps would have read from the database at that time."""
        match need:
            case needs.ClaimOn(digest):
                return self._claim_on(digest, at)
            case needs.CallById(call_id):
                return self._holder(call_id)
            case needs.WritesInDoubt(_, fingerprint):
                rows = self._db.execute("SELECT holder FROM doubt WHERE fingerprint = ?", [fingerprint])
                return [UUID(holder) for (holder,) in rows]
            case needs.UseOfCap(bucket, window_s):
                return needs.CapUse(self._spent(bucket, at - window_s if window_s else -inf, at), 0)
        raise KeyError(need)

    def standing_of(self, candidate: Candidate, requests_of_turn: Sequence[ClaimRequest], at: float) -> InLog:
        """The same answers all at once, for a replay, whose turns the engine judges and records."""
        request, claim = candidate.claim, None
        if request.key:
            claim = self._claim_on(request.key.digest, at)
            if claim is None and request.keyless and candidate.proposed.effect == "write":
                in_doubt = self.answer(needs.WritesInDoubt(candidate.name, request.key.fingerprint), at)
                own = (one for one in in_doubt if is_same_user(self._holder(one), candidate))
                claim = next((needs.Claim(request.key, holder) for holder in own), None)
        uses = [needs.UseOfCap(bucket, cap.window_s) for cap, bucket in request.buckets]
        spent = {use: self.answer(use, at).spent for use in uses}
        return InLog(request=request, requests_of_turn=requests_of_turn, claim=claim, spent=spent)

    def take(
        self,
        call_id: UUID,
        candidate: Candidate,
        rulings: RuleResults,
        status: str,
        at: float,
        ended: float | None = None,
    ) -> None:
        """Take the business key and charge the caps of a call that went ahead, and ended with this status.

        A call that had no effect, such as a refused refund, holds them only until it `ended`. Its `rulings` have the
        amounts for the caps with `sum_of`.
        """
        tool, claim = candidate.tool, candidate.claim
        is_lasting = status not in _WITHOUT_EFFECT
        if tool is None or (not is_lasting and ended is None):
            return
        for spend in (*claim.spends, *amounts.spends(rulings, candidate.turn_context.app)):
            if is_lasting:
                total = EXACT.add(self._total(spend.bucket, inf), spend.amount)
                self._db.execute("INSERT INTO charge VALUES (?, ?, ?)", [spend.bucket, at, str(total)])
            else:
                row = [spend.bucket, at, ended, str(spend.amount)]
                self._db.execute("INSERT INTO passing_charge VALUES (?, ?, ?, ?)", row)
        # Under `observe` a repeat goes ahead too, and the key stays the first call's.
        if claim.key is None or self._claim_on(claim.key.digest, at):
            return
        in_doubt = status == "unknown"
        if in_doubt and claim.keyless and tool.effect == "undeclared":
            return
        # The last moment at which it holds the key. Time alone never frees that of an `unknown` write.
        until = inf if is_lasting else ended
        if is_lasting and tool.key_ttl_s and not in_doubt:
            until = nextafter((ended or at) + tool.key_ttl_s, -inf)
        turn, origin = candidate.turn_context, candidate.turn_context.origin
        holder = [call_id.hex, turn.turn_id.hex, origin.actor, origin.conversation, origin.run]
        self._db.execute(
            "INSERT OR REPLACE INTO holder VALUES (?, ?, ?, ?, ?, ?)", [*holder, "unknown" if in_doubt else "succeeded"]
        )
        self._db.execute(
            "INSERT OR REPLACE INTO claim VALUES (?, ?, ?, ?)",
            [claim.key.digest, claim.key.fingerprint, call_id.hex, until],
        )
        if in_doubt and claim.keyless:
            self._db.execute("INSERT OR IGNORE INTO doubt VALUES (?, ?)", [claim.key.fingerprint, call_id.hex])

    def grant(self, candidate: Candidate, result: Any) -> None:
        """Make the actor the owner of what the tool's `grants` find in the result. The first grant of an id stands."""
        if candidate.tool and (actor := candidate.turn_context.origin.actor):
            for rule in candidate.tool.grants:
                ids = filter(None, (claims.as_id(value) for _, value in rule.path.find(result)))
                rows = [(rule.type, ascii(one), actor) for one in ids]
                self._db.executemany("INSERT OR IGNORE INTO granted VALUES (?, ?, ?)", rows)

    def grantee(self, resource_type: str, resource_id: str) -> str | None:
        query = "SELECT owner FROM granted WHERE type = ? AND id = ?"
        return next((owner for (owner,) in self._db.execute(query, [resource_type, ascii(resource_id)])), None)

    def note_ending(self, call_id: UUID, status: str) -> None:
        """Note that a call ends otherwise than its record says, for the rules of the calls after it."""
        self._db.execute("INSERT OR REPLACE INTO ending VALUES (?, ?)", [call_id.hex, status])

    def ending(self, call_id: UUID) -> EndStatus | None:
        return next((one for (one,) in self._db.execute("SELECT status FROM ending WHERE id = ?", [call_id.hex])), None)

    def _claim_on(self, digest: str, at: float) -> needs.Claim | None:
        query = "SELECT fingerprint, holder FROM claim WHERE digest = ? AND until >= ?"
        for fingerprint, holder in self._db.execute(query, [digest, at]):
            return needs.Claim(WriteKey(digest=digest, fingerprint=fingerprint, scope=None), UUID(holder))
        return None

    def _holder(self, call_id: UUID) -> Call:
        """As much of the call as tells a repeat from a conflict."""
        query = "SELECT turn, actor, conversation, run, status FROM holder WHERE id = ?"
        turn, actor, conversation, run, status = self._db.execute(query, [call_id.hex]).fetchone()
        return Call(
            id=call_id,
            turn_id=UUID(turn),
            position=0,
            origin=Origin(app_id=0, created_at=_LONG_AGO, actor=actor, conversation=conversation, run=run),
            proposed=Proposed(tool="", raw_arguments="", reply_address={}),
            state=Ended(status=status, at=_LONG_AGO),
        )

    def _spent(self, bucket: str, since: float, at: float) -> Decimal:
        spent = EXACT.subtract(self._total(bucket, inf), self._total(bucket, since))
        query = "SELECT amount FROM passing_charge WHERE bucket = ? AND until >= ? AND at > ?"
        for (amount,) in self._db.execute(query, [bucket, at, since]):
            spent = EXACT.add(spent, Decimal(amount))
        return spent

    def _total(self, bucket: str, until: float) -> Decimal:
        return next((Decimal(total) for (total,) in self._db.execute(_TOTAL_UNTIL, [bucket, until])), Decimal())
