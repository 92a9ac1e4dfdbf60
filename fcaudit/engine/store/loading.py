"""Answers the core's needs from the database, with one read for all that are wanted together."""

import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS

from fcaudit import models
from fcaudit.audit.tombstones import erased_resource
from fcaudit.core import needs
from fcaudit.core.claims import EXACT, WriteKey
from fcaudit.core.needs import CapUse, Need
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.turns import Run
from fcaudit.engine import catalog
from fcaudit.engine.database import sql
from fcaudit.engine.store import columns, conversations, statements
from fcaudit.engine.store.bulk import Found, Query, Statement
from fcaudit.engine.store.columns import Row
from fcaudit.models import Event, Ownership
from fcaudit.models.fields import to_json

if TYPE_CHECKING:
    from fcaudit.engine.store.stores import BlockingSession

_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)

# Yields its query, is sent what that found, and returns the answers.
Reading = Generator[Query, Found, Iterable[Any]]


class Loader:
    """For one snapshot. Each method below takes the needs of one kind, and gives their answers in the same order."""

    def __init__(self, session: "BlockingSession", snapshot: Snapshot) -> None:
        self._session, self.snapshot, self.app = session, snapshot, snapshot.app
        # Each call as it was stored, for the digest in its next event.
        self.rows: dict[UUID, Row] = {}

    async def load(self, wanted: Sequence[Need[Any]]) -> None:
        by_kind: dict[type, list[Need[Any]]] = defaultdict(list)
        for need in wanted:
            by_kind[type(need)].append(need)
        # In a fixed order, so that the same kinds make the same statement, which PostgreSQL prepares only once.
        readings = {kind: read(self, by_kind[kind]) for kind, read in _READ_TOGETHER.items() if kind in by_kind}
        found = await self._session.read([next(reading) for reading in readings.values()]) if readings else []
        answers = {kind: _finish(readings[kind], rows) for kind, rows in zip(readings, found, strict=True)}
        for kind, of_kind in by_kind.items():
            given = await self._completed(kind, of_kind, answers.get(kind))
            for need, answer in zip(of_kind, given, strict=True):
                # What the snapshot already has may have been decided on, so it stays.
                self.snapshot.known.setdefault(need, answer)

    async def _completed(self, kind: type, wanted: Sequence[Any], found: Iterable[Any] | None) -> Iterable[Any]:
        """Makes the reads that need the ORM, unless the catalog in memory has the answer."""
        if kind is needs.CurrentSetup:
            return [catalog.if_current(app) or await self._session.call(catalog.of, app) for app in found or ()]
        if kind is needs.Definition:
            cached = [catalog.definition_in_memory(self.app.id, need.version_id) for need in wanted]
            found = cached if all(cached) else None
        return await self._session.call(_READ_APART[kind], self, wanted) if found is None else found

    def setup(self, _: Sequence[needs.CurrentSetup]) -> Reading:
        [stored] = yield Query(statements.APP_BY_ID, [{"id": self.app.id}])
        return [models.App.from_db(DEFAULT_DB_ALIAS, list(statements.APP), stored)]

    def definitions(self, wanted: Sequence[needs.Definition]) -> Iterable[Any]:
        return [catalog.definition(self.app.id, need.version_id) for need in wanted]

    def calls(self, wanted: Sequence[needs.CallById]) -> Reading:
        for stored in (yield Query(statements.CALLS, [{"id": need.id} for need in wanted])):
            self._learn_call(stored)
        return map(self.snapshot.known.get, wanted)

    def statuses(self, wanted: Sequence[needs.StatusesInTurn]) -> Reading:
        found: list[dict[int, str]] = [{} for _ in wanted]
        for place, position, status in (yield self._query(statements.STATUSES_IN_TURN, wanted)):
            found[place][position] = status
        return found

    def call_ids(self, wanted: Sequence[needs.CallIdsInTurn]) -> Reading:
        found: list[dict[int, UUID]] = [{} for _ in wanted]
        for place, position, call_id in (yield self._query(statements.CALL_IDS_OF_TURN, wanted)):
            found[place][position] = sql.as_uuid(call_id)
        return found

    def runs(self, wanted: Sequence[needs.RunSoFar]) -> Reading:
        rows = yield self._query(statements.LATEST_TURN_OF_RUN, wanted)
        found = {
            place: Run() if ordinal is None else columns.run_from(ordinal, json.loads(state))
            for place, ordinal, state in rows
        }
        return [found[place] for place in range(len(wanted))]

    def turns(self, wanted: Sequence[needs.TurnById | needs.TurnWithKey | needs.OpenTurn]) -> Reading:
        found = yield from self._read_one_each(_TURN_STATEMENTS[type(wanted[0])], wanted)
        return [one and columns.turn_from(columns.decoded(models.Turn, one)) for one in found]

    def claims(self, wanted: Sequence[needs.ClaimOn]) -> Reading:
        rows = yield self._query(statements.CLAIM_WITH_HOLDER, wanted)
        found = {stored[0]: needs.Claim(_key(*stored[:4]), self._learn_call(stored[4:])) for stored in rows}
        return [found.get(need.digest) for need in wanted]

    def writes_in_doubt(self, wanted: Sequence[needs.WritesInDoubt]) -> Reading:
        found: list[list[UUID]] = [[] for _ in wanted]
        for place, *stored in (yield self._query(statements.WRITES_IN_DOUBT, wanted)):
            found[place].append(self._learn_call(stored))
        return map(sorted, found)

    def repeats(self, wanted: Sequence[needs.RepeatsOf]) -> Reading:
        found: dict[UUID, list[UUID]] = {need.call_id: [] for need in wanted}
        for first, *stored in (yield Query(statements.REPEATS, [{"id": call_id} for call_id in found])):
            found[sql.as_uuid(first)].append(self._learn_call(stored))
        return [found[need.call_id] for need in wanted]

    def settling_histories(self, wanted: Sequence[needs.SettlingHistory]) -> Iterable[Any]:
        events = models.Event.objects.filter(kind__in=needs.SETTLING_EVENTS).order_by("revision")
        return [
            [(kind, data or {}) for kind, data in events.filter(call=need.call_id).values_list("kind", "data")]
            for need in wanted
        ]

    def grants(self, wanted: Sequence[needs.GrantsOf]) -> Iterable[Any]:
        return [_granted_only_by(self.app.id, need.call_id, need.actor) for need in wanted]

    def keys(self, wanted: Sequence[needs.KeyOf]) -> Reading:
        found = yield from self._read_one_each(statements.KEY_OF_CALL, wanted)
        return [one and _key(*one) for one in found]

    def run_marks(self, wanted: Sequence[needs.CounterValue]) -> Reading:
        found = yield from self._read_one_each(statements.RUN_MARK, wanted)
        return [one[0] if one else 0 for one in found]

    def caps(self, wanted: Sequence[needs.UseOfCap]) -> Reading:
        given = [{"bucket": need.bucket, "since": self._start_of(need.window_s)} for need in wanted]
        found: dict[int, CapUse] = {}
        for place, charges, total, total_before, amount, times in (yield Query(statements.USE_OF_CAP, given)):
            spent = found[place].spent if place in found else EXACT.subtract(*map(_decimal, (total, total_before)))
            found[place] = CapUse(EXACT.fma(_decimal(amount), times, spent), charges or 0)
        return [found[place] for place in range(len(wanted))]

    def standings(self, wanted: Sequence[needs.RecordedOwnership]) -> Reading:
        found = yield from self._read_one_each(statements.STANDING, wanted)
        return ["not_found" if one is None else "owned" if one[0] else "forbidden" for one in found]

    def ever_recorded(self, wanted: Sequence[needs.EverRecorded]) -> Reading:
        # An erased actor's records hold a digest in place of the id.
        given = [
            {"app_id": self.app.id, "resource_type": need.resource_type, "resource_id": need.resource_id}
            | {"erased_id": erased_resource(self.app.digest, need.resource_type, need.resource_id)}
            for need in wanted
        ]
        rows = yield Query(statements.EVER_RECORDED, given)
        found = {place for (place,) in rows}
        return [place in found for place in range(len(wanted))]

    def lines(self, wanted: Sequence[needs.QueueFor]) -> Reading:
        rows = yield Query(statements.LINE, [{"resource": one.resource} for one in wanted])
        found = {
            place: needs.QueueState(length or 0, front and sql.as_uuid(front), bool(has_doubt), last_write or -1)
            for place, length, front, has_doubt, last_write in rows
        }
        return [found[place] for place in range(len(wanted))]

    def true_results(self, wanted: Sequence[needs.TrueResult]) -> Reading:
        found = yield from self._read_one_each(statements.TRUE_RESULT, wanted)
        return [one and one[0] for one in found]

    def said(self, wanted: Sequence[needs.SaidSoFar]) -> Iterable[Any]:
        return [conversations.said(self.app, need.conversation) for need in wanted]

    def past_calls(self, wanted: Sequence[needs.CallsSoFar]) -> Iterable[Any]:
        return [conversations.calls(self.app, need.conversation) for need in wanted]

    def earlier_open_calls(self, wanted: Sequence[needs.EarlierCallIsOpen]) -> Iterable[Any]:
        return [conversations.has_earlier_open_call(self.app, need.conversation, need.call_id) for need in wanted]

    def _query(self, statement: Statement, wanted: Sequence[Need[Any]]) -> Query:
        """The statement is given the needs' fields, and the app."""
        given = [
            {name: self.app.id if name == "app_id" else getattr(need, name) for name in statement.given}
            for need in wanted
        ]
        return Query(statement, given)

    def _read_one_each(self, statement: Statement, wanted: Sequence[Need[Any]]) -> Reading:
        rows = yield self._query(statement, wanted)
        found = {stored[0]: stored[1:] for stored in rows}
        return list(map(found.get, range(len(wanted))))

    def _learn_call(self, stored: Sequence[Any]) -> UUID:
        row = columns.decoded(models.Call, stored)
        if row["app_id"] == self.app.id and needs.CallById(row["id"]) not in self.snapshot.known:
            self.rows[row["id"]] = row
            self.snapshot.known[needs.CallById(row["id"])] = columns.call_from(row)
        return row["id"]

    def _start_of(self, window_s: float | None) -> datetime:
        now = self.snapshot.now
        return (
            now - timedelta(seconds=window_s)
            if window_s and window_s < (now - _LONG_AGO).total_seconds()
            else _LONG_AGO
        )


