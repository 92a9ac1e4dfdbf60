"""A running fcaudit with two apps: the noisy one, which causes a load, and the quiet one, which must not feel it."""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from benchmarks.speed.measuring import verdict
from benchmarks.speed.targets import Tool
from tests.support.api import Api
from tests.support.deployment import ROOT, Deployment
from tests.support.services import Redis
from tests.support.tools import parameters

_FIELDS = {"id": {"type": ["string", "integer"]}, "ticket_id": "string", "amount": "integer", "seconds": "number"}


class Site:
    """Without a database's address, it is in embedded mode."""

    def __init__(self, stack: ExitStack, tool: Tool, database_url: str = "", **settings: str) -> None:
        self.tool = tool
        redis_url = stack.enter_context(closing(Redis())).url if database_url else ""
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        settings = {"FCAUDIT_HANDLERS": "", **settings}
        self.deployment = stack.enter_context(closing(Deployment(directory, database_url, redis_url, **settings)))
        self.server = self.deployment.start().wait_for()
        # The long run has more turns than a run may by default.
        self.noisy = stack.enter_context(self.deployment.new_app("--max-rounds", 10_000))
        self.quiet = stack.enter_context(self.deployment.new_app())
        self.deployment.close_shell()
        self.register("instant", app=self.quiet)

    def handler(self, path: str = "noop") -> dict:
        return {"type": "http", "url": f"{self.tool.url}/{path}"}

    def register(self, name: str, path: str = "noop", app: Api | None = None, **definition) -> None:
        """A read, unless `definition` says otherwise."""
        required = ["id"] if "key" in definition else []
        usual = {"effect": "read", "parameters": parameters(required, **_FIELDS), "handler": self.handler(path)}
        (app or self.noisy).tool(name, **usual | definition)

    @contextmanager
    def probing(self, during: str = "") -> Iterator[None]:
        command = [sys.executable, "-m", "benchmarks.neighbours.probe", self.quiet.url, self.quiet.key]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:
            assert probe.stdout.readline() == "ready\n", self.deployment.logs()[-2000:]
            yield
            latencies, failures = json.loads(probe.communicate()[0])
        whose = ", ".join(filter(None, [during, "the other app's"]))
        typical = f"{len(latencies)} calls, median {statistics.median(latencies) * 1000:.0f} ms"
        verdict(f"{whose} worst seconds ({typical})", max(latencies), most=1)
        verdict(
            f"{whose} calls that failed{f', such as {failures[0][:200]}' if failures else ''}", len(failures), most=0
        )


class Answer(NamedTuple):
    # The call's reason, or else its status. For a request that was refused, the HTTP status.
    verdict: str
    seconds: float


def timed(app: Api, name: str, arguments: dict, **fields) -> Answer:
    began = time.monotonic()
    response = app.propose((name, arguments), **fields)
    seconds = time.monotonic() - began
    if not response.is_success:
        return Answer(str(response.status_code), seconds)
    [call] = response.json()["calls"]
    return Answer(call["reason"] or call["status"], seconds)


@contextmanager
def traffic(clients: int, send: Callable[[], object], pause_s: float = 0) -> Iterator[list]:
    """Each client calls `send` again and again until the block ends. Gives the growing list of what it returned."""
    results, stopped = [], threading.Event()

    def client() -> None:
        while not stopped.wait(pause_s):
            results.append(send())

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(client) for _ in range(clients)]
        try:
            yield results
        finally:
            stopped.set()
    for one in running:
        one.result()


def medians(rounds: int, *measures: Callable[[], Answer]) -> list[float]:
    """Each one's median milliseconds. They take turns, so that the machine's moods fall on all alike."""
    answers = [[measure() for measure in measures] for _ in range(rounds)]
    assert {answer.verdict for turn in answers for answer in turn} == {"succeeded"}, answers
    return [statistics.median(answer.seconds for answer in own) * 1000 for own in zip(*answers, strict=True)]
