"""What the commands `loadtools` and `dumptools` share.

They work on the database, or with --url on a running gate. With --url Django is not set up, so models are imported only
inside `InDatabase`.
"""

import os
from argparse import ArgumentParser
from collections.abc import Iterable
from contextlib import closing
from difflib import unified_diff
from typing import Any, TypeVar

import httpx2
from django.core.management import BaseCommand, CommandError
from pydantic import BaseModel, ValidationError

from fcaudit.client.connection import GateConnection
from fcaudit.client.values import GateError
from fcaudit.client.waiting import BlockingIo, run_now
from fcaudit.policy import jsontext
from fcaudit.policy.definition import handler_secrets
from fcaudit.policy.definition.loads import Dump, Load, LoadedTool, LoadEntry, LoadReport
from fcaudit.registry.files import LoadError, place
from fcaudit.registry.tools.file_reader import ParsedToolFile
from fcaudit.registry.tools.json_and_yaml import write_yaml

Answer = TypeVar("Answer", bound=BaseModel)


class InDatabase:
    def __init__(self, app: str) -> None:
        self.app = app

    def load(self, asked: Load) -> LoadReport:
        from fcaudit.management import base
        from fcaudit.registry import apps
        from fcaudit.registry.tools import loading

        command = base.Command()
        with command.database():
            return loading.load(apps.find(self.app), asked, by=command.by)

    def dump(self) -> Dump:
        from fcaudit.management import base
        from fcaudit.registry import apps
        from fcaudit.registry.tools import loading

        with base.Command().database():
            return loading.dump(apps.find(self.app))


class InRunningGate:
    def __init__(self, url: str, key: str | None, app: str | None) -> None:
        self.url, self.key, self.app = url, key, app

    def load(self, asked: Load) -> LoadReport:
        return self._ask(
            LoadReport, "POST", jsontext.dumps(asked.model_dump(exclude_defaults=True) | {"app": self.app}).encode()
        )

    def dump(self) -> Dump:
        dump = self._ask(Dump, "GET")
        if self.app not in (None, dump.app):
            raise CommandError(f"The key is for the app '{dump.app}', not '{self.app}'.")
        return dump

    def _ask(self, answer: type[Answer], method: str, body: bytes | None = None) -> Answer:
        with closing(httpx2.Client()) as http:
            try:
                # No retry: after a lost answer, a second load would report that nothing had changed.
                connection = GateConnection(BlockingIo(http, threads=False), self.url, self.key, retry_s=0)
                return answer.model_validate(run_now(connection.request(method, "tool-file", body)))
            except ValidationError:
                raise CommandError(f"{self.url} answered, but not as fcaudit would.") from None
            except GateError as error:
                raise CommandError(error.message) from None
            except (ValueError, httpx2.InvalidURL, httpx2.HTTPError) as error:
                raise CommandError(str(error)) from None


class ToolFileCommand(BaseCommand):
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--app", metavar="NAME", help="the app's name; with --url, only a check on the key")
        parser.add_argument("--url", help="a running gate, in place of the database")
        parser.add_argument("--key", help="for --url: a key with the scope `tools` (default: FCAUDIT_KEY)")

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except LoadError as error:
            raise CommandError(str(error)) from None

    def target(self, *, app: str | None, url: str | None, key: str | None, **_: Any) -> InDatabase | InRunningGate:
        if url is None and app is not None and key is None:
            return InDatabase(app)
        if not url:
            raise CommandError("Give --app NAME, or --url URL with a key.", returncode=2)
        key = os.environ.get("FCAUDIT_KEY", "") if key is None else key
        if not key.strip():
            raise CommandError(
                "--url needs a key with the scope `tools`. Set FCAUDIT_KEY, or give --key.", returncode=2
            )
        return InRunningGate(url, key, app)


def entries_of(found: ParsedToolFile, file: str, *, replace: bool = False) -> list[LoadEntry]:
    """Unless `replace` is set, an entry that is only a declaration keeps the tool's stored policy."""
    return [
        LoadEntry(
            name=one.name,
            definition=one.document,
            place=place(file, one.line),
            keep_policy=one.name in found.bare and not replace,
            declaration=found.declarations_only,
        )
        for one in found.tools
    ]


def removals(tool: str, fields: Iterable[str], verb: str = "removed") -> list[str]:
    return [f"{tool}: {verb} `{field}`, which its entry does not set." for field in fields]


def diff_of(change: LoadedTool) -> str:
    """What a load does to one tool, as a unified diff of its YAML."""
    before = _lines(change.before, "(secret)")
    after = _lines(change.after, "(a new secret)" if change.headers_changed else "(secret)")
    kind = "new" if change.before is None else "retired" if change.after is None else "changed"
    return "\n".join(unified_diff(before, after, change.name, f"{change.name} ({kind})", lineterm=""))


def _lines(tool: dict[str, Any] | None, secret: str) -> list[str]:
    if tool is None:
        return []
    if "handler" in tool:
        tool = tool | {"handler": handler_secrets.masked(tool["handler"], secret)}
    return write_yaml(tool).splitlines()
