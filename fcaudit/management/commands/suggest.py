import time
from argparse import ArgumentParser
from datetime import UTC, datetime
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from fcaudit.management import base
from fcaudit.registry import apps, times
from fcaudit.review.suggestions import drafting, printing

_PROGRESS_EVERY_S = 2
# A call's id holds its time, counted from here.
_EARLIEST = datetime.fromtimestamp(0, UTC)


class Command(base.AppCommand):
    help = "Print a draft policy for each tool, from the recorded calls, as a file for loadtools. It changes nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        since = "an ISO time or date (UTC unless it has an offset), or a span such as 24h or 2w; default: every call"
        parser.add_argument("--since", metavar="T", help=since)

    def handle(self, *args: Any, app: str, since: str | None, **options: Any) -> None:
        try:
            start = None if since is None else max(times.read_time(since, timezone.now(), ahead=False), _EARLIEST)
        except ValueError:
            examples = "2026-03-01T09:00+01:00, 2026-03-01 or 7d"
            raise CommandError(f"--since takes a time, a date or a span, as in {examples}, not {since!r}.") from None
        self.next_report = time.monotonic() + _PROGRESS_EVERY_S
        draft = drafting.draft(apps.find(app), since=start, progress=self._report)
        self.stdout.write(printing.as_yaml(draft))
        # The file is usually redirected, and these should be seen at once.
        for note in draft.notes:
            self.warn(note.sentence())

    def _report(self, line: str) -> None:
        if time.monotonic() > self.next_report:
            self.next_report = time.monotonic() + _PROGRESS_EVERY_S
            self.stderr.write(line, str)
