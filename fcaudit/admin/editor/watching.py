"""What every form about a tool watches, so that none of them undoes a change made after it was opened."""

from typing import Any

from django.utils.translation import gettext as _

from fcaudit.admin.editor.differences import as_text
from fcaudit.admin.stale import EditForm
from fcaudit.models import Tool


def watch(form: EditForm, tool: Tool) -> None:
    """Each check reads `tool` afresh, so what is saved or drawn afterwards starts from the state that was checked."""

    def stored() -> dict[str, Any]:
        tool.refresh_from_db(fields=["current", "retired_at"])
        assert tool.current
        return {
            "version": tool.current.number,
            "retired": tool.retired_at is not None,
            "saved": as_text(tool.current.definition),
        }

    labels = {"version": _("Version"), "retired": _("Retired"), "saved": _("Definition")}
    form.watch(stored, app_id=tool.app_id, subject=f"tool {tool.name}", labels=labels)
