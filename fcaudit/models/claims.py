"""What calls hold so that they do not collide: business keys, shares of caps, and places in a resource's queue."""

from uuid import UUID

from django.db import models
from django.db.models import Q

from fcaudit.models.fields import reference


class Claim(models.Model):
    """A write's claim on its business key. It stores only digests, so it still stops repeats after an erasure."""

    app_id: int
    call_id: UUID

    digest = models.CharField(max_length=40, primary_key=True)
    app = reference("App", related_name="+")
    call = reference("Call", related_name="claims")
    # The tool, actor and arguments: equal for a repeat, different for a conflict.
    fingerprint = models.CharField(max_length=40)
    # Set for a business key.
    scope = models.CharField(max_length=128, null=True)
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "idempotency key"
        indexes = [
            models.Index(fields=["call"], name="claim_by_call"),
            models.Index(fields=["app", "scope"], name="claim_by_scope"),
        ]

    def __str__(self) -> str:
        return self.digest[:12]


class Spend(models.Model):
    """What one call counts against one cap. It is never deleted, so that no ordinal is used twice.

    If the amount of a `sum_of` changes at a recheck, a further row holds the difference, which may be negative.
    """

    bucket = models.CharField(max_length=40)
    call = reference("Call", related_name="+")
    # Decimal text: SQLite would turn a number into a float.
    amount = models.TextField()
    # Null until the call succeeds. Until then it counts in every window.
    succeeded_at = models.DateTimeField(null=True)
    # Counts the bucket's charges. Of two commits that read the same total, only one can add to it.
    ordinal = models.BigIntegerField(null=True)
    released_at = models.DateTimeField(null=True)
    # The sum of the bucket's spends up to this one, in order of success. A scheduled job fills it in.
    running_total = models.TextField(null=True)

    class Meta:
        constraints = [
            # Each index on the bucket is partial. SQLite would choose a whole one, and read the whole history.
            models.UniqueConstraint(
                fields=["bucket", "ordinal"], condition=Q(ordinal__isnull=False), name="spend_in_order"
            ),
        ]
        indexes = [
            models.Index(fields=["call"], name="spend_of_call"),
            # Finds the running totals at both ends of a window.
            models.Index(
                fields=["bucket", "succeeded_at"], condition=Q(running_total__isnull=False), name="spend_in_totals"
            ),
            # The few spends about which the running totals are wrong: not yet added, or added and since released.
            models.Index(
                fields=["bucket", "succeeded_at", "amount"],
                condition=Q(released_at__isnull=True, running_total__isnull=True)
                | Q(released_at__isnull=False, running_total__isnull=False),
                name="spend_outside_totals",
            ),
        ]

    def __str__(self) -> str:
        return self.amount


class RunMark(models.Model):
    """A count that only rises: of a run's blocked calls, or of an actor's writes that became `unknown`."""

    subject = models.CharField(max_length=40, primary_key=True)
    number = models.BigIntegerField()

    def __str__(self) -> str:
        return str(self.number)


class PlaceInLine(models.Model):
    """A call's place in the queue for one resource. It is never deleted, so that no ordinal is used twice."""

    resource = models.CharField(max_length=40)
    ordinal = models.BigIntegerField()
    call = reference("Call", related_name="+")
    left_at = models.DateTimeField(null=True)
    # If it left as a write that may have had an effect: the id of the latest event by then. A read whose first event
    # has a higher id began after the write had ended, whatever the hosts' clocks say.
    wrote_by = models.BigIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["resource", "ordinal"], name="line_in_order")]
        indexes = [
            models.Index(fields=["resource", "ordinal", "call"], condition=Q(left_at__isnull=True), name="line_front"),
            models.Index(fields=["call"], name="line_by_call"),
            models.Index(fields=["resource", "wrote_by"], condition=Q(wrote_by__isnull=False), name="line_writes"),
        ]

    def __str__(self) -> str:
        return f"place {self.ordinal}"


class TrueResult(models.Model):
    """The result of a fact whose call shows masks, until the rules that asked for it have been judged.

    Also a late result that shows masks, while it disputes a settling. Then both ids are that call's.
    """

    call_id = models.UUIDField(primary_key=True)
    fact_for_id = models.UUIDField(db_index=True)
    encrypted = models.TextField()

    def __str__(self) -> str:
        return f"result of {self.call_id}"
