"""The servers and files that the rows share. Each starts when a row first needs it."""

import json
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal

from benchmarks.speed.features.rows import Case, equals
from benchmarks.speed.targets import Gate, Tool, arguments, spawn
from tests.support import services
from tests.support.deployment import ROOT
from tests.support.provider import Model, Provider

MCP_SERVER = [sys.executable, "-m", "benchmarks.speed.features.mcp_server"]
DONE = {"done": True}


def new_id() -> str:
    return uuid4().hex


class Site:
    def __init__(self, stack: ExitStack, tool: Tool, postgres: services.Postgres) -> None:
        self.stack, self.tool, self.postgres = stack, tool, postgres
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.http = stack.enter_context(httpx.Client(timeout=90))
        server = {"command": MCP_SERVER[0], "args": MCP_SERVER[1:], "cwd": str(ROOT), "apps": ["*"]}
        servers = self.file(".json", json.dumps({"mcpServers": {"echo": server}}))
        settings = {"FCAUDIT_HANDLERS": "tests.support.handlers", "FCAUDIT_MCP_SERVERS": str(servers)}
        self.gate = Gate(stack, tool, postgres, settings=settings)
        self.app, self.deployment = self.gate.app, self.gate.deployment
        # By their number of calls: the deployments that hold a recorded history.
        self.histories: dict[int, Gate] = {}
        self.plain = Case("a plain call", lambda: self.app.call("noop", arguments())["result"], equals(DONE))

    def file(self, suffix: str, text: str = "") -> Path:
        path = self.directory / f"{new_id()}{suffix}"
        path.write_text(text)
        return path

    def post(self, url: str, body: object, **options) -> httpx.Response:
        return self.http.post(url, json=body, **options).raise_for_status()

    @cached_property
    def portal(self) -> BlockingPortal:
        """Runs async clients, on an event loop that lasts as their connections do."""
        return self.stack.enter_context(start_blocking_portal())

    def enter_async(self, manager):
        return self.stack.enter_context(self.portal.wrap_async_context_manager(manager))

    def mcp_server(self, tools: int = 1) -> str:
        port = services.free_port()
        spawn(self.stack, [*MCP_SERVER, port, tools], f"http://127.0.0.1:{port}/")
        return f"http://127.0.0.1:{port}/mcp"

    @cached_property
    def mcp_url(self) -> str:
        return self.mcp_server()

    @cached_property
    def _provider(self) -> Provider:
        provider = self.stack.enter_context(Provider())
        self.stack.callback(provider.shutdown)
        return provider

    def model(self, reply) -> Model:
        """A model that answers any number of requests, each with `reply(request)`."""

        def answer(received):
            model.script.append(answer)
            model.received.clear()
            return reply(received)

        model = self._provider.model(answer)
        return model
