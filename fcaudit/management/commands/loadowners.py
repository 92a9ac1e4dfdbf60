from typing import Any

from fcaudit.loaders.owners import read_owners
from fcaudit.management import base
from fcaudit.registry import apps, ownership


class Command(base.AppFileCommand):
    help = "Load ownership records from a CSV file with the columns resource_type, resource_id and owner. All or none."

    def handle(self, *args: Any, app: str, file: str, encoding: str, **options: Any) -> None:
        rows = read_owners(file, encoding)
        records = (ownership.Record(row.resource_type, row.resource_id, row.owner) for row in rows)
        self.stdout.write(f"Ownership records loaded: {ownership.add(apps.find(app), records, by=self.by):,}.")
