"""The middleware on LangChain's real `create_agent`, with a scripted model."""

import asyncio
import json
from functools import reduce
from operator import add
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import Field

from fcaudit.client import AsyncGate, Gate, GateError
from fcaudit.client.langchain import GateMiddleware
from fcaudit.client.langgraph import GatedTools
from tests.support.api import verdicts

CONFIG = {"configurable": {"actor": "u-7", "thread_id": "t-1"}}
QUESTION = {"messages": [("user", "Refund TKT-A.")]}
FALLBACK = "A colleague will take over."


class Scripted(BaseChatModel):
    """Each response is a list of names with argument text, which is streamed in two pieces. Then it says "Done"."""

    responses: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        number = sum(isinstance(message, AIMessage) for message in messages)
        calls = self.responses[number] if number < len(self.responses) else []
        yield ChatGenerationChunk(message=AIMessageChunk("" if calls else "Done"))
        for index, (name, text) in enumerate(calls):
            for piece in ({"id": f"c{number}-{index}", "name": name, "args": text[:5]}, {"args": text[5:]}):
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece | {"index": index}]))


def refunds(*amounts):
    return [("refund", json.dumps({"amount": amount})) for amount in amounts]


@pytest.fixture
def paid(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(amount: Annotated[int, Field(le=40)]) -> dict:
        """Refund part of a ticket."""
        paid.append(amount)
        return {"refunded": amount}

    return refund


def agent_of(gate, tools, *responses, before=(), after=(), others=(), **options):
    middleware = [*before, GateMiddleware(gate, tools, fallback=FALLBACK, **options), *after]
    if isinstance(gate, Gate):
        gate.sync()
    model = Scripted(responses=responses)
    return create_agent(model, others, middleware=middleware, checkpointer=InMemorySaver())


@pytest.fixture(params=["invoke", "ainvoke", "ainvoke with an AsyncGate"])
def run(request, shop, gate):
    """`run(tools, *responses)` gives the messages. The model streams, as it does behind a chat window."""
    modes = {"stream_mode": ["messages", "values"]}

    async def run_async(tools, responses):
        async with AsyncGate(shop.url, shop.key) as async_gate:
            agent = agent_of(async_gate if "AsyncGate" in request.param else gate, tools, *responses)
            await async_gate.sync()
            return [event async for event in agent.astream(QUESTION, CONFIG, **modes)]

    def run(tools, *responses):
        if request.param == "invoke":
            events = list(agent_of(gate, tools, *responses).stream(QUESTION, CONFIG, **modes))
        else:
            events = asyncio.run(run_async(tools, responses))
        return [state for mode, state in events if mode == "values"][-1]["messages"]

    return run


def test_a_response_is_one_turn_that_the_model_can_repair(run, refund, paid, trail):
    messages = run([refund], refunds(90, 91, 92), refunds(20, 20, 10))
    assert (messages[-1].content, paid) == ("Done", [20, 10])
    assert verdicts({"calls": trail()}) == ["out_of_range"] * 3 + ["succeeded", "duplicate", "succeeded"]
    assert len({call["turn"] for call in trail()}) == 2
    assert {(call["actor"], call["conversation"], call["run"]) for call in trail()} == {("u-7", "t-1", messages[0].id)}
    assert (messages[-2].tool_call_id, json.loads(messages[-2].content)) == ("c1-2", {"output": {"refunded": 10}})


def test_a_call_that_the_stream_cut_off_does_not_run(run, refund, paid, trail):
    run([refund], [*refunds(3), ("refund", '{"amount": 12')])
    assert (verdicts({"calls": trail()}), paid) == (["succeeded", "invalid_json"], [3])


def test_unknown_names_and_unparsed_calls_are_recorded_until_a_limit(run, refund, paid, trail):
    twice_encoded = json.dumps('{"amount": 1}')
    responses = [("refund", twice_encoded)], [("refnud", "{}")], [("refund", '{"amount" 1}')], [("refund", "{1")]
    assert (run([refund], *responses, refunds(1))[-1].content, paid) == (FALLBACK, [])
    assert verdicts({"calls": trail()}) == ["truncated", "unknown_tool", "invalid_json", "invalid_json"]


def test_a_tool_gets_its_runtime_and_may_give_a_command(run, paid):
    @tool
    async def remember(runtime: ToolRuntime) -> Command:
        """Repeat the question."""
        reply = ToolMessage(runtime.state["messages"][0].content, tool_call_id=runtime.tool_call_id, artifact=7)
        return Command(update={"messages": [reply]})

    remember.func = lambda runtime: asyncio.run(remember.coroutine(runtime))
    reply = run([remember], [("remember", "{}")])[2]
    assert (json.loads(reply.content), reply.artifact) == ({"output": "Refund TKT-A."}, 7)


def test_a_replay_pays_nothing(gate, refund, paid, trail):
    agent = agent_of(gate, [refund], refunds(1, 2))
    agent.invoke(QUESTION, CONFIG)
    before_paying = next(state for state in agent.get_state_history(CONFIG) if "tools" in state.next)
    replayed = agent.invoke(None, {"configurable": before_paying.config["configurable"] | {"actor": "u-7"}})
    assert (json.loads(replayed["messages"][-2].content), paid, len(trail())) == (
        {"output": {"refunded": 2}},
        [1, 2],
        2,
    )


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("at_once", "calls", "turns"), [(1, 2, 2), (3, 6, 2), (50, 36, 1)])
def test_calls_run_in_order_and_wait_for_none_that_cannot_start(
    gate, refund, paid, trail, monkeypatch, at_once, calls, turns, is_async
):
    monkeypatch.setattr("fcaudit.client.langchain._GATHER_S", 3600)
    amounts, config = list(range(calls, 0, -1)), CONFIG | {"max_concurrency": at_once}
    agent = agent_of(gate, [refund], refunds(*amounts))
    asyncio.run(agent.ainvoke(QUESTION, config)) if is_async else agent.invoke(QUESTION, config)
    assert (paid, len({call["turn"] for call in trail()})) == (amounts, turns)


