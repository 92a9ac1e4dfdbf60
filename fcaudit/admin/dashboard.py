"""The home page: what went wrong in a period, and what to do first."""

from collections import Counter, defaultdict
from functools import partial
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse

from fcaudit.admin import charts, problems, selection, unknown_names
from fcaudit.admin.scope import Scope
from fcaudit.admin.site import Entry, link, site
from fcaudit.models import Problem
from fcaudit.reasons import REASONS
from fcaudit.review import advice, awaiting, buckets, counts, unknown
from fcaudit.review import problems as standings

_REJECTED = ("blocked", "duplicate")
_BROKEN = ("failed", "unknown")
# From the foot of a bar upwards, so that what went wrong has a level base to be compared on.
_OUTCOMES = (
    ("Blocked", "bad", ("blocked",)),
    ("Duplicate", "info", ("duplicate",)),
    ("Failed or unknown", "odd", _BROKEN),
    ("Refused", "warn", ("refused",)),
    ("Skipped or not ended", "neutral", ("skipped", "held", "queued", "running")),
    ("Succeeded or allowed", "good", ("succeeded", "allowed")),
)
_LISTED = 8
_MOST_TOOLS = 50


class _Counted(NamedTuple):
    app: int
    tool: str
    model: str
    status: str
    reason: str
    calls: int


@site.page("", "index", nav=Entry("Review", 0, "Dashboard"))
def dashboard(request: HttpRequest) -> HttpResponse:
    scope = Scope(request)
    apps, period = scope.apps, scope.period
    every_row = [_Counted(*row) for row in counts.within(apps, period.buckets, *_Counted._fields[:-1])]
    rows = [row for row in every_row if row.status != counts.WOULD_BLOCK]
    rejected = [row for row in rows if row.status in _REJECTED]
    first = standings.commonest(apps, period, Problem.objects.filter(standings.in_state("open"), app__in=apps), 0, 5)
    groups = list(unknown.commonest(apps, last_seen__gte=period.since)[:5])
    return scope.render(
        "dashboard",
        "Dashboard",
        **_headline(scope, every_row),
        **_over_time(scope),
        waiting=_waiting(scope),
        problems=problems.listed(scope, first),
        groups=unknown_names.listed(scope, groups),
        problems_url=scope.link("problems"),
        reasons=_by_reason(scope, rejected),
        rejected_tools=_by_tool(scope, rejected),
        models=_by_model(scope, rejected),
        faults=_by_fault(scope, rows),
        tools=_tools(scope, rows),
    )


