"""The simulated app. A new tool is one entry in a table: clients then call it, and the referee judges it."""

import json
from hashlib import blake2b

from fcaudit.core.apps import AppSetup, Catalog, RegisteredTool, Resolver
from fcaudit.core.definitions import parse_definition

ACTORS = ("ann", "bob")
# Few values, so that calls collide.
VALUES = {"ticket": ("T1", "T2", "T3"), "door": ("D1", "D2"), "account": ("A1", "A2"), "amount": (10, 20, 30)}
VALUES |= dict.fromkeys(("wallet", "partner"), ("W1", "W2"))
RECORDED_TYPES = ("ticket", "door", "wallet")
# A rule sends a withdrawal of more than this to a reviewer, and has the user confirm a gift of more.
LARGE = 10
# Longer than a call has to start, and than a fact stays fresh.
KEEPS_S = 40
_TYPES = {"partner": "wallet"}
# Nothing is ever sent there.
_HANDLER = {"type": "http", "url": "https://tools.invalid/"}


def _tool(*arguments, **policy):
    """An argument that is named after a type of resource must be the actor's own."""
    properties = {name: {"type": "integer" if name == "amount" else "string"} for name in arguments}
    return {
        "description": "Simulated.",
        "parameters": {"type": "object", "properties": properties, "required": list(arguments)},
        "resources": [{"path": f"$.{name}", "type": _TYPES.get(name, name)} for name in arguments if name != "amount"],
        "effect": "write",
        "handler": _HANDLER,
        "timeout_s": 1,
    } | policy


