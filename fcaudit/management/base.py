"""What the commands share: a migrated database, and errors as one line."""

import gc
import getpass
import os
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management import BaseCommand, CommandError, call_command
from django.db import OperationalError, connection

from fcaudit.engine.database import sql
from fcaudit.errors import RequestError
from fcaudit.management.encoding import add_encoding_option
from fcaudit.ops import migrating, other_versions, preflight
from fcaudit.registry.files import LoadError


class Command(BaseCommand):
    requires_system_checks: list[str] = []
    # For a command such as `serve`, which also refuses to run beside another version. Any other command leaves an
    # existing PostgreSQL schema alone, so that an upgrade is never a side effect.
    upgrades_postgres = False

    @property
    def by(self) -> str:
        try:
            return f"command line ({getpass.getuser()})"
        except (KeyError, OSError):
            return f"command line (uid {os.getuid()})"

    def run_from_argv(self, argv: list[str]) -> None:
        # What is loaded by now stays until the end, so the collector need not search it, not even at the exit.
        gc.freeze()
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        with self.database():
            return super().execute(*args, **options)

    @contextmanager
    def database(self) -> Iterator[None]:
        try:
            preflight.database_answers()
            self.prepare_database()
            yield
        except (RequestError, LoadError) as error:
            raise CommandError(str(error)) from None
        except OperationalError as error:
            raise CommandError(f"The database is unavailable: {error}") from None

    def prepare_database(self) -> None:
        if migrating.is_migrated():
            if self.upgrades_postgres:
                other_versions.require_none(schema_will_change=False)
        elif self.upgrades_postgres or not sql.POSTGRES or "fcaudit_app" not in connection.introspection.table_names():
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        else:
            # Another process may be in the middle of it.
            with migrating.migration_lock():
                if not migrating.is_migrated():
                    raise CommandError("The database is from an earlier version. Run: fcaudit migrate")
        preflight.secret_key_matches()

    def warn(self, text: str) -> None:
        self.stderr.write(f"Warning: {text}", self.style.WARNING)


class AppCommand(Command):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--app", required=True, metavar="NAME", help="the app's name")


class AppFileCommand(AppCommand):
    """Loads a file into an app. Pass `encoding` on to `loaders.files.opened`."""

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file")
        add_encoding_option(parser)
