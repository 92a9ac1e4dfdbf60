"""Links to calls.

The call list (/admin/fcaudit/call/) takes these query parameters. All are exact, and they combine with AND.

    app           an app's name (on every page, `app` is a name)
    status        a status; repeat it for several, as in status=blocked&status=duplicate
    reason, fault, tool, model, actor, conversation
    rule          the name of the first rule that stopped the call, or with would_block, that would have
    would_block   a reason, or "any"
    q             a whole value that the call holds, in any letter case
    since, until  ISO 8601, UTC unless it has an offset; `since` is included and `until` is not

The blocked proposals (/admin/blocked/) take the same.
"""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest

from fcaudit.admin.site import link


def calls(page: str = "fcaudit_call_changelist", /, **filters: Any) -> str:
    """The calls behind a figure. A value may be a datetime or a list; None and "" are left out."""
    given = {name: _text(value) for name, value in filters.items() if value not in (None, "")}
    return link(page) + (f"?{urlencode(given, doseq=True)}" if given else "")


def call(call_id: Any) -> str:
    return link("fcaudit_call_change", call_id)


def back(request: HttpRequest) -> str:
    """The admin page that a form says it was on, if any."""
    page = request.POST.get("back", "")
    return page if page.startswith(link("index")) and page.isprintable() else ""


def _text(value: Any) -> Any:
    return value.astimezone(UTC).isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value
