"""Tools from a JSON or YAML file: fcaudit's own definitions, or a provider's declarations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fcaudit import dialects
from fcaudit.checks.definition import POLICY_FIELDS
from fcaudit.checks.jsontext import printable
from fcaudit.dialects.declarations import entries_of
from fcaudit.dialects.envelope import field, has, kind_of
from fcaudit.loaders.documents import Document, read_document
from fcaudit.loaders.errors import FilePath, LoadError
from fcaudit.loaders.files import UTF8


@dataclass(frozen=True)
class ToolEntry:
    line: int
    name: str
    document: dict[str, Any]  # The definition, without its name. Not yet validated.


@dataclass(frozen=True)
class ToolFile:
    tools: list[ToolEntry]
    declarations_only: bool  # It is a provider's list, which sets no policy even where an effect can be inferred.
    warnings: list[str]

    @property
    def bare(self) -> set[str]:
        """The tools whose own entries say nothing of policy."""
        return {
            tool.name for tool in self.tools if self.declarations_only or tool.document.keys().isdisjoint(POLICY_FIELDS)
        }


def read_tool_file(path: FilePath, encoding: str = UTF8) -> ToolFile:
    document = read_document(path, encoding)
    try:
        tool_file = _read(document)
    except dialects.DialectError as error:
        raise LoadError.at(path, document.line_of(error.source), str(error)) from None
    if not tool_file.tools:
        cause = "the file declares no function. Expected a list of tools, each with a `name`."
        raise LoadError.at(path, document.line_of(document.value), cause)
    return tool_file


def _read(document: Document) -> ToolFile:
    entries = entries_of(document.value)
    dialect = field(document.value, "dialect") or dialects.detect_tools(entries)
    if dialect is None or (dialect == "plain" and any(has(entry, "effect") for entry in entries)):
        return ToolFile(list(_definitions(document, entries)), False, _unread_keys(document.value))
    imported = dialects.get(dialect).read_tools(entries)
    tools = [_entry(document.line_of(at), tool) for tool, at in zip(imported.tools, imported.sources, strict=True)]
    return ToolFile(tools, True, imported.warnings)


def _definitions(document: Document, entries: list[Any]) -> Iterator[ToolEntry]:
    lines: dict[str, int] = {}
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise dialects.DialectError(f"Tool {number} is {kind_of(entry)}, not an object with a `name`.")
        name = entry.get("name")
        if name in (None, ""):
            raise dialects.DialectError(
                f"Tool {number} has no `name`. A file holds definitions or one provider's declarations, not a mix.",
                entry,
            )
        if not isinstance(name, str):
            raise dialects.DialectError(f"The name of tool {number} is {kind_of(name)}. Put it in quotes.", entry)
        if name in lines:
            cause = f"The tool '{printable(name, 128)}' is declared twice, first on line {lines[name]}."
            raise dialects.DialectError(cause, entry)
        lines[name] = document.line_of(entry)
        yield _entry(lines[name], entry)


def _entry(line: int, tool: dict[str, Any]) -> ToolEntry:
    return ToolEntry(line, tool["name"], {key: value for key, value in tool.items() if key != "name"})


def _unread_keys(top: Any) -> list[str]:
    """Settings beside the list look as if they applied to every tool, and do not."""
    if not has(top, "tools") or has(top, "name"):
        return []
    return [f"Ignored the top-level key '{printable(key, 80)}'." for key in top if key not in ("tools", "dialect")]
