"""A model provider that costs next to nothing. It streams Chat Completions.

Under /held it sends the first token, and the rest only at the next /let-go.
"""

import asyncio
import json
import sys

from benchmarks.speed.tool import Messages

FIRST_TOKEN, LAST_EVENT = "Hello", "[DONE]"


def _chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _delta(delta: dict, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "a-model"}
    return _chunk(json.dumps(head | {"choices": [choice]}))


_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_OPENING = _HEAD + _delta({"role": "assistant", "content": FIRST_TOKEN})
_REST = _delta({"content": ", world."}) + _delta({}, "stop") + _chunk(LAST_EVENT) + b"0\r\n\r\n"
_held = set()


class Model(Messages):
    def message(self, head, body):
        path = head.split(b" ", 2)[1]
        if path == b"/let-go":
            count = b"%d" % len(_held)
            while _held:
                _held.pop().write(_REST)
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(count), count))
        elif path.startswith(b"/held"):
            _held.add(self.transport)
            self.transport.write(_OPENING)
        else:
            self.transport.write(_OPENING + _REST)

    def connection_lost(self, error):
        _held.discard(self.transport)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Model, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
