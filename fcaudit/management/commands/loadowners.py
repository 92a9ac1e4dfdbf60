from argparse import ArgumentParser
from typing import Any

from fcaudit.loaders.owners import read_owners
from fcaudit.management import base
from fcaudit.registry import apps, ownership


class Command(base.AppCommand):
    help = "Load ownership records from a CSV file with the columns resource_type, resource_id and owner. All or none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file")

    def handle(self, *args: Any, app: str, file: str, **options: Any) -> None:
        records = (ownership.Record(row.resource_type, row.resource_id, row.owner) for row in read_owners(file))
        self.stdout.write(f"Ownership records loaded: {ownership.add(apps.find(app), records, by=self.by):,}.")
