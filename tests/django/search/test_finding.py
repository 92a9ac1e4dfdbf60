"""`GET /api/v1/calls?q=`, and the index behind it."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fcaudit.models import Call, SearchCursor, SearchEntry
from fcaudit.review.search import index, terms
from tests.support.api import ok
from tests.support.tools import parameters
from tests.support.trail import apply_retention, run_job


@pytest.fixture
def look(app):
    """Records a call of a tool that takes anything, and gives its id."""
    app.tool("look", effect="read", extra_fields="allow")
    return lambda arguments, **fields: app.call("look", arguments, mode="check", **fields)["id"]


def found(app, text, **filters):
    return [call["id"] for call in ok(app.get("calls", params={"q": text, **filters}))["results"]]


def entries(call_id):
    return SearchEntry.objects.filter(call=call_id).count()


@pytest.mark.parametrize(
    ("raw", "values"),
    [
        (r'{"a": [{"b": " Ord-1 "}, 7, 2.5, 30.0, true, null, ""]}', "ord-1|7|2.5|30.0|30|true"),
        (r'{"a": "first", "a": "second"}', "first|second"),
        (r'{"a": "STRASSE", "b": "Straße", "c": "Cafe\u0301", "d": NaN}', "strasse|café|nan"),
        (r'{"a": "{\"b\": \"x\"}"}', '{"b": "x"}|x'),
        (r'{"a": "[redacted]", "b": "[urgent] call back"}', "[urgent] call back"),
        (r'"{\"a\": \"x\"}"', "x"),
        (r'"{\"a\": \"\\u8ba2\\u5355 1\", \"b\": 12, \"c\": \"cut of"', "订单 1|12|cut of"),
        ("\"{'a': 'x y', b: z,}\"", "x y|z"),
        (r'"```json\n{\"a\": \"x\"}\n```"', 'json|x|```json\n{"a": "x"}\n```'),
        ('"[redacted]"', ""),
        ('"[erased]"', ""),
        ("[" * 200 + '"deep"' + "]" * 200, "deep"),
    ],
    ids=range(12),
)
def test_the_values_of_arguments(raw, values):
    assert set(terms.values_of(None, None, raw, None)) == set(filter(None, values.split("|")))


@given(st.lists(st.sampled_from([*"{}[]\"'\\:,= \0\ud800a1", "1e999", "NaN", "\\u12", '{"a":'])).map("".join))
def test_no_text_that_a_model_sends_can_stall_the_index(text):
    for sent in (text, {"a": text}):
        assert all(terms.values_of(None, None, json.dumps(sent), None))


def test_a_long_list_is_cut_and_does_not_crowd_out_the_id_after_it():
    values = terms.values_of(None, None, f'{{"items": {list(range(5000))}, "id": "X"}}', None)
    assert "x" in values
    assert len(values) == terms.MOST_VALUES


def test_a_call_is_found_at_once_by_a_whole_value_or_its_id_actor_or_conversation(server, app, look):
    first = look({"order": {"lines": [{"sku": "Sku-9"}]}}, actor="Ann", conversation="Chat-1", run="1")
    broken = look('{"sku": "SKU-9", "count": ')
    unknown = app.call("no_such_tool", {"sku": "sku-9"})["id"]
    look({"sku": "SKU-91"})

    assert found(app, " sku-9\u3000") == [unknown, broken, first]
    for text in ("ann", "CHAT-1", f" {first.upper()} "):
        assert found(app, text) == [first]
    for text in ("sku", "order", "%", "' OR 1=1 --"):
        assert found(app, text) == []
    assert len(found(app, "  ")) == 4
    assert app.get("calls", params={"q": "a\0"}).status_code == 400


def test_a_search_pages_and_combines_with_filters(server, app, look):
    app.tool("change", extra_fields="allow")
    older = [look({"id": "A"}, actor="bo"), app.call("change", {"id": "A"}, actor="bo", wait_s=0)["id"]]
    between = datetime.now(UTC).isoformat()
    newer = [look({"id": "A"}) for _ in range(3)]

    seen, page = [], {"next": "calls?q=a&limit=2"}
    while page["next"]:
        page = ok(app.get(page["next"]))
        seen += [call["id"] for call in page["results"]]
    assert seen == (older + newer)[::-1]
    assert page["complete"] is True
    assert found(app, "a", actor=" bo ", limit=1) == found(app, "a", until=between, limit=1) == [older[1]]
    assert found(app, "a", since=between) == newer[::-1]
    assert found(app, older[0], tool="change") == []
    assert found(server.new_key(app, "--actor", "bo"), "a", limit=1) == [older[1]]


def test_another_apps_calls_are_not_found(server, app, look):
    call = look({"id": "mine"})
    other = server.new_app()
    assert found(other, "mine") == found(other, call) == []


def test_a_value_is_found_as_sent_and_as_normalized_but_never_if_redacted(server, app):
    fields = parameters(card="string", memo="string", amount="integer")
    app.tool("pay", parameters=fields, redact=["$.arguments.card"], coerce=True)
    call = app.call("pay", {"card": "4111-1111", "memo": "4111-1111", "amount": "30"}, mode="check")["id"]
    app.call("pay", '{"card": "4111-1111", ', mode="check")
    app.call("pey", {"card": "4111-1111"}, mode="check")

    assert found(app, "30") == [call]
    assert found(app, "4111-1111") == found(app, "[redacted]") == []


def test_erasure_and_retention_remove_a_calls_entries(server, app, look):
    erased, kept = look({"id": "A"}, actor="ann"), look({"id": "A"}, actor="bo")
    assert found(app, "a") == [kept, erased]

    server.quickly("eraseactor", "--app", app.name, "ann")
    assert (found(app, "a"), found(app, "ann"), entries(erased)) == ([kept], [], 0)

    server.quickly("setretention", "--app", app.name, "1")
    apply_retention(server, days_from_now=2)
    assert (found(app, "a"), found(app, "[erased]"), entries(kept)) == ([], [], 0)


def test_a_call_that_is_erased_while_it_is_being_indexed_gets_no_entries(server, app, look, monkeypatch):
    call, values_of = look({"id": "A"}, actor="ann"), terms.values_of

    def erased_once_read(actor, *others):
        if actor == "ann":
            server.quickly("eraseactor", "--app", app.name, "ann")
        return values_of(actor, *others)

    monkeypatch.setattr(terms, "values_of", erased_once_read)
    assert index.catch_up(30)
    assert Call.objects.get(pk=call).actor is None
    assert entries(call) == 0


def test_after_an_upgrade_new_calls_come_first_and_the_answer_says_what_is_missing(server, app, look, monkeypatch):
    old = look({"id": "A"})
    for _ in range(3):
        look({"id": "B"})
    run_job(server, "seal")
    SearchEntry.objects.all().delete()
    SearchCursor.objects.all().delete()
    new = look({"id": "A"})

    with monkeypatch.context() as slowly:
        # One small step is all that a search has time for.
        step, catch_up = index._step, index.catch_up
        slowly.setattr(index, "_EVENTS_IN_A_STEP", 2)
        slowly.setattr(index, "_step", lambda cursor: (step(cursor), index.time.sleep(0.3)))
        slowly.setattr(index, "catch_up", lambda: catch_up(0.3))
        answer = ok(app.get("calls", params={"q": "a"}))
    assert ([call["id"] for call in answer["results"]], answer["complete"]) == ([new], False)

    run_job(server, "search_index")
    assert entries(old) == 2
    assert found(app, "a") == [new, old]


def test_spaces_around_a_filter_count_only_where_a_call_has_them(embedded_server, app, look):
    plain, padded = look({}, actor="ann"), look({}, actor="ann ")
    assert found(app, "", actor=" ann\u200b", status=" allowed ") == [plain]
    assert found(app, "", actor="ann ") == [padded]
