"""Tools: their list, their editor, and the differences between their versions."""

import difflib
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from fcaudit.admin import access, paging, preview
from fcaudit.admin.access import Role
from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.forms import errors_into
from fcaudit.admin.site import Entry, link, site
from fcaudit.admin.tool_form import ToolForm, as_text
from fcaudit.audit.change import Change, commit
from fcaudit.checks.definition import ToolDefinition
from fcaudit.errors import Conflict
from fcaudit.models import App, Tool, ToolVersion
from fcaudit.registry import apps, catalog, tools

_POLICIES = (
    "resources",
    "grants",
    "roles",
    "key",
    "caps",
    "rules",
    "facts",
    "confirm",
    "approval",
    "redact",
    "internal",
)
_TONES = {"+": "good", "-": "bad", "@": "quiet"}


@admin.register(Tool, site=site)
class ToolAdmin(ScopedAdmin):
    edit_role = Role.OPERATOR

    def list_page(self, request: HttpRequest) -> HttpResponse:
        found = Tool.objects.filter(app__in=access.chosen_apps(request)).select_related("current")
        found = found.order_by("app__name", "name")
        return site.render(request, "fcaudit/tools.html", "Tools", tools=found, policies=_POLICIES)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return _editor(request, None)

    def row_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        return _editor(request, tool)


def _editor(request: HttpRequest, tool: Tool | None) -> HttpResponse:
    form, context = ToolForm(request, tool), {}
    if form.is_valid():
        app, name = (tool.app, tool.name) if tool else (form.cleaned_data["app"], form.cleaned_data["name"])
        with errors_into(form):
            if "preview" not in request.POST:
                return _save(request, app, name, form)
            context = _preview(app, tool, form.parsed(name))
    if tool and tool.current:
        versions = ToolVersion.objects.filter(tool=tool).defer("definition").order_by("-number")[: paging.PAGE_SIZE]
        context |= {"versions": versions, "text": as_text(tool.current.definition)}
    return site.render(request, "fcaudit/tool.html", tool.name if tool else "New tool", tool=tool, form=form, **context)


def _preview(app: App, tool: Tool | None, after: ToolDefinition) -> dict[str, Any]:
    before = catalog.definition(app.pk, tool.current.pk) if tool and tool.current else None
    in_force = before if tool and not tool.retired_at else None
    return {"preview": preview.of(app, in_force, after), "difference": _difference(before, after)}


def _save(request: HttpRequest, app: App, name: str, form: ToolForm) -> HttpResponse:
    def work(change: Change) -> tools.Saved:
        apps.locked(change, app)
        stored = Tool.objects.filter(app=app, name=name).values_list("current__number", flat=True).first()
        if stored and form.current is None:
            raise Conflict(f"{app.name} already has a tool named {name}. Edit that one.")
        if stored != form.cleaned_data["version"]:
            raise Conflict(f"Someone saved version {stored} while you were editing. Copy your text, then reload.")
        return tools.put(app, name, form.document(), by=change.by)

    saved = commit(access.by(request), work)
    for warning in saved.warnings:
        messages.warning(request, warning)
    if not (saved.changed and saved.tool.current):
        messages.info(request, "Nothing was changed.")
        return redirect(link("fcaudit_tool_change", saved.tool.pk))
    messages.success(request, f"Saved {saved.tool.current}. It judges calls from now on.")
    return redirect(link("tool_version", saved.tool.current.pk))


def _difference(before: ToolDefinition | None, after: ToolDefinition) -> list[tuple[str, str]]:
    """Each line with its tone."""
    lines = list(difflib.unified_diff(_lines(before), _lines(after), lineterm="", n=4))[2:]
    if after.handler.headers != (before.handler.headers if before else {}):
        lines.append("+ (the secret headers were changed)")
    return [("⋯" if line.startswith("@") else line, _TONES.get(line[0], "")) for line in lines]


def _lines(tool: ToolDefinition | None) -> list[str]:
    if tool is None:
        return []
    return as_text({**tool.document, "handler": catalog.without_headers(tool.handler)[0]}).split("\n")


@site.page("fcaudit/tool/version/<int:version_id>/", "tool_version")
def version(request: HttpRequest, version_id: int) -> HttpResponse:
    shown = access.find(request, ToolVersion.objects.select_related("tool__app"), version_id, "tool__app")
    tool = shown.tool
    earlier = ToolVersion.objects.filter(tool=tool, number=shown.number - 1).first()
    difference = earlier and _difference(*(catalog.definition(tool.app_id, one.pk) for one in (earlier, shown)))
    context: dict[str, Any] = {"version": shown, "earlier": earlier, "difference": difference}
    context["text"] = as_text(shown.definition)
    return site.render(request, "fcaudit/tool_version.html", f"{tool.name}, {shown}", **context)


@site.page("fcaudit/tool/<int:tool_id>/retire/", "tool_retire", role=Role.OPERATOR)
@require_POST
def retire(request: HttpRequest, tool_id: int) -> HttpResponse:
    tool = access.find(request, Tool.objects.all(), tool_id)
    tools.retire(tool.app, tool.name, by=access.by(request))
    messages.success(request, f"Retired {tool.name}. Saving it again brings it back.")
    return redirect(link("fcaudit_tool_changelist", app=tool.app.name))


site.add_entry(Entry("Set-up", 10, "Tools"), "fcaudit_tool_changelist")
