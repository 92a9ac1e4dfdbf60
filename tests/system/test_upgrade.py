"""What each release stored, and what its users wrote, keeps working on this checkout."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.api import Api
from tests.support.deployment import ROOT, Deployment
from tests.support.release import COMMITS, later_stories, stories
from tests.support.release.surface import breaks
from tests.support.tools import REFUND, refund
from tests.support.trail import attempt

pytestmark = pytest.mark.parametrize("release", COMMITS, indirect=True)

# The start of each break that is meant, and words that the changelog's table of breaks must have for it.
BREAKS = {
    "commands: createkey has changed --scopes": "`createkey`",
    "routes: /admin/alerts/<>/delete/ is gone": "/admin/alerts/{id}/delete/",
}


def run_script(name, source, directory, *arguments, **variables):
    """What a script prints, when the fcaudit that it imports is the one in `source`."""
    env = Deployment(directory, PYTHONPATH=str(source), FCAUDIT_HANDLERS="", **variables).env
    command = [sys.executable, "-P", ROOT / f"tests/support/release/{name}.py", *arguments]
    done = subprocess.run(command, env=env, cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    assert printed.pop("loaded from") == str(source / "fcaudit/__init__.py")
    return printed


def test_stored_state_carries_on(release, deploy, mode, endpoint, provider, tmp_path):
    if mode == "celery" and not shutil.which("pg_dump"):
        pytest.skip("pg_dump is not installed")
    server = deploy(mode, empty=True, PYTHONPATH=str(release), FCAUDIT_HANDLERS="")
    web = server.start("web" if server.redis else None)
    worker = server.start("worker") if server.redis else None
    shop, refunds = server.new_app(), endpoint()
    web.wait_for()
    begun = [story(server.new_app(), endpoint(stories.reply)) for story in stories.STORIES]
    begun += [
        story(server.new_app(), endpoint(stories.reply), server, provider)
        for versions, story in later_stories.STORIES
        if release.name in versions
    ]
    for story in begun:
        next(story)
    shop.tool("refund", **REFUND, handler=refunds.handler)
    shop.own("u-7", "ticket", "TKT-A", "TKT-B")
    made = shop.call(*refund())
    if worker:
        # This leaves the release's own message in Redis.
        worker.kill()
    last = shop.call(*refund("TKT-B"), wait_s=0 if worker else 30)
    evidence = Evidence(server, tmp_path)

    web.stop()
    server.close()
    server.env["PYTHONPATH"] = str(ROOT)
    upgraded = server.start(port=web.port)
    # It has this version's tables, as it would after a first start.
    restored = deploy(mode, FCAUDIT_HANDLERS="")
    restored.quickly("restore", evidence.backup)
    restored.start("web" if restored.redis else None)

    upgraded.wait_for()
    for story in begun:
        next(story, None)
    shop.wait_until(last, "succeeded")
    assert [call["id"] for call in shop.get("calls?q=tkt-a").json()["results"]] == [made["id"]]
    evidence.assert_it_verifies(server)

    restored.processes[0].wait_for("/livez")
    with Api(restored.url, shop.key) as restored_shop:
        assert restored_shop.call(*refund())["duplicate_of"] == made["id"]
        assert restored_shop.audit(last)["status"] == ("unknown" if worker else "succeeded")
    evidence.assert_it_verifies(restored)
    assert stories.sent(refunds, "ticket_id") == ["TKT-A", "TKT-B"]


class Evidence:
    """What an operator takes from the release before upgrading."""

    def __init__(self, server, directory):
        self.checkpoint, self.export, self.backup = directory / "kept.json", directory / "old.jsonl", directory / "copy"
        self.public_key = server.quickly("checkpoint", "--public-key").strip()
        self.checkpoint.write_text(server.quickly("checkpoint"))
        server.quickly("exportaudit", self.export)
        server.quickly("backup", self.backup)

    def assert_it_verifies(self, server):
        new_export, of_actor = server.directory / "new.jsonl", server.directory / "actor.jsonl"
        [(app, actor)] = server.sql(
            "SELECT name, actor FROM fcaudit_call JOIN fcaudit_app app ON app.id = app_id WHERE actor IS NOT NULL"
            " GROUP BY name, actor ORDER BY count(*) DESC LIMIT 1"
        )
        for command in [
            ("verifyaudit", "--checkpoint", self.checkpoint),
            ("verifyexport", self.export, "--public-key", self.public_key),
            ("exportaudit", new_export),
            ("verifyexport", new_export, "--public-key", self.public_key, "--checkpoint", self.checkpoint),
            ("exportaudit", of_actor, "--app", app, "--actor", actor),
            ("verifyexport", of_actor, "--public-key", self.public_key, "--checkpoint", self.checkpoint),
        ]:
            succeeded, said = attempt(server, *command)
            assert succeeded, (command, said)


def test_the_released_client_runs_against_this_server(release, embedded_server, tmp_path):
    with closing(embedded_server.new_app()) as app:
        seen = run_script("old_app", release, tmp_path, FCAUDIT_URL=app.url, FCAUDIT_KEY=app.key)
    assert seen == {
        "statuses": ["succeeded", "duplicate", "refused", "blocked", "succeeded"],
        "ran": [["u-7", "A"], ["u-8", "C"], ["u-7", "D"]],
        "answer": {"output": {"refunded": 5}},
        "refused with": 400,
    }


def test_all_that_the_release_offered_is_still_offered(release, embedded_server, tmp_path_factory):
    manual = "".join(page.read_text() for page in [release / "README.md", *release.glob("docs/*.md")])
    modules = modules_for_users(release, manual)
    with ThreadPoolExecutor() as threads:
        runs = [
            threads.submit(run_script, "surface", source, tmp_path_factory.mktemp("surface"), *modules)
            for source in (release, ROOT)
        ]
    released, current = (run.result() for run in runs)
    # Django and its apps bring commands that the manual never offered.
    released["commands"] = {name: flags for name, flags in released["commands"].items() if f"`{name}" in manual}
    # CHANGELOG.md announces this break.
    released["commands"]["createkey"]["--scopes"]["default"] = "turns"
    # A server may answer a route ahead of Django, so all but the admin's are asked for.
    served = [route for route in released["routes"] if not route.startswith("/admin/")]
    with closing(embedded_server.new_app()) as app:
        current["routes"] = {route: {} for route in current["routes"] if route not in served}
        current["routes"] |= {route: {} for route in served if is_served(app, route)}

    assert all(released.values())
    found = [f"{part}: {fault}" for part in released for fault in breaks(released[part], current[part])]
    changelog = (ROOT / "CHANGELOG.md").read_text().partition("### New")[0]
    announced = tuple(fault for fault, words in BREAKS.items() if words in changelog)
    assert [fault for fault in found if not fault.startswith(announced)] == []


def modules_for_users(release, manual):
    """The checkout's `config`, and each module of the package that the manual names."""
    named = {"fcaudit", *re.findall(r"\bfcaudit(?:\.[a-z_]+)+", manual)}
    # These are the names of spans in a trace. That packages had the same names was a coincidence.
    named -= {"fcaudit.checks", "fcaudit.proxy"}
    named |= {f"config.{file.stem}" for file in release.glob("config/[!_]*.py")}
    paths = {name: release.joinpath(*name.split(".")) for name in named}
    return sorted(name for name, path in paths.items() if path.is_dir() or path.with_suffix(".py").exists())


def is_served(app, route):
    """Without a key, a route that needs one answers 401, so 404 means that there is no such route."""
    response = app.get(app.url + route.replace("<>", "1"), headers={"Authorization": "none"})
    return response.status_code != 404 and not response.is_server_error
