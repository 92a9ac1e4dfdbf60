"""Checks that a request of revision 2026-07-28 is complete, and that its headers agree with its body.

That revision repeats the version, the method, the tool's name and chosen arguments in headers, so that a proxy can
route or allow a request without reading it. If `Mcp-Param-Region: eu` got a call past the proxy, the call must not run
with `"region": "us"`.
"""

from collections import Counter
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

from fcaudit.api.mcp import calls
from fcaudit.core.calls import Json
from fcaudit.engine import catalog
from fcaudit.engine.database import threads
from fcaudit.policy.definition import schema_of
from fcaudit.policy.jsontext import plain, printable
from fcaudit.providers.envelope import field

if TYPE_CHECKING:
    from mcp.shared.inbound import InboundLadderRejection as Rejection


@cache
def _load_sdk() -> None:
    """Importing the SDK takes a second. So only a process that needs it does, and never on its event loop."""
    threads.about_to_block()
    import_module("mcp.shared.inbound")


def find_fault(request: HttpRequest, message: Json, asker: calls.McpCaller) -> "Rejection | None":
    """The JSON-RPC error that refuses the request, if it must be refused."""
    _load_sdk()
    from mcp.shared import inbound
    from mcp.types import CLIENT_CAPABILITIES_META_KEY, HEADER_MISMATCH, INVALID_PARAMS

    lines = _mcp_headers(request)
    for name, count in Counter(name for name, _ in lines).items():
        if count > 1:
            return inbound.InboundLadderRejection(HEADER_MISMATCH, f"The header {printable(name, 80)} is repeated.")
    headers = dict(lines)
    route = inbound.classify_inbound_request(message, headers=headers)
    if isinstance(route, inbound.InboundLadderRejection):
        return route
    if not isinstance(route.client_capabilities, dict):
        return inbound.InboundLadderRejection(INVALID_PARAMS, f"{CLIENT_CAPABILITIES_META_KEY} must be an object.")
    if message["method"] != "tools/call":
        return None

    name, arguments = field(message["params"], "name"), field(message["params"], "arguments")
    tool = catalog.of(asker.caller.app).catalog.tools.get(name) if isinstance(name, str) else None
    schema = schema_of(tool.document) if tool else {}
    # A tool that this caller may not use is blocked anyway, and a refusal here would reveal its arguments' names.
    if not (inbound.x_mcp_header_map(schema) and calls.is_offered(asker, name)):
        return None
    if not isinstance(arguments, dict | None):
        # Such as a string that holds JSON, whose values could not be compared with the headers.
        return inbound.InboundLadderRejection(INVALID_PARAMS, "params.arguments must be an object.")
    return inbound.validate_mcp_param_headers(schema, plain(arguments or {}), headers)


def _mcp_headers(request: HttpRequest) -> list[tuple[str, str]]:
    """As they were sent, where the server tells. Django joins repeated headers, and drops `Mcp-Param-tenant_id`."""
    if isinstance(request, ASGIRequest):
        lines = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.scope["headers"]]
    else:
        lines = list(request.headers.items())
    return [(name.lower(), value) for name, value in lines if name.lower().startswith("mcp-")]