def _sum(rows: list[_Counted], column: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for row in rows:
        found[getattr(row, column)] += row.calls
    return found


def _headline(scope: Scope, rows: list[_Counted]) -> dict[str, Any]:
    now = _sum(rows, "status")
    before = Counter(dict(counts.within(scope.apps, scope.period.buckets_before, "status")))
    observed, _ = now.pop(counts.WOULD_BLOCK, 0), before.pop(counts.WOULD_BLOCK, 0)

    def figure(*statuses: str) -> dict[str, Any]:
        calls, earlier = (sum(found[status] for status in statuses or found) for found in (now, before))
        share = calls / now.total() if calls else 0
        return {"calls": calls, "before": earlier, "share": share, "url": scope.calls(status=statuses)}

    retried, repaired = standings.repairs(scope.apps, scope.period)
    return {
        "total": figure(),
        "rejected": figure(*_REJECTED),
        "broken": figure(*_BROKEN),
        "observed": {"calls": observed, "url": scope.calls(would_block="any")},
        "repairs": {"retried": retried, "repaired": repaired, "rate": repaired / retried if retried else None},
    }


def _waiting(scope: Scope) -> dict[str, Any]:
    """For a reviewer, however long ago they were proposed."""
    found = dict(counts.within(scope.apps, buckets.covering(None, None), "status", status__in=["held", "unknown"]))
    found["held"] = max(0, found.get("held", 0) - awaiting.users(scope.apps))
    found["disputed"] = selection.disputed(scope.apps).count()
    return {
        status: {"calls": found.get(status, 0), "url": link(queue, app=scope.app)}
        for status, queue in (("held", "approvals"), ("unknown", "outcomes"), ("disputed", "outcomes"))
    }


def _over_time(scope: Scope) -> dict[str, Any]:
    counted = Counter(
        {
            (start, status): calls
            for start, status, calls in counts.within(scope.apps, scope.period.buckets, "start", "status")
        }
    )

    def between(statuses: tuple[str, ...], since: Any, until: Any) -> str:
        return scope.calls(status=statuses, since=since, until=until)

    series, legend = [], []
    for label, tone, statuses in _OUTCOMES:
        values = [sum(counted[start, status] for status in statuses) for start in scope.period.starts]
        series.append(charts.Series(label, tone, values, partial(between, statuses)))
        if any(values):
            legend.append({"label": label, "tone": tone, "calls": sum(values), "url": scope.calls(status=statuses)})
    return {"chart": charts.stacked(scope.period, series, "Calls over time, by outcome"), "legend": legend}


def _ranking(entries: list[dict[str, Any]], most: int = _LISTED) -> dict[str, Any]:
    """`entries` are commonest first."""
    shown = [entry | {"width": round(100 * entry["calls"] / entries[0]["calls"])} for entry in entries[:most]]
    return {"shown": shown, "more": len(entries) - len(shown)}


def _by_reason(scope: Scope, rejected: list[_Counted]) -> dict[str, Any]:
    return _ranking(
        [
            {"label": advice.on(reason).headline, "aside": reason, "calls": calls}
            | {"url": scope.calls(status=_REJECTED, reason=reason)}
            for reason, calls in _sum(rejected, "reason").most_common()
        ]
    )


def _by_tool(scope: Scope, rejected: list[_Counted]) -> dict[str, Any]:
    named = [row for row in rejected if row.tool or row.reason == "unknown_tool"]
    return _ranking(
        [
            {"label": tool or "Unknown names", "code": bool(tool), "calls": calls}
            | {"url": scope.calls(status=_REJECTED, tool=tool, reason=None if tool else "unknown_tool")}
            for tool, calls in _sum(named, "tool").most_common()
        ]
    )


def _by_model(scope: Scope, rejected: list[_Counted]) -> dict[str, Any]:
    return _ranking(
        [
            {"label": model or "No model named", "code": bool(model), "calls": calls} | {"url": _of_model(scope, model)}
            for model, calls in _sum(rejected, "model").most_common()
        ]
    )


def _of_model(scope: Scope, model: str) -> str:
    if model in (counts.NONE, counts.OTHER_MODELS):
        return scope.calls("calls_of_other_models", status=_REJECTED, unnamed=None if model else 1)
    return scope.calls(status=_REJECTED, model=model)


def _by_fault(scope: Scope, rows: list[_Counted]) -> dict[str, Any]:
    found: Counter[str] = Counter()
    for reason, calls in _sum(rows, "reason").items():
        if reason:
            found[REASONS[reason].fault] += calls
    return _ranking(
        [
            {
                "label": fault.capitalize(),
                "aside": advice.FAULTS[fault],
                "calls": calls,
                "url": scope.calls(fault=fault),
            }
            for fault, calls in found.most_common()
        ]
    )


def _tools(scope: Scope, rows: list[_Counted]) -> dict[str, Any]:
    statuses: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row.tool:
            statuses[row.app, row.tool][row.status] += row.calls
    latencies = counts.latencies(scope.apps, scope.period.buckets)
    shown = []
    for (app_id, tool), found in sorted(statuses.items(), key=lambda item: -item[1].total())[:_MOST_TOOLS]:
        calls = partial(scope.calls, app=scope.app_names[app_id], tool=tool)
        groups = [(sum(found[status] for status in group), calls(status=group)) for group in (_REJECTED, _BROKEN)]
        entry = {"name": tool, "app": scope.app_names[app_id], "latency": latencies.get((app_id, tool))}
        shown.append(entry | {"url": calls(), "counts": [(found.total(), calls()), *groups]})
    return {"shown": shown, "more": len(statuses) - len(shown)}
