from typing import Any

from django.db import models
from django.db.models import Q

from fcaudit.models.fields import JsonText, reference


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
        ]

    def __str__(self) -> str:
        return self.kind
