"""The amounts of caps that have `sum_of`, such as the total of an order's items.

Such an amount may come from a fact, so it is worked out whenever the call's rules are judged, and not on arrival. The
call records what it counts in each bucket. If an order grows from 300 to 400 while it is held, the recheck charges the
100 between them, in the commit that lets the call go on.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal

from fcaudit.core.apps import AppSetup
from fcaudit.core.candidates import Candidate
from fcaudit.core.claims import EXACT, Spend
from fcaudit.core.needs import UseOfCap
from fcaudit.core.rule_results import RuleResults
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.transitions import Charge

_PURPOSE = "cap amounts"


def needs(candidate: Candidate) -> list[UseOfCap]:
    return [UseOfCap(bucket, cap.window_s) for one in candidate.versions for cap, bucket in one.claim.computed]


def recorded(rulings: RuleResults, app: AppSetup) -> dict[str, Decimal]:
    """What a call counts, by bucket."""
    encrypted = rulings.encrypted_amounts
    texts = app.decrypt(encrypted, _PURPOSE, app.id) if encrypted else rulings.amounts
    return {bucket: Decimal(text) for bucket, text in texts.items()}


def record(rulings: RuleResults, amounts: Mapping[str, Decimal], app: AppSetup, *, is_secret: bool) -> RuleResults:
    """The audit trail shows a call's rulings, so an amount that may be made from redacted values is encrypted."""
    texts = {bucket: str(amount) for bucket, amount in amounts.items()}
    if texts and (is_secret or rulings.encrypted_amounts):
        return replace(rulings, amounts={}, encrypted_amounts=app.encrypt(texts, _PURPOSE, app.id))
    return replace(rulings, amounts=texts)


def spends(rulings: RuleResults, app: AppSetup) -> list[Spend]:
    """The amounts in full, for whoever counts a log's calls. Add them to those of the call's `ClaimRequest`."""
    return [Spend(bucket, amount) for bucket, amount in recorded(rulings, app).items()]


def charges(candidate: Candidate, rulings: RuleResults, snapshot: Snapshot) -> Iterator[Charge]:
    """What brings each bucket from the call's last judgement to this one. It is negative if the amount has fallen."""
    before = recorded(candidate.rulings, candidate.turn_context.app)
    for bucket, amount in recorded(rulings, candidate.turn_context.app).items():
        if amount != before.get(bucket):
            seen = min(snapshot.use_of(need).charges for need in needs(candidate) if need.bucket == bucket)
            yield Charge(Spend(bucket, EXACT.subtract(amount, before.get(bucket, 0))), seen + 1)
