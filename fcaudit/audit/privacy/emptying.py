"""Erases the personal data in calls and turns, for retention and for the erasure of an actor. Tombstones remain."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

from fcaudit.audit import signing, tombstones
from fcaudit.audit.change import Change, commit
from fcaudit.audit.verification import is_data_intact
from fcaudit.engine.database import sql
from fcaudit.models import Call, Event, Reply, TrueResult, Turn, TurnWords
from fcaudit.models.fields import to_json
from fcaudit.review.queues import awaiting
from fcaudit.review.search import index

_TURNS_AT_ONCE = 25


@dataclass
class Tally:
    turns: int = 0
    calls: int = 0
    # Of the calls erased, those whose outcome is not known.
    unknown: int = 0
    # Turns that were left whole, because of the status of one of their calls.
    waiting: list[str] = field(default_factory=list)
    # An actor was to be erased, and nothing was held under the id.
    found_nothing: bool = False

    def add(self, other: "Tally") -> None:
        self.turns += other.turns
        self.calls += other.calls
        self.unknown += other.unknown
        self.waiting += other.waiting


def erase_turns(turn_ids: Iterable[UUID | str], *, spare: Collection[str], why: dict[str, Any], by: str) -> Tally:
    """Erase these turns with their calls, but for any turn that has a call whose status is in `spare`."""
    total, remaining = Tally(), iter(turn_ids)
    while batch := list(islice(remaining, _TURNS_AT_ONCE)):
        total.add(commit(by, partial(_erase_batch, batch, spare, why)))
        if not sql.POSTGRES:
            # Gives the gate its turn at SQLite's one write lock.
            time.sleep(0.01)
    return total


def _erase_batch(turn_ids: list[UUID | str], spare: Collection[str], why: dict[str, Any], change: Change) -> Tally:
    change.lock("erasure")
    calls: dict[UUID, list[Call]] = defaultdict(list)
    for call in Call.objects.filter(turn__in=turn_ids):
        calls[call.turn_id].append(call)
    events: dict[UUID, list[Event]] = defaultdict(list)
    for event in Event.objects.filter(call__turn__in=turn_ids, data__isnull=False):
        events[event.call_id].append(event)

    tally, erased = Tally(), []
    to_settle = set(awaiting.settling().filter(turn__in=turn_ids).values_list("pk", flat=True))
    for turn in Turn.objects.filter(id__in=turn_ids).exclude(body_digest=tombstones.ERASED):
        if any(call.status in spare and (not call.ended or call.pk in to_settle) for call in calls[turn.id]):
            tally.waiting.append(str(turn.id))
            continue
        change.update_turn(turn, "turn_erased", why, **tombstones.of_turn(turn))
        erased.append(turn.id)
        tally.turns += 1
        for call in calls[turn.id]:
            for event in events[call.id]:
                reduce_data(change, event, None)
            change.update_call(call, "erased", why, **tombstones.of_call(call))
            tally.add(Tally(calls=1, unknown=int(call.pk in to_settle)))
    Reply.objects.filter(pk__in=erased).delete()
    TurnWords.objects.filter(pk__in=erased).delete()
    call_ids = [call.pk for turn_id in erased for call in calls[turn_id]]
    TrueResult.objects.filter(pk__in=call_ids).delete()
    index.forget(call_ids)
    return tally


def reduce_data(change: Change, event: Event, remaining: Any) -> None:
    """Leave only `remaining` of an event's data."""
    text = None if remaining is None else to_json(remaining)
    intact = is_data_intact(event.mac, to_json(event.data), event.data_digest, event.erasure_mac)
    # Data that had been tampered with is erased too, but under a mark that will never verify.
    mark = signing.erasure_mac(event.mac if intact else "damaged", text)
    change.begin()
    Event.objects.filter(pk=event.pk).update(data=remaining, erasure_mac=mark)


def flush_log() -> bool:
    """Empty SQLite's write-ahead log, which holds old copies of pages. False if a long read kept it from that."""
    if sql.POSTGRES:
        return True
    [(timeout,)] = sql.run("PRAGMA busy_timeout")
    # Writers wait for as long as this does.
    sql.run("PRAGMA busy_timeout = 1000")
    try:
        [(busy, _, _)] = sql.run("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        sql.run(f"PRAGMA busy_timeout = {timeout}")
    return not busy
