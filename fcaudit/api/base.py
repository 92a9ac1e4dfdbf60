"""The request class and the base views of every route that takes an API key.

REST_FRAMEWORK in the settings names their authentication, parser, renderer and so on.
"""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import Error, OperationalError
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.utils import timezone
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from fcaudit.api import validation
from fcaudit.api.formats import PRIVATE_HEADERS, AlwaysJson, AsciiJsonRenderer
from fcaudit.core.traces import TraceContext
from fcaudit.engine.database import sql, threads
from fcaudit.errors import ApiKeyExpired, NotFound, RequestError
from fcaudit.policy import jsontext
from fcaudit.registry import keys
from fcaudit.registry.keys import Caller, names_in

_QUICKLY_READ = 2**14
_CHUNK = 2**16
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def as_uuid(text: str, what: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise NotFound(f"There is no such {what}.") from None


class ApiRequest(Request):
    """DRF's request, with readers for fcaudit's headers.

    In `data`, unsafe JSON such as a repeated key or NaN is kept as marker objects, so that one bad call does not
    refuse its whole turn. `clean_data` refuses them. As in DRF, a body that cannot be parsed raises only at the
    first reading.
    """

    # The parser leaves what it read here, so that a refused turn can be recorded.
    raw_body = b""

    def __init__(self, request: HttpRequest, **options: Any) -> None:
        super().__init__(request, **options)
        self.http_request = request

    @property
    def stream(self) -> Any:
        """DRF takes a body with no Content-Length for an empty one, and under WSGI so does Django."""
        environ = self.http_request.META
        if "wsgi.input" in environ:
            # Under WSGI the body is still to come, and a slow client must not hold a connection meanwhile.
            sql.release()
        chunked = environ.get("wsgi.input_terminated") and not environ.get("CONTENT_LENGTH")
        return environ["wsgi.input"] if chunked else self.http_request

    @property
    def has_small_body(self) -> bool:
        """Whether the body can be worked through on the event loop, without holding up other requests."""
        length = self.META.get("CONTENT_LENGTH", "")
        return length.isdecimal() and int(length) <= _QUICKLY_READ

    async def read_data(self) -> Any:
        return self.data if self.has_small_body else await threads.run(lambda: self.data)

    def text_header(self, name: str) -> str | None:
        given = self.META.get(f"HTTP_{name.upper().replace('-', '_')}")
        if given is None:
            return None
        if given and given.isascii():
            with suppress(ValueError):
                encoded = _ENCODED.fullmatch(given)
                return base64.b64decode(encoded[1], validate=True).decode() if encoded else given
        raise RequestError(f"The header {name} needs a value in ASCII. Write other text as =?base64?…?=, from UTF-8.")

    def roles_header(self) -> list[str] | None:
        return names_in(roles) if (roles := self.text_header("Fcaudit-Roles")) else None

    def context_header(self) -> dict[str, Any] | None:
        if (text := self.text_header("Fcaudit-Context")) is None:
            return None
        with suppress(jsontext.JsonError):
            if isinstance(context := jsontext.loads(text), dict):
                return context
        raise RequestError("Fcaudit-Context: it should be a JSON object.")

    def trace_header(self) -> TraceContext | None:
        return TraceContext.read(self.META.get("HTTP_TRACEPARENT"), self.META.get("HTTP_TRACESTATE"))

    def clean_data(self) -> Any:
        """The body, refused if it holds unsafe JSON anywhere."""
        if fault := jsontext.describe_unsafe_value(self.data):
            raise RequestError(fault)
        return self.data

    def validated(self, serializer_class: type[validation.StrictSerializer]) -> Any:
        return validation.read(serializer_class, self.clean_data())


class _BaseApiKeyView(APIView):
    request: ApiRequest
    # The key must have one of these.
    scopes: tuple[str, ...] = ()

    # HEAD would run `get`, and could use up a call's single hand-out.
    http_method_names = ["get", "post", "put", "delete"]
    content_negotiation_class: Any = AlwaysJson

    @property
    def caller(self) -> Caller:
        return self.request.auth  # type: ignore[return-value]

    @property
    def default_response_headers(self) -> dict[str, str]:
        return dict(PRIVATE_HEADERS)

    @classmethod
    async def has_good_key(cls, http_request: HttpRequest) -> bool:
        """Asked before a large body is read."""
        request = cls().initialize_request(http_request)
        authentication: Any = (request.authenticators or ())[0]
        _, caller = await threads.run(authentication.authenticate, request)
        return any(map(caller.has_scope, cls.scopes))

    def check_permissions(self, request: Request) -> None:
        """The server reads a body only under a valid API key. So if the key is valid now, the read failed."""
        super().check_permissions(request)
        if not request.META.get("fcaudit.body_is_read", True):
            raise OperationalError("The API key could not be read when the request arrived.")

    def spared_by_throttle(self, request: ApiRequest) -> bool:
        """Whether to serve a request that is over its rate limit. It is asked only then, so it may query."""
        return False

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> ApiRequest:
        return ApiRequest(
            request,
            parsers=self.get_parsers(),
            authenticators=self.get_authenticators(),
            negotiator=self.get_content_negotiator(),
            parser_context=self.get_parser_context(request),
        )

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        """Renders at once: under ASGI, Django would start a thread for any response that has a `render` method."""
        response = super().finalize_response(request, response, *args, **kwargs)
        if not isinstance(response, Response):
            return response
        body = response.rendered_content
        # The context refers back to the response, which would keep its data until the garbage collector next runs.
        response.renderer_context.clear()  # type: ignore[attr-defined]
        if body:
            response["Content-Length"] = len(body)
        return HttpResponse(body, status=response.status_code, headers=response.headers)


class ApiKeyView(_BaseApiKeyView):
    """The base of synchronous views."""

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, Error):
            sql.recover()
        return super().handle_exception(exc)


