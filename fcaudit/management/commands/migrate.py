from typing import Any

from fcaudit.db import migration_lock
from fcaudit.management import preflight
from fcaudit.management.migrating import PatientMigrate


class Command(PatientMigrate):
    help = "Upgrade the schema. Processes that do so at the same time take turns."

    def handle(self, *args: Any, **options: Any) -> None:
        preflight.database_answers()
        with migration_lock.held():
            super().handle(*args, **options)
