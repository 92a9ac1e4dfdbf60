"""Reads an app's recorded calls back, oldest first, a page at a time, with what surrounded each."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from fcaudit.core import end_states, rule_variables
from fcaudit.core.calls import Json, Mode
from fcaudit.core.ids import first_id_at
from fcaudit.core.needs import Conversation, PastCall, Said
from fcaudit.core.rule_results import RuleResults
from fcaudit.engine import catalog
from fcaudit.engine.database import sql
from fcaudit.engine.store import columns, conversations
from fcaudit.models import App, Call
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.omissions import ERASED
from fcaudit.registry.tools.backtest.judge import ALLOWED, Verdict, problems_from

_CALLS_AT_ONCE = 250
# Read as text, and parsed only for the calls that need them.
_JSON_COLUMNS = ("arguments", "result", "problems", "rulings", "turn__roles", "turn__allowed_tools", "turn__context")
_COLUMNS = (
    *("id", "turn_id", "created_at", "ended_at", "tool", "actor", "conversation", "run", "mode", "tool_version_id"),
    *("raw_arguments", "status", "reason", "message", "would_block", "needs_approval", "duplicate_of_id"),
    *("keyless_run", "settled_by", "turn__run_key", "turn__idempotency_key", "turn__encrypted_inputs"),
)
_OWNERS = """SELECT record.owner, record.revoked_at, record.granted_by_id, granting.tool FROM fcaudit_ownership record
    LEFT JOIN fcaudit_call granting ON granting.id = record.granted_by_id
    WHERE record.resource_id = %s AND record.app_id = %s AND record.resource_type = %s"""


class Owner(NamedTuple):
    """An ownership record."""

    actor: str
    revoked_at: datetime | None
    granted_by: UUID | None
    granting_tool: str | None


class FactRead(NamedTuple):
    id: UUID
    tool: str
    arguments: Json | None
    status: Any
    reason: str | None
    result: Any


class Record:
    """One app's calls. It keeps the conversations and ownership records that were read last, so use one for a pass."""

    def __init__(self, app: App) -> None:
        self.app, self.setup = app, catalog.of(app)
        self.said_in = lru_cache(maxsize=64)(lambda conversation: conversations.said(self.setup, conversation))
        self.calls_in = lru_cache(maxsize=16)(lambda conversation: conversations.calls(self.setup, conversation))
        self.owners = lru_cache(maxsize=20_000)(self._owners)
        self.definition = lru_cache(maxsize=1024)(lambda version_id: catalog.definition(app.pk, version_id))

    def count(self, *, since: datetime | None = None, tools: Collection[str] | None = None) -> int:
        return self._selected(since, None, tools).count()

    def called_among(self, tools: Collection[str], *, since: datetime | None = None) -> set[str]:
        return set(self._selected(since, None, tools).order_by().values_list("tool", flat=True).distinct())

    def start_of_last(self, count: int, tool: str) -> datetime | None:
        """The time of the first of a tool's last `count` calls, or None if it has fewer."""
        times = self._selected(None, None, [tool]).order_by("-id").values_list("created_at", flat=True)
        return next(iter(times[count - 1 : count]), None)

    def calls(
        self, *, since: datetime | None = None, until: datetime | None = None, tools: Collection[str] | None = None
    ) -> Iterator["RecordedCall"]:
        """Those that a model proposed, from `since` up to but not at `until`. The reads for facts are left out."""
        texts = [Cast(column, TextField()) for column in _JSON_COLUMNS]
        rows = self._selected(since, until, tools).order_by("id").values_list(*_COLUMNS, *texts)
        page = list(rows[:_CALLS_AT_ONCE])
        while page:
            yield from (RecordedCall(self, *row) for row in page)
            page = list(rows.filter(id__gt=page[-1][0])[:_CALLS_AT_ONCE]) if len(page) == _CALLS_AT_ONCE else []

    def _selected(
        self, since: datetime | None, until: datetime | None, tools: Collection[str] | None
    ) -> QuerySet[Call]:
        calls = Call.objects.filter(app=self.app, fact_for__isnull=True)
        calls = calls.filter(id__gte=first_id_at(since)) if since else calls
        calls = calls.filter(id__lt=first_id_at(until)) if until else calls
        return calls if tools is None else calls.filter(tool__in=list(tools))

    def _owners(self, resource_type: str, resource_id: str) -> list[Owner]:
        """Revoked records too. It is plain SQL, as the ORM would take longer than judging the call."""
        if "\0" in resource_id:
            return []
        with connection.cursor() as cursor:
            cursor.execute(_OWNERS, [resource_id, self.app.pk, resource_type])
            return [
                Owner(actor, revoked_at and sql.aware(revoked_at), call and sql.as_uuid(call), tool)
                for actor, revoked_at, call, tool in cursor.fetchall()
            ]


