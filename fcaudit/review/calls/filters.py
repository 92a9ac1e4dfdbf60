"""Filters on calls: `CallFilterSet` for the API, and its subclasses for the admin's lists and queues.

docs/admin.md explains the parameters.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import django_filters
from django import forms
from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from fcaudit.admin import paging
from fcaudit.admin.filters import (
    AnyOfFilter,
    AnyText,
    Choice,
    ListFilterSet,
    SearchFilter,
    ToolName,
    is_stored_in,
)
from fcaudit.admin.vocabulary import WORDS
from fcaudit.core.checks import REASONS
from fcaudit.core.ids import first_id_at
from fcaudit.models import Call, Problem, Status
from fcaudit.reasons import FAULTS, RULE_REASONS
from fcaudit.review.calls import selection
from fcaudit.review.calls.selection import OBSERVABLE, CallSelection
from fcaudit.review.counts import rollup, totals
from fcaudit.review.search.index import Search

# These hold what an app or a model sent, which may have spaces around it.
_FREE_TEXT = ("tool", "actor", "conversation", "run", "model")

# No call is outside these. A time at the very end of the calendar could not be shown in every zone.
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


class MomentField(forms.DateTimeField):
    default_error_messages = {"invalid": _("give a date or a time, such as 2026-03-01 or 2026-03-01T14:30Z.")}

    def to_python(self, value: Any) -> datetime | None:
        try:
            moment = super().to_python(value)
            return moment and moment.astimezone(UTC)
        except OverflowError:
            raise forms.ValidationError(self.error_messages["invalid"]) from None


class MomentFilter(django_filters.DateTimeFilter):
    """Filters by time through the id. Ids sort by time, and every index on calls ends in the id."""

    field_class = MomentField

    def filter(self, qs: QuerySet[Call], value: datetime | None) -> QuerySet[Call]:
        return super().filter(qs, value and first_id_at(value))


class CallFilterSet(django_filters.FilterSet):
    status = AnyOfFilter(allowed=Status.values)
    reason = AnyOfFilter()
    tool = AnyOfFilter()
    actor = AnyOfFilter()
    conversation = AnyOfFilter()
    run = AnyOfFilter()
    model = AnyOfFilter()
    would_block = AnyOfFilter()
    since = MomentFilter("id", "gte")
    until = MomentFilter("id", "lt")
    q = SearchFilter(help_text="A whole value in the arguments, or a call's id, actor or conversation, in any case.")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for column in self.filters.keys() & _FREE_TEXT:
            self.filters[column].extra["is_stored"] = is_stored_in(self.queryset, column)


class _BoundedMomentField(MomentField):
    widget = forms.DateTimeInput({"type": "datetime-local", "step": "any"}, format="%Y-%m-%dT%H:%M:%S")

    def to_python(self, value: Any) -> datetime | None:
        moment = super().to_python(value)
        return moment and min(max(moment, _EARLIEST), _LATEST)


class _Moment(MomentFilter):
    field_class = _BoundedMomentField


def _in_words(codes: Iterable[str]) -> dict[str, Any]:
    return {code: WORDS.get(code, code) for code in codes}


def _as_codes(codes: Iterable[str]) -> dict[str, Any]:
    return {code: code for code in codes}


class _CallFilters(ListFilterSet, CallFilterSet):
    """The filters that every list of calls in the admin has.

    `filter_queryset` suits a small set of calls, such as the held ones. Lists of all calls use `selection`, which pages
    through an index (see admin/paging.py).
    """

    reason = Choice(_as_codes(REASONS), label=capfirst(WORDS["reason"]))
    tool = ToolName("tools", label=_("Tool"))
    model = AnyText("models", label=_("Model"))
    actor = AnyText(label=_("Actor"))
    conversation = AnyText(label=capfirst(WORDS["conversation"]))
    q = SearchFilter(label=_("Value"), method="holding", widget=forms.TextInput({"size": 10}))
    since = _Moment("id", "gte", label=_("From"))
    until = _Moment("id", "lt", label=_("Until"))
    # These filters of the API are switched off. No index serves `run`, and the others mean nothing in a queue.
    run: Any = None
    status: Any = None
    would_block: Any = None

    class Meta:
        model = Call
        fields = ()

    @cached_property
    def search(self) -> Search | None:
        return selection.begin_search(self.request, self.apps, self.given["q"])

    def holding(self, calls: QuerySet[Call], name: str, text: str) -> QuerySet[Call]:
        assert self.search is not None
        return calls.filter(RawSQL(*self.search.as_test(), BooleanField()))

    @cached_property
    def selection(self) -> CallSelection:
        return CallSelection(self.apps, self._columns(), self.given["since"], self.given["until"], search=self.search)

    def _columns(self) -> dict[str, list[str]]:
        return {name: self.given[name] for name in selection.INDEXED if self.given.get(name)}

    @cached_property
    def tools(self) -> list[str]:
        """The names to suggest: those that the running totals know."""
        return totals.tools([app.pk for app in self.apps])

    @cached_property
    def models(self) -> list[str]:
        return totals.models([app.pk for app in self.apps])


class QueueFilters(_CallFilters):
    controls = ("tool", "actor", "q")

    def among(self, queue: QuerySet[Call], rows: QuerySet[Call]) -> QuerySet[Call]:
        """The `rows` that are in the queue and pass the filters.

        Under a filter the queue is a subquery, or SQLite would read every call of a tool to find the few that wait.
        """
        if not any(self.given.values()):
            return rows & queue
        return self.filter_queryset(rows.filter(pk__in=queue.values("pk")))

    @property
    def carried(self) -> list[tuple[str, str]]:
        """A queue's form has no fields for dates, so they are carried as hidden fields."""
        return super().carried + [(end, self.given[end].isoformat()) for end in ("since", "until") if self.given[end]]


