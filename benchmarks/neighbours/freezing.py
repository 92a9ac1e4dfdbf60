"""A web process freezes at the worst moments."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

import psutil
import psycopg

from benchmarks.neighbours.site import Site, timed, traffic
from benchmarks.speed.measuring import verdict
from benchmarks.speed.targets import Tool
from tests.support.api import Api
from tests.support.services import Postgres, until

_FREEZES = 6
# Longer than a neighbour may wait.
_FREEZE_S = 1.5
# For how long PostgreSQL lets a process pause within a transaction.
_IDLE_S = 30


def frozen(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    """One of two web processes freezes: again and again under capped traffic, and then within a transaction."""
    site = Site(stack, tool, postgres.new_database())
    second = site.deployment.start("web").wait_for()
    through_second = stack.enter_context(Api(second.url, site.noisy.key))
    _under_a_cap(site, through_second, second.family()[-1])
    _within_a_transaction(site, through_second, second.family()[-1])


@contextmanager
def _stopped(process: psutil.Process) -> Iterator[None]:
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def _under_a_cap(site: Site, through_second: Api, process: psutil.Process) -> None:
    """Each freeze has an actor, and so a cap, of its own. The traffic fills it at about that time."""
    most, ids, actor = 40, count(), "u-0"
    site.register("pay", effect="write", key=["$.id"], caps=[{"max": most, "per": ["actor"]}])

    def pay(app: Api):
        return timed(app, "pay", {"id": next(ids)}, actor=actor)

    with (
        site.probing("under a cap"),
        traffic(4, lambda: pay(through_second)),
        traffic(4, lambda: pay(site.noisy)) as answers,
    ):
        for number in range(_FREEZES):
            actor = f"u-{number}"
            time.sleep(random.uniform(0.05, 0.3))
            with _stopped(process):
                time.sleep(_FREEZE_S)
    paid = site.deployment.sql("SELECT count(*) FROM fcaudit_call WHERE tool = 'pay' AND attempts > 0 GROUP BY actor")
    unexpected = sum(answer.verdict not in ("succeeded", "cap_exceeded") for answer in answers)
    verdict("the same cap in the other process, worst seconds", max(answer.seconds for answer in answers), most=1)
    verdict("the same cap in the other process, calls that failed", unexpected, most=0)
    verdict("most calls that ran under one cap", max(paid)[0], most=most)


def _within_a_transaction(site: Site, through_second: Api, process: psutil.Process) -> None:
    """It holds the lock on its app's set-up, and more edits wait for that than a process has connections."""

    def edit(app: Api, name: str) -> int:
        return app.put(f"tools/{name}", json={"effect": "read"}).status_code

    def sessions(condition: str) -> list:
        query = f"SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
        return site.deployment.sql(query)

    with site.probing("within a transaction"), ThreadPoolExecutor(41) as threads, ExitStack() as freeze:
        # The edit is held up at its first write, so that it is sure to be within its transaction when it freezes.
        with psycopg.connect(site.deployment.database_url) as obstacle:
            obstacle.execute("LOCK TABLE fcaudit_toolversion IN SHARE MODE")
            interrupted = threads.submit(edit, through_second, "interrupted")
            [(pid,)] = until(lambda: sessions("wait_event = 'relation'"))
            freeze.enter_context(_stopped(process))
        began = time.monotonic()
        edits = [threads.submit(edit, site.noisy, f"tool_{number}") for number in range(40)]
        with traffic(1, lambda: timed(site.noisy, "pay", {"id": time.time_ns() // 1000}), pause_s=0.1) as answers:
            while sessions(f"pid = {pid}") and time.monotonic() < began + 2 * _IDLE_S:
                time.sleep(0.5)
        verdict("seconds until its transaction was ended", time.monotonic() - began, most=_IDLE_S + 2)
        verdict("waiting edits that failed", sum(one.result() != 201 for one in edits), most=0)
    verdict("the same app's calls meanwhile, worst seconds", max(answer.seconds for answer in answers), most=1)
    saved = site.noisy.get("tools/interrupted").is_success
    verdict(f"frozen edits that were saved (it answered {interrupted.result()})", saved, most=0)
