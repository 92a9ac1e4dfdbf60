"""The benchmark's parts. Each starts what it needs, so that no other server idles beside it."""

import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks.neighbours.loads import neighbours
from benchmarks.speed.features.table import features
from benchmarks.speed.growth import adoption, conversation
from benchmarks.speed.load import Load
from benchmarks.speed.long_jobs import long_jobs
from benchmarks.speed.mcp_calls import mcp
from benchmarks.speed.measuring import checked, in_pairs, interleaved, latency, processor_ms, processor_s, rate, verdict
from benchmarks.speed.peer_race import dbos
from benchmarks.speed.profiles import profile
from benchmarks.speed.start_up import startup
from benchmarks.speed.streams import proxy
from benchmarks.speed.targets import TEN_RULES, Bare, Gate, Tool, Turns
from tests.support import release as releases
from tests.support.api import ok
from tests.support.services import Postgres
from tests.support.tools import REFUND


def compare(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    gate, embedded, seconds = Gate(stack, tool, postgres), Gate(stack, tool), options.seconds
    cases = {
        "executed, 16 clients": (Turns(gate), 16, seconds / 2),
        "embedded, 16 clients": (Turns(embedded), 16, seconds / 2),
        "check mode, 16 clients": (Turns(gate, "check"), 16, seconds / 2),
        "bare DRF view, 16 clients": (Bare(stack), 16, seconds / 4),
    }
    executed, alone, check, bare = interleaved(cases, tool, options.rounds).values()
    print(f"       embedded, as a multiple of PostgreSQL and Redis: {rate(alone) / rate(executed):.3g}")
    verdict("check mode, share of the bare view", rate(check) / rate(bare), least=0.2)
    errors = [line for line in embedded.deployment.logs().splitlines() if '"level": "error"' in line]
    verdict("embedded, errors logged", len(errors), most=0)
    for error in errors[:5]:
        print(f"       {error}")


def release(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    source = releases.unpack(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    for mode, database in (("PostgreSQL", postgres), ("embedded", None)):
        with ExitStack() as servers:
            both = Turns(Gate(servers, tool, database)), Turns(Gate(servers, tool, database, source=source))
            lone, busy = (in_pairs(*both, tool, clients, options.rounds * options.seconds) for clients in (1, 16))
        for side, name in enumerate(("this checkout", releases.COMMIT)):
            alone, loaded = [pair[side] for pair in lone], [pair[side] for pair in busy]
            print(f"{mode}, {name}: a lone call takes {latency(alone):.1f} ms; {rate(loaded):,.0f}/s for 16 clients")
        times = statistics.median(ours.median_ms / theirs.median_ms for ours, theirs in lone)
        verdict(f"{mode}, a lone call's time, as a multiple of the release's", times, most=1)
        rates = statistics.median(ours.rate / theirs.rate for ours, theirs in busy)
        verdict(f"{mode}, executed calls/s, as a multiple of the release's", rates, least=1)


def cost(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    gate = Gate(stack, tool, postgres)
    for mode in ("execute", "check"):
        checked(Turns(gate, mode), tool, 16, 2)
        size, tables, switches = gate.database_bytes(), gate.table_bytes(), psutil.cpu_stats().ctx_switches
        result = checked(Turns(gate, mode), tool, 16, options.rounds * options.seconds)
        calls, spent = len(result.latencies), processor_ms([result])
        switches = (psutil.cpu_stats().ctx_switches - switches) / calls
        stored = (gate.database_bytes() - size) / calls
        print(f"{mode}, for each call: processor ms: {spent}; {switches:.0f} context switches; {stored:,.0f} bytes")
        if mode == "execute":
            verdict("kB stored for an executed call", stored / 1000, most=4)
            grown = (gate.table_bytes() - tables).most_common(5)
            print(f"       by table: {', '.join(f'{table} {added / calls / 1000:.2f}' for table, added in grown)}")
            print(f"       once vacuuming lets it reuse the room of old row versions: {_kept_kb(gate, tool):.3g}")
    verdict("round trips for a lone call", _round_trips(gate, tool, options.seconds), most=6)


def _kept_kb(gate: Gate, tool: Tool) -> float:
    """What a call adds in the long run. Here VACUUM runs every few seconds, where autovacuum would take its time."""
    gate.deployment.sql("VACUUM FULL")
    size, calls = 0, 0
    for warming_up in (True, False, False, False, False):
        answered = len(checked(Turns(gate), tool, 16, 5).latencies)
        gate.deployment.sql("VACUUM")
        size, calls = (gate.database_bytes(), 0) if warming_up else (size, calls + answered)
    return (gate.database_bytes() - size) / calls / 1000


def _round_trips(gate: Gate, tool: Tool, seconds: float) -> float:
    """Each of a call's statements is a transaction of its own. Those of the idle polls are taken off."""

    def transactions() -> tuple[int, float]:
        # A connection may keep its counts for 10 s.
        time.sleep(11)
        counted = gate.deployment.sql("SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()")
        return counted[0][0], time.monotonic()

    (first, first_at), (second, second_at) = transactions(), transactions()
    calls = len(checked(Turns(gate), tool, 1, seconds).latencies)
    third, third_at = transactions()
    idle = (second - first) / (second_at - first_at) * (third_at - second_at)
    return (third - second - idle) / calls


def rules(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    """A host's speed drifts by more than the 5% in question. So two deployments run at once, and swap each round."""
    tools = [tool, Tool(stack)]
    databases = [postgres, stack.enter_context(closing(Postgres(durable=True)))]
    gates = [Gate(stack, *pair) for pair in zip(tools, databases, strict=True)]
    for gate, its_tool in zip(gates, tools, strict=True):
        gate.register("ruled", f"{its_tool.url}/noop", rules=TEN_RULES)

    def measure(side: int, name: str) -> Load:
        return checked(Turns(gates[side], tool=name), tools[side], 8, options.seconds)

    with ThreadPoolExecutor(2) as threads:
        swapping = [(number % 2, 1 - number % 2) for number in range(2 * options.rounds + 1)]
        _warming_up, *rounds = [list(threads.map(measure, sides, ("noop", "ruled"))) for sides in swapping]
    (newest,) = ok(gates[0].app.get("calls", params={"tool": "ruled"}))["results"][:1]
    judged = [rule["result"] for rule in gates[0].app.audit(newest)["rules"]]
    assert judged == ["passed"] * 10, f"The rules were not all judged: {judged}"
    for name, loads in zip(("no rules", "ten rules"), zip(*rounds, strict=True), strict=True):
        print(f"{name:<44} {rate(loads):>7,.1f}/s  processor ms a call: {processor_ms(loads)}")
    more = [100 * (processor_s(ruled) / processor_s(plain) - 1) for plain, ruled in rounds]
    print(f"       % more in each round: {', '.join(f'{one:.1f}' for one in more)}")
    verdict("ten rules, % more processor time a call", statistics.median(more), most=5)


def slow(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    gate = Gate(stack, tool, postgres)
    cases = {
        # Long, because clients finish one by one in the last half second.
        "a 500 ms tool, 64 clients": (Turns(gate, tool="slow"), 64, 3 * options.seconds),
        "a turn of one 200 ms call": (Turns(gate, tool="short"), 1, 2),
        "a turn of eight 200 ms calls": (Turns(gate, tool="short", calls=8), 1, 2),
    }
    crowd, one, eight = interleaved(cases, tool, options.rounds).values()
    verdict("slow tool, share of the ideal 128/s", rate(crowd) / 128, least=0.9)
    verdict("slow tool, MB of all processes (PSS)", gate.megabytes(), most=500)
    verdict("eight calls, times one", latency(eight) / latency(one), most=1.25)
    gate.app.tool("refund", **REFUND)
    script = f"from tests.support.statements import count; count({gate.app.name!r}, [10, 100])"
    small, large = json.loads(gate.deployment.run("shell", "-v0", "-c", script).stdout)
    verdict("statements for a turn of 100", large, most=small)


def full(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    stored = Gate(stack, tool, postgres, options.rows)
    deployment, app = stored.deployment, stored.app
    owners = deployment.directory / "owners.csv"
    with owners.open("w") as file:
        file.write("resource_type,resource_id,owner\n")
        file.writelines(f"ticket,OLD-{number},u-{number % 50_000}\n" for number in range(options.rows))
    deployment.run("loadowners", "--app", app.name, owners)
    tools = deployment.directory / "tools.json"
    tools.write_text(json.dumps([REFUND | {"name": f"tool_{number}"} for number in range(1000)]))
    deployment.run("loadtools", "--app", app.name, tools)
    deployment.sql("VACUUM ANALYZE")
    deployment.sql("CHECKPOINT")
    empty = Gate(stack, tool, postgres)
    cases = {"empty": (Turns(empty), 16, options.seconds), "full": (Turns(stored), 16, options.seconds)}
    when_empty, when_full = interleaved(cases, tool, options.rounds).values()
    verdict(f"with {options.rows:,} calls and records, share of empty", rate(when_full) / rate(when_empty), least=0.85)


def soak(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    gate, readings, began = Gate(stack, tool, postgres), [], time.monotonic()
    for _ in range(options.minutes):
        result = checked(Turns(gate), tool, 16, 60)
        readings.append(gate.megabytes())
        print(f"after {time.monotonic() - began:3.0f} s: {readings[-1]:.0f} MB, {result.rate:.0f}/s", flush=True)
    verdict("memory at the end, times that after a minute", readings[-1] / readings[0], most=1.05)


PARTS = {
    part.__name__: part
    for part in (
        dbos,
        release,
        neighbours,
        compare,
        cost,
        profile,
        rules,
        slow,
        proxy,
        long_jobs,
        mcp,
        adoption,
        conversation,
        startup,
        features,
        full,
        soak,
    )
}
