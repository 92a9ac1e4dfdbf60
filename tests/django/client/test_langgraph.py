"""The LangGraph adapter on the real framework, with a scripted model behind the OpenAI SDK."""

import asyncio
import json
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages, convert_to_openai_messages
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command
from openai import OpenAI
from pydantic import Field

from fcaudit.client import AsyncGate, Refusal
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
        (AIMessage("", invalid_tool_calls=[{"id": "1", "name": "refund", "args": '{"amount": 4'}]), "invalid_json"),
    ],
)
def test_a_broken_response_is_recorded_and_answered(gate, refund, trail, message, reason):
    graph = graph_of(gate, [refund], says(message))
    gate.sync()
    assert json.loads(graph.invoke(QUESTION, CONFIG)["messages"][2].content)["error"]["code"] == reason
    assert verdicts({"calls": trail()}) == [reason]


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
