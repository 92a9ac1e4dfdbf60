"""Which calls a query string asks for. `links.py` lists the parameters."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.db.models.functions import Substr
from django.http import HttpRequest

from fcaudit.admin import access, paging
from fcaudit.checks.jsontext import printable
from fcaudit.errors import RequestError
from fcaudit.models import App, Call, Status
from fcaudit.models.fields import first_id_at
from fcaudit.reasons import FAULTS, REASONS

OBSERVABLE = [name for name, reason in REASONS.items() if reason.stage and reason.stage >= 3]

_CHOICES = {"status": Status.values, "reason": list(REASONS), "fault": FAULTS, "would_block": [*OBSERVABLE, "any"]}
# The first of these that is asked for names the index to walk, so they run from the likely rarest to the commonest.
_INDEXED = ("conversation", "actor", "would_block", "reason", "status", "tool", "model")
_MOMENT = forms.DateTimeField(required=False)
_UNREAD = ("raw_arguments", "raw_name", "arguments", "result", "told", "fixups", "wire", "encrypted_arguments")


@dataclass(frozen=True)
class Selection:
    apps: list[App]
    # Each column that is filtered, and the values that it may have.
    wanted: dict[str, list[str]]
    since: datetime | None = None
    until: datetime | None = None

    def having(self, **wanted: list[str] | None) -> "Selection":
        """The same with these columns replaced, or with None, not filtered."""
        merged = {**self.wanted, **wanted}
        return replace(self, wanted={column: values for column, values in merged.items() if values is not None})

    def walk(self, *extra: paging.Condition) -> paging.Walk:
        columns = [column for column in _INDEXED if column in self.wanted]
        columns.sort(key=lambda column: column == "status" and Status.SUCCEEDED in self.wanted[column])
        conditions = [*extra, *(paging.one_of(column, self.wanted[column]) for column in columns[1:])]
        if self.until:
            conditions.append(paging.Condition("id < %s", [first_id_at(self.until)]))
        lane: Any = {"column": columns[0], "values": self.wanted[columns[0]]} if columns else {}
        lowest = self.since and first_id_at(self.since)
        return paging.Walk(Call, [app.pk for app in self.apps], conditions=conditions, lowest_id=lowest, **lane)


def read(request: HttpRequest) -> Selection:
    wanted = {name: values for name in (*_INDEXED, "fault") if (values := _values(request, name))}
    if "any" in wanted.get("would_block", ()):
        wanted["would_block"] = OBSERVABLE
    if faults := wanted.pop("fault", None):
        # A fault follows from the reason, which has an index.
        wanted["reason"] = [reason for reason in wanted.get("reason", REASONS) if REASONS[reason].fault in faults]
    return Selection(access.chosen_apps(request), wanted, _moment(request, "since"), _moment(request, "until"))


def _values(request: HttpRequest, name: str) -> list[str]:
    # The second spelling is Django's own.
    values = list(dict.fromkeys(filter(None, request.GET.getlist(name) + request.GET.getlist(f"{name}__exact"))))
    for value in values:
        if name in _CHOICES and value not in _CHOICES[name]:
            raise RequestError(f"{name}: '{printable(value, 60)}' is not one of {', '.join(_CHOICES[name])}.")
    return values


def _moment(request: HttpRequest, name: str) -> datetime | None:
    try:
        moment = _MOMENT.clean(request.GET.get(name))
        return moment and moment.astimezone(UTC)
    except (forms.ValidationError, OverflowError):
        raise RequestError(f"{name}: give a date or a time, such as 2026-03-01 or 2026-03-01T14:30Z.") from None


def listed(excerpt: int = 300) -> QuerySet[Call]:
    """Calls without the columns that may be megabytes long. `excerpt` is the start of the raw arguments."""
    return Call.objects.defer(*_UNREAD).annotate(excerpt=Substr("raw_arguments", 1, excerpt))
