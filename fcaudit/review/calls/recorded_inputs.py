"""Rebuilds, from the stored record, what a call's rules could see when it was last judged.

A call's page uses it. A value that was redacted stays masked.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import Q

from fcaudit.core import rule_variables
from fcaudit.core.apps import AppSetup
from fcaudit.core.checks import REASONS
from fcaudit.core.ids import first_id_at
from fcaudit.core.needs import Conversation, PastCall, Said
from fcaudit.engine import catalog
from fcaudit.engine.store import columns, conversations
from fcaudit.engine.store.said import as_sent
from fcaudit.models import Call, Event, Status, Turn
from fcaudit.policy.jsontext import Location
from fcaudit.policy.redaction import MASK
from fcaudit.policy.rules import Expression, Scope

_OF_RULES = [name for name, reason in REASONS.items() if reason.stage == 7]
_JUDGING = Q(revision=0) | Q(kind__in=["ready", "held"]) | Q(kind="blocked", reason__in=_OF_RULES)


class RecordedInputs:
    """The facts, messages and earlier calls that one call's rules saw. Each is read from the database on first use."""

    def __init__(self, app: AppSetup, call: Call, turn: Turn) -> None:
        self.app, self.call, self.turn = app, call, turn
        mode: Any = call.mode
        bound_key = columns.rulings_from(call.rulings).bound_key
        self._conversation = Conversation(call.actor, call.conversation, turn.run_key, turn.pk, mode, bound_key)

    @cached_property
    def judging(self) -> Event:
        """The latest event of the call at which its rules were judged."""
        return Event.objects.filter(_JUDGING, call=self.call).only("at").latest("revision")

    @property
    def now(self) -> datetime:
        """A replayed call was judged as of its time in the log."""
        return self.call.created_at if self.call.mode == "check" else self.judging.at

    @cached_property
    def fact_calls(self) -> dict[str, Call]:
        ids = columns.rulings_from(self.call.rulings).facts
        found = Call.objects.defer("told", "rulings").in_bulk(ids.values())
        return {name: found[call_id] for name, call_id in ids.items() if call_id in found}

    @cached_property
    def said(self) -> list[Said] | None:
        """None if the conversation is too long to read, as with `calls`."""
        if (whole := conversations.said(self.app, self._conversation)) is None:
            return None
        last = max(self.turn.pk, first_id_at(self.now))
        earlier = [one for one in whole if one.turn_id <= last]
        # The store gives the true words, which no page may show.
        shown = as_sent([one.turn_id for one in earlier])
        return [one._replace(messages=shown[one.turn_id] or ()) for one in earlier]

    @cached_property
    def calls(self) -> list[PastCall] | None:
        if (whole := conversations.calls(self.app, self._conversation)) is None:
            return None
        then = self.judging.pk
        later = [one.id for one in whole if one.end_order >= then]
        in_doubt = Event.objects.filter(call__in=later, pk__lt=then, status=Status.UNKNOWN)
        settled_since = set(in_doubt.values_list("call", flat=True))
        return [
            replace(one, status="unknown", result=None) if one.id in settled_since else one
            for one in whole
            if one.end_order < then or one.id in settled_since
        ]

    def is_too_long_for(self, uses: Collection[str]) -> bool:
        return ("said" in uses and self.said is None) or ("calls" in uses and self.calls is None)

    def variables(self, uses: Collection[str], arguments: Any, facts: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a `Scope`. The conversation is read only if it is among `uses`."""
        calls = (self.calls or []) if "calls" in uses else []
        return {
            "args": arguments,
            "actor": self.call.actor,
            "roles": self.turn.roles or [],
            "now": self.now,
            "context": self.turn.context,
            "said": rule_variables.merged(self.said or []) if "said" in uses else [],
            "calls": [
                {"tool": one.tool, "arguments": one.arguments or {}, "status": one.status, "result": one.result}
                for one in calls
                if not one.is_fact
            ],
            "facts": dict(facts),
            "trust_returned": self.app.catalog.trust_returned,
        }

    def scope(self, uses: Collection[str]) -> Scope:
        """With the call's own arguments and facts."""
        facts = {name: one.result for name, one in self.fact_calls.items() if _gave_a_fact(one)}
        return Scope(**self.variables(uses, self.call.arguments, facts))


def _gave_a_fact(read: Call) -> bool:
    if read.status == Status.RETURNED:
        return catalog.definition(read.app_id, read.tool_version_id).can_rely_on(read.status)
    return read.status in (Status.SUCCEEDED, Status.ALLOWED)


def reads_a_mask(expressions: Collection[Expression], variables: Mapping[str, Any]) -> bool:
    reads = [read for one in expressions for read in one.reads.all]
    return any(read.touches(location) for location in _masks(variables, ()) for read in reads)


def _masks(value: Any, location: Location) -> Iterator[Location]:
    if isinstance(value, str) and MASK in value:
        yield location
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _masks(member, (*location, step))
