"""Registers tools from a source that is read again and again, without undoing the policy that people have set.

- `sync` takes them from an app's code.
- `adopt` takes them from a request to the proxy, or from a log.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from fcaudit.audit.change import Change, commit
from fcaudit.core.apps import RegisteredTool
from fcaudit.core.definitions import POLICY_FIELDS, defaults_for, parse_submission, with_defaults
from fcaudit.engine import catalog
from fcaudit.errors import RequestError
from fcaudit.models import App, Tool, ToolVersion
from fcaudit.policy.definition import ADOPT, NAME, DefinitionError
from fcaudit.policy.definition.effects import as_write_if_needed
from fcaudit.policy.definition.fields import LONGEST_DESCRIPTION
from fcaudit.policy.definition.loads import MOST_TOOLS
from fcaudit.policy.jsontext import canonical, plain, printable
from fcaudit.policy.schema.conversion import convert
from fcaudit.registry.tools import registration
from fcaudit.registry.tools.registration import RefusedTool

Json = dict[str, Any]
Documents = Sequence[tuple[str, Json]]

# Ends the author's name on each version that a sync makes.
_BY_SYNC = " (sync)"


@dataclass(frozen=True)
class SyncResult:
    saved: list[registration.Saved]
    warnings: list[str]
    skipped: Sequence[RefusedTool] = ()


class KnownTool:
    """A tool that is already registered, with the history of who set each of its fields."""

    def __init__(self, tool: Tool, warnings: list[str]) -> None:
        assert tool.current is not None
        self.tool, self._warnings = tool, warnings
        self.version, self.document = tool.current.number, catalog.document(tool.current)

    def warn(self, text: str) -> None:
        self._warnings.append(f"{self.tool.name}: {text}")

    @cached_property
    def _history(self) -> list[tuple[int, Json, str]]:
        versions = ToolVersion.objects.filter(tool=self.tool).order_by("-number")
        return list(versions.values_list("number", "definition", "created_by"))

    def set_elsewhere_by(self, field: str, source: str = _BY_SYNC) -> str | None:
        """Who gave the field its present value, unless that was nobody, or an author whose name ends in `source`."""
        if field == "effect" and (self.document["effect"] == "undeclared" or self.document["effect_assumed"]):
            return None
        value = canonical(self.document[field])
        for number, definition, by in self._history:
            if canonical(with_defaults(definition)[field]) != value:
                break
            first, author = number, by
        never_chosen = first == 1 and value == canonical(defaults_for(self.document)[field])
        return None if never_chosen or author.endswith(source) else author


def sync(app: App, documents: Documents, *, by: str, overwrite: bool, skip_invalid: bool = False) -> SyncResult:
    """Register tools from an app's code.

    A field that the code leaves out is kept, as is policy that someone else set.
    """
    return put_merged(
        app, documents, partial(_synced, overwrite), by + _BY_SYNC, revive=overwrite, skip_invalid=skip_invalid
    )


def _states_policy(document: Json) -> bool:
    # An MCP server is its tools' handler, and the OpenAI Agents SDK gives a tool's timeout. Neither is anyone's policy.
    is_served = isinstance(handler := document.get("handler"), dict) and handler.get("type") == "mcp"
    implied = ("timeout_s", "handler") if is_served else ("timeout_s",)
    return any(document.get(field) is not None for field in POLICY_FIELDS if field not in implied)


def put_merged(
    app: App,
    documents: Documents,
    merge: Callable[[KnownTool, Json], Json],
    by: str,
    *,
    revive: bool,
    skip_invalid: bool,
    refused: Sequence[RefusedTool] = (),
) -> SyncResult:
    """Save new tools as they are given, and each known one as `merge` makes it."""

    def work(change: Change) -> SyncResult:
        warnings: list[str] = []
        found = registration.locked_with(change, app, [name for name, _ in documents])
        known = {name: KnownTool(tool, warnings) for name, tool in found.items()}
        merged, refusals = [], list(refused)
        for name, document in documents:
            if name not in known:
                merged.append((name, document))
            elif known[name].tool.retired_at and not revive:
                known[name].warn("it was retired, and stays so.")
            else:
                try:
                    merged.append((name, merge(known[name], document)))
                except RequestError as error:
                    refusals.append(RefusedTool.of(name, error))
        declarations = {name for name, document in documents if name in known or not _states_policy(document)}
        batch = registration.put_batch(
            app, merged, by=by, declarations=declarations, refused=refusals, skip_invalid=skip_invalid
        )
        return SyncResult(batch.saved, warnings + batch.warnings, batch.skipped)

    return commit(by, work)


def _synced(overwrite: bool, known: KnownTool, given: Json) -> Json:
    states_effect = given.get("effect") is not None
    given = {field: value for field, value in given.items() if field != "effect" or states_effect}
    merged = known.document | given | ({"effect_assumed": False} if states_effect else {})
    if not states_effect:
        merged = as_write_if_needed(merged)
    # An adopted tool takes the code's schema as its latest declaration.
    adopts = known.document["parameters"] == ADOPT
    # Parsed, so that both sides have their defaults filled in.
    wanted = registration.parse(known.tool.name, merged | {"parameters": ADOPT} if adopts else merged).document
    for field in ("parameters", *POLICY_FIELDS):
        if field not in given or canonical(wanted[field]) == canonical(known.document[field]):
            continue
        if not (author := known.set_elsewhere_by(field)):
            continue
        # The function takes what its signature says, whatever the schema was changed to.
        if overwrite or field == "parameters":
            known.warn(f"replaced `{field}`, which {author} had set. Version {known.version} still has it.")
        else:
            merged[field] = known.document[field]
            known.warn(
                f"kept `{field}` as {author} set it, not as the code has it. To replace it, sync with overwrite."
            )
    if (kind := wanted["handler"]["type"]) != "app" and "handler" not in given:
        known.warn(f"its handler is of type {kind}, so a worker runs it and the app's function is not called.")
    return merged


@dataclass(frozen=True)
class Adopted:
    # The tools that got a new version.
    saved: list[registration.Saved]
    warnings: list[str]
    # For each adopted tool that was called, the version that has this declaration.
    versions: dict[str, RegisteredTool]


def adopt(
    app: App, declared: Mapping[str, Json], *, called: Collection[str], by: str, may_add: bool, may_change: bool
) -> Adopted:
    """Register or update tools from the declarations in a request. If nothing has changed, no lock is taken.

    With `may_add`, an unknown tool is registered. With `may_change`, a tool with `"parameters": "adopt"` takes its
    first schema at once, but a different one only when it is called. Otherwise two agents that declare one name
    differently would make a new version with every request.
    """
    known = catalog.of(app).catalog
    retired = {tool.name for tool in known.retired}
    due: dict[str, Json] = {}
    versions: dict[str, RegisteredTool] = {}
    warnings: list[str] = []
    for name, tool in declared.items():
        if not NAME.fullmatch(name):
            warnings.append(f"A declared tool was not adopted. The name '{printable(name, 128)}' is not allowed.")
        elif (registered := known.tools.get(name)) is None:
            if may_add and name not in retired and len(due) < MOST_TOOLS:
                due[name] = _as_declared(tool)
        elif may_change and registered.document["parameters"] == ADOPT:
            if name not in called and registered.document["declared_parameters"] is not None:
                continue
            if _has(registered.document, tool) or _has(registered.document, _usable(name, tool, [])):
                versions[name] = registered
            else:
                due[name] = _as_declared(tool)
    if not due:
        return Adopted([], warnings, versions)

    def save(change: Change, due: dict[str, Json]) -> registration.BulkSave:
        # Someone may have retired a tool, or written its schema, since the catalog was read.
        stored = registration.locked_with(change, app, list(due))
        following = {
            name
            for name, tool in stored.items()
            if may_change
            and not tool.retired_at
            and tool.current
            and tool.current.full_definition["parameters"] == ADOPT
        }
        documents = [
            (name, one if name in stored else one | {"parameters": ADOPT, "declared_parameters": one["parameters"]})
            for name, one in due.items()
            if name in following or name not in stored
        ]
        return registration.put_batch(
            app, documents, by=by, keep_policy=True, declarations=due.keys(), skip_invalid=True
        )

    def work(change: Change) -> tuple[registration.BulkSave, list[str]]:
        # Nearly every schema can be enforced, so only those of the refused tools are compiled a second time.
        first, causes = save(change, due), list[str]()
        if not first.skipped:
            return first, causes
        refused = {one.name for one in first.skipped}
        second = save(change, {name: _usable(name, one, causes) for name, one in due.items() if name in refused})
        return registration.BulkSave(first.saved + second.saved, second.skipped), causes

    batch, causes = commit(by, work)
    app.refresh_from_db(fields=["registry_revision"])
    for one in batch.saved:
        assert one.tool.current
        versions[one.tool.name] = RegisteredTool(one.tool.name, one.tool.current.pk, one.definition.document)
    warnings += causes + batch.warnings + [f"A declared tool was not adopted. {one.message}" for one in batch.skipped]
    return Adopted([one for one in batch.saved if one.changed], warnings, versions)


def _has(document: Json, declaration: Json) -> bool:
    schema, stored = declaration["parameters"], canonical(document["declared_parameters"])
    is_same_schema = canonical(schema) == stored or canonical(convert(schema).schema) == stored
    return is_same_schema and declaration["description"] == document["description"]


def _as_declared(declaration: Json) -> Json:
    description = plain(declaration["description"])[:LONGEST_DESCRIPTION]
    return {"description": description, "parameters": declaration["parameters"]}


def _usable(name: str, declaration: Json, warnings: list[str]) -> Json:
    """The declaration as it will be stored, even if the gate cannot enforce its schema.

    The provider may accept such a schema, and the app must go on working. It is replaced by one that accepts any
    arguments and declares none. If the policy names an argument, the calls are then blocked.
    """
    schema = declaration["parameters"]
    try:
        parse_submission(name, {"parameters": schema})
    except DefinitionError as error:
        cause = f"The declared schema cannot be enforced, so arguments are not checked against it. {error}"
        warnings.append(f"{name}: {cause}")
        schema = {"type": "object", "$comment": cause}
    return _as_declared(declaration) | {"parameters": schema}
