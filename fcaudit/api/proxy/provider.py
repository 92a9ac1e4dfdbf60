"""One request to a model's provider. Leaving it early closes the connection, which cancels the request."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from functools import lru_cache

import httpx2

from fcaudit.api.proxy import forwarding, read_ahead, sse
from fcaudit.core.traces import TraceContext
from fcaudit.engine.handlers import hosts, oauth
from fcaudit.engine.handlers.http_client import HttpClient
from fcaudit.errors import RequestError
from fcaudit.policy.jsontext import has_more_values
from fcaudit.providers.protocol import StreamEvent, Unreadable
from fcaudit.registry.upstreams import UpstreamConfig

log = logging.getLogger(__name__)

CONNECT_S = 10
# As long as the providers' own SDKs wait.
SILENCE_S = 600
LARGEST_RESPONSE = 128 * 2**20
# In a whole response, or in one event of a stream. Log probabilities come to about 200 for each token.
MOST_VALUES = 2_000_000
_KEEP_IDLE_S = 30


class BadGateway(RequestError):
    status, code = 502, "upstream_failed"


class GatewayTimeout(RequestError):
    status, code = 504, "upstream_timeout"


def limit_values(text: bytes) -> None:
    if has_more_values(text, MOST_VALUES):
        raise Unreadable(f"It holds more than {MOST_VALUES:,} JSON values.")


class Response:
    """The provider's response, with the upstream's API keys masked wherever it quotes them."""

    def __init__(self, response: httpx2.Response, secrets: forwarding.Secrets) -> None:
        self._response, self._secrets = response, secrets
        self.status = response.status_code
        self.headers = secrets.headers_for_app(response.headers.raw)

    @property
    def is_error(self) -> bool:
        return self.status >= 400

    async def body(self) -> bytes:
        whole = b"".join([piece async for piece in self._pieces()])
        return self._secrets.hidden_in_body(whole, is_error=self.is_error)

    async def events(self) -> AsyncGenerator[list[StreamEvent], None]:
        """The events of a stream. Those that arrived together come in one list. Close it before the connection."""
        reader = sse.Reader()
        async with aclosing(read_ahead.joined(self._pieces())) as pieces:
            async for piece in pieces:
                yield self._hidden(reader.feed(piece))
        yield self._hidden(reader.close())

    def _hidden(self, events: list[StreamEvent]) -> list[StreamEvent]:
        for event in events:
            if len(event.data) > MOST_VALUES:
                limit_values(event.data.encode())
            event.data = self._secrets.hidden_in(event.data, is_error=event.form == "bare")
        return events

    async def _pieces(self) -> AsyncGenerator[bytes, None]:
        """Some servers compress although they are asked not to. The size limit counts the expanded bytes."""
        size = 0
        with _faults_named("broke off its response"):
            async with aclosing(self._response.aiter_bytes()) as pieces:
                async for piece in pieces:
                    if (size := size + len(piece)) > LARGEST_RESPONSE:
                        raise Unreadable(f"It is larger than {LARGEST_RESPONSE // 2**20} MiB.")
                    yield piece


class Provider:
    """An upstream, as one request of the app addresses it."""

    def __init__(
        self, upstream: UpstreamConfig, method: str, path: str, query: str, headers: Mapping[str, str]
    ) -> None:
        if not hosts.is_allowed(upstream.url):
            raise BadGateway("The upstream's host is not in FCAUDIT_ALLOWED_TOOL_HOSTS.", code="host_not_allowed")
        base, query = httpx2.URL(upstream.url), forwarding.query_for_provider(query)
        # The path is sent as the app wrote it. Joined into the URL, it would be normalised.
        self._target = base.raw_path.rstrip(b"/") + (f"{path}?{query}" if query else path).encode()
        self._upstream, self._method, self._url = upstream, method, base
        # The status of the error that the provider answered with, if it has.
        self.error_status: int | None = None
        self._headers = {"accept-encoding": "identity"} | forwarding.headers_for_provider(headers)

    @asynccontextmanager
    async def ask(self, body: bytes, trace: TraceContext | None = None) -> AsyncIterator[Response]:
        async with AsyncExitStack() as connection:
            response, secret_headers = await self._send(connection, body, trace)
            if response.status_code == 401 and self._upstream.oauth:
                await connection.aclose()
                oauth.forget(self._upstream, secret_headers)
                response, secret_headers = await self._send(connection, body, trace)
            if 300 <= response.status_code < 400:
                raise BadGateway("The provider redirects, which is not followed. Check the upstream's URL.")
            if response.status_code >= 400:
                self.error_status = response.status_code
                fields = {"upstream": self._upstream.name, "status": response.status_code}
                log.warning("The provider answered with an error.", extra={"fields": fields})
            yield Response(response, forwarding.Secrets(secret_headers))

    async def _send(
        self, connection: AsyncExitStack, body: bytes, trace: TraceContext | None
    ) -> tuple[httpx2.Response, dict[str, str]]:
        """The response, and the secret headers that were sent."""
        try:
            secret_headers = await oauth.headers_for(self._upstream)
        except oauth.NoToken as error:
            raise BadGateway(f"{error} Nothing was sent to the provider.") from None
        own = {name.lower(): value.strip() for name, value in secret_headers.items()}
        headers = self._headers | own | (trace.headers if trace else {})
        encoded = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
        extensions = {"target": self._target, "timeout": httpx2.Timeout(SILENCE_S, connect=CONNECT_S).as_dict()}
        request = httpx2.Request(self._method, self._url, headers=encoded, content=body, extensions=extensions)
        with _faults_named("could not be reached"):
            response = await connection.enter_async_context(_client(asyncio.get_running_loop()).stream(request))
        return response, secret_headers


@lru_cache(maxsize=16)
def _client(loop: asyncio.AbstractEventLoop) -> HttpClient:
    """One for each event loop, because a connection belongs to the loop that opened it."""
    return HttpClient(_KEEP_IDLE_S)


@contextmanager
def _faults_named(what: str) -> Iterator[None]:
    try:
        yield
    except httpx2.TimeoutException:
        raise GatewayTimeout("The provider did not answer in time.") from None
    except (OSError, httpx2.RequestError) as error:
        # An error's own text may quote a header.
        raise BadGateway(f"The provider {what}: {type(error).__name__}.") from None
