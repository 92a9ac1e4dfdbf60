"""`POST /mcp`: a stateless Streamable HTTP server for the app's worker-run tools."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.conf import settings
from django.db import Error
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from rest_framework.request import Request

from fcaudit import __version__
from fcaudit.api import refusals
from fcaudit.api.base import ApiRequest
from fcaudit.api.formats import answer
from fcaudit.api.mcp import agreement, calls, elicitation, listing, streams
from fcaudit.api.mcp.elicitation import Ticket
from fcaudit.api.turns import BaseTurnView
from fcaudit.engine.database import threads
from fcaudit.engine.request import LONGEST_WAIT_S, MOST_CALLS
from fcaudit.errors import ApiKeyExpired, Forbidden, RequestError, Unavailable
from fcaudit.policy.jsontext import plain, printable
from fcaudit.providers.envelope import field

Json = dict[str, Any]

_WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_WITHOUT_HANDSHAKE = "2026-07-28"
# Also what a request without the version header is taken to speak.
_WITH_BATCHES = "2025-03-26"
_VERSION_IN_META = "io.modelcontextprotocol/protocolVersion"

_PARSE_ERROR, _INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMS, _INTERNAL = -32700, -32600, -32601, -32602, -32603
_HEADER_MISMATCH, _UNSUPPORTED_VERSION = -32020, -32022

_SERVER = {"name": "fcaudit", "version": __version__}
_CAPABILITIES: Json = {"capabilities": {"tools": {}}}
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_DEFAULT_WAIT_S = 30
_WAIT = forms.FloatField(min_value=0, max_value=LONGEST_WAIT_S)


class _RpcError(RequestError):
    def __init__(self, number: int, message: str, status: int = 400, data: Json | None = None) -> None:
        super().__init__(message)
        self.number, self.status, self.data = number, status, data


def _request_id(message: Any) -> str | int | None:
    return _as_id(field(message, "id"))


def _as_id(given: Any) -> str | int | None:
    return plain(given) if type(given) in (str, int) else None


def _failure(message: Any, error: RequestError) -> Json:
    if isinstance(error, _RpcError):
        details = {"code": error.number} | ({"data": error.data} if error.data else {})
    else:
        number = _PARSE_ERROR if error.code == "invalid_json" else _INTERNAL if error.status > 422 else _INVALID_PARAMS
        details = {"code": number, "data": {"code": error.code}}
    return {"jsonrpc": "2.0", "id": _request_id(message), "error": {"message": plain(error.message), **details}}


def _is_trusted(origin: str) -> bool:
    """Not compared with the Host header, which a page that rebinds its own name also controls."""
    public = urlsplit(settings.FCAUDIT_PUBLIC_URL)
    try:
        return urlsplit(origin).hostname in _LOOPBACK or origin.lower() == f"{public.scheme}://{public.netloc}".lower()
    except ValueError:
        return False


class McpView(BaseTurnView):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if "HTTP_ORIGIN" in request.META and not _is_trusted(request.META["HTTP_ORIGIN"]):
            raise Forbidden("The Origin is neither this machine nor FCAUDIT_PUBLIC_URL.", code="bad_origin")
        super().initial(request, *args, **kwargs)

    async def post(self, request: ApiRequest) -> HttpResponseBase:
        self.arrived = time.monotonic()
        self.revision = request.META.get("HTTP_MCP_PROTOCOL_VERSION", _WITH_BATCHES)
        # The open question of the call that was answered last.
        self.question: elicitation.SignedQuestion | None = None
        self.progress: streams.ProgressNotifications | None = None
        document = None
        responding: Awaitable[Any]
        try:
            document = await request.read_data()
            responding = self._reply_to_batch(document) if isinstance(document, list) else self._reply(document)
            if (token := streams.progress_token_in(document)) is not None and self._can_stream():
                # Only a call that reports progress gets a stream, so that a refusal keeps its HTTP status.
                self.progress = streams.ProgressNotifications(token)
                responding = asyncio.ensure_future(responding)
                if await self.progress.come_before(responding):
                    return streams.stream(self._on_a_stream(document, responding), self.hung_up, self.progress)
            reply = await responding
        except Unavailable:
            raise
        except RequestError as error:
            return answer(await self._refused(document, error), error.status)
        if not reply:
            return HttpResponse(status=202, headers={"Content-Length": "0"})
        if self.question and isinstance(document, dict) and self._can_ask_on_a_stream():
            responding = self._on_a_stream(document, self._after_asking(document, self.question))
            return streams.stream(responding, self.hung_up, self.progress, elicitation.as_request(self.question))
        elicits = field(document, "method") == "initialize" and elicitation.is_declared(
            field(document.get("params"), "capabilities")
        )
        return answer(reply, headers={"Mcp-Session-Id": elicitation.new_session()} if elicits else None)

    async def _refused(self, message: Any, error: RequestError) -> Json:
        # What could not be read may have been a call.
        if field(message, "method") in (None, "tools/call"):
            actor = {"actor": self.request.META.get("HTTP_FCAUDIT_ACTOR")}
            await threads.run(refusals.record, self.caller, error, self.request.raw_body, actor)
        return _failure(message, error)

    async def _reply_to_batch(self, messages: list[Any]) -> list[Json]:
        if self.revision != _WITH_BATCHES or not 0 < len(messages) <= MOST_CALLS:
            raise _RpcError(
                _INVALID_REQUEST, f"Only revision {_WITH_BATCHES} has batches, of 1 to {MOST_CALLS} messages."
            )
        replies = []
        for message in messages:
            try:
                replies.append(await self._reply(message))
            except RequestError as error:
                replies.append(await self._refused(message, error))
        return [reply for reply in replies if reply]

    async def _reply(self, message: Any) -> Json | None:
        if field(message, "jsonrpc") != "2.0":
            raise _RpcError(_INVALID_REQUEST, 'A message is an object with "jsonrpc": "2.0".')
        method = message.get("method")
        if method != "initialize":
            self._check_revision(message)
        is_response = "method" not in message and ("result" in message or "error" in message)
        if is_response and self.revision == _WITHOUT_HANDSHAKE:
            raise _RpcError(_INVALID_REQUEST, f"In revision {_WITHOUT_HANDSHAKE}, a client sends no responses.")
        if is_response or (isinstance(method, str) and "id" not in message and method != "tools/call"):
            cancelled = _as_id(field(message.get("params"), "requestId"))
            if method == "notifications/cancelled" and cancelled is not None:
                await threads.run(calls.cancel, self._asker(), cancelled)
            if is_response and elicitation.is_ticket(message.get("id")):
                await self._pass_on(self._ticket(message["id"]), elicitation.read_answer(message.get("result")))
            return None
        if not isinstance(method, str) or _request_id(message) is None:
            raise _RpcError(_INVALID_REQUEST, "A request needs a `method`, and a string or an integer as its `id`.")
        if self.revision == _WITHOUT_HANDSHAKE and method != "initialize":
            await self._check_agreement(message)
        result = await self._result(method, message)
        complete = {"resultType": "complete"} if self.revision == _WITHOUT_HANDSHAKE else {}
        return {"jsonrpc": "2.0", "id": _request_id(message), "result": complete | result}

    def _check_revision(self, message: Json) -> None:
        stated = field(field(message.get("params"), "_meta"), _VERSION_IN_META)
        if stated not in (None, self.revision):
            raise _RpcError(_HEADER_MISMATCH, "The header MCP-Protocol-Version must agree with the version in `_meta`.")
        if self.revision not in (_WITHOUT_HANDSHAKE, *_WITH_HANDSHAKE):
            data = {"supported": [_WITHOUT_HANDSHAKE, *_WITH_HANDSHAKE], "requested": printable(self.revision, 40)}
            raise _RpcError(_UNSUPPORTED_VERSION, "This MCP-Protocol-Version is not supported.", data=data)

    async def _check_agreement(self, message: Json) -> None:
        run = threads.run_if_it_blocks if self.request.has_small_body else threads.run
        if fault := await run(agreement.find_fault, self.request.http_request, message, self._asker()):
            raise _RpcError(fault.code, fault.message, data=fault.data)

    async def _result(self, method: str, message: Json) -> Json:
        match method:
            case "initialize":
                wanted = field(message.get("params"), "protocolVersion")
                agreed = wanted if wanted in _WITH_HANDSHAKE else _WITH_HANDSHAKE[0]
                return {"protocolVersion": agreed, "serverInfo": _SERVER, **_CAPABILITIES}
            case "server/discover" if self.revision == _WITHOUT_HANDSHAKE:
                about = {"_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}
                return {"supportedVersions": [_WITHOUT_HANDSHAKE], **_CAPABILITIES, **_NOT_CACHED, **about}
            case "ping":
                return {}
            case "tools/list":
                declarations = await threads.run(listing.declarations, self._asker())
                return {"tools": declarations} | (_NOT_CACHED if self.revision == _WITHOUT_HANDSHAKE else {})
            case "tools/call":
                return await self._call(message)
        status = 404 if self.revision == _WITHOUT_HANDSHAKE else 200
        raise _RpcError(
            _NO_SUCH_METHOD, f"There is no method '{printable(method, 80)}'. This server has only tools.", status
        )

    async def _call(self, message: Json) -> Json:
        asker, params, wait_s = self._asker(), message.get("params"), self._wait_s()
        has_round_trips = self.revision == _WITHOUT_HANDSHAKE
        if has_round_trips and (state := field(params, "requestState")) is not None:
            await calls.take_up(asker, message, ticket := self._ticket(state))
            answered = await self._pass_on(ticket, elicitation.answer_in(params))
            reply = await calls.follow(asker, message, ticket, wait_s if answered else 0, self.hung_up)
        else:
            reply = await calls.call(asker, message, wait_s, self.hung_up, is_small=self.request.has_small_body)
        self.question = reply.question
        if reply.question and has_round_trips and elicitation.is_declared_in(params):
            return elicitation.input_required(reply.question)
        return reply.result

    def _can_stream(self) -> bool:
        """Under WSGI a response is sent only when it is whole."""
        meta = self.request.META
        return "text/event-stream" in meta.get("HTTP_ACCEPT", "") and "wsgi.input" not in meta

    def _can_ask_on_a_stream(self) -> bool:
        session = self.request.META.get("HTTP_MCP_SESSION_ID", "")
        return self.revision in _WITH_HANDSHAKE and elicitation.is_session(session) and self._can_stream()

    def _on_a_stream(self, message: Json, response: Awaitable[Json | None]) -> asyncio.Task[Json | None]:
        """Once a stream has begun, a failure can no longer be an HTTP status."""

        async def respond() -> Json | None:
            try:
                reply = await response
            except (Error, RequestError):
                return _failure(message, Unavailable("The call is recorded. Make the same call again for its outcome."))
            if self.expired:
                advice = "The call is recorded, and may still run. Make the same call again for its outcome."
                return _failure(message, ApiKeyExpired(f"{self.expired.message} {advice}"))
            return reply

        self.feeding = asyncio.create_task(respond())
        return self.feeding

    async def _after_asking(self, message: Json, question: elicitation.SignedQuestion) -> Json:
        ticket = self._ticket(question.ticket)
        reply = await calls.follow(self._asker(), message, ticket, self._wait_s(), self.hung_up)
        return {"jsonrpc": "2.0", "id": _request_id(message), "result": reply.result}

    def _ticket(self, signed: Any) -> Ticket:
        return Ticket.read(signed, self.caller, self._asker().actor)

    async def _pass_on(self, ticket: Ticket, given: elicitation.UserAnswer | None) -> bool:
        if given:
            actor = self._asker().actor
            await threads.run(partial(elicitation.answer, self.caller, actor, ticket, yes=given.yes, note=given.note))
        return given is not None

    def _asker(self) -> calls.McpCaller:
        # Over MCP, only a bound key has roles. The header can choose among them.
        named = self.request.roles_header() if self.caller.is_bound else None
        self.caller.must_vouch_for(named, context := self.request.context_header())
        return calls.McpCaller(
            caller=self.caller,
            actor=self.caller.actor or self.request.text_header("Fcaudit-Actor"),
            conversation=self.request.text_header("Fcaudit-Conversation"),
            run=self.request.text_header("Fcaudit-Run"),
            idempotency_key=self.request.text_header("Idempotency-Key"),
            roles=self.caller.roles_for(named),
            context=context,
            trace=self.request.trace_header(),
            on_progress=self.progress.hear if self.progress else None,
        )

    def _wait_s(self) -> float:
        """The calls of a batch share one wait."""
        try:
            allowed = _WAIT.clean(self.request.text_header("Fcaudit-Wait") or _DEFAULT_WAIT_S)
        except forms.ValidationError:
            raise RequestError(f"Fcaudit-Wait: it should be a number from 0 to {LONGEST_WAIT_S}.") from None
        return max(0.0, allowed - (time.monotonic() - self.arrived))
