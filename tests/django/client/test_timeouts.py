"""`timeout=` bounds every wait. Each gate here would otherwise retry for longer than a test may take."""

import asyncio

import pytest
from agents import function_tool
from agents.tool_context import ToolContext
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from fcaudit.client import GateError, langchain, langgraph, openai_agents
from tests.support.models import ANSWER, said
from tests.support.proposals import proposal
from tests.support.services import until

pytestmark = pytest.mark.timeout(30)

PAY = [{"name": "pay", "arguments": {}}]
CHAT = {"dialect": "openai-chat", "actor": "u-7", "fallback": "Later."}
CONFIG = {"configurable": {"actor": "u-7"}}


def pay():
    """Pays."""
    return "paid"


@pytest.mark.parametrize("fault", ["down", "silent", "trickling"])
def test_a_gate_that_does_not_answer_costs_only_the_timeout(connect, network, grace, fault):
    gate = connect(retry_s=600)
    gate.tool(pay, approval={})
    gate.sync()
    held = gate.execute(PAY, actor=None, timeout=0)
    network.fault = fault
    grace(0.05)
    for attempt in (
        lambda: gate.execute(PAY, actor=None, timeout=0.05),
        lambda: gate.resume(held, timeout=0),
        lambda: gate.loop(None, [], timeout=0, **CHAT),
        lambda: connect(retry_s=600, timeout=0).sync(),
    ):
        with pytest.raises(GateError) as caught:
            attempt()
        assert caught.value.code == "unreachable"


def test_a_long_retry_after_is_not_waited_for(network, endpoint):
    network.fault = endpoint(lambda _: (429, b"", {"Retry-After": "300"})).url
    with pytest.raises(GateError) as caught:
        network.gate(retry_s=600).execute(PAY, actor=None, timeout=100)
    assert caught.value.status == 429


@pytest.mark.parametrize("threads", [True, False])
def test_an_outage_in_mid_turn_leaves_a_turn_to_resume_and_loses_no_result(network, grace, threads):
    def pay_and_lose_the_gate():
        grace(0.05)
        network.fault = "down"
        return "paid"

    gate = network.gate(retry_s=600, threads=threads)
    gate.tool(pay_and_lose_the_gate, name="pay")
    gate.sync()
    try:
        turn = gate.execute(PAY, actor=None, timeout=0.4)
        until(lambda: network.fault)
    finally:
        network.fault = None
    assert turn.next == "wait"
    assert gate.resume(turn).append[0]["output"] == "paid"


def test_a_loop_stops_at_its_timeout_and_can_be_resumed(connect, shop):
    gate, messages, responses = connect(), [], [said("openai-chat"), proposal("openai-chat", [("pay", {})])]
    gate.tool(pay, approval={})
    answer = gate.loop(lambda *_: responses.pop(), messages, timeout=0, **CHAT)
    assert (answer.text, answer.stopped, messages) == ("Later.", True, [])

    shop.decide(vars(answer.turns[-1].calls[0]), True)
    assert gate.loop(lambda *_: responses.pop(), messages, resume=answer, **CHAT).text == ANSWER
    assert [message["role"] for message in messages] == ["assistant", "tool", "assistant"]


class Model(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def proposing():
    return AIMessage("", tool_calls=[{"id": "1", "name": "pay", "args": {}}])


def through_a_graph(network, **policy):
    gated = langgraph.GatedTools(gate := network.gate(retry_s=600), [tool(pay)], fallback="", timeout=0, **policy)
    return gate.sync, lambda: gated.node.invoke({"messages": [proposing()]}, CONFIG)


def through_an_agent(network, **policy):
    gated = langchain.GateMiddleware(gate := network.gate(retry_s=600), [tool(pay)], fallback="", timeout=0, **policy)
    agent = create_agent(Model(responses=[proposing()]), middleware=[gated])
    return gate.sync, lambda: agent.invoke({"messages": [("user", "Pay.")]}, CONFIG)


def through_the_agents_sdk(network, **policy):
    def gated():
        gate = network.async_gate(retry_s=600)
        return openai_agents.GatedTools(gate, [function_tool(pay)], timeout=0, **policy), gate

    async def call():
        tools, _ = gated()
        with tools.run(actor="u-7"):
            context = ToolContext(None, tool_name="pay", tool_call_id="1", tool_arguments="{}")
            await tools.tools[0].on_invoke_tool(context, "{}")

    return lambda: asyncio.run(gated()[1].sync()), lambda: asyncio.run(call())


@pytest.mark.parametrize("adapter", [through_a_graph, through_an_agent, through_the_agents_sdk])
def test_an_adapter_waits_no_longer_for_a_reviewer_or_a_gate(network, grace, adapter):
    sync, call = adapter(network, policy={"pay": {"approval": {}}})
    sync()
    with pytest.raises(GateError, match="not ended at the timeout"):
        call()
    network.fault = "silent"
    grace(0.05)
    with pytest.raises(GateError, match="did not answer"):
        call()
