from argparse import ArgumentParser, ArgumentTypeError
from datetime import timedelta
from typing import Any

from fcaudit.management import base
from fcaudit.models import App
from fcaudit.registry import apps, times


def _duration(text: str) -> timedelta:
    try:
        return times.read_duration(text)
    except ValueError:
        raise ArgumentTypeError("write a duration such as 30m, 12h or 7d, or 0") from None


class Command(base.AppCommand):
    help = "Print a new signing secret. Requests are signed with the old one too for a while, so handlers can follow."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        choice = parser.add_mutually_exclusive_group()
        choice.add_argument(
            "--overlap",
            type=_duration,
            default=apps.DEFAULT_OVERLAP,
            metavar="DURATION",
            help="how long the old secret signs too, such as 30m or 7d (default: 24h). For a leaked secret: 0",
        )
        choice.add_argument(
            "--end-overlap", action="store_true", help="stop signing with old secrets now, and make no new one"
        )

    def handle(self, *args: Any, app: str, overlap: timedelta, end_overlap: bool, **options: Any) -> None:
        if end_overlap:
            ended = apps.end_overlap(apps.find(app), by=self.by)
            self.stdout.write("Only the newest secret signs from now on." if ended else "No old secret was signing.")
            return
        rotated = apps.rotate_signing_secret(apps.find(app), by=self.by, overlap=overlap)
        # The secret is alone on standard output, for a script to capture.
        self.stdout.write(rotated.signing_secret)
        self.stderr.write(_advice(rotated), style_func=str)


def _advice(app: App) -> str:
    if ends_at := app.overlap_ends_at:
        return f"The old secret signs too until {times.in_utc(ends_at)}. Give every receiver the new one before then."
    return "The old secret no longer signs. Give every receiver the new one now, and remove the old one from it."
