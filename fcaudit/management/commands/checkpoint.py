import json
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from fcaudit.audit import sealing, signing
from fcaudit.management import base


class Command(base.Command):
    help = "Seal the audit trail, and print its latest signed checkpoint. Keep it away from the database."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--public-key", action="store_true", help="print only the key that checks signatures")

    def handle(self, *args: Any, public_key: bool, **options: Any) -> str:
        if public_key:
            return signing.public_key()
        sealing.seal()
        if (checkpoint := sealing.latest_checkpoint()) is None:
            raise CommandError("Nothing has been recorded yet, so there is no checkpoint.")
        return json.dumps(checkpoint)
