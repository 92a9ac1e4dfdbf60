"""The audit trail: events, signed checkpoints, and the progress of erasures and retention."""

from typing import Any

from django.db import models
from django.db.models import Q

from fcaudit.models.fields import JsonText, reference
from fcaudit.models.registry import App


class Checkpoint(models.Model):
    """A signed statement that the trail's first `seq` events hash to `head`."""

    seq = models.BigIntegerField(primary_key=True)
    head = models.CharField(max_length=64)
    # The head of the checkpoint before it, so that none can be removed.
    previous = models.CharField(max_length=64)
    at = models.DateTimeField()
    signature = models.CharField(max_length=128)

    def __str__(self) -> str:
        return f"checkpoint {self.seq}"


class Erasure(models.Model):
    """A request to erase one actor. It stays open while a call of theirs has not ended."""

    app_id: int

    app = models.ForeignKey(App, models.PROTECT, related_name="+")
    requested_at = models.DateTimeField()
    requested_by = models.TextField()
    # Both are emptied when it is done.
    encrypted_actor = models.TextField(null=True)
    waiting_turns = JsonText(null=True)
    finished_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"erasure {self.pk}"


class RetentionMark(models.Model):
    """How far retention has come through an app's turns."""

    app = models.OneToOneField(App, models.PROTECT, primary_key=True, related_name="+")
    reached = models.UUIDField()
    # Turns before that place that had a call unended or unknown.
    waiting_turns = JsonText(default=list)

    def __str__(self) -> str:
        return str(self.reached)


class InheritedSecret(models.Model):
    """A keyed digest of a ciphertext of release 0.1 or 0.2, and of where it was. See `audit/inheritance.py`."""

    fingerprint = models.CharField(max_length=40, primary_key=True)

    def __str__(self) -> str:
        return self.fingerprint


class InheritedState(models.Model):
    """A tag of the unexported columns of a call or a turn of release 0.1 or 0.2, as the upgrade found them."""

    row_id = models.UUIDField(primary_key=True)
    # See `audit/digests.py`.
    tag = models.CharField(max_length=8)

    def __str__(self) -> str:
        return str(self.row_id)


class Event(models.Model):
    """One thing that happened, and who did it. It is written in the same transaction as the change."""

    app_id: int | None
    call_id: Any
    turn_id: Any

    app = reference("App", null=True, related_name="+")
    at = models.DateTimeField()
    kind = models.CharField(max_length=32)
    by = models.TextField()
    data = JsonText(null=True)

    # It is about one of these three.
    call = reference("Call", null=True, related_name="events")
    turn = reference("Turn", null=True, related_name="+")
    subject = models.TextField(null=True)

    # For a call: which change this is, and the call's state after and before it.
    revision = models.PositiveIntegerField(null=True)
    status = models.CharField(max_length=16, null=True)
    reason = models.CharField(max_length=32, null=True)
    previous_status = models.CharField(max_length=16, null=True)
    previous_reason = models.CharField(max_length=32, null=True)
    # Of the call, turn or tool version as this event left it, and as it found it.
    row_digest = models.CharField(max_length=64, null=True)
    previous_digest = models.CharField(max_length=64, null=True)
    data_digest = models.CharField(max_length=64, null=True)
    # Shows that fcaudit wrote the event. Without it, the event is never sealed.
    mac = models.CharField(max_length=48, default="")
    # Set when an erasure has removed some or all of `data`.
    erasure_mac = models.CharField(max_length=32, null=True)

    # Its place in the sealed trail. Unlike `id`, it has no gaps and follows the order of commits.
    seq = models.BigIntegerField(null=True)
    # The hash of the trail up to and including this event.
    chain = models.CharField(max_length=64, null=True)

    class Meta:
        constraints = [
            # Of two processes that change a call from the same state, only one can commit.
            models.UniqueConstraint(fields=["call", "revision"], condition=Q(call__isnull=False), name="event_once"),
            models.UniqueConstraint(fields=["seq"], condition=Q(seq__isnull=False), name="event_seq"),
        ]
        indexes = [
            models.Index(fields=["id"], condition=Q(seq__isnull=True), name="event_unsealed"),
            models.Index(fields=["app", "id"], condition=Q(subject__isnull=False), name="event_changes"),
            models.Index(fields=["turn"], condition=Q(turn__isnull=False), name="event_by_turn"),
        ]

    def __str__(self) -> str:
        return self.kind
