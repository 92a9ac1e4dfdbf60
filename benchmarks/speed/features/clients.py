"""The Python client and its adapters. An adapter's direct work is the same agent's, with no gate."""

from collections.abc import Callable, Iterator
from functools import partial

import agents
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langsmith import tracing_context
from openai import AsyncOpenAI

from benchmarks.speed.features.rows import Case, Row, counted, equals
from benchmarks.speed.features.site import Site, new_id
from fcaudit.client import AsyncGate, Gate, langgraph, openai_agents
from fcaudit.client.langchain import GateMiddleware
from tests.support.proposals import proposal
from tests.support.provider import Call, Reply

_CALLS = (1, 20)
_QUESTION = "Please pay my invoices."
_POLICY = {"pay": {"effect": "write"}}


def pay(invoice: int) -> dict:
    """Pay an invoice."""
    return {"receipt": invoice}


def _gate(site: Site) -> Gate:
    return site.stack.enter_context(Gate(site.app.url, site.deployment.new_app().key))


def _async_gate(site: Site) -> AsyncGate:
    return site.enter_async(AsyncGate(site.app.url, site.deployment.new_app().key))


def client(site: Site) -> Iterator[Row]:
    gate, async_gate = _gate(site), _async_gate(site)
    for each in (gate, async_gate):
        each.tool(effect="write")(pay)
    gate.sync()
    site.portal.call(async_gate.sync)

    def paid(execute: Callable, count: int) -> Case:
        invoices = [{"invoice": number} for number in range(count)]
        response = proposal("openai-chat", [("pay", invoice) for invoice in invoices])
        receipts = [pay(**invoice) for invoice in invoices]
        work = partial(execute, response)
        return Case(counted(count, "call"), work, lambda turn: [call.result for call in turn.calls] == receipts)

    for interface, execute in (
        ("Gate", partial(gate.execute, actor="u-7")),
        ("AsyncGate", partial(site.portal.call, partial(async_gate.execute, actor="u-7"))),
    ):
        yield Row("Run the app's functions", interface, *(paid(execute, count) for count in _CALLS))


def _paying(count: int, received) -> Reply:
    """The model proposes the payments, and then says how many receipts it was given."""
    if received.answers:
        return Reply(str(sum("receipt" in answer.text for answer in received.answers)))
    return Reply(*(Call("pay", {"invoice": number}) for number in range(count)))


def _invoke(graph) -> str:
    config = {"configurable": {"actor": "u-7", "thread_id": new_id()}}
    with tracing_context(enabled=False):
        return graph.invoke({"messages": [("user", _QUESTION)]}, config)["messages"][-1].text


def _langchain(site: Site, url: str) -> tuple:
    gate, model = _gate(site), ChatOpenAI(model="m", base_url=url, api_key="none")
    gated = create_agent(model, middleware=[GateMiddleware(gate, [tool(pay)], fallback="Stopped.", policy=_POLICY)])
    gate.sync()
    return partial(_invoke, gated), partial(_invoke, create_agent(model, tools=[tool(pay)]))


def _langgraph(site: Site, url: str) -> tuple:
    gate, model = _gate(site), ChatOpenAI(model="m", base_url=url, api_key="none").bind_tools([tool(pay)])
    gated, direct = StateGraph(MessagesState), StateGraph(MessagesState)
    for graph in (gated, direct):
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_edge(START, "model")
    langgraph.GatedTools(gate, [tool(pay)], fallback="Stopped.", policy=_POLICY).add_to(gated, model="model")
    gate.sync()
    direct.add_node("tools", ToolNode([tool(pay)]))
    direct.add_conditional_edges("model", tools_condition)
    direct.add_edge("tools", "model")
    return partial(_invoke, gated.compile()), partial(_invoke, direct.compile())


def _openai_agents(site: Site, url: str) -> tuple:
    agents.set_tracing_disabled(True)
    gate, tools = _async_gate(site), [agents.function_tool(pay)]
    model = agents.OpenAIChatCompletionsModel("m", site.enter_async(AsyncOpenAI(base_url=url, api_key="none")))
    gated = openai_agents.GatedTools(gate, tools, policy=_POLICY)
    site.portal.call(gate.sync)

    async def run(its_tools: list, config: agents.RunConfig | None = None) -> str:
        agent = agents.Agent(name="Payer", model=model, tools=its_tools)
        return (await agents.Runner.run(agent, _QUESTION, run_config=config)).final_output

    async def run_gated() -> str:
        with gated.run(actor="u-7") as config:
            return await run(gated.tools, config)

    return partial(site.portal.call, run_gated), partial(site.portal.call, run, tools)


def adapters(site: Site) -> Iterator[Row]:
    def run(build: Callable, count: int) -> Case:
        work, direct = build(site, site.model(partial(_paying, count)).url)
        return Case(counted(count, "call"), work, equals(str(count)), direct)

    for name, build in (("LangChain", _langchain), ("LangGraph", _langgraph), ("OpenAI Agents", _openai_agents)):
        yield Row("Run an agent", name, *(run(build, count) for count in _CALLS))
