"""Turns and their calls, and the requests that are waiting for them."""

from typing import Any
from uuid import UUID

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Lower

from fcaudit.models.fields import ID_LENGTH, JsonText, reference


class Status(models.TextChoices):
    BLOCKED = "blocked"
    DUPLICATE = "duplicate"
    ALLOWED = "allowed"
    HELD = "held"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    RETURNED = "returned"
    REFUSED = "refused"
    FAILED = "failed"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"


UNENDED = (Status.HELD, Status.QUEUED, Status.RUNNING)


def _filter_index(column: str, *, sparse: bool = False) -> models.Index:
    """Serves one filter of the calls API and the admin, newest first."""
    condition = Q(**{f"{column}__isnull": False}) if sparse else None
    return models.Index(fields=["app", column, "id"], condition=condition, name=f"call_by_{column}")


class Call(models.Model):
    """One proposed tool call, and its audit row. Every change comes with an event.

    This is how a call is stored and reviewed. `core.calls.Call` is the same call as the gate works with it.
    """

    app_id: int
    turn_id: UUID
    tool_version_id: Any
    duplicate_of_id: UUID | None
    fact_for_id: UUID | None

    # What was proposed, and by whom.
    id = models.UUIDField(primary_key=True)
    app = reference("App", related_name="+")
    turn = reference("Turn", related_name="calls")
    position = models.PositiveSmallIntegerField()
    created_at = models.DateTimeField()
    actor = models.CharField(max_length=ID_LENGTH, null=True)
    conversation = models.CharField(max_length=ID_LENGTH, null=True)
    run = models.CharField(max_length=ID_LENGTH, null=True)
    model = models.CharField(max_length=ID_LENGTH, null=True)
    mode = models.CharField(max_length=8)
    tool = models.CharField(max_length=ID_LENGTH)
    # JSON text of the name, kept only where `tool` had to be escaped or cut.
    raw_name = models.TextField(null=True)
    # JSON text of the arguments as they came, but for redaction. Read it with `jsontext.loads`.
    raw_arguments = models.TextField()
    # What the dialect needs in order to answer, such as the provider's call id.
    wire = JsonText()

    # What the checks found.
    tool_version = reference("ToolVersion", null=True, related_name="+")
    is_write = models.BooleanField(default=False)
    # Nobody had said whether the tool changes anything, so it only counts as a write. Null for false.
    effect_undeclared = models.BooleanField(null=True)
    handler_type = models.CharField(max_length=8, default="")
    arguments = JsonText(null=True)
    fixups = JsonText(default=list)
    undeclared = JsonText(default=list)
    suggestion = models.CharField(max_length=128, null=True)
    problems = JsonText(default=list)
    would_block = models.CharField(max_length=32, null=True)
    needs_approval = models.BooleanField(default=False)

    # What its business rules made of it. `engine/store/columns.py` has the form.
    rulings = JsonText(null=True)
    # The call whose rules asked for this one.
    fact_for = reference("Call", null=True, related_name="fact_calls")

    # How it went.
    status = models.CharField(max_length=16, choices=Status)
    reason = models.CharField(max_length=32, null=True)
    fault = models.CharField(max_length=16, null=True)
    result = JsonText(null=True)
    # A refusal's words, or what broke. Only a refusal's reach the model.
    message = models.TextField(default="")
    # Fixed when the call first ends: settling does not change what the model read.
    told = JsonText(null=True)
    duplicate_of = reference("Call", null=True, related_name="repeats")
    decided_by = models.TextField(null=True)
    settled_by = models.TextField(null=True)
    # A result arrived after the call had been settled.
    flagged = models.BooleanField(default=False)
    # Set while that result contradicts the settling, and nobody has looked at it.
    disputed_at = models.DateTimeField(null=True)
    # The digests of the key that settling freed, so that a late success can take it again.
    freed_key = JsonText(null=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    # What execution needs in order to resume.
    revision = models.PositiveIntegerField(default=0)
    # The true arguments, while `arguments` shows a mask and the call has not ended.
    encrypted_arguments = models.TextField(null=True)
    # Positions of the earlier calls that must end first.
    waits_for = JsonText(default=list)
    sequential = models.BooleanField(default=False)
    # A later call of the turn, or a repeat, waits for this one.
    awaited = models.BooleanField(default=False)
    # For a write without a business key: a digest of the run and actor within which it is unique.
    keyless_run = models.CharField(max_length=40, null=True)
    # Only releases up to 0.2 set these two. They stay because stored digests cover them.
    footprint = JsonText(null=True)
    claim_pending = models.BooleanField(default=False)
    # These two are null for false, so that they leave the digests of older rows as they are.
    in_line = models.BooleanField(null=True)
    has_context = models.BooleanField(null=True)
    # It was held or had to wait, so ownership is checked again before it starts.
    recheck = models.BooleanField(default=False)
    # The first attempt that may have had an effect, and why it did not finish.
    doubt_attempt = models.PositiveSmallIntegerField(null=True)
    doubt_reason = models.CharField(max_length=32, null=True)
    # Set while a request that timed out is still open: when the worker will close it at the latest.
    listening_until = models.DateTimeField(null=True)
    # Held: when approval expires. Queued: when it may start, or null while it waits. Running: when it is given up.
    # Queued, and kept for the app to collect after a person's yes: when that yes lapses.
    due_at = models.DateTimeField(null=True)
    # Its turn's place in a trace, so that whoever runs it, however much later, stays in that trace.
    traceparent = models.TextField(null=True)
    tracestate = models.TextField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["turn", "position"], name="call_position"),
            models.CheckConstraint(condition=Q(status__in=Status.values), name="call_status"),
            models.CheckConstraint(
                condition=Q(status__in=UNENDED, ended_at__isnull=True)
                | (~Q(status__in=UNENDED) & Q(ended_at__isnull=False, encrypted_arguments__isnull=True)),
                name="call_ended",
            ),
            models.CheckConstraint(
                condition=Q(attempts=0) | ~Q(status__in=[Status.BLOCKED, Status.ALLOWED, Status.SKIPPED]),
                name="call_stopped_never_ran",
            ),
        ]
        indexes = [
            models.Index(fields=["app", "id"], name="call_by_app"),
            *(_filter_index(column) for column in ("status", "tool", "actor")),
            *(_filter_index(column, sparse=True) for column in ("reason", "conversation", "model", "would_block")),
            # The sweeper and the workers look only at what has not ended.
            models.Index(fields=["status", "due_at"], condition=Q(ended_at__isnull=True), name="call_unended"),
            models.Index(fields=["duplicate_of"], condition=Q(duplicate_of__isnull=False), name="call_repeats"),
            # The queue of unknown outcomes lists the disputed calls too.
            models.Index(fields=["app", "id"], condition=Q(disputed_at__isnull=False), name="call_disputed"),
            # Each write without a business key looks here for the same write.
            models.Index(
                fields=["app", "tool", "mode"],
                condition=Q(effect_undeclared__isnull=True) & (Q(status="unknown") | Q(listening_until__isnull=False)),
                name="call_in_doubt",
            ),
        ]

    # How the Idempotency-Key of a replayed call's turn starts.
    REPLAYED = "replay:"

    def __str__(self) -> str:
        return f"{self.tool} {self.id}"

    @property
    def ended(self) -> bool:
        return self.status not in UNENDED

    @property
    def is_replayed(self) -> bool:
        return self.mode == "check" and (self.turn.idempotency_key or "").startswith(self.REPLAYED)

    @property
    def has_result(self) -> bool:
        return self.status in (Status.SUCCEEDED, Status.RETURNED)


