"""What compatible servers send, as a turn and behind the proxy."""

import openai
import pytest

from tests.django.proxy.chat import a_refund, proposed
from tests.support.api import ok
from tests.support.proposals import proposal
from tests.support.provider import Raw, Reply
from tests.support.tools import REFUND, refund

VERCEL_CALL = {"type": "tool-call", "toolCallId": "c", "toolName": "refund", "input": refund()[1]}


def submit(app, calls, reason):
    response = proposal("openai-chat", calls)
    response["choices"][0]["finish_reason"] = reason
    return ok(app.post("turns", json={"actor": "u-7", "dialect": "openai-chat", "proposal": response}))


def test_what_follows_a_response_without_calls(desk):
    assert [submit(desk, [], reason)["next"] for reason in ("eos", "", "tool_calls")] == [
        "final",
        "final",
        "regenerate",
    ]


def test_an_unknown_reason_is_named_even_for_a_tool_with_secrets(desk):
    desk.tool("refund", **REFUND, redact=["$.arguments.ticket_id"])
    turn = submit(desk, [refund()], "out_of_gas")
    [problem] = turn["calls"][0]["problems"]
    assert (problem["code"], problem["path"], problem["received"]) == ("truncated", "finish_reason", "out_of_gas")
    assert "out_of_gas" in turn["append"][0]["content"]


def test_a_call_passes_the_proxy_under_another_servers_reason(chat, streamed):
    talk = chat(Reply(a_refund(), finish="out_of_gas"), Reply(a_refund(), finish="eos"), streamed=streamed)
    assert proposed(talk.say("Refund me.")) == [refund()]
    assert talk.verdicts()[0] == "truncated"


def test_the_proxy_joins_an_answer_in_two_choices_and_checks_its_calls(chat):
    talk = chat(Reply("Refunding.", finish="tool_calls", alternatives=[Reply(a_refund(amount=90), a_refund())]))
    message = talk.say("Refund me.")
    assert (len(talk.completion.choices), message.content, proposed(message)) == (1, "Refunding.", [refund()])


def test_a_call_in_a_foreign_shape_never_reaches_the_app(chat, streamed):
    talk = chat(Reply(Raw({"toolCalls": [VERCEL_CALL]})), streamed=streamed)
    with pytest.raises(openai.APIError, match="toolCalls"):
        talk.say("Refund me.")
