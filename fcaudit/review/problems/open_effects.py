"""Asks whether a tool reads or writes, once one of its calls has been repeated, and saves an operator's answer.

A second `get_status` is sound, and a second `add_credit` pays twice. Until someone says which kind a tool is, its
repeat is nobody's fault. So it is not filed as a rejected call, and the question stands until the effect is declared.
"""

from collections.abc import Iterable
from typing import NamedTuple

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from fcaudit.admin import access, links
from fcaudit.admin.access import Role
from fcaudit.admin.site import link, site
from fcaudit.audit.change import Change, commit
from fcaudit.errors import RequestError
from fcaudit.models import Problem, Tool
from fcaudit.registry.tools import registration
from fcaudit.review.calls.figures import CountRow, Figure
from fcaudit.review.counts import totals
from fcaudit.review.problems import triage
from fcaudit.review.scope import PageScope

_SAVED = {
    "read": _("%(tool)s is now a read."),
    "write": _("%(tool)s is now a write."),
    "repeatable": _("%(tool)s is now a repeatable write."),
}


class Question(NamedTuple):
    tool: Tool
    repeats: Figure


def repeated(apps: Iterable[int], period: Q) -> dict[Tool, int]:
    """The tools that are still undeclared and were repeated in the period, with their repeats, commonest first."""
    counted = totals.within(apps, period, "app", "tool", status=totals.WOULD_BLOCK, reason="duplicate")
    named = Tool.objects.filter(app__in=apps, name__in={name for _app, name, _calls in counted}, retired_at=None)
    undeclared = {
        (tool.app_id, tool.name): tool
        for tool in named.select_related("app", "current")
        if tool.current and tool.current.definition["effect"] == "undeclared"
    }
    return {undeclared[app_id, name]: calls for app_id, name, calls in counted if (app_id, name) in undeclared}


def questions(scope: PageScope) -> list[Question]:
    return [
        Question(
            tool,
            scope.figure([CountRow(calls)], app=tool.app.name, tool=tool.name, would_block="duplicate", ended=True),
        )
        for tool, calls in repeated(scope.apps, scope.period.buckets).items()
    ]


def tool_to_ask_about(app_id: int, name: str) -> Tool | None:
    """The tool, if its effect is undeclared or only assumed."""
    named = Tool.objects.filter(app=app_id, name=name)
    return named.first() if registration.with_undeclared_effect(named) else None


@site.page("fcaudit/tool/<int:tool_id>/declare/", "tool_declare", role=Role.OPERATOR)
@require_POST
def declare(request: HttpRequest, tool_id: int) -> HttpResponse:
    tool, answer = access.find(request, Tool.objects.select_related("app"), tool_id), request.POST.get("effect", "")
    try:
        _save_answer(tool, answer, by=access.by(request))
    except RequestError as error:
        messages.error(request, error.message)
    else:
        messages.success(request, _SAVED[answer] % {"tool": tool.name})
    return redirect(links.back(request) or link("fcaudit_tool_changelist", app=tool.app.name))


def _save_answer(tool: Tool, answer: str, *, by: str) -> None:
    if answer not in _SAVED:
        raise RequestError(gettext("Choose read, write or repeatable write."))

    def work(change: Change) -> None:
        effect = "read" if answer == "read" else "write"
        if registration.declare_effect(tool.app, tool.name, effect, repeatable=answer == "repeatable", by=change.by):
            # The repeats of an assumed write were stopped, and so were filed as a problem.
            stopped = Problem.objects.filter(triage.in_state("open"), app=tool.app, tool=tool.name, reason="duplicate")
            for problem in stopped:
                triage.decide(problem, "resolve", by=change.by)

    commit(by, work)
