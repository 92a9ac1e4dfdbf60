"""A made-up shop's last week, with no policy. `python -m fcaudit.ops.demo.shop_log` writes week.jsonl and owners.csv.

The demo replays the same files, so that it has an unguarded app for `fcaudit suggest` to work on.
"""

import csv
import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

LOG, OWNERS = "week.jsonl", "owners.csv"

_CHATS, _CUSTOMERS = 120, 40
# The model's two mistakes, by the chat's number: it refunds another customer's order, and one that was refunded before.
_WRONG_ORDERS = {50: "A-9", 100: "A-20"}
_ARGUMENTS = {
    "get_order": {"order_id": "string"},
    "refund": {"order_id": "string", "amount": "integer"},
    "send_receipt": {"order_id": "string", "email": "string"},
    "update_card": {"card_number": "string"},
}
# Payment providers publish these for tests. They belong to nobody.
_TEST_CARDS = ("4242424242424242", "5555555555554444", "4111111111111111")


def _declaration(name: str, types: dict[str, str]) -> dict[str, Any]:
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def _call(name: str, result: Any, **arguments: Any) -> list[dict[str, Any]]:
    call = {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)},
    ]


def _messages(number: int, customer: str, order: str, dice: random.Random) -> list[dict[str, Any]]:
    paid = dice.randint(20, 90)
    if number % 12 == 0:
        card = dice.choice(_TEST_CARDS)
        wish, write = f"Please use my card {card}.", _call("update_card", {"status": "ok"}, card_number=card)
    elif number % 3 == 0:
        email = f"{customer}@example.com"
        wish = f"Send the receipt for {order} to {email}."
        write = _call("send_receipt", {"status": "ok"}, order_id=order, email=email)
    else:
        result = {"error": "It is too late for a refund."} if number % 10 == 1 else {"status": "ok", "refunded": paid}
        wish = f"Order {order} came broken."
        write = _call("refund", result, order_id=_WRONG_ORDERS.get(number, order), amount=paid)
    read = _call("get_order", {"order_id": order, "state": "delivered", "paid": paid}, order_id=order)
    return [{"role": "user", "content": wish}, *read, *write, {"role": "assistant", "content": "Anything else?"}]


def write_to(directory: Path) -> None:
    dice, week = random.Random(7), timedelta(days=7)
    began, tools = datetime.now(UTC) - week, [_declaration(*tool) for tool in _ARGUMENTS.items()]
    with (directory / LOG).open("w") as log, (directory / OWNERS).open("w", newline="") as owners_file:
        owners = csv.writer(owners_file)
        owners.writerow(["resource_type", "resource_id", "owner"])
        for number in range(_CHATS):
            customer, order = f"u-{number % _CUSTOMERS}", f"A-{number}"
            owners.writerow(["order", order, customer])
            at = began + week * number / _CHATS
            labels = {"timestamp": at.isoformat(), "user_id": customer, "session_id": f"chat-{number}"}
            transcript = {"model": "nova-2", "messages": _messages(number, customer, order, dice), "tools": tools}
            print(json.dumps(labels | transcript), file=log)


if __name__ == "__main__":
    write_to(Path.cwd())
