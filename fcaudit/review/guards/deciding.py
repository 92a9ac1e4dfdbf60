"""Accepts, observes or dismisses a suggestion. Each is audited, and doing it a second time changes nothing."""

from collections.abc import Callable

from django.utils.translation import gettext as _

from fcaudit.audit.change import Change, commit
from fcaudit.engine import catalog
from fcaudit.errors import Conflict
from fcaudit.models import StoredSuggestion
from fcaudit.registry import apps
from fcaudit.registry.tools import registration
from fcaudit.review.guards import changes
from fcaudit.review.suggestions.values import Json


def accept(suggestion: StoredSuggestion, *, by: str) -> list[str]:
    """Save a version of the tool that has the change. Returns warnings."""
    return _save(suggestion, changes.accepted, "suggestion_accepted", by)


def observe(suggestion: StoredSuggestion, *, by: str) -> list[str]:
    """Save a version that only records what the change would stop. Returns warnings."""
    cost = ""

    def edit(change: Json, present: Json) -> Json:
        nonlocal cost
        cost = cost_of_observing(change, present)
        if (document := changes.observed(change, present)) is None:
            raise Conflict(why_not_observable(change, present))
        return document

    warnings = _save(suggestion, edit, "suggestion_observed", by)
    return [*warnings, cost] if cost else warnings


def cost_of_observing(change: Json, present: Json) -> str:
    """Empty if it weakens nothing."""
    if not changes.starts_observing_the_tool(change, present):
        return ""
    if present["effect"] == "write" and not present["repeatable"]:
        return _("Observing covers the whole tool: a call that breaks its schema runs, and so does a repeat.")
    return _("Observing covers the whole tool: a call that breaks its schema runs.")


def why_not_observable(change: Json, present: Json) -> str:
    if not changes.can_stop_calls(change):
        return _("It stops no call, so there is nothing to observe.")
    if not changes.has_a_guard(present):
        return _("It cannot be observed alone, and observing the whole tool would let calls that break its schema run.")
    return _("It cannot be observed alone, and observing the whole tool would switch off the checks that it has now.")


def set_dismissed(suggestion: StoredSuggestion, dismissed: bool, *, by: str) -> None:
    def work(change: Change) -> None:
        _lock(change, suggestion)
        if StoredSuggestion.objects.filter(pk=suggestion.pk, dismissed=not dismissed).update(dismissed=dismissed):
            _record(change, suggestion, "suggestion_dismissed" if dismissed else "suggestion_restored")

    commit(by, work)


def no_longer_there() -> str:
    return _("A newer draft has replaced that suggestion. Nothing was changed.")


def _save(suggestion: StoredSuggestion, edit: Callable[[Json, Json], Json], kind: str, by: str) -> list[str]:
    app, name = suggestion.tool.app, suggestion.tool.name

    def work(change: Change) -> list[str]:
        _lock(change, suggestion)
        current = registration.find(app, name).current
        assert current
        present = catalog.document(current)
        if changes.has(present, suggestion.change):
            if kind == "suggestion_observed" and not present["observe"]:
                raise Conflict(_("Someone has since accepted this suggestion. Nothing was changed."))
            return []
        if changes.is_outdated(suggestion.change, suggestion.version.full_definition, present):
            raise Conflict(_("%(tool)s has changed since this was suggested. Nothing was saved.") % {"tool": name})
        saved = registration.put(app, name, edit(suggestion.change, present), by=change.by)
        if saved.changed:
            StoredSuggestion.objects.filter(pk=suggestion.pk).update(dismissed=False)
            _record(change, suggestion, kind)
        return saved.warnings

    return commit(by, work)


def _lock(change: Change, suggestion: StoredSuggestion) -> None:
    apps.locked(change, suggestion.tool.app)
    if not StoredSuggestion.objects.filter(pk=suggestion.pk).exists():
        raise Conflict(no_longer_there())


def _record(change: Change, suggestion: StoredSuggestion, kind: str) -> None:
    data = {"kind": suggestion.kind, "change": suggestion.change}
    change.record(suggestion.tool.app_id, kind, f"suggestion for {suggestion.tool.name}", data)
