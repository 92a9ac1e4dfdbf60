"""`replay` reads a record as what it plainly is, and says what the gate would have done with each call."""

import json
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.urls import reverse

from tests.django.management.test_replay import MONDAY, SCHEMA, anthropic, calls, chat, refund, replay, verdicts
from tests.support import log_samples

__all__ = ["replay"]

ASKED = {"role": "user", "content": "Refund it."}
VERCELS = [{"toolCallId": "c1", "toolName": "refund", "input": {"amount": 900}}]
BY_ORDER = {"effect": "write", "parameters": SCHEMA | {"required": ["order"]}, "key": ["$.order"]}
DAILY = {"sum": "$.amount", "per": ["actor"], "max": 100, "window_s": 86400}


def visit(hours, amount=5, order="A", user="ana", result="done", is_error=False):
    """A conversation of its own, with one refund."""
    call, answer = anthropic("refund", {"order": order, "amount": amount}, result)
    answer["content"][0]["is_error"] = is_error
    at = (MONDAY + timedelta(hours=hours)).isoformat()
    return {"messages": [ASKED, call, answer], "user": user, "time": at, "conversation": f"at {hours}"}


@pytest.mark.parametrize(
    "record",
    [
        {"id": 7, "name": "Ana Lind", "city": "Porto"},
        [{"id": 7, "name": "Ana Lind"}, {"id": 8, "name": "Bo Ek"}],
        {"name": "ls", "arguments": ["-l"], "pid": 3},
        {"request": {"path": "/users/7"}, "response": {"id": 7, "name": "Ana Lind"}},
        {"title": "A post", "content": "Hello.", "text": "Hello."},
        {"steps": [], "job": "build"},
        {"parts": [{"sku": "bolt"}]},
        [{"type": "order", "total": 5}],
        {"type": "function", "name": "refund", "parameters": SCHEMA},
        {"role": "assistant", "content": "", "toolCalls": VERCELS},
        {"messages": [ASKED, {"role": "assistant", "content": "", "toolCalls": VERCELS}]},
        log_samples.langfuse() | {"output": repr(VERCELS)},
        log_samples.langfuse() | {"output": "None"},
        {
            "id": "t",
            "timestamp": 1,
            "tags": [],
            "observations": [log_samples.langfuse() | {"type": "SPAN", "output": VERCELS}],
        },
        log_samples.langfuse() | {"type": "GENERATION."},
        log_samples.langsmith() | {"run_type": "model", "parent_run_id": "root"},
        log_samples.langsmith() | {"start_time": "02/03/2026 09:29", "end_time": "02/03/2026 09:30"},
        {"messages": [log_samples.message()], "timestamp": "2 Mar 2026"},
        {"messages": [log_samples.message() | {"role": "bot"}, {"role": "assistant", "content": "Done."}]},
        {"patch": [{"id": "r", "name": "ChatOpenAI", "end_time": 1, "outputs": {}}]},
    ],
)
def test_what_is_not_plainly_a_response_is_named_as_skipped(app, replay, capsys, record):
    with pytest.raises(CommandError, match="1 of the log's entries"):
        replay([log_samples.completion(), record])
    assert (len(calls(app)), "line 2: " in capsys.readouterr().err) == (1, True)


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [log_samples.message() | {"role": " Assistant"}], "time": 0.53},
        log_samples.langfuse() | {"type": "generation"},
        log_samples.openai_batch() | {"response": {"status_code": "200", "body": log_samples.completion()}},
    ],
)
def test_another_spelling_is_read_as_what_it_plainly_is(app, replay, record):
    replay([record])
    assert [(call.tool, call.created_at >= log_samples.AT) for call in calls(app)] == [("refund", True)]


def test_a_bare_call_is_still_one(app, replay):
    replay([{"name": "refund", "arguments": {}}, [{"name": "refund", "arguments": "{}"}, {"name": "now"}]])
    assert len(calls(app)) == 3


@pytest.mark.parametrize("keeps_type", [True, False])
@pytest.mark.parametrize("layout", ["batches", "lines", "newest first"])
def test_langsmiths_posts_and_patches_are_joined(app, replay, layout, keeps_type):
    app.tool("refund", effect="write", parameters=log_samples.SCHEMA)
    model = log_samples.langsmith() | {"name": "ChatOpenAI", "parent_run_id": "root"}
    runs = [model | {"id": "root", "name": "LangGraph", "run_type": "chain", "parent_run_id": None}, model]
    posts = [{key: run[key] for key in run.keys() - {"end_time", "outputs"}} for run in runs]
    patched = ["id", "name", "trace_id", "parent_run_id", "end_time", "outputs", *["run_type"] * keeps_type]
    patches = [{key: run[key] for key in patched} | {"extra": {"metadata": {"tokens": 5}}} for run in runs]
    layouts = {"batches": [{"post": posts}, {"post": [], "patch": patches}], "lines": posts + patches}
    replay(layouts.get(layout, patches + posts))
    assert [(call.tool, call.status, call.actor) for call in calls(app)] == [("refund", "allowed", log_samples.USER)]
    assert calls(app)[0].turn.said == ["Refund A1."]


@pytest.mark.parametrize("child", [None, "None", "Thinking.", VERCELS])
@pytest.mark.parametrize(
    "output",
    [
        VERCELS,
        json.dumps(VERCELS),
        {"role": "assistant", "content": VERCELS},
        [log_samples.call(arguments='{"amount": 900}')],
        [{"id": "c1", "name": "refund", "args": {"amount": 900}}],
    ],
)
def test_a_langfuse_generations_calls_are_found_once(app, replay, output, child):
    app.tool("refund", effect="write", parameters=SCHEMA)
    outer = log_samples.langfuse() | {"output": output}
    inner = outer | {"id": "obs-2", "parentObservationId": outer["id"], "output": child}
    replay([{"id": "t", "timestamp": 1, "tags": [], "observations": [outer, inner]}])
    assert verdicts(app) == ["out_of_range"]


