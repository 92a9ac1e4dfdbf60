"""Migrates a large database of the last release while that release serves, and times each write meanwhile."""

import argparse
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import uuid4

from benchmarks.upgrade.released import released_deployment
from tests.support.deployment import ROOT
from tests.support.tools import parameters

_WRITERS = 4
_A_FEW_SECONDS = 5

_TURN, _CALL = (f"('{digit}' || lpad(to_hex(n), 31, '0'))::uuid" for digit in "01")
# For each table, which row is copied, and the columns in which its nth copy differs.
_COPIES = {
    "turn": ("TRUE", {"id": _TURN, "idempotency_key": "n::text"}),
    "call": ("TRUE", {"id": _CALL, "turn_id": _TURN}),
    "claim": ("TRUE", {"digest": "md5(n::text)", "call_id": _CALL}),
    "spend": ("TRUE", {"id": "-n", "call_id": _CALL, "bucket": "md5((n % 10000)::text)"}),
    "event": ("kind = 'succeeded'", {"id": "-n", "call_id": _CALL, "seq": "n + 1000"}),
}


def fill(deployment, calls):
    """Copies the one call that there is, with its turn, key, spend and last event. The copies are not signed."""
    for table, (original, changed) in _COPIES.items():
        query = "SELECT column_name FROM information_schema.columns WHERE table_name = %s ORDER BY ordinal_position"
        values = ", ".join(changed.get(name, f'"{name}"') for (name,) in deployment.sql(query, f"fcaudit_{table}"))
        source = f"(SELECT * FROM fcaudit_{table} WHERE {original} LIMIT 1) original, generate_series(1, {calls}) n"
        deployment.sql(f"INSERT INTO fcaudit_{table} SELECT {values} FROM {source}")
    deployment.sql("VACUUM ANALYZE")
    deployment.sql("CHECKPOINT")


def pay(app):
    """Gives how long a write took from its first request to its success."""
    began, order = time.monotonic(), uuid4().hex
    while (response := app.propose(("pay", {"order": order}), headers={"Idempotency-Key": order})).status_code == 503:
        time.sleep(0.05)
    assert response.json()["calls"][0]["status"] == "succeeded", response.text
    return time.monotonic() - began


@contextmanager
def writing(app):
    """Gives a list that gets each write's duration."""
    durations, stopped = [], threading.Event()

    def write():
        while not stopped.is_set():
            durations.append(pay(app))

    with ThreadPoolExecutor(_WRITERS) as threads:
        writers = [threads.submit(write) for _ in range(_WRITERS)]
        try:
            yield durations
        finally:
            stopped.set()
    for writer in writers:
        writer.result()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.upgrade.migrating", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    calls = parser.parse_args().calls
    with released_deployment() as (deployment, endpoint):
        web, _ = deployment.start("web"), deployment.start("worker")
        app = deployment.new_app()
        web.wait_for()
        policy = {"key": ["$.order"], "caps": [{"per": ["$.order"], "max": 1}]}
        app.tool("pay", parameters=parameters(order="string"), handler=endpoint().handler, **policy)
        pay(app)
        began = time.monotonic()
        fill(deployment, calls)
        print(f"Filled with {calls:,} calls in {time.monotonic() - began:.0f} s", flush=True)

        with writing(app) as before:
            time.sleep(3)
        deployment.env["PYTHONPATH"] = str(ROOT)
        with writing(app) as during:
            began = time.monotonic()
            retries = deployment.run("migrate").stderr.count("Trying again")
            print(f"Migrated in {time.monotonic() - began:.1f} s, stepping back {retries} times")
    print(f"Before: {len(before):,} writes, of which the longest took {max(before):.2f} s")
    print(f"During: {len(during):,} writes, of which the longest took {max(during):.2f} s")
    return int(max(during) > _A_FEW_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
