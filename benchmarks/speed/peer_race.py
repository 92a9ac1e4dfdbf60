"""This checkout against DBOS, with and without Celery workers, and the last release beside them.

fcaudit seals, counts and indexes a call some seconds after it has answered. So that this work falls in fcaudit's own
time, its processes are stopped (SIGSTOP) outside its turns: what one turn leaves is done in its next. DBOS leaves no
such work. It keeps running, since it takes a stopped process for a failed one.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.speed import peer
from benchmarks.speed.load import Load
from benchmarks.speed.measuring import checked, latency, rate, verdict
from benchmarks.speed.targets import Gate, Tool, Turns
from tests.support import release as releases
from tests.support.services import Postgres

# How often sealing, the counts and the search index are brought up to date.
_JOB_PERIOD_S = 5
_LONE_TURN_S = 0.5
# Stopped for 5 s, fcaudit would take Redis's silence for an outage, and spend a second of its next turn polling.
_BUSY_TURN_S = 2.5
_JOBS = ("sealing", "the counts", "the search index")
# The number of events, and how many of them each of the jobs has done.
_PROGRESS = """
    SELECT sealed + (SELECT count(*) FROM fcaudit_event WHERE seq IS NULL), sealed,
        coalesce((SELECT seq FROM fcaudit_rollupcursor), 0),
        coalesce((SELECT last - first + 1 FROM fcaudit_searchcursor), 0)
    FROM (SELECT coalesce(max(seq), 0) AS sealed FROM fcaudit_event WHERE seq IS NOT NULL) AS chain
"""


class Side:
    """A target that takes turns with others. If it is an fcaudit, it runs only during its own."""

    def __init__(self, name: str, target: Turns | peer.Dbos, tool: Tool) -> None:
        self.name, self.target, self.tool = name, target, tool
        checked(target, tool, 16, 1, catch_up=False)
        self._stopped = self._stop()

    def turn(self, clients: int, seconds: float) -> Load:
        load = checked(self.target, self.tool, clients, seconds, catch_up=False, during=self._running())
        assert not load.failures, f"{len(load.failures)} answers of {self.name} failed, such as {load.failures[0]!r}"
        return load

    @contextmanager
    def _running(self) -> Iterator[None]:
        for process in self._stopped:
            with suppress(psutil.NoSuchProcess):
                process.resume()
        yield
        self._stopped = self._stop()

    def _stop(self) -> list[psutil.Process]:
        processes = self.target.gate.processes() if isinstance(self.target, Turns) else []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        return processes


def dbos(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    peer.install()
    its_processes = peer.Dbos(stack, tool, postgres)
    theirs = Side(f"DBOS {peer.VERSION}", its_processes, tool)
    source = releases.unpack(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    # Without Redis it has the shape of DBOS itself: two processes, each of which runs the calls that it receives.
    for name, setup in ((releases.COMMIT, {"source": source}), ("fcaudit without Redis", {"with_redis": False})):
        with ExitStack() as servers:
            _race(Side(name, Turns(Gate(servers, tool, postgres, **setup)), tool), theirs, options.rounds)

    gate = Gate(stack, tool, postgres)
    ours = Side("fcaudit", Turns(gate), tool)
    lone, busy, _crowded = _race(ours, theirs, options.rounds)
    verdict("a lone call's time, as a multiple of DBOS's", lone, most=1.25)
    verdict("executed calls/s, 16 clients, as a multiple of DBOS's", busy, least=1.5)
    _sustained(ours, theirs, gate, options.sustain)
    stored = its_processes.workflows_by_process()
    print(f"       workflows that DBOS stored: {stored}")
    assert len(stored) == 2, "One of DBOS's processes got no clients."


def _race(ours: Side, theirs: Side, rounds: int) -> tuple[float, float, float]:
    """As multiples of DBOS's: a lone call's time, and the calls/s for 16 clients and for 64."""
    ratios = (
        _ratio(*_pairs(ours, theirs, 1, _LONE_TURN_S, 2 * rounds), "median_ms"),
        *(_ratio(*_pairs(ours, theirs, clients, _BUSY_TURN_S, rounds), "rate") for clients in (16, 64)),
    )
    assert "Redis is unreachable" not in ours.target.gate.deployment.logs(), "It was stopped for too long."
    print(f"       {ours.name} against DBOS:", "lone {:.2f}, 16 clients {:.2f}, 64 clients {:.2f}".format(*ratios))
    return ratios


def _pairs(ours: Side, theirs: Side, clients: int, seconds: float, count: int) -> tuple[list[Load], list[Load]]:
    """A first pair is not counted. It leaves background work for the second, as each later one does for the next."""
    _first, *pairs = [(ours.turn(clients, seconds), theirs.turn(clients, seconds)) for _ in range(count + 1)]
    both = [one for one, _ in pairs], [other for _, other in pairs]
    for side, loads in zip((ours, theirs), both, strict=True):
        name, rates = f"{side.name}, {clients} at once", ", ".join(f"{one.rate:,.0f}" for one in loads)
        print(f"{name:<44} {rate(loads):>7,.1f}/s  median {latency(loads):>6.1f} ms  (turns: {rates})", flush=True)
    return both


def _ratio(ours: list[Load], theirs: list[Load], figure: str) -> float:
    """The median of the pairs' ratios. A shared host's speed drifts, but little within a pair."""
    pairs = zip(ours, theirs, strict=True)
    return statistics.median(getattr(one, figure) / getattr(other, figure) for one, other in pairs)


def _sustained(ours: Side, theirs: Side, gate: Gate, seconds: float) -> None:
    """64 clients without a pause. DBOS leaves no work for later, so half its time comes before ours and half after."""
    before = theirs.turn(64, seconds / 2)
    # It has been stopped all that while, so it first finds Redis again.
    ours.turn(1, _BUSY_TURN_S)
    progress = gate.deployment.sql(_PROGRESS)
    with ThreadPoolExecutor(1) as thread:
        began, running = time.monotonic(), thread.submit(ours.turn, 64, seconds)
        while not running.done():
            wait([running], timeout=1)
            progress += gate.deployment.sql(_PROGRESS)
        load, events_per_s = running.result(), (progress[-1][0] - progress[0][0]) / (time.monotonic() - began)
    after = theirs.turn(64, seconds / 2)
    print(
        f"64 at once for {seconds:g} s: {load.rate:,.1f}/s; DBOS {before.rate:,.1f}/s before, {after.rate:,.1f}/s after"
    )
    measure = f"executed calls/s, 64 clients for {seconds:g} s, as a multiple of DBOS's"
    verdict(measure, load.rate / rate([before, after]), least=2.5)
    for column, job in enumerate(_JOBS, start=1):
        _judge_lag(job, [(row[0] - row[column]) / events_per_s for row in progress])


def _judge_lag(job: str, lags: list[float]) -> None:
    """A lag is the job's backlog, in seconds of the load. It rises and falls in each period, so peaks are compared.

    An event may wait one period to be sealed and another to be counted, and the work itself may take a third.
    """
    verdict(f"{job}, seconds behind at the end", lags[-1], most=3 * _JOB_PERIOD_S)
    third = len(lags) // 3
    if third < 2 * _JOB_PERIOD_S:
        print(f"       {job}: the load was too short to show whether the backlog grows")
        return
    growth = max(lags[-third:]) - max(lags[-2 * third : -third])
    verdict(f"{job}, seconds by which the peak lag grew in the last third", growth, most=_JOB_PERIOD_S / 2)
