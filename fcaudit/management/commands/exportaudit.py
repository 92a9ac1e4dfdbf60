from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from fcaudit.audit import export, sealing
from fcaudit.audit.actor_export import ActorExport
from fcaudit.management import base
from fcaudit.ops import datadir
from fcaudit.registry import apps


class Command(base.Command):
    help = "Write the audit trail of all apps, or one actor's records, as signed JSON Lines for verifyexport."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", nargs="?", metavar="FILE", help="default: standard output")
        parser.add_argument("--app", metavar="NAME", help="the actor's app")
        parser.add_argument("--actor", metavar="ID", help="only this actor's records; the id as the app sends it")

    def handle(self, *args: Any, file: str | None, app: str | None, actor: str | None, **options: Any) -> None:
        if (app is None) != (actor is None):
            raise CommandError("Give both --app and --actor for one actor's records, or neither for the whole trail.")
        sealing.seal()
        if app is None or actor is None:
            with self._output(file) as emit:
                faults = export.write(emit).faults
        else:
            # Before the file is opened, so that a mistyped id does not empty an earlier export.
            records = ActorExport.begin(apps.find(app), actor, by=self.by)
            with self._output(file) as emit:
                for line in records.lines():
                    emit(line)
            faults = records.faults
        if faults:
            raise CommandError(f"The export is complete, but the trail is not intact. {faults[0]}")

    @contextmanager
    def _output(self, file: str | None) -> Iterator[Callable[[str], object]]:
        if file is None:
            yield self.stdout.write
            return
        try:
            with datadir.private_file(Path(file)).open("w", newline="\n") as output:
                yield output.write
        except OSError as error:
            raise CommandError(f"Cannot write {file}: {error.strerror}.") from None
