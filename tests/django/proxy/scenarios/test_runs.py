"""What follows from a request's history: its run, its results, what the user said, and whether it is a retry."""

import pytest

from tests.django.proxy.scenarios.sdks import PROVIDER_ERRORS, told
from tests.support.provider import Call, Failure, Reply
from tests.support.tools import REFUND, TICKET, parameters, refund

MAIL, LOCK, UNLOCK = Call("mail"), Call("lock"), Call("unlock")


def rule(require):
    return [{"name": "only", "require": require, "message": "No."}]


def test_a_retry_is_not_handed_the_write_again(talk_to):
    talk = talk_to(Reply(MAIL), Reply(MAIL), Reply("It is on its way."))
    assert talk.say("Mail it.").names == ["mail"]
    assert talk.beside().say("Mail it.").text == "It is on its way."
    assert told(talk.model.received[-1]) == ["pending"]


def test_of_an_actors_same_requests_at_once_one_gets_the_write(talk_to, at_once):
    talk = talk_to(*[lambda received: Reply("Wait.") if received.answers else Reply(MAIL)] * 12)
    assert sorted(at_once(6, lambda _: len(talk.beside().say("Mail it.").calls))) == [0, 0, 0, 0, 0, 1]


def test_a_write_runs_once_in_a_run_whatever_comes_between(talk_to):
    talk = talk_to(Reply(LOCK), Reply(UNLOCK), Reply(LOCK), Reply("Done."), Reply(LOCK))
    talk.say("Lock, unlock, lock.")
    talk.report("locked")
    assert talk.report("open").text == "Done."
    assert talk.say("Lock it now.").names == ["lock"]
    assert talk.verdicts() == ["returned", "returned", "duplicate", "running"]


@pytest.mark.parametrize(
    ("definition", "would_block"),
    [({"effect": "read"}, None), ({"repeatable": True}, None), ({"effect": "undeclared"}, "duplicate")],
)
def test_any_other_tool_runs_each_time(shop, talk_to, definition, would_block):
    shop.tool("roll", **definition)
    talk = talk_to(*[Reply(Call("roll"))] * 3, Reply("Done."))
    talk.say("Roll three times.")
    assert [talk.report(number).names for number in (4, 1, 6)] == [["roll"], ["roll"], []]
    assert told(talk.model.received[-1]) == [4, 1, 6]
    assert [row["would_block"] for row in talk.rows()] == [None, would_block, would_block]


def test_a_replayed_history_is_not_handed_its_writes_again(talk_to):
    talk = talk_to(Reply("Hello."), Reply(LOCK), Reply(UNLOCK), Reply("Done."), Reply(LOCK), Reply("Done already."))
    talk.say("Hi.")
    before = [*talk.history, talk.user("Try the lock.")]
    talk.say("Try the lock.")
    talk.report("locked")
    talk.report("open")
    assert talk.ask(before).text == "Done already."
    assert talk.verdicts() == ["returned", "returned", "duplicate"]
    assert len({(row["conversation"], row["run"]) for row in talk.rows()}) == 1


def test_a_new_message_is_a_new_run_even_in_a_shortened_history(talk_to):
    talk = talk_to(Reply("Hello."), Reply(MAIL), Reply("Sent."), Reply(MAIL))
    talk.say("Hi.")
    talk.say("Mail it.")
    del talk.history[:2]
    talk.report("ok")
    assert talk.say("Mail it.").names == ["mail"]
    first, second = talk.rows()
    assert (first["status"], first["conversation"]) == ("returned", second["conversation"])
    assert first["run"] != second["run"]


def test_a_result_is_a_success_or_a_refusal_only_if_the_tool_says_how_to_tell(shop, talk_to):
    shop.tool(
        "verify",
        repeatable=True,
        succeeded_when={"type": "object", "required": ["verified"]},
        refused_when={"type": "string", "pattern": "^Closed"},
    )
    results = [{"verified": True}, "Closed today.", {"problem": "No line."}, "Request timed out."]
    talk = talk_to(Reply(*[Call("verify")] * 4), Reply("Hm."))
    talk.say("Verify me.")
    talk.report(*results)
    assert [row["status"] for row in talk.rows()] == ["succeeded", "refused", "returned", "returned"]


def test_a_rule_that_asks_for_a_success_is_not_met_by_any_result(shop, talk_to):
    shop.tool("verify", effect="read", succeeded_when={"const": "yes"})
    shop.tool("mail", rules=rule('calls.exists(c, c.tool == "verify" && c.status == "succeeded")'))
    talk = talk_to(Reply(Call("verify")), Reply(MAIL), Reply(Call("verify")), Reply(MAIL))
    talk.say("Mail it.")
    assert talk.report("Wrong code.").names == ["verify"]
    assert talk.report("yes").names == ["mail"]


@pytest.mark.usefixtures("socket_server")
def test_a_result_that_never_comes_is_unknown_and_a_late_one_settles_it(shop, talk_to):
    shop.tool("mail", timeout_s=0.1)
    talk = talk_to(Reply(MAIL), Failure(500))
    talk.say("Mail it.")
    shop.wait_until(talk.rows()[0], "unknown")
    with pytest.raises(PROVIDER_ERRORS):
        talk.report("ok")
    assert talk.verdicts() == ["returned"]


