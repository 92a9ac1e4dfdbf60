"""Registers, changes and retires tools. Each change to a tool is stored as a new version."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet, Subquery
from django.utils.translation import gettext

from fcaudit.audit.change import Change, commit
from fcaudit.core.definitions import POLICY_FIELDS, ParsedDefinition, parse_definition, parse_submission
from fcaudit.engine import catalog
from fcaudit.engine.handlers import hosts
from fcaudit.errors import Conflict, NotFound, RequestError
from fcaudit.models import App, Tool, ToolVersion
from fcaudit.policy.definition import ADOPT, NAME, DefinitionError, ToolDefinition, schema_of
from fcaudit.policy.definition.effects import as_write_if_needed, assumed_effect, effect_notes
from fcaudit.policy.definition.handler_secrets import client_secret
from fcaudit.policy.definition.loads import MOST_TOOLS, listing
from fcaudit.policy.jsontext import dumps, printable
from fcaudit.registry import apps
from fcaudit.registry.tools import keys_and_caps, python_handlers, references


@dataclass(frozen=True)
class RefusedTool:
    name: str | None
    # The message includes the tool's name.
    message: str
    code: str = "invalid_definition"
    status: int = 400

    @classmethod
    def of(cls, name: str, error: RequestError) -> "RefusedTool":
        return cls(name, error.message, error.code, error.status)


class ToolsRefused(RequestError):
    """Names every refused tool, so that one round of edits is enough. The code and status are those of the first."""

    def __init__(self, refusals: Sequence[RefusedTool], outcome: str = "") -> None:
        super().__init__(listing([one.message for one in refusals], outcome), code=refusals[0].code)
        self.refusals, self.status = refusals, refusals[0].status


# How long the transaction may be idle. Compiling thousands of schemas runs no SQL, and must not count as a hang.
_COMPILING_S = 600
_ROWS_AT_ONCE = 500
# If A needs B, which needs a refused C, each link takes one more pass over all the tools. This limits the passes.
_LONGEST_CHAIN = 20


@dataclass(frozen=True)
class Saved:
    tool: Tool
    definition: ToolDefinition
    created: bool
    changed: bool
    # Nothing gave its effect, so it is a write by default or by its name, or is undeclared.
    defaulted: bool
    warnings: list[str]
    # The policy fields that the version before had set, and this one does not.
    removed: Sequence[str] = ()


def defaulted_effects(saved: Sequence[Saved]) -> dict[str, list[str]]:
    """The names of the tools that were given no effect, grouped as an import's report lists them."""
    defaulted = [one.definition for one in saved if one.defaulted]
    return {
        "defaulted_to_write": [tool.name for tool in defaulted if tool.effect == "write"],
        "assumed_writes": [tool.name for tool in defaulted if tool.document["effect_assumed"]],
        "undeclared": [tool.name for tool in defaulted if tool.effect == "undeclared"],
    }


def notes_on_effects(saved: Sequence[Saved]) -> list[str]:
    names = defaulted_effects(saved)
    return effect_notes(assumed_writes=names["assumed_writes"], undeclared=names["undeclared"])


@dataclass(frozen=True)
class BulkSave:
    saved: list[Saved]
    skipped: list[RefusedTool]

    @property
    def warnings(self) -> list[str]:
        return [warning for one in self.saved for warning in one.warnings]


def active(app: App) -> QuerySet[Tool]:
    return Tool.objects.filter(app=app, retired_at=None).select_related("current").order_by("name")


def find(app: App, name: str) -> Tool:
    tool = active(app).filter(name=name).first() if NAME.fullmatch(name) else None
    if tool is None:
        raise NotFound(gettext("There is no tool named '%(name)s'.") % {"name": printable(name, 128)})
    return tool


def parse(name: str, document: Any) -> ToolDefinition:
    return _submitted(name, document).definition


def _submitted(name: str, document: Any, *, policy_is_stored: bool = False) -> ParsedDefinition:
    try:
        return parse_submission(name, document, policy_is_stored=policy_is_stored)
    except DefinitionError as error:
        raise RequestError(f"Tool '{printable(str(name), 128)}': {error}", code="invalid_definition") from None


