"""429 says that nothing was recorded, so a recorded turn never gets it."""

from tests.support.api import ok
from tests.support.services import until
from tests.support.tools import refund


def test_a_retry_joins_its_turn_when_the_rate_is_spent(app, server, refunds):
    limited, headers = server.new_key(app, "--rate-per-minute", 2), {"Idempotency-Key": "recorded"}
    first = limited.turn(refund(), headers=headers)
    until(lambda: limited.get("calls").status_code == 429)
    assert ok(limited.propose(refund(), headers=headers)) == first
    assert len(refunds.received) == 1


def test_a_new_idempotency_key_does_not_escape_the_rate(app, server):
    limited = server.new_key(app, "--rate-per-minute", 1)
    # The minute may turn once meanwhile.
    statuses = [limited.propose(headers={"Idempotency-Key": f"new-{n}"}).status_code for n in range(3)]
    assert set(statuses) == {200, 429}
