"""One actor's turns, calls and ownership records as signed JSON Lines, in the form that `offline` checks.

It reads a few rows at a time and keeps no cursor open, so a slow download holds nothing in the database. Each row comes
in one statement with its events, so a call that changes meanwhile still matches them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any
from uuid import UUID

from django.db.models import QuerySet, Value
from django.db.models.functions import Lower
from django.db.models.lookups import Exact
from django.utils.translation import gettext as _

from fcaudit.audit import export, proofs, sealing, signing, stored
from fcaudit.audit.change import commit
from fcaudit.audit.digests import COVERED
from fcaudit.audit.verification import CHECKPOINT, is_data_intact
from fcaudit.engine.store import bulk
from fcaudit.errors import NotFound
from fcaudit.models import App, Call, Event, Ownership, Turn
from fcaudit.models.fields import ID_LENGTH
from fcaudit.policy.jsontext import plain, printable

Item = dict[str, Any]

_ROWS_AT_ONCE = 500
# A call can hold several megabytes.
_HISTORIES_AT_ONCE = 32
_MOST_FAULTS = 10
_EVENT = (*export.OWN_COLUMNS, *proofs.EVENT_FIELDS, "mac")
_OWNERSHIP = ("resource_type", "resource_id", "granted_by_id", "created_at", "revoked_at")


def _history_query(model: type[Call | Turn]) -> bulk.Statement:
    """Each event of the wanted rows, with the link before it in the chain. A row comes only with its last event."""
    kind = model.__name__.lower()
    return bulk.Statement(
        {"id": "uuid", "actor": "text"},
        f"SELECT given.place, earlier.chain, {stored.columns(_EVENT, 'event')},"
        f" {stored.columns(COVERED[model], 'shown')}"
        f" FROM {{given}} CROSS JOIN fcaudit_{kind} own LEFT JOIN fcaudit_event event ON event.{kind}_id = own.id"
        " LEFT JOIN fcaudit_event earlier ON earlier.seq = event.seq - 1"
        f" LEFT JOIN fcaudit_{kind} shown ON shown.id = own.id"
        f" AND event.id = (SELECT max(id) FROM fcaudit_event WHERE {kind}_id = own.id)"
        " WHERE own.id = given.id AND own.actor = given.actor ORDER BY given.place, event.id",
    )


_HISTORIES = {model: _history_query(model) for model in (Turn, Call)}


class ActorExport:
    """Get one from `begin`."""

    def __init__(self, app: App, actor: str) -> None:
        self._app, self._actor = app, actor
        # What is wrong with the actor's records. It is complete once `lines` has been read to the end.
        self.faults: list[str] = []

    @classmethod
    def begin(cls, app: App, actor: str, *, by: str) -> "ActorExport":
        """Record who exports, before they get a line. Raises NotFound if nothing is held about the actor."""
        # `*` is the owner of what everyone owns, and no database can be asked for an id with NUL in it.
        can_be_an_actor = actor not in ("", "*") and plain(actor) == actor
        if not (can_be_an_actor and (_turns(app, actor).exists() or _ownership(app, actor).exists())):
            raise NotFound(_why_nothing_is_held(app, actor))
        # A keyed digest in place of the id, so that this event needs no erasing.
        data = {"actor_digest": app.digest("actor", actor)}
        commit(by, lambda change: change.record(app.pk, "actor_exported", "export", data))
        sealing.seal_unless_far_behind()
        return cls(app, actor)

    def lines(self) -> Iterator[str]:
        return export.signed_lines(self._items(), self.faults)

    def _items(self) -> Iterator[Item]:
        header = {"type": proofs.ACTOR_EXPORT, "version": 1, "public_key": signing.public_key()}
        yield header | {"app": self._app.name, "actor": self._actor}
        for turns in _pages(_turns(self._app, self._actor).values("id")):
            yield from map(_without_others, self._turns_with_calls([turn["id"] for turn in turns]))
        # Not the events that added them, since one such event lists the records of many owners.
        for records in _pages(_ownership(self._app, self._actor).values("id", *_OWNERSHIP)):
            yield from ({"type": "ownership", **{name: record[name] for name in _OWNERSHIP}} for record in records)
        # Read last, so that it covers every sealed event above.
        if checkpoint := sealing.latest_checkpoint():
            yield {"type": "checkpoint", **{name: checkpoint[name] for name in CHECKPOINT}}

    def _turns_with_calls(self, turn_ids: Sequence[UUID]) -> Iterator[Item]:
        """Each turn's events, followed by those of its calls."""
        call_ids: dict[UUID, list[UUID]] = defaultdict(list)
        for turn_id, call_id in sorted(Call.objects.filter(turn__in=turn_ids).values_list("turn", "id")):
            call_ids[turn_id].append(call_id)
        calls = self._histories(Call, [call_id for turn_id in turn_ids for call_id in call_ids[turn_id]])
        for turn_id, own_events in zip(turn_ids, self._histories(Turn, turn_ids), strict=True):
            yield from own_events
            for events in islice(calls, len(call_ids[turn_id])):
                yield from events

    def _histories(self, model: type[Call | Turn], ids: Sequence[UUID]) -> Iterator[Iterator[Item]]:
        """Each row's events. A row that has been erased meanwhile is no longer the actor's, and gives none."""
        for start in range(0, len(ids), _HISTORIES_AT_ONCE):
            some = ids[start : start + _HISTORIES_AT_ONCE]
            found = bulk.read(_HISTORIES[model], [{"id": row_id, "actor": self._actor} for row_id in some])
            by_place = {place: list(history) for place, history in groupby(found, itemgetter(0))}
            for place, row_id in enumerate(some):
                yield self._events(model, row_id, by_place.get(place, []))

    def _events(self, model: type[Call | Turn], row_id: UUID, history: bulk.Found) -> Iterator[Item]:
        """Each is checked before the export's signature vouches for it."""
        left_as = None
        for _place, earlier_link, *values in history:
            event, row = dict(zip(_EVENT, values, strict=False)), tuple(values[len(_EVENT) :])
            if event["id"] is None:
                self._note(f"{model.__name__} {row_id} has no event.")
                continue
            fields = itemgetter(*proofs.EVENT_FIELDS)(event)
            item = export.event_item(itemgetter(*export.OWN_COLUMNS)(event), fields) | export.row_item(model, row)
            problem = _problem_of_event(event, stored.event_text(fields), earlier_link)
            if event["previous_digest"] != left_as:
                problem = problem or "follows a break in its row's history"
            if "row" in item and stored.row_digest(model, row) != event["row_digest"]:
                problem = problem or "has a row that was changed"
            if problem:
                self._note(f"{proofs.event_name(item['seq'], item['id'], item)} {problem}.")
            left_as = event["row_digest"]
            yield item

    def _note(self, fault: str) -> None:
        if len(self.faults) < _MOST_FAULTS:
            self.faults.append(fault)


