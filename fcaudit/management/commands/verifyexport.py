from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from fcaudit.audit import offline


class Command(BaseCommand):
    """For `fcaudit help` and call_command. The command line reaches `offline` without Django."""

    help = offline.HELP
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        offline.add_arguments(parser)

    def handle(self, *args: Any, file: str, public_key: str, checkpoint: str | None, **options: Any) -> None:
        if problem := offline.run(file, public_key, checkpoint):
            raise CommandError(problem)
