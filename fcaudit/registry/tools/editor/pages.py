"""The list of tools, and the tool editor."""

from contextlib import suppress
from typing import Any, NamedTuple

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from fcaudit.admin import access, forms, paging
from fcaudit.admin.access import Role
from fcaudit.admin.forms import errors_into, posted
from fcaudit.admin.model_admins import ScopedAdmin
from fcaudit.admin.site import NavEntry, link, site
from fcaudit.audit.change import Change, commit
from fcaudit.core.definitions import with_defaults
from fcaudit.engine import catalog
from fcaudit.engine.handlers import hosts
from fcaudit.errors import Conflict, RequestError
from fcaudit.models import App, Tool, ToolVersion
from fcaudit.policy.definition import ADOPT, ToolDefinition, policy_mismatch
from fcaudit.registry import apps
from fcaudit.registry.tools import registration
from fcaudit.registry.tools.editor import differences, preview, trial
from fcaudit.registry.tools.editor.form import ToolForm, before_own_switches
from fcaudit.registry.tools.editor.trial import TrialForm
from fcaudit.registry.tools.editor.versions import ActionForm, announce, fact_warning, switch
from fcaudit.registry.tools.mcp_servers import pages as server_changes

_POLICIES = {
    "resources": gettext_lazy("owned arguments"),
    "grants": gettext_lazy("grants ownership"),
    "roles": gettext_lazy("roles"),
    "key": gettext_lazy("key"),
    "caps": gettext_lazy("caps"),
    "rules": gettext_lazy("rules"),
    "facts": gettext_lazy("facts"),
    "confirm": gettext_lazy("asks the user"),
    "approval": gettext_lazy("approval"),
    "redact": gettext_lazy("masks values"),
    "internal": gettext_lazy("internal"),
}


class Listed(NamedTuple):
    tool: Tool
    fields: dict[str, Any]
    is_effect_open: bool
    is_mismatched: bool

    @property
    def rank(self) -> int:
        """First those that wait for someone to declare their effect, and then the other adopted ones."""
        if self.is_effect_open:
            return 0
        return 1 if self.fields["parameters"] == ADOPT and not self.tool.retired_at else 2


def _listed(tool: Tool, is_effect_open: bool) -> Listed:
    assert tool.current
    fields = tool.current.full_definition
    is_mismatched = _may_mismatch(tool) and bool(_mismatch(tool))
    return Listed(tool, fields, is_effect_open, is_mismatched)


@admin.register(Tool, site=site)
class ToolAdmin(ScopedAdmin):
    edit_role = Role.OPERATOR

    def list_page(self, request: HttpRequest) -> HttpResponse:
        found = Tool.objects.filter(app__in=access.chosen_apps(request)).select_related("current", "app")
        still_open = registration.with_undeclared_effect(found)
        rows = [_listed(tool, tool.pk in still_open) for tool in found.order_by("app__name", "name")]
        rows.sort(key=lambda row: row.rank)
        context: dict[str, Any] = {"rows": rows, "policies": _POLICIES, "open_effects": bool(still_open)}
        context["server_changes"] = server_changes.waiting(request)
        return site.render(request, "fcaudit/registry/editor/tools.html", _("Tools"), **context)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return _editor(request, None)

    def row_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        return _editor(request, tool)


def _editor(request: HttpRequest, tool: Tool | None) -> HttpResponse:
    if tool and "switch" in request.POST:
        _switch_beside_draft(request, tool)
    form, context = ToolForm(request, tool), dict[str, Any]()
    sample = TrialForm(posted(request), initial=trial.blanks(form.draft.definition) if form.draft else None)
    if form.is_valid():
        with errors_into(form):
            if "switch" in request.POST:
                form.parse()
                with suppress(Conflict):
                    form.refuse_if_changed()
            elif "show" in request.POST:
                _switch_view(form, as_json=request.POST["show"] == "json")
            elif "preview" in request.POST or "try" in request.POST:
                context = _rehearse(request, form, sample)
            else:
                form.refuse_empty_ranges(form.parse())
                return _save(request, form)
        if form.other_change and form.draft:
            context["clashes"] = form.take_in_other_change(form.draft.definition)
    mismatch = _mismatch(tool) if tool else None
    if form.draft:
        # The stored version's mismatch has a note of its own.
        warnings = _warnings(form.draft.definition, form.draft.warnings)
        context["warnings"] = [one for one in warnings if not (mismatch and one.endswith(mismatch))]
    if tool and tool.current:
        context |= {
            "versions": ToolVersion.objects.filter(tool=tool)
            .defer("definition")
            .order_by("-number")[: paging.PAGE_SIZE],
            "text": differences.as_text(tool.current.full_definition),
            "action": ActionForm(None, tool),
            "mismatch": mismatch,
            "fact_warning": fact_warning(tool),
        }
    context["reads"] = _reads([tool.app] if tool else access.chosen_apps(request))
    context |= {"tool": tool, "form": form, "sample": sample, "field_names": ", ".join(with_defaults({}))}
    return site.render(request, "fcaudit/registry/editor/tool.html", tool.name if tool else _("New tool"), **context)


