"""Calls that wait for a person: the question in the chat, and approvals that come between two requests."""

import json
from datetime import timedelta
from itertools import cycle

import pytest
from django.utils import timezone

from fcaudit.api.proxy.held import is_plain_yes
from fcaudit.providers.messages import without_references
from tests.django.proxy.scenarios.sdks import APPS, Anthropic, Responses, told
from tests.support.api import ok
from tests.support.provider import Call, Reasoning, Reply
from tests.support.shop import rule
from tests.support.tools import parameters

PAY, PAY_MORE, LOCK = Call("pay", {"amount": 30}), Call("pay", {"amount": 40}), Call("lock")
QUESTION = "Pay 30?"


@pytest.fixture
def shop(app):
    app.tool("lock")
    return app


@pytest.fixture
def pay(shop):
    def register(confirm="Pay {args.amount}?", **policy):
        shop.tool("pay", parameters=parameters(amount="integer"), confirm=confirm, **policy)

    register()
    return register


@pytest.fixture
def chat_with(talk_to):
    return lambda *script: talk_to(*script, trust_user_messages=True)


def in_one_protocol(name):
    """For a behaviour that does not depend on how a protocol writes its history."""
    return pytest.mark.parametrize("talk_to", [name], indirect=True)


def once_per_protocol(names, *cases):
    """The protocols take the cases in turn."""
    rows = [(protocol, *case) for protocol, case in zip(APPS, cycle(cases))]
    return pytest.mark.parametrize(f"talk_to, {names}", rows, indirect=["talk_to"])


def last_read(talk):
    return json.dumps(talk.model.received[-1].body)


def test_a_plain_yes():
    assert all(map(is_plain_yes, ["yes", " Yes! ", "OK.", "是", "确认。", "好\N{FULLWIDTH EXCLAMATION MARK}"]))
    assert not any(map(is_plain_yes, ["", "no", "yes?", "yes, but make it 20", "yes\nno", "不是", "yesterday"]))


@once_per_protocol("actor, streamed", ("u-7", False), (None, True))
def test_a_yes_hands_the_call_out_without_the_model(chat_with, pay, streamed, actor):
    script = Reply(Reasoning("Hm."), PAY, PAY_MORE), Reply(Reasoning("So."), "Paid."), Reply("Bye.")
    talk = chat_with(*script).beside(actor)
    asked = talk.say("Pay both.")
    assert (asked.text if actor else without_references(asked.text), asked.calls) == ("Pay 30?\nPay 40?", [])
    assert [arguments for _, _, arguments in talk.say("Yes!").calls] == [{"amount": 30}, {"amount": 40}]
    assert talk.report("one", "two").text == "Paid."
    assert "Yes!" in last_read(talk)
    talk.say("Thanks.")
    assert told(talk.model.received[-1]) == ["pending", "pending", "one", "two"]
    assert talk.verdicts() == ["returned", "returned"]


def test_any_other_message_is_a_no_which_the_model_reads(chat_with, pay):
    talk = chat_with(Reply(PAY), Reply(Reasoning("Hm."), "As you like."), Reply("What for?"))
    talk.say("Pay it.")
    assert talk.say("yes, but make it 20").text == "As you like."
    assert "make it 20" in last_read(talk)
    assert talk.say("yes").calls == []
    assert told(talk.model.received[-1]) == talk.verdicts() == ["user_declined"]


@once_per_protocol("actor, streamed", (None, False), ("u-7", True))
def test_a_yes_and_an_approval_and_the_gate_pays_once(shop, chat_with, pay, endpoint, streamed, actor):
    bank = endpoint(lambda _: "paid")
    pay(approval={"when": {}}, handler=bank.handler, key=["$.amount"])
    talk = chat_with(Reply(PAY), Reply("It waits."), Reply("Not yet."), Reply("Paid."), Reply("Bye.")).beside(actor)
    talk.say("Pay it.")
    assert without_references(talk.say("ok").text) == "It waits."
    assert "approval" in talk.model.received[-1].answers[-1].text
    assert talk.say("And now?").text == "Not yet."
    ok(shop.decide(talk.rows()[0], True))
    assert (talk.say("And now?").text, talk.say("Thanks.").text) == ("Paid.", "Bye.")
    assert (told(talk.model.received[-1]), len(bank.received)) == (["pending", "pending", "paid"], 1)


