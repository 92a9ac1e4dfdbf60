"""Turns the filters of a list of calls into a query that reads one page through the best index."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.db.models.functions import Substr
from django.http import HttpRequest
from django.utils.translation import gettext as _

from fcaudit.admin import paging
from fcaudit.core.calls import WITH_RESULT
from fcaudit.core.checks import REASONS
from fcaudit.core.ids import first_id_at
from fcaudit.engine.database import sql
from fcaudit.models import UNENDED, App, Call
from fcaudit.models.fields import to_json
from fcaudit.review.counts import store
from fcaudit.review.search import index
from fcaudit.review.search.index import Search

OBSERVABLE = [name for name, reason in REASONS.items() if reason.stage and reason.stage >= 3]

# The indexed columns, most selective first. The first one that is filtered decides which index is read.
INDEXED = ("conversation", "actor", "would_block", "reason", "status", "tool", "model")
_UNREAD = (
    *("raw_arguments", "raw_name", "arguments", "encrypted_arguments", "fixups", "undeclared"),
    *("result", "told", "wire", "footprint", "rulings"),
)
PROPOSED = paging.Condition(store.PROPOSED)
# A blocked call keeps the problems that stopped it, and not those that were only observed.
NOT_BLOCKED = paging.Condition("status <> 'blocked'")
ENDED = paging.Condition("ended_at IS NOT NULL")
UNREGISTERED = paging.Condition("tool_version_id IS NULL")


@dataclass(frozen=True)
class CallSelection:
    apps: list[App]
    # Each column that is filtered, and the values that it may have.
    wanted: dict[str, list[str]]
    since: datetime | None = None
    until: datetime | None = None
    # Further conditions, which are tested on each row that the index gives.
    conditions: tuple[paging.Condition, ...] = ()
    search: Search | None = None
    # Conditions on the call's row in the table of rejections. With any of them, only rejected calls are found.
    of_rejection: tuple[paging.Condition, ...] = ()
    # `since` and `until` are about when a call was rejected, as in reports, and not when it was proposed.
    dated_by_rejection: bool = False

    @property
    def needs_rejections(self) -> bool:
        return bool(self.of_rejection) or self.dated_by_rejection

    def having(self, **wanted: list[str] | None) -> "CallSelection":
        """A copy with the filters on these columns replaced. None removes a column's filter."""
        merged = {**self.wanted, **wanted}
        return replace(self, wanted={column: values for column, values in merged.items() if values is not None})

    def walk(self, *extra: paging.Condition) -> paging.Walk:
        if self.needs_rejections:
            return self._walk_rejections(extra)
        columns = [column for column in INDEXED if column in self.wanted]
        columns.sort(key=self._is_common)
        conditions = [*extra, *self.conditions, *(paging.one_of(column, self.wanted[column]) for column in columns[1:])]
        if self.until:
            conditions.append(paging.Condition("id < %s", [first_id_at(self.until)]))
        lane: Any = {"column": columns[0], "values": self.wanted[columns[0]]} if columns else {}
        lowest = self.since and first_id_at(self.since)
        walk = paging.Walk(Call, [app.pk for app in self.apps], conditions=conditions, lowest_id=lowest, **lane)
        return _narrowed_by_search(walk, self.search)

    def _is_common(self, column: str) -> bool:
        """Whether the filter on this column matches so many calls that another index should be preferred."""
        if column == "reason":
            # Many calls have the reason `unknown_tool`, but few have any one unknown name, so the index on tool is
            # better.
            return "tool" in self.wanted and UNREGISTERED in self.conditions
        return column == "status" and any(status in self.wanted[column] for status in WITH_RESULT)

    def _walk_rejections(self, extra: Iterable[paging.Condition]) -> paging.Walk:
        of_call = [*extra, *self.conditions, *(paging.one_of(*pair) for pair in self.wanted.items())]
        if self.search:
            of_call.append(paging.Condition(*self.search.as_test()))
        ends = [(test, moment) for test, moment in ((">=", self.since), ("<", self.until)) if moment]
        apps = [app.pk for app in self.apps]
        if self.dated_by_rejection:
            own = [paging.among("app_id", apps), *(paging.Condition(f"at {test} %s", [end]) for test, end in ends)]
        else:
            # The + keeps SQLite from reading all of an app's rejections through the index by time.
            own = [paging.among("app_id" if sql.POSTGRES else "+app_id", apps)]
            own += [paging.Condition(f"call_id {test} %s", [first_id_at(end)]) for test, end in ends]
        return _RejectionWalk(Call, apps, conditions=of_call, of_rejection=[*own, *self.of_rejection])