class OutcomeFilters(QueueFilters):
    only = Choice(
        {"unknown": _("only writes that nobody has settled"), "disputed": _("only disputed settlings")},
        label="",
        method="of_kind",
    )

    def of_kind(self, calls: QuerySet[Call], name: str, kinds: list[str]) -> QuerySet[Call]:
        return calls if len(kinds) > 1 else calls.filter(disputed_at__isnull=kinds == ["unknown"])


def _problem_numbers(texts: list[str]) -> None:
    if not all(text.isdecimal() and len(text) <= 18 for text in texts):
        raise forms.ValidationError(_("give the number in the address of a problem's page."))


class _Switch(Choice):
    """A filter that is `yes` or `no`. Each answer has its label and its SQL condition."""

    def __init__(self, yes: tuple[Any, paging.Condition], no: tuple[Any, paging.Condition]) -> None:
        super().__init__({"yes": yes[0], "no": no[0]}, label="")
        self.conditions = {"yes": yes[1], "no": no[1]}


class CallListFilters(_CallFilters):
    controls: tuple[str, ...] = ("status", "reason", "fault", "q", "tool", "model", "actor")

    status = Choice(_in_words(Status.values), label=capfirst(WORDS["status"]))
    fault = Choice(_in_words(FAULTS), label=capfirst(WORDS["fault"]))
    would_block = Choice({**_as_codes(OBSERVABLE), "any": _("Any")}, label=capfirst(WORDS["would_block"]))
    rule = AnyText(label=capfirst(WORDS["rule"]))
    problem = AnyText(label=_("Problem"), validators=[_problem_numbers])
    dated = Choice({"rejected": _("rejected in this period")}, label="")
    repaired = Choice({"yes": _("repaired on the next try"), "no": _("blocked again on the next try")}, label="")
    proposed = _Switch(
        yes=(_("without reads that fetched facts"), selection.PROPOSED),
        no=(_("only reads that fetched facts"), paging.Condition("fact_for_id IS NOT NULL")),
    )
    ended = _Switch(yes=(_("ended"), selection.ENDED), no=(_("not ended"), paging.Condition("ended_at IS NULL")))
    registered = _Switch(
        yes=(_("the name was a tool"), paging.Condition("tool_version_id IS NOT NULL")),
        no=(_("the name was no tool"), selection.UNREGISTERED),
    )

    def describe(self, name: str, value: Any) -> str:
        if name == "problem":
            names = {str(one.pk): str(one) for one in Problem.objects.filter(app__in=self.apps, pk__in=value)}
            value = [names.get(number, number) for number in value]
        return super().describe(name, value)

    @cached_property
    def selection(self) -> CallSelection:
        given, wanted = self.given, self._columns()
        if "any" in given["would_block"]:
            wanted["would_block"] = OBSERVABLE
        if faults := given["fault"]:
            # A fault follows from the reason, which has an index.
            wanted["reason"] = [reason for reason in wanted.get("reason", REASONS) if REASONS[reason].fault in faults]
        conditions = [
            declared.conditions[given[name][0]]
            for name, declared in self.filters.items()
            if isinstance(declared, _Switch) and len(given[name]) == 1
        ]
        if given["rule"]:
            column = "would_block" if "would_block" in wanted else "reason"
            wanted[column] = [reason for reason in wanted.get(column, REASONS) if reason in RULE_REASONS]
            conditions.append(selection.first_rule_among(given["rule"]))
            conditions += [selection.NOT_BLOCKED] if column == "would_block" else []
        of_rejection: dict[str, list[Any]] = {
            "problem_id": [int(number) for number in given["problem"]],
            "repaired": [answer == "yes" for answer in given["repaired"]],
        }
        chosen = CallSelection(
            self.apps,
            wanted,
            given["since"],
            given["until"],
            tuple(conditions),
            search=self.search,
            of_rejection=tuple(paging.among(column, values) for column, values in of_rejection.items() if values),
            dated_by_rejection=bool(given["dated"]),
        )
        if chosen.needs_rejections:
            rollup.catch_up()
        return chosen
