"""The route that stands in for a provider's base URL. It gates a request, lets it through, or refuses it."""

import asyncio
import json
import re
from collections.abc import Mapping
from typing import Any

from django.http import HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase

from fcaudit.api import validation
from fcaudit.api.authentication import SdkApiKeyAuthentication
from fcaudit.api.base import ApiRequest, AsyncApiKeyView
from fcaudit.api.formats import answer
from fcaudit.api.proxy import history, relay, sse
from fcaudit.api.proxy.provider import Provider
from fcaudit.api.proxy.recorder import Recorder
from fcaudit.api.proxy.relay import AppDisconnected, Outbox, ResponseHead
from fcaudit.api.proxy.runs import ProxyCaller
from fcaudit.audit.privacy import words
from fcaudit.engine import loop
from fcaudit.engine.database import threads
from fcaudit.engine.request import TurnSerializer
from fcaudit.errors import NotFound, RequestError, TooLarge
from fcaudit.ops import logs
from fcaudit.policy import jsontext
from fcaudit.providers.anthropic.protocol import PROTOCOL as ANTHROPIC
from fcaudit.providers.gemini.protocol import PROTOCOL as GEMINI
from fcaudit.providers.messages import Replied
from fcaudit.providers.openai_chat.protocol import PROTOCOL as OPENAI_CHAT
from fcaudit.providers.openai_responses.protocol import PROTOCOL as OPENAI_RESPONSES
from fcaudit.providers.protocol import ModelRequest, Protocol
from fcaudit.providers.values import Json
from fcaudit.registry import upstreams

# A provider's page must not run as one of ours.
_INERT = {"content-security-policy": "sandbox"}
_PROTOCOLS = (ANTHROPIC, GEMINI, OPENAI_CHAT, OPENAI_RESPONSES)
# Nothing that a server could read as a way up, a query, a parameter or an escape.
_PLAIN_PATH = re.compile(r"(/(?!\.+(/|$))[A-Za-z0-9_.:@+~-]+)+")


class NeedsAsgi(RequestError):
    status, code = 501, "needs_asgi"


class ProxyView(AsyncApiKeyView):
    authentication_classes = [SdkApiKeyAuthentication]
    scopes = ("turns",)

    def _read_request(self, request: Any, name: str) -> None:
        """All that needs the database before the provider is asked, so that it takes one trip to a thread."""
        if "wsgi.input" in request.META:
            raise NeedsAsgi("The proxy streams, which WSGI cannot. Run `fcaudit serve`, or config.asgi.")
        path, self.upstream = self._path, upstreams.find(self.caller.app, name)
        self.protocol = gate_for(request.method, path)
        query = request.META["QUERY_STRING"]
        self.provider = Provider(self.upstream, request.method, path, query, request.headers)
        self.sent = request.http_request.read(validation.LARGEST_PROXIED_BODY + 1) if request.method == "POST" else b""
        if len(self.sent) > validation.LARGEST_PROXIED_BODY:
            raise TooLarge(f"The body is larger than {validation.LARGEST_PROXIED_BODY // 2**20} MiB.")
        if self.protocol:
            self.body = _parsed(self.sent)
            self.asked = self.protocol.read(path, request.query_params.dict(), self.body)
            _limit_arguments(self.asked)
            if self.asked.in_array:
                self.provider = Provider(self.upstream, request.method, path, sse.asked_for(query), request.headers)
            speaker = self._speaker(self.asked)
            written = words.of_history(self.caller.app, self.asked.history)
            taken = history.take_in(speaker, self.protocol, self.asked, self.body)
            self.sent = relay.encoded(self.body) if taken.is_changed else self.sent
            self.recorder = Recorder(speaker, self.upstream, self.protocol, self.asked, taken, written)

    async def post(self, request: ApiRequest, name: str, rest: str) -> HttpResponseBase:
        await threads.run(self._read_request, request, name)
        outbox = Outbox(self.hung_up, lambda: self.expired)
        try:
            head = await (self._gate(outbox) if self.protocol else relay.let_through(self.provider, self.sent, outbox))
        except AppDisconnected:
            if self.expired:
                raise self.expired from None
            return HttpResponse(status=499)
        if head.body is None:
            return _Streamed(outbox, head, in_array=self.asked.in_array)
        headers = head.headers | _INERT | {"content-length": str(len(head.body))}
        if head.status == self.provider.error_status:
            request.META[logs.PROVIDERS_STATUS] = head.status
        return HttpResponse(head.body, status=head.status, headers=headers)

    get = post

    async def _gate(self, outbox: Outbox) -> ResponseHead:
        """Start the relay as a task of its own, and wait for the response's head.

        The task outlives this view to feed a stream. If the app disconnects, it takes back the calls that were
        handed out.
        """
        assert self.protocol
        relaying = relay.Relay(
            provider=self.provider,
            protocol=self.protocol,
            recorder=self.recorder,
            body=self.body,
            sent=self.sent,
            streamed=self.asked.streamed,
            fallback=self.upstream.fallback,
            outbox=outbox,
            model=self.asked.model,
            trace=self.request.trace_header(),
        )
        task = self.feeding = loop.spawn(relaying.run())
        ends: list[asyncio.Future[Any]] = [outbox.head, task]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if not outbox.head.done():
            task.result()
            raise AppDisconnected
        return outbox.head.result()

    def handle_exception(self, exc: Exception) -> Any:
        """The usual error, in the form that the caller's SDK reads."""
        usual: Any = super().handle_exception(exc)
        error, protocol = json.loads(usual.content)["error"], spoken_by(self._path, self.request.headers)
        headers = {name: usual[name] for name in ("Retry-After", "WWW-Authenticate") if name in usual}
        return answer(protocol.error(usual.status_code, error["code"], error["message"]), usual.status_code, headers)

    @property
    def _path(self) -> str:
        return f"/{self.kwargs['rest']}"

    def _speaker(self, asked: ModelRequest) -> ProxyCaller:
        """Read and validate the headers now, so that a bad one is refused before the model is paid."""
        header = self.request.text_header
        speaker = ProxyCaller(
            caller=self.caller,
            actor=self.caller.actor or header("Fcaudit-Actor") or asked.user or None,
            conversation=header("Fcaudit-Conversation"),
            roles=self.request.roles_header(),
            context=self.request.context_header(),
            said=header("Fcaudit-Said"),
            trusts_user_messages=self.upstream.trust_user_messages,
        )
        fields: Json = speaker.turn_fields() | {
            "conversation": speaker.conversation,
            "said": speaker.said,
            "run": "-",
            "dialect": "",
            "proposal": [],
        }
        if fault := jsontext.describe_unsafe_value(fields):
            raise RequestError(fault)
        validation.read(TurnSerializer, fields)
        self.caller.must_vouch_for(speaker.roles, speaker.context)
        return speaker


