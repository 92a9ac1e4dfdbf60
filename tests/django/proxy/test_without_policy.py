"""What someone who has written little or no policy meets: the limit on rounds, the log and the admin's pages."""

import json
from contextlib import closing

import openai
import pytest

from tests.django.admin.test_tool_editor import Editor
from tests.support.admin import text_of, visitor
from tests.support.api import ok
from tests.support.provider import Call, Failure, Reply
from tests.support.tools import parameters


@pytest.fixture
def operator(embedded_server, desk):
    with visitor(embedded_server, "operator", desk) as person:
        yield person


def roll():
    return Reply(Call("roll", {}))


@pytest.mark.parametrize(
    ("flags", "effect", "handed_out"),
    [((), "undeclared", 52), ((), "read", 50), (("--max-rounds", "3"), "undeclared", 3)],
)
def test_undeclared_tools_spend_rounds_only_of_a_limit_that_was_set(embedded_server, chat, flags, effect, handed_out):
    with closing(embedded_server.new_app(*flags)) as app:
        app.tool("roll", effect=effect)
        talk = chat(*(roll() for _ in range(52)), Reply("Done."), app=app)
        message, calls = talk.say("Roll."), 0
        while message.tool_calls:
            message, calls = talk.report("4"), calls + 1
        assert calls == handed_out
        assert talk.verdicts()[-1] == ("returned" if handed_out == 52 else "round_limit")


def test_the_log_lays_a_providers_error_at_its_door(embedded_server, chat):
    talk, before = chat(Failure(500)), embedded_server.logs().splitlines()
    with pytest.raises(openai.InternalServerError):
        talk.say("Hello.")
    lines = [json.loads(line) for line in embedded_server.logs().splitlines() if line not in before and line[:1] == "{"]
    assert [(line["upstream"], line["status"]) for line in lines if "upstream" in line] == [("llm", 500)]
    assert not [line for line in lines if line["logger"] == "django.request"]


def test_the_pages_of_an_undeclared_repeat_say_what_happened(desk, chat, operator):
    desk.tool("roll", effect="undeclared")
    talk = chat(roll(), roll(), Reply(Call("nope", {})), Reply("Done."))
    talk.say("Roll twice.")
    talk.report("a four")
    talk.report("a six")
    _, repeat, blocked = (operator.read(f"fcaudit/call/{row['id']}/change/") for row in talk.rows())
    listed = operator.read("blocked/", would_block="duplicate")

    assert "Does roll read or write?" in repeat
    assert "Does the tool read or write?" in listed
    for untrue in ("Without observe", "under observe", "the work is done", '"output"'):
        assert untrue not in repeat + listed
    assert "The gate wrote no answer." in repeat
    assert 'Result "a six"' in repeat
    assert "The gate wrote no answer." not in blocked


def test_the_lists_show_what_blocks_a_tool_or_loosens_a_check(desk, chat, operator):
    declared = {"parameters": "adopt", "declared_parameters": parameters(order="string")}
    desk.tool("fits", **declared, key=["$.order"])
    desk.tool("pay", **declared, key=["$.order_id"])
    desk.tool("toggle", repeatable=True)
    desk.tool("wire", parameters="adopt")
    tools = operator.read("fcaudit/tool/")
    assert "fits adopted write" in tools
    assert "pay adopted blocked: its policy does not fit" in tools
    assert "toggle write repeatable" in tools
    assert "wire adopted blocked until the app declares it" in tools

    for trusts in (False, True):
        chat(trust_user_messages=trusts)
        assert ("blocked trusted" if trusts else "blocked not trusted") in operator.read("fcaudit/upstream/")


def test_a_mismatch_is_told_once_and_not_blamed_on_the_arguments(desk, operator):
    desk.tool("pay", parameters="adopt", declared_parameters=parameters(order="string"), key=["$.order_id"])
    assert text_of(Editor(operator, "pay").page).count("key[0]") == 1

    page = operator.page(f"fcaudit/call/{desk.call('pay', {'order': 'A'})['id']}/change/")
    assert "order_id" in text_of(page)
    assert "Received" not in text_of(page)
    assert "<mark" not in page


def test_the_editor_sets_repeatable_but_not_beside_a_key(desk, operator):
    desk.tool("toggle")
    Editor(operator, "toggle").press("save", {"settings-repeatable": "on"})
    assert ok(desk.get("tools/toggle"))["repeatable"]
    editor = Editor(operator, "toggle")
    assert "an identical call runs again" in text_of(editor.page)
    editor.press("save", {"settings-repeatable": ""})
    assert not ok(desk.get("tools/toggle"))["repeatable"]

    assert "cannot be repeatable" in Editor(operator).press("save", {"settings-repeatable": "on"})
