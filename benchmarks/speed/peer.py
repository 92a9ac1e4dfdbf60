"""DBOS, which makes a step durable on PostgreSQL with no checks and no audit, in a virtual environment of its own."""

import itertools
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg

from benchmarks.speed.targets import Tool, arguments, spawn
from tests.support import services
from tests.support.deployment import ROOT

VERSION = "3.9.0"
_PACKAGES = (f"dbos=={VERSION}", "fastapi", "uvicorn", "uvloop", "httptools", "urllib3")
_VENV = ROOT / ".venv/dbos"
_PYTHON = _VENV / "bin/python"
# Such variables could point DBOS at its cloud, or at a collector of traces.
_NOT_INHERITED = ("DBOS", "OTEL_")


def install() -> None:
    uv = Path(sys.executable).with_name("uv")
    if not _PYTHON.exists():
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, _VENV], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "--python", _PYTHON, *_PACKAGES], check=True)


def start(stack: ExitStack, database_url: str, tool_url: str, port: int) -> subprocess.Popen:
    """One process. Its port names it, so that after a restart it recovers its own workflows and no others."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    env |= {"DATABASE_URL": database_url, "TOOL_URL": tool_url, "EXECUTOR_ID": f"port-{port}"}
    server = ["uvicorn", "benchmarks.speed.peer_app:app", "--host", "127.0.0.1", "--port", port]
    server += ["--loop", "uvloop", "--http", "httptools", "--no-access-log", "--log-level", "warning"]
    return spawn(stack, [_PYTHON, "-m", *server], f"http://127.0.0.1:{port}/", env=env)


class Dbos:
    """Two processes, each on its own port. On a shared socket, one of them often accepts most of the clients."""

    path, key, runs_tool = "/refunds", "none", True

    def __init__(self, stack: ExitStack, tool: Tool, postgres: services.Postgres) -> None:
        self.database_url = postgres.new_database()
        ports = []
        for _ in range(2):
            ports.append(services.free_port())
            start(stack, self.database_url, f"{tool.url}/noop", ports[-1])
        self._ports = itertools.cycle(ports)

    @property
    def port(self) -> int:
        """Clients are dealt to the two processes in turn."""
        return next(self._ports)

    def body(self) -> dict:
        return arguments()

    def succeeded(self, answer: bytes) -> bool:
        return answer == b'{"done":true}'

    def workflows_by_process(self) -> dict[str, int]:
        """Those that are stored as having succeeded."""
        query = "SELECT executor_id, count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS' GROUP BY 1 ORDER BY 1"
        with psycopg.connect(self.database_url) as connection:
            return dict(connection.execute(query).fetchall())