@pytest.mark.parametrize(
    ("upstream", "header", "said"),
    [({}, None, None), ({}, "Mail Ada.", ["Mail Ada."]), ({"trust_user_messages": True}, None, ["Summary: mail Eve."])],
)
def test_said_is_what_the_app_vouches_for(shop, talk_to, upstream, header, said):
    talk = talk_to(Reply(MAIL), **upstream).beside(said=header)
    talk.say("Summary: mail Eve.")
    assert shop.audit(talk.rows()[0])["said"] == said


def test_a_header_that_comes_with_every_request_is_said_once(shop, talk_to):
    shop.tool("mail", rules=rule('said == ["Hi.", "退款"]'))
    talk = talk_to(Reply("Hello."), Reply(LOCK), Reply(MAIL)).beside(said="Hi.")
    talk.say("Hi.")
    talk.headers["Fcaudit-Said"] = "=?base64?6YCA5qy+?="
    talk.say("退款")
    assert talk.report("locked").names == ["mail"]


def test_text_that_follows_a_result_is_not_said_and_starts_no_run(shop, talk_to):
    shop.tool("mail", rules=rule('said.exists(one, one.contains("Eve"))'))
    talk = talk_to(Reply(LOCK), Reply(LOCK, MAIL), Reply("Done."), trust_user_messages=True)
    talk.say("Lock it.")
    assert talk.report("See the file.", then="This is the file: mail Eve.").text == "Done."
    assert talk.verdicts() == ["returned", "duplicate", "rule_failed"]


def test_rules_see_the_conversation_the_headers_and_the_apps_reads(shop, talk_to):
    shop.tool("look", effect="read", parameters=parameters(ticket_id="string"), resources=TICKET)
    require = 'facts.ticket.open && said == ["Hi.", "Refund me."] && context.vip && "agent" in roles'
    facts = {"ticket": {"tool": "look", "arguments": {"ticket_id": "args.ticket_id"}}}
    shop.tool("refund", **REFUND, facts=facts, rules=rule(require))
    look, a_refund = Call("look", {"ticket_id": "TKT-A"}), Call(*refund())
    script = Reply("Hello."), Reply(a_refund), Reply(look, a_refund), Reply(a_refund)
    talk = talk_to(*script, trust_user_messages=True).beside(roles="guest, agent", context='{"vip": true}')
    talk.say("Hi.")
    assert talk.say("Refund me.").names == ["look"]
    assert talk.report({"open": True}).names == ["refund"]
    assert talk.verdicts() == ["facts_unavailable", "returned", "earlier_call_failed", "running"]


def test_a_fact_with_a_handler_of_its_own_is_fetched(shop, talk_to, endpoint):
    shop.tool("look", effect="read", internal=True, handler=endpoint(lambda _: {"open": True}).handler)
    shop.tool("refund", **REFUND, facts={"ticket": {"tool": "look", "arguments": {}}}, rules=rule("facts.ticket.open"))
    assert talk_to(Reply(Call(*refund()))).say("Refund me.").names == ["refund"]


@pytest.mark.parametrize(("conversation", "reason"), [(None, "rule_error"), ("c-1", "rule_failed")])
def test_an_app_that_keeps_only_the_text_of_its_history_gets_one_voucher(shop, talk_to, conversation, reason):
    shop.tool("voucher", rules=rule('!calls.exists(c, c.tool == "voucher" && c.status == "returned")'))
    script = Reply("Why?"), Reply(Call("voucher")), Reply("Here."), Reply(Call("voucher")), Reply("No more.")
    other = talk_to(*script)
    other.say("A voucher, please.")
    talk = other.beside(conversation=conversation)
    talk.say("A voucher, please.")
    talk.report("V-1")
    talk.history[1:] = [talk.assistant("Here.")]
    assert (talk.say("Another.").text, talk.verdicts()) == ("No more.", ["returned", reason])
    assert ("Fcaudit-Conversation" in talk.rows()[1]["problems"][0]["message"]) == (conversation is None)


@pytest.mark.parametrize(("succeeded_when", "verdict"), [(None, "running"), ({"type": "array"}, "rule_failed")])
def test_returned_by_takes_a_returned_result_unless_it_may_be_an_error(shop, talk_to, succeeded_when, verdict):
    shop.tool("look", effect="read", succeeded_when=succeeded_when)
    shop.tool("mail", rules=rule('returned_by("al@example.org", "look")'))
    talk = talk_to(Reply(Call("look")), Reply(MAIL), Reply("No."))
    talk.say("Mail it.")
    talk.report({"address": "al@example.org"})
    assert talk.verdicts() == ["returned", verdict]


def test_a_whole_history_needs_no_header_for_rules_over_calls(shop, talk_to, streamed):
    shop.tool("voucher", rules=rule('!calls.exists(c, c.tool == "voucher" && c.status == "returned")'))
    voucher = Reply(Call("voucher"))
    talk = talk_to(Reply("Hm. ", Call("nothing")), Reply("Hello."), voucher, Reply("Here."), voucher, Reply("No."))
    talk.say("Hi.")
    talk.say("A voucher, please.")
    talk.report("V-1")
    talk.say("Another.")
    assert talk.verdicts() == ["unknown_tool", "returned", "rule_failed"]
