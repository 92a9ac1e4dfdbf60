"""What the gate adds to a call from the MCP SDK's client to an MCP server, by each transport."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks.speed import load
from benchmarks.speed.measuring import verdict
from benchmarks.speed.profiles import sampled
from benchmarks.speed.targets import Gate, Tool, Turns, arguments, spawn
from tests.support import release as releases
from tests.support.deployment import ROOT
from tests.support.services import Postgres, free_port

_OVER_HTTP = ("newest", "stateless", "stateful")
_EVERY_KIND = (*_OVER_HTTP, "command")
# A shared host's speed drifts, but little within a turn this short.
_TURN_S = 0.1
_WARM_UP_TURNS = 2
# The last release wraps a server's result.
_DONE = ({"done": True}, {"output": {"done": True}})


class Servers:
    """The MCP server in each of its forms. It says how many calls have reached it."""

    def __init__(self, stack: ExitStack) -> None:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._port, self._tally, self.file = free_port(), directory / "tally", directory / "servers.json"
        self._tally.touch()
        words = ["-m", "benchmarks.speed.mcp_server", str(self._tally)]
        self._entry = {"command": sys.executable, "args": words, "cwd": str(ROOT)}
        self.file.write_text(json.dumps({"mcpServers": {"bank": self._entry}}))
        spawn(stack, [sys.executable, *words, self._port], self._url(""))

    def calls(self) -> int:
        return self._tally.stat().st_size

    def handler(self, kind: str) -> dict:
        place = {"url": self._url(kind)} if kind in _OVER_HTTP else {"server": "bank"}
        return {"type": "mcp", "name": "refund", **place}

    def client(self, kind: str) -> Client:
        return Client(self._url(kind) if kind in _OVER_HTTP else StdioServerParameters(**self._entry))

    def _url(self, kind: str) -> str:
        return f"http://127.0.0.1:{self._port}/{kind}"


class Calls:
    """An open client of the SDK, which calls one tool again and again."""

    def __init__(self, stack: ExitStack, opening, tool: str) -> None:
        self._portal, self._tool, self.made = stack.enter_context(start_blocking_portal()), tool, 0
        self._client = stack.enter_context(self._portal.wrap_async_context_manager(opening))

    def median_ms(self, seconds: float) -> float:
        return statistics.median(self._portal.call(self._times, time.monotonic() + seconds)) * 1000

    async def _times(self, until: float) -> list[float]:
        times = []
        while (began := time.monotonic()) < until or not times:
            result = await self._client.call_tool(self._tool, arguments())
            times.append(time.monotonic() - began)
            assert result.structured_content in _DONE, result
        self.made += len(times)
        return times


@asynccontextmanager
async def _client_of(gate: Gate, kind: str) -> AsyncIterator[Client]:
    """One user's, in one conversation. It speaks the revision that it would speak to that server."""
    headers = {"Authorization": f"Bearer {gate.app.key}", "Fcaudit-Actor": "u-7", "Fcaudit-Conversation": "c-1"}
    url = f"http://127.0.0.1:{gate.deployment.processes[0].port}/mcp"
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode="auto" if kind == "newest" else "legacy") as client,
    ):
        yield client


def _gate(stack: ExitStack, tool: Tool, database: Postgres | None, servers: Servers, kinds, source=ROOT) -> Gate:
    gate = Gate(stack, tool, database, source=source, settings={"FCAUDIT_MCP_SERVERS": str(servers.file)})
    for kind in kinds:
        gate.register(kind, "", handler=servers.handler(kind))
    return gate


def mcp(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    """The last release cannot start a server by a command."""
    servers, released = Servers(stack), releases.unpack(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    codes = (("this checkout", ROOT, _EVERY_KIND), (releases.COMMIT, released, _OVER_HTTP))
    for mode, database in (("PostgreSQL", postgres), ("embedded", None)):
        for name, source, kinds in codes:
            with ExitStack() as running:
                gate = _gate(running, tool, database, servers, kinds, source)
                for kind in kinds:
                    times = _added_in_plain_calls(gate, servers, kind, turns=2 * options.rounds)
                    measure = f"{mode}, {name}, {kind} server: added time, as a multiple of a plain call"
                    if source == ROOT:
                        verdict(measure, times, most=1.25)
                        if options.profile:
                            _profile(gate, kind, options.seconds)
                    else:
                        print(f"       {measure}: {times:.3g}", flush=True)


def _added_in_plain_calls(gate: Gate, servers: Servers, kind: str, turns: int) -> float:
    reached_before = servers.calls()
    with ExitStack() as stack:
        through, direct = Calls(stack, _client_of(gate, kind), kind), Calls(stack, servers.client(kind), "refund")
        measured = [
            (through.median_ms(_TURN_S), direct.median_ms(_TURN_S / 5), _plain_ms(gate))
            for _ in range(_WARM_UP_TURNS + turns)
        ][_WARM_UP_TURNS:]
    assert servers.calls() - reached_before == through.made + direct.made, "The server saw another number of calls."
    assert Turns(gate, tool=kind).audit_rows() == through.made, "The audit rows do not match the answers."
    medians = map(statistics.median, zip(*measured, strict=True))
    print("       through the gate {:.1f} ms, directly {:.1f} ms; a plain call {:.1f} ms".format(*medians))
    return statistics.median((through_ms - direct_ms) / plain_ms for through_ms, direct_ms, plain_ms in measured)


def _plain_ms(gate: Gate) -> float:
    plain = load.apply(Turns(gate), 1, _TURN_S)
    assert not plain.failures, plain.failures[0]
    return plain.median_ms


def _profile(gate: Gate, kind: str, seconds: float) -> None:
    with ExitStack() as stack:
        calls = Calls(stack, _client_of(gate, kind), kind)
        with sampled(gate, seconds):
            calls.median_ms(seconds)
