"""What is measured: how each is started, called and checked."""

import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import psutil

from benchmarks import fill, search
from tests.support import services
from tests.support.api import Api
from tests.support.deployment import ROOT, Deployment, Process
from tests.support.tools import REFUND, parameters

TICKETS = 1000

_serial = itertools.count()


def arguments() -> dict:
    ticket = f"TKT-{random.randrange(TICKETS)}"
    return {"ticket_id": ticket, "refund_id": f"R-{next(_serial)}", "amount": 30, "reason": "late"}


SCHEMA = parameters(refund_id="string", **REFUND["parameters"]["properties"])

# Of the kinds that people write. The measured call keeps them all.
TEN_RULES = [
    {"name": name, "require": require, "message": "Ticket {args.ticket_id} cannot be refunded."}
    for name, require in {
        "small": "args.amount <= 35",
        "round": "args.amount % 5 == 0",
        "known_reason": 'args.reason in ["late", "damaged", "lost"]',
        "late_is_less": 'args.reason != "late" || args.amount <= 30',
        "our_ticket": 'args.ticket_id.startsWith("TKT-")',
        "refund_id": 'args.refund_id.matches("^R-[0-9]+$")',
        "signed_in": "actor != null",
        "no_guest": '!roles.exists(role, role == "guest")',
        "not_frozen": "!has(context.frozen) || !context.frozen",
        "in_force": 'now >= timestamp("2024-01-01T00:00:00Z")',
    }.items()
]


