from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from fcaudit.management.encoding import add_encoding_option
from fcaudit.registry.files import LoadError
from fcaudit.registry.tools import policy_cases
from fcaudit.registry.tools.file_reader import definitions_in, read_tool_file
from fcaudit.registry.tools.policy_cases import read_cases


class Command(BaseCommand):
    help = "Judge a file of cases by a file of tools, as the gate would. It needs no server or database."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("tools", metavar="TOOLS", help="a file for loadtools")
        parser.add_argument("cases", metavar="CASES", help="a JSON or YAML list of {tool, arguments, expect}")
        add_encoding_option(parser)

    def handle(self, *args: Any, tools: str, cases: str, encoding: str, **options: Any) -> None:
        try:
            found = read_tool_file(tools, encoding)
            definitions = definitions_in(tools, found)
            to_try = read_cases(cases, definitions, encoding)
        except LoadError as error:
            raise CommandError(str(error)) from None
        for warning in found.warnings:
            self.stderr.write(f"Warning: {warning}", self.style.WARNING)
        app, differing = policy_cases.app_with(definitions), 0
        for case in to_try:
            outcome = policy_cases.result_of(app, case)
            if case.given.expect not in outcome.answers_to:
                differing += 1
                self.stdout.write(f"{case.label}: expected {case.given.expect}, but it was {outcome.summary}.")
                for detail in outcome.details:
                    self.stdout.write(f"    {detail}")
        if differing:
            raise CommandError(f"Cases: {len(to_try) - differing} passed, {differing} failed.")
        self.stdout.write(f"Cases: {len(to_try)} passed.")
