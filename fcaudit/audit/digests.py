"""Digests that tie an event to the row that reviewers read."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from fcaudit.models import Call, Turn

# Listed by name: a column added later must not change the digests already stored.
COVERED = {
    Call: (
        *("id", "app_id", "turn_id", "position", "created_at", "actor", "conversation", "run", "model", "mode"),
        *("tool", "raw_name", "raw_arguments", "wire", "tool_version_id", "is_write", "handler_type", "arguments"),
        *("fixups", "undeclared", "suggestion", "problems", "would_block", "needs_approval", "status", "reason"),
        *("fault", "result", "message", "told", "duplicate_of_id", "decided_by", "settled_by", "flagged"),
        *("attempts", "started_at", "ended_at", "revision"),
    ),
    Turn: (
        *("id", "app_id", "created_at", "by", "actor", "conversation", "run", "model", "dialect", "mode", "roles"),
        *("allowed_tools", "metadata", "finish_reason", "conclusion", "refusal", "idempotency_key", "ordinal"),
    ),
}


def _text(value: Any) -> str:
    return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else str(value)


_encode = json.JSONEncoder(separators=(",", ":"), default=_text).encode


def row_digest(row: Call | Turn) -> str:
    values = row.__dict__
    return hashlib.sha256(_encode([values[column] for column in COVERED[type(row)]]).encode()).hexdigest()