@pytest.mark.parametrize(("price", "handed_out"), [(3, ["pay"]), (4, [])])
def test_a_cap_counts_the_facts_of_a_late_hand_out(shop, talk_to, pay, endpoint, price, handed_out):
    prices = endpoint(lambda _: 1)
    shop.tool("price", effect="read", internal=True, handler=prices.handler)
    caps = [{"sum_of": "args.amount * facts.price", "max": 100}]
    pay(confirm=None, approval={"when": {}}, facts={"price": {"tool": "price"}}, caps=caps)
    talk = talk_to(Reply(PAY), Reply("It waits."), Reply("It is too dear."))
    talk.say("Pay it.")
    [call] = [row for row in talk.rows() if row["tool"] == "pay"]
    ok(shop.decide(call, True))
    shop.wait_until(call, "queued")
    prices.reply = lambda _: price
    assert talk.say("Any news?").names == handed_out
    assert shop.audit(call)["reason"] == (None if handed_out else "cap_exceeded")


@once_per_protocol("actor", ("u-7",), (None,))
def test_approved_calls_are_handed_out_at_the_next_request_and_a_denial_is_told(shop, talk_to, pay, actor):
    pay(confirm=None, approval={"when": {}})
    talk = talk_to(Reply(Call("pay", {"amount": 1}), PAY, PAY_MORE), Reply("They wait."), Reply("Two are paid."))
    talk = talk.beside(actor)
    assert without_references(talk.say("Pay them.").text) == "They wait."
    for row, approve in zip(talk.rows(), (False, True, True), strict=True):
        ok(shop.decide(row, approve))
    assert talk.say("Any news?").names == ["pay", "pay"]
    talk.report("one", "two")
    assert told(talk.model.received[-1])[3:] == ["approval_denied", "one", "two"]
    assert "Any news?" in last_read(talk)


@in_one_protocol("openai-chat")
def test_one_yes_puts_both_calls_to_the_reviewer_and_they_are_handed_out_together(shop, chat_with, pay):
    pay(rules=[rule("small", "args.amount < 10", otherwise="review")])
    talk = chat_with(Reply(PAY, PAY_MORE), Reply("They wait."))
    talk.say("Pay both.")
    assert talk.say("yes").text == "They wait."
    assert all("approval" in answer.text for answer in talk.model.received[-1].answers[-2:])
    for row in talk.rows():
        ok(shop.decide(row, True))
    assert [arguments for _, _, arguments in talk.say("Any news?").calls] == [{"amount": 30}, {"amount": 40}]


@in_one_protocol("openai-chat")
def test_a_yes_does_not_run_out_behind_another_calls_review(shop, chat_with, pay, time_machine):
    pay(approval={})
    shop.tool("lock", confirm="Lock?", approval={"when": {"not": {}}, "expires_s": 60})
    talk = chat_with(Reply(PAY, LOCK), Reply("They wait."))
    talk.say("Pay, and lock.")
    talk.say("yes")
    time_machine.move_to(timezone.now() + timedelta(seconds=120))
    ok(shop.decide(talk.rows()[0], True))
    assert talk.say("Any news?").names == ["pay", "lock"]


@once_per_protocol("streamed", (True,), (False,))
def test_the_question_follows_the_calls_that_the_app_can_run_now(chat_with, pay, streamed):
    talk = chat_with(Reply(LOCK, PAY), Reply("Done."))
    assert talk.say("Lock, and pay.").names == ["lock"]
    assert talk.report("locked").text == QUESTION
    assert talk.say("yes").names == ["pay"]
    talk.report("paid")
    assert told(talk.model.received[-1]) == ["locked", "pending", "pending", "paid"]


def test_retries_ask_for_one_call_and_hand_it_out_once(chat_with, pay):
    talk = chat_with(Reply(PAY), Reply(PAY), Reply("It is under way."))
    assert talk.beside().say("Pay it.").text == talk.say("Pay it.").text == QUESTION
    talk.history.append(talk.user("yes"))
    assert [talk.ask(talk.history).names for _ in range(2)] == [["pay"], []]
    assert "Nobody knows whether it was carried out" in talk.model.received[-1].answers[-1].text


@in_one_protocol("anthropic")
def test_a_model_that_repeats_the_confirmed_call_does_not_have_the_user_asked_again(chat_with, pay):
    talk = chat_with(Reply(PAY), Reply(PAY), Reply("Paid."), Reply(PAY))
    talk.say("Pay it.")
    talk.say("yes")
    assert (talk.report("paid").text, talk.verdicts()) == ("Paid.", ["returned", "duplicate"])
    assert talk.say("Once more.").text == QUESTION


@in_one_protocol("gemini")
def test_a_yes_that_nobody_vouches_for_leaves_the_call_to_the_confirmation_route(shop, talk_to, pay):
    talk = talk_to(Reply(PAY), Reply("Use the button."))
    assert talk.say("Pay it.").text == QUESTION
    assert (talk.say("yes").text, talk.verdicts()) == ("Use the button.", ["held"])
    ok(shop.post(f"calls/{talk.rows()[0]['id']}/confirmation", json={"actor": "u-7", "confirm": True}))
    assert talk.say("Done.").names == ["pay"]


