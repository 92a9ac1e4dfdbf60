"""The no-op HTTP tool, cheap enough not to be what is measured. /slow takes 500 ms, /short 200 ms, /count counts."""

import asyncio
import re
import sys

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_DELAYS = {b"/slow": 0.5, b"/short": 0.2}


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


class Tool(Messages):
    calls = 0

    def message(self, head, body):
        path = head.split(b" ", 2)[1]
        Tool.calls += path != b"/count"
        body = b"%d" % Tool.calls if path == b"/count" else b'{"done": true}'
        reply = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        if path in _DELAYS:
            asyncio.get_running_loop().call_later(_DELAYS[path], self.transport.write, reply)
        else:
            self.transport.write(reply)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Tool, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
