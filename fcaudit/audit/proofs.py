"""The hash chain and its signed checkpoints, as an outside auditor can check them: with no Django and no secret.

The same code follows the chain in the database (`verification.py`) and in an export (`offline.py`).
"""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from fcaudit.audit import proofs

GENESIS = "0" * 64

# The `type` of an export's first line.
WHOLE_EXPORT, ACTOR_EXPORT = "fcaudit export", "fcaudit actor export"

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


class Broken(Exception):
    """`seq` is the place in the trail at which the damage shows, if it has one."""

    def __init__(self, seq: Any, text: str) -> None:
        super().__init__(text)
        self.order = seq if isinstance(seq, int) else float("inf")


class BadInput(Exception):
    """A file or key that was given cannot be used, so nothing is known about the trail."""


def event_name(seq: Any, event_id: Any, event: Mapping[str, Any]) -> str:
    about = next((f"{one} {event[f'{one}_id']}" for one in ("call", "turn") if event[f"{one}_id"]), event["subject"])
    place = "Unsealed record" if seq is None else f"Record {seq}"
    # The text may be a forger's, so it gets no control characters into the terminal.
    return ascii(f"{place} (event {event_id}, {event['kind']}, {about})")[1:-1]


def read_checkpoint(path: str, public_key: str) -> dict[str, Any]:
    """From a file that holds a checkpoint, or a JSON report that carries one."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise BadInput(f"{path} is not JSON. Make a checkpoint with: fcaudit checkpoint") from None
    checkpoint = document.get("checkpoint", document) if isinstance(document, dict) else None
    if not isinstance(checkpoint, dict) or "signature" not in checkpoint:
        raise BadInput(f"{path} holds no checkpoint. Make one with: fcaudit checkpoint")
    if not proofs.is_signed(public_key, proofs.checkpoint_statement(checkpoint), checkpoint["signature"]):
        raise BadInput(f"The checkpoint in {path} was changed, or was not signed with this trail's key.")
    return checkpoint


class Chain:
    """Recomputes the chain from its first event. `kept` is a checkpoint that was kept outside the database."""

    def __init__(self, public_key: str, kept: Mapping[str, Any] | None = None) -> None:
        self._public_key, self._kept = public_key, kept
        self.seq, self._head = 0, proofs.GENESIS
        self._signed_seq, self._signed_head = 0, proofs.GENESIS

    def follow(self, seq: Any, event_id: Any, event_text: str, stored_link: Any) -> str | None:
        """Take the next sealed event. Gives what is wrong with it, if anything."""
        expected = self.seq + 1
        if isinstance(seq, int) and seq > expected:
            lost = f"Record {expected} is" if seq == expected + 1 else f"Records {expected} to {seq - 1} are"
            raise Broken(expected, f"{lost} missing.")
        self.seq, self._head = expected, proofs.link(self._head, expected, event_id, event_text)
        if seq != expected or stored_link != self._head:
            return "does not fit the chain: it was changed, moved or inserted"
        if self._kept and seq == self._kept["seq"] and self._head != self._kept["head"]:
            return "is not the one that the given checkpoint signed: the trail was rewritten at or before it"
        return None

    def close(self, checkpoint: Mapping[str, Any]) -> None:
        """Take the checkpoint that stands at the event just followed."""
        seq = checkpoint["seq"]
        if not proofs.is_signed(self._public_key, proofs.checkpoint_statement(checkpoint), checkpoint["signature"]):
            raise Broken(seq, f"Checkpoint {seq} was changed, or was not signed with this key.")
        first = self._signed_seq + 1
        if checkpoint["previous"] != self._signed_head:
            raise Broken(first, f"A checkpoint is missing from records {first} to {seq}, before checkpoint {seq}.")
        if (seq, checkpoint["head"]) != (self.seq, self._head):
            raise Broken(first, f"Records {first} to {seq} are not those that checkpoint {seq} signed.")
        self._signed_seq, self._signed_head = self.seq, self._head

    def finish(self) -> None:
        if self._signed_seq != self.seq:
            first = self._signed_seq + 1
            raise Broken(first, f"Checkpoint {self.seq} is missing, so records {first} to {self.seq} are unsigned.")
        if self._kept and self._kept["seq"] > self.seq:
            lost = f"Records {self.seq + 1} to {self._kept['seq']} are missing"
            raise Broken(self.seq + 1, f"{lost}: the trail was cut off before the given checkpoint.")
