"""The hashes and signatures that a stranger can check. It needs neither Django nor a secret."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

GENESIS = "0" * 64

# What the chain covers of an event. Its data is covered through a digest, so that it can be erased.
EVENT_FIELDS = (
    *("at", "call_id", "turn_id", "app_id", "kind", "by", "subject", "revision", "status", "reason"),
    *("previous_status", "previous_reason", "row_digest", "previous_digest", "data_digest"),
)
CHECKPOINT_FIELDS = ("seq", "head", "previous", "at")


@lru_cache(maxsize=256)
def time_text(moment: datetime) -> str:
    """SQLite gives times in UTC, with no zone."""
    if moment.tzinfo is not None and moment.tzinfo is not UTC:
        moment = moment.astimezone(UTC)
    return moment.isoformat("T", "microseconds")[:26] + "Z"


def _text(value: Any) -> str:
    return time_text(value) if isinstance(value, datetime) else str(value)


# One spelling for each value, whether it comes from memory, either database or an export.
encode = json.JSONEncoder(separators=(",", ":"), default=_text, check_circular=False).encode


def content_hash(text: str) -> bytes:
    return sha256(text.encode()).digest()


def salted(salt: bytes, content: bytes) -> str:
    return sha256(salt + content).hexdigest()


def link(previous: str, seq: int, event_id: int, event_text: str) -> str:
    return sha256(f"{previous} {seq} {event_id} {event_text}".encode()).hexdigest()


def statement(purpose: str, values: Iterable[Any]) -> bytes:
    """The bytes that are signed."""
    return encode([f"fcaudit {purpose} 1", *values]).encode()


def checkpoint_statement(checkpoint: Mapping[str, Any]) -> bytes:
    return statement("checkpoint", (checkpoint.get(name) for name in CHECKPOINT_FIELDS))


def is_signed(public_key: str, message: bytes, signature: Any) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(bytes.fromhex(signature), message)
    except (InvalidSignature, TypeError, ValueError):
        return False
    return True
