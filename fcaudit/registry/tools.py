"""Registering, changing and retiring tools."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from fcaudit.audit.change import Change, commit
from fcaudit.checks.definition import NAME, POLICY_FIELDS, DefinitionError, ToolDefinition, parse_definition
from fcaudit.checks.definition.loads import READ_ONLY
from fcaudit.checks.jsontext import dumps, printable
from fcaudit.checks.paths import Path
from fcaudit.errors import Conflict, NotFound, RequestError
from fcaudit.models import App, Claim, Status, Tool, ToolVersion
from fcaudit.registry import apps, catalog, references
from fcaudit.runners import hosts


class ToolError(RequestError):
    """One of several definitions is refused, so none was saved."""

    def __init__(self, index: int, error: RequestError) -> None:
        super().__init__(error.message, code=error.code)
        self.index, self.status = index, error.status


@dataclass(frozen=True)
class Saved:
    tool: Tool
    definition: ToolDefinition
    created: bool
    changed: bool
    # It is a write only because nothing said otherwise.
    defaulted: bool
    warnings: list[str]
    # The policy fields that the version before had set, and this one does not.
    removed: Sequence[str] = ()


def active(app: App) -> QuerySet[Tool]:
    return Tool.objects.filter(app=app, retired_at=None).select_related("current").order_by("name")


def find(app: App, name: str) -> Tool:
    tool = active(app).filter(name=name).first() if NAME.fullmatch(name) else None
    if tool is None:
        raise NotFound(f"There is no tool named '{printable(name, 128)}'.")
    return tool


def parse(name: str, document: Any) -> ToolDefinition:
    if isinstance(document, dict) and any(field in document for field in READ_ONLY):
        document = {field: value for field, value in document.items() if field not in READ_ONLY}
    try:
        return parse_definition(name, document)
    except DefinitionError as error:
        raise RequestError(f"Tool '{printable(str(name), 128)}': {error}", code="invalid_definition") from None


def put(app: App, name: str, document: Any, *, by: str) -> Saved:
    return put_all(app, [(name, document)], by=by)[0]


def put_all(
    app: App, documents: Sequence[tuple[str, Any]], *, by: str, keep_policy: bool | Collection[str] = False
) -> list[Saved]:
    """Save all or none. The known tools in `keep_policy`, or all if True, take only a description and parameters."""

    def work(change: Change) -> list[Saved]:
        apps.locked(change, app)
        names = [name for name, _ in documents if NAME.fullmatch(name)]
        known = {tool.name: tool for tool in Tool.objects.filter(app=app, name__in=names).select_related("current")}
        saved = []
        for index, (name, document) in enumerate(documents):
            keeps = keep_policy if isinstance(keep_policy, bool) else name in keep_policy
            try:
                saved.append(_save(change, app, known.get(name) or Tool(app=app, name=name), document, keeps))
            except RequestError as error:
                raise ToolError(index, error) from None
        _refuse_broken_references(app, saved)
        if any(one.changed for one in saved):
            apps.mark_registry_changed(app)
        return saved

    return commit(by, work)


def adopt(app: App, name: str, document: Any, *, by: str) -> bool:
    """Save a tool that an app declares, unless it is retired or its present version is anyone else's.

    Gives whether that made a version.
    """

    def work(change: Change) -> bool:
        apps.locked(change, app)
        tool = Tool.objects.filter(app=app, name=name).select_related("current").first() or Tool(app=app, name=name)
        if tool.current and (tool.retired_at or tool.current.created_by != by):
            return False
        saved = _save(change, app, tool, document, keep_policy=False)
        _refuse_broken_references(app, [saved])
        if saved.changed:
            apps.mark_registry_changed(app)
        return saved.changed

    # Every request declares its tools, so one that will not be saved must take no lock.
    parse(name, document)
    return not Tool.objects.filter(app=app, name=name).exclude(current__created_by=by).exists() and commit(by, work)


def retire(app: App, name: str, *, by: str) -> None:
    def work(change: Change) -> None:
        apps.locked(change, app)
        mark_retired(change, app, name)
        if broken := references.broken_by_retiring(app, name):
            other, error = broken
            raise Conflict(f"Tool '{name}': retiring it would break '{other}': {error}", code="tool_in_use")

    commit(by, work)


def mark_retired(change: Change, app: App, name: str) -> None:
    """The caller checks afterwards that no tool still refers to it."""
    Tool.objects.filter(pk=find(app, name).pk).update(retired_at=change.now)
    apps.mark_registry_changed(app)
    change.record(app.pk, "tool_retired", f"tool {name}")


def _save(change: Change, app: App, tool: Tool, document: Any, keep_policy: bool) -> Saved:
    before = catalog.document(tool.current) if tool.current else None
    if before and keep_policy:
        document = {**document, **{field: before[field] for field in POLICY_FIELDS if field in before}}
    definition = parse(tool.name, document)
    created = before is None or tool.retired_at is not None
    changed = created or dumps(before) != dumps(definition.document)
    if changed:
        if before:
            _refuse_new_key(change, app, before, definition)
        _add_version(change, tool, definition)
    warnings = [f"{tool.name}: {warning}" for warning in hosts.warnings(definition.handler)]
    removed = _removed(before, document, definition.document) if before else []
    return Saved(tool, definition, created, changed, document.get("effect") is None, warnings, removed)


def _refuse_broken_references(app: App, saved: list[Saved]) -> None:
    """Once all are saved, so that their order does not matter."""
    if broken := references.broken_by_saving(app, {one.tool.name: one.definition for one in saved}):
        name, error = broken
        indexes = {one.tool.name: index for index, one in enumerate(saved)}
        at_fault = name if name in indexes else error.other
        cause = str(error) if name in indexes else f"it would break '{name}': {error}"
        refusal = RequestError(f"Tool '{at_fault}': {cause}", code="invalid_definition")
        raise ToolError(indexes[at_fault], refusal)


def _removed(before: dict[str, Any], given: dict[str, Any], after: dict[str, Any]) -> list[str]:
    unset = [
        field for field in POLICY_FIELDS if given.get(field) in (None, []) or (field == "facts" and not given[field])
    ]
    removed = [field for field in unset if before.get(field, after[field]) != after[field]]
    if "handler" not in removed and before["handler"].get("headers") and not after["handler"].get("headers"):
        removed.append("handler.headers")
    return removed


def _add_version(change: Change, tool: Tool, definition: ToolDefinition) -> None:
    handler, headers = catalog.without_headers(definition.handler)
    number = tool.current.number + 1 if tool.current else 1
    if tool.pk is None:
        tool.save()
    shown = {**definition.document, "handler": handler}
    tool.current = ToolVersion.objects.create(
        tool=tool, number=number, definition=shown, encrypted_headers=headers, created_by=change.by
    )
    tool.retired_at = None
    tool.save()
    data = {"version": number, "version_id": tool.current.pk, "definition": shown}
    change.record(tool.app_id, "tool_saved", f"tool {tool.name}", data, version=tool.current)


def _refuse_new_key(change: Change, app: App, before: dict[str, Any], after: ToolDefinition) -> None:
    """Claims made under the old key would stop matching, and their writes could run again."""
    if before["effect"] != "write" or not before["key"]:
        return
    scope = before.get("key_scope") or after.name
    same_paths = [Path.parse(path).steps for path in before["key"]] == [path.steps for path in after.key]
    if after.is_write and same_paths and scope == after.key_scope:
        return
    claims = Claim.objects.filter(app=app, scope=scope)
    if claims.exclude(expires_at__lte=change.now, call__status=Status.SUCCEEDED).exists():
        raise Conflict(
            f"Tool '{after.name}': its key, key_scope and effect cannot change while calls hold keys. "
            "Release them in the admin, or register the tool under a new name.",
            code="key_in_use",
        )
