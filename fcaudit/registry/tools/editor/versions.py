"""The pages that show, compare and restore a tool's versions, and the buttons that disable, enable or retire it."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from fcaudit.admin import access
from fcaudit.admin.access import Role
from fcaudit.admin.forms import EditForm, errors_into, posted
from fcaudit.admin.site import link, site
from fcaudit.audit.change import Change, commit
from fcaudit.core.definitions import parse_definition
from fcaudit.engine import catalog
from fcaudit.errors import Conflict
from fcaudit.models import Tool, ToolVersion
from fcaudit.policy.definition import handler_secrets
from fcaudit.registry import apps
from fcaudit.registry.tools import references, registration
from fcaudit.registry.tools.editor import differences
from fcaudit.registry.tools.editor.form import watch


class ActionForm(EditForm):
    """The form behind a button such as Retire. It refuses if the tool has changed since the page was opened."""

    def __init__(self, data: Any, tool: Tool) -> None:
        super().__init__(data)
        self.tool = tool
        watch(self, tool)

    def perform(self, request: HttpRequest, action: Callable[[Change], Any]) -> Any:
        """Run `action` under the app's lock and return its result.

        A refusal goes into the form's errors, and gives None.
        """

        def work(change: Change) -> Any:
            apps.locked(change, self.tool.app)
            self.tool.refresh_from_db(fields=["current", "retired_at"])
            self.refuse_if_changed()
            return action(change)

        with errors_into(self):
            return commit(access.by(request), work)
        return None


class ComparisonForm(forms.Form):
    old = forms.IntegerField(label=gettext_lazy("From version"), min_value=1)
    new = forms.IntegerField(label=gettext_lazy("To version"), min_value=1)

    def __init__(self, data: Any, latest: int) -> None:
        super().__init__({"old": max(latest - 1, 1), "new": latest} | data)
        self.latest = latest

    def clean(self) -> None:
        for name, number in list(self.cleaned_data.items()):
            if number > self.latest:
                self.add_error(name, _("The latest version is %(number)s.") % {"number": self.latest})


def announce(request: HttpRequest, saved: registration.Saved) -> None:
    assert saved.tool.current
    for warning in saved.warnings:
        messages.warning(request, warning)
    if saved.definition.enabled:
        text = _("Saved version %(number)s. It judges calls from now on.")
    else:
        text = _("Saved version %(number)s. The tool is disabled, so its calls are blocked.")
    messages.success(request, text % {"number": saved.tool.current.number})


def _find_tool(request: HttpRequest, tool_id: int) -> Tool:
    return access.find(request, Tool.objects.select_related("app", "current"), tool_id)


def _find_version(request: HttpRequest, version_id: int) -> ToolVersion:
    return access.find(request, ToolVersion.objects.select_related("tool__app"), version_id, "tool__app")


def _difference(tool: Tool, old: ToolVersion, new: ToolVersion) -> list[tuple[str, str]]:
    return differences.between(catalog.definition(tool.app_id, old.pk), catalog.definition(tool.app_id, new.pk))


def _action_page(request: HttpRequest, form: ActionForm, button: str, **context: Any) -> HttpResponse:
    page = "fcaudit/registry/editor/action.html"
    return site.render(request, page, form.tool.name, form=form, tool=form.tool, button=button, **context)


@site.page("fcaudit/tool/version/<int:version_id>/", "tool_version")
def version(request: HttpRequest, version_id: int) -> HttpResponse:
    shown = _find_version(request, version_id)
    tool = shown.tool
    earlier = ToolVersion.objects.filter(tool=tool, number=shown.number - 1).first()
    context: dict[str, Any] = {"tool": tool, "version": shown, "text": differences.as_text(shown.definition)}
    context |= {"earlier": earlier, "difference": earlier and _difference(tool, earlier, shown)}
    title = _("%(tool)s, version %(number)s") % {"tool": tool.name, "number": shown.number}
    return site.render(request, "fcaudit/registry/editor/version.html", title, **context)


@site.page("fcaudit/tool/<int:tool_id>/compare/", "tool_compare")
def compare(request: HttpRequest, tool_id: int) -> HttpResponse:
    tool = _find_tool(request, tool_id)
    assert tool.current
    form, context = ComparisonForm(request.GET.dict(), tool.current.number), dict[str, Any]()
    if form.is_valid():
        old, new = (ToolVersion.objects.get(tool=tool, number=form.cleaned_data[side]) for side in ("old", "new"))
        context = {"compared": [old, new], "difference": _difference(tool, old, new)}
    title = _("Compare versions of %(tool)s") % {"tool": tool.name}
    return site.render(request, "fcaudit/registry/editor/compare.html", title, tool=tool, form=form, **context)


@site.page("fcaudit/tool/version/<int:version_id>/restore/", "tool_restore", role=Role.OPERATOR)
def restore(request: HttpRequest, version_id: int) -> HttpResponse:
    """Shows what would change, and then saves that as a new version."""
    old = _find_version(request, version_id)
    tool = old.tool
    form = ActionForm(posted(request), tool)
    if form.is_valid():
        saved = form.perform(
            request, lambda change: registration.put(tool.app, tool.name, _restored(old), by=change.by)
        )
        if saved:
            if saved.changed:
                announce(request, saved)
            else:
                messages.info(request, _("Nothing was changed."))
            return redirect(link("fcaudit_tool_change", tool.pk))
    assert tool.current
    present = catalog.definition(tool.app_id, tool.current.pk)
    difference = differences.between(present, parse_definition(tool.name, _restored(old)))
    button = _("Restore version %(number)s") % {"number": old.number}
    return _action_page(request, form, button, restoring=old, difference=difference)


def _restored(old: ToolVersion) -> dict[str, Any]:
    """The old version's definition, but with today's `enabled` and, if the URL is the same, today's secrets.

    Restoring must not switch a tool on, or bring back a credential that has been replaced.
    """
    assert old.tool.current
    document, present = catalog.document(old), catalog.document(old.tool.current)
    handler = document["handler"]
    if "url" in handler and handler["url"] == present["handler"].get("url"):
        handler = handler | {"headers": present["handler"].get("headers")}
        is_same_client = _client_of(handler) == _client_of(present["handler"])
        secret = handler_secrets.client_secret(present["handler"]) if is_same_client else None
        handler = handler_secrets.with_client_secret(handler, secret)
    return document | {"handler": handler, "enabled": present["enabled"]}


def _client_of(handler: dict[str, Any]) -> list[str | None]:
    return [handler.get("oauth", {}).get(name) for name in ("token_url", "client_id")]


@site.page("fcaudit/tool/<int:tool_id>/disable/", "tool_disable", role=Role.OPERATOR)
@require_POST
def disable(request: HttpRequest, tool_id: int) -> HttpResponse:
    """Works even from a stale page, because stopping a tool in an emergency must succeed at the first press."""
    return _switch(request, _find_tool(request, tool_id), enabled=False)


@site.page("fcaudit/tool/<int:tool_id>/enable/", "tool_enable", role=Role.OPERATOR)
@require_POST
def enable(request: HttpRequest, tool_id: int) -> HttpResponse:
    return _switch(request, _find_tool(request, tool_id), enabled=True)


def _switch(request: HttpRequest, tool: Tool, *, enabled: bool) -> HttpResponse:
    form = ActionForm(request.POST, tool)
    if not switch(request, form, enabled=enabled):
        return _action_page(request, form, "" if tool.retired_at else _("Enable") if enabled else _("Disable"))
    return redirect(link("fcaudit_tool_change", tool.pk))


def switch(request: HttpRequest, form: ActionForm, *, enabled: bool) -> registration.Saved | None:
    """Enable or disable the form's tool, and say so. A refusal goes into the form's errors."""
    tool = form.tool

    def save(change: Change) -> registration.Saved:
        assert tool.current
        if tool.retired_at:
            raise Conflict(_("This tool is retired, so all its calls are blocked. Nothing was changed."))
        return registration.put(
            tool.app, tool.name, catalog.document(tool.current) | {"enabled": enabled}, by=change.by
        )

    if not (saved := form.perform(request, save)):
        return None
    if saved.changed:
        text = _("Enabled %(tool)s.") if enabled else _("Disabled %(tool)s.")
    else:
        text = _("%(tool)s was already enabled.") if enabled else _("%(tool)s was already disabled.")
    messages.success(request, text % {"tool": tool.name})
    if not enabled and (warning := fact_warning(tool)):
        messages.warning(request, warning)
    return saved


def fact_warning(tool: Tool) -> str:
    """What else stops when this tool is disabled, if anything does."""
    if not (takers := references.fact_takers(tool.app, tool.name)):
        return ""
    text = _(
        "These tools take a fact from %(tool)s. While it is disabled, "
        "their calls that need the fact are blocked: %(names)s."
    )
    return text % {"tool": tool.name, "names": ", ".join(takers)}


@site.page("fcaudit/tool/<int:tool_id>/retire/", "tool_retire", role=Role.OPERATOR)
@require_POST
def retire(request: HttpRequest, tool_id: int) -> HttpResponse:
    tool = _find_tool(request, tool_id)
    form = ActionForm(request.POST, tool)
    form.perform(request, lambda change: registration.retire(tool.app, tool.name, by=change.by))
    if form.errors:
        return _action_page(request, form, "" if tool.retired_at else _("Retire this tool"))
    messages.success(request, _("Retired %(tool)s. Saving it again brings it back.") % {"tool": tool.name})
    return redirect(link("fcaudit_tool_changelist", app=tool.app.name))
