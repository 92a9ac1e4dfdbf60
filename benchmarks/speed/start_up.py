"""How long a command and the client take to start, against the last release."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.measuring import verdict
from benchmarks.speed.targets import Tool
from tests.support import release as releases
from tests.support.deployment import ROOT, Deployment
from tests.support.services import Postgres

_CREATEKEY = ["-m", "fcaudit", "createkey", "--app", "shop"]
_IMPORT = ["-c", "import fcaudit.client"]
# The import above leaves httpx2 and the dialects until this name is asked for.
_IMPORT_GATE = ["-c", "from fcaudit.client import Gate"]


def startup(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    sources = ROOT, releases.unpack(_scratch(stack))
    embedded = [_installed(stack, source) for source in sources]
    on_postgresql = [_installed(stack, source, postgres.new_database()) for source in sources]
    for name, both, arguments, most in (
        ("import fcaudit.client", embedded, _IMPORT, 0.25 / 0.7),
        ("from fcaudit.client import Gate", embedded, _IMPORT_GATE, None),
        ("createkey", embedded, _CREATEKEY, 1 / 2.3),
        ("createkey on PostgreSQL", on_postgresql, _CREATEKEY, 1 / 2.3),
    ):
        # The first pair only compiles the bytecode.
        _, *pairs = [[_timed(one, arguments) for one in both] for _ in range(1 + options.rounds)]
        for index, clock in enumerate(("time", "processor time")):
            times = [(ours[index], theirs[index]) for ours, theirs in pairs]
            now, then = map(statistics.median, zip(*times, strict=True))
            share = statistics.median(ours / theirs for ours, theirs in times)
            measure = f"{name}, {clock} of {now:.2f} s, share of the last release's {then:.2f} s"
            if most:
                verdict(measure, share, most=most)
            else:
                print(f"       {measure}: {share:.4g}")


def _scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _installed(stack: ExitStack, source: Path, database_url: str = "") -> Deployment:
    """With a migrated database and one app. Like an installed package, it keeps its bytecode."""
    variables = {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": "", "FCAUDIT_HANDLERS": ""}
    deployment = Deployment(_scratch(stack), database_url, **variables)
    deployment.run("createapp", "shop")
    return deployment


def _timed(deployment: Deployment, arguments: list[str]) -> tuple[float, float]:
    """The seconds that a new interpreter takes until its exit, by the clock and on the processor."""
    began, before = time.perf_counter(), os.times()
    command = [sys.executable, *arguments]
    subprocess.run(command, env=deployment.env, cwd=deployment.directory, stdout=subprocess.DEVNULL, check=True)
    elapsed, after = time.perf_counter() - began, os.times()
    return elapsed, after.children_user + after.children_system - before.children_user - before.children_system
