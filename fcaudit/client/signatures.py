"""For an HTTP handler or resolver: proof that a request came from fcaudit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from standardwebhooks import Webhook, WebhookVerificationError

from fcaudit.client.values import Json


class BadSignature(Exception):
    """Answer 401, which tells fcaudit that nothing was done."""


def verify_signature(secret: str | Sequence[str], body: bytes | str, headers: Mapping[str, str]) -> Json:
    """Gives the parsed body, if the raw `body` was signed in the last five minutes with one of the secrets."""
    for signer in [Webhook(one) for one in ([secret] if isinstance(secret, str) else secret)]:
        with suppress(WebhookVerificationError, ValueError):
            return signer.verify(body, dict(headers.items()))
    raise BadSignature("The request's signature is missing, wrong or too old.")
