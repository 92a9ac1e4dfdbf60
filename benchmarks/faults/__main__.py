import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, closing

import psycopg

from benchmarks.faults import __doc__ as description
from benchmarks.faults import beside_dbos
from benchmarks.faults.run import SKEWED, run
from tests.support import services
from tests.support.deployment import Deployment

# Five processes would open up to 60 connections.
_POOLED_SESSIONS = 8


def _through(pooler: services.PgBouncer, database_url: str) -> dict[str, str]:
    """The variables for fcaudit, with the role set up as the manual says. The verdict still reads directly."""
    with psycopg.connect(database_url) as connection:
        connection.execute("ALTER ROLE CURRENT_USER SET lock_timeout = '5s'; ALTER ROLE CURRENT_USER SET jit = off")
    return {"FCAUDIT_DATABASE_URL": pooler.before(database_url), "FCAUDIT_DATABASE_POOLER": "true"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=description)
    parser.add_argument("--writes", type=int, default=10_000)
    parser.add_argument("--faults", type=int, help="default: 120, or 10 with --dbos")
    parser.add_argument("--seed", type=int, default=1)
    layout = parser.add_mutually_exclusive_group()
    layout.add_argument("--embedded", action="store_true", help="on SQLite, not PostgreSQL and Redis")
    layout.add_argument("--pooler", action="store_true", help="through PgBouncer in transaction mode, killed too")
    layout.add_argument("--dbos", action="store_true", help="only kills, with 100 writes for each, beside DBOS")
    parser.add_argument("--break-claims", action="store_true", help="switch keys off, to see the run fail")
    options = parser.parse_args()
    if options.faults is None:
        options.faults = 10 if options.dbos else 120
    if options.dbos:
        return beside_dbos.compare(options.faults, options.seed)

    began = time.monotonic()
    with ExitStack() as stack:
        postgres = redis = pooler = None
        settings = {"program": SKEWED, "FCAUDIT_HANDLERS": ""}
        if not options.embedded:
            postgres = stack.enter_context(closing(services.Postgres(durable=True)))
            redis = stack.enter_context(closing(services.Redis()))
            settings |= {"database_url": postgres.new_database(), "redis_url": redis.url}
        if options.pooler:
            pooler = stack.enter_context(closing(services.PgBouncer(postgres, sessions=_POOLED_SESSIONS)))
            settings |= _through(pooler, settings["database_url"])
        if options.break_claims:
            settings |= {"program": [sys.executable, "-m", "tests.support.sabotage"], "SABOTAGE": "claims"}
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        deployment = stack.enter_context(closing(Deployment(directory, **settings)))
        report = run(
            deployment, postgres, redis, writes=options.writes, faults=options.faults, seed=options.seed, pooler=pooler
        )

    print(f"{options.writes:,} writes, seed {options.seed}, {time.monotonic() - began:.0f} s")
    print(f"{report.faults.total()} faults: {dict(report.faults)}")
    print(f"{report.statuses.total():,} calls: {dict(report.statuses.most_common())}")
    print(f"Blocked for: {dict(report.blocked.most_common())}")
    print(f"{report.effects:,} effects, and {report.turned_away:,} requests that the bank turned away")
    print(f"{report.effects_by_mcp:,} of the effects came through an MCP server")
    print(f"{report.retries:,} client retries, {report.shed:,} of them with a new key after 429 or 503")
    print(f"{report.settled.total():,} calls settled by the reviewer: {dict(report.settled)}")
    print(f"Waited {report.all_ended_after_s:.1f} s after the last write for every call to end and be settled")
    for name, count in report.violations.items():
        print(f"{count:>6}  {name}")
    if report.effects < options.writes / 2:
        print("Most writes had no effect, so this run shows nothing.")
        return 1
    return int(any(report.violations.values()))


if __name__ == "__main__":
    sys.exit(main())
