"""`Gate` and `AsyncGate`, the two clients. Both run the coroutines of `Core`, and differ only in how they wait."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, Self, TypeVar, Unpack, overload

import httpx2

from fcaudit.client import following, loop
from fcaudit.client.connection import GateConnection
from fcaudit.client.core import Core, Functions
from fcaudit.client.loop import Ask, Fallback
from fcaudit.client.values import Answer, HeldCall, OnQuestion, Policy, Question, Synced, Turn, TurnOptions
from fcaudit.client.waiting import AsyncIo, BlockingIo, run_now

Function = TypeVar("Function", bound=Callable[..., Any])

# Every turn that waits holds a connection, and an outcome must not queue behind them.
_LIMITS = httpx2.Limits(max_connections=None)


class ExecuteOptions(TurnOptions, total=False):
    dialect: str
    mode: Literal["execute", "check"]


class _Declaring:
    core: Core

    @overload
    def tool(self, function: Function, /, *, name: str | None = None, **policy: Unpack[Policy]) -> Function: ...

    @overload
    def tool(self, /, *, name: str | None = None, **policy: Unpack[Policy]) -> Callable[[Function], Function]: ...

    def tool(self, function: Any = None, /, *, name: str | None = None, **policy: Unpack[Policy]) -> Any:
        """Declare a tool from a function's type hints and docstring. The function itself is left as it is."""
        # Not at the top: it loads pydantic, which an app that declares its tools in another way does not need.
        from fcaudit.client.typed_functions import TypedFunction

        def register(function: Function) -> Function:
            typed, tool_name = TypedFunction(function), name or function.__name__
            if tool_name in self.core.functions:
                raise ValueError(f"Two tools are named {tool_name!r}.")
            self.core.declare([{"name": tool_name, **typed.declaration()}], {tool_name: policy})
            self.core.functions[tool_name] = typed.prepare
            return function

        return register if function is None else register(function)

    def adopt(self, declarations: Any, functions: Functions, policy: Mapping[str, Policy] | None = None) -> Self:
        """Take over tools that are already declared in a provider's format, with the functions that run them."""
        self.core.adopt(declarations, functions, policy)
        return self


