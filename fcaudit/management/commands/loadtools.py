from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from fcaudit.management.encoding import add_encoding_option
from fcaudit.policy.definition.effects import effect_notes
from fcaudit.policy.definition.loads import Load, LoadReport, listing
from fcaudit.registry.tools import file_commands
from fcaudit.registry.tools.file_commands import ToolFileCommand
from fcaudit.registry.tools.file_reader import sift_tool_file


class Command(ToolFileCommand):
    help = "Register tools from a JSON or YAML file of definitions, or of a provider's declarations. All or none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file")
        add_encoding_option(parser)
        parser.add_argument(
            "--replace", action="store_true", help="remove the policy or schema that an entry leaves out"
        )
        parser.add_argument("--prune", action="store_true", help="retire the tools that the file does not have")
        parser.add_argument("--dry-run", action="store_true", help="print a diff, and change nothing")
        parser.add_argument("--skip-invalid", action="store_true", help="load the rest if some tools are refused")

    def handle(self, *args: Any, file: str, replace: bool, prune: bool, dry_run: bool, **options: Any) -> None:
        skip_invalid = options["skip_invalid"]
        if prune and skip_invalid:
            raise CommandError("Give --prune or --skip-invalid: a skipped tool must not be retired.", returncode=2)
        target, found = self.target(**options), sift_tool_file(file, options["encoding"])
        entries = file_commands.entries_of(found, file, replace=replace)
        # Once the file is refused anyway, the load is only tried, to learn what else is wrong with it.
        is_refused = bool(found.unreadable) and not skip_invalid
        asked = Load(tools=entries, replace=replace, prune=prune, dry_run=dry_run, skip_invalid=skip_invalid)
        report = target.load(
            Load(tools=entries, replace=replace, dry_run=True, skip_invalid=True) if is_refused else asked
        )
        skipped = [*found.unreadable, *(one.message for one in report.skipped)]
        if is_refused or not (report.changes or report.unchanged):
            raise CommandError(listing(skipped, "Nothing was loaded."))
        for message in skipped:
            self.stderr.write(f"Skipped: {message}", self.style.WARNING)
        for warning in found.warnings + report.warnings:
            self.stderr.write(f"Warning: {warning}", self.style.WARNING)
        if dry_run:
            for change in report.changes:
                self.stdout.write(f"{file_commands.diff_of(change)}\n\n")
        self._summarize(report, prune, len(skipped))
        if replace and report.left_alone:
            self.stdout.write(f"Not in the file, and left as they are: {', '.join(report.left_alone)}.")
        if dry_run:
            self.stdout.write("This was a dry run: nothing was changed.")

    def _summarize(self, report: LoadReport, prune: bool, skipped: int) -> None:
        for change in report.changes:
            for line in file_commands.removals(change.name, change.removed):
                self.stdout.write(line)
        new = sum(change.before is None for change in report.changes)
        retired = [change.name for change in report.changes if change.after is None]
        counts = f"{new} new, {len(report.changes) - new - len(retired)} changed, {len(report.unchanged)} unchanged"
        counts += f", {skipped} skipped" if skipped else ""
        self.stdout.write(f"Tools: {counts}, {len(retired)} retired." if prune else f"Tools: {counts}.")
        if retired:
            self.stdout.write(f"Not in the file, and retired: {', '.join(retired)}.")
        if written := [name for name in report.defaulted_to_write if name not in report.assumed_writes]:
            self.stdout.write(f"Taken to be writes, as no effect was given: {', '.join(written)}.")
        for note in effect_notes(assumed_writes=report.assumed_writes, undeclared=report.undeclared):
            self.stdout.write(note)
