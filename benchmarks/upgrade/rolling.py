"""Migrates under load, then replaces the release's processes one at a time, in the manual's order."""

import argparse
import sys
import threading
from contextlib import closing

from benchmarks.upgrade.released import released_deployment
from benchmarks.upgrade.traffic import Traffic
from tests.support.api import Api
from tests.support.deployment import ROOT
from tests.support.services import until
from tests.support.trail import attempt


def run(deployment, endpoint, roles, *, clients, orders_a_step):
    """`deployment` is empty, and runs the release. Gives the traffic, and how often each promise was broken."""
    old = [deployment.start(role) for role in roles]
    old_webs = [process for process in old if process.only == "web"]
    with closing(deployment.new_app()) as app:
        for web in old_webs:
            web.wait_for()
        traffic = Traffic(app, endpoint())
        traffic.urls = [web.url for web in old_webs]
        slow_call, may_answer = _begin_a_slow_call(app, endpoint)
        deployment.close_shell()
        deployment.env["PYTHONPATH"] = str(ROOT)

        with traffic.flowing(clients):
            traffic.wait_for_more(orders_a_step)
            deployment.run("migrate")
            traffic.wait_for_more(orders_a_step)

            new_web = deployment.start("web").wait_for("/livez")
            early = [_is_healthy(app, new_web), *(not _is_healthy(app, web) for web in old_webs)]
            deployment.start("worker")
            traffic.urls.append(new_web.url)
            with Api(new_web.wait_for().url, app.key) as new_app:
                traffic.forbid_refunds(new_app)
                may_answer.set()
                new_app.wait_until(slow_call, "succeeded")
            traffic.wait_for_more(clients + orders_a_step)
            late = [_is_healthy(app, web) for web in old_webs]

            for process in old:
                _replace(deployment, process, traffic, started_already=process in old[:2])
                traffic.wait_for_more(orders_a_step)

    [(turns, unended)] = deployment.sql(
        "SELECT count(DISTINCT turn_id), count(*) FILTER (WHERE ended_at IS NULL OR status = 'unknown')"
        " FROM fcaudit_call WHERE tool <> 'slow'"
    )
    return traffic, traffic.violations() | {
        "turns lost or recorded twice": abs(turns - len(traffic.turns)),
        "calls without a known end": unended,
        "wrong health checks": sum(early + late),
        "failures of verifyaudit": int(not attempt(deployment, "verifyaudit")[0]),
    }


def _begin_a_slow_call(app, endpoint):
    """An old worker will still be running it when the new version takes over."""
    may_answer = threading.Event()
    tool = endpoint(lambda received: {"waited": may_answer.wait(300)})
    app.tool("slow", handler=tool.handler, timeout_s=300)
    call = app.call("slow", {}, wait_s=0)
    until(lambda: tool.received, what="the slow call")
    return call, may_answer


def _is_healthy(app, web):
    return app.get(f"{web.url}/healthz").is_success


def _replace(deployment, process, traffic, started_already):
    process.stop()
    if process.only == "web":
        traffic.urls = [url for url in traffic.urls if url != process.url]
    if not started_already:
        successor = deployment.start(process.only)
        if successor.only == "web":
            traffic.urls.append(successor.wait_for().url)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.upgrade.rolling", description=__doc__)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--orders", type=int, default=40, help="how many to wait for after each step")
    options = parser.parse_args()
    with released_deployment() as (deployment, endpoint):
        roles = ["web", "worker", "web", "worker", "scheduler"]
        traffic, violations = run(deployment, endpoint, roles, clients=options.clients, orders_a_step=options.orders)
    print(f"{len(traffic.turns):,} turns, {len(traffic.tool.received):,} effects")
    print(f"The longest turn took {traffic.longest_turn_s:.1f} s, retries included")
    for (url, status), times in sorted(traffic.answers.items()):
        print(f"{url} answered {status} {times:,} times")
    for name, times in violations.items():
        print(f"{times:>6}  {name}")
    return int(any(violations.values()))


if __name__ == "__main__":
    sys.exit(main())
