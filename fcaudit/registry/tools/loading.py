"""Loads a file of tools into an app, all or none, and dumps an app's tools in the same form."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fcaudit.audit.change import Change, commit
from fcaudit.core.definitions import FIELD_NAMES, ToolFields, defaults_for
from fcaudit.engine import catalog
from fcaudit.errors import RequestError
from fcaudit.models import App, Tool
from fcaudit.policy.definition import handler_secrets
from fcaudit.policy.definition.loads import KEEP, Dump, Load, LoadedTool, LoadEntry, LoadReport, SkippedTool
from fcaudit.policy.jsontext import printable
from fcaudit.registry.tools import registration
from fcaudit.registry.tools.registration import RefusedTool, ToolsRefused

Json = dict[str, Any]


class _RolledBack(Exception):
    """Raised to end a dry run. That is a real load which is rolled back, so it meets the same refusals."""

    def __init__(self, report: LoadReport) -> None:
        self.report = report


def dump(app: App) -> Dump:
    return Dump(app=app.name, tools=[_as_written(name, document) for name, document in _documents(app).items()])


def load(app: App, asked: Load, *, by: str) -> LoadReport:
    if asked.app not in (None, app.name):
        raise RequestError(f"The key is for the app '{app.name}', not '{printable(str(asked.app), 128)}'.")
    if asked.prune and asked.skip_invalid:
        raise RequestError("A load cannot both prune and skip invalid tools: the file would not be the whole truth.")
    for name, count in Counter(entry.name for entry in asked.tools).most_common(1):
        if count > 1:
            raise RequestError(f"tools: '{printable(name, 128)}' is there twice.", code="invalid_definition")

    def work(change: Change) -> LoadReport:
        report = _load(change, app, asked)
        if asked.dry_run:
            raise _RolledBack(report)
        return report

    try:
        return commit(by, work)
    except _RolledBack as dry_run:
        return dry_run.report
    except ToolsRefused as error:
        raise ToolsRefused(_placed(asked, error.refusals), "Nothing was loaded.") from None


def drafts(app: App, entries: Sequence[LoadEntry]) -> list[registration.Saved]:
    """The definitions that loading these would give. It takes no lock, and writes nothing."""
    stored = Tool.objects.filter(app=app).select_related("current")
    known, planned, refused = {tool.name: tool for tool in stored}, {}, []
    for entry in entries:
        tool = known.get(entry.name) or Tool(app=app, name=entry.name)
        try:
            document = _with_kept_client_secret(tool, entry.name, _with_kept_headers(tool, entry, []))
            document = _with_schema(tool, document, replace=False)
            planned[entry.name] = registration.draft(tool, document, entry.keep_policy, entry.declaration)
        except RequestError as error:
            refused.append(RefusedTool.of(entry.name, error))
    if refused := refused + registration.drop_broken_references(app, planned, refused):
        raise ToolsRefused(_placed(Load(tools=list(entries)), refused), "Nothing was judged.")
    return list(planned.values())


def _placed(asked: Load, refusals: Sequence[RefusedTool]) -> list[RefusedTool]:
    """The refusals in the file's order, each prefixed with its tool's place in the file."""
    by_name = {one.name: one for one in refusals}
    return [
        replace(one, message=f"{entry.place or f'tools[{index}]'}: {one.message}")
        for index, entry in enumerate(asked.tools)
        if (one := by_name.get(entry.name))
    ]


def _load(change: Change, app: App, asked: Load) -> LoadReport:
    known = registration.locked_with(change, app, [entry.name for entry in asked.tools])
    before, sent = _documents(app), {entry.name for entry in asked.tools}
    others = [name for name in before if name not in sent]
    retired = others if asked.prune else []
    warnings: list[str] = []
    documents, refused = [], []
    for entry in asked.tools:
        try:
            document = _with_kept_headers(known.get(entry.name), entry, warnings)
            document = _with_kept_client_secret(known.get(entry.name), entry.name, document)
            documents.append((entry.name, _with_schema(known.get(entry.name), document, asked.replace)))
        except RequestError as error:
            refused.append(RefusedTool.of(entry.name, error))
    # These go first, so that the rest are checked against what will remain.
    for name in retired:
        registration.mark_retired(change, app, name)
    keep_policy = {entry.name for entry in asked.tools if entry.keep_policy}
    batch = registration.put_batch(
        app,
        documents,
        by=change.by,
        keep_policy=keep_policy,
        declarations={entry.name for entry in asked.tools if entry.declaration},
        refused=refused,
        skip_invalid=asked.skip_invalid,
    )
    saved = batch.saved
    return LoadReport(
        changes=[_changed(one, before.get(one.tool.name)) for one in saved if one.changed]
        + [LoadedTool(name=name, before=_as_written(name, before[name]), after=None) for name in retired],
        unchanged=[one.tool.name for one in saved if not one.changed],
        left_alone=[] if asked.prune else others,
        **registration.defaulted_effects(saved),
        warnings=warnings + batch.warnings,
        skipped=[SkippedTool(name=one.name, message=one.message) for one in _placed(asked, batch.skipped)],
    )


def _documents(app: App) -> dict[str, Json]:
    return {tool.name: catalog.document(tool.current) for tool in registration.active(app)}


def _changed(saved: registration.Saved, before: Json | None) -> LoadedTool:
    name, after = saved.tool.name, catalog.document(saved.tool.current)
    old, new = (list(handler_secrets.split(one["handler"])[1].items()) if one else [] for one in (before, after))
    return LoadedTool(
        name=name,
        before=before and _as_written(name, before),
        after=_as_written(name, after),
        headers_changed=old != new,
        removed=list(saved.removed),
    )


def _as_written(name: str, document: Json) -> Json:
    """A definition as a file has it, without defaults or secrets. `effect` stays, to tell it from a declaration."""
    chosen = ToolFields.model_validate(document).model_dump(exclude_defaults=True, warnings=False)
    for field in ("coerce", "extra_fields"):
        # An adopted tool has other defaults for these.
        chosen[field] = document[field]
        if document[field] == defaults_for(document)[field]:
            del chosen[field]
    if "handler" in chosen:
        chosen["handler"] = handler_secrets.masked(document["handler"], KEEP)
    chosen |= {"name": name, "parameters": document["parameters"], "effect": document["effect"]}
    return {field: chosen[field] for field in ("name", *FIELD_NAMES) if field in chosen}


def _with_schema(tool: Tool | None, document: Json, replace: bool) -> Json:
    """An entry with no `parameters` keeps the stored schema and description, unless `replace` is set."""
    if document.get("parameters") is not None or not (tool and tool.current):
        return document
    stored = defaults_for({}) if replace else tool.current.full_definition
    kept = {"description": stored["description"], "mcp": stored["mcp"]}
    return kept | document | {"parameters": stored["parameters"]}


def _with_kept_headers(tool: Tool | None, entry: LoadEntry, warnings: list[str]) -> Json:
    """Fill in the stored secret headers where the file asks to keep them.

    A retired tool's are used too, so that reverting the commit that removed it brings it back whole.
    """
    handler = entry.definition.get("handler")
    if not isinstance(handler, dict) or handler.get("headers") != KEEP:
        return entry.definition
    stored = catalog.document(tool.current)["handler"] if tool and tool.current else {}
    if not stored.get("headers"):
        warnings.append(f"{entry.name}: it has no secret headers to keep. Set them in the admin.")
    elif handler_secrets.origin(stored["url"]) != handler_secrets.origin(handler.get("url")):
        # Otherwise whoever can edit the file could have the secret sent to a server of their own.
        cause = "secret headers are kept only while the URL's scheme, host and port stay the same. Give them again."
        raise RequestError(f"Tool '{entry.name}': handler.headers: {cause}", code="invalid_definition")
    return entry.definition | {"handler": handler | {"headers": stored.get("headers", {})}}


def _with_kept_client_secret(tool: Tool | None, name: str, document: Json) -> Json:
    handler = document.get("handler", {})
    if handler_secrets.client_secret(handler) != KEEP:
        return document
    stored = catalog.document(tool.current)["handler"] if tool and tool.current else {}
    secret = handler_secrets.client_secret(stored)
    if secret and not handler_secrets.may_keep_client_secret(stored, handler):
        cause = "it is kept only while the scheme, host and port of url and token_url stay the same. Give it again."
        raise RequestError(f"Tool '{name}': handler.oauth.client_secret: {cause}", code="invalid_definition")
    return document | {"handler": handler_secrets.with_client_secret(handler, secret)}
