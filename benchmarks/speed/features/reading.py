"""What reads a recorded history: drafts of a policy, exports, the API's lists and the admin's pages."""

import json
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.speed.features.inputs import TOOL_COUNTS, log_file, tools_file
from benchmarks.speed.features.rows import Case, Row, counted, says
from benchmarks.speed.features.site import Site, new_id
from benchmarks.speed.targets import Gate
from tests.support.admin import visitor
from tests.support.api import Api, ok
from tests.support.services import until

_HISTORIES = (20, 2000)


def _with_history(site: Site, calls: int) -> Gate:
    """A deployment of its own, since an export covers the whole trail, whatever other rows have added to it."""
    if calls not in site.histories:
        gate = site.histories[calls] = Gate(site.stack, site.tool, site.postgres)
        gate.deployment.quickly("replay", "--app", gate.app.name, log_file(site, calls))
        gate.catch_up()
        gate.deployment.sql("ANALYZE")
    return site.histories[calls]


def _on_history(site: Site, feature: str, interface: str, make: Callable[[Gate, int], tuple]) -> Row:
    """`make` takes a deployment and its number of calls, and gives the work and its check."""
    cases = (Case(counted(calls, "call"), *make(_with_history(site, calls), calls)) for calls in _HISTORIES)
    return Row(feature, interface, *cases)


def _on_app(gate: Gate, command: str, *arguments: object) -> Callable[..., str]:
    return partial(gate.deployment.quickly, command, "--app", gate.app.name, *arguments)


def _with_tools(site: Site, count: int) -> Api:
    app = site.deployment.new_app()
    site.deployment.quickly("loadtools", "--app", app.name, tools_file(site, count))
    return app


def drafts(site: Site) -> Iterator[Row]:
    rule = {"name": "small", "require": "args.amount <= 20", "message": "It is too much."}
    stricter = site.file(".json", json.dumps([{"name": "noop", "rules": [rule]}]))

    def suggest(gate: Gate, calls: int) -> tuple:
        return _on_app(gate, "suggest"), says(f"from {calls:,} recorded calls")

    def backtest(gate: Gate, calls: int) -> tuple:
        return _on_app(gate, "backtest", stricter), says(f"Calls: {calls * 9 // 10:,} changed")

    yield _on_history(site, "Draft a policy", "suggest", suggest)
    yield _on_history(site, "Judge the record again", "backtest", backtest)


def exports(site: Site) -> Iterator[Row]:
    def export(one_actor: bool, gate: Gate, calls: int) -> tuple:
        options = ("--app", gate.app.name, "--actor", "u-7") if one_actor else ()
        return partial(gate.deployment.quickly, "exportaudit", *options), lambda text: text.count("\n") > calls

    def verify_export(one_actor: bool, gate: Gate, calls: int) -> tuple:
        run, (exported, _) = gate.deployment.quickly, export(one_actor, gate, calls)
        key = site.file(".txt", run("checkpoint", "--public-key"))
        return partial(run, "verifyexport", site.file(".jsonl", exported()), "--public-key", key), says("intact")

    def verify(gate: Gate, calls: int) -> tuple:
        return partial(gate.deployment.quickly, "verifyaudit"), says("is intact")

    def follow(gate: Gate, calls: int) -> tuple:
        from_the_start = _on_app(gate, "followevents", "--once", "--cursor-file")
        return lambda: from_the_start(site.directory / new_id()), lambda text: text.count("\n") > calls

    def report(form: str, gate: Gate, calls: int) -> tuple:
        return _on_app(gate, "report", "--format", form), says("noop")

    def erasure(gate: Gate, calls: int) -> tuple:
        return _on_app(gate, "eraseactor", "u-7", "--preview"), lambda text: str(calls) in text.replace(",", "")

    def backup(gate: Gate, calls: int) -> tuple:
        def saved() -> int:
            gate.deployment.quickly("backup", directory := site.directory / new_id())
            return sum(file.stat().st_size for file in directory.iterdir())

        return saved, lambda size: size > calls * 100

    def dump(count: int) -> Case:
        work = partial(site.deployment.quickly, "dumptools", "--app", _with_tools(site, count).name)
        return Case(counted(count, "tool"), work, says(f"tool_{count - 1}"))

    for what, one_actor in (("the trail", False), ("one actor's records", True)):
        yield _on_history(site, f"Export {what}", "exportaudit", partial(export, one_actor))
        yield _on_history(site, f"Verify an export of {what}", "verifyexport", partial(verify_export, one_actor))
    yield _on_history(site, "Verify the trail", "verifyaudit", verify)
    yield _on_history(site, "Read the whole feed", "followevents", follow)
    for form in ("html", "csv", "json"):
        yield _on_history(site, f"Report, {form}", "report", partial(report, form))
    yield _on_history(site, "Preview an erasure", "eraseactor", erasure)
    yield _on_history(site, "Back up", "backup", backup)
    yield Row("Export tools", "dumptools", *map(dump, TOOL_COUNTS))


