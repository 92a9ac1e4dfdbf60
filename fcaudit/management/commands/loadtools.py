from argparse import ArgumentParser
from typing import Any

from fcaudit.checks.definition.loads import Load, LoadEntry, LoadReport
from fcaudit.loaders import diffs
from fcaudit.loaders.errors import place
from fcaudit.loaders.tools import read_tool_file
from fcaudit.management.encoding import add_encoding_option
from fcaudit.management.toolfiles import ToolFileCommand


class Command(ToolFileCommand):
    help = "Register tools from a JSON or YAML file of definitions, or of a provider's declarations. All or none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file")
        add_encoding_option(parser)
        parser.add_argument(
            "--replace", action="store_true", help="remove the policy that an entry leaves out, even a bare declaration"
        )
        parser.add_argument("--prune", action="store_true", help="retire the tools that the file does not have")
        parser.add_argument("--dry-run", action="store_true", help="print a diff, and change nothing")

    def handle(self, *args: Any, file: str, replace: bool, prune: bool, dry_run: bool, **options: Any) -> None:
        target, found = self.target(**options), read_tool_file(file, options["encoding"])
        bare = set() if replace else found.bare
        entries = [
            LoadEntry(name=one.name, definition=one.document, place=place(file, one.line), keep_policy=one.name in bare)
            for one in found.tools
        ]
        report = target.load(Load(tools=entries, prune=prune, dry_run=dry_run))
        for warning in found.warnings + report.warnings:
            self.stderr.write(f"Warning: {warning}", self.style.WARNING)
        if dry_run:
            for change in report.changes:
                self.stdout.write(f"{diffs.of(change)}\n\n")
        self._summarize(report, prune)
        if replace and report.left_alone:
            self.stdout.write(f"Not in the file, and left as they are: {', '.join(report.left_alone)}.")
        if dry_run:
            self.stdout.write("This was a dry run: nothing was changed.")

    def _summarize(self, report: LoadReport, prune: bool) -> None:
        for change in report.changes:
            for field in change.removed:
                self.stdout.write(f"{change.name}: removed `{field}`, which its entry does not set.")
        new = sum(change.before is None for change in report.changes)
        retired = [change.name for change in report.changes if change.after is None]
        counts = f"{new} new, {len(report.changes) - new - len(retired)} changed, {len(report.unchanged)} unchanged"
        self.stdout.write(f"Tools: {counts}, {len(retired)} retired." if prune else f"Tools: {counts}.")
        if retired:
            self.stdout.write(f"Not in the file, and retired: {', '.join(retired)}.")
        if report.defaulted_to_write:
            self.stdout.write(f"Taken to be writes, as no effect was given: {', '.join(report.defaulted_to_write)}.")
