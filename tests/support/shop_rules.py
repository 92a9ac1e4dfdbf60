"""The policy of a tool that cancels an order: a fact, a rule on it, and a question."""

CANCEL = {
    "facts": {"order": {"tool": "get_order", "arguments": {"order_id": "args.order_id"}}},
    "rules": [{"name": "pending", "require": 'facts.order.status == "pending"', "message": "It has been sent."}],
    "confirm": "Cancel {args.order_id}?",
}


def cancels(*order_ids):
    return [("cancel", {"order_id": order_id}) for order_id in order_ids]
