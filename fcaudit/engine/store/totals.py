"""Keeps a running total on each cap's spends, so that checking a cap takes no longer as its history grows."""

from datetime import timedelta
from decimal import Decimal

from fcaudit.core.claims import EXACT
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk, statements

_BATCH = 2000
_TICK = timedelta(microseconds=1)


def bring_up_to_date() -> None:
    """The scheduled job. Without it caps are still exact, and only slower."""
    while sql.run(statements.UNSUMMED_SPENDS, [1]) and _add_batch() == _BATCH:
        pass


def _add_batch() -> int:
    with sql.atomic():
        sql.lock("running totals")
        spends = sql.run(statements.UNSUMMED_SPENDS, [_BATCH])
        if not spends:
            return 0
        found = bulk.read(statements.LAST_RUNNING_TOTAL, [{"bucket": one} for one in {row[1] for row in spends}])
        last = {bucket: (Decimal(total), sql.aware(at)) for bucket, total, at in found}
        rows = []
        for spend_id, bucket, amount, succeeded_at in spends:
            total, at = Decimal(amount), sql.aware(succeeded_at)
            if bucket in last:
                # Totals must rise with time, so a success that was committed late counts from a little later.
                total, at = EXACT.add(total, last[bucket][0]), max(at, last[bucket][1] + _TICK)
            last[bucket] = (total, at)
            rows.append({"id": spend_id, "total": str(total), "at": at})
        bulk.write({statements.SAVE_RUNNING_TOTALS: rows})
    return len(spends)
