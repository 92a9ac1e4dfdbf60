"""The ASGI application. An `async def` view runs on the event loop, and any other in a bounded set of threads."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from io import BytesIO

from asgiref.sync import ThreadSensitiveContext, iscoroutinefunction
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_started
from django.urls import Resolver404, resolve

from fcaudit.serving import wsgi
from fcaudit.serving.incoming import HungUp, Incoming, Receive, Scope, Send
from fcaudit.serving.threaded import Threaded

Application = Callable[[Scope, Receive, Send], Awaitable[None]]


def create_application() -> Application:
    in_threads = Threaded(wsgi.create_application(), settings.FCAUDIT_WEB_THREADS)
    on_the_loop = wsgi.keyed_handler(_OnTheLoop)

    # This can be imported only once Django is set up.
    from fcaudit.shapes import CATALOGUE_ROUTES, LARGEST_BODY, LARGEST_CATALOGUE, LARGEST_PROXIED_BODY

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            raise ValueError(f"fcaudit serves only HTTP, not {scope['type']}.")
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        keyed = path.startswith(wsgi.KEYED)
        limit = LARGEST_BODY if keyed else settings.DATA_UPLOAD_MAX_MEMORY_SIZE or LARGEST_BODY
        if path in CATALOGUE_ROUTES:
            limit = LARGEST_CATALOGUE
        try:
            incoming = await Incoming.read(receive, LARGEST_PROXIED_BODY if path.startswith("/proxy/") else limit)
        except HungUp:
            return
        if keyed and _has_async_view(path):
            await on_the_loop.serve(scope, incoming, send)
        elif keyed or not incoming.is_cut_short:
            await in_threads.serve(scope, incoming, send)
        else:
            await send({"type": "http.response.start", "status": 413, "headers": [(b"content-type", b"text/plain")]})
            await send({"type": "http.response.body", "body": b"The form is too large."})

    return application


@lru_cache(maxsize=256)
def _has_async_view(path: str) -> bool:
    try:
        return iscoroutinefunction(resolve(path).func)
    except Resolver404:
        return False


class _OnTheLoop(ASGIHandler):
    """The steps of Django's `handle`, which starts a thread to close each response and so takes three times as long."""

    async def serve(self, scope: Scope, incoming: Incoming, send: Send) -> None:
        """The view is cancelled if the client hangs up."""
        answering = asyncio.create_task(self._answer(scope, incoming.body, send))
        hang_up = asyncio.create_task(incoming.hang_up())
        hang_up.add_done_callback(lambda _: answering.cancel())
        try:
            await answering
        except asyncio.CancelledError:
            if not hang_up.done():
                raise
        finally:
            hang_up.cancel()

    async def _answer(self, scope: Scope, body: bytes, send: Send) -> None:
        async with ThreadSensitiveContext():
            await request_started.asend(sender=type(self), scope=scope)
            request, refusal = self.create_request(scope, BytesIO(body))
            response = await self.run_get_response(request) if request else refusal
            assert response is not None
            try:
                await self.send_response(response, send)
            finally:
                response.close()
