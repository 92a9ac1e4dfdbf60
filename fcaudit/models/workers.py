from django.db import models


class Worker(models.Model):
    """A worker's heartbeat, for the health check."""

    id = models.UUIDField(primary_key=True)
    seen_at = models.DateTimeField()

    class Meta:
        # Release 0.1 has `fcaudit_worker`. During an upgrade, a web process must count only its own version's workers.
        db_table = "fcaudit_heartbeat"

    def __str__(self) -> str:
        return str(self.id)
