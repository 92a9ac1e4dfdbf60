"""The home page: what went wrong in a period, and what to do first."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, gettext_noop

from fcaudit.admin import access
from fcaudit.admin.site import NavEntry, site
from fcaudit.core.checks import REASONS
from fcaudit.models import Problem
from fcaudit.registry.tools.mcp_servers import pages as server_changes
from fcaudit.review.calls.figures import REJECTED, CountRow, Figure
from fcaudit.review.counts import charts, totals
from fcaudit.review.guards import coverage
from fcaudit.review.problems import advice, name_groups, name_pages, open_effects, pages, triage
from fcaudit.review.queues import pages as queues
from fcaudit.review.scope import PageScope

_BROKEN = ("failed", "unknown")
# The chart's series, from the bottom of a bar up. Failures are at the bottom, where bars are easiest to compare.
_OUTCOMES = (
    (gettext_noop("Blocked"), "bad", ("blocked",)),
    (gettext_noop("Duplicate"), "info", ("duplicate",)),
    (gettext_noop("Failed or unknown"), "odd", _BROKEN),
    (gettext_noop("Refused"), "warn", ("refused",)),
    (gettext_noop("Skipped or not ended"), "neutral", ("skipped", "held", "queued", "running")),
    (gettext_noop("Returned"), "plain", ("returned",)),
    (gettext_noop("Succeeded or allowed"), "good", ("succeeded", "allowed")),
)
_LISTED = 8
_MOST_TOOLS = 50


class _Rank(NamedTuple):
    figure: Figure
    label: str
    aside: str = ""
    is_code: bool = False


@site.page("", "index", nav=NavEntry("Review", 0, gettext_lazy("Dashboard")))
def dashboard(request: HttpRequest) -> HttpResponse:
    scope = PageScope(request)
    apps, period = scope.apps, scope.period
    every_call, observed = _read(scope)
    rejected = every_call.where(status=REJECTED)
    first = triage.commonest(apps, period, Problem.objects.filter(triage.in_state("open"), app__in=apps), 0, 5)
    groups = list(name_groups.commonest(apps, last_seen__gte=period.since)[:5])
    verdicts = triage.tallies(apps, period.buckets, "app")
    return scope.render(
        "fcaudit/counts/dashboard.html",
        _("Dashboard"),
        **_headline(scope, every_call),
        **_over_time(scope),
        observed=observed,
        repairs=scope.figure(CountRow(calls, repaired=repaired) for _app, repaired, calls in verdicts),
        waiting=queues.waiting(request),
        server_changes=server_changes.waiting(request),
        unguarded=coverage.unguarded(access.chosen_apps(request)),
        most_waiting=queues.MOST_COUNTED,
        problems=pages.listed(scope, first),
        questions=open_effects.questions(scope)[:5],
        groups=name_pages.listed(scope, groups),
        problems_url=scope.link("problems"),
        reasons=_ranking(_by_reason(rejected)),
        rejected_tools=_ranking(_by_tool(rejected)),
        models=_ranking(_by_model(rejected)),
        faults=_ranking(_by_fault(every_call)),
        tools=_tools(scope, every_call),
    )


def _read(scope: PageScope) -> tuple[Figure, Figure]:
    """Every call of the period, and those that would have been blocked."""
    rows, observed = [], []
    for app_id, tool, model, status, reason, calls in totals.within(
        scope.apps, scope.period.buckets, "app", "tool", "model", "status", "reason"
    ):
        if status == totals.WOULD_BLOCK:
            observed.append(CountRow(calls))
        else:
            fault = REASONS[reason].fault if reason else ""
            rows.append(
                CountRow(calls, scope.app_names[app_id], tool, tool != totals.NONE, model, status, reason, fault)
            )
    return scope.figure(rows), scope.figure(observed, would_block="any", ended=True)


def _headline(scope: PageScope, every_call: Figure) -> dict[str, Any]:
    before = Counter(dict(totals.within(scope.apps, scope.period.buckets_before, "status")))
    del before[totals.WOULD_BLOCK]

    def part(statuses: tuple[str, ...]) -> dict[str, Any]:
        figure = every_call.where(status=statuses)
        share = figure.calls / every_call.calls if figure.calls else 0
        return {"figure": figure, "share": share, "before": sum(before[status] for status in statuses)}

    return {"total": every_call, "total_before": before.total(), "rejected": part(REJECTED), "broken": part(_BROKEN)}


def _over_time(scope: PageScope) -> dict[str, Any]:
    bars: Counter[tuple[Any, str]] = Counter()
    for start, status, calls in totals.within(scope.apps, scope.period.buckets_of_bars, "start", "status"):
        bars[scope.period.bar_of(start), status] += calls
    figure = scope.figure(CountRow(calls, status=status, since=since) for (since, status), calls in bars.items())
    series = [charts.Series(_(label), tone, figure.where(status=statuses)) for label, tone, statuses in _OUTCOMES]
    chart = charts.stacked(scope.period, series, _("Calls over time, by outcome"))
    return {"chart": chart, "legend": [one for one in series if one.figure.calls]}


def _ranking(ranks: list[_Rank]) -> dict[str, Any]:
    ranks = sorted((rank for rank in ranks if rank.figure.calls), key=lambda rank: -rank.figure.calls)
    shown = [(rank, round(100 * rank.figure.calls / ranks[0].figure.calls)) for rank in ranks[:_LISTED]]
    return {"shown": shown, "more": len(ranks) - len(shown)}


def _by_reason(rejected: Figure) -> list[_Rank]:
    return [_Rank(figure, advice.on(reason).headline, reason) for reason, figure in rejected.by("reason").items()]


def _by_tool(rejected: Figure) -> list[_Rank]:
    tools = [_Rank(figure, tool, is_code=True) for tool, figure in rejected.where(registered=True).by("tool").items()]
    return [*tools, _Rank(rejected.where(reason="unknown_tool"), _("Unknown names"))]


def _by_model(rejected: Figure) -> list[_Rank]:
    ranks = []
    for model, figure in rejected.by("model").items():
        if model in (totals.NONE, totals.OTHER_MODELS):
            # The list has no filter for these.
            filters = {**rejected.filters, "unnamed": None if model else 1}
            figure = replace(figure, page="calls_of_other_models", filters=filters)
        ranks.append(_Rank(figure, model or _("No model named"), is_code=bool(model)))
    return ranks


def _by_fault(every_call: Figure) -> list[_Rank]:
    return [_Rank(figure, *advice.on_fault(fault)) for fault, figure in every_call.by("fault").items() if fault]


def _tools(scope: PageScope, every_call: Figure) -> dict[str, Any]:
    apps = every_call.where(registered=True).by("app")
    tools = [(app, tool, figure) for app, of_app in apps.items() for tool, figure in of_app.by("tool").items()]
    tools.sort(key=lambda entry: -entry[2].calls)
    timed = totals.latencies(scope.apps, scope.period.buckets)
    latencies = {(scope.app_names[app_id], tool): latency for (app_id, tool), latency in timed.items()}
    shown = [
        {"name": tool, "app": app, "url": figure.url, "latency": latencies.get((app, tool))}
        | {"figures": [figure, figure.where(status=REJECTED), figure.where(status=_BROKEN)]}
        for app, tool, figure in tools[:_MOST_TOOLS]
    ]
    return {"shown": shown, "more": len(tools) - len(shown)}
