"""Releasing a key lets the write run again, so it frees the caps too and says who did it and why."""

import pytest

from tests.support.tools import REFUND, refund


def release(person, call, **fields):
    return person.submit(f"fcaudit/call/{call['id']}/release/", **fields)


def releases(app, call):
    return [event for event in app.audit(call)["events"] if event["kind"] == "key_released"]


@pytest.mark.parametrize("window", [{}, {"window_s": 3600}], ids=["for ever", "with a window"])
def test_the_key_and_only_this_calls_share_of_the_caps_come_free(app, refunds, operator, window):
    app.tool("refund", **REFUND, handler=refunds.handler, caps=[{"sum": "$.amount", "max": 60, **window}])
    app.own("u-7", "ticket", "TKT-C", "TKT-D")
    first = app.call(*refund())
    app.call(*refund("TKT-C"))
    release(operator, first, reason="The bank returned it.")

    assert app.call(*refund())["status"] == "succeeded"
    assert app.call(*refund("TKT-D"))["reason"] == "cap_exceeded"
    assert len(refunds.received) == 3


def test_the_trail_says_who_released_it_and_why(app, refunds, operator):
    first = app.call(*refund())
    assert 'name="reason"' in operator.page("fcaudit/claim/")
    release(operator, first, reason="The bank returned it.")
    [event] = releases(app, first)
    assert (event["by"], event["data"]["reason"]) == (f"user {operator.name}", "The bank returned it.")


def test_nothing_is_released_without_a_reason(app, refunds, operator):
    first = app.call(*refund())
    for fields in ({}, {"reason": "  "}):
        assert release(operator, first, **fields).status_code < 500
    assert (releases(app, first), app.call(*refund())["status"]) == ([], "duplicate")
