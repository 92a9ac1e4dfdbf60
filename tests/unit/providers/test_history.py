"""What a model wrote, and the gate's answers to it, as a history that the provider accepts."""

import copy
import gzip
import json
import re

import pytest

from fcaudit.providers import dialects
from fcaudit.providers.mending import is_sound, mended
from fcaudit.providers.messages import format_of
from tests.support.proposals import answers, proposal

OWN = {
    "openai-chat": lambda response: [response["choices"][0]["message"]],
    "openai-responses": lambda response: response["output"],
    "anthropic": lambda response: [{"role": "assistant", "content": response["content"]}],
    "gemini": lambda response: [response["candidates"][0]["content"]],
    "gemini-interactions": lambda response: response["steps"],
    "bedrock": lambda response: [response["output"]["message"]],
    "ollama": lambda response: [response["message"]],
}
WITH_IDS = ["openai-chat", "openai-responses", "anthropic", "gemini-interactions", "bedrock"]


def exchange(dialect, calls, ids=()):
    """The model's messages and the gate's. Each call is answered with its position."""
    text = json.dumps(proposal(dialect, calls))
    for position, given in enumerate(ids):
        text = text.replace(f'"call_{position}"', json.dumps(given))
    response, speaker = json.loads(text), dialects.get(dialect)
    results = [(call.wire, {"output": position}) for position, call in enumerate(speaker.read(response).calls)]
    return OWN[dialect](response), speaker.write(results)


def reads_as_sound(dialect, history):
    return is_sound(dialect, history, list(map(format_of(dialect).read, history)), offered=())


def mend(dialect, calls, ids=(), **options):
    """The mended calls. Their results must be the very ones that the dialect writes for such calls."""
    own, append = exchange(dialect, calls, ids)
    before = json.dumps([own, append])
    history = mended(dialect, own + append, **options)
    assert reads_as_sound(dialect, own + append) == (mended(dialect, own + append) == own + append)
    assert json.dumps([own, append]) == before
    assert mended(dialect, history, **options) == history
    speaker, own, append = dialects.get(dialect), history[: len(own)], history[len(own) :]
    read = speaker.parse(own if dialect in ("openai-responses", "gemini-interactions") else own[0]).calls
    assert append == speaker.write([(call.wire, {"output": position}) for position, call in enumerate(read)])
    assert len(answers(dialect, append)) == len(calls)
    return read


@pytest.mark.parametrize("dialect", OWN)
def test_a_sound_history_stays_as_it_is(dialect):
    own, append = exchange(dialect, [("refund", {"note": "北京"}), ("refund", {})])
    history = ["Hello", {"role": "user", "content": " "}, *own, *append]
    assert mended(dialect, history) == history


@pytest.mark.parametrize("dialect", OWN)
@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ('{"amount": 4', {"INVALID_JSON": '{"amount": 4'}),
        ('{"a": 1, "a": 2}', {"INVALID_JSON": '{"a": 1, "a": 2}'}),
        ('{"a": "\ud800"}', {"INVALID_JSON": '{"a": "\\ud800"}'}),
        ('{"a": NaN}', {"INVALID_JSON": '{"a": NaN}'}),
        ([4], {"INVALID_JSON": "[4]"}),
        ('{"a": 1}', {"a": 1}),
        ("", {}),
        (None, {}),
    ],
    ids=ascii,
)
def test_arguments_become_an_object(dialect, written, kept):
    [call] = mend(dialect, [("refund", written)])
    assert (json.loads(call.arguments) if dialect.startswith("openai") else call.arguments or {}) == kept


@pytest.mark.parametrize("dialect", [*WITH_IDS, "gemini"])
def test_names_fit_the_pattern(dialect):
    names = ["refund", "", None, 7, "functions.refund<|channel|>", "退款", "x" * 600, "a\0"]
    read = mend(dialect, [(name, {}) for name in names])
    assert [call.name for call in read[:3]] == ["refund", "unnamed", "unnamed"]
    assert all(dialects.get(dialect).tool_names.fullmatch(call.name) for call in read)


def test_ollama_takes_any_name_that_is_text():
    read = mend("ollama", [(name, {}) for name in ("退 款", "", 7)])
    assert [call.name for call in read] == ["退 款", "unnamed", "7"]


def test_a_name_that_the_request_offers_is_kept():
    read = mend("openai-chat", [("shop.refund", {}), ("shop.other", {})], offered={"shop.refund"})
    assert [call.name for call in read] == ["shop.refund", "shop_other"]


@pytest.mark.parametrize("dialect", WITH_IDS)
def test_a_replys_ids_are_distinct_and_the_sound_ones_kept(dialect):
    ids = ["same", "same", "", None, 7, "", "a\ud800"]
    first, *others = [call.wire["id"] for call in mend(dialect, [("refund", {})] * len(ids), ids)]
    assert first == "same"
    assert len(set(others)) == len(others)
    assert all(re.fullmatch("[a-z0-9]{9}", one) for one in others)


