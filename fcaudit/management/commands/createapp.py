from argparse import ArgumentParser
from typing import Any

from fcaudit.engine.database import sql
from fcaudit.management import base
from fcaudit.models import SCOPES
from fcaudit.registry import apps, keys


class Command(base.Command):
    help = "Create an app. Prints its signing secret and, on the last line, a key with every scope."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")
        parser.add_argument("--max-rounds", type=int, metavar="N", help="turns with calls in one run (default 50)")
        parser.add_argument("--max-repairs", type=int, metavar="N", help="tries after an invalid call (default 1)")
        parser.add_argument("--keep-words", action="store_true", help="store what the user and the agent write")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        settings = {one: options[one] for one in ("max_rounds", "max_repairs") if options[one] is not None}
        if options["keep_words"]:
            settings["keep_words"] = True
        with sql.atomic():
            app = apps.create(name, by=self.by, **settings)
            _, token = keys.create(app, by=self.by, scopes=SCOPES, label="First key")
        self.stdout.write(f"Created the app {name}. Keep these two now; they are not shown again.")
        self.stdout.write(f"Signing secret: {app.signing_secret}")
        self.stdout.write(f"API key:\n{token}")
