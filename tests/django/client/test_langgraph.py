"""The LangGraph adapter on the real framework, with a scripted model behind the OpenAI SDK."""

import asyncio
import json
from typing import Annotated

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command
from openai import OpenAI
from pydantic import Field

from fcaudit.client import AsyncGate, GateError, Refusal
from fcaudit.client.langgraph import GatedTools
from tests.support.api import verdicts
from tests.support.models import ANSWER

CONFIG = {"configurable": {"actor": "u-7", "thread_id": "t-1"}}
QUESTION = {"messages": [("user", "Refund TKT-A.")]}


class State(MessagesState):
    note: str


def asks_the_server(state):
    with OpenAI() as client:
        response = client.chat.completions.create(model="m", messages=convert_to_openai_messages(state["messages"]))
    return {"messages": convert_to_messages([response.choices[0].message.model_dump(exclude_unset=True)])}


def says(message):
    return lambda state: {"messages": [message if len(state["messages"]) == 1 else AIMessage(ANSWER)]}


def calling(*names, **fields):
    return AIMessage("", tool_calls=[{"id": name, "name": name, "args": {}} for name in names], **fields)


def graph_of(gate, tools, ask=asks_the_server, **options):
    builder = StateGraph(State).add_node("model", ask).add_edge(START, "model")
    GatedTools(gate, tools, fallback="A colleague will take over.", **options).add_to(builder, model="model")
    return builder.compile(checkpointer=InMemorySaver())


@pytest.fixture
def paid(model):
    model("openai-chat")
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(ticket_id: str, amount: Annotated[int, Field(le=40)]) -> dict:
        """Refund part of a ticket."""
        paid.append(amount)
        return {"refunded": amount}

    return refund


def test_the_model_repairs_its_call_and_a_replay_pays_nothing(gate, refund, paid, trail):
    graph = graph_of(gate, [refund])
    gate.sync()
    messages = graph.invoke(QUESTION, CONFIG)["messages"]

    assert (messages[-1].content, paid) == (ANSWER, [40])
    assert [message.status for message in messages if isinstance(message, ToolMessage)] == ["error", "success"]
    assert {(call["actor"], call["conversation"], call["run"]) for call in trail()} == {("u-7", "t-1", messages[0].id)}

    before_paying = next(state for state in graph.get_state_history(CONFIG) if state.next == ("tools",))
    replayed = graph.invoke(None, {"configurable": before_paying.config["configurable"] | {"actor": "u-7"}})
    assert (json.loads(replayed["messages"][-2].content), paid) == ({"output": {"refunded": 40}}, [40])
    assert verdicts({"calls": trail()}) == ["out_of_range", "succeeded"]


def test_async_tools_run_in_an_async_graph(paid, trail):
    async def refund(ticket_id: str, amount: Annotated[int, Field(le=40)]) -> dict:
        """Refund part of a ticket."""
        paid.append(amount)
        return {"refunded": amount}

    async def main():
        async with AsyncGate() as gate:
            graph = graph_of(gate, [refund])
            await gate.sync()
            return await graph.ainvoke(QUESTION, CONFIG)

    assert (asyncio.run(main())["messages"][-1].content, paid) == (ANSWER, [40])


def test_a_limit_ends_the_graph_in_the_fallback(gate, model, refund):
    model("openai-chat", lambda request: [("drop_tables", {})])
    graph = graph_of(gate, [refund])
    assert graph.invoke(QUESTION, CONFIG)["messages"][-1].content == "A colleague will take over."
    with pytest.raises(ValueError, match="actor"):
        graph.invoke(QUESTION, {"configurable": {"thread_id": "t-2"}})


def test_errors_are_never_taken_for_results(gate, paid, trail):
    def raising(name, error, handled=False):
        def function():
            raise error

        return tool(name, description=name)(function).model_copy(update={"handle_tool_error": handled})

    tools = [raising("no", Refusal("No.")), raising("broke", OSError()), raising("soft", ToolException("Oops"), True)]
    graph = graph_of(gate, tools, says(calling("no", "broke", "soft")))
    gate.sync()
    graph.invoke(QUESTION, CONFIG)
    assert [call["status"] for call in trail()] == ["refused", "unknown", "unknown"]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (calling("refund", response_metadata={"stop_reason": "max_tokens"}), "truncated"),
        (calling("refund", response_metadata={"finish_reason": "eos", "native_finish_reason": "length"}), "truncated"),
        (AIMessage("", invalid_tool_calls=[{"id": "1", "name": "refund", "args": '{"amount": 4'}]), "invalid_json"),
    ],
)
def test_a_broken_response_is_recorded_and_answered(gate, refund, trail, message, reason):
    graph = graph_of(gate, [refund], says(message))
    gate.sync()
    assert json.loads(graph.invoke(QUESTION, CONFIG)["messages"][2].content)["error"]["code"] == reason
    assert verdicts({"calls": trail()}) == [reason]


