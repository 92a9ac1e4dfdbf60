"""Field types and ids shared by the tables."""

import json
import ssl
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import models

ID_LENGTH = 255
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

to_json = json.JSONEncoder(separators=(",", ":")).encode


class JsonText(models.Field):
    """JSON kept as ASCII text: PostgreSQL's jsonb refuses NUL, and reorders keys."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else to_json(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)


def reference(to: str, **options: Any) -> Any:
    """A foreign key with no constraint: checking one would lock the parent row for every call."""
    return models.ForeignKey(to, models.DO_NOTHING, db_constraint=False, db_index=False, **options)


def first_id_at(moment: datetime) -> UUID:
    """The least id that `new_id` can give at this moment, so that a period is a range of ids."""
    milliseconds, micro = divmod(max(0, (moment - _EPOCH) // timedelta(microseconds=1)), 1000)
    return UUID(int=milliseconds << 80 | 7 << 76 | micro * 4 << 64 | 2 << 62)


def new_id(moment: datetime, position: int = 0) -> UUID:
    """A version 7 UUID that sorts by time, then by position in the turn."""
    # As unguessable as `secrets`, without a system call.
    random_bits = int.from_bytes(ssl.RAND_bytes(7)) >> 2
    return UUID(int=first_id_at(moment).int | position << 54 | random_bits)
