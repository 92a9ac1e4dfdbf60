"""The list of problems, and the page of one problem with its form for resolving, muting and notes."""

from datetime import datetime, time, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from fcaudit.admin import access, links
from fcaudit.admin.access import Role
from fcaudit.admin.forms import EditForm, errors_into, posted
from fcaudit.admin.site import NavEntry, link, site
from fcaudit.audit.change import Change, commit
from fcaudit.core.checks import REASONS
from fcaudit.errors import RequestError
from fcaudit.models import Call, Problem, ProblemNote, Rejection, Tool
from fcaudit.registry import apps
from fcaudit.review.calls.figures import CountRow, Figure
from fcaudit.review.counts import charts
from fcaudit.review.problems import advice, open_effects, triage
from fcaudit.review.scope import PAGE, PageScope

_STATES = {
    "open": _("Open"),
    "muted": _("Muted"),
    "resolved": _("Resolved"),
    "all": _("All"),
}
_DONE = {
    "resolve": _("Resolved. It reopens if it happens again."),
    "mute": _("Muted. Its calls are still counted."),
    "reopen": _("Reopened."),
    "note": _("Note added."),
}
_MOST_NOTES = 50


class _Listed(NamedTuple):
    problem: Problem
    figure: Figure
    advice: advice.Advice
    app: str
    url: str
    spark: str
    is_new: bool


def listed(scope: PageScope, found: list[Problem]) -> list[_Listed]:
    every = _figure(scope, found)
    return [
        _Listed(
            problem,
            figure := every.where(problem=problem.pk),
            advice.on(problem.reason),
            app=scope.app_names[problem.app_id],
            url=scope.link("problem", problem.pk),
            spark=charts.sparkline(scope.period, figure),
            is_new=problem.first_seen >= scope.period.since,
        )
        for problem in found
    ]


def _figure(scope: PageScope, found: list[Problem]) -> Figure:
    """The calls of these problems in the period. Narrow it to one problem with `where(problem=...)`."""
    apps, period = {problem.app_id for problem in found}, scope.period
    counted = triage.tallies(apps, period.buckets_of_bars, "problem", "start", problem__in=found)
    return scope.figure(
        (
            CountRow(calls, problem=pk, since=period.bar_of(start), repaired=verdict)
            for pk, start, verdict, calls in counted
        ),
        proposed=None,
    )


@site.page("problems/", "problems", nav=NavEntry("Review", 5, _("Problems")))
def problem_list(request: HttpRequest) -> HttpResponse:
    scope = PageScope(request)
    state = scope.choice("state", _STATES, "open")
    among = Problem.objects.filter(triage.in_state(state), app__in=scope.apps)
    found = triage.commonest(scope.apps, scope.period, among, scope.window.start, scope.window.stop)
    questions = open_effects.questions(scope) if state in ("open", "all") and scope.page == 1 else []
    if not found and scope.page > 1:
        # The last problem of this page has just been dealt with.
        return redirect(scope.link("problems", state=state))
    return scope.render(
        "fcaudit/problems/list.html",
        gettext("Problems"),
        state=state,
        states=_STATES,
        questions=questions,
        seen={problem.pk: DecisionForm(None, problem).seen for problem in found},
        **scope.paged(listed(scope, found)),
    )


