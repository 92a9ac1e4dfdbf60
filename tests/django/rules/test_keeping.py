"""A call that the app runs waits to be collected for as long as a person's yes keeps, and holds nothing up."""

from datetime import timedelta
from functools import partial
from uuid import UUID

import pytest
from django.utils import timezone

from fcaudit import engine
from fcaudit.core import proxy_order, recheck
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


def test_the_proxy_cannot_take_up_a_lapsed_approval_before_the_sweeper_ends_it(app, shop, time_machine):
    shop.with_facts(approval={}, **IN_APP)
    call = approved(app, shop)
    time_machine.move_to(timezone.now() + timedelta(seconds=3601))
    resume = partial(recheck.resume, UUID(call["id"]), "test")
    engine.current().perform_now(Call.objects.get(pk=call["id"]).app_id, resume)
    assert (collect(app, call), app.audit(call)["reason"]) == ([], "expired")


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


def confirmed(app, shop, *calls, **options):
    """The calls of one turn, after the user's yes to each."""
    turn = app.turn(*calls, wait_s=0, **options)
    for call in turn["calls"]:
        ok(shop.confirm(call))
    return [call | {"turn": turn["id"]} for call in turn["calls"]]


@pytest.mark.parametrize("hold", ["approval", "rule"])
def test_confirmed_calls_reach_the_reviewer_together_and_run_in_order(app, shop, hold):
    shop.refunder(**HOLDS[hold], confirm="Refund {args.amount}?")
    first, small, last = confirmed(app, shop, refund(20), refund(5), refund(30))
    calls = (first, small, last) if hold == "approval" else (first, last)
    assert [app.audit(call)["awaits"] for call in calls] == ["reviewer"] * len(calls)
    for call in reversed(calls):
        assert shop.refunds.received == []
        ok(app.decide(call, True))
    assert verdicts(app.finish(first["turn"])) == ["succeeded"] * 3
    assert [got.arguments["amount"] for got in shop.refunds.received] == [20, 5, 30]


def test_a_call_that_was_reviewed_before_its_turn_is_still_judged_again(app, shop):
    shop.refunder(**HOLDS["both"])
    first, second = confirmed(app, shop, refund(20), refund(30))
    ok(app.decide(second, True))
    shop.refunder(rule("lower", "args.amount < 25"), **HOLDS["both"])
    ok(app.decide(first, True))
    assert verdicts(app.finish(first["turn"])) == ["succeeded", "rule_failed"]


def test_a_call_that_is_reviewed_before_its_turn_is_charged_to_a_cap_that_was_added(app, shop):
    shop.refunder(**HOLDS["both"])
    turn = app.turn(refund(20), refund(30), wait_s=0)
    shop.refunder(**HOLDS["both"], caps=[{"sum_of": "args.amount", "max": 60}])
    for call in turn["calls"]:
        ok(shop.confirm(call))
    assert shop.refund(20, wait_s=0)["reason"] == "cap_exceeded"


@pytest.mark.parametrize("first_is", ["approved", "denied", "run by a handler"])
@pytest.mark.parametrize("away_s", [60, 3700])
def test_a_yes_keeps_as_long_as_that_of_the_call_that_it_waited_for(app, shop, wait, first_is, away_s):
    shop.refunder(**HOLDS["both"], **{} if first_is == "run by a handler" else IN_APP)
    shop.refunder(name="quick", confirm="Sure?", approval={"when": {"not": {}}, "expires_s": 30}, **IN_APP)
    first, quick = confirmed(app, shop, refund(20), ("quick", refund(1)[1]))
    wait(40)
    ok(app.decide(first, first_is != "denied"))
    wait(away_s)
    wait(0)
    if away_s > 3600:
        assert (collect(app, quick), app.audit(quick)["reason"]) == ([], "expired")
        return
    if first_is == "approved":
        assert collect(app, first) == [first["id"]]
        ok(app.settle(first, "succeeded", result="paid"))
    assert collect(app, quick) == [quick["id"]]


def test_the_time_to_collect_a_call_starts_when_it_has_nothing_left_to_wait_for(app, shop, wait):
    shop.refunder(approval={}, **IN_APP)
    shop.refunder(name="quick", approval={"expires_s": 30}, **IN_APP)
    turn = app.turn(refund(20), ("quick", refund(1)[1]), wait_s=0)
    first, quick = (call | {"turn": turn["id"]} for call in turn["calls"])
    ok(app.decide(quick, True))
    wait(600)
    ok(app.decide(first, False))
    wait(10)
    assert collect(app, quick) == [quick["id"]]


@pytest.mark.parametrize(("hold", "words"), [("both", "The user did not confirm"), ("rule", "No reviewer approved")])
def test_the_model_is_told_who_did_not_answer(app, shop, wait, hold, words):
    shop.refunder(**HOLDS[hold])
    call = shop.refund(40, wait_s=0)
    wait(3601)
    assert words in Call.objects.get(pk=call["id"]).told["error"]["message"]