def put(app: App, name: str, document: Any, *, by: str) -> Saved:
    return put_all(app, [(name, document)], by=by)[0]


def put_all(app: App, documents: Sequence[tuple[str, Any]], *, by: str) -> list[Saved]:
    """Save all of these tools, or none."""
    return put_batch(app, documents, by=by).saved


def limit_count(count: int) -> None:
    if count > MOST_TOOLS:
        raise RequestError(f"There are {count:,} tools, and one import takes {MOST_TOOLS:,}. Split them.")


def put_batch(
    app: App,
    documents: Sequence[tuple[str, Any]],
    *,
    by: str,
    keep_policy: bool | Collection[str] = False,
    declarations: Collection[str] = (),
    refused: Sequence[RefusedTool] = (),
    skip_invalid: bool = False,
) -> BulkSave:
    """Save several tools in one commit. If any is refused none is saved, unless `skip_invalid`.

    - `keep_policy` names the tools, or is True for all, that keep their stored policy.
    - `declarations` names the documents that come from a provider's declaration or an app's code, not from a person.
    - `refused` are tools that the caller has already refused, to be reported with the rest.
    """

    def work(change: Change) -> BulkSave:
        known = locked_with(change, app, [name for name, _ in documents])
        planned, refusals = {}, list(refused)
        for name, document in documents:
            keeps = keep_policy if isinstance(keep_policy, bool) else name in keep_policy
            try:
                tool = known.get(name) or Tool(app=app, name=name)
                planned[name] = _plan(change, app, tool, document, keeps, name in declarations)
                planned[name].definition.schema.compact()
            except RequestError as error:
                refusals.append(RefusedTool.of(name, error))
        refusals += drop_broken_references(app, planned, refusals)
        if refusals and not skip_invalid:
            raise ToolsRefused(refusals)
        write_versions(change, app, [one for one in planned.values() if one.changed])
        return BulkSave(list(planned.values()), refusals)

    return commit(by, work)


def locked_with(change: Change, app: App, names: Sequence[str]) -> dict[str, Tool]:
    """Lock the app's set-up, and return its tools that have these names, including retired ones."""
    limit_count(len(names))
    apps.locked(change, app, **({"idle_s": _COMPILING_S} if len(names) > 1 else {}))
    found = Tool.objects.filter(app=app, name__in=[name for name in names if NAME.fullmatch(name)])
    return {tool.name: tool for tool in found.select_related("current")}


def retire(app: App, name: str, *, by: str) -> None:
    def work(change: Change) -> None:
        apps.locked(change, app)
        mark_retired(change, app, name)
        if broken := references.broken_by_retiring(app, name):
            other, error = broken
            raise Conflict(
                gettext("Tool '%(name)s': retiring it would break '%(other)s': %(error)s")
                % {"name": name, "other": other, "error": error},
                code="tool_in_use",
            )

    commit(by, work)


def mark_retired(change: Change, app: App, name: str) -> None:
    """The caller checks afterwards that no tool still refers to it."""
    Tool.objects.filter(pk=find(app, name).pk).update(retired_at=change.now)
    apps.mark_registry_changed(app)
    change.record(app.pk, "tool_retired", f"tool {name}")


def draft(tool: Tool, document: Any, keep_policy: bool, is_declaration: bool) -> Saved:
    """Validate one tool by itself, and work out the definition that saving it would give."""
    before = catalog.document(tool.current) if tool.current else None
    assumed = {}
    if isinstance(document, dict) and before:
        document = _over(before, document, keep_policy, is_declaration)
    elif is_declaration and document.get("effect") is None:
        assumed = assumed_effect(tool.name)
    policy_is_stored = keep_policy and before is not None
    submission = _submitted(tool.name, document | assumed if assumed else document, policy_is_stored=policy_is_stored)
    definition = submission.definition
    if (caps := keys_and_caps.caps_in_counted_order(tool, definition.document["caps"])) != definition.document["caps"]:
        definition = parse_definition(tool.name, definition.document | {"caps": caps})
    created = before is None or tool.retired_at is not None
    changed = created or dumps(before) != dumps(definition.document)
    removed = _removed(before, document, definition.document) if before else []
    return Saved(tool, definition, created, changed, document.get("effect") is None, submission.warnings, removed)


