"""The database itself refuses to rewrite the trail."""

import shutil
import sqlite3
import subprocess

import psycopg
import pytest

from tests.support.deployment import ROOT
from tests.support.trail import assert_intact, drop_triggers, run_job

REFUSED = (sqlite3.IntegrityError, psycopg.IntegrityError)
NEXT = "revision = revision + 1"
TABLES = ["call", "turn", "event", "checkpoint", "toolversion"]
FORBIDDEN = [
    *(f"DELETE FROM fcaudit_{table}" for table in TABLES),
    "UPDATE fcaudit_event SET kind = 'other'",
    "UPDATE fcaudit_event SET data = NULL",
    "UPDATE fcaudit_event SET seq = NULL, chain = NULL",
    "UPDATE fcaudit_checkpoint SET head = previous",
    "UPDATE fcaudit_toolversion SET created_by = 'nobody'",
    "UPDATE fcaudit_turn SET actor = 'u-9'",
    "UPDATE fcaudit_turn SET actor = 'u-9', body_digest = '[erased]' WHERE id = {turn}",
    f"UPDATE fcaudit_call SET arguments = '1', {NEXT} WHERE id = {{held}}",
    f"UPDATE fcaudit_call SET actor = 'u-9', {NEXT} WHERE id = {{paid}}",
    f"UPDATE fcaudit_call SET status = 'failed', {NEXT} WHERE id = {{paid}}",
    f"UPDATE fcaudit_call SET result = '1', {NEXT} WHERE id = {{paid}}",
    f"UPDATE fcaudit_call SET result = '1', {NEXT} WHERE id = {{erased}}",
    f"UPDATE fcaudit_call SET status = 'refused', {NEXT} WHERE id = {{erased}}",
    f"UPDATE fcaudit_call SET status = 'queued', ended_at = NULL, {NEXT} WHERE id = {{paid}}",
    "UPDATE fcaudit_call SET flagged = TRUE WHERE id = {paid}",
]


def assert_refused(server, statement):
    with pytest.raises(REFUSED, match="append-only"):
        server.sql(statement)


@pytest.mark.parametrize("statement", FORBIDDEN)
def test_raw_sql_is_refused(recorded, statement):
    assert_refused(recorded.server, statement.format(**recorded.stored))


def test_no_table_can_be_emptied_at_once(recorded):
    empty = "TRUNCATE" if recorded.server.database_url else "DELETE FROM"
    for table in TABLES:
        assert_refused(recorded.server, f"{empty} fcaudit_{table} {'CASCADE' * (empty == 'TRUNCATE')}")


def test_the_scheduler_restores_dropped_triggers(recorded):
    drop_triggers(recorded.server)
    assert recorded.server.sql("UPDATE fcaudit_checkpoint SET head = head") == []
    run_job(recorded.server, "guards")
    assert_refused(recorded.server, "UPDATE fcaudit_checkpoint SET head = head")


LATER_MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("fcaudit", {latest!r})]
    operations = [
        migrations.AlterField("event", "kind", models.CharField(max_length=40)),
        migrations.AlterField("call", "reason", models.CharField(max_length=40, null=True)),
        migrations.AlterField("event", "kind", models.CharField(max_length=32)),
        migrations.AlterField("call", "reason", models.CharField(max_length=32, null=True)),
    ]
"""


def test_triggers_outlive_a_migration_that_rebuilds_their_tables(recorded, tmp_path):
    server = recorded.server
    [(latest,)] = server.sql("SELECT max(name) FROM django_migrations WHERE app = 'fcaudit'")
    shutil.copytree(ROOT / "fcaudit/migrations", tmp_path / "later_migrations")
    (tmp_path / "later_migrations/9999_later.py").write_text(LATER_MIGRATION.format(latest=latest))
    settings = "from fcaudit.settings import *\nMIGRATION_MODULES = {'fcaudit': 'later_migrations'}"
    (tmp_path / "later_settings.py").write_text(settings)
    env = server.env | {"FCAUDIT_SETTINGS_MODULE": "later_settings"}
    subprocess.run([*server.program, "migrate"], env=env, cwd=tmp_path, check=True)

    assert server.sql("SELECT count(*) FROM django_migrations WHERE name = '9999_later'") == [(1,)]
    assert_refused(server, "UPDATE fcaudit_event SET kind = 'other'")
    assert_refused(server, "DELETE FROM fcaudit_call")
    assert_intact(server)
