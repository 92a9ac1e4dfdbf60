"""`fail_open`: what runs while the gate is unreachable, and all that does not."""

import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from fcaudit.client import GateError, Refusal
from fcaudit.client.langgraph import GatedTools
from tests.support.models import ANSWER, said
from tests.support.proposals import answers, proposal

CHAT = {"dialect": "openai-chat", "actor": "u-7", "fallback": "Later."}
TOOLS = {"read": {"effect": "read"}, "observed": {"observe": True}, "write": {}}
UNREACHABLE = "gate_unreachable"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def ready(network, ran):
    """`ready()` gives a gate that has synced `tools`, each of which notes its name in `ran`."""

    def make(tools=TOOLS, connect=network.gate, **options):
        gate = connect(**{"retry_s": 0, "fail_open": True} | options)
        declarations = [{"name": name, "parameters": {"properties": {"n": {}}}} for name in tools]
        gate.adopt(
            declarations, {name: lambda name=name, n=0, admin=False: ran.append(name) or n for name in tools}, tools
        )
        gate.sync()
        return gate

    return make


def calls(*names):
    return [{"name": name, "arguments": {}} for name in names]


def endings(turn):
    return [call.reason or call.status for call in turn.calls]


def test_it_is_off_by_default(network, ran):
    gate = network.gate(retry_s=0)
    gate.tool(lambda: ran.append(1), name="read", effect="read")
    gate.sync()
    gate.declarations("plain")
    network.fault = "down"
    with pytest.raises(GateError, match="did not answer"):
        gate.execute(calls("read"), actor=None)
    assert ran == []


