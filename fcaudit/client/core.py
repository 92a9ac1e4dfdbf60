"""What a client does, written once for `Gate` and `AsyncGate`: declaring tools, and submitting and resuming turns."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any
from urllib.parse import urlencode, urlsplit

from fcaudit.client.connection import GateConnection, GaveUp
from fcaudit.client.encoding import encode, unpacked
from fcaudit.client.fail_open import DefinitionCache, UnansweredTurn, UncheckedTurns, schema_in
from fcaudit.client.following import Follower
from fcaudit.client.functions import HandOut, Prepare, prepare_untyped
from fcaudit.client.values import GateError, HeldCall, Json, OnQuestion, Policy, Synced, Turn, new_id
from fcaudit.client.waiting import Deadline
from fcaudit.providers import dialects

log = logging.getLogger("fcaudit.client")

Functions = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]

_CLOSING_S = 5


class Core:
    def __init__(self, connection: GateConnection, timeout: float | None, fail_open: bool | Collection[str]) -> None:
        self.connection, self.io, self._timeout = connection, connection.io, timeout
        self.definitions: dict[str, Json] = {}
        self.functions: dict[str, Prepare] = {}
        self.in_sync = True
        self._fails_open = bool(fail_open)
        self._cache = DefinitionCache(connection, self.definitions, fail_open)
        self._unchecked = UncheckedTurns(self.io, self._cache)

    def deadline(self, timeout: float | None = None) -> Deadline:
        return Deadline.after(self._timeout if timeout is None else timeout)

    def declare(self, declarations: Iterable[Json], policies: Mapping[str, Policy] | None) -> None:
        declared, policies = {tool["name"]: tool for tool in declarations}, policies or {}
        if strays := sorted(policies.keys() - declared.keys()):
            raise ValueError(f"There is a policy for {strays[0]!r}, but no such tool.")
        for name, policy in policies.items():
            if strays := sorted(policy.keys() - Policy.__annotations__.keys()):
                raise TypeError(f"{name}: {strays[0]!r} is not one of {', '.join(Policy.__annotations__)}.")
        self.definitions |= {name: {**tool, **policies.get(name, {})} for name, tool in declared.items()}
        self.in_sync = False

    def is_internal(self, name: str) -> bool:
        return bool(self.definitions[name].get("internal"))

    def adopt(self, declarations: Any, functions: Functions, policies: Mapping[str, Policy] | None) -> None:
        declarations = unpacked(declarations)
        try:
            imported = dialects.get(dialects.detect_tools(declarations) or "plain").read_tools(declarations)
        except dialects.DialectError as error:
            raise GateError(str(error), "invalid_definition") from None
        for warning in imported.warnings:
            log.warning("%s", warning)
        self.declare(imported.tools, policies)
        named = functions if isinstance(functions, Mapping) else {one.__name__: one for one in functions}
        self.functions |= {name: prepare_untyped(function) for name, function in named.items()}

    async def sync(self, overwrite: bool, deadline: Deadline) -> Synced:
        body = encode({"tools": list(self.definitions.values()), "overwrite": overwrite})
        report = await self.connection.request("POST", "tool-sync", body, deadline=deadline)
        self.in_sync = True
        if self._fails_open:
            self._cache.store([])
            await self._cache.refresh(deadline)
        for warning in report["warnings"] + report["notes"]:
            log.warning("%s", warning)
        return Synced(*(report[field.name] for field in fields(Synced)))

    async def declarations(
        self, dialect: str, allowed_tools: Collection[str] | None, roles: Collection[str] | None, deadline: Deadline
    ) -> list[Any]:
        writer = dialects.get(dialect)
        offered = [
            tool | {"parameters": schema_in(tool)}
            for tool in await self._tools(deadline)
            if tool["enabled"]
            and not tool.get("internal")
            and (allowed_tools is None or tool["name"] in allowed_tools)
            and (not tool["roles"] or set(tool["roles"]).intersection(roles or ()))
        ]
        exported = writer.write_tools(offered)
        for warning in exported.warnings:
            log.warning("%s", warning)
        return exported.tools

    async def _tools(self, deadline: Deadline) -> list[Json]:
        try:
            tools = (await self.connection.request("GET", "tools", deadline=deadline))["tools"]
        except GaveUp as failure:
            if not self._may_fail_open(failure):
                raise
            log.warning("The model is offered the tools that the gate last reported. %s", failure)
            return list(self._cache.tools.values())
        if self._fails_open:
            self._cache.store(tools)
        return tools

    async def execute(
        self,
        response: Any,
        fields: Mapping[str, Any],
        *,
        key: str | None = None,
        timeout: float | None = None,
        prepare: Prepare | None = None,
        on_question: OnQuestion | None = None,
    ) -> Turn:
        """`fields` are those of the turn's body. An adapter gives `prepare` to run its framework's tools."""
        proposal = unpacked(response)
        try:
            dialect = fields.get("dialect") or dialects.detect(proposal)
        except dialects.DialectError as error:
            hint = f"It is a {type(response).__name__}; a stream must be read to its end first."
            raise GateError(f"{error} {hint}", "invalid_proposal") from None
        follower = self._follower(fields["actor"], timeout, prepare, on_question)
        fields = {**fields, "dialect": dialect}
        body = encode({**fields, "proposal": proposal, "wait_s": follower.wait_s})
        try:
            state = await self.connection.request(
                "POST", "turns", body, key=key or new_id(), deadline=follower.deadline
            )
        except GaveUp as failure:
            if not self._may_fail_open(failure) or fields.get("mode", "execute") != "execute":
                raise
            return await self._unchecked.answer(UnansweredTurn(proposal, fields, failure, bool(key)), follower.prepare)
        if not self._fails_open:
            return await follower.follow(state)
        self._cache.drop_outdated(state)
        turn = await follower.follow(state)
        await self._cache.refresh_if_old(follower.deadline)
        return turn

    async def resume(
        self, turn: Turn, timeout: float | None, prepare: Prepare | None = None, on_question: OnQuestion | None = None
    ) -> Turn:
        follower = self._follower(turn.actor, timeout, prepare, on_question)
        if turn.unchecked:
            return turn
        state = await self.connection.request("GET", f"turns/{turn.id}", deadline=follower.deadline)
        return await follower.follow(state)

    async def held(self, actor: str, conversation: str | None) -> list[HeldCall]:
        if actor is None:
            raise TypeError("Held calls are listed for one actor, so `actor` cannot be None.")
        deadline, calls = self.deadline(), list[HeldCall]()
        query = urlencode({"actor": actor} | ({} if conversation is None else {"conversation": conversation}))
        while query:
            page = await self.connection.request("GET", f"held?{query}", deadline=deadline)
            calls += [HeldCall.read(one, str(actor)) for one in page["results"]]
            # Behind a load balancer, `next` may name a host that this client cannot reach.
            query = urlsplit(page["next"] or "").query
        return calls[::-1]

    async def finish(self) -> None:
        """Gives calls that outlived their turn a moment to end and be reported."""
        await self.io.wait(list(self.io.unfinished), _CLOSING_S)

    def _may_fail_open(self, failure: GaveUp) -> bool:
        """The cache has tools only under `fail_open`, and only once the gate has reported them."""
        return failure.unreachable and bool(self._cache.tools)

    def _follower(
        self, actor: Any, timeout: float | None, prepare: Prepare | None, on_question: OnQuestion | None
    ) -> Follower:
        actor = None if actor is None else str(actor)
        return Follower(self.connection, prepare or self.prepare, actor, self.deadline(timeout), on_question)

    def prepare(self, call: HandOut) -> Callable[[], Any]:
        if call.tool not in self.functions:
            raise LookupError(f"This client has no function for the tool {call.tool!r}.")
        return self.functions[call.tool](call)
