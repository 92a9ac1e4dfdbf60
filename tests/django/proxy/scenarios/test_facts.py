"""A read that the app ran stands for a fact only while it is fresh."""

from datetime import timedelta

import pytest

from fcaudit.api.proxy import relay
from fcaudit.core import recheck
from fcaudit.engine.worker import worker
from tests.django.proxy.scenarios.sdks import told
from tests.support.api import ok
from tests.support.provider import Call, Reply
from tests.support.services import until
from tests.support.shop import ENOUGH_LEFT, ORDER_FACT
from tests.support.tools import parameters

LOOK, PAY = Call("get_order", {"order_id": "A"}), Call("pay", {"order_id": "A", "amount": 100})
FULL, EMPTY = {"left": 100}, {"left": 0}


@pytest.fixture
def guard(shop):
    shop.tool("get_order", effect="read", parameters=parameters(order_id="string"))

    def register(**policy):
        schema = parameters(order_id="string", amount="integer")
        shop.tool("pay", parameters=schema, facts=ORDER_FACT, rules=[ENOUGH_LEFT], **policy)

    register()
    return register


def test_a_write_in_another_conversation_outdates_the_read(talk_to, guard):
    script = Reply(LOOK), Reply(LOOK), Reply(PAY), Reply("Paid."), Reply(PAY), Reply(LOOK), Reply(PAY), Reply("No.")
    first = talk_to(*script).beside(conversation="1")
    second = first.beside(conversation="2")
    first.say("Refund it.")
    second.say("Refund it.")
    first.report(FULL)
    first.report("paid")
    assert second.report(FULL).names == ["get_order"]
    assert second.report(EMPTY).text == "No."
    assert told(first.model.received[-1]) == [FULL, "facts_unavailable", EMPTY, "rule_failed"]


def test_a_read_from_an_earlier_run_is_made_again(talk_to, guard):
    talk = talk_to(Reply(LOOK), Reply("Shall I?"), Reply(PAY), Reply(LOOK), Reply(PAY))
    talk.say("Refund it.")
    talk.report(FULL)
    assert talk.say("Yes.").names == ["get_order"]
    assert talk.report(FULL).names == ["pay"]


def test_so_is_an_old_one(talk_to, guard, monkeypatch):
    monkeypatch.setattr(recheck, "FRESH_FOR", timedelta(0))
    talk = talk_to(Reply(LOOK), Reply(PAY), Reply(LOOK))
    talk.say("Refund it.")
    assert talk.report(FULL).names == ["get_order"]


def test_of_two_writes_that_read_one_fact_the_second_is_left_out_at_once(talk_to, guard, shop, monkeypatch):
    monkeypatch.setattr(relay, "FACTS_WAIT_S", 600)
    shop.own("u-7", "seat", "1", "2")
    facts = {"order": {"tool": "get_order", "arguments": {"order_id": "'A'"}}}
    schema, seat = parameters(order_id="string", amount="integer"), [{"path": "$.order_id", "type": "seat"}]
    shop.tool("pay", parameters=schema, facts=facts, rules=[ENOUGH_LEFT], resources=seat)
    talk = talk_to(Reply(LOOK), Reply(*(Call("pay", {"order_id": one, "amount": 100}) for one in "12")))
    talk.say("Refund both.")
    assert talk.report(FULL).names == ["pay"]
    assert sorted(talk.verdicts()[1:]) == ["earlier_call_failed", "running"]


@pytest.mark.parametrize("run_by", ["app", "gate"])
@pytest.mark.parametrize("meanwhile", [FULL, EMPTY], ids=["unchanged", "spent"])
@pytest.mark.usefixtures("socket_server")
def test_after_a_hold_the_read_is_made_again_and_nobody_is_asked_twice(
    shop, talk_to, guard, endpoint, run_by, meanwhile
):
    bank = endpoint()
    guard(confirm="Refund {args.amount}?", handler=bank.handler if run_by == "gate" else None)
    talk = talk_to(Reply(LOOK), Reply(PAY), Reply(LOOK), Reply("That is it."), trust_user_messages=True)
    talk.say("Refund it.")
    assert talk.report(FULL).text == "Refund 100?"
    held = talk.rows()[1]

    assert talk.say("Yes.").names == ["get_order"]
    assert 'Call get_order with {\\"order_id' in talk.model.received[-1].answers[-1].text
    paid = len(talk.report(meanwhile).calls) + len(bank.received)
    assert (paid, shop.audit(held)["reason"]) == ((1, None) if meanwhile == FULL else (0, "rule_failed"))
    assert "repeats" not in talk.model.received[-1].answers[-1].text


@pytest.mark.usefixtures("socket_server")
def test_an_agreed_call_whose_read_is_never_made_ends(shop, talk_to, guard, monkeypatch):
    guard(approval={"when": {}})
    talk = talk_to(Reply(LOOK), Reply(PAY), Reply("It waits."))
    talk.say("Refund it.")
    talk.report(FULL)
    held = shop.wait_until(talk.rows()[1], "held")
    monkeypatch.setattr("fcaudit.core.settling.hold_s", lambda tool: 0)
    ok(shop.decide(held, True))
    until(lambda: worker.advance_waiting() or shop.audit(held)["reason"] == "facts_unavailable")


@pytest.mark.usefixtures("socket_server")
def test_an_approved_call_has_the_gates_facts_read_again_when_it_is_handed_out(shop, talk_to, guard, endpoint):
    order = endpoint(lambda _: FULL)
    shop.tool("get_order", effect="read", parameters=parameters(order_id="string"), handler=order.handler)
    guard(approval={"when": {}})
    talk = talk_to(Reply(PAY), Reply("It waits."), Reply("Too late."))
    talk.say("Refund it.")
    held = shop.wait_until(talk.rows()[0], "held")
    ok(shop.decide(held, True))
    until(lambda: shop.audit(held)["events"][-1]["kind"] == "ready")
    order.reply = lambda _: EMPTY
    assert (talk.say("And now?").text, shop.audit(held)["reason"]) == ("Too late.", "rule_failed")
