from argparse import ArgumentParser
from typing import Any

from fcaudit.loaders.owners import read_owners
from fcaudit.management import base
from fcaudit.registry import apps, ownership


class Command(base.AppFileCommand):
    help = (
        "Load ownership records from CSV or .xlsx, with the columns resource_type, resource_id and owner. All or none."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--sheet", metavar="NAME", help="the sheet to load, if several hold owners")

    def handle(self, *args: Any, app: str, file: str, encoding: str, sheet: str | None, **options: Any) -> None:
        rows = read_owners(file, encoding, sheet)
        records = (ownership.Record(row.resource_type, row.resource_id, row.owner) for row in rows)
        self.stdout.write(f"Ownership records loaded: {ownership.add(apps.find(app), records, by=self.by):,}.")
