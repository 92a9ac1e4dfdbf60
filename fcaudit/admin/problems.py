"""Problems, one problem, and missing parameters."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from fcaudit.admin import access, charts, links
from fcaudit.admin.access import Role
from fcaudit.admin.scope import PAGE, Scope
from fcaudit.admin.site import Entry, link, site
from fcaudit.core.ids import first_id_at
from fcaudit.errors import RequestError
from fcaudit.models import Call, Problem, ProblemNote, Rejection, Tool
from fcaudit.reasons import REASONS
from fcaudit.review import problems
from fcaudit.review.problems import Standing

_STATES = ("open", "muted", "resolved", "all")
_DONE = {
    "resolve": "Resolved. It reopens if it happens again.",
    "mute": "Muted. Its calls are still counted.",
    "reopen": "Reopened.",
    "note": "Note added.",
}
_MOST_NOTES = 50
_MOST_PARAMETERS = 100


def listed(scope: Scope, found: list[Standing]) -> list[dict[str, Any]]:
    return [
        {
            "standing": one,
            "problem": one.problem,
            "app": scope.app_names[one.problem.app_id],
            "url": scope.link("problem", one.problem.pk),
            "spark": charts.sparkline(one.trend),
        }
        for one in found
    ]


@site.page("problems/", "problems", nav=Entry("Review", 5, "Problems"))
def problem_list(request: HttpRequest) -> HttpResponse:
    scope = Scope(request)
    state = scope.choice("state", _STATES, "open")
    among = Problem.objects.filter(problems.in_state(state), app__in=scope.apps)
    found = problems.commonest(scope.apps, scope.period, among, scope.window.start, scope.window.stop)
    return scope.render("problems", "Problems", state=state, states=_STATES, **scope.paged(listed(scope, found)))


@site.page("problems/<int:pk>/", "problem")
def problem_page(request: HttpRequest, pk: int) -> HttpResponse:
    scope = Scope(request)
    problem = access.find(request, Problem.objects.select_related("app"), pk)
    if request.method == "POST":
        return _decide(scope, problem)
    [standing] = problems.standings([problem], scope.period)

    def between(since: datetime, until: datetime) -> str:
        return scope.link("problem", pk, after=first_id_at(since), before=first_id_at(until)) + "#calls"

    tool_id = Tool.objects.filter(app=problem.app_id, name=problem.tool).values_list("pk", flat=True).first()
    return scope.render(
        "problem",
        standing.advice.headline,
        problem=problem,
        standing=standing,
        fault=REASONS[problem.reason].fault,
        chart=charts.stacked(scope.period, [charts.Series("Calls", "bad", standing.trend, between)], "Calls over time"),
        period_url=scope.link("problem", pk, after=first_id_at(scope.period.since)) + "#calls",
        all_url=scope.link("problem", pk) + "#calls",
        tool_url=tool_id and link("fcaudit_tool_change", tool_id),
        notes=ProblemNote.objects.filter(problem=problem).order_by("-pk")[:_MOST_NOTES],
        tomorrow=timezone.now().date() + timedelta(days=1),
        next_week=timezone.now().date() + timedelta(days=7),
        longest_note=problems.LONGEST_NOTE,
        **_calls(request, problem),
    )


def _decide(scope: Scope, problem: Problem) -> HttpResponse:
    request = scope.request
    access.require(request, Role.REVIEWER)
    action, until = request.POST.get("action", ""), None
    if action == "mute":
        try:
            until = datetime.combine(date.fromisoformat(request.POST.get("until", "")), time(), UTC)
        except ValueError:
            raise RequestError("Give the date to mute it until, as in 2027-03-01.") from None
    problems.decide(problem, action, by=access.by(request), text=request.POST.get("note", ""), until=until)
    messages.success(request, _DONE[action])
    return redirect(scope.link("problems") if "from_list" in request.POST else scope.link("problem", problem.pk))


def _calls(request: HttpRequest, problem: Problem) -> dict[str, Any]:
    try:
        bounds = {
            test: UUID(request.GET[name])
            for name, test in (("after", "call__gte"), ("before", "call__lt"))
            if name in request.GET
        }
    except ValueError:
        raise RequestError("`after` and `before` must be call ids.") from None
    rejections = Rejection.objects.filter(problem=problem, **bounds).order_by("-call_id")
    found = list(rejections.values_list("call", "repaired")[: PAGE + 1])
    calls = Call.objects.only("created_at", "tool", "actor", "model", "problems").in_bulk(
        [pk for pk, _ in found[:PAGE]]
    )
    shown = [{"call": calls[pk], "url": links.call(pk), "repaired": repaired} for pk, repaired in found if pk in calls]
    return {"calls": shown, "older": len(found) > PAGE and found[PAGE - 1][0], "narrowed": bool(bounds)}


@site.page("missing-parameters/", "missing_parameters", nav=Entry("Review", 40, "Missing parameters"))
def missing_parameters(request: HttpRequest) -> HttpResponse:
    scope = Scope(request)
    rows = problems.missing_parameters(scope.apps, _MOST_PARAMETERS)
    for row in rows:
        row["app"] = scope.app_names[row["app_id"]]
        # The times are kept to the hour.
        seen = {"since": row["first_seen"], "until": row["last_seen"] + timedelta(hours=1)}
        row["url"] = links.calls("calls_with_parameter", app=row["app"], tool=row["tool"], name=row["name"], **seen)
        row["tool_url"] = link("fcaudit_tool_change", row["tool_id"])
    return scope.render("missing_parameters", "Missing parameters", rows=rows)
