"""For an HTTP handler or resolver: proof that a request came from fcaudit."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from standardwebhooks import Webhook, WebhookVerificationError

from fcaudit.client.values import Json


class BadSignature(Exception):
    """Answer 401, which tells fcaudit that nothing was done."""


def verify_signature(
    secret: str | Sequence[str], body: bytes | str, headers: Mapping[str, str], *, clock_allowance_s: float = 1
) -> Json:
    """Gives the parsed body, if the raw `body` was signed in the last five minutes with one of the secrets.

    A tool's call is also refused once its `not_after` is more than `clock_allowance_s` in the past. The gate has
    stopped waiting for it by then, and someone may have settled it as not done and repeated it.
    """
    request = _verified([secret] if isinstance(secret, str) else secret, body, headers)
    not_after = request.get("not_after") if isinstance(request, dict) else None
    if not_after is not None and (late_s := time.time() - not_after) > clock_allowance_s:
        raise BadSignature(f"The request arrived {late_s:.1f} s after its not_after, by this host's clock.")
    return request


def _verified(secrets: Sequence[str], body: bytes | str, headers: Mapping[str, str]) -> Json:
    for signer in [Webhook(secret) for secret in secrets]:
        with suppress(WebhookVerificationError, ValueError):
            return signer.verify(body, dict(headers.items()))
    raise BadSignature("The request's signature is missing, wrong or too old.")
