from argparse import ArgumentParser
from typing import Any

from fcaudit.loaders.errors import LoadError
from fcaudit.loaders.tools import read_tool_file
from fcaudit.management import base
from fcaudit.models import App
from fcaudit.registry import apps, tools


class Command(base.AppCommand):
    help = "Register tools from a JSON or YAML file of definitions, or of a provider's declarations. All or none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file")
        parser.add_argument(
            "--replace", action="store_true", help="remove the policy that an entry leaves out, even a bare declaration"
        )

    def handle(self, *args: Any, app: str, file: str, replace: bool, **options: Any) -> None:
        owner, found = apps.find(app), read_tool_file(file)
        documents = [(entry.name, entry.document) for entry in found.tools]
        try:
            saved = tools.put_all(owner, documents, by=self.by, keep_policy=() if replace else found.bare)
        except tools.ToolError as error:
            raise LoadError.at(file, found.tools[error.index].line, f"{error.message} Nothing was loaded.") from None
        for warning in found.warnings + [warning for one in saved for warning in one.warnings]:
            self.warn(warning)
        for one in saved:
            for field in one.removed:
                self.stdout.write(f"{one.tool.name}: removed `{field}`, which its entry does not set.")
        new, changed = sum(one.created for one in saved), sum(one.changed for one in saved)
        self.stdout.write(f"Tools: {new} new, {changed - new} changed, {len(saved) - changed} unchanged.")
        if defaulted := [one.tool.name for one in saved if one.defaulted]:
            self.stdout.write(f"Taken to be writes, as no effect was given: {', '.join(defaulted)}.")
        if replace:
            self._name_the_others(owner, {entry.name for entry in found.tools})

    def _name_the_others(self, app: App, loaded: set[str]) -> None:
        if others := [name for name in tools.active(app).values_list("name", flat=True) if name not in loaded]:
            self.stdout.write(f"Not in the file, and left as they are: {', '.join(others)}.")
