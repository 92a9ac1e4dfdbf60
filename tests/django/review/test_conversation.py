"""The conversation's page, and the words that an app may keep for it."""

import html
import io
import json
import re
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from fcaudit.admin import paging
from fcaudit.audit.privacy import retention, words
from fcaudit.engine import catalog
from fcaudit.models import App, Event, Turn, TurnWords
from fcaudit.policy import prose
from fcaudit.registry import apps
from tests.support.admin import form_fields, text_of, visitor
from tests.support.api import ok
from tests.support.shop import Shop, refund, rule

CARD = "4111111111111111"


@pytest.fixture
def shop(app, endpoint):
    """An app that keeps words, and redacts a refund's card."""
    apps.update(apps.find(app.name), by="test", keep_words=True)
    shop = Shop(app, endpoint)
    shop.refunder(redact=["$.arguments.card"])
    return shop


def reply(text, *calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    proposed = [{"id": f"c{at}", "type": "function", "function": one} for at, one in enumerate(functions)]
    return {"role": "assistant", "content": text, "tool_calls": proposed or None}


def answer(app, said, text, *calls, run="1", **fields):
    fields = {"conversation": "chat", "run": run, "said": said, "wait_s": 0} | fields
    return app.turn(dialect="openai-chat", proposal=reply(text, *calls), **fields)


def chat(reader, turn_id):
    found = re.findall(
        r'bubble from-(\w+)">\s*<div class="detail">.*?</div>\s*<div class="text"[^>]*>(.*?)</div>',
        reader.page(f"conversation/{turn_id}/"),
    )
    return [f"{who}: {html.unescape(text)}" for who, text in found]


def stored(app):
    setup = catalog.of(apps.find(app.name))
    return repr([words.opened(setup, row) for row in TurnWords.objects.all()])


def test_the_page_reads_like_the_chat(app, shop, server):
    shop.with_facts(rule("small", "args.amount < 10", "Over 10.", otherwise="review"), confirm="Refund {args.amount}?")
    answer(app, "Hi <b>", "Which order?")
    turn = answer(app, ["Hi <b>", "A"], "One moment.", refund(30), run="2")
    [call] = turn["calls"]
    ok(shop.confirm(call))
    app.decide(call, True, note="Receipt seen")
    app.wait_until(call, "succeeded")
    answer(app, ["Hi <b>", "A"], "Refunded.", run="2")
    answer(app, "A", "Again?", run="3")

    viewer = visitor(server, "viewer", app)
    assert chat(viewer, turn["id"]) == [
        *("user: Hi <b>", "agent: Which order?", "user: A", "agent: One moment."),
        *("gate: Refund 30?", "gate: Over 10.", "agent: Refunded.", "user: A", "agent: Again?"),
    ]
    page = viewer.page(f"conversation/{turn['id']}/")
    assert "<b>" not in page
    in_order = "answered yes.*Approved by .*Receipt seen.*facts.order from get_order.*old when the call started"
    assert re.search(in_order, text_of(page))
    assert visitor(server, "viewer").get(f"conversation/{turn['id']}/").status_code in (403, 404)


def test_no_words_are_kept_until_an_operator_chooses_so(app, operator):
    first = answer(app, "Hello", "Good day.")
    assert not TurnWords.objects.exists()
    assert 'ticks "Keep the words"' in operator.read(f"conversation/{first['id']}/")

    path = f"fcaudit/app/{apps.find(app.name).pk}/change/"
    operator.submit(path, **dict(form_fields(operator.page(path))) | {"keep_words": "on"})
    assert Event.objects.get(kind="app_changed").data == {"keep_words": [False, True]}
    answer(app, "Bye", "Goodbye.", run="2")
    assert chat(operator, first["id"]) == ["user: Bye", "agent: Goodbye."]

    operator.submit(
        path, **{name: one for name, one in form_fields(operator.page(path)).items() if name != "keep_words"}
    )
    assert not apps.find(app.name).keep_words
    call_command("createapp", "talkative", "--keep-words", stdout=io.StringIO())
    assert apps.find("talkative").keep_words


def test_a_secret_is_masked_before_and_after_its_call(app, shop, operator):
    answer(app, "Use 4111 1111-1111 1111 please", "Which order?")
    turn = answer(app, "A", f"Paying to {CARD}.", refund(5, card=CARD), run="2")
    answer(app, f"Was it {CARD}?", "Yes: 4111 1111 1111 1111.", run="3")
    assert chat(operator, turn["id"]) == [
        *("user: Use [redacted] please", "agent: Which order?", "user: A", "agent: Paying to [redacted]."),
        *("user: Was it [redacted]?", "agent: Yes: [redacted]."),
    ]
    assert "4111 " not in stored(app)
    assert CARD not in stored(app)
    assert not TurnWords.objects.filter(encrypted__contains="Which order").exists()


@pytest.mark.parametrize("call", [("refnud", {"card": CARD}), refund(5, crad=CARD)], ids=["tool", "field"])
def test_a_secret_under_a_misspelt_name_is_masked(app, shop, operator, call):
    assert chat(operator, answer(app, f"Use {CARD}", "", call)["id"]) == ["user: Use [redacted]"]


def test_a_value_that_a_result_redacts_is_masked(app, shop, operator):
    shop.reader(redact=["$.result.email"])
    turn = answer(app, "I am Zelda@example.test", "", ("get_order", {"order_id": "A"}), wait_s=30)
    assert chat(operator, turn["id"]) == ["user: I am [redacted]"]


def test_words_are_withheld_if_a_secret_came_while_none_were_kept(app, shop, operator):
    App.objects.update(keep_words=False)
    answer(app, f"Use {CARD}", "", refund(5, card=CARD))
    App.objects.update(keep_words=True)
    turn = answer(app, [f"Use {CARD}", "Thanks"], "Welcome.", run="2")
    assert chat(operator, turn["id"]) == []
    assert "The words are not shown." in operator.read(f"conversation/{turn['id']}/")


@pytest.mark.parametrize(
    ("text", "secret", "shown"),
    [
        ("卡号\uff14\uff11\uff11\uff11 \uff11\uff11\uff11\uff11号", "41111111", "卡号[redacted]号"),
        ("CVV 123, order 91234", "123", "CVV [redacted], order 91234"),
        ("ZOË STRASSE!", "Zoë Straße", "[redacted]!"),
        ("1212121212", "12121212", "[redacted]"),
    ],
)
def test_a_secret_is_found_however_it_is_typed(text, secret, shown):
    assert prose.masked(text, prose.folded_secrets([secret])) == shown


def test_words_are_erased_and_expire_with_their_turn(app, shop, operator):
    answer(app, "Before I log in", "Hello.", actor=None)
    mine = answer(app, "Mine", "Yours.", run="2")
    answer(app, "Theirs", "Indeed.", actor="u-8", conversation="other")
    call_command("eraseactor", "--app", app.name, "u-7", stdout=io.StringIO())
    assert TurnWords.objects.count() == 1
    assert "Theirs" in stored(app)
    assert "has been erased" in operator.read(f"conversation/{mine['id']}/")

    App.objects.update(retention_days=1)
    retention.apply(timezone.now() + timedelta(days=2))
    assert not TurnWords.objects.exists()


def test_a_retry_keeps_its_words_once(app, shop):
    for _ in range(2):
        answer(app, "Hello", "Good day.", headers={"Idempotency-Key": "once"})
    assert TurnWords.objects.count() == 1


def test_a_long_conversation_is_paged_at_a_fixed_number_of_queries(app, shop, operator, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 4)
    shop.with_facts()

    def queries(turn):
        operator.page(f"conversation/{turn['id']}/")
        with CaptureQueriesContext(connection) as made:
            operator.page(f"conversation/{turn['id']}/")
        return len(made)

    few = queries(answer(app, "m0", "", refund(1), run="0"))
    last = [answer(app, f"m{n}", "", refund(1), run=str(n)) for n in range(1, 6)][-1]
    assert queries(last) == few
    assert chat(operator, last["id"]) == [f"user: m{n}" for n in range(2, 6)]
    [before] = re.findall(r'href="\?before=([^"]+)"', operator.page(f"conversation/{last['id']}/"))
    assert re.findall(r"\bm\d\b", operator.read(f"conversation/{last['id']}/", before=before)) == ["m0", "m1"]


def test_a_replayed_log_brings_its_words(app, shop, operator, tmp_path):
    shop.reader(redact=["$.result.email"])
    messages = [
        *({"role": "user", "content": "Hi"}, reply("Which order?"), {"role": "user", "content": "A"}),
        reply("Looking.", ("get_order", {"order_id": "A"})),
        {"role": "tool", "tool_call_id": "c0", "content": '{"email": "zelda@example.test"}'},
        reply("I wrote to zelda@example.test."),
    ]
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"actor": "u-7", "messages": messages}))
    for _ in range(2):
        call_command("replay", "--app", app.name, str(log), stdout=io.StringIO())
    assert chat(operator, Turn.objects.first().pk) == [
        *("user: Hi", "agent: Which order?", "user: A", "agent: Looking.", "agent: I wrote to [redacted]."),
    ]
