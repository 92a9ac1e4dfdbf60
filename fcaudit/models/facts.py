from django.db import models
from django.db.models import Q

from fcaudit.models.fields import reference


class PlaceInLine(models.Model):
    """A write's place in the line for one resource. It is never deleted, so that no ordinal is used twice."""

    resource = models.CharField(max_length=40)
    ordinal = models.BigIntegerField()
    call = reference("Call", related_name="+")
    left_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["resource", "ordinal"], name="line_in_order")]
        indexes = [
            models.Index(fields=["resource", "ordinal", "call"], condition=Q(left_at__isnull=True), name="line_front"),
            models.Index(fields=["call"], name="line_by_call"),
        ]

    def __str__(self) -> str:
        return f"place {self.ordinal}"


class TrueResult(models.Model):
    """The result of a fact whose call shows masks, until the rules that asked for it have been judged."""

    call_id = models.UUIDField(primary_key=True)
    fact_for_id = models.UUIDField(db_index=True)
    encrypted = models.TextField()

    def __str__(self) -> str:
        return f"result of {self.call_id}"
