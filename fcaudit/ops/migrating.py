"""Whether the schema is current, and the lock that `fcaudit migrate` holds while it makes it so."""

import fcntl
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from django.apps import apps
from django.conf import settings
from django.core.management import CommandError
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from fcaudit import __version__
from fcaudit.engine.database import sql
from fcaudit.ops import datadir

# "fcaudit" in ASCII. Every release takes the advisory lock of this number.
_LOCK_NUMBER = 0x66636175646974


def is_migrated() -> bool:
    """Raises for a database that a later version has migrated."""
    applied, known = MigrationRecorder(connection).applied_migrations().keys(), _known_migrations()
    if unknown := sorted(name for app, name in applied - known if app == "fcaudit"):
        raise CommandError(
            f"The database is from a later version than fcaudit {__version__}: it has the migration {unknown[-1]}. "
            "Install that version, or restore a backup from before the upgrade."
        )
    return known <= applied


def _known_migrations() -> set[tuple[str, str]]:
    """Each app's label with each of its migrations. The names of the files tell that, so none is imported."""
    known = set()
    for app in apps.get_app_configs():
        package, _ = MigrationLoader.migrations_module(app.label)
        if package and (spec := find_spec(package)):
            files = pkgutil.iter_modules(spec.submodule_search_locations or [])
            # Those that Django takes for migrations.
            known |= {(app.label, file.name) for file in files if not file.ispkg and file.name[0] not in "_~"}
    return known


@contextmanager
def migration_lock() -> Iterator[None]:
    """Wait until no other process is migrating. On PostgreSQL the block is also a transaction."""
    if sql.POSTGRES:
        # A lock that ends with its transaction also works behind a pooler, which keeps no session for us.
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
            cursor.execute(f"SELECT pg_advisory_xact_lock({_LOCK_NUMBER})")
            cursor.execute("SET LOCAL lock_timeout = '60s'")
            yield
    else:
        # If we waited with the database open, the process that has the lock would take us for an old version.
        connection.close()
        with datadir.private_file(settings.FCAUDIT_DATA_DIR / "migrate.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