def _once_shown(work: Callable[[], str], shown: str) -> tuple:
    """The counts and the search index are made in the background."""
    until(lambda: shown in work(), 60, shown)
    return work, says(shown)


def lists(site: Site) -> Iterator[Row]:
    def listed(path: str, shown: str, gate: Gate, calls: int) -> tuple:
        return _once_shown(lambda: gate.app.get(path).raise_for_status().text, shown)

    def tools(app: Api, count: int, path: str) -> Case:
        return Case(counted(count, "tool"), lambda: app.get(path).raise_for_status().text, says(f"tool_{count - 1}"))

    for feature, path, shown in (
        ("List up to 500 calls", "calls?limit=500", "TKT-"),
        ("Search calls", "calls?q=TKT-7", "TKT-7"),
        ("List up to 500 events", "events?limit=500", "noop"),
        ("Metrics", "metrics", "noop"),
    ):
        yield _on_history(site, feature, "REST", partial(listed, path, shown))
    apps = {count: _with_tools(site, count) for count in TOOL_COUNTS}
    for feature, path in (("List tools", "tools?limit=500"), ("Export declarations", "tools?dialect=gemini")):
        yield Row(feature, "REST", *(tools(app, count, path) for count, app in apps.items()))


def pages(site: Site) -> Iterator[Row]:
    gates = {calls: _with_history(site, calls) for calls in _HISTORIES}
    admins = {calls: site.stack.enter_context(visitor(gate.deployment)) for calls, gate in gates.items()}

    def page(path: str, shown: str, gate: Gate, calls: int) -> tuple:
        call = ok(gate.app.get("calls", params={"limit": 1}))["results"][0]
        [(tool,)] = gate.deployment.sql("SELECT id FROM fcaudit_tool WHERE name = 'noop'")
        return _once_shown(partial(admins[calls].page, path.format(call=call, tool=tool)), shown)

    for name, path, shown in (
        ("Dashboard", "", "noop"),
        ("Problems", "problems/", "noop"),
        ("Blocked calls", "blocked/", "noop"),
        ("Calls", "fcaudit/call/", "noop"),
        ("Calls as CSV", "calls.csv", "noop"),
        ("One call", "fcaudit/call/{call[id]}/change/", "TKT-"),
        ("A conversation", "conversation/{call[turn]}/", "TKT-"),
        ("Search", "search/?q=TKT-7", "noop"),
        ("Tools", "fcaudit/tool/", "noop"),
        ("The tool editor", "fcaudit/tool/{tool}/change/", "refund_id"),
        ("Guards", "guards/", "noop"),
        ("Owners", "fcaudit/ownership/", "TKT-"),
        ("Changes", "changes/", "noop"),
        ("Evidence", "evidence/", "checkpoint"),
    ):
        yield _on_history(site, name, "Admin", partial(page, path, shown))
