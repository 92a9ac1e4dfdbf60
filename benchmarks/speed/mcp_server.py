"""An MCP server that is cheap enough not to be what is measured: `mcp_server.py TALLY [PORT]`.

With a port, /newest speaks revision 2026-07-28, /stateless an older one, and /stateful also gives out session ids.
Without one it speaks over standard input and output. Each call adds one byte to the file TALLY.
"""

import asyncio
import json
import sys
from uuid import uuid4

from benchmarks.speed.tool import Messages

NEWEST, OLDER = "2026-07-28", "2025-06-18"
_FRESH = {"ttlMs": 0, "cacheScope": "private"}
_TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("refund", *(f"tool_{n}" for n in range(19)))]


def answer(request: dict, is_newest: bool) -> bytes:
    match request["method"]:
        case "server/discover" if is_newest:
            result = {"supportedVersions": [NEWEST], "capabilities": {"tools": {}}, **_FRESH}
        case "initialize":
            result = {"protocolVersion": OLDER, "capabilities": {}, "serverInfo": {"name": "bank", "version": "1"}}
        case "tools/list":
            result = {"tools": _TOOLS, **_FRESH}
        case "tools/call":
            with open(sys.argv[1], "ab") as tally:
                tally.write(b".")
            result = {"content": [{"type": "text", "text": '{"done": true}'}], "structuredContent": {"done": True}}
        case _:
            error = {"code": -32601, "message": "No such method."}
            return json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}).encode()
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result | {"resultType": "complete"}}).encode()


class OverHttp(Messages):
    def message(self, head, body):
        method, path, _ = head.split(b" ", 2)
        request = json.loads(body) if method == b"POST" else {}
        status, reply = (b"202 Accepted" if request else b"405 Method Not Allowed"), b""
        if "id" in request:
            status, reply = b"200 OK", answer(request, path == b"/newest")
        lines = [b"HTTP/1.1 " + status, b"Content-Type: application/json", b"Content-Length: %d" % len(reply)]
        if path == b"/stateful" and request.get("method") == "initialize":
            lines.append(b"Mcp-Session-Id: " + uuid4().hex.encode())
        self.transport.write(b"\r\n".join([*lines, b"", reply]))


async def serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(OverHttp, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    if len(sys.argv) > 2:
        asyncio.run(serve(int(sys.argv[2])))
    else:
        for request in map(json.loads, sys.stdin):
            if "id" in request:
                print(answer(request, is_newest=False).decode(), flush=True)
