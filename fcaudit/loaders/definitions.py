"""A file's tools, checked as a load into a new app would check them, but with no database."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fcaudit.checks.definition import DefinitionError, ToolDefinition, check_references, parse_definition
from fcaudit.checks.definition.loads import KEEP, READ_ONLY
from fcaudit.checks.jsontext import printable
from fcaudit.loaders.errors import FilePath, LoadError
from fcaudit.loaders.tools import ToolEntry, ToolFile


def definitions_in(path: FilePath, found: ToolFile) -> dict[str, ToolDefinition]:
    tools = {}
    for entry in found.tools:
        with _blaming(path, entry):
            tools[entry.name] = parse_definition(entry.name, _without_stored_parts(entry.document))
    for entry in found.tools:
        with _blaming(path, entry):
            check_references(tools[entry.name], tools)
    return tools


def _without_stored_parts(document: dict[str, Any]) -> dict[str, Any]:
    document = {field: value for field, value in document.items() if field not in READ_ONLY}
    if isinstance(handler := document.get("handler"), dict) and handler.get("headers") == KEEP:
        document["handler"] = handler | {"headers": {}}
    return document


@contextmanager
def _blaming(path: FilePath, entry: ToolEntry) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        raise LoadError.at(path, entry.line, f"Tool '{printable(entry.name, 128)}': {error}") from None