class AsyncApiKeyView(_BaseApiKeyView):
    """The base of views with `async def` handlers, which reach the database through `threads.run`."""

    # Done once the client has gone, or its API key has expired. Either way the request stops waiting, and is handed
    # no call.
    hung_up: asyncio.Future[None]
    # Set if the API key expires while the request is open.
    expired: ApiKeyExpired | None = None
    # Set by a view whose stream is fed by a task that outlives the handler.
    feeding: asyncio.Task[Any] | None = None

    async def dispatch(self, http_request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:  # type: ignore[override]
        """Django cancels a view whose client has gone. The handler is only told, so that its turn is still recorded."""
        self.hung_up = asyncio.get_running_loop().create_future()
        handling = asyncio.create_task(self._handle(http_request, *args, **kwargs))
        try:
            return await asyncio.shield(handling)
        except asyncio.CancelledError:
            self._hang_up()
            await handling
            raise

    def _hang_up(self) -> None:
        if not self.hung_up.done():
            self.hung_up.set_result(None)

    def _expire(self, at: datetime) -> None:
        self.expired = keys.expired(at)
        self._hang_up()

    async def _until_expiry(self, handling: Awaitable[Any], expires_at: datetime) -> Any:
        """Without this, a stream that was opened a second before its API key expired could run tools for minutes."""
        left_s = (expires_at - timezone.now()).total_seconds()
        timer = asyncio.get_running_loop().call_later(left_s, self._expire, expires_at)
        try:
            return await handling
        finally:
            if self.feeding:
                self.feeding.add_done_callback(lambda _: timer.cancel())
            else:
                timer.cancel()

    def streamed(self, data: Any, status: int) -> StreamingHttpResponse:
        """A JSON response whose text is never in memory whole."""
        chunks = _in_chunks(AsciiJsonRenderer.encoder.iterencode(data))
        # Django would gather the other kind of iterator into a list.
        content = chunks if "wsgi.input" in self.request.META else _one_by_one(chunks)
        return StreamingHttpResponse(content, content_type=AsciiJsonRenderer.media_type, status=status)

    async def _handle(self, http_request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """The steps of `APIView.dispatch`. They stay on the loop, unless one of them has to query."""
        self.request = request = self.initialize_request(http_request, *args, **kwargs)
        self.headers = self.default_response_headers
        method = str(http_request.method).lower()
        try:
            authentication: Any = (request.authenticators or ())[0]
            await authentication.read_ahead(request)
            await threads.run_if_it_blocks(partial(self.initial, request, *args, **kwargs))
            if method not in self.http_method_names or not hasattr(self, method):
                self.http_method_not_allowed(request)
            handling, expires_at = getattr(self, method)(request, *args, **kwargs), self.caller.expires_at
            response = await (self._until_expiry(handling, expires_at) if expires_at else handling)
        except Exception as error:
            response = self.handle_exception(error)
        return self.finalize_response(request, response, *args, **kwargs)


def _in_chunks(pieces: Iterator[str]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece.encode()
        if len(chunk) >= _CHUNK:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


async def _one_by_one(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
        # Other requests get their turn, even if this client reads as fast as we write.
        await asyncio.sleep(0)