class Turn(models.Model):
    """One model response, or a request that was refused. It is written once."""

    app_id: int

    id = models.UUIDField(primary_key=True)
    app = reference("App", related_name="+")
    created_at = models.DateTimeField()
    by = models.TextField()
    actor = models.CharField(max_length=ID_LENGTH, null=True)
    conversation = models.CharField(max_length=ID_LENGTH, null=True)
    run = models.CharField(max_length=ID_LENGTH, null=True)
    model = models.CharField(max_length=ID_LENGTH, null=True)
    dialect = models.CharField(max_length=32, default="")
    mode = models.CharField(max_length=8, default="")
    roles = JsonText(null=True)
    allowed_tools = JsonText(null=True)
    metadata = JsonText(null=True)
    # What the user said, and what the app vouches for. If they were redacted, `encrypted_inputs` has them whole.
    said = JsonText(null=True)
    context = JsonText(null=True)
    encrypted_inputs = models.TextField(null=True)
    finish_reason = models.TextField(null=True)
    # What `next` is once every call has ended.
    conclusion = models.CharField(max_length=16, default="")
    # For a refused request: its error, and the start of its body unless a tool of the app redacts anything.
    refusal = JsonText(null=True)

    idempotency_key = models.CharField(max_length=ID_LENGTH, null=True)
    body_digest = models.CharField(max_length=40, null=True)

    # Each turn carries its run's counts forward. Two concurrent turns cannot get the same ordinal.
    run_key = models.CharField(max_length=40, null=True)
    ordinal = models.PositiveIntegerField(default=1)
    run_state = JsonText(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["run_key", "ordinal"], condition=Q(run_key__isnull=False), name="turn_order_in_run"
            ),
            models.UniqueConstraint(
                fields=["app", "idempotency_key"], condition=Q(idempotency_key__isnull=False), name="turn_idempotency"
            ),
        ]
        indexes = [
            models.Index(
                fields=["app", "conversation"], condition=Q(conversation__isnull=False), name="turn_by_conversation"
            ),
            models.Index(fields=["app", "id"], condition=Q(refusal__isnull=False), name="turn_refused"),
            models.Index(
                F("app"), Lower("actor"), F("id"), condition=Q(refusal__isnull=False), name="turn_refused_actor"
            ),
            # For an actor's export. On the plain column, SQLite would also pick it to read one conversation, and then
            # go through all of that actor's turns.
            models.Index(Lower("actor"), F("app"), F("id"), condition=Q(actor__isnull=False), name="turn_by_actor"),
        ]

    def __str__(self) -> str:
        return str(self.id)


