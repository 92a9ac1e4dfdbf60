"""The results of the search box: calls, idempotency keys, ownership records, conversations and tools."""

from typing import Any, NamedTuple
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from fcaudit.admin import access, links, paging
from fcaudit.admin.filters import trimmed
from fcaudit.admin.site import link, site
from fcaudit.models import App, Call, Ownership, Status, Tool, Turn
from fcaudit.review.calls import selection
from fcaudit.review.calls.refused_turns import of_actors
from fcaudit.review.calls.selection import CallSelection
from fcaudit.review.queues import claims
from fcaudit.review.search import terms

_SHOWN = 10


class Section(NamedTuple):
    rows: list[Any]
    # The address of the whole list, if there are more rows.
    more: str | None = None


class FoundConversation(NamedTuple):
    app_id: int
    name: str
    # Any of its turns opens it.
    turn_id: UUID


@site.page("search/", "search")
def results(request: HttpRequest) -> HttpResponse:
    apps, text = access.chosen_apps(request), trimmed(request.GET.get("q", ""))
    if not text:
        return site.render(request, "fcaudit/search/results.html", _("Search"))
    matching = CallSelection(apps, {}, search=selection.begin_search(request, apps, text))
    query = {"app": request.GET.get("app"), "q": text}
    calls = _newest(matching.walk())
    spellings = _spellings(text, calls)
    sections = {
        "held": _section(_newest(matching.having(status=[Status.HELD]).walk()), links.calls(status="held", **query)),
        "keys": _section(claims.held_by(_newest(claims.holders(matching))), link("fcaudit_claim_changelist", **query)),
        "calls": _section(calls, links.calls(**query)),
        "refused": _refused(apps, text, request.GET.get("app")),
        "records": _records(apps, spellings, request.GET.get("app")),
        "conversations": Section(_conversations(apps, text, calls[:_SHOWN])),
        "tools": _section(_tools(apps, text), link("fcaudit_tool_changelist", app=request.GET.get("app"))),
    }
    context: dict[str, Any] = {"text": text, "anything": any(one.rows for one in sections.values()), **sections}
    context["only_app"] = apps[0] if len(apps) < len(access.apps(request)) else None
    return site.render(request, "fcaudit/search/results.html", _("Search"), **context)


def _section(rows: list[Any], whole_list: str) -> Section:
    return Section(rows[:_SHOWN], whole_list if len(rows) > _SHOWN else None)


def _newest(walk: paging.Walk) -> list[Call]:
    return list(selection.listed().filter(pk__in=walk.ids(_SHOWN + 1)).order_by("-pk"))


def _spellings(text: str, calls: list[Call]) -> set[str]:
    """Ownership records are indexed by their exact text, so they are sought as typed, and as the calls spell it."""
    spellings = {text, text.lower(), text.upper()}
    for columns in Call.objects.filter(pk__in=[one.pk for one in calls]).values_list(*terms.COLUMNS):
        spellings.add(terms.values_of(*columns).get(terms.folded(text), text))
    # PostgreSQL refuses to compare what it could not store.
    return {one for one in spellings if one.isprintable() or one == text}


def _records(apps: list[App], spellings: set[str], chosen_app: str | None) -> Section:
    """Those of a resource with this id, then those of an owner with it."""
    records = Ownership.objects.filter(app__in=apps)
    rows = list(records.filter(resource_id__in=spellings)[: _SHOWN + 1])
    rows += records.filter(owner__in=spellings).exclude(pk__in=[row.pk for row in rows])[: _SHOWN + 1]
    if len(rows) <= _SHOWN:
        return Section(rows)
    column = "resource_id" if rows[_SHOWN].resource_id in spellings else "owner"
    return _section(rows, link("fcaudit_ownership_changelist", app=chosen_app, **{column: vars(rows[_SHOWN])[column]}))


def _refused(apps: list[App], text: str, chosen_app: str | None) -> Section:
    """A refused turn has no calls, so the index of calls does not know its actor."""
    turns = Turn.objects.filter(of_actors([text]), app__in=apps, refusal__isnull=False)
    return _section(list(turns.order_by("-pk")[: _SHOWN + 1]), link("refused_turns", app=chosen_app, actor=text))


def _conversations(apps: list[App], text: str, calls: list[Call]) -> list[FoundConversation]:
    """The one with this id, which may have no call, and those in which the calls shown were made."""
    named = Turn.objects.filter(app__in=apps, conversation=text, refusal__isnull=True)[:_SHOWN]
    places = [*named.values_list("app", "conversation", "id")]
    places += [(call.app_id, call.conversation, call.turn_id) for call in calls if call.conversation]
    # Keep the last entry for each conversation, which is its oldest call here. Its page then opens where the value
    # first came up.
    return list({(app_id, name): FoundConversation(app_id, name, turn) for app_id, name, turn in places}.values())


def _tools(apps: list[App], text: str) -> list[Tool]:
    tools = Tool.objects.filter(app__in=apps, name__icontains=text).select_related("current")
    return list(tools.order_by("name", "app")[: _SHOWN + 1])