def first_rule_among(names: list[str]) -> paging.Condition:
    """The first rule that the call broke is one of these.

    `problems` is JSON text, so this looks at its first `"rule":`.
    """
    first = f"""nullif({store.FIND}(problems, '"rule":'), 0)"""
    places = ", ".join([f"{store.FIND}(problems, %s)"] * len(names))
    return paging.Condition(f"{first} IN ({places})", [to_json({"rule": name})[1:-1] for name in names])


def listed(excerpt: int = 1000) -> QuerySet[Call]:
    """Calls without the columns that may be megabytes long. `excerpt` is the start of the raw arguments."""
    return Call.objects.defer(*_UNREAD).annotate(excerpt=Substr("raw_arguments", 1, excerpt))


def disputed(apps: Iterable[App | int]) -> QuerySet[Call]:
    """Calls that a person settled, and whose tool then gave a late result that says otherwise."""
    return Call.objects.filter(app__in=list(apps), disputed_at__isnull=False)


@dataclass(frozen=True)
class _RejectionWalk(paging.Walk):
    """Finds calls from their rejections, which are indexed by problem and by the time of the rejection."""

    # Conditions on the rejection. They include the one on the app, because how that is written decides which index is
    # read.
    of_rejection: Sequence[paging.Condition] = ()

    def ids(self, limit: int, before: Any = None) -> list[Any]:
        if not self.apps:
            return []
        onward = [] if before is None else [paging.Condition("call_id < %s", [before])]
        own = paging.all_of([*self.of_rejection, *onward])
        of_call = paging.all_of(self.conditions)
        found = store.select(
            f"SELECT call_id FROM fcaudit_rejection WHERE {own.text}"
            # A scalar subquery, since with EXISTS a planner may start from the calls and read them all.
            f" AND (SELECT {of_call.text} FROM fcaudit_call WHERE id = call_id) ORDER BY call_id DESC LIMIT {limit}",
            *own.parameters,
            *of_call.parameters,
        )
        return [sql.as_uuid(call_id) for (call_id,) in found]


def begin_search(request: HttpRequest, apps: list[App], text: str) -> Search | None:
    """The search for `text`, if there is any. The index is brought up to date, or the reader is told that it is not."""
    if not text:
        return None
    if not index.catch_up():
        messages.warning(
            request, _("The search index is still catching up, so some calls may be missing. Try again soon.")
        )
    return Search(apps, text)


@dataclass(frozen=True, kw_only=True)
class _SearchWalk(paging.Walk):
    """Reads the search index, and tests the other filters on each call that it gives."""

    search: Search

    def ids(self, limit: int, before: Any = None) -> list[Any]:
        in_lanes = [paging.one_of(self.column, self.values)] if self.column else []
        return self.search.ids(limit, [*self.conditions, *in_lanes], lowest=self.lowest_id, before=before)


def _narrowed_by_search(walk: paging.Walk, search: Search | None) -> paging.Walk:
    if search is None:
        return walk
    # A conversation or a queue holds few calls, while a common value may be in most. So read those few, and look each
    # up.
    if walk.column == "conversation" or (walk.column == "status" and set(walk.values) <= set(UNENDED)):
        return replace(walk, conditions=[*walk.conditions, paging.Condition(*search.as_test())])
    return _SearchWalk(**vars(walk), search=search)
