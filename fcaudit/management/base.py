"""What the commands share: a migrated database, and errors as one line."""

import fcntl
import getpass
import os
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

from fcaudit import datadir
from fcaudit.db import sql
from fcaudit.errors import RequestError
from fcaudit.loaders.errors import LoadError
from fcaudit.management import preflight
from fcaudit.management.encoding import add_encoding_option

_MIGRATION_LOCK = 0x66636175646974


def _is_migrated() -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def _migrate_if_needed() -> None:
    if not _is_migrated():
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def migrate() -> None:
    """Processes that start together take turns."""
    if not sql.POSTGRES:
        with datadir.private_file(settings.FCAUDIT_DATA_DIR / "migrate.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _migrate_if_needed()
        return
    # Another process's migration may take far longer than any statement of the gate may wait.
    [(usual_timeout,)] = sql.run("SHOW lock_timeout")
    sql.run("SET lock_timeout = 0")
    sql.run("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
    try:
        _migrate_if_needed()
    finally:
        sql.run(
            "SELECT pg_advisory_unlock(%s), set_config('lock_timeout', %s, false)", [_MIGRATION_LOCK, usual_timeout]
        )


class Command(BaseCommand):
    requires_system_checks: list[str] = []
    # An existing PostgreSQL schema is upgraded only by `serve` or `migrate`, never as a side effect.
    upgrades_postgres = False

    @property
    def by(self) -> str:
        try:
            return f"command line ({getpass.getuser()})"
        except (KeyError, OSError):
            return f"command line (uid {os.getuid()})"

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
        if not sql.POSTGRES or self.upgrades_postgres or "fcaudit_app" not in connection.introspection.table_names():
            migrate()
        elif not _is_migrated():
            # Another process may be in the middle of it.
            with sql.atomic():
                sql.run("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
                if not _is_migrated():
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
