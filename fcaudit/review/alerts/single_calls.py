"""Finds the calls that get an alert of their own: those that are held for a reviewer, and those that were decided.

Both kinds follow the sealed trail, and `watch.told` is the sequence number that has been read up to. Events are
numbered after they commit, so a slow transaction cannot add one below it, and no call is missed or told of twice.
"""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Exists, Max, OuterRef, Q, QuerySet

from fcaudit.admin.site import link
from fcaudit.models import Alert, Event, Subscription, Watch
from fcaudit.review.alerts.kinds import CALL_DECIDED, HELD_CALL, MOST_ITEMS, AlertLine, held_for_a_reviewer

_MINUTE = timedelta(minutes=1)
_HELD_CALLS_A_MINUTE = 30
# DingTalk silences a bot for ten minutes if it sends over 20 messages in one. This leaves room for the other kinds.
_HELD_CALLS_A_MINUTE_ON_DINGTALK = 15
# After an outage, the backlog is worked through in steps of this size, so that no transaction is long.
_EVENTS_AT_ONCE = 100_000
_DECISIONS_AT_ONCE = 500

_BECAME_HELD = Q(status="held") & (Q(revision=0) | ~Q(previous_status="held"))
_ENDED_A_HOLD = Q(kind__in=["approved", "denied"]) | Q(previous_status="held", reason="approval_expired")


class Found(NamedTuple):
    alerts: list[Alert]
    # What to store as `watch.told` once they are queued.
    told: int
    # Set if the last of the alerts sums up a flood.
    summed_up_at: datetime | None = None


class _CallEvent(NamedTuple):
    id: int
    seq: int
    call_id: str
    tool: str


def last_sealed() -> int:
    return Event.objects.filter(seq__isnull=False).aggregate(last=Max("seq"))["last"] or 0


def still_held(holds: QuerySet[Event], now: datetime) -> QuerySet[Event]:
    """Of these events that began a hold, those whose hold goes on and is a reviewer's to decide.

    A call may be held for its user and later for a reviewer. Then only the second event counts.
    """
    waiting = held_for_a_reviewer().filter(pk=OuterRef("call"), due_at__gt=now)
    let_go = Event.objects.filter(call=OuterRef("call"), revision__gt=OuterRef("revision")).exclude(status="held")
    return holds.filter(Exists(waiting), ~Exists(let_go))


def held(watch: Watch, now: datetime) -> Found:
    """An alert for each newly held call, up to the limit for a minute. One more alert counts those over the limit."""
    events, last = _unread(watch)
    holds = _listed(still_held(events.filter(_BECAME_HELD), now))
    room = _room(watch.subscription, now) if holds else 0
    alerts, flood = [_alert(HELD_CALL, one, now) for one in holds[:room]], holds[room:]
    if not flood:
        return Found(alerts, last)
    if watch.told_at and now - watch.told_at < _MINUTE:
        # A flood is summed up only once a minute. Until then the rest stay unread, and so are found again.
        return Found(alerts, flood[0].seq - 1)
    return Found([*alerts, _summary(watch.subscription.app.name, flood, now)], last, summed_up_at=now)


def decided(watch: Watch, now: datetime) -> Found:
    events, last = _unread(watch)
    decisions = _listed(events.filter(_ENDED_A_HOLD), _DECISIONS_AT_ONCE)
    told = decisions[-1].seq if len(decisions) == _DECISIONS_AT_ONCE else last
    return Found([_alert(CALL_DECIDED, one, now) for one in decisions], told)


def _unread(watch: Watch) -> tuple[QuerySet[Event], int]:
    """The app's next events, and the sequence number at which they end."""
    last = min(last_sealed(), watch.told + _EVENTS_AT_ONCE)
    events = Event.objects.filter(seq__gt=watch.told, seq__lte=last)
    return events.filter(app=watch.subscription.app_id, at__gte=watch.since), last


def _listed(events: QuerySet[Event], most: int | None = None) -> list[_CallEvent]:
    return list(map(_CallEvent._make, events.order_by("seq").values_list("pk", "seq", "call", "call__tool")[:most]))


def _room(subscription: Subscription, now: datetime) -> int:
    """How many more held calls may get a message of their own just now."""
    most = _HELD_CALLS_A_MINUTE_ON_DINGTALK if "dingtalk" in subscription.webhooks else _HELD_CALLS_A_MINUTE
    latest = Alert.objects.filter(subscription=subscription, kind=HELD_CALL).order_by("-pk")[:most]
    return most - sum(now - at < _MINUTE for at in latest.values_list("created_at", flat=True))


def _alert(kind: str, event: _CallEvent, now: datetime) -> Alert:
    return Alert(kind=kind, created_at=now, count=1, event_id=event.id, path=link("fcaudit_call_change", event.call_id))


def _summary(app: str, holds: list[_CallEvent], now: datetime) -> Alert:
    by_tool = Counter(one.tool for one in holds).most_common(MOST_ITEMS)
    items = [AlertLine(tool, calls, link("approvals", app=app, tool=tool))._asdict() for tool, calls in by_tool]
    return Alert(kind="approval", created_at=now, count=len(holds), items=items, path=link("approvals", app=app))
