"""Behind a TLS proxy, the one piece of middleware that routes with a key get."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from fcaudit.api.base import error_answer

View = Callable[[HttpRequest], HttpResponse]


def guard_keys(view: View) -> View:
    strict = f"max-age={settings.SECURE_HSTS_SECONDS}; includeSubDomains; preload"

    def guarded(request: HttpRequest) -> HttpResponse:
        if request.is_secure():
            response = view(request)
            response["Strict-Transport-Security"] = strict
            return response
        # With no such header the request came from the private network, not through the proxy.
        if "HTTP_X_FORWARDED_PROTO" not in request.META:
            return view(request)
        # A redirect would work, and so hide that every request sends the key in the clear first.
        return error_answer(400, "https_required", "Use https://. Replace this key: it was sent unencrypted.")

    return guarded
