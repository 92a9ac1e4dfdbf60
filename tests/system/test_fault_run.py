"""The short form of the fault run."""

import sys
from contextlib import closing

from benchmarks.faults.run import run
from tests.support import services


def test_no_guarantee_breaks_on_postgres(deploy):
    server = deploy("celery", FCAUDIT_HANDLERS="")
    # This one is restarted, so it cannot be the server that the other tests share.
    with closing(services.Postgres()) as postgres, closing(server):
        server.database_url = server.env["FCAUDIT_DATABASE_URL"] = postgres.new_database()
        report = run(server, postgres, server.redis, writes=300, faults=6, seed=1, outage_s=2)
    assert (len(report.faults), set(report.violations.values())) == (6, {0}), report
    assert report.effects > 250


def test_no_guarantee_breaks_on_sqlite(deploy):
    report = run(deploy("embedded", FCAUDIT_HANDLERS=""), None, None, writes=200, faults=3, seed=1)
    assert (report.faults.total(), set(report.violations.values())) == (3, {0}), report
    assert report.effects > 150


def test_the_run_fails_without_claims(deploy):
    program = [sys.executable, "-m", "tests.support.sabotage"]
    server = deploy("embedded", program=program, SABOTAGE="claims", FCAUDIT_HANDLERS="")
    assert run(server, None, None, writes=40, faults=0, seed=1).violations["double effects"] > 0
