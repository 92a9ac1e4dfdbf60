"""Which calls a report covers, and its figures as JSON.

The figures hold no actor, conversation, argument value or result, so they can be kept after those are erased.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from django.db.models import Count, Q, QuerySet
from django.urls import reverse
from django.utils import translation

from fcaudit.audit import sealing
from fcaudit.core.checks import REASONS
from fcaudit.core.ids import first_id_at
from fcaudit.engine.database import sql
from fcaudit.models import App, Call, Problem, Rejection
from fcaudit.review.counts import buckets
from fcaudit.review.problems import advice, name_groups, name_matching, open_effects

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CHUNK = 200

_LISTED = 10
_NAMES_GROUPED = 2000

Tallies = dict[Problem, Counter[str]]


@dataclass(frozen=True)
class ReportedCalls:
    """The rejected calls of one app and period.

    They go by when they were rejected, so one that was first held for a while is not missed.
    """

    app_id: int
    since: datetime
    until: datetime
    filters: dict[str, list[str]] = field(default_factory=dict)

    def before(self) -> "ReportedCalls":
        """The same length of time, just before."""
        length = min(self.until - self.since, max(self.since, _EPOCH) - _EPOCH)
        return replace(self, since=self.since - length, until=self.since)

    def _where(self, **columns: str) -> dict[str, list[str]]:
        return {f"{column}__in": self.filters[name] for name, column in columns.items() if self.filters.get(name)}

    def rejections(self) -> QuerySet[Rejection]:
        chosen = self._where(tools="call__tool", models="call__model", reasons="problem__reason")
        return Rejection.objects.filter(app=self.app_id, at__gte=self.since, at__lt=self.until, **chosen)

    def proposed(self) -> QuerySet[Call]:
        period = {"id__gte": first_id_at(self.since), "id__lt": first_id_at(self.until)}
        chosen = self._where(tools="tool", models="model")
        return Call.objects.filter(app=self.app_id, fact_for=None, **period, **chosen)

    def calls(self, *, newest_first: bool = False) -> Iterator[Call]:
        """A few at a time, with no cursor or transaction held open in between."""
        sign, onward = ("-", "lt") if newest_first else ("", "gt")
        ordered = self.rejections().order_by(f"{sign}at", f"{sign}call_id").values_list("at", "call_id")
        left = ordered
        while chunk := list(left[:_CHUNK]):
            found = Call.objects.defer("result", "told", "arguments", "rulings").in_bulk([pk for _, pk in chunk])
            # A slow download must not keep a connection from the gate.
            sql.release()
            yield from (found[call_id] for _, call_id in chunk if call_id in found)
            at, call_id = chunk[-1]
            beyond = Q(**{f"at__{onward}": at}) | Q(**{f"call__{onward}": call_id})
            left = ordered.filter(beyond, **{f"at__{onward}e": at})


# The figures are stored, and read by programs. Pages and emails translate their words as they show them.
@translation.override("en")
def build(selection: ReportedCalls, name: str, time_zone: str = "UTC") -> dict[str, Any]:
    """The figures of a report. Call `rollup.catch_up()` first. `rendering.with_links` adds the links to the calls."""
    app, before = App.objects.get(pk=selection.app_id), selection.before()
    now, earlier = _tallies(selection), _tallies(before)
    listed = [
        _problem(problem, tally, earlier, selection) for problem, tally in now.items() if problem.state != "muted"
    ]
    names = name_groups.names_among(app.pk, selection.rejections(), _NAMES_GROUPED)
    groups = name_matching.group(names, name_groups.tools_of(app.pk))[:_LISTED]
    return {
        "name": name,
        "app": app.name,
        "since": _iso(selection.since),
        "until": _iso(selection.until),
        "time_zone": time_zone,
        "filters": {key: values for key, values in selection.filters.items() if values},
        "totals": _totals(selection, now),
        "previous": _totals(before, earlier) | {"since": _iso(before.since), "until": _iso(before.until)},
        "reasons": _reasons(now, earlier),
        "rules": [_problem(problem, tally, earlier, selection) for problem, tally in now.items() if problem.rule],
        "problems": listed[:_LISTED],
        "new_problems": [problem for problem in listed if problem["new"]][: 2 * _LISTED],
        "undeclared_repeats": _undeclared_repeats(selection),
        "unknown_names": [group | {"names": group["names"][:_LISTED]} for group in groups],
        "unknown_names_url": f"{reverse('admin:unknown_names')}?{urlencode({'app': app.name})}",
        "checkpoint": sealing.latest_checkpoint(),
    }


def _iso(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def _tallies(selection: ReportedCalls) -> Tallies:
    """Commonest first."""
    counts = {"calls": Count("*"), "retried": Count("repaired"), "passed": Count("pk", filter=Q(repaired=True))}
    found = list(selection.rejections().values("problem").annotate(**counts).order_by("-calls", "problem_id"))
    problems = Problem.objects.in_bulk([row["problem"] for row in found])
    return {problems[row["problem"]]: Counter({name: row[name] for name in counts}) for row in found}


def _repairs(tally: Counter[str]) -> dict[str, Any]:
    rate = round(tally["passed"] / tally["retried"], 4) if tally["retried"] else None
    return {"retried": tally["retried"], "repaired": tally["passed"], "repair_rate": rate}


def _by_reason(tallies: Tallies) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = {}
    for problem, tally in tallies.items():
        found.setdefault(problem.reason, Counter()).update(tally)
    return found


def _totals(selection: ReportedCalls, tallies: Tallies) -> dict[str, Any]:
    whole = sum(tallies.values(), Counter())
    duplicates = _by_reason(tallies).get("duplicate", Counter())["calls"]
    counts = {"rejected": whole["calls"], "blocked": whole["calls"] - duplicates, "duplicate": duplicates}
    return {"calls": selection.proposed().count(), **counts, **_repairs(whole)}


def _reasons(now: Tallies, earlier: Tallies) -> list[dict[str, Any]]:
    before = _by_reason(earlier)
    return [
        {
            "reason": reason,
            "headline": advice.on(reason).headline,
            "fault": REASONS[reason].fault,
            "count": tally["calls"],
            "previous": before.get(reason, Counter())["calls"],
            **_repairs(tally),
        }
        for reason, tally in sorted(_by_reason(now).items(), key=lambda item: -item[1]["calls"])
    ]


def _undeclared_repeats(selection: ReportedCalls) -> list[dict[str, Any]]:
    """These calls were let through, so they are in none of the report's other figures."""
    if (reasons := selection.filters.get("reasons")) and "duplicate" not in reasons:
        return []
    tools = open_effects.repeated([selection.app_id], buckets.covering(selection.since, selection.until))
    # The running totals go by whole hours, and a report's period need not.
    repeats = selection.proposed().filter(would_block="duplicate", tool__in=[tool.name for tool in tools])
    return list(repeats.values("tool").annotate(count=Count("*")).order_by("-count", "tool")[:_LISTED])


def _problem(problem: Problem, tally: Counter[str], earlier: Tallies, selection: ReportedCalls) -> dict[str, Any]:
    return {
        "id": problem.pk,
        "tool": problem.tool or None,
        "reason": problem.reason,
        "path": None if problem.rule else problem.path or None,
        "rule": problem.rule or None,
        **advice.on(problem.reason)._asdict(),
        "state": problem.state,
        "new": problem.first_seen >= selection.since,
        "count": tally["calls"],
        "previous": earlier.get(problem, Counter())["calls"],
        **_repairs(tally),
        "url": reverse("admin:problem", args=[problem.pk]),
    }
