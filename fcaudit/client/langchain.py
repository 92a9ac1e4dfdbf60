"""The gate as middleware for LangChain's `create_agent`."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Mapping
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from fcaudit.client.langchain_messages import is_broken, mended_messages
from fcaudit.client.langchain_tools import StandIn, Toolbox, ToolReply, ToolRequest, Tools, last_proposal, turn_fields
from fcaudit.client.values import GateError, Json, Policy
from fcaudit.client.waiting import run_now

# How long the first call of a response waits for the rest. One may be held back by other middleware, and never come.
_GATHER_S = 0.25
# LangGraph runs a sync agent's calls in a ThreadPoolExecutor, and this is the most that one has by default.
_DEFAULT_THREADS = min(32, (os.cpu_count() or 1) + 4)
# On a tool message, so that it is still known after a checkpoint that the run reached a limit.
_STOPPED = "fcaudit_stopped"


def _shared_future() -> Future[Any]:
    """A future that cannot be cancelled, so that cancelling one waiter does not affect the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass
class _CallGroup:
    """The calls of one response that have come so far, each under its place among those `expected`."""

    key: bytes
    expected: list[Json]
    asked: dict[int, ToolRequest] = field(default_factory=dict)
    full: Future[None] = field(default_factory=_shared_future)
    replies: Future[dict[int, ToolReply]] = field(default_factory=_shared_future)

    def place_for(self, call: Json) -> int:
        """By its id, since other middleware may have edited the rest. Ids may repeat, so an equal call comes first."""
        free = [(place, one) for place, one in enumerate(self.expected) if place not in self.asked]
        fitting = [place for place, one in free if one == call] or [p for p, one in free if one["id"] == call["id"]]
        return fitting[0] if fitting else len(self.expected) + len(self.asked)


class _CallCollector:
    """`create_agent` starts each call of a response as a task of its own. This collects them again, to make one turn.

    The first call to arrive is the leader: it waits for the others, submits the turn and shares the replies. Threads
    and event loops may share one of these.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[bytes, _CallGroup] = {}

    def join(
        self, key: bytes, expected: list[Json], asked: ToolRequest, at_once: int | None
    ) -> tuple[_CallGroup, int, bool]:
        """The call's group, its place there, and whether it came first, and so must lead."""
        with self._lock:
            group = self._open.setdefault(key, _CallGroup(key, expected))
            place = group.place_for(asked.call)
            group.asked[place] = asked
            # If the agent runs only 6 calls `at_once`, the seventh cannot come while these wait for it.
            if len(group.asked) >= len(group.expected) or len(group.asked) == at_once:
                del self._open[key]
                group.full.set_result(None)
            return group, place, len(group.asked) == 1

    def close(self, group: _CallGroup) -> None:
        """A call that comes later starts a new group."""
        with self._lock:
            if self._open.get(group.key) is group:
                del self._open[group.key]

    @contextmanager
    def leading(self, group: _CallGroup) -> Iterator[None]:
        """However the leader ends, the others do not wait for ever."""
        try:
            yield
        except BaseException as error:
            self.close(group)
            if not group.replies.done():
                interrupted = GateError("The turn was interrupted.", "interrupted")
                group.replies.set_exception(error if isinstance(error, Exception) else interrupted)
            raise


class _Entrance(StandIn):
    """Replaces the tool for one call, so that the gate runs after all other middleware, whatever their order."""

    enter: Callable[[ToolRequest], Any]
    enter_async: Callable[[ToolRequest], Awaitable[Any]]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return self.enter(ToolRequest(input, config or {}))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return await self.enter_async(ToolRequest(input, config or {}))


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
        self._fallback, self._collector = fallback, _CallCollector()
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

    def _enter(self, messages: list[Any], asked: ToolRequest) -> Any:
        group, place, leads = self._join(messages, asked, asked.config.get("max_concurrency") or _DEFAULT_THREADS)
        with _asking_once(group, place):
            if leads:
                with self._collector.leading(group):
                    futures.wait([group.full], _GATHER_S)
                    group.replies.set_result(run_now(self._answer_group(messages, asked.config, group)))
            return _output(group.replies.result()[place])

    async def _enter_async(self, messages: list[Any], asked: ToolRequest) -> Any:
        group, place, leads = self._join(messages, asked, asked.config.get("max_concurrency"))
        with _asking_once(group, place):
            if leads:
                with self._collector.leading(group):
                    await asyncio.wait([asyncio.wrap_future(group.full)], timeout=_GATHER_S)
                    group.replies.set_result(
                        await self._off_the_loop(partial(self._answer_group, messages, asked.config, group))
                    )
            return _output((await asyncio.wrap_future(group.replies))[place])

    def _join(self, messages: list[Any], asked: ToolRequest, at_once: int | None) -> tuple[_CallGroup, int, bool]:
        message = last_proposal(messages)
        expected = [call for call in _unanswered(messages, message.tool_calls) if call["name"] not in self._ungated]
        key = encode([message.id, turn_fields(messages, asked.config)])
        return self._collector.join(key, expected, asked, at_once)

    async def _answer_group(
        self, messages: list[Any], config: RunnableConfig, group: _CallGroup
    ) -> dict[int, ToolReply]:
        self._collector.close(group)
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
        replies = await self._answer(
            messages, config, [ToolRequest(call, config) for call in calls], cut_off=not hopeless
        )
        return {"messages": [reply.message for reply in replies]} | ({} if message.tool_calls else {"jump_to": "model"})

    async def _answer(
        self, messages: list[Any], config: RunnableConfig, asked: list[ToolRequest], cut_off: bool = False
    ) -> list[ToolReply]:
        turn, replies = await self._toolbox.answer(messages, config, asked, cut_off=cut_off)
        for reply in replies if turn.next == "stop" else ():
            reply.message.response_metadata[_STOPPED] = True
        return replies

    async def _off_the_loop(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """A sync gate blocks, so in an async agent it gets a thread."""
        return await (work() if self._toolbox.is_async else asyncio.to_thread(lambda: run_now(work())))


@contextmanager
def _asking_once(group: _CallGroup, place: int) -> Iterator[None]:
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


def _output(reply: ToolReply) -> Any:
    """What a tool gives to `ToolNode`."""
    return reply.commands[0] if len(reply.commands) == 1 else reply.commands or reply.message