@dataclass(eq=False, repr=False)
class RecordedCall:
    """A call as it was stored, so with masks for redacted values."""

    record: Record
    id: UUID
    turn_id: UUID
    at: datetime
    ended_at: datetime | None
    tool: str
    actor: str | None
    conversation: str | None
    run: str | None
    mode: Mode
    version_id: int | None
    # JSON text of the arguments as they came.
    raw_arguments: str
    _status: str
    reason: str | None
    _message: str
    _would_block: str | None
    _needs_approval: bool
    _duplicate_of: UUID | None
    keyless_run: str | None
    settled_by: str | None
    run_key: str | None
    _idempotency_key: str | None
    encrypted_inputs: str | None
    _arguments: str | None
    _result: str | None
    _problems: str | None
    _rulings: str | None
    _roles: str | None
    _allowed_tools: str | None
    _context: str | None

    @cached_property
    def arguments(self) -> Json | None:
        """None if they could not be read, or are erased."""
        arguments = _parsed(self._arguments)
        return arguments if isinstance(arguments, dict) and not self.is_erased else None

    @cached_property
    def result(self) -> Any:
        return _parsed(self._result)

    @cached_property
    def status(self) -> str:
        """How it ended: for a replayed call, in the log. It is `allowed` if the call was only checked."""
        return end_states.status_in_log(self._message, self.result) if self._status == "allowed" else self._status

    @property
    def is_erased(self) -> bool:
        return self.raw_arguments == f'"{ERASED}"'

    @property
    def is_replayed(self) -> bool:
        return self.mode == "check" and (self._idempotency_key or "").startswith(Call.REPLAYED)

    @property
    def version(self) -> ToolDefinition | None:
        """The definition that judged it."""
        return self.record.definition(self.version_id) if self.version_id else None

    @cached_property
    def rulings(self) -> RuleResults:
        return columns.rulings_from(_parsed(self._rulings))

    @property
    def roles(self) -> list[str]:
        return _parsed(self._roles) or []

    @property
    def allowed_tools(self) -> list[str] | None:
        return _parsed(self._allowed_tools)

    @property
    def context(self) -> Json | None:
        return _parsed(self._context)

    @cached_property
    def was(self) -> Verdict:
        """The gate's verdict at the time. A call that was held is `held`, whatever the person then said."""
        if self._duplicate_of:
            return Verdict("duplicate", "duplicate")
        rules = tuple(rule for rule in self.rulings.rules if rule.result in ("broken", "error"))
        if self._needs_approval and not (self.version and self.version.observe):
            asks_user = self.rulings.question is not None
            return Verdict("held", "confirmation_required" if asks_user else "approval_required", rules=rules)
        if self._status in ("blocked", "skipped"):
            return Verdict("blocked", self.reason, problems_from(_parsed(self._problems) or ()), rules)
        if self._would_block:
            return Verdict("allowed", self._would_block, problems_from(_parsed(self._problems) or ()), rules)
        return ALLOWED

    def fact_reads(self) -> list[FactRead]:
        """The reads that gave its facts when it was to run. None is made for a call that is only checked."""
        if self.mode == "check" or not self.rulings.facts:
            return []
        reads = Call.objects.filter(pk__in=self.rulings.facts.values())
        return [FactRead(*row) for row in reads.values_list(*FactRead._fields)]

    @property
    def said(self) -> list[str]:
        """The user's messages up to this call, as rules see them. They are unredacted, so never show them."""
        return rule_variables.merged(self.said_by_turn or ())

    @property
    def said_by_turn(self) -> Sequence[Said] | None:
        """None if the conversation is too long to read."""
        whole = self.record.said_in(self._history)
        return whole and [one for one in whole if one.turn_id <= self.turn_id]

    @property
    def earlier(self) -> Sequence[PastCall] | None:
        """The conversation's calls before this one, with their results. None if there are too many to read."""
        if (whole := self.record.calls_in(self._history)) is None:
            return None
        for place, one in enumerate(whole):
            if one.id == self.id:
                return whole[:place]
        return [one for one in whole if one.id < self.id]

    @property
    def _history(self) -> Conversation:
        """Only what names the conversation is filled in, so that all its calls share one reading."""
        run_key = None if self.conversation else self.run_key
        turn_id = UUID(int=0) if self.conversation or run_key else self.turn_id
        return Conversation(self.actor, self.conversation, run_key, turn_id, self.mode, self.rulings.bound_key)


def _parsed(text: str | None) -> Any:
    return None if text is None else json.loads(text)