def _finish(reading: Reading, found: Found) -> Iterable[Any]:
    try:
        reading.send(found)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("A reading has one query.")


def _key(digest: str, fingerprint: str, scope: str | None, expires_at: datetime | None) -> WriteKey:
    return WriteKey(
        digest=digest, fingerprint=fingerprint, scope=scope, expires_at=expires_at and sql.aware(expires_at)
    )


def _decimal(text: str | None) -> Decimal:
    return Decimal(text or 0)


def _granted_only_by(app_id: int, call_id: UUID, actor: str) -> dict[tuple[str, str], bool]:
    """The ownership records that rest on this call's result alone, and whether each is in force."""
    records = list(Ownership.objects.filter(app=app_id, owner=actor, granted_by=call_id))
    if not records:
        return {}
    history = dict(Event.objects.filter(call=call_id).values_list("pk", "at"))
    # Adding a record that is already there changes no row, so only its event shows that the app vouches for it too.
    by_hand = Event.objects.filter(
        app=app_id, subject="ownership", pk__gt=min(history), data__contains=to_json(actor)
    ).values_list("data", flat=True)
    touched = {(one[0], one[1]) for data in by_hand.iterator(10) for one in data["records"] if one[2] == actor}
    return {
        resource: record.revoked_at is None
        for record in records
        if (resource := (record.resource_type, record.resource_id)) not in touched
        and (record.revoked_at is None or not _has_another_owner(app_id, record))
    }


