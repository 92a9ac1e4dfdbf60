from argparse import ArgumentParser
from typing import Any

from fcaudit.management import base
from fcaudit.privacy import erasure
from fcaudit.registry import apps


class Command(base.AppCommand):
    help = "Erase one actor's id and data from an app, for good. The trail still verifies, and keys still hold."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("actor", metavar="ACTOR", help="the id exactly as the app sends it")

    def handle(self, *args: Any, app: str, actor: str, **options: Any) -> str:
        return "\n".join(erasure.describe(*erasure.erase_actor(apps.find(app), actor, by=self.by)))