class _Streamed(StreamingHttpResponse):
    def __init__(self, outbox: Outbox, head: ResponseHead, *, in_array: bool) -> None:
        pieces = sse.as_array(outbox.pieces()) if in_array else outbox.pieces()
        headers = head.headers | ({"content-type": "application/json"} if in_array else {})
        super().__init__(pieces, status=head.status, headers=headers)
        self._outbox = outbox

    def close(self) -> None:
        """It is closed when the app has it all, or has gone. Django's own handler does that from a thread."""
        self._outbox.hung_up.get_loop().call_soon_threadsafe(self._outbox.hang_up)
        super().close()


def _limit_arguments(asked: ModelRequest) -> None:
    """An earlier call's arguments may be JSON inside a string, which is read as well."""
    for call in (call for entry in asked.history if isinstance(entry, Replied) for call in entry.calls):
        if isinstance(call.arguments, str) and len(call.arguments) > validation.MOST_PROXIED_VALUES:
            validation.limit_values(call.arguments.encode(errors="replace"), validation.MOST_PROXIED_VALUES)


def _parsed(body: bytes) -> Json:
    validation.limit_values(body, validation.MOST_PROXIED_VALUES)
    try:
        # Given bytes, `json` would take UTF-16 too, in which the values were not counted.
        value = json.loads(body.decode("utf-8-sig", "surrogatepass"))
    except (ValueError, RecursionError):
        raise RequestError("The body is not JSON.", code="invalid_json") from None
    if not isinstance(value, dict):
        raise RequestError("The body must be a JSON object.")
    return value


def gate_for(method: str, path: str) -> Protocol | None:
    """None for a request that can return no call. Raises NotFound for any that could go round the gate."""
    if _PLAIN_PATH.fullmatch(path):
        for protocol in _PROTOCOLS:
            if method == "POST" and protocol.gates(path):
                return protocol
        if any(protocol.lets_through(method, path) for protocol in _PROTOCOLS):
            return None
    raise NotFound(
        "The proxy does not serve this route. It takes chat completions, responses, messages and generateContent, "
        "and lets models, embeddings and token counts through."
    )


def spoken_by(path: str, headers: Mapping[str, str]) -> Protocol:
    """The protocol in which to word an error, for any request."""
    by_header = ANTHROPIC if "anthropic-version" in headers else GEMINI if "x-goog-api-key" in headers else OPENAI_CHAT
    return next((protocol for protocol in _PROTOCOLS if protocol.gates(path)), by_header)
