"""A stand-in for a language model, for the demo and the manual: `python -m fcaudit.ops.demo.model PORT`.

It speaks Chat Completions, without streams, and knows one thing: to call `refund` for a message such as
"Refund 80 euros for order A-17".
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

_WISH = re.compile(r"(?P<amount>\d+) euros for order (?P<order_id>[\w-]+)")


def _reply_to(messages: list[dict[str, Any]]) -> dict[str, Any]:
    latest = messages[-1]
    if latest["role"] == "user" and (wish := _WISH.search(str(latest["content"]))):
        arguments = json.dumps({"order_id": wish["order_id"], "amount": int(wish["amount"])})
        call = {"id": f"call_{uuid4().hex}", "type": "function", "function": {"name": "refund", "arguments": arguments}}
        return {"role": "assistant", "content": None, "tool_calls": [call]}
    results = [str(message["content"]) for message in messages if message["role"] == "tool"]
    return {"role": "assistant", "content": _words_for(results[-1]) if results else "Which order is it about?"}


def _words_for(result: str) -> str:
    if "refunded" in result:
        return "Your refund has been paid."
    if "pending" in result:
        return "A manager has to approve this refund first."
    return "I have not made that refund."


class _ChatCompletions(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = _reply_to(request["messages"])
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        response = {"id": f"chatcmpl-{uuid4().hex}", "object": "chat.completion", "model": "stand-in", "created": 0}
        body = json.dumps(response | {"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Silent, because the demo prints its chat to the same terminal."""


def listen(port: int = 0) -> ThreadingHTTPServer:
    return ThreadingHTTPServer(("127.0.0.1", port), _ChatCompletions)


if __name__ == "__main__":
    listen(int(sys.argv[1])).serve_forever()
