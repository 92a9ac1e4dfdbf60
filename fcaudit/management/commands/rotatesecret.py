from typing import Any

from fcaudit.management import base
from fcaudit.registry import apps


class Command(base.AppCommand):
    help = "Replace an app's signing secret, with effect from the next request to a handler, and print the new one."

    def handle(self, *args: Any, app: str, **options: Any) -> None:
        self.stdout.write(apps.rotate_signing_secret(apps.find(app), by=self.by))
