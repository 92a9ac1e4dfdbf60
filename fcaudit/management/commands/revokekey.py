from argparse import ArgumentParser
from typing import Any

from fcaudit.management import base
from fcaudit.registry import apps, keys


class Command(base.AppCommand):
    help = "Revoke an API key, with effect from its next request."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("prefix", metavar="PREFIX", help="as listkeys shows it, or the whole API key")

    def handle(self, *args: Any, app: str, prefix: str, **options: Any) -> None:
        key = keys.find(apps.find(app), prefix)
        if key.revoked_at:
            self.stdout.write(f"The API key {key.prefix} had already been revoked.")
        else:
            keys.revoke(key, by=self.by)
            self.stdout.write(f"Revoked the API key {key.prefix}.")
