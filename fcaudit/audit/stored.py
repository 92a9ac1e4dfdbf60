"""Rows read in the form in which they are hashed, which is the same on both engines."""

from typing import Any

from fcaudit.audit import proofs


def columns(names: tuple[str, ...], table: str) -> str:
    return ", ".join(f'{table}."{name}"' for name in names)


def id_text(stored: Any) -> Any:
    """SQLite keeps a UUID without its dashes."""
    if type(stored) is str:
        return f"{stored[:8]}-{stored[8:12]}-{stored[12:16]}-{stored[16:20]}-{stored[20:]}"
    return stored if stored is None else str(stored)


def event_values(stored: tuple[Any, ...]) -> tuple[Any, ...]:
    """`stored` holds `proofs.EVENT_FIELDS`."""
    return (stored[0], id_text(stored[1]), id_text(stored[2]), *stored[3:])


def event_text(stored: tuple[Any, ...]) -> str:
    return proofs.encode(event_values(stored))