def _problem_of_event(event: Item, text: str, earlier_link: str | None) -> str | None:
    if not signing.is_genuine(text, event["mac"]):
        return "was changed, or was not written by fcaudit with this secret key"
    if not is_data_intact(event["mac"], event["data"], event["data_digest"], event["erasure_mac"]):
        return "has data that was changed"
    seq = event["seq"]
    if seq is not None and event["chain"] != proofs.link(earlier_link or proofs.GENESIS, seq, event["id"], text):
        return "does not fit the chain: it was changed, moved or inserted"
    return None


def _without_others(event: Item) -> Item:
    """Withhold what may be about someone else, with any salt or hash that would let a reader test guesses at it.

    Nothing else in a turn or a call can be. A repeat and a fact are always calls of the same actor, and a
    `key_conflict` does not name the call that holds the business key.
    """
    if event["kind"] == "key_lapsed":
        # It says which call took the business key over, when, and with whose API key. That may be another actor's.
        withheld = ["at", "by", "data", "data_digest", "chain"]
        event.pop("data_salt", None)
        return event | dict.fromkeys(withheld) | {"withheld": withheld}
    if isinstance(refusal := event.get("row", {}).get("refusal"), dict):
        # A request may have been refused for being Ben's turn, sent with the API key that is bound to Ana.
        event["row"]["refusal"] = {name: refusal.get(name) for name in ("status", "code")}
        return event | {"row_salt": None, "withheld": ["row.refusal.message", "row.refusal.body"]}
    return event


def _turns(app: App, actor: str) -> QuerySet[Turn]:
    in_any_case = Turn.objects.filter(Exact(Lower("actor"), Lower(Value(actor))), app=app, actor__isnull=False)
    # With `actor = 'ana'`, SQLite would put 'ana' into lower(actor) as well, and so miss the index `turn_by_actor`.
    return in_any_case.filter(actor__range=(actor, actor))


def _ownership(app: App, actor: str) -> QuerySet[Ownership]:
    return Ownership.objects.filter(app=app, owner=actor)


def _pages(rows: QuerySet[Any, Any]) -> Iterator[list[Item]]:
    remaining = rows
    while page := list(remaining.order_by("id")[:_ROWS_AT_ONCE]):
        yield page
        remaining = rows.filter(id__gt=page[-1]["id"])


def _why_nothing_is_held(app: App, actor: str) -> str:
    names = {"actor": printable(actor, ID_LENGTH), "app": app.name}
    erasures = Event.objects.filter(app=app, subject__isnull=False, kind="erasure_requested")
    if erasure := erasures.filter(data__contains=app.digest("actor", actor)).order_by("id").last():
        said = _("The actor '%(actor)s' was erased from %(app)s, as requested on %(day)s. Nothing is left to export.")
        return said % (names | {"day": erasure.at.date().isoformat()})
    said = _("%(app)s holds no record of the actor '%(actor)s'. Check the id's spelling. Retention removes ids too.")
    return said % names