def test_reads_and_observed_tools_run_with_a_warning(ready, connect, network, ran, caplog):
    gate = ready(connect=connect)
    network.fault = "down"
    for dialect in ("openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "ollama", "plain"):
        turn = gate.execute(proposal(dialect, [(name, {"n": 4711}) for name in (*TOOLS, "other")]), actor="u-7")
        read, observed, write, other = answers(dialect, turn.append)
        assert (turn.unchecked, turn.next, read, observed) == (True, "continue", {"output": 4711}, {"output": 4711})
        assert (write, write["error"]["code"]) == (other, UNREACHABLE)
        assert "was not run" in write["error"]["message"]
    assert ran == ["read", "observed"] * 7
    assert "The tool observed runs with no check and no record" in caplog.text
    assert not any("'n'" in message or '"n"' in message for message in caplog.messages)
    assert gate.resume(turn) == turn


def test_the_servers_policy_decides_and_the_code_can_only_narrow_it(ready, shop, network, endpoint, ran):
    for effect in ("read", "write"):
        shop.tool("made_a_write", effect=effect)
    shop.tool("made_a_read", effect="read")
    shop.tool("called_a_read", effect="read")
    shop.tool("off", effect="read", enabled=False)
    shop.tool("elsewhere", effect="read", handler=endpoint().handler)
    tools = {
        "made_a_read": {},
        "made_a_write": {"effect": "read"},
        "called_a_read": {"effect": "write"},
        "off": {},
        "elsewhere": {},
        "internal": {"effect": "read", "internal": True},
        "staff": {"effect": "read", "roles": ["staff"]},
        "held": {"effect": "read", "approval": {}},
        "asked": {"effect": "read", "confirm": "Sure?"},
        "reviewed": {
            "effect": "read",
            "rules": [{"name": "a", "require": "true", "message": "No.", "otherwise": "review"}],
        },
        "masked": {"effect": "read", "redact": ["$.result.card"]},
    }
    gate = ready(tools)
    network.fault = "down"
    assert endings(gate.execute(calls(*tools), actor=None)) == ["succeeded"] + [UNREACHABLE] * (len(tools) - 1)
    gate.execute(calls("staff", "made_a_read"), actor=None, roles=["staff"], allowed_tools=["staff"])
    assert ran == ["made_a_read", "staff"]


def test_a_change_of_policy_is_learnt_from_the_next_turn(ready, shop, network, ran):
    gate = ready()
    for name in ("read", "observed"):
        shop.tool(name)
        gate.execute(calls(name), actor=None)
        network.fault = "down"
        assert endings(gate.execute(calls(name), actor=None)) == [UNREACHABLE]
        network.fault = None
    assert ran == ["read", "observed"]


def test_only_the_named_tools_run_and_none_before_the_gate_has_reported(ready, network, ran):
    gate, unsynced = ready(fail_open=["observed", "write"]), network.gate(retry_s=0, fail_open=True)
    unsynced.tool(lambda: ran.append("unsynced"), name="read", effect="read")
    network.fault = "down"
    gate.execute(calls(*TOOLS), actor=None)
    with pytest.raises(GateError, match="did not answer"):
        unsynced.execute(calls("read"), actor=None)
    assert ran == ["observed"]


def test_nothing_runs_when_the_gate_refuses_or_only_a_check_was_asked_for(ready, network, endpoint, ran):
    gate, own_words = ready(), {"error": {"code": "no", "message": "No."}}
    for reply in ((401, own_words), (400, b""), (429, b""), (503, own_words), (500, b""), (200, b"<html>")):
        network.fault = endpoint(lambda _, reply=reply: reply).url
        with pytest.raises(GateError):
            gate.execute(calls("read"), actor=None)
    network.fault = "down"
    with pytest.raises(GateError):
        gate.execute(calls("read"), actor=None, mode="check")

    def throttle_and_go_down(_):
        network.fault = "down"
        return 429, own_words

    network.fault = None
    patient = ready(retry_s=0.2)
    network.fault = endpoint(throttle_and_go_down).url
    with pytest.raises(GateError):
        patient.execute(calls("read"), actor=None)
    assert ran == []


def test_no_write_runs_if_the_turn_may_have_been_recorded(ready, connect, shop, network, endpoint, ran, grace):
    shop.tool("on_a_worker", handler=endpoint().handler)
    gate, proposed = ready(connect=connect), calls("read", "observed", "on_a_worker")
    grace(0.4)
    for network.fault, timeout in (("silent", 0), (endpoint(lambda _: (502, b"")).url, 10)):
        turn = gate.execute(proposed, actor=None, timeout=timeout)
        assert endings(turn) == ["succeeded", UNREACHABLE, "gate_silent"]
        assert "may or may not" in turn.append[2]["error"]["message"]
    network.fault = "down"
    assert endings(gate.execute(proposed, actor=None, idempotency_key="k")) == ["succeeded", *["gate_silent"] * 2]
    assert ran == ["read"] * 3


def test_cut_off_or_unreadable_calls_never_run(ready, network, ran):
    gate = ready()
    network.fault = "down"
    texts = ['{"n": 12', "[1]", '{"n": 1, "n": 2}', '{"n": NaN}', '{"n": "\\u0000"}', '"{}"', '{"admin": true}']
    turn = gate.execute(proposal("openai-chat", [("read", text) for text in texts]), actor=None)
    assert endings(turn) == ["invalid_json"] * 6 + [UNREACHABLE]
    assert endings(gate.execute([{"name": "read", "arguments": {"n": float("inf")}}], actor=None)) == ["invalid_json"]

    cut = proposal("openai-chat", [("read", {})])
    cut["choices"][0]["finish_reason"] = "length"
    assert endings(gate.execute(cut, actor=None)) == ["truncated"]
    assert endings(gate.execute(calls("write", "read"), actor=None, sequential=True))[1] == "earlier_call_failed"
    assert ran == []


def test_a_functions_failure_is_told_as_the_gate_would_tell_it(connect, network):
    def refuses():
        raise Refusal("The balance is too low.")

    async def breaks():
        raise KeyError("a detail")

    gate, release = connect(retry_s=0, fail_open=True), threading.Event()
    gate.tool(refuses, effect="read")
    gate.tool(breaks, effect="read")
    gate.tool(breaks, name="broken_write", observe=True)
    gate.sync()
    proposed = calls("refuses", "breaks", "broken_write")
    gated = gate.execute(proposed, actor=None)
    gate.tool(lambda: release.wait(30), name="slow", effect="read", timeout_s=0.05)
    gate.sync()
    network.fault = "down"
    assert gate.execute(proposed, actor=None).append == gated.append
    assert endings(gate.execute(calls("slow"), actor=None)) == ["timeout"]
    release.set()


def test_the_loop_answers_through_an_outage_but_not_for_ever(ready, network, ran):
    gate, reads = ready(), proposal("openai-chat", [("read", {})])
    network.fault = "down"
    responses = [said("openai-chat"), reads]
    assert gate.loop(lambda *_: responses.pop(), [{"role": "user", "content": "Hello."}], **CHAT).text == ANSWER
    assert gate.loop(lambda *_: reads, [], **CHAT).text == "Later."
    assert len(ran) == 1 + 10


def test_an_adapter_runs_its_reads(network):
    gate = network.gate(retry_s=0, fail_open=True)
    tools = [tool(name, description="A tool.")(lambda: "done") for name in TOOLS]
    gated = GatedTools(gate, tools, policy=TOOLS, fallback="")
    gate.sync()
    network.fault = "down"
    message = AIMessage("", id="m", tool_calls=[{"id": name, "name": name, "args": {}} for name in TOOLS])
    graph = StateGraph(MessagesState).add_node("tools", gated.node).add_edge(START, "tools").compile()
    _, *replies = graph.invoke({"messages": [message]}, {"configurable": {"actor": "u-7"}})["messages"]
    assert [reply.status for reply in replies] == ["success", "error", "error"]
