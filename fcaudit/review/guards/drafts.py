"""Drafts an app's policy from its latest calls, and stores the suggestions for the page."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from fcaudit.audit.change import Change, commit
from fcaudit.models import App, Call, StoredDraft, StoredSuggestion, Tool
from fcaudit.registry import apps
from fcaudit.registry.tools import registration
from fcaudit.review.guards import changes
from fcaudit.review.suggestions import drafting
from fcaudit.review.suggestions.values import Draft, Suggestion

# Someone is waiting for the page, and a reverse proxy commonly gives up after a minute.
MOST_CALLS = 20_000
_ROWS_AT_ONCE = 500


def refresh(app: App, *, by: str) -> Draft:
    """It changes no tool."""
    # Read first: if a tool is edited during the drafting, its suggestions are then held against the older version.
    tools = {tool.name: tool for tool in registration.active(app)}
    since = _start_of_latest_calls(app)
    draft = drafting.draft(app, since=since)

    def work(change: Change) -> None:
        apps.locked(change, app)
        summary = {
            "drafted_at": change.now,
            "since": since,
            "calls": draft.calls,
            "notes": [asdict(note) for note in draft.notes],
            "tool_notes": {tool.name: [asdict(note) for note in tool.notes] for tool in draft.tools if tool.notes},
        }
        StoredDraft.objects.update_or_create(app=app, defaults=summary)
        _replace(app, [_row(tools[one.tool], one) for one in draft.suggestions if one.tool in tools])
        counts = {"calls": draft.calls, "suggestions": len(draft.suggestions)}
        change.record(app.pk, "suggestions_drafted", "suggestions", counts)

    commit(by, work)
    return draft


def _start_of_latest_calls(app: App) -> datetime | None:
    newest_first = Call.objects.filter(app=app).order_by("-pk").values_list("created_at", flat=True)
    last_and_next = list(newest_first[MOST_CALLS - 1 : MOST_CALLS + 1])
    return last_and_next[0] if len(last_and_next) == 2 else None


def _row(tool: Tool, suggestion: Suggestion) -> StoredSuggestion:
    assert tool.current
    return StoredSuggestion(
        tool=tool,
        version=tool.current,
        identity=suggestion.id,
        kind=suggestion.kind,
        change=suggestion.change,
        evidence=[asdict(one) for one in suggestion.evidence],
        doubtful=suggestion.doubtful,
        stopped=suggestion.stopped,
        stopped_ids=sorted(map(str, suggestion.stopped_ids), reverse=True),
        not_judged=suggestion.not_judged,
    )


def _replace(app: App, drafted: list[StoredSuggestion]) -> None:
    """A dismissal is remembered, and a suggestion that is being observed stays, so that it can still be accepted."""
    stored = StoredSuggestion.objects.filter(tool__app=app).select_related("tool__current").defer("stopped_ids")
    new = {(row.tool_id, row.identity): row for row in drafted}
    dropped: list[Any] = []
    for old in stored:
        successor = new.get((old.tool_id, old.identity))
        if successor and successor.change == old.change:
            # It keeps its id, so that the buttons of a page that is already open still work.
            successor.pk, successor.dismissed = old.pk, old.dismissed
        elif _is_being_observed(old) or (old.dismissed and not successor):
            new.pop((old.tool_id, old.identity), None)
            continue
        elif successor:
            successor.dismissed = old.dismissed
        dropped.append(old.pk)
    for start in range(0, len(dropped), _ROWS_AT_ONCE):
        StoredSuggestion.objects.filter(pk__in=dropped[start : start + _ROWS_AT_ONCE]).delete()
    StoredSuggestion.objects.bulk_create(new.values(), batch_size=_ROWS_AT_ONCE)


def _is_being_observed(row: StoredSuggestion) -> bool:
    assert row.tool.current
    return changes.is_watched_by_rules(row.change, row.tool.current.full_definition)
