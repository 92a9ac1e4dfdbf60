"""An app that still has the released `fcaudit.client`. It prints what it saw, for the test to judge."""

import asyncio
import json

import fcaudit
from fcaudit.client import AsyncGate, CallContext, Gate, GateError, Refusal

ran = []


def refund(call: CallContext, ticket_id: str, amount: int) -> dict:
    """Refund part of a ticket."""
    if amount > 40:
        raise Refusal("That is too much.")
    ran.append([call.actor, ticket_id])
    return {"refunded": amount}


def proposal(ticket_id, amount):
    return [{"name": "refund", "arguments": {"ticket_id": ticket_id, "amount": amount}}]


async def refund_asynchronously():
    async with AsyncGate() as gate:
        gate.tool(refund, key=["$.ticket_id"])
        return await gate.execute(proposal("C", 10), actor="u-8", dialect="plain")


def chat(messages, tools):
    """A model that calls the tool that it is offered, then says what it read."""
    if messages[-1]["role"] == "tool":
        message = {"content": messages[-1]["content"]}
    else:
        function = {"name": tools[0]["function"]["name"], "arguments": '{"ticket_id": "D", "amount": 5}'}
        message = {"tool_calls": [{"id": "c0", "type": "function", "function": function}]}
    return {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", **message}}]}


if __name__ == "__main__":
    with Gate() as gate:
        gate.tool(refund, key=["$.ticket_id"])
        gate.sync()
        proposed = [("A", 30), ("A", 30), ("B", 90), ("B", "ten")]
        turns = [gate.execute(proposal(*one), actor="u-7", dialect="plain") for one in proposed]
        turns.append(asyncio.run(refund_asynchronously()))
        messages = [{"role": "user", "content": "Refund D."}]
        answer = gate.loop(chat, messages, dialect="openai-chat", actor="u-7", fallback="Sorry.")
        try:
            gate.execute(proposal("E", 1), actor="*", dialect="plain")
        except GateError as error:
            refused_with = error.status
    seen = {"statuses": [turn.calls[0].status for turn in turns], "ran": ran, "answer": json.loads(answer.text)}
    print(json.dumps(seen | {"refused with": refused_with, "loaded from": fcaudit.__file__}))
