"""A support chat that knows nothing of fcaudit. `python chat.py MESSAGE` sends one message of the customer Ana.

The SDK reads OPENAI_BASE_URL and OPENAI_API_KEY. The conversation is kept in history.json.
"""

import json
import sys
from pathlib import Path

from openai import OpenAI

HISTORY = Path("history.json")
PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "amount": {"type": "integer"}},
    "required": ["order_id", "amount"],
}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": PARAMETERS}}]


def refund(order_id, amount):
    with open("payments.txt", "a") as payments:
        print(order_id, amount, file=payments)
    return {"refunded": amount}


client = OpenAI()
messages = json.loads(HISTORY.read_text()) if HISTORY.exists() else []
messages.append({"role": "user", "content": sys.argv[1]})
while True:
    response = client.chat.completions.create(model="gpt-6.2-sol", messages=messages, tools=TOOLS, user="ana")
    reply = response.choices[0].message
    messages.append(reply.model_dump(exclude_none=True))
    if not reply.tool_calls:
        break
    for call in reply.tool_calls:
        result = refund(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
HISTORY.write_text(json.dumps(messages))
print(reply.content)
