import logging
import sqlite3
import time
from argparse import ArgumentParser
from contextlib import closing
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from fcaudit.management import base
from fcaudit.models import App
from fcaudit.ops.replay.logs import langsmith, turns
from fcaudit.ops.replay.logs.exchange import Skipped
from fcaudit.ops.replay.logs.records import LogFile, PlaceInLog
from fcaudit.ops.replay.logs.spool import Spool
from fcaudit.ops.replay.replaying import Replay
from fcaudit.ops.replay.report import Skips, summarise
from fcaudit.registry import apps

_PROGRESS_EVERY_S = 2


class Command(base.AppFileCommand):
    help = "Check the calls in a log of responses, transcripts or traces, and record the verdicts. Nothing is executed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--adopt", action="store_true", help="register the tools that the log declares, and the app if it is new"
        )

    def handle(self, *args: Any, app: str, file: str, encoding: str, adopt: bool, **options: Any) -> None:
        # A line for each call would bury the progress and the summary.
        logging.getLogger("fcaudit.calls").setLevel(logging.WARNING)
        self.skips, self.without_calls = Skips(), 0
        self.next_report = time.monotonic() + _PROGRESS_EVERY_S
        found = App.objects.filter(name=app).first() if adopt else apps.find(app)
        with closing(Spool(timezone.now())) as spool:
            try:
                self._read(LogFile(file, encoding), spool, keeps_words=bool(found and found.keep_words))
                found = found or apps.create(app, by=self.by)
                replay = Replay(found, self.by, spool, adopts=adopt, warn=self.warn, skip=self.skips.add)
                for done in replay.run():
                    if self._is_time_to_report():
                        self.stderr.write(f"{done:,} turns checked ({done / spool.count:.0%})", str)
            except sqlite3.OperationalError as error:
                raise CommandError(
                    f"The log is sorted in a temporary file, which failed: {error}. Set TMPDIR."
                ) from None
            finally:
                for line in self.skips.lines(file):
                    self.stderr.write(line)
        summarise(
            found, replay.summary, adopts=adopt, without_calls=self.without_calls, say=self.stdout.write, warn=self.warn
        )
        if self.skips.count:
            raise CommandError(f"{self.skips.count:,} of the log's entries could not be checked. The causes are above.")
        if not (spool.count or self.without_calls):
            raise CommandError(f"{file} holds no turns.")

    def _read(self, log: LogFile, spool: Spool, *, keeps_words: bool) -> None:
        for number, record in enumerate(langsmith.joined(log), 1):
            where = PlaceInLog(record.line, record.item)
            for found in [Skipped(record.error)] if record.error else turns.read(record.value):
                match found:
                    case turns.LoggedTurn():
                        spool.add(found, where)
                    case turns.FoundResult():
                        spool.add_result(found)
                    case turns.NoCall(tools, answer):
                        spool.add_tools(tools)
                        if answer and keeps_words:
                            spool.add(answer, where)
                        self.without_calls += 1
                    case Skipped(cause):
                        self.skips.add(where, cause)
            if self._is_time_to_report():
                share = log.share_read()
                self.stderr.write(f"{number:,} records read" + (f" ({share:.0%})" if share else ""), str)

    def _is_time_to_report(self) -> bool:
        if is_time := time.monotonic() > self.next_report:
            self.next_report = time.monotonic() + _PROGRESS_EVERY_S
        return is_time