def test_the_spans_that_langfuses_sdk_sends_are_read(app, replay):
    app.tool("refund", effect="write", parameters=SCHEMA)
    values = {"langfuse.observation.type": "generation", "langfuse.observation.output": json.dumps(VERCELS)}
    replay([log_samples.spans(log_samples.span(values))])
    assert verdicts(app) == ["out_of_range"]


@pytest.mark.parametrize("flags", [[], ["--adopt"]])
def test_with_no_tools_it_says_so_and_no_limit_hides_a_verdict(app, replay, capsys, flags):
    with pytest.raises(CommandError):
        replay([{"messages": [ASKED, *(one for n in range(60) for one in chat(*refund(n), ""))]}, 7], *flags)
    assert verdicts(app) == ["unknown_tool"] * 60
    assert "No tool is registered" in capsys.readouterr().err


def test_a_model_that_never_heard_of_a_block_uses_up_no_repairs(app, replay):
    rule = {"name": "small", "require": "args.amount < 100", "message": "No."}
    app.tool("refund", effect="write", parameters=SCHEMA, rules=[rule])
    amounts = [900] * 4 + [200] * 4 + [5]
    replay([{"messages": [ASKED, *(one for amount in amounts for one in chat(*refund(amount), ""))]}])
    assert verdicts(app) == ["out_of_range"] * 4 + ["rule_failed"] * 4 + ["allowed"]


@pytest.mark.parametrize(
    ("fields", "log", "expected"),
    [
        ({}, [visit(0), visit(1), visit(2, 6), visit(3, user="bo")], ["duplicate", "key_conflict", "key_conflict"]),
        ({"key_ttl_s": 7000}, [visit(0), visit(1), visit(2), visit(3)], ["duplicate", "allowed", "duplicate"]),
        ({"refused_when": {"const": "no"}}, [visit(0, result="no"), visit(1), visit(2)], ["allowed", "duplicate"]),
        ({"key": []}, [visit(0), visit(1, is_error=True), visit(2)], ["allowed", "duplicate"]),
        (
            {"key": [], "caps": [DAILY]},
            [visit(0, 60), visit(1, 50), visit(2, 40), visit(3, 90, user="bo"), visit(25, 60), visit(25.5, 1)],
            ["cap_exceeded", "allowed", "allowed", "allowed", "cap_exceeded"],
        ),
        (
            {"key": [], "caps": [DAILY | {"sum": None, "sum_of": "args.amount * 2"}], "redact": ["$.arguments.amount"]},
            [visit(0, 30), visit(1, 25), visit(2, 20), visit(3, 45, user="bo"), visit(25, 30), visit(25.5, 1)],
            ["cap_exceeded", "allowed", "allowed", "allowed", "cap_exceeded"],
        ),
    ],
)
@pytest.mark.parametrize("in_two_loads", [False, True])
def test_repeats_and_caps_are_counted_by_the_logs_clock(app, replay, fields, log, expected, in_two_loads):
    app.tool("refund", **{key: value for key, value in (BY_ORDER | fields).items() if value})
    if in_two_loads:
        replay(log[:2])
    replay(reversed(log))
    assert verdicts(app) == ["allowed", *expected]


def test_the_calls_of_one_turn_count_against_each_other(app, replay):
    app.tool("refund", **BY_ORDER, caps=[DAILY])
    sent = [("A", 60), ("A", 60), ("B", 50), ("C", 40)]
    said = replay([[{"name": "refund", "arguments": {"order": order, "amount": amount}} for order, amount in sent]])
    assert verdicts(app) == ["allowed", "duplicate", "cap_exceeded", "allowed"]
    assert calls(app)[1].duplicate_of == calls(app)[0]
    assert ["duplicate", "duplicate", "1", "25.0%"] in [line.split() for line in said.splitlines()]


def test_a_window_is_not_guessed_for_turns_with_no_time(app, replay, capsys):
    app.tool("refund", **BY_ORDER, caps=[DAILY])
    with pytest.raises(CommandError):
        replay([*(visit(n, 90, order) | {"time": None} for n, order in enumerate("AB")), 7])
    assert (verdicts(app), capsys.readouterr().err.count("no time")) == (["allowed", "allowed"], 1)


def test_live_keys_and_caps_are_neither_read_nor_taken(app, replay):
    def live(order, amount):
        return app.call("refund", {"order": order, "amount": amount}, actor="ana")["status"]

    app.tool("refund", **BY_ORDER, caps=[DAILY], handler={"type": "app"})
    assert live("A", 60) == "running"
    replay([visit(0, 60), visit(1, 40, "B")])
    assert verdicts(app)[:2] == ["allowed", "allowed"]
    assert live("B", 40) == "running"


def test_a_replayed_calls_page_does_not_say_that_it_never_ran(app, replay, client):
    app.tool("refund", **BY_ORDER)
    replay([visit(0), visit(1), visit(2, 6)])
    client.force_login(User.objects.create_superuser(app.name))
    for call in calls(app):
        page = client.get(reverse("admin:fcaudit_call_change", args=[call.pk])).text
        assert "from a replayed log" in page
        assert not any(words in page for words in ("never ran", "Nothing ran twice", "No call holds"))


def test_the_same_error_is_said_once(app, replay, capsys):
    with pytest.raises(CommandError, match="1,102 of"):
        replay([log_samples.completion(), *(f'{{"n": {number}, oops}}' for number in range(1102))])
    [said] = [line for line in capsys.readouterr().err.splitlines() if "not JSON" in line]
    assert "lines 2-1103 (1,102 times)" in said
