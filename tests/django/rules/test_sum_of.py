"""A cap whose amount is an expression over arguments and facts."""

import io
import json

import pytest
from django.core.management import call_command

from fcaudit.engine.store import totals
from fcaudit.models import Call, Event
from tests.support.api import ok, verdicts
from tests.support.shop import ORDER_FACT, refund, rule

LEFT = {"sum_of": "facts.order.left", "per": ["actor"], "max": 150, "window_s": 86400}
# Holds a refund of 9.
HOLD_NINE = rule("nine", "args.amount != 9", otherwise="review")


@pytest.fixture
def capped(shop):
    def register(*rules, cap=LEFT, **fields):
        shop.refunder(*rules, **{"facts": ORDER_FACT, "caps": [cap]} | fields)

    return register


def verdict(call):
    return call["reason"] or call["status"]


def room_is(shop, room):
    """Asserts it by using it up, with order B."""
    shop.left["B"] = room + 0.01
    assert verdict(shop.refund(1, "B")) == "cap_exceeded"
    shop.left["B"] = room
    assert verdict(shop.refund(2, "B")) == "succeeded"


def held(app):
    call = app.call(*refund(9), wait_s=0)
    app.wait_until(call, "held")
    return call


def test_an_amount_from_the_arguments_is_exact_and_counts_the_calls_ahead(app, capped):
    capped(cap={"sum_of": "args.amount / 10", "max": 0.6}, facts={})
    turn = app.turn(refund(1), refund(2), refund(4), refund(3))
    assert verdicts(turn) == ["succeeded", "succeeded", "cap_exceeded", "succeeded"]


def test_rounding_makes_no_room(shop, capped):
    capped(cap={"sum_of": "args.amount + 1 / 3e30", "max": 5}, facts={})
    assert verdict(shop.refund(5)) == "cap_exceeded"


def test_caps_that_share_a_total_charge_it_once(shop, capped):
    capped(caps=[LEFT, LEFT | {"max": 170, "window_s": None}])
    assert verdict(shop.refund(1)) == "succeeded"
    room_is(shop, 50)


@pytest.mark.parametrize("left", [-1, "7", None, True, [7]])
def test_an_amount_that_cannot_be_counted_blocks(shop, capped, left):
    capped()
    shop.left["A"] = left
    assert (verdict(shop.refund(1)), shop.refunds.received) == ("cap_exceeded", [])


@pytest.mark.parametrize("sum_of", ["facts.order.absent", "facts.order.left / (args.amount - 1)"])
def test_an_expression_that_fails_blocks(shop, capped, sum_of):
    capped(cap=LEFT | {"sum_of": sum_of})
    assert (verdict(shop.refund(1)), shop.refunds.received) == ("rule_error", [])


def test_its_fact_is_required_even_if_an_observed_rule_reads_it_too(shop, capped):
    capped(rule("some", "facts.order.left > 0", observe=True))
    shop.reads.reply = lambda received: (500, {})
    assert verdict(shop.refund(1)) == "facts_unavailable"


@pytest.mark.parametrize(
    ("cap", "cause"),
    [
        ({"sum_of": "args.amount", "sum": "$.amount"}, "not both"),
        ({"sum_of": ""}, "caps[0].sum_of"),
        ({"sum_of": "args.amont"}, "does not declare 'amont'"),
        ({"sum_of": "facts.order.left"}, "there is no fact 'order'"),
        ({"sum_of": "size(said)"}, "only args and facts"),
        ({"sum_of": "args.amount > 1"}, "never a number"),
        ({"sum_of": "args.amount +"}, "caps[0].sum_of"),
    ],
)
def test_a_mistake_is_refused_on_save(app, cap, cause):
    schema = {"type": "object", "properties": {"amount": {"type": "number"}}}
    answer = app.put("tools/pay", json={"parameters": schema, "caps": [cap | {"max": 1}]})
    assert (answer.status_code, cause in answer.text) == (400, True), answer.text


@pytest.mark.parametrize("redact", [[], ["$.result.left"]])
@pytest.mark.parametrize(
    ("left", "end", "room"), [(130, "succeeded", 20), (40, "succeeded", 110), (151, "cap_exceeded", 150)]
)
def test_after_a_hold_it_counts_what_runs(app, shop, capped, left, end, room, redact):
    shop.reader(redact=redact)
    capped(HOLD_NINE)
    call = held(app)
    assert verdict(shop.refund(1, "B")) == "cap_exceeded"
    shop.left["A"] = left
    ok(app.decide(call, True))
    assert verdicts(app.finish(call["turn"])) == [end]
    totals.bring_up_to_date()
    room_is(shop, room)


def test_a_declined_call_frees_it(app, shop, capped):
    capped(HOLD_NINE)
    ok(app.decide(held(app), False))
    room_is(shop, 150)


def test_an_unknown_call_counts_until_it_is_settled(app, shop, capped):
    capped()
    works, shop.refunds.reply = shop.refunds.reply, lambda received: (500, {})
    in_doubt = shop.refund(1)
    shop.refunds.reply = works
    assert verdict(shop.refund(1, "B")) == "cap_exceeded"
    ok(app.settle(in_doubt, "failed"))
    room_is(shop, 150)


