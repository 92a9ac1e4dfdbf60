from argparse import ArgumentParser
from typing import Any

from fcaudit.management import base
from fcaudit.models import SCOPES
from fcaudit.registry import apps, keys


class Command(base.AppCommand):
    help = "Create an API key and print it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--scopes", default=",".join(SCOPES), help="comma-separated (default: %(default)s)")
        parser.add_argument("--actor", help="bind the key to this actor")
        parser.add_argument("--label", default="")
        parser.add_argument("--rate-per-minute", type=int, metavar="N")

    def handle(self, *args: Any, app: str, scopes: str, **options: Any) -> None:
        wanted = [scope.strip().lower() for scope in scopes.split(",") if scope.strip()]
        fields = {name: options[name] for name in ("actor", "label", "rate_per_minute")}
        self.stdout.write(keys.create(apps.find(app), by=self.by, scopes=wanted, **fields)[1])
