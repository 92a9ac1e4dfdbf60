"""Encryption and keyed digests. Their keys derive from SECRET_KEY, which is never in the database."""

import base64
import hmac
from functools import cache

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured


@cache
def derived_key(purpose: str) -> bytes:
    return hmac.digest(settings.SECRET_KEY.encode(), f"fcaudit {purpose}".encode(), "sha256")


@cache
def _cipher() -> Fernet:
    return Fernet(base64.urlsafe_b64encode(derived_key("encryption")))


def encrypt(text: str) -> str:
    return _cipher().encrypt(text.encode()).decode()


def decrypt(token: str) -> str:
    try:
        return _cipher().decrypt(token).decode()
    except InvalidToken:
        raise ImproperlyConfigured(
            "The database was written with another secret key. Every process needs the same FCAUDIT_SECRET_KEY, "
            "or the same secret.key in FCAUDIT_DATA_DIR."
        ) from None
