import logging
import os
import time
from argparse import ArgumentParser
from collections import Counter
from typing import Any
from uuid import uuid4

from django.core.management import CommandError

from fcaudit.core.calls import Call
from fcaudit.errors import RequestError
from fcaudit.gate import refusals, turns
from fcaudit.loaders.turns import LoggedTurn, read_turns
from fcaudit.management import base
from fcaudit.registry import apps
from fcaudit.registry.keys import Caller

_PROGRESS_EVERY_S = 2
_MOST_FAULTS_SHOWN = 20


class Command(base.AppCommand):
    help = "Check logged turns (JSON Lines of turn bodies) and record the verdicts. Nothing is executed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file")

    def handle(self, *args: Any, app: str, file: str, **options: Any) -> None:
        # A line for each call would bury the progress and the summary.
        logging.getLogger("fcaudit.calls").setLevel(logging.WARNING)
        # Runs of its own, so that replaying a log again gives the same verdicts.
        caller = Caller(apps.find(app), self.by, run_space=uuid4().hex)
        verdicts: Counter[tuple[str, str]] = Counter()
        checked = refused = 0
        next_report = time.monotonic() + _PROGRESS_EVERY_S
        for logged in read_turns(file):
            try:
                verdicts.update(map(_verdict, _check(caller, logged)))
                checked += 1
            except RequestError as error:
                refused += 1
                if refused <= _MOST_FAULTS_SHOWN:
                    self.stderr.write(f"{file}, line {logged.line}: {error.message}")
            if time.monotonic() > next_report:
                next_report = time.monotonic() + _PROGRESS_EVERY_S
                share = f" ({logged.position / size:.0%})" if (size := os.path.getsize(file)) else ""
                self.stderr.write(f"{checked:,} turns checked{share}", str)
        self._tabulate(checked, verdicts)
        if refused:
            raise CommandError(f"{refused:,} of {checked + refused:,} lines could not be checked.")
        if not checked:
            raise CommandError(f"{file} holds no turns.")

    def _tabulate(self, checked: int, verdicts: Counter[tuple[str, str]]) -> None:
        total = verdicts.total()
        self.stdout.write(f"Checked {total:,} calls in {checked:,} turns.\n\n")
        self.stdout.write(f"{'status':<12} {'reason':<22} {'calls':>9} {'share':>7}")
        for (status, reason), count in verdicts.most_common():
            self.stdout.write(f"{status:<12} {reason:<22} {count:>9,} {count / total:>7.1%}")


def _check(caller: Caller, logged: LoggedTurn) -> list[Call]:
    try:
        if logged.body is None:
            raise RequestError(logged.error or "The line is not a turn.")
        # Changed in place: a copy would lose the mark of a repeated key.
        logged.body["mode"] = "check"
        return list(turns.submit_now(caller, logged.body).calls)
    except RequestError as error:
        refusals.record(caller, error, document=logged.body)
        raise


def _verdict(call: Call) -> tuple[str, str]:
    return ("would_block", call.observed.reason) if call.observed else (call.status, call.reason or "")