class TurnWords(models.Model):
    """What the user and the agent wrote in one turn, if its app keeps that. It is not audited."""

    # That of its turn, with which it is erased.
    id = models.UUIDField(primary_key=True)
    # A digest of the app and the conversation.
    thread = models.CharField(max_length=40)
    # `audit/privacy/words.py` has the form.
    encrypted = models.TextField()

    class Meta:
        indexes = [models.Index(fields=["thread", "id"], name="words_by_thread")]

    def __str__(self) -> str:
        return f"words of turn {self.id}"


class WaitingRequest(models.Model):
    """A request that waits for a turn with calls for the app to run. The one with the highest id is handed them."""

    turn_id = models.UUIDField(db_index=True)
    # It counts no longer than this, in case its process dies.
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"request {self.pk}"


class OpenMcpCall(models.Model):
    """A write whose MCP client has not been told how it ended. If the client sends it again, it gets that outcome."""

    # The app's keyed digest of the actor, the conversation, the tool and the arguments.
    fingerprint = models.CharField(max_length=40, primary_key=True)
    # No foreign key: retention may remove the turn.
    turn_id = models.UUIDField()
    # A digest of the latest request for its outcome. Null once the client has cancelled that request.
    request = models.CharField(max_length=40, null=True, db_index=True)

    def __str__(self) -> str:
        return f"turn {self.turn_id}"