@site.page("problems/<int:pk>/", "problem")
def problem_page(request: HttpRequest, pk: int) -> HttpResponse:
    scope = PageScope(request)
    problem = access.find(request, Problem.objects.select_related("app"), pk)
    form = DecisionForm(posted(request), problem)
    if form.is_bound:
        access.require(request, Role.REVIEWER)
        if form.carry_out(access.by(request)):
            messages.success(request, _DONE[form.cleaned_data["action"]])
            if "from_list" in request.POST:
                return redirect(scope.link("problems", state=request.GET.get("state"), page=request.GET.get("page")))
            return redirect(scope.link("problem", pk))
    figure, what_to_do = _figure(scope, [problem]).where(problem=pk), advice.on(problem.reason)
    tool_id = Tool.objects.filter(app=problem.app_id, name=problem.tool).values_list("pk", flat=True).first()
    return scope.render(
        "fcaudit/problems/problem.html",
        what_to_do.headline,
        http_status=409 if form.other_change else 400 if form.errors else 200,
        problem=problem,
        form=form,
        figure=figure,
        ever=Figure([CountRow(problem.count)], {"app": problem.app.name, "problem": pk}),
        remedy=what_to_do.remedy,
        ask_about=problem.reason == "duplicate" and open_effects.tool_to_ask_about(problem.app_id, problem.tool),
        fault=REASONS[problem.reason].fault,
        chart=charts.stacked(
            scope.period, [charts.Series(gettext("Calls"), "bad", figure)], gettext("Calls over time")
        ),
        all_url=scope.link("problem", pk) + "#calls",
        tool_url=tool_id and link("fcaudit_tool_change", tool_id),
        notes=ProblemNote.objects.filter(problem=problem).order_by("-pk")[:_MOST_NOTES],
        tomorrow=timezone.localdate() + timedelta(days=1),
        next_week=(timezone.localdate() + timedelta(days=7)).isoformat(),
        longest_note=triage.LONGEST_NOTE,
        **_calls(request, problem),
    )


def _calls(request: HttpRequest, problem: Problem) -> dict[str, Any]:
    try:
        bounds = {
            test: UUID(request.GET[name])
            for name, test in (("after", "call__gte"), ("before", "call__lt"))
            if name in request.GET
        }
    except ValueError:
        raise RequestError(gettext("`after` and `before` must be call ids.")) from None
    rejections = Rejection.objects.filter(problem=problem, **bounds).order_by("-call_id")
    found = list(rejections.values_list("call", "repaired")[: PAGE + 1])
    calls = Call.objects.only("created_at", "tool", "actor", "model", "problems").in_bulk(
        [pk for pk, _repaired in found[:PAGE]]
    )
    shown = [{"call": calls[pk], "url": links.call(pk), "repaired": repaired} for pk, repaired in found if pk in calls]
    return {"calls": shown, "older": len(found) > PAGE and found[PAGE - 1][0], "narrowed": bool(bounds)}


class DecisionForm(EditForm):
    action = forms.CharField(required=False)
    # Whatever it holds is kept as text, a NUL too.
    note = forms.Field(required=False)
    until = forms.Field(required=False)

    def __init__(self, data: QueryDict | None, problem: Problem) -> None:
        super().__init__(data)
        self.problem = problem
        labels = {"resolved_at": gettext("Resolved"), "muted_until": gettext("Muted until")}
        self.watch(self._decided, app_id=problem.app_id, subject=f"problem {problem.pk}", labels=labels)

    def _decided(self) -> dict[str, Any]:
        moments = {"resolved_at": self.problem.resolved_at, "muted_until": self.problem.muted_until}
        return {name: moment and f"{moment:%Y-%m-%d %H:%M:%S} UTC" for name, moment in moments.items()}

    def carry_out(self, by: str) -> bool:
        """Gives whether it was done. If not, the form holds the error."""

        def work(change: Change) -> None:
            action, text = self.cleaned_data["action"], self.cleaned_data["note"] or ""
            apps.locked(change, self.problem.app)
            if action != "note":
                self.problem.refresh_from_db(fields=["resolved_at", "muted_until"])
                self.refuse_if_changed()
            until = self._midnight() if action == "mute" else None
            triage.decide(self.problem, action, by=change.by, text=text, until=until)

        if self.is_valid():
            with errors_into(self):
                commit(by, work)
        return not self.errors

    def _midnight(self) -> datetime:
        try:
            day = forms.DateField(input_formats=["%Y-%m-%d"]).clean(self.cleaned_data["until"])
        except forms.ValidationError:
            raise RequestError(str(gettext("Give the date to mute it until, as in 2027-03-01."))) from None
        return datetime.combine(day, time(), timezone.get_current_timezone())
