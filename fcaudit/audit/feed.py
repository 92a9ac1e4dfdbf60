"""One app's events, in the order in which they were sealed. A late commit gets a later place, so none is passed over.

No index leads to an app's events, since every call would pay for it. A page looks at a stretch of the trail instead.
"""

from dataclasses import dataclass
from itertools import accumulate

from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from fcaudit.audit import cursors, proofs, sealing
from fcaudit.audit.cursors import Place
from fcaudit.errors import Conflict
from fcaudit.models import App, Call, Event, Turn
from fcaudit.models.fields import to_json

STRETCH = 10_000
MOST_BYTES = 2**20

_BEFORE_ALL = Place(0, proofs.GENESIS)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """An event as the feed gives it. It has none of the event's `data`, where results, notes and settings are."""

    id: str
    at: str
    app: str
    kind: str
    by: str
    subject: str | None
    turn: str | None
    call: str | None
    tool: str | None
    actor: str | None
    conversation: str | None
    status: str | None
    reason: str | None
    previous_status: str | None


@dataclass(frozen=True)
class Page:
    results: list[Entry]
    cursor: str
    more: bool


def read(app: App, after: str | None, *, limit: int, actor: str | None = None) -> Page:
    """With `actor`, only the events of that actor's calls and turns."""
    reader = app.digest("feed", actor)
    given = _still_there(cursors.read(after, reader)) if after else None
    sealing.seal_unless_far_behind()
    start = given or _before_first_event(app)
    newest = _place(Event.objects.filter(seq__isnull=False).order_by("-seq")) or _BEFORE_ALL
    end = _place(Event.objects.filter(seq__range=(start.seq + STRETCH, newest.seq)).order_by("seq")) or newest

    events = list(_between(start, end, app, actor)[: limit + 1])
    entries = _that_fit(_described(app, events[:limit]))
    if len(entries) < len(events):
        last = events[len(entries) - 1]
        end = Place(last.seq, last.chain)  # type: ignore[arg-type]
    more = end.seq < newest.seq
    if after and not entries and not more:
        # So a reader with nothing to do has nothing to save.
        return Page([], after, more)
    return Page(entries, cursors.write(end, reader), more)


def _place(events: QuerySet[Event]) -> Place | None:
    first = events.values_list("seq", "chain").first()
    return Place._make(first) if first else None


def _still_there(place: Place) -> Place:
    if place not in (_BEFORE_ALL, _place(Event.objects.filter(seq=place.seq))):
        raise Conflict(
            "This database does not have the events that the cursor has passed, as after restoring a backup. "
            "Read again with no cursor, and drop the ids that you already have.",
            code="cursor_not_in_trail",
        )
    return place


def _before_first_event(app: App) -> Place:
    """Spares a new app's reader all that happened before it was created."""
    changes = Event.objects.filter(app=app, subject__isnull=False).order_by("id")
    match changes.values_list("kind", "seq").first():
        case ("app_created", int(seq)):
            return _place(Event.objects.filter(seq=seq - 1)) or _BEFORE_ALL
    return _BEFORE_ALL


def _between(start: Place, end: Place, app: App, actor: str | None) -> QuerySet[Event]:
    events = Event.objects.filter(seq__gt=start.seq, seq__lte=end.seq, app=app).defer("data").order_by("seq")
    if actor is None:
        return events
    # With a join, the database might go through all of the actor's calls.
    of_call = Subquery(Call.objects.filter(pk=OuterRef("call")).values("actor"))
    of_turn = Subquery(Turn.objects.filter(pk=OuterRef("turn")).values("actor"))
    return events.alias(actor=Coalesce(of_call, of_turn)).filter(actor=actor)


def _described(app: App, events: list[Event]) -> list[Entry]:
    """Calls and turns are read as they are now, so what was erased from them stays out."""
    calls = Call.objects.only("turn", "tool", "actor", "conversation").in_bulk({event.call_id for event in events})
    turns = Turn.objects.only("refusal", "actor", "conversation").in_bulk({event.turn_id for event in events})
    return [_entry(app, event, calls.get(event.call_id), turns.get(event.turn_id)) for event in events]


def _entry(app: App, event: Event, call: Call | None, turn: Turn | None) -> Entry:
    about, turn_id = call or turn, call.turn_id if call else event.turn_id
    return Entry(
        # The row's own id would count other apps' events.
        id=app.digest("event", event.mac),
        at=proofs.time_text(event.at),
        app=app.name,
        kind=event.kind,
        by=event.by,
        subject=event.subject,
        turn=str(turn_id) if turn_id else None,
        call=str(event.call_id) if event.call_id else None,
        tool=call.tool if call else None,
        actor=about.actor if about else None,
        conversation=about.conversation if about else None,
        status=event.status,
        reason=turn.refusal["code"] if turn and turn.refusal else event.reason,
        previous_status=event.previous_status,
    )


def _that_fit(entries: list[Entry]) -> list[Entry]:
    totals = accumulate(len(to_json(vars(entry))) for entry in entries)
    return entries[: max(1, sum(total <= MOST_BYTES for total in totals))]
