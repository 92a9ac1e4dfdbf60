"""Sharing a real server's threads and workers."""

import time

from tests.support.api import verdicts
from tests.support.services import until


def test_a_flood_starves_nobody_else_and_is_then_turned_away(deploy, mode, endpoint, latch, at_once):
    limits = {"FCAUDIT_WORKER_SLOTS": "8", "FCAUDIT_WEB_THREADS": "8", "FCAUDIT_MAX_BACKLOG": "20"}
    server = deploy(mode, **limits, FCAUDIT_WEB_PROCESSES="1", FCAUDIT_HANDLERS="", FCAUDIT_START_WITHIN_S="4").serve()
    busy, other, slow = server.new_app(), server.new_app(), endpoint(lambda _: latch.wait())
    for app in (busy, other):
        app.tool("quick", effect="read", handler=endpoint().handler)
    busy.tool("slow", effect="read", timeout_s=60, handler=slow.handler)
    first = busy.turn(*[("slow", {})] * 10, wait_s=0)
    until(lambda: len(slow.received) == 4)
    assert busy.call("quick", {})["status"] == "succeeded"

    flood = busy.turn(*[("slow", {})] * 30, wait_s=0)
    refusal = until(lambda: (response := busy.propose(("quick", {}))).status_code == 503 and response)
    assert (refusal.json()["error"]["code"], refusal.headers["Retry-After"]) == ("overloaded", "2")

    # More requests want to wait than there are threads. They all do, and others are still served.
    def wait_or_call(index):
        if index:
            return busy.get(f"turns/{first['id']}", params={"wait_s": 60}).status_code
        time.sleep(0.5)
        call = other.wait_until(other.call("quick", {}), "succeeded")
        busy.wait_until(flood["calls"][-1], "failed")
        latch.set()
        return call["status"]

    assert set(at_once(20, wait_or_call)) == {"succeeded", 200}
    assert set(verdicts(busy.finish(flood["id"]))) == {"expired"}
    assert len(slow.received) == 4