@pytest.mark.parametrize("dialect", WITH_IDS)
def test_only_responses_refuses_an_id_from_an_earlier_reply(dialect):
    earlier, _ = exchange(dialect, [("refund", {})], ["earlier"])
    [call] = mend(dialect, [("refund", {})], ["earlier"], after=earlier)
    assert (call.wire["id"] == "earlier") == (dialect != "openai-responses")


@pytest.mark.parametrize("dialect", WITH_IDS)
@pytest.mark.parametrize("given", ["x" * 65, "refund/0"])
def test_a_provider_takes_back_the_ids_that_it_gave_but_for_bedrock(dialect, given):
    plain, odd = (call.wire["id"] for call in mend(dialect, [("refund", {})] * 2, ["refund:0", given]))
    assert (plain, odd == given) == ("refund:0", dialect != "bedrock")


def test_reasoning_follows_its_calls_new_id():
    [message], append = exchange("openai-chat", [("refund", {})] * 3, ["same", "same", 7])
    message["reasoning_details"] = [{"id": one, "data": "c2ln"} for one in ("same", "same", 7)]
    message, *results = mended("openai-chat", [message, *append])
    ids = [call["id"] for call in message["tool_calls"]]
    assert len(set(ids)) == 3
    assert [one["id"] for one in message["reasoning_details"]] == ids == [one["tool_call_id"] for one in results]


def test_what_real_providers_accepted_is_left_as_it_is(shared):
    endings = {
        "/chat/completions": ("openai-chat", "messages"),
        "/responses": ("openai-responses", "input"),
        "/messages": ("anthropic", "messages"),
        "enerateContent": ("gemini", "contents"),
    }
    with gzip.open(shared / "data/provider_recordings/conversations.jsonl.gz") as lines:
        accepted = [
            (recording["source"], dialect, one["request"][key])
            for recording in map(json.loads, lines)
            for one in recording["exchanges"]
            for ending, (dialect, key) in endings.items()
            if one["status"] == 200 and one["path"].endswith(ending) and isinstance(one["request"].get(key), list)
        ]
    assert len(accepted) > 1400
    assert [source for source, dialect, history in accepted if mended(dialect, history) != history] == []


def test_ids_that_carry_meaning_keep_it():
    numbered, signed = f"functions.{'long_' * 9}name:", "call_1__thought__" + "c2ln" * 50
    read = mend("openai-chat", [("refund", {})] * 3, [f"{numbered}0", f"{numbered}0", signed])
    assert [call.wire["id"] for call in read] == [f"{numbered}0", f"{numbered}1", signed]


def test_a_message_is_mended_alike_whatever_follows():
    own, append = exchange("openai-chat", [("re fund", "{")], [""])
    first = mended("openai-chat", own + append)
    assert mended("openai-chat", (own + append) * 2) == first + mended("openai-chat", own + append, after=first)


def test_signed_parts_are_untouched():
    signed = {"functionCall": {"name": "re fund", "args": {}}, "thoughtSignature": "c2ln"}
    parts = [{"text": "", "thoughtSignature": "c2ln"}, signed, {"functionCall": {"name": "re fund"}}]
    [content] = mended("gemini", [{"role": "model", "parts": copy.deepcopy(parts)}])
    assert content["parts"] == [*parts[:2], {"functionCall": {"name": "re_fund"}}]

    thinking = [{"type": "thinking", "thinking": "", "signature": "c2ln"}, {"type": "text", "text": "\n"}]
    [message] = mended("anthropic", [{"role": "assistant", "content": [*thinking, {"type": "text", "text": ""}]}])
    assert message["content"] == thinking


@pytest.mark.parametrize(
    ("dialect", "given", "expected"),
    [
        ("openai-chat", {"role": "assistant", "content": None}, [{"role": "assistant", "content": ""}]),
        ("anthropic", {"role": "assistant", "content": [{"type": "text", "text": " "}]}, []),
        ("bedrock", {"role": "assistant", "content": [{"text": ""}]}, []),
        ("gemini", {"role": "model"}, []),
    ],
)
def test_what_is_empty_is_taken_out(dialect, given, expected):
    assert not reads_as_sound(dialect, [given])
    assert mended(dialect, [given]) == expected


def test_a_chat_message_gets_what_its_server_left_out():
    function = {"name": "refund", "arguments": {"a": 1}}
    [message] = mended("openai-chat", [{"tool_calls": [{"id": "1", "function": function}], "function_call": function}])
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"a":1}'}}
    assert message == {"role": "assistant", "tool_calls": [call]}


def test_a_result_whose_call_the_provider_holds_keeps_its_id():
    _, append = exchange("openai-responses", [("refund", {})], ["x" * 70])
    assert mended("openai-responses", append) == append


@pytest.mark.parametrize("dialect", OWN)
@pytest.mark.parametrize("odd", [None, 7, "x", [], [7], {}, [{}], [{"type": [], "function": 7, "toolUse": {}}]])
def test_any_shape_is_left_for_the_provider_to_refuse(dialect, odd):
    keys = ("role", "type", "content", "parts", "tool_calls", "function_call")
    history = [{"role": "assistant", key: odd} for key in keys]
    assert mended(dialect, [odd, *history])[0] == odd
