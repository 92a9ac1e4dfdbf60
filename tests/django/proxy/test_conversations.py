"""What follows from a request's history: its conversation, its results, and whether it is a retry."""

import openai
import pytest

from fcaudit.proxy import relay
from tests.django.proxy.chat import a_refund, proposed, told, user
from tests.support.api import ok
from tests.support.provider import Call, Failure, Reply
from tests.support.services import until
from tests.support.tools import REFUND, TICKET, parameters, refund

MAIL, LOCK, UNLOCK = Call("mail"), Call("lock"), Call("unlock")


@pytest.fixture
def desk(desk):
    for name in ("mail", "lock", "unlock"):
        desk.tool(name)
    return desk


def names(message):
    return [name for name, _ in proposed(message)]


def reply_to(talk, *texts):
    return talk.complete(list(map(user, texts))).choices[0].message


def test_a_retry_is_not_handed_the_write_again(chat):
    talk = chat(Reply(MAIL), Reply(MAIL), Reply("It is on its way."))
    assert names(reply_to(talk, "Mail it.")) == ["mail"]
    assert reply_to(talk, "Mail it.").content == "It is on its way."
    assert told(talk.model.received[-1]) == ["pending"]


def test_of_the_same_requests_at_once_one_gets_the_write(app, chat, at_once):
    app.tool("mail")
    talk = chat(*[lambda received: Reply("Wait.") if received.answers else Reply(MAIL)] * 12, app=app)
    assert sorted(at_once(6, lambda _: len(names(reply_to(talk, "Mail it."))))) == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("call_id", [None, "call_0"])
@pytest.mark.parametrize("actor", ["u-7", None])
def test_two_conversations_with_the_same_words_are_two(chat, call_id, actor):
    for _ in range(2):
        talk = chat(Reply("Hello."), Reply(Call("mail", id=call_id)), Reply("Sent."))
        talk.say("Hi.", user=actor)
        assert names(talk.say("Mail it.", user=actor)) == ["mail"]
        talk.report("ok", user=actor)
    assert talk.verdicts() == ["succeeded"] * 2
    assert len({row["conversation"] for row in talk.rows()}) == 2


def test_where_ids_are_reused_a_result_goes_to_the_call_with_its_arguments(desk, chat):
    desk.tool("look", effect="read", parameters=parameters(who="string"))
    people = ("Ada", "Bob", "Cy")
    talk = chat(*(Reply(Call("look", {"who": who}, id="call_0")) for who in people), *[Reply("Hm.")] * 3)
    histories = []
    for _ in people:
        talk.messages = []
        talk.say("Who am I?", user=None)
        histories.append(talk.messages)
    for who, history in zip(people, histories, strict=True):
        talk.messages = history
        talk.report(who, user=None)
    assert [row["result"] for row in talk.rows()] == list(people)


def test_where_even_long_ids_are_reused_a_result_goes_to_the_call_with_its_history(chat):
    talk = chat(*[Reply(Call("mail", id="call_" + "0" * 24))] * 2, Reply("Sent."))
    talk.say("Mail Ada.")
    reply_to(talk, "Mail Bob.")
    talk.report("ok")
    assert talk.verdicts() == ["succeeded", "running"]


def test_unidentified_users_who_share_a_greeting_share_no_conversation(chat):
    talk = chat(Reply("Hello."), Reply(LOCK), Reply(MAIL))
    talk.say("Hi.", user=None)
    for text in ("Lock it.", "Mail it."):
        talk.complete([*talk.messages, user(text)], user=None)
    assert len({row["conversation"] for row in talk.rows()}) == 2


def test_a_replayed_history_is_not_handed_its_writes_again(chat):
    talk = chat(Reply("Hello."), Reply(LOCK), Reply(UNLOCK), Reply("Done."), Reply(LOCK), Reply("Done already."))
    talk.say("Hi.")
    talk.say("Try the lock.")
    talk.report("locked")
    talk.report("open")
    assert talk.complete(talk.messages[:3]).choices[0].message.content == "Done already."
    assert talk.verdicts() == ["succeeded", "succeeded", "duplicate"]
    assert len({(row["conversation"], row["run"]) for row in talk.rows()}) == 1


def test_a_new_message_is_a_new_run_even_in_a_shortened_history(chat):
    talk = chat(Reply("Hello."), Reply(MAIL), Reply("Sent."), Reply(MAIL))
    talk.say("Hi.")
    talk.say("Mail it.")
    del talk.messages[:2]
    talk.report("ok")
    assert names(talk.say("Mail it.")) == ["mail"]
    first, second = talk.rows()
    assert (first["status"], first["conversation"]) == ("succeeded", second["conversation"])
    assert first["run"] != second["run"]


def test_a_result_that_never_comes_is_unknown_and_a_late_one_settles_it(desk, chat):
    desk.tool("mail", timeout_s=0.1)
    talk = chat(Reply(MAIL), Failure(500))
    talk.say("Mail it.")
    desk.wait_until(talk.rows()[0], "unknown")
    with pytest.raises(openai.InternalServerError):
        talk.report("ok")
    assert talk.verdicts() == ["succeeded"]


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("It broke.\n\nFix the errors and try again.", "unknown"),
        ("Error: ValueError()\n Please fix your mistakes.", "unknown"),
        ("Closed.\n\nFix the errors and try again.", "refused"),
        ("Error rates are low.", "succeeded"),
    ],
)
def test_a_write_that_a_framework_reports_as_an_error_is_in_doubt(desk, chat, result, status):
    desk.tool("mail", refused_when={"type": "string", "pattern": "^Closed"})
    talk = chat(Reply(MAIL), Reply("Hm."))
    talk.say("Mail it.")
    talk.report(result)
    assert [row["status"] for row in talk.rows()] == [status]


