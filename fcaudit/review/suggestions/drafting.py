"""Reads an app's recorded calls, and drafts each tool's policy."""

from collections.abc import Callable
from datetime import datetime

from fcaudit.models import App, Call
from fcaudit.policy.definition.effects import is_named_as_a_write
from fcaudit.registry.tools import loading
from fcaudit.review.suggestions.values import Draft, Evidence, Suggestion, ToolDraft


def draft(app: App, *, since: datetime | None = None, progress: Callable[[str], None] = lambda line: None) -> Draft:
    """It changes nothing. `progress` is given a line of English every few hundred calls."""
    calls = Call.objects.filter(app=app, **({"created_at__gte": since} if since else {}))
    tools = []
    for definition in loading.dump(app).tools:
        name, found = definition["name"], []
        if definition["effect"] == "undeclared" and is_named_as_a_write(name):
            evidence = Evidence("named_as_write", {"word": name})
            found.append(Suggestion(name, "effect", "effect", {"effect": "write"}, (evidence,)))
        tools.append(ToolDraft(name, definition, calls.filter(tool=name).count(), tuple(found)))
    return Draft(app.name, calls.count(), tuple(tools))