def spawn(stack: ExitStack, command: list, url: str, **options) -> subprocess.Popen:
    """Start a server, wait until it answers, and end it with the stack."""
    process = subprocess.Popen(list(map(str, command)), **{"cwd": ROOT, **options})

    def kill() -> None:
        for member in family(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()

    def answers() -> bool:
        assert process.poll() is None, f"{command} ended"
        with suppress(httpx.TransportError):
            return bool(httpx.get(url))
        return False

    stack.callback(kill)
    services.until(answers, 240, url)
    return process


def family(process: subprocess.Popen) -> list[psutil.Process]:
    return [root := psutil.Process(process.pid), *root.children(recursive=True)] if process.poll() is None else []


def roles(server: Process) -> dict[str, list[psutil.Process]]:
    """The processes of one `fcaudit serve`, each role's own first. It forks the web, the worker, then the scheduler."""
    root = psutil.Process(server.popen.pid)
    if not server.deployment.env["FCAUDIT_REDIS_URL"]:
        return {"embedded": root.children(recursive=True)}
    *web, worker, scheduler = sorted(root.children(), key=lambda child: (child.create_time(), child.pid))
    return {
        # The last release has its web processes below a supervisor of their own.
        "web": [one for process in web for one in process.children(recursive=True) or [process]],
        "worker": [worker, *worker.children(recursive=True)],
        "scheduler": [scheduler],
    }


class Tool:
    def __init__(self, stack: ExitStack) -> None:
        port = services.free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.process = spawn(stack, [sys.executable, "-m", "benchmarks.speed.tool", port], f"{self.url}/count")

    def calls(self) -> int:
        return httpx.get(f"{self.url}/count", verify=False).json()

    def held(self) -> int:
        return httpx.get(f"{self.url}/count-held", verify=False).json()

    def let_go(self) -> None:
        httpx.get(f"{self.url}/let-go", verify=False)


class Bare:
    path, key, runs_tool = "/", "none", False

    def __init__(self, stack: ExitStack) -> None:
        self.port = services.free_port()
        command = [sys.executable, "-m", "benchmarks.speed.bare", self.port]
        spawn(stack, command, f"http://127.0.0.1:{self.port}/")

    def body(self) -> dict:
        return {"actor": "u-7", "dialect": "plain", "proposal": [{"name": "refund", "arguments": arguments()}]}

    def succeeded(self, answer: bytes) -> bool:
        return b'"done":true' in answer


class Gate:
    """A running fcaudit, with the measured write registered at three speeds. `source` holds its code."""

    def __init__(
        self,
        stack: ExitStack,
        tool: Tool,
        postgres: services.Postgres | None = None,
        stored_calls=0,
        source=ROOT,
        settings=None,
        with_redis=True,
    ) -> None:
        self.postgres, settings = postgres, {"FCAUDIT_HANDLERS": "", "PYTHONPATH": str(source), **(settings or {})}
        self.redis = stack.enter_context(closing(services.Redis())) if postgres and with_redis else None
        if postgres:
            settings["database_url"] = postgres.new_database()
        if self.redis:
            settings["redis_url"] = self.redis.url
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.deployment = stack.enter_context(closing(Deployment(directory, **settings)))
        if stored_calls:
            fill.fill(self.deployment, stored_calls, names=100)
            # Or the server would index them in the background, and slow whatever is measured beside it.
            search.index_history(self.deployment)
            key = self.deployment.run(
                "createkey", "--app", fill.APP, "--scopes", "turns,tools,ownership,audit,settle"
            ).stdout.strip()
            self.app = Api(self.deployment.serve().url, key, fill.APP)
        else:
            self.app = self.deployment.serve().new_app()
        loaded = self.deployment.quickly("shell", "-v0", "-c", "import fcaudit; print(fcaudit.__file__)")
        assert Path(loaded.strip()).is_relative_to(source), f"{loaded} is not in {source}."
        self.deployment.close_shell()
        for name in ("noop", "short", "slow"):
            self.register(name, f"{tool.url}/{name}")
        self.app.own("u-7", "ticket", *(f"TKT-{number}" for number in range(TICKETS)))

    def register(self, name: str, url: str, **fields) -> None:
        handler = {"type": "http", "url": url}
        self.app.tool(name, **REFUND | {"parameters": SCHEMA, "key": ["$.refund_id"], "handler": handler} | fields)

    def processes(self) -> list[psutil.Process]:
        return self.deployment.processes[0].family()

    def processor_seconds(self) -> Counter[str]:
        """What each role has used so far. A process's time includes that of its children that have ended."""
        found = roles(self.deployment.processes[0])
        if self.postgres:
            pid = int((self.postgres.directory / "data/postmaster.pid").read_text().split()[0])
            found["PostgreSQL"] = [root := psutil.Process(pid), *root.children()]
        if self.redis:
            found["Redis"] = [psutil.Process(self.redis.process.pid)]
        used = Counter()
        for name, processes in found.items():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    used[name] += sum(process.cpu_times()[:4])
        return used

    def megabytes(self) -> float:
        return sum(process.memory_full_info().pss for process in self.processes()) / 1e6

    def database_bytes(self) -> int:
        return self.deployment.sql("SELECT pg_database_size(current_database())")[0][0]

    def table_bytes(self) -> Counter[str]:
        """Each with its indexes."""
        return Counter(
            dict(self.deployment.sql("SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"))
        )

    def catch_up(self) -> None:
        """Its background work must not fall in another target's time."""
        # Seldom, as each look opens a connection, which counts in PostgreSQL's processor time.
        while self.deployment.sql("SELECT 1 FROM fcaudit_event WHERE seq IS NULL LIMIT 1"):
            time.sleep(1)


class Turns:
    path = "/api/v1/turns"

    def __init__(self, gate: Gate, mode: str = "execute", tool: str = "noop", calls: int = 1) -> None:
        self.gate, self.mode, self.tool, self.calls = gate, mode, tool, calls
        self.port, self.key, self.runs_tool = gate.deployment.processes[0].port, gate.app.key, mode == "execute"
        self.status = "succeeded" if self.runs_tool else "allowed"
        self.marker = b'"status":"%s"' % self.status.encode()

    def body(self) -> dict:
        calls = [arguments() for _ in range(self.calls)]
        if self.calls > 1:
            calls = [call | {"ticket_id": f"TKT-{index}"} for index, call in enumerate(calls)]
        proposal = [{"id": "call_1", "name": self.tool, "arguments": call} for call in calls]
        labels = {"conversation": calls[0]["refund_id"], "run": "1", "model": "a-model"}
        return {"actor": "u-7", "dialect": "plain", "mode": self.mode, "proposal": proposal, **labels}

    def succeeded(self, answer: bytes) -> bool:
        return answer.count(self.marker) == self.calls

    def audit_rows(self) -> int:
        query = (
            "SELECT count(*) FROM fcaudit_call WHERE tool = %s AND status = %s"
            " AND app_id = (SELECT id FROM fcaudit_app WHERE name = %s)"
        )
        return self.gate.deployment.sql(query, self.tool, self.status, self.gate.app.name)[0][0]
