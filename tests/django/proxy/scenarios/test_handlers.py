"""A tool that has a handler is run by the gate, within the response."""

import pytest

from tests.django.proxy.scenarios.sdks import PROVIDER_ERRORS, told
from tests.support.provider import Call, Failure, Reply
from tests.support.tools import parameters

PAY, LOCK = Call("pay", {"invoice": "I-1"}), Call("lock")


@pytest.fixture
def pay(shop, endpoint):
    """`pay(**policy)` registers the tool, and gives the requests that its handler gets."""

    def register(reply=lambda _: "paid", **policy):
        bank = endpoint(reply)
        shop.tool("pay", parameters=parameters(invoice="string"), handler=bank.handler, **policy)
        return bank.received

    return register


def test_the_app_never_sees_the_call_and_the_model_remembers_it(talk_to, pay, streamed):
    paid = pay()
    talk = talk_to(Reply(PAY), Reply("Paid."), Reply("Bye."))
    got = talk.say("Pay it.")
    assert (got.text, got.calls, len(paid), talk.verdicts()) == ("Paid.", [], 1, ["succeeded"])
    talk.say("Thanks.")
    assert [told(received) for received in talk.model.received] == [[], ["paid"], ["paid"]]


def test_rounds_that_the_gate_runs_are_not_counted_as_fruitless(talk_to, pay):
    paid = pay()
    talk = talk_to(*(Reply(Call("pay", {"invoice": f"I-{number}"})) for number in range(6)), Reply("All paid."))
    assert (talk.say("Pay them all.").text, len(paid)) == ("All paid.", 6)


def test_a_call_for_the_app_waits_for_the_gates_and_is_not_overtaken_by_it(talk_to, pay):
    paid = pay(repeatable=True)
    talk = talk_to(Reply(PAY, LOCK, PAY), Reply("Done."))
    assert (talk.say("Pay, lock, pay.").names, len(paid)) == (["lock"], 1)
    talk.report("locked")
    assert told(talk.model.received[-1]) == ["paid", "locked", "earlier_call_failed"]


def test_the_model_reads_the_tools_refusal(talk_to, pay):
    pay(lambda _: (422, {"message": "The invoice is closed."}))
    talk = talk_to(Reply(PAY), Reply("It is closed."))
    assert talk.say("Pay it.").text == "It is closed."
    assert "The invoice is closed." in talk.model.received[-1].answers[0].text


def test_a_model_that_was_forced_to_call_it_may_then_answer(talk_to, pay):
    pay()
    talk = talk_to(Reply(PAY), Reply("Paid."))
    talk.say("Pay it.", forced="pay")
    assert list(map(talk.is_forced, talk.model.received)) == [True, False]


@pytest.mark.parametrize("ending", [Failure(500), Reply("Paid.")], ids=["failed", "lost"])
@pytest.mark.parametrize(
    ("policy", "speaker"),
    [
        ({}, {}),
        ({}, {"actor": None, "conversation": "c-1"}),
        ({"repeatable": True}, {}),
        ({"key": ["$.invoice"]}, {"actor": None}),
    ],
    ids=["actor", "conversation", "repeatable", "key"],
)
def test_a_retry_never_runs_the_write_again(talk_to, pay, ending, policy, speaker):
    paid = pay(**policy)
    talk = talk_to(Reply(PAY), ending, Reply(PAY), Reply("Paid."))
    try:
        talk.beside(**speaker).say("Pay it.")
    except PROVIDER_ERRORS:
        assert isinstance(ending, Failure)
    assert talk.beside(**speaker).say("Pay it.").text == "Paid."
    assert (len(paid), talk.verdicts()) == (1, ["succeeded", "key_conflict" if "key" in policy else "duplicate"])


def test_a_retry_waits_for_the_write_that_is_still_running(talk_to, pay, latch):
    paid = pay(lambda _: latch.wait(20) and "paid")
    talk = talk_to(Reply(PAY), lambda _: latch.set() or Reply(PAY), Reply("Paid."))
    with pytest.raises(Exception, match="timed out"):
        talk.say("Pay it.", timeout=1)
    assert (talk.go_on().text, len(paid), told(talk.model.received[-1])) == ("Paid.", 1, ["duplicate"])


def test_once_the_app_has_gone_on_the_same_words_are_a_new_request(talk_to, pay):
    paid = pay()
    talk = talk_to(Reply(PAY), Reply("Paid."), Reply("Bye."), Reply(PAY), Reply("Paid again."))
    talk.say("Pay it.")
    talk.say("Thanks.")
    talk.beside().say("Pay it.")
    assert len(paid) == 2


def test_a_write_whose_retry_could_not_be_told_does_not_run(shop, talk_to, pay):
    paid = pay()
    talk = talk_to(Reply(PAY), Reply("I cannot.")).beside(actor=None)
    assert (talk.say("Pay it.").text, paid) == ("I cannot.", [])
    [row] = talk.rows()
    assert row["reason"] == "tool_not_allowed"
    assert "Fcaudit-Conversation" in row["problems"][0]["expected"]
