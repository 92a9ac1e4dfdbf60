"""Which calls of a turn run side by side."""

import threading
import time

import pytest

from tests.support.api import verdicts
from tests.support.services import until
from tests.support.tools import parameters

SCHEMA = parameters([], id="string", n="integer", code="integer")


@pytest.fixture
def tool(app, endpoint):
    tool = endpoint(lambda received: (received.arguments.get("code", 200), {}))
    for effect in ("read", "write"):
        resources = [{"path": "$.id", "type": "thing"}]
        app.tool(effect, parameters=SCHEMA, effect=effect, resources=resources, timeout_s=15, handler=tool.handler)
    app.own("u-7", "thing", *"ABCDEFGH")
    return tool


@pytest.mark.parametrize(
    "calls",
    [
        [("read", {"id": "A"})] * 8,
        [("write", {"id": id}) for id in "ABCDEFGH"],
        [("read", {"id": "A"}), ("write", {"id": "B"})],
    ],
)
def test_independent_calls_run_side_by_side(app, tool, calls):
    all_arrived = threading.Barrier(len(calls), timeout=10)
    tool.reply = lambda _: {"place": all_arrived.wait()}
    assert verdicts(app.turn(*calls)) == ["succeeded"] * len(calls)


def test_dependent_calls_run_in_order_even_after_a_failure(app, tool):
    log = []

    def reply(received):
        log.append(received.arguments["n"])
        time.sleep(0.03)
        log.append(received.arguments["n"])
        return received.arguments.get("code", 200), {}

    tool.reply = reply
    calls = [
        ("write", {"id": "A", "code": 422}),
        ("read", {"id": "A"}),
        ("write", {"id": "A"}),
        ("write", {}),
        ("read", {"id": "B"}),
    ]
    turn = app.turn(*[(name, arguments | {"n": n}) for n, (name, arguments) in enumerate(calls)])
    assert verdicts(turn) == ["business_refusal"] + ["succeeded"] * 4
    assert log == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("second", [{"code": 422}, {"code": 500}, {"id": "Z"}])
def test_sequential_skips_the_rest_and_frees_their_keys(app, tool, second):
    later = [("write", {"id": "C"}), ("read", {"id": "D"})]
    turn = app.turn(("read", {}), ("write", second), *later, sequential=True, run="r")
    assert [call["status"] for call in turn["calls"][2:]] == ["skipped"] * 2
    assert turn["append"][2]["error"]["code"] == "earlier_call_failed"
    assert verdicts(app.turn(*later, run="r")) == ["succeeded"] * 2


def test_a_full_turn_in_sequence(app, tool):
    turn = app.turn(*[("write", {"n": n, "code": 422 if n == 20 else 200}) for n in range(128)], sequential=True)
    assert verdicts(turn) == ["succeeded"] * 20 + ["business_refusal"] + ["earlier_call_failed"] * 107


def test_disabling_a_tool_stops_calls_that_have_not_started(app, tool, latch):
    tool.reply = lambda _: latch.wait()
    turn = app.turn(("write", {"n": 1}), ("write", {"n": 2}), wait_s=0)
    until(lambda: tool.received)
    app.tool("write", enabled=False)
    latch.set()
    assert verdicts(app.finish(turn["id"])) == ["succeeded", "tool_disabled"]
