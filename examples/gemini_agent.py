"""A support agent on Gemini. Set GEMINI_API_KEY and FCAUDIT_KEY, with `fcaudit serve` running."""

from typing import Annotated

from google import genai
from pydantic import Field

from fcaudit.client import Gate, Refusal

client = genai.Client()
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
    return client.models.generate_content(model="gemini-3.5-flash", contents=messages, config={"tools": tools})


messages = [{"role": "user", "parts": [{"text": "My parcel came late. Refund ticket TKT-A."}]}]
with gate:
    answer = gate.loop(ask, messages, dialect="gemini", actor="u-7", fallback="A colleague will take over.")
print(answer.text)
