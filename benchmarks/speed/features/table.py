"""The part `features`, which prints the table in Markdown."""

import re
from contextlib import ExitStack
from pkgutil import resolve_name

from benchmarks.speed.features.rows import HEADING, measured
from benchmarks.speed.features.site import Site
from benchmarks.speed.targets import Tool
from tests.support.services import Postgres

# Each group is a function that yields rows, here with its module. That is imported only if the group runs, since the
# agent frameworks take seconds to load.
GROUPS = {
    "turns": "calls",
    "policy": "calls",
    "handlers": "calls",
    "mcp": "calls",
    "client": "clients",
    "adapters": "clients",
    "proxy": "protocols",
    "commands": "operating",
    "imports": "operating",
    "replay": "operating",
    "drafts": "reading",
    "exports": "reading",
    "lists": "reading",
    "pages": "reading",
}


def features(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    site = Site(stack, tool, postgres)
    print(HEADING)
    for group in options.groups or GROUPS:
        for row in resolve_name(f"{__package__}.{GROUPS[group]}:{group}")(site):
            if re.search(options.only, f"{row.feature}, {row.interface}", re.IGNORECASE):
                print(measured(row, site.plain, min(options.rounds, 3), options.seconds / 100), flush=True)
