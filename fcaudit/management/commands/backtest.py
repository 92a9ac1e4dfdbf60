import time
from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from fcaudit.management import base
from fcaudit.models import App
from fcaudit.policy.definition.loads import listing
from fcaudit.registry import apps, times
from fcaudit.registry.tools import file_commands, loading
from fcaudit.registry.tools.backtest import cautions, rejudging, report
from fcaudit.registry.tools.backtest.judge import Verdict
from fcaudit.registry.tools.backtest.recorded import Record, RecordedCall
from fcaudit.registry.tools.file_reader import sift_tool_file
from fcaudit.registry.tools.registration import Saved

_PROGRESS_EVERY_S = 2


class Command(base.AppFileCommand):
    help = "Judge an app's recorded calls again, as if a file of tools were loaded. Nothing is run or recorded."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--since", metavar="T", help="an ISO time or date, or a span back such as 7d")
        parser.add_argument("--format", choices=["text", "json"], default="text", help="json lists every call")

    def handle(self, *args: Any, app: str, file: str, encoding: str, since: str | None, **options: Any) -> None:
        start = None if since is None else _moment(since)
        found = apps.find(app)
        drafts, record = self._drafts(found, file, encoding), Record(found)
        if not (total := record.count(since=start)):
            self.warn(f"{app} has no recorded calls{' since then' if start else ''}, so the file was not tried.")
        for warning in cautions.of_untried_tools(record, drafts, start) if total else ():
            self.warn(warning)
        changed = {one.tool.name: one.definition for one in drafts if one.changed}
        judged = self._with_progress(rejudging.verdicts(record, changed, since=start), total)
        if options["format"] == "json":
            report.write_json(judged, lambda text: self.stdout.write(text, ending=""))
        else:
            for line in report.text_lines(judged):
                self.stdout.write(line)

    def _drafts(self, app: App, file: str, encoding: str) -> list[Saved]:
        found = sift_tool_file(file, encoding)
        if found.unreadable:
            raise CommandError(listing(list(found.unreadable), "Nothing was judged."))
        entries = file_commands.entries_of(found, file)
        drafts = loading.drafts(app, entries)
        for warning in dict.fromkeys([*found.warnings, *cautions.of_loading(app, entries, drafts, by=self.by)]):
            self.warn(warning)
        return drafts

    def _with_progress(self, judged: report.Judged, total: int) -> Iterator[tuple[RecordedCall, Verdict]]:
        next_report = time.monotonic() + _PROGRESS_EVERY_S
        for done, one in enumerate(judged, 1):
            yield one
            if time.monotonic() > next_report:
                next_report = time.monotonic() + _PROGRESS_EVERY_S
                self.stderr.write(f"{done:,} calls judged ({done / max(total, done):.0%})", str)


def _moment(text: str) -> datetime:
    try:
        return times.read_time(text, timezone.now(), ahead=False)
    except ValueError:
        raise CommandError("--since takes an ISO time or date, or a span such as 7d.", returncode=2) from None
