"""Where each process spends its time under load, by function. py-spy samples the thread that holds the interpreter."""

import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.speed.measuring import checked, processor_ms
from benchmarks.speed.targets import Gate, Tool, Turns, roles
from tests.support.services import Postgres

_SHOWN = 12
_PY_SPY = Path(sys.executable).with_name("py-spy")


def profile(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    with_redis, embedded = Gate(stack, tool, postgres), Gate(stack, tool)
    cases = [(Turns(with_redis), clients) for clients in (1, 16, 64)]
    for turns, clients in (*cases, (Turns(with_redis, tool="slow"), 64), (Turns(embedded), 16)):
        checked(turns, tool, clients, 2)
        print(f"\n{clients} at once on the tool {turns.tool}")
        with sampled(turns.gate, options.seconds):
            print(f"  processor ms a call: {processor_ms([checked(turns, tool, clients, options.seconds)])}")


@contextmanager
def sampled(gate: Gate, seconds: float) -> Iterator[None]:
    """Prints where each role spent its time in the first `seconds` of the block."""
    by_role = roles(gate.deployment.processes[0])
    by_role.pop("scheduler", None)
    with tempfile.TemporaryDirectory() as directory:
        samplers = [
            _sample(process.pid, Path(directory, f"{role}-{process.pid}"), seconds)
            for role, processes in by_role.items()
            for process in processes
        ]
        yield
        for sampler in samplers:
            sampler.wait()
        for role in by_role:
            _show(role, [line for file in Path(directory).glob(f"{role}-*") for line in file.read_text().splitlines()])


def _sample(pid: int, file: Path, seconds: float) -> subprocess.Popen:
    how = ["--format", "raw", "--gil", "--nonblocking", "--nolineno", "--rate", "200"]
    command = [_PY_SPY, "record", "--pid", str(pid), "--output", file, "--duration", str(int(seconds)), *how]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _show(role: str, lines: list[str]) -> None:
    """A sample counts for the innermost function of ours on its stack, or with none, for the library that runs."""
    spent = Counter()
    for line in lines:
        stack, _, samples = line.rpartition(" ")
        if stack:
            frames = stack.split(";")
            ours = [frame for frame in frames if "(fcaudit/" in frame and "(fcaudit/ops/serving/processes" not in frame]
            spent[ours[-1] if ours else frames[-1].partition("(")[2].partition("/")[0].rstrip(")")] += int(samples)
    print(f"  {role}, {spent.total():,} samples")
    for name, samples in spent.most_common(_SHOWN):
        print(f"  {samples / spent.total():>6.1%}  {name}")