def _fact(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def _rule(name, require, otherwise="block", message="No."):
    return {"name": name, "require": require, "otherwise": otherwise, "message": message}


_BALANCE = {"balance": _fact("balance", wallet="args.wallet")}
_ENOUGH = _rule("enough", "args.amount <= facts.balance.left")
_SMALL = f"args.amount <= {LARGE}"
# It holds no call by itself. It is how a tool says when its rules' holds expire.
_SHORT_HOLDS = {"when": {"properties": {"amount": {"minimum": 1000}}}, "expires_s": 4}
# The amount changes with the balance, so a recheck after a hold or before a retry must charge the difference.
_AMOUNT_AND_BALANCE = [{"sum_of": "args.amount + facts.balance.left", "max": 130, "window_s": 8}]

WITHOUT_RULES = {
    "look_up": _tool("ticket", effect="read", retries=1),
    "refund": _tool("ticket", "amount", key=["$.ticket"]),
    "remind": _tool("ticket", key=["$.ticket"], key_ttl_s=2),
    "lock": _tool("door"),
    "unlock": _tool("door"),
    "announce": _tool(),
    "toggle": _tool("door", repeatable=True),
    "poke": _tool("door", effect="undeclared"),
    "credit": _tool("amount", caps=[{"sum": "$.amount", "per": ["actor"], "max": 60}]),
    "text": _tool("amount", caps=[{"max": 2, "window_s": 3}, {"max": 6, "window_s": 15}]),
    "close": _tool("ticket", "amount", key=["$.ticket"], approval={"when": {}, "expires_s": 4}),
    "pay": _tool("account", key=["$.account"], key_ttl_s=4, idempotent=True, retries=2, redact=["$.arguments.account"]),
    "trial": _tool("ticket", key=["$.ticket"], caps=[{"max": 2}], observe=True),
    "print": _tool("ticket", key=["$.ticket"], key_ttl_s=4, handler={"type": "app"}, timeout_s=4),
    "open": _tool("amount", grants=[{"path": "$.id", "type": "order"}]),
}
READS_FOR_FACTS = {
    "balance": _tool("wallet", effect="read", retries=1),
    "balance_in_app": _tool("wallet", effect="read", handler={"type": "app"}, timeout_s=2),
    "funds": _tool("wallet", effect="read", resources=[]),
    "account_of": _tool("wallet", effect="read", internal=True),
    "statement": _tool("account", effect="read", internal=True, redact=["$.result.left"]),
}
WITH_RULES = {
    "spend": _tool("wallet", "amount", facts=_BALANCE, rules=[_ENOUGH], caps=[{"max": 4, "window_s": 3}]),
    "withdraw": _tool(
        "wallet",
        "amount",
        facts=_BALANCE,
        rules=[_ENOUGH, _rule("large", _SMALL, "review")],
        caps=_AMOUNT_AND_BALANCE,
        confirm="Take {args.amount} of {facts.balance.left}?",
        approval=_SHORT_HOLDS,
    ),
    "split": _tool(
        "wallet",
        "partner",
        "amount",
        facts=_BALANCE | {"partners": _fact("balance", wallet="args.partner")},
        rules=[_ENOUGH, _rule("enough_too", "args.amount <= facts.partners.left")],
    ),
    "wire": _tool(
        "wallet",
        "amount",
        facts={
            "holder": _fact("account_of", wallet="args.wallet"),
            "balance": _fact("statement", account="facts.holder.account"),
        },
        rules=[_ENOUGH],
    ),
    "buy": _tool("wallet", "amount", facts={"balance": _fact("balance_in_app", wallet="args.wallet")}, rules=[_ENOUGH]),
    # Its fact names no resource, and it is tried again.
    "debit": _tool(
        "wallet",
        "amount",
        facts={"balance": _fact("funds", wallet="args.wallet")},
        rules=[_ENOUGH],
        caps=_AMOUNT_AND_BALANCE,
        idempotent=True,
        retries=1,
    ),
    # It names another resource than its fact does, and the app runs it once it is approved.
    "cash": _tool(
        "door",
        "wallet",
        "amount",
        resources=[{"path": "$.door", "type": "door"}],
        facts=_BALANCE,
        rules=[_ENOUGH, _rule("large", _SMALL, "review")],
        approval=_SHORT_HOLDS,
        handler={"type": "app"},
        timeout_s=4,
    ),
    "gift": _tool("door", rules=[_rule("once", '!calls.exists(c, c.tool == "gift" && c.status != "blocked")')]),
    # These two name the same resources, but have no facts.
    "give": _tool(
        "wallet", "amount", rules=[_rule("large", _SMALL, "confirm", "Give {args.amount}?")], approval=_SHORT_HOLDS
    ),
    "charge": _tool("wallet", "amount"),
}
# Only the stories of awkward_moments.py call these.
WITH_PEOPLE = {
    "tip": _tool("ticket", "door", "amount", confirm="Tip {args.amount}?", approval=_SHORT_HOLDS | {"expires_s": 1.5}),
    "remit": _tool(
        "wallet",
        "amount",
        facts=_BALANCE,
        rules=[_ENOUGH],
        confirm="Take {args.amount} of {facts.balance.left}?",
        approval=_SHORT_HOLDS,
    ),
    "pay_out": _tool(
        "wallet",
        "amount",
        facts=_BALANCE,
        rules=[_ENOUGH],
        approval={"when": {}, "expires_s": KEEPS_S},
        handler={"type": "app"},
        timeout_s=4,
    ),
    # It needs the user's yes, and then a rule sends it to a reviewer. The app fetches its fact too.
    "hand_over": _tool(
        "wallet",
        "amount",
        facts={"balance": _fact("balance_in_app", wallet="args.wallet")},
        rules=[_ENOUGH, _rule("free", "args.amount == 0", "review")],
        confirm="Hand over {args.amount}?",
        approval=_SHORT_HOLDS | {"expires_s": KEEPS_S},
        handler={"type": "app"},
        timeout_s=4,
    ),
}
TOOLS = WITHOUT_RULES | READS_FOR_FACTS | WITH_RULES | WITH_PEOPLE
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
        signing_secrets=(),
        digest=digest,
        encrypt=lambda value, *place: json.dumps(value),
        decrypt=lambda token, *place: json.loads(token),
    )


def question(name, arguments, balance):
    """What the actor must have said yes to, if anything. `balance` is called for what the gate last read."""
    if name in ("tip", "hand_over"):
        return TOOLS[name]["confirm"].replace("{args.amount}", str(arguments["amount"]))
    if name in ("withdraw", "remit"):
        return f"Take {arguments['amount']} of {balance()}?"
    return f"Give {arguments['amount']}?" if name == "give" and arguments["amount"] > LARGE else None


def needs_review(name, arguments):
    return name in ("close", "pay_out", "hand_over") or (name in ("withdraw", "cash") and arguments["amount"] > LARGE)


def any_call(random, name):
    return name, {field: random.choice(VALUES[field]) for field in TOOLS[name]["parameters"]["properties"]}
