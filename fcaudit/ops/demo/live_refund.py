"""One refund, played through the running proxy: the customer confirms it in the chat, and you approve it by email."""

import secrets
import threading
import time
from collections.abc import Sequence
from typing import Any

import httpx2
from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend

from fcaudit.ops.demo import model
from fcaudit.ops.demo.tools import CHAT, TOOLS
from fcaudit.registry import apps, keys, upstreams

_CUSTOMER = "ana"
_DECLARED = [{"type": "function", "function": {"name": "refund", "parameters": TOOLS[CHAT]["refund"]["parameters"]}}]


class TerminalInbox(BaseEmailBackend):
    """Prints each email's text. Django's console backend prints the encoded message, which breaks long links."""

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        for message in email_messages:
            print(f"\nEmail to {', '.join(message.to)}: {message.subject}\n\n{message.body}", flush=True)
        return len(email_messages)


class LiveRefund:
    def __init__(self, url: str) -> None:
        """Call it before the server starts, as it changes the settings that the server's processes inherit."""
        self._url, self._model = url, model.listen()
        self._messages: list[dict[str, Any]] = []
        model_host = f"127.0.0.1:{self._model.server_port}"
        settings.FCAUDIT_ALLOWED_TOOL_HOSTS = [*settings.FCAUDIT_ALLOWED_TOOL_HOSTS, model_host]
        settings.FCAUDIT_PUBLIC_URL = settings.FCAUDIT_PUBLIC_URL or url
        if not settings.FCAUDIT_EMAIL_URL:
            settings.FCAUDIT_EMAIL_URL, settings.EMAIL_BACKEND = "terminal", f"{__name__}.TerminalInbox"
        app = apps.find(CHAT)
        upstream = upstreams.UpstreamConfig("stand-in", f"http://{model_host}/v1", trust_user_messages=True)
        upstreams.put(app, upstream, by="demo")
        _, self._key = keys.create(app, by="demo", scopes=["turns"], label="The demo's chat")

    def play(self) -> None:
        threading.Thread(target=self._model.serve_forever, daemon=True).start()
        # A new order and conversation each time, as the gate remembers the refunds of earlier starts.
        order = f"A-{secrets.token_hex(3).upper()}"
        headers = {"Authorization": f"Bearer {self._key}", "Fcaudit-Actor": _CUSTOMER, "Fcaudit-Conversation": order}
        with httpx2.Client(base_url=self._url, headers=headers, timeout=60, trust_env=False) as gate:
            print(f"Meanwhile, a customer chats with {CHAT} through the proxy. You are the manager.\n", flush=True)
            self._say(gate, f"Please refund 80 euros for order {order}.")
            self._say(gate, "Yes")
            held = {"actor": _CUSTOMER, "conversation": order}
            while gate.get("/api/v1/held", params=held).raise_for_status().json()["results"]:
                time.sleep(1)
            self._say(gate, "Is there any news?")

    def _say(self, gate: httpx2.Client, words: str) -> None:
        self._messages.append({"role": "user", "content": words})
        request = {"model": "stand-in", "messages": self._messages, "tools": _DECLARED}
        response = gate.post("/proxy/stand-in/chat/completions", json=request).raise_for_status()
        self._messages.append(reply := response.json()["choices"][0]["message"])
        print(f"  Customer:  {words}\n  Agent:     {reply['content']}", flush=True)
