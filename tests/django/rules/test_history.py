"""A long conversation is stored once and parsed once, and rules still see it as it is now."""

import json

import pytest
from django.core.management import call_command

from fcaudit.audit import sizes
from fcaudit.engine.store import conversations
from fcaudit.models import Turn
from tests.support.api import ok, verdicts
from tests.support.shop import refund, rule

CHAT = {"conversation": "c", "run": "1"}


def test_each_past_call_is_parsed_once(app, shop, monkeypatch):
    parsed, parse = [], conversations._past_call
    monkeypatch.setattr(conversations, "_past_call", lambda call_id, row: parsed.append(call_id) or parse(call_id, row))
    shop.refunder(rule("in_order", "size(calls) == args.amount - 1"))
    assert verdicts(app.turn(*map(refund, range(1, 9)), **CHAT)) == ["succeeded"] * 8
    assert len(parsed) == 7


def test_a_call_that_waits_for_its_turn_reads_the_conversation_once(shop, monkeypatch):
    reads, read = [], conversations.calls
    monkeypatch.setattr(conversations, "calls", lambda *given: reads.append(given) or read(*given))
    shop.refunder(rule("first", "size(calls) == 0"))
    assert [shop.refund(amount, **CHAT)["reason"] for amount in (1, 2)] == [None, "rule_failed"]
    assert len(reads) == 2


@pytest.mark.parametrize(
    "require", ["typed(args.order_id)", "said.exists(one, one.endsWith('A'))", "returned_by('u-7', 'get_order')"]
)
def test_what_a_rule_found_in_the_conversation_is_gone_once_it_is_erased(app, shop, require):
    shop.refunder(rule("known", require), resources=[])
    app.call("get_order", {"order_id": "A"}, said=["Refund order A"], **CHAT)
    assert [shop.refund(amount, said=["Yes"], **CHAT)["reason"] for amount in (1, 2)] == [None, None]
    call_command("eraseactor", "--app", app.name, "u-7")
    assert shop.refund(3, said=["Yes"], **CHAT)["reason"] == "rule_failed"


def test_a_call_that_was_settled_or_erased_since_is_not_served_as_it_was(app, shop):
    reply, shop.refunds.reply = shop.refunds.reply, lambda got: (500, {})
    shop.refunder(rule("no_doubt", "calls.all(c, c.status != 'unknown')"), rule("early", "size(calls) < 3"))
    in_doubt = shop.refund(1, **CHAT)
    shop.refunds.reply = reply
    assert shop.refund(2, **CHAT)["reason"] == "rule_failed"
    ok(app.settle(in_doubt, "failed"))
    assert [shop.refund(amount, **CHAT)["reason"] for amount in (3, 4)] == [None, "rule_failed"]
    call_command("eraseactor", "--app", app.name, "u-7")
    shop.refunder(rule("first", "size(calls) == 0"), resources=[])
    assert shop.refund(5, **CHAT)["status"] == "succeeded"


@pytest.mark.parametrize("redact", [[], ["$.arguments.card"]])
def test_messages_that_are_sent_again_are_stored_once(app, shop, redact):
    shop.refunder(rule("heard", "size(said) == args.amount && said[0].startsWith('0 ')"), redact=redact)
    messages = [f"{number} {'word ' * 400}" for number in range(8)]
    sent = [messages[:1], messages[:2], messages[:3], messages[:4], messages[2:5], messages[2:6]]
    calls = [shop.refund(n, said=said, conversation="c", run=str(n)) for n, said in enumerate(sent, 1)]

    assert [call["status"] for call in calls] == ["succeeded"] * 6
    assert [app.audit(call)["said"] for call in calls] == [["[redacted]"] * len(one) if redact else one for one in sent]
    assert min(sizes.of_calls([calls[3]["id"]]).values()) > len("".join(messages[:3]))
    stored = Turn.objects.filter(app__name=app.name).values_list("said", "encrypted_inputs")
    assert len(json.dumps(list(stored))) < 1.6 * len("".join(messages[:6]))
