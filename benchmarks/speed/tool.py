"""The no-op HTTP tool, cheap enough not to be what is measured.

/slow takes 500 ms, /short 200 ms, /large gives nearly 1 MiB, and /held answers only at the next /let-go.
/count counts the calls, and /count-held those that are held now.
"""

import asyncio
import json
import re
import sys

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_DELAYS = {b"/slow": 0.5, b"/short": 0.2}
LARGE = json.dumps({"text": "The quick brown fox. " * 47_000}).encode()


class Messages(asyncio.Protocol):
    """Splits a stream into HTTP messages that have a Content-Length."""

    buffer = b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        head, blank, body = self.buffer.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if blank and len(body) >= (int(length[1]) if length else 0):
            self.buffer = b""
            self.message(head, body)


def _reply(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


_DONE = _reply(b'{"done": true}')
_held = set()
# An ordinary result of a read.
_ORDER = {"id": "O-%(n)d", "status": "shipped", "total": 129.5, "customer": {"id": "C-%(n)d", "city": "Leeds"}}
_ORDER_TEXT = json.dumps(
    _ORDER | {"items": [{"sku": f"S-%(n)d-{n}", "name": "Lamp", "quantity": n} for n in (1, 2, 3)]}
)


class Tool(Messages):
    calls = 0

    def message(self, head, body):
        match head.split(b" ", 2)[1]:
            case b"/count":
                self.transport.write(_reply(b"%d" % Tool.calls))
            case b"/count-held":
                self.transport.write(_reply(b"%d" % len(_held)))
            case b"/let-go":
                for transport in (*_held, self.transport):
                    transport.write(_DONE)
                _held.clear()
            case path:
                Tool.calls += 1
                self.call(path)

    def call(self, path):
        if path == b"/held":
            _held.add(self.transport)
        elif path == b"/order":
            self.transport.write(_reply((_ORDER_TEXT % {"n": Tool.calls}).encode()))
        elif path in _DELAYS:
            asyncio.get_running_loop().call_later(_DELAYS[path], self.transport.write, _DONE)
        else:
            self.transport.write(_reply(LARGE) if path == b"/large" else _DONE)

    def connection_lost(self, error):
        _held.discard(self.transport)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Tool, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