def test_more_calls_than_an_agent_has_threads_run_in_order(gate, refund, paid):
    amounts = list(range(34, 0, -1))
    agent_of(gate, [refund], refunds(*amounts)).invoke(QUESTION, CONFIG)
    assert paid == amounts


@pytest.mark.parametrize("side", ["before", "after"])
def test_the_gate_judges_what_a_person_decided(gate, refund, paid, trail, side):
    agent = agent_of(gate, [refund], refunds(1, 2, 3), **{side: [HumanInTheLoopMiddleware({"refund": True})]})
    assert ("__interrupt__" in agent.invoke(QUESTION, CONFIG), paid) == (True, [])
    edits = [{"type": "edit", "edited_action": {"name": "refund", "args": {"amount": amount}}} for amount in (90, 30)]
    agent.invoke(Command(resume={"decisions": [{"type": "reject"}, *edits]}), CONFIG)
    assert (verdicts({"calls": trail()}), paid) == (["out_of_range", "succeeded"], [30])


def test_a_call_that_waits_for_a_person_does_not_hold_up_the_others(gate, refund, paid):
    large = {"allowed_decisions": ["approve"], "when": lambda request: request.tool_call["args"]["amount"] > 9}
    asking = HumanInTheLoopMiddleware({"refund": large}, interrupt_mode="per_call")
    agent = agent_of(gate, [refund], refunds(30, 1), after=[asking])
    assert ("__interrupt__" in agent.invoke(QUESTION, CONFIG), paid) == (True, [1])
    state = agent.invoke(Command(resume={"type": "approve"}), CONFIG)
    assert (state["messages"][-1].content, paid) == ("Done", [1, 30])


@pytest.mark.parametrize("side", ["before", "after"])
def test_retrying_middleware_cannot_repeat_a_write(gate, paid, trail, side):
    def pay():
        """Pay, and then fail."""
        paid.append(1)
        raise OSError

    agent_of(gate, [pay], [("pay", "{}")], **{side: [ToolRetryMiddleware(initial_delay=0)]}).invoke(QUESTION, CONFIG)
    assert ([call["status"] for call in trail()], paid) == (["unknown"], [1])


def test_a_tool_outside_the_gate_must_be_named(gate, refund, paid, trail):
    for gated in ([], [refund]):
        with pytest.raises(ValueError, match="'refund' would run outside the gate"):
            agent_of(gate, gated, refunds(1), others=[refund]).invoke(QUESTION, CONFIG)
    assert paid == []
    agent_of(gate, [], refunds(1), others=[refund], ungated=["refund"]).invoke(QUESTION, CONFIG)
    assert (paid, trail()) == ([1], [])


def test_gated_tools_refuse_to_run_without_the_middleware(gate, refund, paid):
    for adapter in (GatedTools, GateMiddleware):
        agent = create_agent(Scripted(responses=[refunds(1)]), adapter(gate, [refund], fallback=FALLBACK).tools)
        with pytest.raises(GateError, match="use GateMiddleware"):
            agent.invoke(QUESTION, CONFIG)
    assert paid == []


def test_no_call_runs_or_hangs_without_an_actor_or_a_gate(shop, gate, refund, paid):
    with pytest.raises(ValueError, match="actor"):
        agent_of(gate, [refund], refunds(1, 2)).invoke(QUESTION, {"configurable": {"thread_id": "t-1"}})
    with Gate(shop.url, "not-a-key") as refused:
        middleware = GateMiddleware(refused, [refund], fallback=FALLBACK)
        with pytest.raises(GateError):
            create_agent(Scripted(responses=[refunds(1, 2)]), middleware=[middleware]).invoke(QUESTION, CONFIG)
    assert paid == []


@pytest.mark.parametrize("ask", [BaseChatModel.invoke, lambda model, messages: reduce(add, model.stream(messages))])
def test_a_graph_of_your_own_keeps_the_streamed_text_too(gate, refund, paid, trail, ask):
    gated = GatedTools(gate, [refund], fallback=FALLBACK)
    gate.sync()
    model = Scripted(responses=[[("refund", '{"amount": 12')]])
    builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": [ask(model, state["messages"])]})
    gated.add_to(builder.add_edge(START, "model"), model="model")
    list(builder.compile().stream(QUESTION, CONFIG, stream_mode="messages"))
    assert (verdicts({"calls": trail()}), paid) == (["invalid_json"], [])
