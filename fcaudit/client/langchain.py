"""The gate as middleware for LangChain's `create_agent`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest, hook_config
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt

from fcaudit.client.encoding import encode
from fcaudit.client.gates import AsyncGate, Gate
from fcaudit.client.langchain_calls import is_broken
from fcaudit.client.langchain_gathering import Gathering, Group
from fcaudit.client.langchain_history import mended_messages
from fcaudit.client.langchain_tools import Asked, Reply, StandIn, Toolbox, Tools, last_proposal, turn_fields
from fcaudit.client.values import Json, Policy
from fcaudit.client.waiting import run_now

# Spent only when a call does not come: other middleware holds it back, or it waits for a thread.
_GATHER_S = 0.25
# On a tool message, so that it is still known after a checkpoint that the run reached a limit.
_STOPPED = "fcaudit_stopped"


class _Entrance(StandIn):
    """Takes the tool's place for one call. So the gate comes after all other middleware, in whatever order it is."""

    enter: Callable[[Asked], Any]
    enter_async: Callable[[Asked], Awaitable[Any]]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return self.enter(Asked(input, config or {}))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return await self.enter_async(Asked(input, config or {}))


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Declares `tools` on `gate`, and gives them to the agent. Any other tool that it has must be named in `ungated`.

    The agent's `configurable` must hold `actor`, and may hold `roles` and `fcaudit_context`. With `send_said`, rules
    take the state's human messages for the user's own words.
    """

    def __init__(
        self,
        gate: Gate | AsyncGate,
        tools: Tools,
        *,
        fallback: str,
        policy: Mapping[str, Policy] | None = None,
        ungated: Collection[str] = (),
        send_said: bool = False,
        timeout: float | None = None,
    ) -> None:
        self._toolbox = Toolbox(gate, tools, policy, send_said, timeout)
        self._fallback, self._gathering = fallback, Gathering()
        self.tools = self._toolbox.stand_ins
        self._ungated = frozenset(ungated)
        if both := sorted(self._ungated.intersection(self._toolbox.names)):
            raise ValueError(f"The tool {both[0]!r} is given to the gate, and also named in `ungated`.")

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> Json | None:
        replies = takewhile(lambda message: isinstance(message, ToolMessage), reversed(state["messages"]))
        if any(reply.response_metadata.get(_STOPPED) for reply in replies):
            return {"messages": [AIMessage(self._fallback)], "jump_to": "end"}
        return None

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return handler(self._with_mended_history(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await handler(self._with_mended_history(request))

    def _with_mended_history(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        return request.override(messages=mended_messages(request.messages, self._toolbox.names | self._ungated))

    @hook_config(can_jump_to=["model"])
    def after_model(self, state: Any, runtime: Any) -> Json | None:
        if self._toolbox.is_async:
            raise TypeError("With an AsyncGate, run the agent with `ainvoke` or `astream`.")
        return run_now(self._answer_unparsed(state["messages"], get_config()))

    @hook_config(can_jump_to=["model"])
    async def aafter_model(self, state: Any, runtime: Any) -> Json | None:
        return await self._off_the_loop(partial(self._answer_unparsed, state["messages"], get_config()))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return handler(self._through_the_gate(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await handler(self._through_the_gate(request))

    def _through_the_gate(self, request: ToolCallRequest) -> ToolCallRequest:
        for tool in filter(None, [request.tool, *request.runtime.tools]):
            if not isinstance(tool, StandIn) and tool.name not in self._ungated:
                raise ValueError(
                    f"The agent's tool {tool.name!r} would run outside the gate. "
                    "Give it only to GateMiddleware, or name it in `ungated`."
                )
        name, messages = request.tool_call["name"], request.state["messages"]
        if name in self._ungated:
            return request
        # Other middleware may read the tool's schema, as one that lets a person edit the call does.
        entrance = _Entrance(
            **(dict(request.tool) if request.tool else {"name": name, "description": ""}),
            enter=partial(self._enter, messages),
            enter_async=partial(self._enter_async, messages),
        )
        return request.override(tool=entrance)

    def _enter(self, messages: list[Any], asked: Asked) -> Any:
        group, place, leads = self._join(messages, asked)
        with _asking_once(group, place):
            if leads:
                with self._gathering.leading(group):
                    futures.wait([group.full], _GATHER_S)
                    group.replies.set_result(run_now(self._answer_group(messages, asked.config, group)))
            return _output(group.replies.result()[place])

    async def _enter_async(self, messages: list[Any], asked: Asked) -> Any:
        group, place, leads = self._join(messages, asked)
        with _asking_once(group, place):
            if leads:
                with self._gathering.leading(group):
                    await asyncio.wait([asyncio.wrap_future(group.full)], timeout=_GATHER_S)
                    group.replies.set_result(
                        await self._off_the_loop(partial(self._answer_group, messages, asked.config, group))
                    )
            return _output((await asyncio.wrap_future(group.replies))[place])

    def _join(self, messages: list[Any], asked: Asked) -> tuple[Group, int, bool]:
        message = last_proposal(messages)
        expected = [call for call in _unanswered(messages, message.tool_calls) if call["name"] not in self._ungated]
        return self._gathering.join(encode([message.id, turn_fields(messages, asked.config)]), expected, asked)

    async def _answer_group(self, messages: list[Any], config: RunnableConfig, group: Group) -> dict[int, Reply]:
        self._gathering.close(group)
        places = sorted(group.asked)
        replies = await self._answer(messages, config, [group.asked[place] for place in places])
        return dict(zip(places, replies, strict=True))

    async def _answer_unparsed(self, messages: list[Any], config: RunnableConfig) -> Json | None:
        """The agent passes over a call whose arguments LangChain could not parse, so it is recorded here."""
        message = last_proposal(messages)
        calls = [
            call for call in _unanswered(messages, message.invalid_tool_calls) if call["name"] not in self._ungated
        ]
        if not calls:
            return None
        # Other middleware never sees these calls, so one that a fixup might save must not run either.
        hopeless = all((text := call["args"] or "").lstrip().startswith("{") and is_broken(text) for call in calls)
        replies = await self._answer(messages, config, [Asked(call, config) for call in calls], cut_off=not hopeless)
        return {"messages": [reply.message for reply in replies]} | ({} if message.tool_calls else {"jump_to": "model"})

    async def _answer(
        self, messages: list[Any], config: RunnableConfig, asked: list[Asked], cut_off: bool = False
    ) -> list[Reply]:
        turn, replies = await self._toolbox.answer(messages, config, asked, cut_off=cut_off)
        for reply in replies if turn.next == "stop" else ():
            reply.message.response_metadata[_STOPPED] = True
        return replies

    async def _off_the_loop(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """A sync gate blocks, so in an async agent it gets a thread."""
        return await (work() if self._toolbox.is_async else asyncio.to_thread(lambda: run_now(work())))


@contextmanager
def _asking_once(group: Group, place: int) -> Iterator[None]:
    """The group's first call carries the questions. The others stop without any, so that all resume together."""
    try:
        yield
    except GraphInterrupt:
        if place == min(group.asked):
            raise
        raise GraphInterrupt from None


def _unanswered(messages: list[Any], calls: list[Any]) -> list[Json]:
    since = takewhile(lambda message: not isinstance(message, AIMessage), reversed(messages))
    answered = {message.tool_call_id for message in since if isinstance(message, ToolMessage)}
    return [call for call in calls if call["id"] not in answered]


def _output(reply: Reply) -> Any:
    """What a tool gives to `ToolNode`."""
    return reply.commands[0] if len(reply.commands) == 1 else reply.commands or reply.message
