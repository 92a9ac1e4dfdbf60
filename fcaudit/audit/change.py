"""The one way to write: rows and their events commit together, or not at all."""

import logging
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from operator import itemgetter
from typing import Any, TypeVar

from django.db import Error, models
from django.utils import timezone

from fcaudit.audit import proofs, signing, tombstones
from fcaudit.audit.digests import digest, row_digest
from fcaudit.db import rows, sql
from fcaudit.errors import Unavailable
from fcaudit.models import Call, Event, ToolVersion, Turn
from fcaudit.models.fields import to_json

log = logging.getLogger("fcaudit.calls")
Result = TypeVar("Result")

_GIVE_UP_AFTER_S = 15
_event_values = itemgetter(*proofs.EVENT_FIELDS)


class Change:
    """Collects writes until `commit` sends them. Reads made meanwhile do not see them."""

    def __init__(self, by: str, stack: ExitStack, *, contended: bool) -> None:
        self.by = by
        self.now = timezone.now()
        # An earlier try lost a race, so locking first is now cheaper than losing again.
        self.contended = contended
        self._stack = stack
        self._begun = False
        self._inserts: dict[type[models.Model], list[models.Model]] = defaultdict(list)
        self._statements: list[rows.Statement] = []
        self._afterwards: list[Callable[[], object]] = []

    def begin(self) -> None:
        """Open the transaction now, for writes through the ORM."""
        if not self._begun:
            self._stack.enter_context(sql.atomic())
            self._begun = True

    def lock(self, *names: str) -> None:
        self.begin()
        sql.lock(*names)

    def insert(self, row: models.Model) -> None:
        self._inserts[type(row)].append(row)

    def execute(self, statement: str, *parameters: Any) -> None:
        self._statements.append(rows.Statement(statement, parameters))

    def after_commit(self, action: Callable[[], object]) -> None:
        self._afterwards.append(action)

    def record(
        self, app_id: int | None, kind: str, subject: str, data: Any = None, version: ToolVersion | None = None
    ) -> None:
        """Audit a change to anything but a call, such as a tool or a key."""
        # The nonce tells two equal changes from one event and a copy of it.
        columns = {"app_id": app_id, "kind": kind, "subject": subject, "data": data}
        self._event(secrets.token_hex(8), row_digest=version and row_digest(version), **columns)

    def add_turn(self, turn: Turn) -> None:
        self.insert(turn)
        kind = "turn_refused" if turn.refusal else "turn"
        self._event(app_id=turn.app_id, kind=kind, turn_id=turn.id, row_digest=row_digest(turn))

    def update_turn(self, turn: Turn, kind: str, data: Any = None, **columns: Any) -> None:
        """Only erasure changes a turn, and it holds a lock meanwhile."""
        digests = {"previous_digest": row_digest(turn)}
        turn.__dict__.update(columns)
        digests["row_digest"] = row_digest(turn)
        self._statements.append(rows.update(turn, list(columns)))
        self._event(app_id=turn.app_id, kind=kind, turn_id=turn.id, data=data, **digests)

    def add_call(self, call: Call) -> None:
        self.insert(call)
        self._call_event(call, "proposed")

    def update_call(self, call: Call, kind: str, data: Any = None, **columns: Any) -> None:
        """The commit fails as a race if anyone changed the call since it was read. Once for a call in a change."""
        if tombstones.is_erased(call):
            # A late result or a settling must not bring an erased actor's data back.
            data, columns = None, tombstones.emptied(columns)
        previous = {"previous_status": call.status, "previous_reason": call.reason}
        # Without this, an honest change would vouch for whatever had been done to the row since the last one.
        previous["previous_digest"] = call.__dict__.get("_digest") or row_digest(call)
        columns["revision"] = call.revision + 1
        call.__dict__.update(columns)
        self._statements.append(rows.update(call, list(columns)))
        self._call_event(call, kind, data=data, **previous)

    def _call_event(self, call: Call, kind: str, **columns: Any) -> None:
        state: dict[str, Any] = {"revision": call.revision, "status": call.status, "reason": call.reason}
        state["row_digest"] = call.__dict__["_digest"] = row_digest(call)
        self._event(app_id=call.app_id, kind=kind, call_id=call.id, **state, **columns)
        if call.ended:
            # A name that is no tool's is the model's own text, and a log cannot be erased.
            tool = call.tool if call.tool_version_id else None
            fields = {"call_id": call.id, "tool": tool, "status": call.status, "reason": call.reason}
            self.after_commit(lambda: log.info(kind, extra={"fields": fields}))

    def _event(self, nonce: str = "", **columns: Any) -> None:
        event = rows.new(Event, at=self.now, by=self.by, **columns)
        if event.data is not None:
            event.data_digest = digest(to_json(event.data))
        event.mac = signing.event_mac(proofs.encode(_event_values(event.__dict__)), nonce)
        self.insert(event)

    def flush(self) -> None:
        """Send what has been collected so far, inside the transaction, to keep a long load out of memory."""
        self.begin()
        self._send()
        self._statements.clear()
        self._inserts.clear()

    def _send(self) -> None:
        # On SQLite the events are inserted first, so a change to a stale call fails as a race and not at a guard.
        if self._statements or self._inserts:
            rows.write(self._statements, list(self._inserts.values()))


def commit(by: str, work: Callable[[Change], Result]) -> Result:
    """Run `work` and commit what it wrote. After a lost race it runs again, so it must read what it depends on."""
    give_up = time.monotonic() + _GIVE_UP_AFTER_S
    contended = False
    while True:
        try:
            with ExitStack() as stack:
                change = Change(by, stack, contended=contended)
                result = work(change)
                change._send()
            break
        except Error as error:
            if not sql.is_race(error):
                raise
            if time.monotonic() > give_up:
                raise Unavailable("Too many requests are changing the same thing. Try again.") from error
            time.sleep(random.uniform(0, 0.01) if contended else 0)
            contended = True
    for action in change._afterwards:
        action()
    return result
