"""The list of calls, the blocked proposals, and their export."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.utils import timezone

from fcaudit.admin import advice, paging, selection, strays
from fcaudit.admin.selection import OBSERVABLE, Selection
from fcaudit.admin.site import Entry, site
from fcaudit.db import sql
from fcaudit.models import Call, Status
from fcaudit.reasons import FAULTS, REASONS, RULE_REASONS
from fcaudit.review import buckets, counts, csvrows, problems, rollup
from fcaudit.review.problems import RuleAtFault

_REJECTED: list[str] = [Status.BLOCKED, Status.DUPLICATE]
_PERIODS = {"24 hours": 1, "7 days": 7, "30 days": 30}
# The rollups know nothing of actors, so under such a filter this many calls are counted.
_MOST_COUNTED = 1000
_EXPORT_BATCH = 200


def calls(request: HttpRequest) -> HttpResponse:
    chosen = selection.read(request)
    page = paging.page(request, chosen.walk(), selection.listed())
    context = {"statuses": Status.values, "reasons": list(REASONS), "faults": FAULTS, **filter_bar(request, chosen)}
    return site.render(request, "fcaudit/calls.html", "Calls", page=page, **context)


def filter_bar(request: HttpRequest, chosen: Selection) -> dict[str, Any]:
    """The context of call_filters.html."""
    strays.warn_of_tools(request, chosen.apps, chosen.wanted.get("tool", []))
    apps, hour = [app.pk for app in chosen.apps], timezone.now().replace(minute=0, second=0, microsecond=0)
    starts = {label: hour - timedelta(days=days, hours=-1) for label, days in _PERIODS.items()}
    given = [(name.removesuffix("__exact"), value) for name, values in request.GET.lists() for value in values]
    return {
        "chosen": chosen,
        "given": {name: [value for other, value in given if other == name and value] for name, _ in given},
        "tools": counts.tools(apps),
        "models": counts.models(apps),
        "periods": [(label, f"{start:%Y-%m-%dT%H:%M}", start == chosen.since) for label, start in starts.items()],
    }


def _rejected(chosen: Selection) -> Selection:
    chosen = replace(chosen, conditions=(*chosen.conditions, selection.PROPOSED))
    if "would_block" in chosen.wanted:
        return chosen
    return chosen.having(status=[one for one in chosen.wanted.get("status", _REJECTED) if one in _REJECTED])


@site.page("blocked/", "blocked", nav=Entry("Review", 15, "Blocked proposals"))
def blocked(request: HttpRequest) -> HttpResponse:
    rollup.catch_up()
    chosen = selection.read(request)
    bar = filter_bar(request, chosen)
    everything = replace(chosen.having(status=None, reason=None, would_block=None), conditions=())
    in_rollups = not chosen.search and _is_in_rollups(everything, bar["tools"], bar["models"])
    if in_rollups:
        stopped, observed = _from_rollups(everything)
        partial = False
    else:
        stopped = _from_newest(_rejected(everything), "reason")
        observed = _from_newest(_rejected(everything.having(would_block=OBSERVABLE)), "would_block")
        partial = _MOST_COUNTED in (stopped.total(), observed.total())
    # The rollups of problems know nothing of models, or of what was only observed.
    if in_rollups and "model" not in everything.wanted:
        period = buckets.covering(chosen.since, chosen.until)
        rules = problems.by_rule([app.pk for app in chosen.apps], period, chosen.wanted.get("tool"))
    else:
        rules = _rules_of_newest(everything, "reason", stopped)
    observed_rules = _rules_of_newest(replace(everything, conditions=(selection.NOT_BLOCKED,)), "would_block", observed)
    picked = chosen.wanted.get("would_block") or chosen.wanted.get("reason") or []
    return site.render(
        request,
        "fcaudit/blocked.html",
        "Blocked proposals",
        page=paging.page(request, _rejected(chosen).walk(), selection.listed()),
        stopped=stopped.most_common(),
        stopped_total=stopped.total(),
        observed=observed.most_common(),
        rules=rules.most_common(),
        observed_rules=observed_rules.most_common(),
        rules_counted=_MOST_COUNTED if _MOST_COUNTED in (rules.total(), observed_rules.total()) else None,
        most_counted=_MOST_COUNTED if partial else None,
        advice=advice.ADVICE.get(picked[0]) if len(picked) == 1 else None,
        **bar,
    )


def _is_in_rollups(chosen: Selection, tools: list[str], models: list[str]) -> bool:
    known = {"tool": set(tools), "model": set(models)}
    moments: list[datetime] = [moment for moment in (chosen.since, chosen.until) if moment]
    on_the_hour = all(moment.timestamp() % 3600 == 0 for moment in moments)
    return on_the_hour and all(known.get(column, set()).issuperset(values) for column, values in chosen.wanted.items())


def _from_rollups(chosen: Selection) -> tuple[Counter[str], Counter[str]]:
    filters: Any = {f"{column}__in": values for column, values in chosen.wanted.items()}
    filters |= {"since": chosen.since, "until": chosen.until, "status__in": [*_REJECTED, counts.WOULD_BLOCK]}
    stopped: Counter[str] = Counter()
    observed: Counter[str] = Counter()
    for status, reason, number in counts.by([app.pk for app in chosen.apps], "status", "reason", **filters):
        (observed if status == counts.WOULD_BLOCK else stopped)[reason] += number
    return stopped, observed


def _from_newest(chosen: Selection, column: str) -> Counter[str]:
    return Counter(Call.objects.filter(pk__in=chosen.walk().ids(_MOST_COUNTED)).values_list(column, flat=True))


def _rules_of_newest(chosen: Selection, column: str, reasons: Counter[str]) -> Counter[RuleAtFault]:
    if not (wanted := [reason for reason in RULE_REASONS if reasons[reason]]):
        return Counter()
    ids = chosen.having(**{column: wanted}).walk(selection.PROPOSED).ids(_MOST_COUNTED)
    rows = Call.objects.filter(pk__in=ids).values_list(column, "tool", "problems")
    return Counter(
        RuleAtFault(reason, tool, found[0]["rule"]) for reason, tool, found in rows if found and found[0].get("rule")
    )


@site.page("calls.csv", "calls_csv")
def calls_csv(request: HttpRequest) -> StreamingHttpResponse:
    return _download(selection.read(request), "calls.csv")


@site.page("blocked.csv", "blocked_csv")
def blocked_csv(request: HttpRequest) -> StreamingHttpResponse:
    return _download(_rejected(selection.read(request)), "blocked.csv")


def _download(chosen: Selection, name: str) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Content-Type": "text/csv; charset=utf-8"}
    return StreamingHttpResponse(csvrows.lines(_every(chosen.walk()), for_excel=True), headers=headers)


def _every(walk: paging.Walk) -> Iterator[Call]:
    before = None
    while ids := walk.ids(_EXPORT_BATCH, before):
        batch = list(selection.listed(csvrows.LONGEST_STORED + 1).filter(pk__in=ids).order_by("-pk"))
        # A slow download must not keep a connection from the gate.
        sql.release()
        for call in batch:
            call.raw_arguments = vars(call)["excerpt"]
            yield call
        before = ids[-1]
