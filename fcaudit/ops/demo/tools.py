"""The sample apps' tool definitions."""

from typing import Any

SUPPORT, COURSES, CHAT = "support-demo", "courses-demo", "chat-demo"
# It has no policy: its tools are adopted from a log.
UNGUARDED = "unguarded-demo"

_DAY = 86_400
_TEXT = {"type": "string"}
_TICKET = [{"path": "$.ticket_id", "type": "ticket"}]
_LESSON: dict[str, Any] = {
    "resources": [{"path": "$.lesson_code", "type": "lesson"}],
    "normalize": [{"path": "$.lesson_code", "apply": ["trim", "upper"]}],
}
_REPLACEMENT_RULES: dict[str, Any] = {
    "facts": {"ticket": {"tool": "get_ticket", "arguments": {"ticket_id": "args.ticket_id"}}},
    "rules": [
        {
            "name": "ticket_is_open",
            "require": "facts.ticket.status == 'open'",
            "message": "Ticket {args.ticket_id} is {facts.ticket.status}. Only an open ticket gets a replacement.",
        },
        {
            "name": "express_for_members",
            "require": "args.shipping == 'standard' || (has(context.member) && context.member)",
            "otherwise": "review",
            "message": "Express shipping is for members, and this customer is not one.",
        },
    ],
    "confirm": "Send a replacement for ticket {args.ticket_id} ({facts.ticket.subject}) by {args.shipping} shipping?",
}


def _tool(
    description: str, handler: str, required: dict[str, Any], optional: dict[str, Any] | None = None, **policy: Any
) -> dict[str, Any]:
    return {
        "description": description,
        "parameters": {"type": "object", "properties": required | (optional or {}), "required": list(required)},
        "handler": {"type": "python", "name": f"demo.{handler}"},
        **policy,
    }


def _refund(most: int, **policy: Any) -> dict[str, Any]:
    amount = {"type": "integer", "minimum": 1, "maximum": most, "description": "Whole euros."}
    arguments = {"ticket_id": _TEXT, "amount": amount, "reason": _TEXT}
    return _tool("Refund part of an order.", "refund", arguments, resources=_TICKET, key=["$.ticket_id"], **policy)


# Saved first, so that the tool has a history.
FIRST_REFUND = _refund(40)

TOOLS: dict[str, dict[str, dict[str, Any]]] = {
    SUPPORT: {
        "get_ticket": _tool("Read a ticket.", "get_ticket", {"ticket_id": _TEXT}, effect="read", resources=_TICKET),
        "list_tickets": _tool(
            "List the customer's tickets.",
            "list_tickets",
            {},
            {"status": {"enum": ["open", "pending", "closed"]}},
            effect="read",
            extra_fields="drop",
        ),
        "create_ticket": _tool(
            "Open a ticket.",
            "create_ticket",
            {"subject": {"type": "string", "maxLength": 120}},
            {"priority": {"enum": ["low", "normal", "high"]}},
            grants=_TICKET,
        ),
        "refund": _refund(
            200,
            coerce=True,
            caps=[{"sum": "$.amount", "per": ["actor"], "max": 250, "window_s": _DAY}],
            approval={"when": {"properties": {"amount": {"minimum": 100}}}, "expires_s": 7 * _DAY},
        ),
        "send_replacement": _tool(
            "Send the order again.",
            "acknowledge",
            {"ticket_id": _TEXT, "shipping": {"enum": ["standard", "express"]}},
            resources=_TICKET,
            key=["$.ticket_id"],
            **_REPLACEMENT_RULES,
        ),
        "track_parcel": _tool(
            "Ask the carrier where a parcel is.", "track_parcel", {"ticket_id": _TEXT}, effect="read", resources=_TICKET
        ),
        "add_note": _tool(
            "Add a short note to a ticket.",
            "acknowledge",
            {"ticket_id": _TEXT, "text": {"type": "string", "maxLength": 80}},
            resources=_TICKET,
            observe=True,
        ),
        "send_receipt": _tool(
            "Email a receipt.",
            "acknowledge",
            {"ticket_id": _TEXT, "email": {"type": "string", "format": "email"}},
            resources=_TICKET,
            redact=["$.arguments.email"],
        ),
        "close_account": _tool("Close the customer's account.", "acknowledge", {}, roles=["supervisor"]),
        "hand_over": _tool("Pass the conversation to a person.", "acknowledge", {"summary": _TEXT}, fallback=True),
    },
    COURSES: {
        "search_courses": _tool(
            "Search the catalogue.",
            "search_courses",
            {"query": {"type": "string", "minLength": 1, "maxLength": 100}},
            {"track": {"enum": ["backend", "data", "frontend"]}},
            effect="read",
            normalize=[{"path": "$.query", "apply": ["trim"]}],
        ),
        "get_lesson": _tool("Read a lesson.", "get_lesson", {"lesson_code": _TEXT}, effect="read", **_LESSON),
        "enroll": _tool("Enroll the student in a lesson.", "acknowledge", {"lesson_code": _TEXT}, **_LESSON),
    },
    CHAT: {
        "refund": _tool(
            "Refund part of an order.",
            "refund_order",
            {"order_id": _TEXT, "amount": {"type": "integer", "minimum": 1}},
            key=["$.order_id"],
            confirm="Shall I refund {args.amount} euros for order {args.order_id}?",
            rules=[
                {
                    "name": "small_refund",
                    "require": "args.amount <= 50",
                    "otherwise": "review",
                    "message": "A refund of over 50 euros needs a manager.",
                }
            ],
        ),
    },
}
