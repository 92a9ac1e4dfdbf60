"""A small shop whose refunds have business rules."""

from tests.support.tools import parameters

ORDER = [{"path": "$.order_id", "type": "order"}]
ORDER_FACT = {"order": {"tool": "get_order", "arguments": {"order_id": "args.order_id"}}}
ENOUGH_LEFT = {
    "name": "enough_left",
    "require": "args.amount <= facts.order.left",
    "message": "Only {facts.order.left} is left on {args.order_id}.",
}


class Shop:
    """u-7 owns the orders A and B, and u-8 owns C. Each has 100 left to refund."""

    def __init__(self, app, endpoint):
        self.app, self.left = app, dict.fromkeys("ABC", 100)
        self.reads, self.refunds = endpoint(lambda got: self.order(**got.arguments)), endpoint(self._refund)
        app.own("u-7", "order", "A", "B")
        app.own("u-8", "order", "C")
        self.reader()

    def order(self, order_id):
        return {"left": self.left[order_id], "email": "zelda@example.test", "customer": "u-7"}

    def _refund(self, received):
        self.left[received.arguments["order_id"]] -= received.arguments["amount"]
        return {"refunded": received.arguments["amount"]}

    def reader(self, **fields):
        definition = {"parameters": parameters(order_id="string"), "effect": "read", "resources": ORDER}
        self.app.tool("get_order", **definition | {"handler": self.reads.handler} | fields)

    def refunder(self, *rules, name="refund", **fields):
        schema = parameters(["order_id", "amount"], order_id="string", amount="integer", card="string")
        definition = {"parameters": schema, "resources": ORDER, "handler": self.refunds.handler, "rules": list(rules)}
        self.app.tool(name, **definition | fields)

    def with_facts(self, *rules, **fields):
        self.refunder(ENOUGH_LEFT, *rules, **{"facts": ORDER_FACT} | fields)

    def refund(self, amount, order_id="A", **fields):
        return self.app.call(*refund(amount, order_id), **fields)

    def confirm(self, call, yes=True, actor="u-7", **fields):
        return self.app.post(f"calls/{call['id']}/confirmation", json={"actor": actor, "confirm": yes, **fields})


def refund(amount, order_id="A", **more):
    return "refund", {"order_id": order_id, "amount": amount, **more}


def rule(name, require, message="No.", **fields):
    return {"name": name, "require": require, "message": message, **fields}
