"""The provider's socket: it checks each request, takes the script's next reply, and sends it or breaks off."""

import json
import select
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from uuid import uuid4

from tests.support.provider import anthropic, gemini, openai_chat, openai_responses
from tests.support.provider.script import Failure, Refused

_PROTOCOLS = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
}


@dataclass
class Received:
    method: str
    # What follows the model's URL, with the query.
    path: str
    headers: dict
    raw: bytes
    # Every call of the history with its result, oldest first.
    answers: list = field(default_factory=list)
    # Set when the caller closes the connection of a reply that hangs.
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def body(self):
        return json.loads(self.raw)


class Model:
    """Each accepted request takes the next of `script`: a `Reply`, a `Failure`, or a function of the request to one.

    Any path that is no protocol's gets an empty list, as from `/models`.
    """

    def __init__(self, url, script):
        self.url, self.script = url, deque(script)
        self.received, self.refusals, self.memory = [], [], {}

    def next_reply(self, protocol, received):
        try:
            received.answers = protocol.read(received.body, self.memory)
            if not self.script:
                raise Refused("the script has ended")
        except (Refused, LookupError, TypeError, ValueError, AttributeError) as refusal:
            self.refusals.append(repr(refusal))
            return Failure(400, repr(refusal))
        reply = self.script.popleft()
        return reply(received) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        _, key, rest = self.path.split("/", 2)
        model, address = self.server.models[key], urlsplit(f"/{rest}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        received = Received(self.command, f"/{rest}", headers, self.rfile.read(int(headers.get("content-length", 0))))
        model.received.append(received)
        protocol = next((each for end, each in _PROTOCOLS.items() if address.path.endswith(end)), None)
        if protocol is None:
            self._send_whole(200, {"object": "list", "data": []}, {})
            return
        reply = model.next_reply(protocol, received)
        if isinstance(reply, Failure):
            self._send_whole(reply.status, protocol.error(reply.status, reply.message), reply.headers)
            return
        written = protocol.write(reply, received.body, model.memory)
        is_gemini_stream = address.path.endswith(":streamGenerateContent")
        if is_gemini_stream and "alt=sse" not in address.query:
            items = [json.dumps(event, indent=2) for event in written.events + written.closing]
            frames = [("\n,\r\n" if place else "[") + item for place, item in enumerate(items)]
            self._send_in_parts(reply, received, "application/json", frames[:-1], [frames[-1], "\n]"])
        elif is_gemini_stream or received.body.get("stream"):
            frames = [map(protocol.frame, events) for events in (written.events, written.closing)]
            self._send_in_parts(reply, received, "text/event-stream", *frames)
        elif reply.breaks:
            text = json.dumps(written.body)
            self._send_in_parts(reply, received, "application/json", [text[:-9]], [text[-9:]])
        else:
            self._send_whole(200, written.body, reply.headers)

    do_GET = do_POST

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {"x-request-id": f"req_{uuid4().hex}", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_whole(self, status, value, headers):
        body = json.dumps(value).encode()
        self._begin(status, {"Content-Type": "application/json", "Content-Length": str(len(body)), **headers})
        self.wfile.write(body)

    def _send_in_parts(self, reply, received, content_type, before, after):
        self._begin(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked", **reply.headers})
        self._send_chunks(before)
        if reply.breaks == "cut" or (reply.breaks == "hangs" and not self._is_resumed(reply, received)):
            self.close_connection = True
            return
        self._send_chunks([""] if reply.breaks == "ends" else [*after, ""])

    def _send_chunks(self, texts):
        for data in map(str.encode, texts):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _is_resumed(self, reply, received):
        while not reply.resume.is_set():
            # The caller has nothing more to send, so a socket that can be read is closed.
            if select.select([self.connection], [], [], 0.01)[0]:
                received.hung_up.set()
                return False
        return True

    def log_message(self, *arguments):
        pass


class Provider(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models = {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def model(self, *script):
        key = uuid4().hex
        self.models[key] = Model(f"http://127.0.0.1:{self.server_port}/{key}", script)
        return self.models[key]

    def handle_error(self, request, client_address):
        """A caller that hangs up is part of many tests."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)
