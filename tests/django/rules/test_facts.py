"""Facts are fetched through read tools, as the actor, just before the call starts."""

from collections import Counter

import pytest

from tests.support.api import ok, verdicts
from tests.support.services import until
from tests.support.shop import ORDER_FACT, refund, rule
from tests.support.tools import parameters
from tests.support.trail import assert_intact

RUN = {"conversation": "c", "run": "1"}
LOOK = ("get_order", {"order_id": "A"})


def test_a_fact_is_a_recorded_call_that_the_model_never_sees(app, server, shop):
    shop.reader(internal=True)
    shop.with_facts(key=["$.order_id"])
    turn = app.turn(refund(101), allowed_tools=["refund"])
    [call] = turn["calls"]

    assert (call["problems"][0]["message"], len(turn["append"])) == ("Only 100 is left on A.", 1)
    row = app.audit(call)
    fact = app.audit({"id": row["fact_calls"]["order"]})
    assert (fact["fact_for"], fact["actor"], fact["result"]) == (call["id"], "u-7", row["facts"]["order"])
    assert app.finish(turn["id"]) == turn
    assert shop.refund(100)["status"] == "succeeded"
    assert app.call(*LOOK)["reason"] == "unknown_tool"
    assert_intact(server)


def test_ten_conversations_cannot_refund_more_than_is_left(shop, at_once):
    shop.with_facts()
    calls = at_once(10, lambda number: shop.refund(40, conversation=f"c{number}", run="1"))
    assert Counter(call["reason"] for call in calls) == {None: 2, "rule_failed": 8}
    assert shop.left["A"] == 20


def test_facts_wait_for_an_earlier_write_to_the_same_resource_only(app, shop, latch):
    shop.with_facts()
    shop.refunder(name="write_off")
    refund_now = shop.refunds.reply
    shop.refunds.reply = lambda got: (got.body["tool"] == "refund" or latch.wait()) and refund_now(got)
    app.call("write_off", {"order_id": "A", "amount": 90}, wait_s=0)

    waiting = shop.refund(40, wait_s=0)
    assert shop.refund(40, "B")["status"] == "succeeded"
    assert [got.arguments for got in shop.reads.received] == [{"order_id": "B"}]
    latch.set()
    assert verdicts(app.finish(waiting["turn"])) == ["rule_failed"]


def test_each_write_of_a_turn_sees_the_one_before(app, shop):
    shop.with_facts()
    assert verdicts(app.turn(refund(60), refund(41), refund(40))) == ["succeeded", "rule_failed", "succeeded"]


@pytest.mark.parametrize("resolved", [False, True])
def test_one_fact_may_use_another_and_ownership_is_checked(app, shop, endpoint, resolved):
    if resolved:
        owners = endpoint(lambda got: {one: "forbidden" if one == "C" else "owned" for one in got.body["resource_ids"]})
        ok(app.put("resolvers/order", json={"handler": owners.handler}))
    other = {"other": {"tool": "get_order", "arguments": {"order_id": "facts.order.left == 100 ? 'B' : 'C'"}}}
    shop.with_facts(rule("both", "facts.other.left == 100"), facts=other | ORDER_FACT)
    assert shop.refund(1)["status"] == "succeeded"

    call = shop.refund(2)
    assert (call["reason"], call["told"]["error"]["code"]) == ("forbidden", "not_found")
    assert [got.arguments["order_id"] for got in shop.reads.received] == ["A", "B", "A"]


@pytest.mark.parametrize(
    ("observe", "expected"), [(False, ("facts_unavailable", None)), (True, (None, "facts_unavailable"))]
)
def test_a_fact_that_fails_blocks_unless_the_rules_only_observe(shop, observe, expected):
    shop.reads.reply = lambda _: (500, {})
    shop.refunder(rule("any", "facts.order.left > 0", observe=observe), facts=ORDER_FACT)
    call = shop.refund(1)
    assert (call["reason"], call["would_block"]) == expected


def test_a_read_with_facts_and_a_disabled_fact(app, shop):
    definition = {"parameters": parameters(order_id="string"), "effect": "read", "handler": shop.reads.handler}
    app.tool("invoice", **definition, facts=ORDER_FACT, rules=[rule("open", "facts.order.left > 0")])
    assert app.call("invoice", {"order_id": "A"})["status"] == "succeeded"
    shop.reader(enabled=False)
    assert app.call("invoice", {"order_id": "A"})["reason"] == "facts_unavailable"


def test_an_app_run_fact_is_handed_out_once_as_a_lookup(app, shop):
    shop.reader(handler={"type": "app"})
    shop.with_facts(handler={"type": "app"})
    turn = app.turn(refund(40))
    [lookup], [call] = turn["lookups"], turn["calls"]
    assert (lookup["execute"], lookup["arguments"], lookup["fact_for"]) == (True, {"order_id": "A"}, call["id"])
    assert (call["status"], call["execute"]) == ("queued", False)
    assert [one["execute"] for one in ok(app.get(f"turns/{turn['id']}"))["lookups"]] == [False]

    ok(app.settle(lookup, "succeeded", result={"left": 50}))
    turn = app.finish(turn["id"])
    assert (turn["lookups"], turn["calls"][0]["execute"]) == ([], True)


def test_a_check_goes_by_the_conversations_last_read_until_a_write_outdates_it(app, shop):
    shop.with_facts()

    def check(amount):
        return shop.refund(amount, mode="check", **RUN)

    assert check(1)["reason"] == "facts_unavailable"
    assert 'Call get_order with {"order_id"' in check(1)["told"]["error"]["message"]
    app.call(*LOOK, **RUN)
    shop.refund(5, "B", **RUN)
    assert [check(amount)["status"] for amount in (100, 101)] == ["allowed", "blocked"]
    shop.refund(5, **RUN)
    reads = len(shop.reads.received)
    assert (check(1)["reason"], len(shop.reads.received)) == ("facts_unavailable", reads)


def test_a_repeat_of_a_call_that_waits_for_its_facts_fetches_none(app, shop, latch):
    read = shop.reads.reply
    shop.reads.reply = lambda got: latch.wait() and read(got)
    shop.with_facts(key=["$.order_id"])
    first, repeat = shop.refund(200, wait_s=0), shop.refund(200, wait_s=0)
    until(lambda: shop.reads.received)
    latch.set()
    assert [verdicts(app.finish(call["turn"])) for call in (first, repeat)] == [["rule_failed"]] * 2
    assert len(shop.reads.received) == 1