CUT = '{"ticket_id": "TKT-A", "amount": 12'
COMPLETED = {"ticket_id": "TKT-A", "amount": 12}


def left_in(place, text, call_id="1", arguments=COMPLETED):
    """A message with a call's text where one of LangChain's integrations leaves it."""
    function = {"name": "refund", "arguments": text}
    fields = {
        "openai": {"additional_kwargs": {"tool_calls": [{"id": call_id, "function": function}]}},
        "legacy": {"additional_kwargs": {"function_call": function}},
        "responses": {"content": [{"type": "function_call", "id": "fc_1", "call_id": call_id, **function}]},
        "anthropic": {"content": [{"type": "tool_use", "id": call_id, "input": {}, "partial_json": text}]},
        "bedrock": {"content": [{"type": "tool_use", "id": call_id, "input": text}]},
        "standard": {"content": [{"type": "tool_call_chunk", "id": call_id, "args": text}]},
    }[place]
    return AIMessage(**{"content": ""} | fields, tool_calls=[{"id": call_id, "name": "refund", "args": arguments}])


def answer(gate, tools, message):
    graph = graph_of(gate, tools, says(message))
    gate.sync()
    told = json.loads(graph.invoke(QUESTION, CONFIG)["messages"][2].content)
    return told["error"]["code"] if "error" in told else "succeeded"


@pytest.mark.parametrize("place", ["openai", "legacy", "responses", "anthropic", "bedrock", "standard"])
def test_cut_off_arguments_are_not_completed(gate, refund, paid, place):
    assert [answer(gate, [refund], left_in(place, CUT, call_id)) for call_id in ("1", None)] == ["invalid_json"] * 2
    assert (answer(gate, [refund], left_in(place, CUT + "}")), paid) == ("succeeded", [12])


def test_cut_off_chunks_are_not_completed(gate, refund, paid):
    message = AIMessageChunk("", tool_call_chunks=[{"id": "1", "name": "refund", "args": CUT, "index": 0}])
    node = GatedTools(gate, [refund], fallback="").node
    gate.sync()
    [reply] = node.invoke({"messages": [message]}, CONFIG)["messages"]
    assert (json.loads(reply.content)["error"]["code"], paid) == ("invalid_json", [])


def test_a_repeated_key_is_seen_in_the_text(gate, refund, paid):
    assert (answer(gate, [refund], left_in("openai", CUT + '5, "amount": 12}')), paid) == ("invalid_json", [])


def test_an_edit_replaces_whole_text_but_cannot_mend_cut_off_text(gate, refund, paid):
    edited = [left_in("openai", text, arguments=COMPLETED | {"amount": 5}) for text in (CUT, CUT + "}")]
    assert ([answer(gate, [refund], message) for message in edited], paid) == (["invalid_json", "succeeded"], [5])


def test_the_tools_for_binding_look_the_same_and_refuse_to_run(gate, refund, paid):
    [bound] = GatedTools(gate, [refund], fallback="").tools
    assert convert_to_openai_tool(bound) == convert_to_openai_tool(refund)
    builder = StateGraph(State).add_sequence([("model", says(left_in("openai", CUT + "}"))), ("t", ToolNode([bound]))])
    graph = builder.add_edge(START, "model").compile()
    for run in (lambda: graph.invoke(QUESTION), lambda: asyncio.run(graph.ainvoke(QUESTION)), lambda: bound.run({})):
        with pytest.raises(GateError, match="outside the gate"):
            run()
    assert paid == []


def test_injected_state_commands_and_redaction_work(gate, paid):
    @tool
    def remember(state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Keep the question."""
        reply = ToolMessage('{"email": "ann@example.com"}', tool_call_id=call_id)
        return Command(update={"note": state["messages"][0].content, "messages": [reply]})

    policy = {"remember": {"redact": ["$.result.email"]}}
    graph = graph_of(gate, [remember], says(calling("remember", "nothing")), policy=policy)
    gate.sync()
    state = graph.invoke(QUESTION, CONFIG)
    replies = state["messages"][2:-1]
    assert (state["note"], [reply.status for reply in replies]) == ("Refund TKT-A.", ["success", "error"])
    assert "email" in replies[0].content
    assert "ann@" not in replies[0].content