def _has_another_owner(app_id: int, record: Ownership) -> bool:
    same = Ownership.objects.filter(app=app_id, resource_type=record.resource_type, resource_id=record.resource_id)
    return same.exclude(pk=record.pk).exists()


_TURN_STATEMENTS: dict[type, Statement] = {
    needs.TurnById: statements.TURN_BY_ID,
    needs.TurnWithKey: statements.TURN_WITH_KEY,
    needs.OpenTurn: statements.OPEN_TURN,
}
_READ_TOGETHER: dict[type, Callable[[Loader, Any], Reading]] = {
    needs.CurrentSetup: Loader.setup,
    needs.CallById: Loader.calls,
    needs.StatusesInTurn: Loader.statuses,
    needs.CallIdsInTurn: Loader.call_ids,
    needs.RunSoFar: Loader.runs,
    **dict.fromkeys(_TURN_STATEMENTS, Loader.turns),
    needs.ClaimOn: Loader.claims,
    needs.KeyOf: Loader.keys,
    needs.RepeatsOf: Loader.repeats,
    needs.CounterValue: Loader.run_marks,
    # After the marks: see `unknown_writes.needs`.
    needs.WritesInDoubt: Loader.writes_in_doubt,
    needs.UseOfCap: Loader.caps,
    needs.RecordedOwnership: Loader.standings,
    needs.EverRecorded: Loader.ever_recorded,
    needs.QueueFor: Loader.lines,
    needs.TrueResult: Loader.true_results,
}
# These cannot join the one statement. For example, a conversation's size is checked before its rows are read.
_READ_APART: dict[type, Callable[[Loader, Any], Iterable[Any]]] = {
    needs.Definition: Loader.definitions,
    needs.SettlingHistory: Loader.settling_histories,
    needs.GrantsOf: Loader.grants,
    needs.SaidSoFar: Loader.said,
    needs.CallsSoFar: Loader.past_calls,
    needs.EarlierCallIsOpen: Loader.earlier_open_calls,
}