def _plan(change: Change, app: App, tool: Tool, document: Any, keep_policy: bool, is_declaration: bool) -> Saved:
    """The draft, if it is safe to save. Nothing is written yet."""
    planned = draft(tool, document, keep_policy, is_declaration)
    before, definition = catalog.document(tool.current) if tool.current else None, planned.definition
    # A tool whose handler no longer lists the app can still be edited, such as to switch it off.
    if planned.created or (before and before["handler"] != definition.document["handler"]):
        python_handlers.check(change, app, definition.handler)
        _refuse_placeholder(definition)
    remarks = hosts.warnings(definition.handler)
    if planned.changed and before:
        keys_and_caps.refuse_forgetting(app, parse_definition(tool.name, before), definition, change.now)
        remarks += keys_and_caps.uncounted_calls(tool, before["caps"], definition.document["caps"], change.now)
    return replace(planned, warnings=[*planned.warnings, *(f"{tool.name}: {remark}" for remark in remarks)])


def _refuse_placeholder(tool: ToolDefinition) -> None:
    """An `http` handler would send `/orders/{id}` as it stands."""
    if tool.handler.type == "http" and (names := tool.handler.path_arguments):
        raise RequestError(
            f"Tool '{tool.name}': handler.url: type http does not fill in {{{printable(names[0], 80)}}}. "
            'To call an ordinary API, use "type": "rest" with a "method".',
            code="invalid_definition",
        )


def _over(before: dict[str, Any], given: dict[str, Any], keep_policy: bool, is_declaration: bool) -> dict[str, Any]:
    """The document to save for an existing tool: `given`, with the fields that it keeps from the stored one."""
    kept: Sequence[str] = ()
    if keep_policy:
        kept = (*POLICY_FIELDS, "effect_assumed")
    elif is_declaration and given.get("effect") is None:
        kept = ("effect", "effect_assumed")
    document = given | {field: before[field] for field in kept}
    if keep_policy:
        document = {"mcp": before["mcp"]} | document
    if before["effect"] == "undeclared":
        document = as_write_if_needed(document)

    schema, was_adopted = given.get("parameters"), before["parameters"] == ADOPT
    if schema == ADOPT or (was_adopted and schema is None):
        # An edit to the policy. A file that was dumped last month must not bring back last month's schema.
        document["parameters"] = ADOPT
        if not was_adopted or before["declared_parameters"] is not None:
            document |= {"description": before["description"], "declared_parameters": schema_of(before)}
    elif was_adopted and is_declaration:
        document |= {"parameters": ADOPT, "declared_parameters": schema}
    return document


def drop_broken_references(app: App, planned: dict[str, Saved], earlier: list[RefusedTool]) -> list[RefusedTool]:
    """Remove from `planned` each tool that needs a missing tool, or that would break another.

    Removing one may break a tool that takes a fact from it, so this repeats until nothing is broken.
    """
    refusals: list[RefusedTool] = []
    for _ in range(_LONGEST_CHAIN + 1):
        if not (causes := _broken_references(app, planned)):
            return refusals
        for name in [name for name in planned if name in causes]:
            del planned[name]
            refusals.append(RefusedTool(name, f"Tool '{name}': {causes[name]}"))
    raise ToolsRefused(
        [*earlier, *refusals], f"Over {_LONGEST_CHAIN} of them need one another in a chain, so none is skipped."
    )


def _broken_references(app: App, planned: dict[str, Saved]) -> dict[str, str]:
    """The cause of each broken reference, by the name of the planned tool that is at fault."""
    causes: dict[str, str] = {}
    for name, error in references.broken_by_saving(app, {name: one.definition for name, one in planned.items()}):
        if name in planned:
            causes[name] = str(error)
        elif error.other in planned:
            causes.setdefault(error.other, f"it would break '{name}': {error}")
    return causes


