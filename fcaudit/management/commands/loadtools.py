from argparse import ArgumentParser
from typing import Any

from fcaudit.loaders.errors import LoadError
from fcaudit.loaders.tools import read_tool_file
from fcaudit.management import base
from fcaudit.registry import apps, tools


class Command(base.AppCommand):
    help = "Register tools from a JSON or YAML file of definitions, or of a provider's declarations. All or none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file")

    def handle(self, *args: Any, app: str, file: str, **options: Any) -> None:
        owner, found = apps.find(app), read_tool_file(file)
        documents = [(entry.name, entry.document) for entry in found.tools]
        try:
            saved = tools.put_all(owner, documents, by=self.by, keep_policy=found.declarations_only)
        except tools.ToolError as error:
            raise LoadError.at(file, found.tools[error.index].line, f"{error.message} Nothing was loaded.") from None
        for warning in found.warnings + [warning for one in saved for warning in one.warnings]:
            self.warn(warning)
        new, changed = sum(one.created for one in saved), sum(one.changed for one in saved)
        self.stdout.write(f"Tools: {new} new, {changed - new} changed, {len(saved) - changed} unchanged.")
        if defaulted := [one.tool.name for one in saved if one.defaulted]:
            self.stdout.write(f"Taken to be writes, as no effect was given: {', '.join(defaulted)}.")
