"""A scripted language model on loopback, for the official SDKs."""

import json
from collections import defaultdict

from tests.support.proposals import proposal
from tests.support.tool_server import Endpoint, ToolServer

ANSWER = "I have refunded 40 EUR."


def said(dialect, text=ANSWER):
    """A whole response that only answers."""
    response = proposal(dialect, [])
    if dialect == "openai-responses":
        content = [{"type": "output_text", "text": text, "annotations": []}]
        response["output"] += [
            {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
        ]
    return json.loads(json.dumps(response).replace("One moment.", text).replace("Done.", text))


def repairs_a_refund(request):
    """Asks for too much, then for the limit that the error names, then answers."""
    seen = json.dumps(request)
    if "refunded" in seen:
        return []
    if "at most 40" in seen:
        return [("refund", {"ticket_id": "TKT-A", "amount": 40})]
    return [("refund", {"ticket_id": "TKT-A", "amount": 90})]


class ModelServer(ToolServer):
    """`script(request)` gives the calls to propose. With none, the model answers."""

    def __init__(self, dialect, script):
        super().__init__()
        self.dialect, self.script, self.requests = dialect, script, []
        self.endpoints = defaultdict(lambda: Endpoint("", self._reply))
        self.url = f"http://127.0.0.1:{self.server_port}"

    def _reply(self, received):
        self.requests.append(received.body)
        calls = self.script(received.body)
        text = json.dumps(proposal(self.dialect, calls) if calls else said(self.dialect))
        for index in range(len(calls)):
            text = text.replace(f'call_{index}"', f'call_{len(self.requests)}x{index}"')
        return 200, text.encode(), {"Content-Type": "application/json"}
