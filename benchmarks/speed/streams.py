"""What the proxy costs a stream: the time before the first token, and memory while it is open."""

import asyncio
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import httpx

from benchmarks.speed.measuring import verdict
from benchmarks.speed.model import FIRST_TOKEN, LAST_EVENT
from benchmarks.speed.targets import SCHEMA, Gate, Tool, spawn
from tests.support import services
from tests.support.api import ok

OPEN_STREAMS = 500
_PATIENCE_S = 60

_serial = itertools.count()

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def _opening() -> list[dict]:
    instructions = {"role": "system", "content": "You work at a support desk. " * 70}
    return [instructions, {"role": "user", "content": f"Please refund order {next(_serial)}."}]


def _long_history() -> list[dict]:
    """Twenty exchanges, about 25 kB."""
    exchange = [{"role": "assistant", "content": "It is on its way. " * 55}, {"role": "user", "content": "And now?"}]
    return _opening() + exchange * 20


@dataclass(frozen=True)
class Endpoint:
    port: int
    base: str
    key: str = "none"

    async def connect(self) -> Connection:
        return await asyncio.open_connection("127.0.0.1", self.port)

    def request(self, messages: list[dict]) -> bytes:
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("noop", "slow")]
        body = json.dumps({"model": "a-model", "stream": True, "user": "u-7", "tools": tools, "messages": messages})
        return (
            f"POST {self.base}/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\n"
            f"Authorization: Bearer {self.key}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()


async def _first_token(connection: Connection, request: bytes) -> float:
    """Sends the request, and gives the milliseconds until the first token."""
    reader, writer = connection
    began = time.perf_counter()
    writer.write(request)
    async with asyncio.timeout(_PATIENCE_S):
        status = await reader.readline()
        assert b" 200 " in status, status + await reader.read(2000)
        await reader.readuntil(FIRST_TOKEN.encode())
    return (time.perf_counter() - began) * 1000


async def _rest(connection: Connection) -> None:
    async with asyncio.timeout(_PATIENCE_S):
        rest = await connection[0].readuntil(b"\r\n0\r\n\r\n")
    assert LAST_EVENT.encode() in rest, rest
    assert b'"error"' not in rest, rest


async def _waits(endpoint: Endpoint, messages: Callable[[], list[dict]], seconds: float) -> list[float]:
    """Of one client, on a connection that it keeps."""
    connection, until, waits = await endpoint.connect(), time.monotonic() + seconds, []
    while time.monotonic() < until:
        waits.append(await _first_token(connection, endpoint.request(messages())))
        await _rest(connection)
    connection[1].close()
    return waits


def _added_ms(name: str, direct: Endpoint, gated: Endpoint, messages: Callable[[], list[dict]], options) -> float:
    asyncio.run(_waits(gated, messages, 1))
    without, through = [], []
    for _ in range(options.rounds):
        without += asyncio.run(_waits(direct, messages, options.seconds / 20))
        through += asyncio.run(_waits(gated, messages, options.seconds / 4))
    before, after = statistics.median(without), statistics.median(through)
    slowest = statistics.quantiles(through, n=100, method="inclusive")[-1]
    print(f"{name:<44} first token: direct {before:.2f} ms, gated {after:.2f} ms (99th percentile {slowest:.1f})")
    return after - before


async def _megabytes_with_open_streams(gate: Gate, held: Endpoint, model_url: str) -> float:
    connections = [await held.connect() for _ in range(OPEN_STREAMS)]
    await asyncio.gather(*(_first_token(connection, held.request(_long_history())) for connection in connections))
    megabytes = gate.megabytes()
    still_open = httpx.get(f"{model_url}/let-go", verify=False).json()
    assert still_open == OPEN_STREAMS, f"Only {still_open} streams were open."
    await asyncio.gather(*map(_rest, connections))
    for _, writer in connections:
        writer.close()
    return megabytes


def proxy(stack: ExitStack, tool: Tool, postgres: services.Postgres, options) -> None:
    model_port = services.free_port()
    model_url = f"http://127.0.0.1:{model_port}"
    spawn(stack, [sys.executable, "-m", "benchmarks.speed.model", model_port], f"{model_url}/let-go")
    for mode, database in (("PostgreSQL", postgres), ("embedded", None)):
        with ExitStack() as servers:
            gate = Gate(servers, tool, database)
            for name in ("quick", "held"):
                ok(gate.app.put(f"upstreams/{name}", json={"url": f"{model_url}/{name}"}))
            port = gate.deployment.processes[0].port
            quick, held = (Endpoint(port, f"/proxy/{name}", gate.app.key) for name in ("quick", "held"))
            for history, messages in (("one message", _opening), ("twenty exchanges", _long_history)):
                added = _added_ms(f"{mode}, {history}", Endpoint(model_port, "/quick"), quick, messages, options)
                verdict(f"{mode}, {history}, ms added before the first token", added, most=10)
            idle, used = gate.megabytes(), asyncio.run(_megabytes_with_open_streams(gate, held, model_url))
            print(f"       {mode}, MB of all processes with no stream (PSS): {idle:.0f}")
            verdict(f"{mode}, MB of all processes with {OPEN_STREAMS} open streams (PSS)", used, most=400)
