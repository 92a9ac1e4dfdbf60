"""The WSGI application. Routes that take a key skip the middleware that only a browser needs."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import django
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.urls import get_resolver

_KEYED = ("/api/v1/", "/mcp")

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]


def create_application() -> Application:
    django.setup(set_prefix=False)
    with warnings.catch_warnings(action="ignore"):
        pages = WSGIHandler()
    middleware, settings.MIDDLEWARE = settings.MIDDLEWARE, []
    api = WSGIHandler()
    settings.MIDDLEWARE = middleware
    get_resolver().check()

    def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if not environ["PATH_INFO"].startswith(_KEYED):
            return pages(environ, start_response)
        response: Any = api(environ, start_response)
        try:
            # As a list, the body goes out with the headers in one write.
            return list(response)
        finally:
            response.close()

    return application
