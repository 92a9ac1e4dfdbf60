"""Answers `tools/list`: the tools that the caller may call. An imported one is declared as its server declared it."""

from weakref import WeakKeyDictionary

from fcaudit.api.mcp import calls
from fcaudit.core.apps import RegisteredTool
from fcaudit.core.calls import Json
from fcaudit.engine import catalog
from fcaudit.policy.definition import schema_of
from fcaudit.policy.definition.served import passed_on
from fcaudit.providers import dialects

# These describe a tool that writes. A server that says "read-only" has given no thought to them.
_HINTS_ABOUT_WRITES = ("destructiveHint", "idempotentHint")
# Converting a thousand schemas is slow, and a version of a tool never changes. An entry goes when its version does.
_declared: WeakKeyDictionary[RegisteredTool, list[Json]] = WeakKeyDictionary()


def declarations(asker: calls.McpCaller) -> list[Json]:
    registered = catalog.of(asker.caller.app).catalog.tools
    return [one for name in calls.offered(asker) if name in registered for one in _declare(registered[name])]


def _declare(tool: RegisteredTool) -> list[Json]:
    """The tool's declaration, or none if MCP cannot take it."""
    if tool not in _declared:
        written = dialects.get("mcp").write_tools(
            [tool.document | {"name": tool.name, "parameters": schema_of(tool.document)}]
        )
        _declared[tool] = [_as_served(one, tool.document) for one in written.tools]
    return _declared[tool]


def _as_served(declaration: Json, tool: Json) -> Json:
    """The gate's own declaration of a tool, with what the tool's server said in place of each part."""
    if tool["mcp"] is None:
        return declaration
    served = passed_on(tool["mcp"])
    if _is_plain_object(schema_of(tool)):
        served["inputSchema"] = schema_of(tool)
    if "outputSchema" in served and not _keeps_its_output_schema(tool):
        del served["outputSchema"]
    if annotations := _agreeing_with(tool["effect"], served.get("annotations", {})):
        served["annotations"] = annotations
    return {key: value for key, value in declaration.items() if key != "annotations"} | served


def _is_plain_object(schema: Json) -> bool:
    """Before revision 2026-07-28, a client refuses the whole list for a schema that is not."""
    properties = schema.get("properties", {})
    has_plain_properties = isinstance(properties, dict) and all(isinstance(one, dict) for one in properties.values())
    return schema.get("type") == "object" and has_plain_properties


def _keeps_its_output_schema(tool: Json) -> bool:
    """A client rejects a result that does not match, such as one with "[redacted]" in place of a number.

    The model would then take a refund that was made for one that failed.
    """
    return tool["handler"]["type"] == "mcp" and not tool["redact"] and _is_plain_object(tool["mcp"]["outputSchema"])


def _agreeing_with(effect: str, annotations: Json) -> Json:
    """A client may run a read-only tool without asking its user. So the tool's effect overrules the server's hint."""
    is_read = effect == "read"
    if bool(annotations.get("readOnlyHint")) == is_read:
        return annotations
    others = {hint: value for hint, value in annotations.items() if hint not in _HINTS_ABOUT_WRITES}
    return others | {"readOnlyHint": is_read}
