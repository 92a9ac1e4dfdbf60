"""Rules through the client: `context`, `said`, lookups and the user's yes."""

import json

import pytest
from google.genai import types

from fcaudit.api.lists import NewestFirstPagination
from fcaudit.client import Gate, GateError
from tests.support.api import verdicts
from tests.support.models import ANSWER, said
from tests.support.proposals import proposal
from tests.support.shop_rules import CANCEL, cancels

CHAT = {"dialect": "openai-chat", "actor": "u-7", "fallback": "Sorry."}
TYPED = {
    "name": "typed",
    "require": "said.exists(one, one.contains(args.to))",
    "message": "The user named no such payee.",
}


def declare_orders(gate):
    """Gives the list of the orders that were cancelled."""
    cancelled = []

    @gate.tool(effect="read", internal=True)
    def get_order(order_id: str):
        return {"status": "sent" if order_id == "S" else "pending"}

    @gate.tool(**CANCEL)
    def cancel(order_id: str):
        cancelled.append(order_id)

    gate.sync()
    return cancelled


def plain(calls):
    return [{"name": name, "arguments": arguments} for name, arguments in calls]


def replying(*responses):
    remaining = iter(responses)
    return lambda messages, tools: next(remaining)


def test_only_true_from_the_callback_is_a_yes(either_gate):
    cancelled, asked = declare_orders(either_gate), []
    answers = {"Cancel A?": True, "Cancel B?": "Keep that one.", "Cancel C?": 1, "Cancel D?": None}

    async def on_question(question):
        asked.append(question.text)
        return answers[question.text]

    turn = either_gate.execute(plain(cancels(*"ASBCD")), actor="u-7", on_question=on_question)
    assert [call.reason for call in turn.calls] == [None, "rule_failed", *["user_declined"] * 3]
    assert (cancelled, sorted(asked)) == (["A"], list(answers))
    assert "Keep that one." in json.dumps(turn.append[2])
    assert [tool["name"] for tool in either_gate.declarations("anthropic")] == ["cancel"]


def test_without_a_callback_the_turn_comes_back_with_its_questions(either_gate):
    cancelled = declare_orders(either_gate)
    turn = either_gate.resume(either_gate.execute(plain(cancels("A")), actor="u-7"))
    [question] = turn.questions
    assert (turn.next, question.text, question.tool, cancelled) == ("wait", "Cancel A?", "cancel", [])
    with pytest.raises(GateError, match="must answer"):
        _ = turn.append
    with pytest.raises(TypeError, match="True or False"):
        either_gate.confirm(question, "no")

    assert [either_gate.confirm(question, yes) for yes in (True, False)] == [True, False]
    turn = either_gate.resume(turn)
    assert (turn.next, turn.questions, cancelled) == ("continue", [], ["A"])


def test_held_calls_are_listed_page_by_page_and_can_be_confirmed(either_gate, monkeypatch):
    monkeypatch.setattr(NewestFirstPagination, "get_page_size", lambda self, request: 1)
    cancelled, actor = declare_orders(either_gate), "张 a&b"
    first, second = (either_gate.execute(plain(cancels(one)), actor=actor, conversation=one, run=one) for one in "AB")
    assert [one.question for one in either_gate.held(actor)] == first.questions + second.questions
    [held] = either_gate.held(actor, conversation="B")
    assert either_gate.confirm(held.question, True)
    either_gate.resume(second)
    assert (cancelled, len(either_gate.held(actor)), either_gate.held("u-8")) == (["B"], 1, [])


def test_lookups_run_on_the_callers_thread_too(shop):
    with Gate(shop.url, shop.key, threads=False) as gate:
        cancelled = declare_orders(gate)
        gate.execute(plain(cancels("S", "A")), actor="u-7", on_question=lambda _: True)
    assert cancelled == ["A"]


def test_rules_see_context_and_said(gate):
    vouched = {"name": "vouched", "require": "context.verified", "message": "Not verified."}
    gate.tool(lambda to: "paid", name="pay", rules=[TYPED, vouched])
    gate.sync()

    def reason(**fields):
        return gate.execute(plain([("pay", {"to": "Ann"})]), actor="u-7", **fields).calls[0].reason

    assert reason(said="Pay Ann.", context={"verified": True}) is None
    assert reason(said=["Pay Bob."], context={"verified": True}) == "rule_failed"
    assert reason(said="Pay Ann.", context={"verified": False}) == "rule_failed"


HISTORIES = {
    "openai-chat": [
        {"role": "user", "content": [{"type": "text", "text": "Pay Ann."}, {"type": "image_url", "image_url": "Eve"}]},
        {"role": "assistant", "content": "Eve"},
        {"role": "tool", "tool_call_id": "c", "content": "Eve"},
    ],
    "openai-responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Pay Ann."}]},
        {"type": "function_call_output", "call_id": "c", "output": "Eve"},
    ],
    "anthropic": [
        {"role": "user", "content": [{"type": "document", "source": {"data": "Eve"}}, {"type": "text", "text": "Ann"}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "Eve"}, {"type": "text", "text": "Eve"}]},
    ],
    "gemini": [
        types.Content(role="user", parts=[types.Part(text="Pay Ann.")]),
        types.Content(role="user", parts=[types.Part.from_function_response(name="f", response={"text": "Eve"})]),
    ],
    "gemini-interactions": [
        {"type": "user_input", "content": [{"type": "text", "text": "Pay Ann."}]},
        {"type": "function_result", "call_id": "c", "result": [{"type": "text", "text": "Eve"}]},
    ],
    "bedrock": [
        {"role": "user", "content": [{"text": "Pay Ann."}]},
        {"role": "user", "content": [{"toolResult": {"content": [{"text": "Eve"}]}}]},
    ],
    "ollama": [
        {"role": "user", "content": "x" * 2**21},
        {"role": "user", "content": "Pay Ann.\0\ud800"},
        {"role": "tool", "content": "Eve"},
    ],
}


def test_the_loop_sends_the_users_own_words_in_every_dialect(gate):
    gate.tool(lambda to: "paid", name="pay", rules=[TYPED])
    for dialect, history in HISTORIES.items():
        paying = [proposal(dialect, [("pay", {"to": to})]) for to in ("Eve", "Ann")]
        answer = gate.loop(replying(*paying, said(dialect)), [*history], dialect=dialect, actor="u-7", fallback="")
        assert [call.reason for turn in answer.turns for call in turn.calls] == ["rule_failed", None], dialect


def test_the_loop_asks_through_its_callback_or_stops_to_ask(either_gate, trail):
    cancelled, messages = declare_orders(either_gate), [{"role": "user", "content": "Cancel A and B."}]
    ask = replying(*(proposal("openai-chat", cancels(order)) for order in "AB"), said("openai-chat"))
    paused = either_gate.loop(ask, messages, **CHAT)
    assert (paused.text, paused.stopped, len(messages), cancelled) == ("Cancel A?", True, 1, [])
    with pytest.raises(ValueError, match="this actor"):
        either_gate.loop(ask, messages, resume=paused, **CHAT | {"actor": "u-8"})

    either_gate.confirm(paused.questions[0], True)
    answer = either_gate.loop(ask, messages, resume=paused, on_question=lambda _: True, **CHAT)
    assert (answer.text, answer.questions, len(answer.turns), cancelled) == (ANSWER, [], 3, ["A", "B"])
    assert [message["role"] for message in messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert ({call["run"] for call in trail()}, set(verdicts({"calls": trail()}))) == ({paused.run}, {"succeeded"})
