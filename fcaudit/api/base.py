"""What every route shares: the key and its scopes, reading the body, and the form of errors."""

import json
import logging
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured, SuspiciousOperation
from django.db import Error
from django.http import HttpResponse
from django.utils.functional import cached_property
from rest_framework import exceptions
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.views import APIView

from fcaudit import shapes
from fcaudit.api import rates
from fcaudit.checks import jsontext
from fcaudit.db import sql
from fcaudit.errors import Forbidden, NotFound, RequestError, TooLarge, Unauthorized, Unavailable
from fcaudit.registry import keys

log = logging.getLogger(__name__)

# An oversized body is read and dropped up to this size, so that the client gets to read the refusal.
_MOST_DRAINED = 16 * shapes.LARGEST_BODY

_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


def answer(data: Any, status: int = 200) -> HttpResponse:
    # ASCII, so that no stored text can fail to encode.
    body = _encode(data).encode()
    headers = {"Content-Length": str(len(body)), "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return HttpResponse(body, content_type="application/json", status=status, headers=headers)


def error_answer(status: int, code: str, message: str) -> HttpResponse:
    return answer({"error": {"code": code, "message": jsontext.plain(message)}}, status)


def as_uuid(text: str, what: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise NotFound(f"There is no such {what}.") from None


class _AlwaysJson(BaseContentNegotiation):
    def select_parser(self, request: Request, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], "application/json"


class KeyedView(APIView):
    """The key must have one of `scopes`."""

    scopes: tuple[str, ...] = ()
    caller: keys.Caller
    granted: list[str]

    # HEAD would run `get`, and could use up a call's single hand-out.
    http_method_names = ["get", "post", "put", "delete"]
    content_negotiation_class: Any = _AlwaysJson
    renderer_classes = [JSONRenderer]
    permission_classes = []

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        found = _authenticate(token.strip()) if scheme.lower() == "bearer" else None
        if found is None:
            raise Unauthorized("Send a valid key, as the header 'Authorization: Bearer KEY'.")
        key, app = found
        self.caller, self.granted = keys.Caller(app, str(key), key.actor), key.scopes
        rates.admit(key)
        if not any(scope in key.scopes for scope in self.scopes):
            raise Forbidden(f"This needs a key with the scope '{' or '.join(self.scopes)}'.", code="missing_scope")
        if key.actor is not None and "tools" in self.scopes and request.method != "GET":
            # It could otherwise remove the ownership rule that keeps it from other actors' data.
            raise Forbidden("A tool's policy holds for every actor, and this key is bound to one.", code="wrong_actor")

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        return response

    # Not functools' decorator: before Python 3.12 it holds one lock for all instances, so a slow body would stall all.
    @cached_property
    def raw_body(self) -> bytes:
        environ, limit = self.request.META, shapes.LARGEST_BODY
        # Django would read a chunked body as empty, having no length for it.
        chunked = not environ.get("CONTENT_LENGTH") and environ.get("wsgi.input_terminated")
        stream = environ["wsgi.input"] if chunked else self.request._request
        body = stream.read(limit + 1)
        if len(body) > limit:
            for _ in range(_MOST_DRAINED // limit):
                if not stream.read(limit):
                    break
            raise TooLarge("The body is larger than 2 MiB.")
        return body

    def document(self) -> Any:
        """The body, with any poison in it kept as markers."""
        try:
            return jsontext.loads(self.raw_body)
        except jsontext.JsonError as error:
            raise RequestError(f"The body is not JSON: {error}", code="invalid_json") from None

    def clean_document(self) -> Any:
        document = self.document()
        if fault := jsontext.envelope_fault(document):
            raise RequestError(fault)
        return document

    def body(self, shape: type[shapes.Body]) -> shapes.Body:
        return shapes.read(shape, self.clean_document())

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, Error | ImproperlyConfigured):
            log.error("A request could not be served.", exc_info=exc)
            sql.recover()
            cause = "The database is unavailable." if isinstance(exc, Error) else str(exc)
            exc = Unavailable(f"{cause} Try again, with the same Idempotency-Key if you sent one.")
        if isinstance(exc, exceptions.MethodNotAllowed):
            response = error_answer(405, "method_not_allowed", f"This route takes {', '.join(self.allowed_methods)}.")
            response["Allow"] = ", ".join(self.allowed_methods)
            return response
        if isinstance(exc, SuspiciousOperation):
            exc = RequestError(str(exc))
        if not isinstance(exc, RequestError):
            raise exc
        response = error_answer(exc.status, exc.code, exc.message)
        if isinstance(exc, Unavailable):
            response["Retry-After"] = str(exc.retry_after_s)
        elif isinstance(exc, Unauthorized):
            response["WWW-Authenticate"] = "Bearer"
        return response


def _authenticate(token: str) -> Any:
    try:
        return keys.authenticate(token)
    except Error:
        # A request's first query is the one that meets a connection which a restart of the database broke.
        sql.recover()
        return keys.authenticate(token)
