"""A reader's place in the event feed. It is encrypted, because places in the trail count every app's events."""

import base64
import secrets
import struct
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fcaudit import vault
from fcaudit.errors import RequestError

_NONCE_BYTES = 12
# Of one length, whatever the place.
_LAYOUT = struct.Struct(">Q64s")


class Place(NamedTuple):
    """The last event that was looked at. Its hash tells this trail from one that went on from a backup of it."""

    seq: int
    chain: str


def write(place: Place, reader: str) -> str:
    """Two cursors of one place differ, so that comparing them does not show whether the trail has grown."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    hidden = _cipher().encrypt(nonce, _LAYOUT.pack(place.seq, place.chain.encode()), reader.encode())
    return base64.urlsafe_b64encode(nonce + hidden).decode().rstrip("=")


def read(cursor: str, reader: str) -> Place:
    try:
        raw = base64.urlsafe_b64decode(cursor + "==")
        seq, chain = _LAYOUT.unpack(_cipher().decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], reader.encode()))
    except (ValueError, InvalidTag):
        raise RequestError(
            "The cursor is not one that this feed gave. It is damaged, or it comes from another app, "
            "another database or a key that is bound differently.",
            code="invalid_cursor",
        ) from None
    return Place(seq, chain.decode())


def _cipher() -> AESGCM:
    return AESGCM(vault.derived_key("feed cursors"))
