"""The business keys and caps that a log's calls have taken so far, by the log's clock.

They are kept in a temporary file, so a replay neither blocks live calls nor is blocked by them.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from math import inf
from uuid import UUID

from fcaudit.core import amounts
from fcaudit.core.admission import Submission
from fcaudit.core.candidates import Candidate, InLog
from fcaudit.core.claims import EXACT, ClaimRequest, WriteKey
from fcaudit.core.needs import Claim, UseOfCap
from fcaudit.core.rule_results import RuleResults

_TABLES = """
    CREATE TABLE claim (digest TEXT PRIMARY KEY, fingerprint TEXT, holder TEXT, expires REAL) WITHOUT ROWID;
    CREATE TABLE charge (bucket TEXT, at REAL, running_total TEXT);
    CREATE INDEX charge_by_time ON charge (bucket, at);
"""
_TOTAL_UNTIL = "SELECT running_total FROM charge WHERE bucket = ? AND at <= ? ORDER BY at DESC, rowid DESC LIMIT 1"


class LogClaims:
    """Turns that share a key or a cap must come oldest first. `at` is a turn's Unix time, if the log gives one."""

    def __init__(self) -> None:
        # It is opened by the command, and used on the event loop's thread while the command waits.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def applied_to(self, submission: Submission, at: float | None) -> Submission:
        """The turn, to be judged against the log's keys and caps in place of the live ones."""
        requests = [candidate.claim for candidate in submission.candidates.values()]
        candidates = {
            call_id: replace(
                candidate,
                claim=ClaimRequest(),
                in_log=InLog(
                    request=candidate.claim,
                    requests_of_turn=requests,
                    claim=self._claim_on(_key_digests(candidate), at),
                    spent=dict(self._spent(candidate.claim, at)),
                ),
            )
            for call_id, candidate in submission.candidates.items()
        }
        return replace(submission, candidates=candidates, replayed=True)

    def take(self, call_id: UUID, candidate: Candidate, rulings: RuleResults, at: float | None) -> None:
        """Take an allowed call's business key and charge its caps, unless the log shows that it failed."""
        status = candidate.logged and candidate.logged.status
        if candidate.tool is None or status in ("refused", "failed"):
            return
        for spend in (*candidate.claim.spends, *amounts.spends(rulings, candidate.turn_context.app)):
            total = EXACT.add(self._total(spend.bucket, inf), spend.amount)
            self._db.execute("INSERT INTO charge VALUES (?, ?, ?)", [spend.bucket, at or inf, str(total)])
        key, digests, ttl_s = candidate.claim.key, _key_digests(candidate), candidate.tool.key_ttl_s
        # Under `observe` a repeat is allowed too, and the key stays the first call's.
        if key is None or self._claim_on(digests, at):
            return
        if status == "unknown":
            if candidate.claim.keyless and candidate.proposed.effect == "undeclared":
                return
            digest, expires = digests[-1], inf
        else:
            digest, expires = key.digest, (at or -inf) + ttl_s if ttl_s else inf
        row = [digest, key.fingerprint, call_id.hex, expires]
        self._db.execute("INSERT OR REPLACE INTO claim VALUES (?, ?, ?, ?)", row)

    def _claim_on(self, digests: Iterable[str], at: float | None) -> Claim | None:
        for digest in digests:
            query = "SELECT fingerprint, holder, expires FROM claim WHERE digest = ?"
            for fingerprint, holder, expires in self._db.execute(query, [digest]):
                if expires == inf or (at and at < expires):
                    return Claim(WriteKey(digest=digest, fingerprint=fingerprint, scope=None), UUID(holder))
        return None

    def _spent(self, request: ClaimRequest, at: float | None) -> Iterator[tuple[UseOfCap, Decimal]]:
        for cap, bucket in request.buckets:
            # For a turn with no time, there is no telling which other calls fell within the window.
            since = (at or inf) - cap.window_s if cap.window_s else -inf
            spent = EXACT.subtract(self._total(bucket, inf), self._total(bucket, since))
            yield UseOfCap(bucket, cap.window_s), spent

    def _total(self, bucket: str, until: float) -> Decimal:
        return next((Decimal(total) for (total,) in self._db.execute(_TOTAL_UNTIL, [bucket, until])), Decimal())


def keys_and_caps(submission: Submission) -> set[str]:
    """The keys and caps of a turn. Two turns that share one must be judged in order."""
    return {
        name
        for candidate in submission.candidates.values()
        for name in (*_key_digests(candidate), *(bucket for _, bucket in candidate.claim.buckets))
    }


def needs_a_time(candidate: Candidate) -> bool:
    tool = candidate.tool
    return tool is not None and bool(tool.key_ttl_s or any(cap.window_s for cap in tool.caps))


def _key_digests(candidate: Candidate) -> list[str]:
    """The last is the one that a write keeps if its outcome is unknown.

    Without a business key, a write is unique within its run, but while unknown it is so in all of its actor's runs.
    """
    key, turn = candidate.claim.key, candidate.turn_context
    if key is None:
        return []
    if key.scope is not None or candidate.proposed.effect != "write":
        return [key.digest]
    user = turn.origin.actor or [turn.origin.conversation or turn.claim_run]
    return [key.digest, turn.app.digest("in doubt", key.fingerprint, user)]
