"""Who may send a body, and how large. This is settled from a request's headers, before any of its body is read."""

from collections.abc import MutableMapping
from functools import lru_cache
from importlib import import_module
from io import BytesIO
from typing import Any

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.core.exceptions import SuspiciousOperation
from django.core.handlers.asgi import ASGIRequest
from django.db import Error
from django.urls import Resolver404, resolve
from rest_framework.exceptions import APIException

from fcaudit.api import validation
from fcaudit.engine.database import threads
from fcaudit.errors import ApiKeyExpired

Scope = MutableMapping[str, Any]

# A server buffers about this much for each connection in any case. The sign-in form is far smaller.
SMALL_BODY = 2**16


def declared_size(scope: Scope) -> int | None:
    """The body's size by its headers, or None if they do not say, as for a chunked body."""
    headers = dict(scope["headers"])
    if b"transfer-encoding" in headers:
        return None
    length = headers.get(b"content-length", b"0" if scope["http_version"].startswith("1") else b"")
    return int(length) if length.isdigit() and len(length) < 20 else None


@lru_cache(maxsize=256)
def view_for(path: str) -> Any:
    try:
        return resolve(path).func
    except Resolver404:
        return None


def largest_api_body(path: str) -> int:
    if path.startswith("/proxy/"):
        return validation.LARGEST_PROXIED_BODY
    return validation.LARGEST_CATALOGUE if path in validation.CATALOGUE_ROUTES else validation.LARGEST_BODY


async def may_send_body(scope: Scope, path: str) -> bool:
    """For a route that takes an API key: whether the body is small, or comes with an API key of the route's scope.

    The view checks the key again, and words any refusal.
    """
    size, view = declared_size(scope), view_for(path)
    if size is not None and size <= SMALL_BODY:
        return True
    if view is None:
        return False
    if not (has_good_key := getattr(getattr(view, "cls", None), "has_good_key", None)):
        return True
    try:
        return await has_good_key(ASGIRequest(scope, BytesIO()))
    except (APIException, ApiKeyExpired, SuspiciousOperation, UnicodeError, Error):
        return False


async def largest_form(scope: Scope) -> int:
    """For a route of the admin. Only someone who is signed in has a large form to send, such as a tool's schema."""
    size = declared_size(scope)
    if (size is None or size > SMALL_BODY) and await _is_signed_in(scope):
        return settings.DATA_UPLOAD_MAX_MEMORY_SIZE or validation.LARGEST_BODY
    return SMALL_BODY


async def _is_signed_in(scope: Scope) -> bool:
    try:
        cookie = ASGIRequest(scope, BytesIO()).COOKIES.get(settings.SESSION_COOKIE_NAME)
        session = import_module(settings.SESSION_ENGINE).SessionStore(cookie)
        return bool(cookie and await threads.run(session.get, SESSION_KEY))
    except (Error, ValueError):
        return False
