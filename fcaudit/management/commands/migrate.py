"""Upgrades the database, in one transaction.

The trail's triggers come off, the migrations run, and the triggers go back on, all before one commit. So an upgrade
that fails or is killed leaves the database as it was, with its triggers, and the old version can still serve from it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from django.core.management import CommandError
from django.core.management.commands import migrate
from django.db import OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable

from fcaudit.audit import guards, inheritance
from fcaudit.audit.change import commit
from fcaudit.engine.database import sql
from fcaudit.ops import other_versions, preflight
from fcaudit.ops.migrating import is_migrated, migration_lock
from fcaudit.review.reports import schedules


class Command(migrate.Command):
    help = "Upgrade the database, all or nothing. It refuses while processes of another version are using it."

    def handle(self, *args: Any, **options: Any) -> None:
        preflight.database_answers()
        if options["plan"] or options["check_unapplied"]:
            super().handle(*args, **options)
            return
        try:
            with migration_lock():
                schema_will_change = not is_migrated() or options["migration_name"] is not None
                if "fcaudit_app" in connection.introspection.table_names():
                    other_versions.require_none(schema_will_change=schema_will_change)
                    preflight.secret_key_matches()
                with _upgrading() if schema_will_change else nullcontext():
                    super().handle(*args, **options)
        except OperationalError as error:
            if isinstance(error.__cause__, LockNotAvailable):
                raise CommandError(
                    "A long transaction, such as a backup, is in the way. Nothing was changed. Try again once it ends."
                ) from None
            raise
        guards.restore()

    def migration_progress_callback(self, action: str, migration: Any = None, fake: bool = False) -> None:
        if sql.POSTGRES and action in ("apply_success", "unapply_success"):
            # PostgreSQL cannot alter a table while checks of its foreign keys are waiting for the commit.
            connection.check_constraints()
        super().migration_progress_callback(action, migration, fake)


@contextmanager
def _upgrading() -> Iterator[None]:
    """The transaction around the migrations."""
    # SQLite rebuilds tables with its foreign keys off, and they cannot be switched off within a transaction.
    with connection.constraint_checks_disabled(), transaction.atomic():
        had_guards = guards.remove()
        yield
        if guards.schema_is_current():
            guards.install()
            _protect_old_data()
        elif had_guards:
            raise CommandError(
                "The trail's triggers fit only the latest schema, so stopping short of it would leave them off. "
                "Nothing was changed. To go back to an earlier version, restore a backup."
            )


def _protect_old_data() -> None:
    """The part of an upgrade from 0.1 or 0.2 that needs the secret key."""
    if inheritance.is_due():
        commit("upgrade", inheritance.record)
        schedules.encrypt_old_webhooks()
