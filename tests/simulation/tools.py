"""The simulated app. A new tool is one entry in `TOOLS`: clients then call it, and the referee judges it."""

import json
from hashlib import blake2b

from fcaudit.checks.definition import parse_definition
from fcaudit.core.apps import AppSetup, Catalog, RegisteredTool, Resolver

ACTORS = ("ann", "bob")
# Few values, so that calls collide.
VALUES = {"ticket": ("T1", "T2", "T3"), "door": ("D1", "D2"), "account": ("A1", "A2"), "amount": (10, 20, 30)}
RECORDED_TYPES = ("ticket", "door")
# Nothing is ever sent there.
_HANDLER = {"type": "http", "url": "https://tools.invalid/"}


def _tool(*arguments, **policy):
    """An argument that is named after a type of resource must be the actor's own."""
    properties = {name: {"type": "integer" if name == "amount" else "string"} for name in arguments}
    return {
        "description": "Simulated.",
        "parameters": {"type": "object", "properties": properties, "required": list(arguments)},
        "resources": [{"path": f"$.{name}", "type": name} for name in arguments if name != "amount"],
        "effect": "write",
        "handler": _HANDLER,
        "timeout_s": 1,
    } | policy


TOOLS = {
    "look_up": _tool("ticket", effect="read", retries=1),
    "refund": _tool("ticket", "amount", key=["$.ticket"]),
    "remind": _tool("ticket", key=["$.ticket"], key_ttl_s=2),
    "lock": _tool("door"),
    "unlock": _tool("door"),
    "announce": _tool(),
    "credit": _tool("amount", caps=[{"sum": "$.amount", "per": ["actor"], "max": 60}]),
    "text": _tool("amount", caps=[{"max": 2, "window_s": 3}, {"max": 6, "window_s": 15}]),
    "close": _tool("ticket", "amount", key=["$.ticket"], approval={"when": {}, "expires_s": 4}),
    "pay": _tool("account", key=["$.account"], key_ttl_s=4, idempotent=True, retries=2, redact=["$.arguments.account"]),
    "trial": _tool("ticket", key=["$.ticket"], caps=[{"max": 2}], observe=True),
    "print": _tool("ticket", key=["$.ticket"], key_ttl_s=4, handler={"type": "app"}, timeout_s=4),
    "open": _tool("amount", grants=[{"path": "$.id", "type": "order"}]),
}
DEFINITIONS = {name: parse_definition(name, document) for name, document in TOOLS.items()}
VERSIONS = {
    version_id: RegisteredTool(name, version_id, definition.document)
    for version_id, (name, definition) in enumerate(DEFINITIONS.items(), 1)
}


def digest(*parts):
    return blake2b(repr(parts).encode(), digest_size=20).hexdigest()


def setup(disabled=None):
    tools = {tool.name: tool for tool in VERSIONS.values()}
    if disabled:
        tool = tools[disabled]
        tools[disabled] = RegisteredTool(tool.name, tool.version_id, tool.document | {"enabled": False})
    return AppSetup(
        id=1,
        name="simulated",
        catalog=Catalog(tools, resolvers={"account": Resolver(DEFINITIONS["pay"].handler, 1)}),
        max_rounds=8,
        max_repairs=2,
        start_within_s=10,
        signing_secret="",
        digest=digest,
        encrypt=json.dumps,
        decrypt=json.loads,
    )


def any_call(random, name):
    return name, {field: random.choice(VALUES[field]) for field in TOOLS[name]["parameters"]["properties"]}