@in_one_protocol("openai-responses")
def test_a_yes_to_the_models_copy_of_the_question_confirms_nothing(talk_to, pay):
    talk = talk_to(Reply(PAY), Reply(QUESTION), Reply("Hm."))
    talk.say("Pay it.")
    talk.say("What?")
    talk.headers["Fcaudit-Said"] = "yes"
    assert (talk.say("yes").calls, talk.verdicts()) == ([], ["held"])


@pytest.mark.parametrize(("message", "verdict"), [("yes, but make it 20", "held"), ("yes", "running")])
@in_one_protocol("openai-chat")
def test_a_header_that_is_left_from_the_last_message_is_no_answer(talk_to, pay, message, verdict):
    talk = talk_to(Reply(PAY), Reply("Hm.")).beside(said="yes")
    talk.say("yes")
    talk.say(message)
    assert talk.verdicts() == [verdict]


def test_a_strangers_yes_answers_only_their_own_question(chat_with, pay):
    first = chat_with(Reply(PAY), Reply(PAY), Reply("What for?")).beside(None)
    second, third = first.beside(None), first.beside(None)
    first.say("Pay it.")
    second.say("Pay it.")
    third.history = [third.user("Pay it."), third.assistant(QUESTION)]
    assert (third.say("yes").calls, second.say("yes").names) == ([], ["pay"])
    assert first.verdicts() == ["held", "running"]


@in_one_protocol("anthropic")
def test_a_yes_that_comes_too_late_tells_the_model_why(chat_with, pay):
    pay(approval={"when": {}, "expires_s": 0.001})
    talk = chat_with(Reply(PAY), Reply("Too late."))
    talk.say("Pay it.")
    assert (talk.say("yes").text, told(talk.model.received[-1])) == ("Too late.", ["approval_expired"])


@pytest.mark.parametrize("kept_in", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_keeps_loses_nothing(shop, provider, pay, streamed, kept_in):
    model = provider.model(Reply(Reasoning("Hm."), PAY), Reply("Paid."))
    talk = Responses(shop, model, streamed, trust_user_messages=True).beside(None)
    handle = {"conversation": "conv_1"} if kept_in == "conversation" else {}

    def send(*items):
        request = {"model": "m", "input": items, "tools": talk.tools, "stream": streamed, **handle}
        got = talk.client.responses.create(**request)
        response = list(got)[-1].response if streamed else got
        handle[kept_in] = "conv_1" if kept_in == "conversation" else response.id
        return response

    with talk.client:
        assert QUESTION in send(talk.user("Pay it.")).output_text
        [call] = send(talk.user("Okay")).output
        assert send({"type": "function_call_output", "call_id": call.call_id, "output": "paid"}).output_text == "Paid."
    assert (told(model.received[-1]), talk.verdicts()) == (["pending", "paid"], ["returned"])
    assert "Okay" in last_read(talk)


def test_a_question_that_comes_back_as_a_reference_can_be_answered(shop, provider, pay, streamed):
    talk = Responses(shop, provider.model(Reply(PAY), Reply("Paid.")), streamed, trust_user_messages=True)
    with talk.client:
        [question] = talk.say("Pay it.").items
        talk.history[-1] = {"type": "item_reference", "id": question["id"]}
        assert talk.say("yes").names == ["pay"]
        assert talk.report("paid").text == "Paid."


def test_a_turn_that_the_gate_opened_goes_on_without_a_thinking_budget(shop, provider, pay):
    model = provider.model(Reply(Reasoning("Hm."), PAY), Reply("Paid."), Reply("Bye."))
    talk, thinking = Anthropic(shop, model, False, trust_user_messages=True), {"type": "enabled", "budget_tokens": 50}
    with talk.client:
        talk.say("Pay it.", thinking=thinking)
        talk.say("yes", thinking=thinking)
        talk.report("paid", thinking=thinking)
        talk.say("Thanks.", thinking=thinking)
    assert ["thinking" in received.body for received in model.received] == [True, False, True]


def test_on_a_server_a_yes_does_not_cover_a_price_that_has_changed(desk, provider, endpoint):
    price = endpoint(lambda _: {"amount": 30})
    desk.tool("quote", effect="read", handler=price.handler)
    desk.tool("lock", facts={"quote": {"tool": "quote"}}, confirm="Lock it for {facts.quote.amount}?")
    model = provider.model(Reply(LOCK), Reply("It costs more now."), Reply(LOCK))
    talk = Responses(desk, model, True, trust_user_messages=True)
    with talk.client:
        assert talk.say("Lock it.").text == "Lock it for 30?"
        price.reply = lambda _: {"amount": 40}
        assert talk.say("yes").text == "It costs more now."
        assert told(model.received[-1]) == ["pending", "facts_changed"]
        assert talk.say("Lock it anyway.").text == "Lock it for 40?"
        assert talk.say("yes").names == ["lock"]
