"""Calls that wait for a free worker."""

import pytest

from tests.support.api import ok, verdicts
from tests.support.services import until
from tests.support.tools import REFUND, refund


@pytest.fixture
def busy(cluster, app, refunds, latch):
    """Every slot that `refund` may have is taken, until the latch is set."""
    refunds.reply = lambda _: latch.wait()
    tickets = [f"busy-{n}" for n in range(cluster.slots_of_a_tool)]
    app.own("u-7", "ticket", *tickets)
    app.tool("refund", **REFUND | {"timeout_s": 60}, handler=refunds.handler)
    app.turn(*map(refund, tickets), wait_s=0)
    until(lambda: len(refunds.received) == len(tickets))
    refunds.received.clear()


@pytest.mark.parametrize("source", ["records", "resolver"])
def test_a_revocation_stops_a_call_that_waits_for_a_worker(app, refunds, endpoint, busy, latch, source):
    app.own("u-7", "ticket", "TKT-C")
    answers = {"TKT-A": "owned", "TKT-C": "owned"}
    if source == "resolver":
        ok(app.put("resolvers/ticket", json={"handler": endpoint(lambda _: answers).handler}))
    turn = app.turn(refund(), refund("TKT-C"), wait_s=0.2)
    assert verdicts(turn) == ["queued"] * 2

    if source == "resolver":
        answers["TKT-A"] = "not_found"
    else:
        app.revoke("u-7", "ticket", "TKT-A")
    latch.set()
    assert verdicts(app.finish(turn["id"])) == ["not_found", "succeeded"]
    assert [received.arguments["ticket_id"] for received in refunds.received] == ["TKT-C"]


def test_a_recorded_turn_is_not_turned_away(cluster, app, busy):
    tickets = [f"waiting-{n}" for n in range(cluster.max_backlog)]
    app.own("u-7", "ticket", *tickets)

    def send(key):
        return app.propose(*map(refund, tickets), headers={"Idempotency-Key": key}, wait_s=0)

    first = ok(send("recorded"))
    until(lambda: app.propose(refund("TKT-B"), wait_s=0).status_code == 503)
    assert ok(send("recorded"))["id"] == first["id"]
    assert send("new").status_code == 503
