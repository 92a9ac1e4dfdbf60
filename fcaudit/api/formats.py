"""JSON in and out, whatever the request's Content-Type and Accept say, and the one form of an error."""

import json
import logging
from collections.abc import Mapping
from typing import IO, Any

from django.core.exceptions import ImproperlyConfigured, SuspiciousOperation
from django.db import Error
from django.http import HttpResponse
from django.template.defaultfilters import pluralize
from rest_framework import exceptions
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from fcaudit.api import validation
from fcaudit.api.validation import LARGEST_BODY, LARGEST_CATALOGUE, MOST_CATALOGUE_VALUES, MOST_VALUES, limit_values
from fcaudit.errors import ApiKeyExpired, RequestError, TooLarge, Unavailable
from fcaudit.policy import jsontext

# An oversized body is read and dropped up to this size, so that the client gets to read the refusal.
_MOST_DRAINED = 16 * LARGEST_BODY
log = logging.getLogger(__name__)
PRIVATE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class JsonTextParser(BaseParser):
    """Keeps unsafe JSON, such as a repeated key, as markers, so that one bad call does not refuse its whole turn."""

    media_type = "application/json"
    largest, most_values = LARGEST_BODY, MOST_VALUES

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: Any = None) -> Any:
        body = stream.read(self.largest + 1)
        if len(body) > self.largest:
            for _ in range(_MOST_DRAINED // LARGEST_BODY):
                if not stream.read(LARGEST_BODY):
                    break
            raise TooLarge(f"The body is larger than {self.largest // 2**20} MiB.")
        parser_context["request"].raw_body = body
        limit_values(body, self.most_values)
        try:
            return jsontext.loads(body)
        except jsontext.JsonError as error:
            raise RequestError(f"The body is not JSON: {error}", code="invalid_json") from None


class CatalogueParser(JsonTextParser):
    largest, most_values = LARGEST_CATALOGUE, MOST_CATALOGUE_VALUES


class AsciiJsonRenderer(BaseRenderer):
    """Writes ASCII, so that no stored text, not even a lone surrogate, can fail to encode."""

    media_type = "application/json"
    format = "json"
    charset = None
    encoder = json.JSONEncoder(separators=(",", ":"), default=str)

    def render(
        self, data: Any, accepted_media_type: str | None = None, renderer_context: Mapping[str, Any] | None = None
    ) -> bytes:
        return b"" if data is None else self.encoder.encode(data).encode()


class AlwaysJson(BaseContentNegotiation):
    """`curl -d` calls its body a form, and Prometheus asks for text. Neither is a reason to refuse them."""

    def select_parser(self, request: Request, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


def answer(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> HttpResponse:
    """A JSON response that is already rendered, for use outside a DRF view too."""
    body = AsciiJsonRenderer().render(data)
    headers = {"Content-Length": str(len(body)), **PRIVATE_HEADERS, **(headers or {})}
    return HttpResponse(body, content_type=AsciiJsonRenderer.media_type, status=status, headers=headers)


def error_answer(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> HttpResponse:
    return answer({"error": {"code": code, "message": jsontext.plain(message)}}, status, headers)


def exception_handler(error: Exception, context: dict[str, Any]) -> HttpResponse | None:
    """Turns an error into `{"error": {"code", "message"}}`. None leaves it to Django, as a 500.

    It also runs on the event loop, so it must not block.
    """
    match error:
        case Unavailable():
            return error_answer(error.status, error.code, error.message, {"Retry-After": str(error.retry_after_s)})
        case ApiKeyExpired():
            return error_answer(error.status, error.code, error.message, {"WWW-Authenticate": "Bearer"})
        case RequestError():
            return error_answer(error.status, error.code, error.message)
        case exceptions.ValidationError():
            return error_answer(400, "invalid_request", validation.describe(error))
        case SuspiciousOperation():
            return error_answer(400, "invalid_request", str(error))
        case exceptions.AuthenticationFailed():
            challenge = context["view"].get_authenticate_header(context["request"])
            return error_answer(401, "unauthorized", str(error.detail), {"WWW-Authenticate": challenge})
        case exceptions.MethodNotAllowed():
            allowed = ", ".join(context["view"].allowed_methods)
            return error_answer(405, "method_not_allowed", f"This route takes {allowed}.", {"Allow": allowed})
        case exceptions.Throttled(wait=wait_s):  # type: ignore[misc]
            rights = context["request"].auth.key
            who, rate = "user" if rights.id is None else "key", rights.rate_per_minute
            message = f"This {who} may make {rate:,} request{pluralize(rate)} a minute."
            return error_answer(429, "rate_limited", message, {"Retry-After": str(wait_s)})
        case exceptions.APIException():
            return error_answer(error.status_code, str(error.get_codes()), str(error.detail))
        case Error() | ImproperlyConfigured():
            log.error("A request could not be served.", exc_info=error)
            cause = "The database is unavailable." if isinstance(error, Error) else str(error)
            advice = "Try again, with the same Idempotency-Key if you sent one."
            return exception_handler(Unavailable(f"{cause} {advice}"), context)
    return None
