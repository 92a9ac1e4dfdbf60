"""The search index of calls: keeping it up to date, and searching it.

A background job follows the sealed audit events, so recording a call costs nothing more. A new index starts at the
latest event. New calls always come first, and older ones are added in between. A search reads the newest matches first,
at a cost that does not depend on how many calls there are.
"""

import json
import math
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Max

from fcaudit.admin.paging import all_of, among
from fcaudit.audit import sealing, tombstones
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk
from fcaudit.models import App, Event, SearchCursor, SearchEntry, Status
from fcaudit.models.fields import to_json
from fcaudit.review.search import terms

_EVENTS_IN_A_STEP = 2000
# A step ends early with this many, as SQLite's other writers wait while it is saved.
_ENTRIES_IN_A_STEP = 5000
# Each may be megabytes long.
_CALLS_IN_MEMORY = 50
_NEVER_CLAIMS = (Status.BLOCKED, Status.DUPLICATE, Status.ALLOWED)
_LOCK = "search index"

# Only one thread's result for a step can be saved, so letting several work on it would waste their time.
_one_at_a_time = threading.Lock()

# In plain SQL, since making a model of each call and entry would take longer than all the rest.
_GIVEN_CALLS = "FROM {given} CROSS JOIN fcaudit_call call WHERE call.id = given.id"
_CALLS = bulk.Statement(
    {"id": "uuid"}, f"SELECT call.id, app_id, is_write, status, {', '.join(terms.COLUMNS)} {_GIVEN_CALLS}"
)
_ERASED = bulk.Statement({"id": "uuid", "wire": "text"}, f"SELECT call.id {_GIVEN_CALLS} AND call.wire = given.wire")
_ADD_ENTRIES = bulk.Statement(
    {"term": "bigint", "call_id": "uuid"},
    "INSERT INTO fcaudit_searchentry (term, call_id) SELECT term, call_id FROM {given} WHERE TRUE"
    " ON CONFLICT DO NOTHING",
)

# SQL about a row of fcaudit_call, and its parameters.
Test = tuple[str, Sequence[Any]]


def catch_up(seconds: float = 2) -> bool:
    """Index what has been committed, for about this long at most. Gives whether that was all of it."""
    give_up = time.monotonic() + seconds
    all_sealed = sealing.seal_unless_far_behind()
    return add_sealed(give_up) and all_sealed


def add_sealed(give_up: float = math.inf) -> bool:
    """The scheduled job. Gives whether the index has every call that was sealed when it began."""
    wanted = _last_sealed()
    while (left := give_up - time.monotonic()) > 0 and _one_at_a_time.acquire(timeout=min(left, 3600)):
        try:
            cursor = SearchCursor.objects.filter(pk=1).first() or _first_cursor(wanted)
            if cursor.first <= 1 and cursor.last >= wanted:
                return True
            _step(cursor)
        finally:
            _one_at_a_time.release()
    return SearchCursor.objects.filter(first__lte=1, last__gte=wanted).exists()


def forget(call_ids: Collection[UUID]) -> None:
    """Call it in the transaction that erases these calls."""
    if call_ids:
        sql.lock(_LOCK)
        SearchEntry.objects.filter(call__in=call_ids).delete()


def _last_sealed() -> int:
    return Event.objects.filter(seq__isnull=False).aggregate(last=Max("seq"))["last"] or 0


def _first_cursor(last: int) -> SearchCursor:
    with sql.atomic():
        return SearchCursor.objects.get_or_create(pk=1, defaults={"first": last + 1, "last": last})[0]


def _step(cursor: SearchCursor) -> None:
    """Up to one batch of newer events, and once they are all in, one of older events."""
    newest, first, last = _last_sealed(), cursor.first, cursor.last
    newer: list[bulk.Row] = []
    older: list[bulk.Row] = []
    if last < newest:
        newer, last = _read(last + 1, min(newest, last + _EVENTS_IN_A_STEP))
    if last >= newest and first > 1:
        older, first = _read(first - 1, max(1, first - _EVENTS_IN_A_STEP))
    with sql.atomic():
        sql.lock(_LOCK)
        # Nothing is saved if another process got there first.
        if SearchCursor.objects.filter(first=cursor.first, last=cursor.last).update(first=first, last=last):
            bulk.write({_ADD_ENTRIES: _without_erased([*newer, *older])})


