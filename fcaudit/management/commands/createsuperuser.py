from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.contrib.auth.models import User
from django.db.models.signals import post_save

from fcaudit.audit.change import commit
from fcaudit.management import base


class Command(base.Command, createsuperuser.Command):
    help = "Create a user of the admin who sees every app and manages the other users."

    def handle(self, *args: Any, **options: Any) -> None:
        post_save.connect(self._audit, User)
        try:
            super().handle(*args, **options)
        finally:
            post_save.disconnect(self._audit, User)

    def _audit(self, instance: User, **_: Any) -> None:
        subject = f"user {instance.username}"
        commit(self.by, lambda change: change.record(None, "user_created", subject, {"role": "superuser"}))
