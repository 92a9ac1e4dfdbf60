from django.db import models
from django.utils import timezone

from fcaudit.models.apps import App
from fcaudit.models.fields import ID_LENGTH, JsonText, reference


class Ownership(models.Model):
    """Revoked records stay, because a grant may only create an id that never had one."""

    app = reference("App", related_name="+")
    resource_type = models.CharField(max_length=ID_LENGTH)
    resource_id = models.CharField(max_length=ID_LENGTH)
    owner = models.CharField(max_length=ID_LENGTH, help_text="An actor, or * for everyone.")
    granted_by = reference("Call", null=True, related_name="+", editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "ownership record"
        # No index starts with the app: lacking statistics, PostgreSQL would scan all its records through one.
        constraints = [
            models.UniqueConstraint(fields=["resource_id", "app", "resource_type", "owner"], name="ownership_record"),
            models.UniqueConstraint(
                fields=["resource_id", "app", "resource_type"],
                condition=models.Q(granted_by__isnull=False),
                name="ownership_granted_once",
            ),
        ]
        indexes = [models.Index(fields=["owner", "app"], name="ownership_by_owner")]

    def __str__(self) -> str:
        return f"{self.resource_type} {self.resource_id}"


class Resolver(models.Model):
    """A handler that answers for one resource type in place of the records."""

    app = models.ForeignKey(App, models.PROTECT, related_name="resolvers")
    resource_type = models.CharField(max_length=ID_LENGTH)
    handler = JsonText()
    encrypted_headers = models.TextField(blank=True)
    timeout_s = models.FloatField()

    class Meta:
        # No index starts with the app: lacking statistics, PostgreSQL would scan all its records through one.
        constraints = [models.UniqueConstraint(fields=["app", "resource_type"], name="resolver_type")]

    def __str__(self) -> str:
        return self.resource_type