def _read(start: int, end: int) -> tuple[list[bulk.Row], int]:
    """The entries of the calls recorded from event `start` towards `end`, either way, and the event that it reached."""
    events = Event.objects.filter(seq__range=sorted((start, end)), revision=0).values_list("seq", "call")
    recorded = sorted(events, reverse=end < start)
    apps = App.objects.in_bulk()
    entries: list[bulk.Row] = []
    for offset in range(0, len(recorded), _CALLS_IN_MEMORY):
        some = recorded[offset : offset + _CALLS_IN_MEMORY]
        calls = bulk.read(_CALLS, [{"id": call_id} for _, call_id in some])
        for call_id, app_id, is_write, status, actor, conversation, raw_arguments, arguments in calls:
            app, may_hold_key = apps[app_id], bool(is_write) and status not in _NEVER_CLAIMS
            for value in terms.values_of(actor, conversation, raw_arguments, json.loads(arguments or "null")):
                entries.append({"term": terms.term(app, value, may_hold_key=may_hold_key), "call_id": call_id})
        if len(entries) >= _ENTRIES_IN_A_STEP:
            return entries, some[-1][0]
    return entries, end


def _without_erased(entries: list[bulk.Row]) -> list[bulk.Row]:
    """A call may have been erased since it was read. One that is erased from now on waits for the lock."""
    calls, wire = {entry["call_id"] for entry in entries}, to_json(tombstones.CALL["wire"])
    erased = {call_id for (call_id,) in bulk.read(_ERASED, [{"id": call_id, "wire": wire} for call_id in calls])}
    return [entry for entry in entries if entry["call_id"] not in erased]


# The primary key is (term, call). The query reads the newest calls of each term and merges them, as in admin/paging.py.
if sql.POSTGRES:
    # BETWEEN x AND x keeps the term in the ORDER BY, which only the primary key can then satisfy. With =, the planner
    # may scan the index on call instead.
    _TOPS = (
        "SELECT found.call_id FROM json_array_elements_text(%s::json) AS lane, LATERAL"
        " (SELECT call_id FROM fcaudit_searchentry entry WHERE term BETWEEN lane.value::bigint AND lane.value::bigint"
        " AND {wanted} ORDER BY term DESC, call_id DESC LIMIT {limit}) AS found ORDER BY 1 DESC LIMIT {limit}"
    )
else:
    _TOPS = (
        "SELECT found.call_id FROM json_each(%s) AS lane CROSS JOIN fcaudit_searchentry found"
        " WHERE found.term = lane.value AND found.call_id IN (SELECT call_id FROM fcaudit_searchentry entry"
        " WHERE term = lane.value AND {wanted} ORDER BY call_id DESC LIMIT {limit}) ORDER BY 1 DESC LIMIT {limit}"
    )


@dataclass(frozen=True)
class Search:
    """The calls of these apps that hold `text` as a whole value, or have it as their id, actor or conversation."""

    apps: Sequence[App]
    text: str
    # Skip the calls that cannot hold an idempotency key.
    for_keys: bool = False

    def ids(
        self, limit: int, tests: Sequence[Test] = (), *, lowest: UUID | None = None, before: UUID | None = None
    ) -> list[UUID]:
        """The newest that pass `tests`, among the ids from `lowest` up to `before`."""
        if not self.apps:
            return []
        passes, parameters = all_of([among("app_id", [app.pk for app in self.apps]), *tests])
        # As a subquery with one value, it cannot be turned into a join that starts from the calls.
        call_passes = f"(SELECT 1 FROM fcaudit_call WHERE id = entry.call_id AND {passes}) = 1"
        bounds = [(test, [bound]) for test, bound in (("call_id >= %s", lowest), ("call_id < %s", before)) if bound]
        wanted, parameters = all_of([*bounds, (call_passes, parameters)])
        found = sql.run(_TOPS.format(wanted=wanted, limit=limit), [to_json(self._terms()), *parameters])
        if call_id := self._as_id():
            named = f"SELECT CAST(%s AS {'uuid' if sql.POSTGRES else 'text'}) AS call_id"
            found += sql.run(f"SELECT call_id FROM ({named}) AS entry WHERE {wanted}", [call_id, *parameters])
        return sorted({sql.as_uuid(one) for (one,) in found}, reverse=True)[:limit]

    def as_test(self) -> Test:
        """The search as a condition on a call's row.

        It suits a query of few calls, such as the held ones, since each is looked up.
        """
        has_term, parameters = among("term", self._terms())
        holds = f"(SELECT 1 FROM fcaudit_searchentry WHERE call_id = fcaudit_call.id AND {has_term} LIMIT 1) = 1"
        # The ORM takes these parameters too, and passes them on as they are.
        call_id = self._as_id()
        return f"({holds} OR fcaudit_call.id = %s)", [*parameters, call_id if sql.POSTGRES else sql.for_sqlite(call_id)]

    def _terms(self) -> list[int]:
        value, kinds = terms.folded(self.text), (True,) if self.for_keys else (True, False)
        return [terms.term(app, value, may_hold_key=kind) for app in self.apps for kind in kinds]

    def _as_id(self) -> UUID | None:
        try:
            return UUID(terms.folded(self.text))
        except ValueError:
            return None
