"""The model gets to repair its calls, though its provider refuses to read them back as they were written."""

import asyncio
import json
from typing import Annotated

import httpx
import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig, Runner, function_tool
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from openai import AsyncOpenAI, BadRequestError, OpenAI
from pydantic import Field

from fcaudit.client import AsyncGate, langgraph, mend_history, openai_agents
from fcaudit.client.langchain import GateMiddleware
from tests.support.provider import Call, Reasoning, Reply
from tests.support.provider.sloppy import REPAIRED, sloppy

QUESTION = {"role": "user", "content": "Refund TKT-A."}
CONFIG = {"configurable": {"actor": "u-7"}}
# The path of each protocol, and the key of its history.
ROUTES = {
    "openai-chat": ("/chat/completions", "messages"),
    "openai-responses": ("/responses", "input"),
    "anthropic": ("/messages", "messages"),
    "gemini": ("/models/m:generateContent", "contents"),
}


@pytest.fixture
def paid(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    return []


@pytest.fixture
def refund(paid):
    def refund(ticket_id: str, amount: Annotated[int, Field(le=40)]) -> str:
        """Refund part of a ticket."""
        paid.append(amount)
        return "Refunded."

    return refund


def repairs(provider, first, repaired_id="same"):
    return provider.model(first, Reply(Call("refund", REPAIRED, id=repaired_id)), Reply("Done."))


@pytest.mark.parametrize("dialect", ROUTES)
def test_the_loop_reaches_the_repair(either_gate, provider, refund, paid, trail, dialect):
    model = repairs(provider, sloppy(dialect), "same" if dialect.startswith("openai") else None)
    path, key = ROUTES[dialect]
    either_gate.tool(refund)

    def ask(messages, tools):
        return httpx.post(model.url + path, json={"model": "m", key: messages}, verify=False).json()

    messages = [{"role": "user", "parts": [{"text": "Refund TKT-A."}]} if dialect == "gemini" else QUESTION]
    answer = either_gate.loop(ask, messages, dialect=dialect, actor="u-7", fallback="Sorry.")
    assert (answer.text, paid, model.refusals) == ("Done.", [5], [])
    told = model.received[-1].answers
    assert [call.reason in one.text for call, one in zip(answer.turns[0].calls, told, strict=False)] == [True] * 4
    assert "Refunded." in told[4].text
    assert "functions.refund<|channel|>" in json.dumps(trail())


def test_a_loop_of_your_own_can_mend_its_history(gate, provider, refund):
    gate.tool(refund)
    gate.sync()
    with OpenAI(base_url=provider.model(sloppy("openai-chat"), Reply("Done.")).url, api_key="any") as client:
        response = client.chat.completions.create(model="m", messages=[QUESTION])
        messages = [QUESTION, response.choices[0].message, *gate.execute(response, actor="u-7").append]
        with pytest.raises(BadRequestError):
            client.chat.completions.create(model="m", messages=messages)
        response = client.chat.completions.create(model="m", messages=mend_history(messages, "openai-chat"))
    assert response.choices[0].message.content == "Done."


def with_middleware(gate, llm, refund):
    return create_agent(llm, middleware=[GateMiddleware(gate, [refund], fallback="Sorry.")])


def with_node(gate, llm, refund):
    builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": [llm.invoke(state["messages"])]})
    langgraph.GatedTools(gate, [refund], fallback="Sorry.").add_to(builder.add_edge(START, "model"), model="model")
    return builder.compile()


@pytest.mark.parametrize("build", [with_middleware, with_node])
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
def test_langchain_reaches_the_repair(gate, provider, refund, paid, build, responses, streaming):
    calls = [Call("refund", '{"amount": 4', id="same"), Call("re fund", id=""), Call("other", id="x" * 70)]
    model = repairs(provider, Reply(Reasoning("Hm."), *calls))
    llm = ChatOpenAI(model="m", base_url=model.url, api_key="any", use_responses_api=responses, streaming=streaming)
    agent = build(gate, llm, refund)
    gate.sync()
    state = agent.invoke({"messages": [QUESTION]}, CONFIG)
    assert (state["messages"][-1].text, paid, model.refusals) == ("Done.", [5], [])
    assert {one.name: "invalid_json" in one.text for one in model.received[1].answers} == {
        "refund": True,
        "re_fund": False,
        "other": False,
    }


@pytest.mark.parametrize("speaks", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
def test_the_agents_sdk_reaches_the_repair(shop, provider, refund, paid, speaks):
    model = repairs(provider, Reply(Call("refund", '{"amount": 4', id="x" * 70), Call("re fund")))

    async def main():
        async with AsyncGate(shop.url, shop.key) as gate, AsyncOpenAI(base_url=model.url, api_key="any") as client:
            gated = openai_agents.GatedTools(gate, [function_tool(refund)])
            await gate.sync()
            agent = Agent(name="Support", model=speaks("m", client), tools=gated.tools)
            with gated.run(RunConfig(tracing_disabled=True), actor="u-7") as config:
                return await Runner.run(agent, "Refund TKT-A.", run_config=config)

    assert (asyncio.run(main()).final_output, paid, model.refusals) == ("Done.", [5], [])
