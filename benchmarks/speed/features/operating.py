"""What an operator loads, and the small commands.

Only the group `commands` starts a process for each try. The others run their commands in one that has started already,
so that their times are those of the work.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.speed.features.inputs import TOOL_COUNTS, log_file, openapi_file, owners_file, schema, tools_file
from benchmarks.speed.features.rows import Case, Row, counted, says
from benchmarks.speed.features.site import Site, new_id
from tests.support.api import Api, ok


def imports(site: Site) -> Iterator[Row]:
    run = site.deployment.quickly

    def into_new_app(size: str, work: Callable[[Api], object], done: Callable) -> Case:
        return Case(size, work, done, prepare=lambda: (site.deployment.new_app(),))

    def tools(command: str, source: Callable[[int], object], count: int) -> Case:
        given = source(count)
        return into_new_app(
            counted(count, "tool"), lambda app: run(command, given, "--app", app.name), says(f"{count} new")
        )

    def declarations(count: int) -> Case:
        declared = [{"name": f"get_{number}", "input_schema": schema(number)} for number in range(count)]
        return into_new_app(
            counted(count, "tool"),
            lambda app: ok(app.post("tools/import", json={"dialect": "anthropic", "tools": declared})),
            lambda answer: len(answer["created"]) == count,
        )

    def owners(count: int) -> Case:
        file, done = owners_file(site, count), says(f"loaded: {count:,}.")
        return into_new_app(counted(count, "record"), lambda app: run("loadowners", file, "--app", app.name), done)

    def posted_owners(count: int) -> Case:
        def post(app: Api) -> list[dict]:
            app.own("u-7", "ticket", *(f"T-{number}" for number in range(count)))
            return ok(app.get("ownership", params={"resource_id": f"T-{count - 1}"}))["results"]

        return into_new_app(counted(count, "record"), post, lambda found: len(found) == 1)

    sources = {
        "loadtools": partial(tools_file, site),
        "importopenapi": partial(openapi_file, site),
        "importmcp": site.mcp_server,
    }
    for command, source in sources.items():
        yield Row("Import tools", command, *(tools(command, source, count) for count in TOOL_COUNTS))
    yield Row("Import tools", "REST", *map(declarations, TOOL_COUNTS))
    yield Row("Import owners", "loadowners", owners(10), owners(10_000))
    yield Row("Import owners, and find one", "REST", posted_owners(10), posted_owners(1000))


def replay(site: Site) -> Iterator[Row]:
    def replayed(calls: int) -> Case:
        work = partial(site.deployment.quickly, "replay", "--app", site.app.name)
        return Case(
            counted(calls, "call"), work, says(f"Checked {calls} calls"), prepare=lambda: (log_file(site, calls),)
        )

    yield Row("Replay", "replay", replayed(10), replayed(500))


def commands(site: Site) -> Iterator[Row]:
    def output(*arguments: object) -> str:
        return site.deployment.run(*arguments).stdout

    def row(feature: str, command: str, *arguments: object, **check) -> Row:
        return Row(feature, f"{command}, in a new process", Case("", partial(output, command, *arguments), **check))

    def tested(count: int) -> Case:
        given = {"ticket_id": "TKT-1", "refund_id": "R-1", "amount": 90, "reason": "late"}
        case = {"tool": "tool_0", "arguments": given, "expect": "out_of_range"}
        cases = site.file(".json", json.dumps([case | {"name": f"case {number}"} for number in range(count)]))
        work = partial(output, "testpolicy", tools_file(site, 5), cases)
        return Case(counted(count, "case"), work, says(f"{count} passed"))

    app = ("--app", site.app.name)
    yield row("Help", "--help", done=says("loadtools"))
    yield row("Make an app", "createapp", done=says("whsec_"), prepare=lambda: (new_id(),))
    yield row("Make an API key", "createkey", *app, done=lambda key: len(key.split()) == 1)
    yield row("Find nothing to upgrade", "migrate", done=says("No migrations to apply"))
    yield Row("Test a policy", "testpolicy, in a new process", tested(5), tested(500))
