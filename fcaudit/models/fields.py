"""Field types and ids shared by the tables."""

import json
import ssl
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import models

from fcaudit.core import ids

ID_LENGTH = 255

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


def new_id(moment: datetime, position: int = 0) -> UUID:
    # As unguessable as `secrets`, without a system call.
    return ids.id_at(moment, position, int.from_bytes(ssl.RAND_bytes(7)))