class Gate(_Declaring):
    """`url` and `key` default to FCAUDIT_URL and FCAUDIT_KEY. Threads may share one Gate.

    A request that fails is repeated for up to `retry_s`. `timeout` bounds each method that is not given one of its own,
    retries included. With `threads=False`, functions run one at a time on the caller's thread.

    With `fail_open`, reads and observed tools (or those of them that it names) run unchecked and unrecorded while the
    gate is unreachable. Not even ownership is checked then.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry_s: float = 60,
        timeout: float | None = None,
        fail_open: bool | Collection[str] = False,
        threads: bool = True,
        http: httpx2.Client | None = None,
    ) -> None:
        if http and not isinstance(http, httpx2.Client):
            raise TypeError("`http` must be an httpx2.Client.")
        self._http, self._owns_http = http or httpx2.Client(limits=_LIMITS), http is None
        self.core = Core(GateConnection(BlockingIo(self._http, threads), url, key, retry_s), timeout, fail_open)

    def sync(self, *, overwrite: bool = False) -> Synced:
        """Register the declared tools, all or none. What was set elsewhere stays, unless `overwrite`."""
        return run_now(self.core.sync(overwrite, self.core.deadline()))

    def declarations(
        self, dialect: str, *, allowed_tools: Collection[str] | None = None, roles: Collection[str] | None = None
    ) -> list[Any]:
        """The tools that such a turn may call, ready for the provider's request."""
        return run_now(self.core.declarations(dialect, allowed_tools, roles, self.core.deadline()))

    def execute(
        self,
        response: Any,
        *,
        actor: str | None,
        idempotency_key: str | None = None,
        timeout: float | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> Turn:
        """Check, record and run a response's calls. Waits until all have ended, or for `timeout` seconds.

        Without `on_question`, a question for the user also ends the wait: see `Turn.questions`.
        """
        fields = {**options, "actor": actor}
        return run_now(
            self.core.execute(response, fields, key=idempotency_key, timeout=timeout, on_question=on_question)
        )

    def resume(self, turn: Turn, *, timeout: float | None = None, on_question: OnQuestion | None = None) -> Turn:
        """Carry on with a turn whose `next` is `wait`."""
        return run_now(self.core.resume(turn, timeout, on_question=on_question))

    def held(self, actor: str, *, conversation: str | None = None) -> list[HeldCall]:
        """The actor's calls that wait for their own answer or for a reviewer, oldest first."""
        return run_now(self.core.held(actor, conversation))

    def confirm(self, question: Question, yes: bool, *, note: str = "") -> bool:
        """Give the user's answer, then resume the turn. False if the question had been answered, or had expired."""
        return run_now(following.confirm(self.core.connection, question, yes, note, self.core.deadline()))

    def loop(
        self,
        ask: Ask,
        messages: list[Any],
        *,
        dialect: str,
        actor: str | None,
        fallback: Fallback,
        on_question: OnQuestion | None = None,
        resume: Answer | None = None,
        timeout: float | None = None,
        **options: Unpack[TurnOptions],
    ) -> Answer:
        """Ask the model and run its calls, adding both to `messages`, until it answers or a limit stops it.

        Without `on_question`, a question stops it too. Confirm `Answer.questions`, and pass that answer as `resume`.
        So does a turn that has not ended in `timeout` seconds, which gives the fallback and can be resumed likewise.
        """
        return run_now(
            loop.answer(self.core, ask, messages, dialect, actor, fallback, options, on_question, resume, timeout)
        )

    def close(self) -> None:
        run_now(self.core.finish())
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncGate(_Declaring):
    """`Gate` for asyncio. Async functions run as tasks, and others on threads."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry_s: float = 60,
        timeout: float | None = None,
        fail_open: bool | Collection[str] = False,
        http: httpx2.AsyncClient | None = None,
    ) -> None:
        if http and not isinstance(http, httpx2.AsyncClient):
            raise TypeError("`http` must be an httpx2.AsyncClient.")
        self._http, self._owns_http = http or httpx2.AsyncClient(limits=_LIMITS), http is None
        self.core = Core(GateConnection(AsyncIo(self._http), url, key, retry_s), timeout, fail_open)

    async def sync(self, *, overwrite: bool = False) -> Synced:
        return await self.core.sync(overwrite, self.core.deadline())

    async def declarations(
        self, dialect: str, *, allowed_tools: Collection[str] | None = None, roles: Collection[str] | None = None
    ) -> list[Any]:
        return await self.core.declarations(dialect, allowed_tools, roles, self.core.deadline())

    async def execute(
        self,
        response: Any,
        *,
        actor: str | None,
        idempotency_key: str | None = None,
        timeout: float | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> Turn:
        fields = {**options, "actor": actor}
        return await self.core.execute(response, fields, key=idempotency_key, timeout=timeout, on_question=on_question)

    async def resume(self, turn: Turn, *, timeout: float | None = None, on_question: OnQuestion | None = None) -> Turn:
        return await self.core.resume(turn, timeout, on_question=on_question)

    async def held(self, actor: str, *, conversation: str | None = None) -> list[HeldCall]:
        return await self.core.held(actor, conversation)

    async def confirm(self, question: Question, yes: bool, *, note: str = "") -> bool:
        return await following.confirm(self.core.connection, question, yes, note, self.core.deadline())

    async def loop(
        self,
        ask: Ask,
        messages: list[Any],
        *,
        dialect: str,
        actor: str | None,
        fallback: Fallback,
        on_question: OnQuestion | None = None,
        resume: Answer | None = None,
        timeout: float | None = None,
        **options: Unpack[TurnOptions],
    ) -> Answer:
        return await loop.answer(
            self.core, ask, messages, dialect, actor, fallback, options, on_question, resume, timeout
        )

    async def close(self) -> None:
        await self.core.finish()
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
