"""Which requests the proxy gates, which it lets through, and which it refuses."""

import re
from collections.abc import Mapping

from fcaudit.errors import NotFound
from fcaudit.proxy import protocols
from fcaudit.proxy.protocols.base import Protocol

# Nothing that a server could read as a way up, a query, a parameter or an escape.
_PLAIN_PATH = re.compile(r"(/(?!\.+(/|$))[A-Za-z0-9_.:@+~-]+)+")


def gate_for(method: str, path: str) -> Protocol | None:
    """None for a request that can return no call. Raises NotFound for any that could go round the gate."""
    if _PLAIN_PATH.fullmatch(path):
        for protocol in protocols.known():
            if method == "POST" and protocol.gates(path):
                return protocol
        if any(protocol.lets_through(method, path) for protocol in protocols.known()):
            return None
    raise NotFound(
        "The proxy does not serve this route. It takes chat completions, responses, messages and generateContent, "
        "and lets models, embeddings and token counts through."
    )


def spoken_by(path: str, headers: Mapping[str, str]) -> Protocol:
    """The protocol in which to word an error, for any request."""
    known = {protocol.dialect_name: protocol for protocol in protocols.known()}
    name = "anthropic" if "anthropic-version" in headers else "gemini" if "x-goog-api-key" in headers else "openai-chat"
    return next((protocol for protocol in known.values() if protocol.gates(path)), None) or known[name]