@pytest.mark.usefixtures("socket_server")
@pytest.mark.parametrize(("first_answer", "left", "room"), [(429, 30, 120), (500, 30, 50), (500, 140, 10)])
def test_a_retry_counts_less_only_if_the_first_attempt_did_nothing(shop, capped, first_answer, left, room):
    def fail_once(received):
        shop.left["A"] = left
        return (first_answer, {}) if len(shop.refunds.received) == 1 else {}

    capped(idempotent=True, retries=1)
    shop.refunds.reply = fail_once
    assert verdict(shop.refund(1)) == "succeeded"
    room_is(shop, room)


def test_a_cap_that_is_added_during_a_hold_is_charged(app, shop, capped):
    shop.refunder(HOLD_NINE)
    call = held(app)
    capped(HOLD_NINE)
    ok(app.decide(call, True))
    assert verdicts(app.finish(call["turn"])) == ["succeeded"]
    room_is(shop, 50)


def test_a_maximum_that_is_lowered_during_a_hold_applies(app, capped):
    capped(HOLD_NINE)
    call = held(app)
    capped(HOLD_NINE, cap=LEFT | {"max": 99})
    ok(app.decide(call, True))
    assert verdicts(app.finish(call["turn"])) == ["cap_exceeded"]


def test_an_edit_keeps_the_total_or_is_refused(app, shop, capped):
    capped()
    shop.refund(1)
    stored = ok(app.get("tools/refund"))
    for other in ({"sum_of": "facts.order.left * 1"}, {"sum_of": None, "sum": "$.amount"}):
        answer = app.put("tools/refund", json=stored | {"caps": [LEFT | other]})
        assert (answer.status_code, "cap_in_use" in answer.text) == (409, True)
    capped(cap=LEFT | {"sum_of": " facts.order.left\n", "max": 160})
    room_is(shop, 60)


def test_check_mode_uses_an_earlier_read_and_charges_nothing(app, shop, capped):
    capped()
    shop.refund(1)
    check = {"mode": "check", "conversation": "c", "run": "1"}
    assert verdict(shop.refund(1, "B", **check)) == "facts_unavailable"
    for left, expected in ((51, "cap_exceeded"), (50, "allowed")):
        shop.left["B"] = left
        app.call("get_order", {"order_id": "B"}, conversation="c", run="1")
        assert verdict(shop.refund(1, "B", **check)) == expected
    room_is(shop, 50)


def test_under_observe_it_counts_and_stops_nothing(app, shop, capped):
    capped(observe=True)
    calls = [app.audit(shop.refund(1, order)) for order in "AB"]
    assert [(one["status"], one["would_block"]) for one in calls] == [
        ("succeeded", None),
        ("succeeded", "cap_exceeded"),
    ]


def test_an_amount_from_a_redacted_value_is_not_recorded(shop, capped):
    shop.reader(redact=["$.result.left"])
    capped()
    shop.left |= {"A": 123.456, "B": 123.456}
    calls = [shop.refund(1, order) for order in "AB"]
    assert list(map(verdict, calls)) == ["succeeded", "cap_exceeded"]
    assert "123.456" not in json.dumps([calls, *Call.objects.values(), *Event.objects.values()], default=repr)


def test_calls_that_race_never_pass_the_maximum(app, shop, capped, at_once):
    orders = [f"O{number}" for number in range(16)]
    shop.left |= dict.fromkeys(orders, 40)
    app.own("u-7", "order", *orders)
    capped()
    ends = at_once(len(orders), lambda index: verdict(shop.refund(1, orders[index])))
    assert sorted(ends) == ["cap_exceeded"] * 13 + ["succeeded"] * 3
    assert len(shop.refunds.received) == 3


def test_the_commands_for_files_take_it(app, shop, capped, tmp_path):
    def run(*command):
        call_command(*map(str, command), stdout=(out := io.StringIO()))
        return out.getvalue()

    capped(cap=LEFT | {"max": 200})
    _, second = shop.refund(1), shop.refund(1, "B")
    tools, cases = tmp_path / "tools.yaml", tmp_path / "cases.json"
    tools.write_text(run("dumptools", "--app", app.name))
    run("loadtools", "--app", app.name, tools)
    assert ok(app.get("tools/refund"))["version"] == 1

    tools.write_text(tools.read_text().replace("max: 200", "max: 150"))
    changed = json.loads(run("backtest", "--app", app.name, tools, "--format", "json"))["changed"]
    assert [(one["id"], one["now"]) for one in changed] == [(second["id"], "cap_exceeded")]

    def call(order_id, left):
        return {"tool": "refund", "arguments": refund(1, order_id)[1], "facts": {"order": {"left": left}}}

    expected = {50: "allowed", 51: "cap_exceeded"}
    given = {"actor": "u-7", "calls": [call("A", 100)]}
    cases.write_text(json.dumps([call("B", left) | given | {"expect": end} for left, end in expected.items()]))
    assert "2 passed" in run("testpolicy", tools, cases)