def _switch_beside_draft(request: HttpRequest, tool: Tool) -> None:
    """Enable or Disable, pressed while there are unsaved edits. Neither depends on the draft."""
    enabled = request.POST["switch"] == "enable"
    # As with their own buttons, Disable works however old the page is, and Enable checks the state that the page
    # showed. The draft may date from an earlier one.
    action = ActionForm({forms.FIELD: request.POST.get("switch_seen")} if enabled else {}, tool)
    if enabled and before_own_switches(tool, request.POST.get("version", ""), access.by(request)):
        action.reopen()
    switch(request, action, enabled=enabled)
    for error in action.non_field_errors():
        messages.error(request, str(error))
    if action.other_change:
        messages.info(request, _("If you still want to go ahead, press the button again."))


def _reads(among: list[App]) -> list[tuple[str, str]]:
    """The tools to suggest for a fact, each with the names of its arguments."""
    registered = (one.definition for app in among for one in catalog.of(app).catalog.tools.values())
    return [(one.name, ", ".join(one.parameters.get("properties", {}))) for one in registered if one.effect == "read"]


def _may_mismatch(tool: Tool) -> bool:
    """A cheap test of whether `_mismatch` could find anything, so that the list need not compile every tool."""
    fields = tool.current.definition if tool.current else {}
    has_policy = any(fields.get(name) for name in (*_POLICIES, "normalize"))
    return bool(fields.get("facts")) or (fields.get("parameters") == "adopt" and has_policy)


def _mismatch(tool: Tool) -> str | None:
    """Why its calls are blocked as `policy_mismatch`, if they are."""
    registered = catalog.of(tool.app).catalog.tools
    if tool.name not in registered:
        return None
    definition = registered[tool.name].definition
    givers = {fact.tool for fact in definition.rulebook.facts} & registered.keys()
    return policy_mismatch(definition, {name: registered[name].definition for name in givers})


def _app_of(form: ToolForm) -> App:
    return form.tool.app if form.tool else form.cleaned_data["app"]


def _switch_view(form: ToolForm, *, as_json: bool) -> None:
    """The JSON can hold any draft, and the controls only a sound one."""
    if not as_json:
        form.parse()
    form.show(form.cleaned_data["definition"], as_json=as_json)


def _rehearse(request: HttpRequest, form: ToolForm, sample: TrialForm) -> dict[str, Any]:
    """Preview or Try: judge recent calls, or a made-up one, under the draft. Nothing is saved."""
    app, tool, after = _app_of(form), form.tool, form.parse()
    context: dict[str, Any] = {}
    if "preview" in request.POST:
        before = catalog.definition(app.pk, tool.current.pk) if tool and tool.current else None
        context = {"preview": preview.of(app, after), "difference": differences.between(before, after)}
    # Enter in the User box presses the form's first button, which is Preview.
    if sample.is_valid() and ("try" in request.POST or sample.cleaned_data["actor"]):
        context["trial"] = trial.of(app, after, sample.cleaned_data)
    if form.controls:
        form.show(form.cleaned_data["definition"], as_json=False)
    return context


def _warnings(tool: ToolDefinition, about_schemas: list[str]) -> list[str]:
    return [one.removeprefix(f"{tool.name}: ") for one in about_schemas] + list(hosts.warnings(tool.handler))


def _save(request: HttpRequest, form: ToolForm) -> HttpResponse:
    app, name = _app_of(form), form.tool_name

    def work(change: Change) -> registration.Saved:
        apps.locked(change, app)
        try:
            form.refuse_if_changed()
        except Conflict:
            # The second request of a double click asks for what the first has stored, and so undoes nothing.
            if not form.matches_stored():
                raise
        if form.tool is None and Tool.objects.filter(app=app, name=name).exists():
            text = _("%(app)s already has a tool named %(name)s. Edit that one.")
            raise Conflict(text % {"app": app.name, "name": name})
        return registration.put(app, name, form.document(), by=change.by)

    try:
        saved = commit(access.by(request), work)
    except RequestError as error:
        # Such as a fact from a tool that the app does not have.
        form.point_at(error.message.removeprefix(f"Tool '{name}': "))
        raise
    assert saved.tool.current
    if not (saved.changed or (form.other_change and saved.tool.current.created_by == access.by(request))):
        messages.info(request, _("Nothing was changed."))
        return redirect(link("fcaudit_tool_change", saved.tool.pk))
    announce(request, saved)
    return redirect(link("tool_version", saved.tool.current.pk))


site.add_entry(NavEntry("Set-up", 10, gettext_lazy("Tools")), "fcaudit_tool_changelist")
