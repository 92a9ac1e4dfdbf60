"""A call that the app runs waits to be collected for as long as a person's yes keeps, and holds nothing up."""

from datetime import timedelta
from functools import partial
from uuid import UUID

import pytest
from django.utils import timezone

from fcaudit import engine
from fcaudit.core import proxy_order
from fcaudit.engine.worker import worker
from fcaudit.models import Call
from tests.support.api import ok, verdicts
from tests.support.shop import refund, rule

IN_APP = {"handler": {"type": "app"}}
HOLDS = {
    "approval": {"approval": {}},
    "rule": {"rules": [rule("small", "args.amount < 10", otherwise="review")]},
    "both": {"approval": {}, "confirm": "Refund {args.amount}?"},
}


@pytest.fixture
def wait(time_machine):
    """Lets some seconds pass, and then sweeps."""

    def wait(seconds):
        time_machine.move_to(timezone.now() + timedelta(seconds=seconds))
        worker.end_overdue()

    return wait


def approved(app, shop, amount=40):
    call = shop.refund(amount, wait_s=0)
    if app.wait_until(call, "held")["awaits"] == "user":
        ok(shop.confirm(call))
    ok(app.decide(call, True))
    return call


def collect(app, call):
    turn = app.finish(call["turn"])
    return [one["id"] for one in (*turn["lookups"], *turn["calls"]) if one["execute"]]


@pytest.mark.parametrize("hold", HOLDS.values(), ids=HOLDS)
@pytest.mark.parametrize(("left", "reason"), [(90, None), (30, "rule_failed")])
def test_it_is_collected_late_with_new_facts_and_holds_up_no_other_call(app, shop, wait, hold, left, reason):
    fields = dict(hold)
    shop.with_facts(*fields.pop("rules", []), **fields, **IN_APP)
    shop.with_facts(name="credit")
    call = approved(app, shop)
    wait(3500)
    assert app.call("credit", refund(100 - left)[1])["status"] == "succeeded"

    assert collect(app, call) == ([] if reason else [call["id"]])
    assert (app.audit(call)["reason"], app.audit(call)["facts"]["order"]["left"]) == (reason, left)


@pytest.mark.parametrize("expires_s", [60, 7200])
def test_it_expires_with_the_approval_and_not_before(app, shop, wait, expires_s):
    shop.refunder(approval={"expires_s": expires_s}, key=["$.order_id"], **IN_APP)
    call = approved(app, shop)
    wait(expires_s - 20)
    assert app.audit(call)["status"] == "queued"
    wait(20)
    assert (app.audit(call)["reason"], collect(app, call)) == ("expired", [])
    assert shop.refund(40, wait_s=0)["status"] == "held"


def test_a_fact_that_the_app_reads_is_asked_for_only_when_the_app_is_back(app, shop, wait):
    shop.reader(**IN_APP)
    shop.with_facts(approval={}, **IN_APP)
    turn = app.turn(refund(40))
    call = turn["calls"][0] | {"turn": turn["id"]}
    ok(app.settle(turn["lookups"][0], "succeeded", result={"left": 100}))
    app.wait_until(call, "held")
    ok(app.decide(call, True))
    wait(3000)
    assert not Call.objects.get(pk=call["id"]).in_line

    [lookup] = collect(app, call)
    ok(app.settle({"id": lookup}, "succeeded", result={"left": 50}))
    assert collect(app, call) == [call["id"]]


def test_it_gives_up_its_place_again_if_the_app_comes_for_it_and_leaves(app, shop, wait):
    shop.with_facts(approval={}, **IN_APP)
    call = approved(app, shop)
    assert verdicts(ok(app.get(f"turns/{call['turn']}", params={"wait_s": 0}))) == ["queued"]
    assert Call.objects.get(pk=call["id"]).in_line
    wait(31)
    assert not Call.objects.get(pk=call["id"]).in_line
    wait(3000)
    assert collect(app, call) == [call["id"]]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_calls_of_a_turn_are_both_handed_out(app, shop, wait, order):
    shop.with_facts(approval={}, **IN_APP)
    turn = app.turn(refund(10, "A"), refund(20, "B"), wait_s=0)
    calls = [call | {"turn": turn["id"]} for call in turn["calls"]]
    for position in order:
        ok(app.decide(app.wait_until(calls[position], "held"), True))
    wait(3000)
    handed_out = collect(app, calls[0])
    if len(handed_out) < 2:
        # A response goes out as soon as one call has had its facts read again.
        handed_out += collect(app, calls[0])
    assert sorted(handed_out) == [call["id"] for call in calls]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_approved_call_can_go_along_with_the_one_that_it_waits_for(app, shop, wait, order):
    shop.refunder(approval={}, **IN_APP)
    turn = app.turn(refund(10), refund(20), wait_s=0)
    first, second = (call | {"turn": turn["id"]} for call in turn["calls"])
    for position in order:
        ok(app.decide(turn["calls"][position], True))
    wait(3000)
    assert collect(app, first) == [first["id"]]

    go_along = partial(proxy_order.go_along, UUID(second["id"]), "test", handed_out=[UUID(first["id"])])
    engine.current().perform_now(Call.objects.get(pk=first["id"]).app_id, go_along)
    assert collect(app, second) == [second["id"]]
