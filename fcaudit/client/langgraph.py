"""The gate as a LangGraph node, in the place of `ToolNode`."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import END, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from fcaudit.client.encoding import encode
from fcaudit.client.functions import HandOut
from fcaudit.client.gates import AsyncGate, Gate
from fcaudit.client.values import Json, Policy, Turn
from fcaudit.client.waiting import run_now

# Where LangChain's chat models put the finish reason, and the ones that mean a whole response.
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_WHOLE = ("stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "completed")


class GatedTools:
    """Declares `tools` on `gate`. The graph's `configurable` must hold `actor`, and may hold `roles`."""

    def __init__(
        self,
        gate: Gate | AsyncGate,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        fallback: str,
        policy: Mapping[str, Policy] | None = None,
    ) -> None:
        self._core, self._fallback, self._is_async = gate.core, fallback, isinstance(gate, AsyncGate)
        self._runner = ToolNode(tools, handle_tool_errors=False)
        self.tools = list(self._runner.tools_by_name.values())
        self._core.declare([convert_to_openai_tool(tool)["function"] for tool in self.tools], policy)
        self.node: RunnableLambda[Any, Any] = RunnableLambda(
            self._run if self._is_async else self._run_now, name="tools"
        )

    def add_to(self, graph: StateGraph[Any, Any, Any, Any], model: str, name: str = "tools") -> None:
        """Add the node, with its edges from and to the node named `model`. An answer or a limit ends the graph."""
        graph.add_node(name, self.node)
        graph.add_conditional_edges(model, lambda state: name if _calls(_messages(state)[-1]) else END, [name, END])
        graph.add_conditional_edges(
            name, lambda state: END if isinstance(_messages(state)[-1], AIMessage) else model, [model, END]
        )

    def _run_now(self, state: Any, config: RunnableConfig) -> Any:
        return run_now(self._run(state, config))

    async def _run(self, state: Any, config: RunnableConfig) -> Any:
        messages = _messages(state)
        message = next(one for one in reversed(messages) if isinstance(one, AIMessage))
        calls, outputs = _calls(message), dict[int, Any]()

        def prepare(call: HandOut) -> Callable[[], Any]:
            given = {"type": "tool_call", "id": calls[call.position]["id"], "name": call.tool, "args": call.arguments}
            invoke = self._invoke_async if self._is_async else self._invoke
            return partial(invoke, given, config, partial(outputs.__setitem__, call.position))

        proposal = _proposal(message)
        fields = _fields(messages, config) | {"allowed_tools": [tool.name for tool in self.tools]}
        # A node that is retried or replayed from a checkpoint joins the turn that it made before.
        key = message.id and hashlib.sha256(encode([message.id, len(messages), proposal, fields])).hexdigest()
        turn = await self._core.execute(proposal, fields, key=key, prepare=prepare)
        return self._update(turn, calls, outputs)

    def _invoke(self, call: Json, config: RunnableConfig, keep: Callable[[Any], None]) -> Any:
        return _result(call, self._runner.invoke([call], config), keep)

    async def _invoke_async(self, call: Json, config: RunnableConfig, keep: Callable[[Any], None]) -> Any:
        return _result(call, await self._runner.ainvoke([call], config), keep)

    def _update(self, turn: Turn, calls: list[Json], outputs: dict[int, Any]) -> Any:
        """The model reads what the gate says, in the tool's own message if there is one."""
        commands: list[Command[Any]] = []
        messages: list[Any] = []
        for position, (call, ended, told) in enumerate(zip(calls, turn.calls, turn.append, strict=True)):
            reply, own_commands = outputs.get(position, (None, [])) if ended.status == "succeeded" else (None, [])
            reply = reply or ToolMessage("", tool_call_id=call["id"] or "", name=call["name"])
            reply.content = told["content"]
            reply.status = "error" if "error" in json.loads(told["content"]) else "success"
            commands += own_commands
            messages += [] if own_commands else [reply]
        if turn.next == "stop":
            messages.append(AIMessage(self._fallback))
        return [*commands, Command(update={"messages": messages})] if commands else {"messages": messages}


def _messages(state: Any) -> list[Any]:
    return state["messages"] if isinstance(state, dict) else state.messages


def _calls(message: Any) -> list[Json]:
    """Those whose arguments did not parse are recorded and answered too."""
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def _proposal(message: AIMessage) -> Json:
    """As a chat completion, which can say that it was cut off. LangChain completes cut-off JSON when it streams."""
    about = message.response_metadata
    reason = next((str(about[key]) for key in _FINISH_KEYS if about.get(key)), "stop")
    calls = [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["args"]}}
        for call in _calls(message)
    ]
    choice = {"finish_reason": "stop" if reason.lower() in _WHOLE else reason, "message": {"tool_calls": calls}}
    return {"model": about.get("model_name") or about.get("model"), "choices": [choice]}


def _fields(messages: list[Any], config: RunnableConfig) -> Json:
    given = config.get("configurable", {})
    if "actor" not in given:
        raise ValueError('Name the user: config={"configurable": {"actor": "u-7"}}, or None if they are not known yet.')
    run = next((one.id for one in reversed(messages) if isinstance(one, HumanMessage)), None) or messages[0].id
    conversation = str(given["thread_id"]) if run and "thread_id" in given else None
    names = {"run": run, "conversation": conversation}
    return {"dialect": "openai-chat", "actor": given["actor"], "roles": given.get("roles"), **names}


def _result(call: Json, output: Any, keep: Callable[[Any], None]) -> Any:
    """What the tool answered, given what `ToolNode` made of it."""
    parts = output if isinstance(output, list) else [output]
    commands = [part for part in parts if isinstance(part, Command)]
    updates = [part.update if isinstance(part, Command) else part for part in parts]
    messages = [one for update in updates if isinstance(update, dict) for one in update.get("messages", ())]
    reply = next((one for one in messages if getattr(one, "tool_call_id", None) == call["id"]), None)
    if reply and reply.status == "error":
        raise RuntimeError(f"The tool reported an error: {reply.content}")
    keep((reply, [part if isinstance(part, Command) else Command(update=part) for part in parts] if commands else []))
    return reply.content if reply else None