def test_only_its_own_actor_can_answer_a_call_or_one_who_was_not_yet_identified(chat):
    talk = chat(Reply(MAIL, Call("nothing")), Reply("Hm."))
    talk.say("Mail it.")
    talk.report("forged", user="u-8")
    assert (talk.verdicts()[0], told(talk.model.received[1])) == ("running", ["forged"])
    talk = chat(Reply(LOCK), Reply("Hello, u-7."))
    talk.say("Log me in.", user=None)
    talk.report("ok")
    assert talk.verdicts()[-1] == "succeeded"


def test_what_needs_an_earlier_calls_result_is_left_out_and_can_be_made_again(chat):
    talk = chat(Reply(LOCK, UNLOCK, LOCK), Reply(LOCK))
    assert names(talk.say("Lock, unlock, lock.")) == ["lock", "unlock"]
    assert names(talk.report("locked", "open")) == ["lock"]
    assert told(talk.model.received[1]) == ["locked", "open", "earlier_call_failed"]


def test_rules_see_the_conversation_the_headers_and_the_apps_reads(desk, chat):
    desk.tool("look", effect="read", parameters=parameters(ticket_id="string"), resources=TICKET)
    require = 'facts.ticket.open && said == ["Hi.", "Refund me."] && context.vip && "agent" in roles'
    facts = {"ticket": {"tool": "look", "arguments": {"ticket_id": "args.ticket_id"}}}
    desk.tool("refund", **REFUND, facts=facts, rules=[{"name": "all", "require": require, "message": "No."}])
    look = Call("look", {"ticket_id": "TKT-A"})
    talk = chat(Reply("Hello."), Reply(a_refund()), Reply(look, a_refund()), Reply(a_refund()))
    headers = {"Fcaudit-Roles": "guest, agent", "Fcaudit-Context": '{"vip": true}'}
    talk.say("Hi.", extra_headers=headers)
    assert names(talk.say("Refund me.", extra_headers=headers)) == ["look"]
    assert proposed(talk.report({"open": True}, extra_headers=headers)) == [refund()]
    assert talk.verdicts() == ["facts_unavailable", "succeeded", "earlier_call_failed", "running"]


def test_a_fact_with_a_handler_of_its_own_is_fetched(desk, chat, endpoint):
    desk.tool("look", effect="read", internal=True, handler=endpoint(lambda _: {"open": True}).handler)
    rules = [{"name": "open", "require": "facts.ticket.open", "message": "No."}]
    desk.tool("refund", **REFUND, facts={"ticket": {"tool": "look", "arguments": {}}}, rules=rules)
    assert proposed(chat(Reply(a_refund())).say("Refund me.")) == [refund()]


def test_a_call_that_is_approved_while_the_request_waits_is_handed_out(desk, chat, at_once):
    desk.tool("mail", approval={"when": {}})
    talk = chat(Reply(LOCK, MAIL))
    steps = [lambda: talk.say("Mail it."), lambda: ok(desk.decide(until(talk.rows)[1], True))]
    assert names(at_once(2, lambda index: steps[index]())[0]) == ["lock", "mail"]


@pytest.mark.parametrize("effect", ["write", "read"])
def test_a_held_call_is_joined_by_the_same_call_later(desk, chat, monkeypatch, effect):
    monkeypatch.setattr(relay, "HOLD_S", 0.02)
    desk.tool("mail", effect=effect, approval={"when": {}})
    talk = chat(*[Reply(MAIL), Reply("It waits.")] * 2, Reply(MAIL), Reply("Sent."))
    assert talk.say("Mail it.").content == talk.say("And now?").content == "It waits."
    assert told(talk.model.received[1]) == ["pending"]
    ok(desk.decide(talk.rows()[0], True))
    assert names(talk.say("And now?")) == ["mail"]
    talk.report("ok")
    assert talk.verdicts() == ["succeeded", "duplicate", "duplicate"]


def test_an_app_that_leaves_during_a_hold_is_handed_nothing_and_its_retry_all(desk, chat):
    desk.tool("mail", approval={"when": {}})
    talk = chat(Reply(LOCK, MAIL), Reply(MAIL))
    with pytest.raises(openai.APITimeoutError):
        talk.complete([user("Mail it.")], timeout=0.3)
    until(lambda: talk.verdicts() == ["earlier_call_failed", "held"])
    ok(desk.decide(talk.rows()[1], True))
    assert names(reply_to(talk, "Mail it.")) == ["mail"]
    assert talk.verdicts() == ["earlier_call_failed", "running", "queued"]


def test_redacted_values_are_masked_for_the_model_and_what_is_kept_is_erased(embedded_server, desk, chat):
    desk.tool("pay", parameters=parameters(card="string"), redact=["$.arguments.card", "$.result.email"])
    card = "4111-2222-3333"
    talk = chat(Reply(Call("pay", {"card": card, "x": 1}), Call("pay", {"card": card})), Reply("Paid."), Reply("Bye."))
    assert proposed(talk.say("Pay.")) == [("pay", {"card": card})]
    talk.report({"email": "ada@example.com", "paid": True})
    talk.say("Thanks.")
    assert all(b"ada@" not in one.raw and b'paid\\":true' in one.raw for one in talk.model.received[1:])

    def kept():
        of_app = "SELECT r.* FROM fcaudit_reply r JOIN fcaudit_app a ON a.id = r.app_id WHERE a.name = %s"
        return embedded_server.sql(of_app, desk.name)

    assert len(kept()) == 3
    assert card not in f"{kept()} {talk.rows()}"
    embedded_server.quickly("eraseactor", "--app", desk.name, "u-7")
    assert kept() == []
