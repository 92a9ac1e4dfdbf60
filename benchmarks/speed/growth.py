"""What grows: a request that declares 500 tools, and a conversation of 1,000 turns under a rule that reads it."""

import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from benchmarks.speed.measuring import verdict
from benchmarks.speed.profiles import sampled
from benchmarks.speed.targets import Gate, Tool, spawn
from tests.support import release as releases
from tests.support import services
from tests.support.api import ok
from tests.support.tools import parameters

TOOLS, TURNS = 500, 1000
_STRETCH = 25
_numbers = itertools.count()

RULES = {
    "exists": '!calls.exists(c, c.tool == "look_up" && c.status in ["failed", "unknown"])',
    "filter": 'calls.filter(c, c.tool == "look_up" && c.arguments.order_id == args.order_id).size() < 3',
    "returned_by": '!returned_by(args.order_id, "look_up")',
    "said": '!said.exists(words, words.contains("lawyer"))',
    "typed": "typed(args.order_id)",
}


@contextmanager
def _spending(gate: Gate, spent: list[float]) -> Iterator[None]:
    before = gate.processor_seconds().total()
    yield
    spent.append(gate.processor_seconds().total() - before)


def declaration(number: int) -> dict:
    """About 1 kB, like a tool that was made from an API's description. No two have the same schema."""
    chance = random.Random(number)
    kinds = [
        {"type": "string", "maxLength": chance.randrange(20, 500)},
        {"type": "string", "enum": [f"state_{chance.randrange(1000)}_{place}" for place in range(4)]},
        {"type": "string", "format": "date-time"},
        {"type": "integer", "minimum": 1, "maximum": chance.randrange(10, 1000)},
        {"type": "boolean", "default": False},
        {"type": "array", "items": {"type": "string"}},
        {"anyOf": [{"type": "number"}, {"type": "null"}]},
        {"type": "object", "properties": {"city": {"type": "string"}, "zip": {"type": "string", "pattern": r"^\d+$"}}},
    ]
    fields = {
        f"field_{number}_{place}": kind | {"description": f"What record {number} has in place {place}."}
        for place, kind in enumerate(chance.sample(kinds, chance.randrange(3, 9)))
    }
    schema = {"type": "object", "properties": fields, "required": list(fields)[:2], "additionalProperties": False}
    function = {"name": f"get_record_{number}", "description": f"Reads a record of kind {number}."}
    return {"type": "function", "function": function | {"parameters": schema}}


def _declare(gate: Gate, tools: list[dict]) -> float:
    """The seconds that the request takes."""
    body = {"model": "a-model", "stream": True, "tools": tools, "messages": [{"role": "user", "content": "Hello"}]}
    url = f"http://127.0.0.1:{gate.deployment.processes[0].port}/proxy/adopting/chat/completions"
    with httpx.Client(headers={"Authorization": f"Bearer {gate.app.key}"}, timeout=120, verify=False) as client:
        began = time.perf_counter()
        assert "[DONE]" in client.post(url, json=body).raise_for_status().text
        return time.perf_counter() - began


def adoption(stack: ExitStack, tool: Tool, postgres: services.Postgres, options) -> None:
    port = services.free_port()
    spawn(stack, [sys.executable, "-m", "benchmarks.speed.model", port], f"http://127.0.0.1:{port}/let-go")
    source = releases.unpack(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    gates = {"this checkout": Gate(stack, tool), releases.COMMIT: Gate(stack, tool, source=source)}
    for gate in gates.values():
        ok(gate.app.put("upstreams/adopting", json={"url": f"http://127.0.0.1:{port}/quick", "adopt": True}))
        _declare(gate, [declaration(0)])
    times = {name: ([], [], []) for name in gates}
    for first in range(1, options.rounds * TOOLS, TOOLS):
        tools = [declaration(number) for number in range(first, first + TOOLS)]
        for name, gate in gates.items():
            adopting, processor, again = times[name]
            with _spending(gate, processor):
                adopting.append(_declare(gate, tools))
            again.append(min(_declare(gate, tools) for _ in range(3)))
            gate.catch_up()
    for name, gate in gates.items():
        events = gate.deployment.sql("SELECT kind FROM fcaudit_event WHERE subject LIKE %s", "tool get_record_%")
        assert Counter(kind for (kind,) in events) == {"tool_saved": options.rounds * TOOLS + 1}
        adopting, processor, again = map(statistics.median, times[name])
        print(f"{name:<16} adopting {adopting:.2f} s ({processor:.2f} s of processor), declaring again {again:.3f} s")
    ours, theirs = (statistics.median(times[name][0]) for name in gates)
    verdict(f"adopting {TOOLS} tools, share of the time on {releases.COMMIT}", ours / theirs, most=1 / 9)
    if options.profile:
        with sampled(gate := gates["this checkout"], options.seconds):
            for first in range(10**6, 10**6 + 4 * TOOLS, TOOLS):
                _declare(gate, [declaration(number) for number in range(first, first + TOOLS)])


def _converse(gate: Gate, turns: int, conversation: str | None = None) -> None:
    """With no `conversation`, each turn has one of its own."""
    for number in itertools.islice(_numbers, turns):
        said = [f"Could you tell me where my order ORD-{number} is? It should have come on Monday."]
        where = {"conversation": conversation or f"separate-{number}", "run": str(number)}
        call = gate.app.call("look_up", {"order_id": f"ORD-{number}"}, said=said, **where)
        assert call["status"] in ("succeeded", "returned"), call


def conversation(stack: ExitStack, tool: Tool, postgres: services.Postgres, options) -> None:
    """One conversation of 1,000 turns, in stretches that take turns with as many separate turns.

    The tool's rule changes with each stretch, in one order and then the reverse. So each rule meets the conversation
    at all its lengths, and at the same length on average.
    """
    for mode, database in (("embedded", None), ("PostgreSQL", postgres)):
        with ExitStack() as servers:
            _compare_rules(Gate(servers, tool, database), tool, mode, options)


def _compare_rules(gate: Gate, tool: Tool, mode: str, options) -> None:
    def use_rule(name: str) -> None:
        handler = {"type": "http", "url": f"{tool.url}/order"}
        rules = [{"name": name, "require": RULES[name], "message": "No."}]
        gate.app.tool("look_up", effect="read", parameters=parameters(order_id="string"), handler=handler, rules=rules)
        _converse(gate, 2)

    use_rule("typed")
    _converse(gate, _STRETCH)
    long, separate = defaultdict(list), defaultdict(list)
    for name in itertools.islice(itertools.cycle([*RULES, *reversed(RULES)]), TURNS // _STRETCH):
        use_rule(name)
        with _spending(gate, long[name]):
            _converse(gate, _STRETCH, "long")
        with _spending(gate, separate[name]):
            _converse(gate, _STRETCH)
    for name in RULES:
        long_ms, separate_ms = (1000 * statistics.mean(spent[name]) / _STRETCH for spent in (long, separate))
        print(f"       {mode}, {name}: {long_ms:.1f} processor ms a turn, and {separate_ms:.1f} for a separate one")
        verdict(f"{mode}, {name}, times that of separate turns", long_ms / separate_ms, most=1.5)
    if options.profile:
        use_rule("said")
        with sampled(gate, options.seconds):
            _converse(gate, 8 * _STRETCH, "long")
