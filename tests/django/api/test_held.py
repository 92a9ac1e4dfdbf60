"""`GET /held`: one actor's held calls, for an API key that has only `turns`."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.support.api import ok
from tests.support.shop import Shop, rule


@pytest.fixture
def shop(app, endpoint):
    shop = Shop(app, endpoint)
    large = rule("large", "args.amount < 50", "Looks like fraud.", otherwise="review")
    shop.refunder(large, confirm="Refund {args.amount}?")
    return shop


def listed(key, **query):
    return ok(key.get("held", params={"actor": "u-7"} | query))["results"]


def test_it_shows_whom_each_call_waits_for_and_no_more(server, app, shop):
    key = server.new_key(app, "--scopes", "turns")
    large, small = shop.refund(60, conversation="c-1", run="r"), shop.refund(10, "B", conversation="c-2", run="r2")
    shop.refund(10, "C", actor="u-8", conversation="c-1", run="r3")
    ok(shop.confirm(large))
    app.wait_until(large, "held")

    asking = {"id": small["id"], "tool": "refund", "awaits": "user", "question": "Refund 10?"}
    waiting = {"id": large["id"], "tool": "refund", "awaits": "reviewer", "question": None}
    assert listed(key) == [asking, waiting]
    assert listed(key, conversation="c-1") == [waiting]
    assert ok(key.get(ok(key.get("held?actor=u-7&limit=1"))["next"]))["results"] == [waiting]
    ok(shop.confirm(small, False))
    assert listed(key) == [waiting]


def test_a_hold_whose_time_is_up_is_left_out(app, shop, time_machine):
    shop.refund(10)
    time_machine.move_to(timezone.now() + timedelta(seconds=3601))
    assert listed(app) == []


def test_a_bound_key_sees_only_its_own_actors(server, app, shop):
    key, call = server.new_key(app, "--actor", "u-7"), shop.refund(10)
    shop.refund(10, "C", actor="u-8")
    assert [one["id"] for one in listed(key)] == [call["id"]]
    for query in ("actor=u-8", "actor=u-7&actor=u-8"):
        assert key.get(f"held?{query}").json()["error"]["code"] == "wrong_actor"


@pytest.mark.parametrize(
    ("query", "named"),
    [("", "actor"), ("actor=", "actor"), ("actor=%00", "actor"), ("actor=u-7&status=failed", "status")],
)
def test_a_bad_query_is_refused_and_never_lists_everyone(app, query, named):
    response = app.get(f"held?{query}")
    assert (response.status_code, named in response.json()["error"]["message"]) == (400, True)
