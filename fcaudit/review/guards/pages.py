"""The page of guards and suggestions, its buttons, and the list of the calls that a suggestion would have stopped."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import yaml
from django.contrib import messages
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, pgettext_lazy
from django.views.decorators.http import require_POST

from fcaudit.admin import access, links, paging
from fcaudit.admin.access import Role
from fcaudit.admin.forms import back_to_list
from fcaudit.admin.site import NavEntry, link, site
from fcaudit.errors import RequestError
from fcaudit.models import App, Call, StoredDraft, StoredSuggestion
from fcaudit.review.calls import selection
from fcaudit.review.counts import totals
from fcaudit.review.guards import changes, coverage, deciding, drafts
from fcaudit.review.guards.coverage import Coverage
from fcaudit.review.scope import PAGE, PageScope
from fcaudit.review.suggestions.values import Evidence

_GUARDS = {
    "owner": pgettext_lazy("guard", "Owner check"),
    "key": pgettext_lazy("guard", "Business key"),
    "cap": pgettext_lazy("guard", "Cap"),
    "bounds": pgettext_lazy("guard", "Bounds"),
    "person": pgettext_lazy("guard", "Review or confirmation"),
    "rules": pgettext_lazy("guard", "Rules"),
    "redaction": pgettext_lazy("guard", "Redaction"),
}
_HEADLINES = {
    "effect": gettext_lazy("Declare its effect"),
    "ownership": gettext_lazy("Check the owner"),
    "key": gettext_lazy("Run it once for each value"),
    "bounds": gettext_lazy("Limit a value"),
    "redact": gettext_lazy("Mask a value"),
    "results": gettext_lazy("Tell a refusal from a success"),
    "recipient": gettext_lazy("Check where the recipient came from"),
}


class ShownSuggestion(NamedTuple):
    row: StoredSuggestion
    headline: str
    change: str
    evidence: list[str]
    standing: changes.Standing
    # Whether accepting it would save a new version.
    is_pending: bool
    # Empty if it can be observed.
    why_not_observable: str
    # Empty if observing it weakens nothing.
    cost_of_observing: str

    @property
    def calls_url(self) -> str:
        return link("suggestion_calls", self.row.pk)

    @property
    def observed_url(self) -> str:
        return links.calls(app=self.row.tool.app.name, tool=self.row.tool.name, would_block="any")


@site.page("guards/", "guards", nav=NavEntry("Review", 45, gettext_lazy("Guards")))
def guards(request: HttpRequest) -> HttpResponse:
    scope, apps = PageScope(request), access.chosen_apps(request)
    listed = scope.paged(_riskiest_first(apps, request.GET.get("tool", ""))[scope.window])
    tools: list[Coverage] = listed.pop("rows")
    app_ids = {tool.app_id for tool in tools}
    drafted = StoredDraft.objects.in_bulk(app_ids)
    suggestions = _suggestions(tools)

    def entry(tool: Coverage) -> dict[str, Any]:
        draft, own = drafted.get(tool.app_id), suggestions[tool.tool_id]
        return {
            "tool": tool,
            "guards": [(_GUARDS[guard], state) for guard, state in tool.listed_guards.items()],
            "suggestions": [one for one in own if not one.row.dismissed],
            "dismissed": [one for one in own if one.row.dismissed],
            "notes": _sentences(draft.tool_notes.get(tool.name, [])) if draft else [],
        }

    sources = [
        {"app": app, "draft": (draft := drafted.get(app.pk)), "notes": _sentences(draft.notes) if draft else []}
        for app in apps
        if app.pk in app_ids
    ]
    return scope.render(
        "fcaudit/guards/list.html",
        _("Guards"),
        entries=[entry(tool) for tool in tools],
        sources=sources,
        most_calls=drafts.MOST_CALLS,
        **listed,
    )


def _riskiest_first(apps: list[App], part_of_name: str) -> list[Coverage]:
    """Of two tools that are guarded alike, the busier comes first."""
    calls = {(app_id, name): count for app_id, name, count in totals.by([app.pk for app in apps], "app", "tool")}
    wanted = part_of_name.strip().lower()
    tools = [tool for tool in coverage.of(apps) if wanted in tool.name.lower()]
    return sorted(tools, key=lambda tool: (tool.rank, -calls.get((tool.app_id, tool.name), 0), tool.name, tool.app_id))


def _stored() -> QuerySet[StoredSuggestion]:
    return StoredSuggestion.objects.select_related("tool__current", "tool__app", "version").defer("stopped_ids")


def _suggestions(tools: list[Coverage]) -> dict[int, list[ShownSuggestion]]:
    rows = _stored().filter(tool__in=[tool.tool_id for tool in tools])
    by_tool = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.doubtful, list(_HEADLINES).index(row.kind), row.identity)):
        by_tool[row.tool_id].append(_shown(row))
    return by_tool


def _shown(row: StoredSuggestion) -> ShownSuggestion:
    assert row.tool.current
    present = row.tool.current.full_definition
    standing = changes.standing(row.change, row.version.full_definition, present)
    is_observable = changes.observed(row.change, present) is not None
    return ShownSuggestion(
        row=row,
        headline=_headline(row),
        change=yaml.safe_dump(row.change, sort_keys=False, allow_unicode=True, default_flow_style=False, width=1000),
        evidence=_sentences(row.evidence),
        standing=standing,
        is_pending=standing != "outdated" and not changes.has(present, row.change),
        why_not_observable="" if is_observable else deciding.why_not_observable(row.change, present),
        cost_of_observing=deciding.cost_of_observing(row.change, present),
    )


def _headline(row: StoredSuggestion) -> str:
    if "repeatable" in row.change:
        return _("Let it repeat")
    if "grants" in row.change:
        return _("Record who owns what it makes")
    if row.kind == "bounds" and any(rule.get("otherwise") == "review" for rule in row.change.get("rules", ())):
        return _("Ask a reviewer about a large value")
    return str(_HEADLINES[row.kind])


def _sentences(findings: Iterable[dict[str, Any]]) -> list[str]:
    return [Evidence(**finding).sentence(_) for finding in findings]


@site.page("guards/suggestions/<int:suggestion_id>/calls/", "suggestion_calls")
def stopped_calls(request: HttpRequest, suggestion_id: int) -> HttpResponse:
    row = access.find(request, _stored(), suggestion_id, "tool__app")
    if actor := request.GET.get("actor"):
        # Each actor in the table of calls is a link to this page, with that parameter.
        return redirect(links.calls(app=row.tool.app.name, tool=row.tool.name, actor=actor))
    before = paging.cursor(request, Call)
    ids = [one for one in row.stopped_ids if before is None or one < str(before)][: paging.PAGE_SIZE + 1]
    calls = selection.listed().filter(app=row.tool.app_id, pk__in=ids).order_by("-pk")
    return site.render(
        request,
        "fcaudit/guards/calls.html",
        _("Calls that it would have stopped"),
        suggestion=_shown(row),
        page=paging.page_of(list(calls)),
        listed=len(row.stopped_ids),
        onward=link("guards", app=row.tool.app.name, tool=row.tool.name),
    )


@site.page("guards/apps/<int:app_id>/draft/", "guards_draft", role=Role.OPERATOR)
@require_POST
def draft_again(request: HttpRequest, app_id: int) -> HttpResponse:
    app = access.find(request, App.objects.all(), app_id, "pk")
    drafts.refresh(app, by=access.by(request))
    messages.success(request, _("Drafted the suggestions for %(app)s. No tool was changed.") % {"app": app.name})
    return back_to_list(request, "guards", app=app.name)


@site.page("guards/suggestions/<int:suggestion_id>/accept/", "suggestion_accept", role=Role.OPERATOR)
@require_POST
def accept(request: HttpRequest, suggestion_id: int) -> HttpResponse:
    def act(row: StoredSuggestion, by: str) -> list[str]:
        assert row.tool.current
        warnings = deciding.accept(row, by=by)
        if row.tool.current.full_definition["observe"] and changes.can_stop_calls(row.change):
            warnings.append(_("The whole tool is observed, so this stops nothing until you switch that off."))
        return warnings

    return _decide(request, suggestion_id, act, _("Accepted the suggestion for %(tool)s."))


@site.page("guards/suggestions/<int:suggestion_id>/observe/", "suggestion_observe", role=Role.OPERATOR)
@require_POST
def observe(request: HttpRequest, suggestion_id: int) -> HttpResponse:
    done = _("%(tool)s now records what the suggestion would stop, and stops no more than before.")
    return _decide(request, suggestion_id, lambda row, by: deciding.observe(row, by=by), done)


@site.page("guards/suggestions/<int:suggestion_id>/dismiss/", "suggestion_dismiss", role=Role.OPERATOR)
@require_POST
def dismiss(request: HttpRequest, suggestion_id: int) -> HttpResponse:
    done = _("Dismissed the suggestion for %(tool)s.")
    return _decide(request, suggestion_id, lambda row, by: deciding.set_dismissed(row, True, by=by), done)


@site.page("guards/suggestions/<int:suggestion_id>/restore/", "suggestion_restore", role=Role.OPERATOR)
@require_POST
def restore(request: HttpRequest, suggestion_id: int) -> HttpResponse:
    done = _("Brought back the suggestion for %(tool)s.")
    return _decide(request, suggestion_id, lambda row, by: deciding.set_dismissed(row, False, by=by), done)


def _decide(
    request: HttpRequest, suggestion_id: int, act: Callable[[StoredSuggestion, str], list[str] | None], done: str
) -> HttpResponse:
    try:
        row = access.find(request, _stored(), suggestion_id, "tool__app")
    except Http404:
        messages.error(request, deciding.no_longer_there())
        return back_to_list(request, "guards")
    try:
        warnings = act(row, access.by(request))
    except RequestError as error:
        messages.error(request, error.message)
    else:
        messages.success(request, done % {"tool": row.tool.name})
        for warning in warnings or ():
            messages.warning(request, warning)
    return redirect(_place_of(request, row.tool_id))


def _place_of(request: HttpRequest, tool_id: int) -> str:
    """A tool that has gained a guard moves down the list, perhaps to another page. This address follows it."""
    came_with = QueryDict(links.back(request).partition("?")[2])
    app_name, part_of_name = came_with.get("app"), came_with.get("tool", "")
    # Read again, since the apps of this request have the revision from before the change.
    apps = access.scoped(request, App.objects.all(), "pk")
    chosen = [app for app in apps if app_name in (None, "", app.name)]
    order = [tool.tool_id for tool in _riskiest_first(chosen, part_of_name)]
    page = order.index(tool_id) // PAGE + 1 if tool_id in order else 1
    return link("guards", app=app_name, tool=part_of_name, page=page if page > 1 else None) + f"#tool-{tool_id}"
