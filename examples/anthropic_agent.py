"""A support agent on Anthropic. Set ANTHROPIC_API_KEY and FCAUDIT_KEY, with `fcaudit serve` running."""

from typing import Annotated

from anthropic import Anthropic
from pydantic import Field

from fcaudit.client import Gate, Refusal

client = Anthropic()
gate = Gate()


@gate.tool(effect="read")
def get_ticket(ticket_id: str) -> dict:
    """Read a support ticket."""
    return {"id": ticket_id, "subject": "The parcel came late", "paid": 40}


@gate.tool(key=["$.ticket_id"])  # One refund for each ticket, however often the model asks.
def refund(ticket_id: str, amount: Annotated[int, Field(ge=1, le=40)]) -> dict:
    """Refund part of a ticket, in whole euros."""
    if ticket_id != "TKT-A":
        raise Refusal("That ticket is closed.")
    print(f"Paying {amount} EUR for {ticket_id}")
    return {"refunded": amount}


def ask(messages, tools):
    return client.messages.create(model="claude-sonnet-5-6", max_tokens=1024, messages=messages, tools=tools)


messages = [{"role": "user", "content": "My parcel came late. Refund ticket TKT-A."}]
with gate:
    answer = gate.loop(ask, messages, dialect="anthropic", actor="u-7", fallback="A colleague will take over.")
print(answer.text)
