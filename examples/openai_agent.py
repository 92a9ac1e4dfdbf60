"""A support agent on OpenAI. Set OPENAI_API_KEY and FCAUDIT_KEY, with `fcaudit serve` running."""

from typing import Annotated

from openai import OpenAI
from pydantic import Field

from fcaudit.client import Gate, Refusal

client = OpenAI()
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
    return client.responses.create(model="gpt-6.2-sol", input=messages, tools=tools)


messages = [{"role": "user", "content": "My parcel came late. Refund ticket TKT-A."}]
with gate:
    answer = gate.loop(ask, messages, dialect="openai-responses", actor="u-7", fallback="A colleague will take over.")
print(answer.text)