def _removed(before: dict[str, Any], given: dict[str, Any], after: dict[str, Any]) -> list[str]:
    unset = [
        field for field in POLICY_FIELDS if given.get(field) in (None, []) or (field == "facts" and not given[field])
    ]
    removed = [field for field in unset if before.get(field, after[field]) != after[field]]
    if "handler" not in removed and before["handler"].get("headers") and not after["handler"].get("headers"):
        removed.append("handler.headers")
    if "handler" not in removed and client_secret(before["handler"]) and not client_secret(after["handler"]):
        removed.append("handler.oauth.client_secret")
    return removed


def write_versions(change: Change, app: App, changed: list[Saved]) -> None:
    """Store the new versions in a few bulk statements, because on SQLite every call waits until this commits."""
    if not changed:
        return
    python_handlers.note_use(app, [one.definition.handler for one in changed])
    Tool.objects.bulk_create([one.tool for one in changed if one.tool.pk is None], batch_size=_ROWS_AT_ONCE)
    versions = [_next_version(one.tool, one.definition, change.by) for one in changed]
    for version in ToolVersion.objects.bulk_create(versions, batch_size=_ROWS_AT_ONCE):
        tool = version.tool
        tool.current, tool.retired_at = version, None
        data = {"version": version.number, "version_id": version.pk, "definition": version.definition}
        change.record(app.pk, "tool_saved", f"tool {tool.name}", data, version=version)
    newest = ToolVersion.objects.filter(tool=OuterRef("pk")).order_by("-number").values("pk")[:1]
    Tool.objects.filter(pk__in=[one.tool.pk for one in changed]).update(current=Subquery(newest), retired_at=None)
    apps.mark_registry_changed(app)


def _next_version(tool: Tool, definition: ToolDefinition, by: str) -> ToolVersion:
    number = tool.current.number + 1 if tool.current else 1
    handler, headers = catalog.without_headers(definition.handler, "handler headers", tool.pk, number)
    shown = {**definition.document, "handler": handler}
    return ToolVersion(tool=tool, number=number, definition=shown, encrypted_headers=headers, created_by=by)


def with_undeclared_effect(among: QuerySet[Tool]) -> set[int]:
    """The ids of the tools of which nobody has yet said whether they read or write."""
    by_people = ToolVersion.objects.filter(tool=OuterRef("pk")).exclude(created_by__in=("proxy", "replay"))
    edited = set(among.filter(Exists(by_people)).values_list("pk", flat=True))
    active = among.filter(retired_at=None).select_related("current")
    return {tool.pk for tool in active if tool.current and _is_open(tool.current, tool.pk in edited)}


def _is_open(version: ToolVersion, was_edited: bool) -> bool:
    fields = version.full_definition
    # Earlier releases made every adopted tool a write, and did not mark that as assumed.
    is_write_by_default = fields["parameters"] == ADOPT and fields["effect"] == "write" and not was_edited
    return fields["effect"] == "undeclared" or fields["effect_assumed"] or is_write_by_default


def declare_effect(app: App, name: str, effect: str, *, repeatable: bool = False, by: str) -> bool:
    """Record that a tool reads or writes. False if someone has already said the same.

    If someone has since declared otherwise, as after a stale page, it refuses.
    """

    def work(change: Change) -> bool:
        apps.locked(change, app)
        tool = find(app, name)
        assert tool.current
        document = catalog.document(tool.current)
        if with_undeclared_effect(Tool.objects.filter(pk=tool.pk)):
            declared = {"effect": effect, "effect_assumed": False, "repeatable": repeatable}
            saved = put(app, name, document | declared, by=change.by)
            if not saved.changed:
                # A write by default stays a write. The version records that someone has now said so.
                write_versions(change, app, [saved])
            return True
        if (document["effect"], document["repeatable"]) != (effect, repeatable):
            text = gettext("Someone has since declared the effect of %(tool)s. Nothing was changed.")
            raise Conflict(text % {"tool": name})
        return False

    return commit(by, work)
