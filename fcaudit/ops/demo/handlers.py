"""The demo's tools. They keep no state: what happens to a ticket follows from the last digit of its id."""

import random
import time
from typing import Any

import fcaudit
from fcaudit.handling import CallInfo
from fcaudit.ops.demo.tools import COURSES, SUPPORT

SUBJECTS = ("Parcel arrived damaged", "Charged twice", "Wrong size sent", "Delivery is a week late", "Part missing")
LESSONS = {
    "R08": ("Recursion without tears", "backend"),
    "P01": ("Python from the first line", "backend"),
    "D12": ("Joins and window functions", "data"),
    "D20": ("Charts that tell the truth", "data"),
    "W03": ("Layout with CSS grid", "frontend"),
    "W11": ("State in React", "frontend"),
}

# The last digits of tickets for which something goes wrong.
CLOSED, BANK_HANGS, CARRIER_DOWN = "7", "8", "9"


def _work_for(call: CallInfo, typical_s: float) -> None:
    time.sleep(typical_s * random.Random(call.id).lognormvariate(0, 0.5))


@fcaudit.handler("demo.get_ticket")
def get_ticket(call: CallInfo, /, ticket_id: str, **_: Any) -> dict[str, Any]:
    _work_for(call, 0.005)
    return _ticket(ticket_id)


def _ticket(ticket_id: str) -> dict[str, Any]:
    return {
        "ticket_id": ticket_id,
        "subject": random.Random(ticket_id).choice(SUBJECTS),
        "status": "closed" if ticket_id.endswith(CLOSED) else "open",
        # Models mistake fields like these for tools.
        "escalation_policy": "tier-2",
        "sla_timer": "4h",
    }


@fcaudit.handler("demo.list_tickets")
def list_tickets(call: CallInfo, /, status: str = "open") -> dict[str, Any]:
    _work_for(call, 0.012)
    return {"status": status, "subjects": random.Random(call.actor).sample(SUBJECTS, 2)}


@fcaudit.handler("demo.create_ticket")
def create_ticket(call: CallInfo, /, subject: str, priority: str = "normal") -> dict[str, Any]:
    _work_for(call, 0.015)
    return {"ticket_id": f"TKT-{call.id[-6:].upper()}0", "subject": subject, "priority": priority}


@fcaudit.handler("demo.refund")
def refund(call: CallInfo, /, ticket_id: str, amount: int, **_: Any) -> dict[str, Any]:
    if ticket_id.endswith(CLOSED):
        raise fcaudit.Refusal("This ticket was closed more than 30 days ago, so it can no longer be refunded.")
    if ticket_id.endswith(BANK_HANGS):
        raise ConnectionResetError("the bank hung up after the request was sent")
    _work_for(call, 0.04)
    return {"refunded": amount, "currency": "EUR", "ticket_id": ticket_id}


@fcaudit.handler("demo.refund_order")
def refund_order(call: CallInfo, /, order_id: str, amount: int) -> dict[str, Any]:
    return {"refunded": amount, "currency": "EUR", "order_id": order_id}


@fcaudit.handler("demo.track_parcel")
def track_parcel(call: CallInfo, /, ticket_id: str) -> dict[str, Any]:
    if ticket_id.endswith(CARRIER_DOWN):
        raise RuntimeError("the carrier answered 503")
    _work_for(call, 0.05)
    return {"state": "in transit", "days_left": random.Random(ticket_id).randint(1, 5)}


@fcaudit.handler("demo.acknowledge", apps=[SUPPORT, COURSES])
def acknowledge(call: CallInfo, /, **_: Any) -> dict[str, Any]:
    _work_for(call, 0.008)
    return {"done": True}


@fcaudit.handler("demo.search_courses")
def search_courses(call: CallInfo, /, query: str, track: str | None = None) -> dict[str, Any]:
    _work_for(call, 0.02)
    return _search(query, track)


def _search(query: str, track: str | None) -> dict[str, Any]:
    words = set(query.lower().split())
    found = [
        {"lesson_code": code, "title": title}
        for code, (title, its_track) in LESSONS.items()
        if track in (None, its_track) and words & set(title.lower().split())
    ]
    return {"lessons": found, "ranking_debug": "bm25"}


@fcaudit.handler("demo.get_lesson")
def get_lesson(call: CallInfo, /, lesson_code: str) -> dict[str, Any]:
    _work_for(call, 0.004)
    title, track = LESSONS[lesson_code]
    return {"lesson_code": lesson_code, "title": title, "track": track}


def logged_result(tool: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """What a log would hold for the reads whose results matter later."""
    if tool == "get_ticket":
        return _ticket(arguments.get("ticket_id", ""))
    return _search(arguments.get("query", ""), arguments.get("track")) if tool == "search_courses" else None
