"""Moving to PostgreSQL, and backup and restore: afterwards everything that was promised still holds."""

import shutil
import stat

import pytest

from tests.support.admin import Visitor
from tests.support.api import Api, ok
from tests.support.operating import refusal
from tests.support.tools import REFUND, refund

PASSWORD = "a long enough pass phrase"
AWKWARD = "tab\t, line\n, back\\slash \\N, 退款 😀"


def found(app, text):
    return [call["id"] for call in ok(app.get("calls", params={"q": text}))["results"]]


def fill(deployment, endpoint):
    """A served deployment with a login, one refund made, and one write that waits for a decision."""
    app, tool = deployment.serve().new_app(), endpoint()
    app.tool("refund", **REFUND, handler=tool.handler | {"headers": {"X-Token": "kept"}})
    app.tool("risky", handler=tool.handler, approval={"when": {}})
    app.own("u-7", "ticket", "TKT-A", "TKT-C", AWKWARD[-4:])
    made = app.audit(app.call(*refund(reason=AWKWARD)))
    held = app.call("risky", {}, wait_s=0)
    assert found(app, "tkt-a") == [made["id"]]
    code = f"from django.contrib.auth.models import User; User.objects.create_superuser('ann', password={PASSWORD!r})"
    deployment.quickly("shell", "-v0", "-c", code)
    return app, tool, made, held


def assert_it_carries_on(deployment, app, tool, made):
    """Gives the same app at its new address."""
    app = Api(deployment.serve().url, app.key)
    assert app.audit(made) == made
    assert found(app, "tkt-a") == [made["id"]]
    assert app.call(*refund(reason=AWKWARD))["duplicate_of"] == made["id"]
    assert app.call(*refund("TKT-C"))["status"] == "succeeded"
    assert [one.arguments["ticket_id"] for one in tool.received] == ["TKT-A", "TKT-C"]
    assert tool.received[-1].headers["x-token"] == "kept"
    assert Visitor(deployment.url).log_in("ann", PASSWORD).url.path == "/admin/"
    assert deployment.new_app().tool("new")["version"] == 1
    assert "intact" in deployment.quickly("verifyaudit")
    return app


def row_counts(deployment, tables):
    return {table: deployment.sql(f"SELECT count(*) FROM {table}")[0][0] for table in tables}


def test_moving_to_postgres(deploy, endpoint):
    old = deploy("embedded", FCAUDIT_HANDLERS="")
    new = deploy("celery", empty=True, FCAUDIT_HANDLERS="", FCAUDIT_DATA_DIR=old.env["FCAUDIT_DATA_DIR"])
    app, tool, made, held = fill(old, endpoint)
    app.own("u-8", "ticket", *map(str, range(4500)))
    assert "Stop it first" in refusal(new, "movetopostgres")
    old.processes[0].stop()
    old.close()

    # SQLite holds no column to its length, so this fails late in the copy.
    old.sql("UPDATE auth_user SET first_name = %s", "x" * 200)
    assert "Nothing was moved" in refusal(new, "movetopostgres")
    assert row_counts(new, ["fcaudit_app", "fcaudit_call", "auth_group"]) == {
        "fcaudit_app": 0,
        "fcaudit_call": 0,
        "auth_group": 3,
    }
    old.sql("UPDATE auth_user SET first_name = ''")

    tables = [
        name for (name,) in old.sql("SELECT name FROM sqlite_master WHERE type = 'table'") if "sqlite" not in name
    ]
    before = row_counts(old, tables)
    new.run("movetopostgres")
    assert row_counts(new, tables) == before
    assert not (old.directory / "data/fcaudit.sqlite3").exists()

    app = assert_it_carries_on(new, app, tool, made)
    ok(app.decide(held, True))
    app.wait_until(held, "succeeded")


def test_backup_and_restore(deploy, mode, endpoint, tmp_path):
    if mode == "celery" and not shutil.which("pg_dump"):
        pytest.skip("pg_dump is not installed")
    old, new = deploy(mode, FCAUDIT_HANDLERS=""), deploy(mode, empty=True, FCAUDIT_HANDLERS="")
    backup = tmp_path / "monday"
    app, tool, made, held = fill(old, endpoint)
    old.quickly("backup", backup)
    assert {stat.S_IMODE(path.stat().st_mode) for path in backup.iterdir()} == {0o600}
    assert stat.S_IMODE(backup.stat().st_mode) == 0o700
    assert "Use an empty one" in refusal(old, "restore", backup)
    old.close()

    damaged = shutil.copytree(backup, tmp_path / "damaged")
    [copy] = damaged.glob("fcaudit.*")
    copy.write_bytes(copy.read_bytes()[: copy.stat().st_size * 3 // 4])
    refusal(new, "restore", damaged)

    assert "now unknown until settled: 1." in new.run("restore", backup).stdout
    app = assert_it_carries_on(new, app, tool, made)
    assert app.audit(held)["status"] == "unknown"
    assert app.decide(held, True).status_code == 409
    assert ok(app.settle(held, "failed"))["status"] == "failed"


def test_a_backup_is_not_restored_under_another_key(embedded_server, deploy, tmp_path):
    embedded_server.quickly("backup", tmp_path / "backup")
    stranger = deploy("embedded", empty=True, FCAUDIT_SECRET_KEY="0123456789abcdef" * 4)
    assert "not this backup's key" in refusal(stranger, "restore", tmp_path / "backup")
    assert stranger.sql("SELECT name FROM sqlite_master") == []
