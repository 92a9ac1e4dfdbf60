"""What a reviewer sees of rules, facts and questions."""

import csv
import json
import re
from datetime import UTC, datetime

import pytest

from fcaudit.core.checks import REASONS
from fcaudit.review.calls import advice
from tests.support.admin import form_fields, text_of, visitor
from tests.support.api import ok
from tests.support.shop import ENOUGH_LEFT, ORDER_FACT, refund, rule


@pytest.fixture
def person(server, app):
    with visitor(server, "operator", app) as operator:
        yield operator


@pytest.fixture
def preview(person):
    def with_changes(**changes):
        path = re.search(r'href="([^"]+)">refund<', person.page("fcaudit/tool/"))[1]
        saved = form_fields(person.page(path, view="json"))["definition"]
        definition = json.loads(saved) | changes
        return text_of(person.submit(path, definition=json.dumps(definition), preview="").text).split("Two views")[0]

    return with_changes


def page_of(call):
    return f"fcaudit/call/{call['id']}/"


def test_every_reason_has_its_advice():
    assert {reason for reason, words in advice.ADVICE.items() if words.remedy} == set(REASONS)


def test_blocks_break_down_by_rule_and_facts_are_not_counted(server, app, shop, person):
    shop.with_facts(rule("not_13", "args.amount != 13"), rule("even", "args.amount % 2 == 0", observe=True))
    too_much, _, unlucky, odd = (shop.refund(amount) for amount in (200, 300, 13, 1))
    shop.reader(roles=["clerk"])
    assert shop.refund(2)["reason"] == "facts_unavailable"

    for filters in ({}, {"actor": "u-7"}):
        blocked = person.read("blocked/", **filters)
        assert "All reasons 4 rule_failed 3 enough_left refund 2 not_13 refund 1" in blocked
        assert "rule_failed 2 even refund 1" in blocked
        assert "get_order" not in blocked
    chosen = person.page("blocked/", rule="not_13")
    assert (unlucky["id"] in chosen, too_much["id"] in chosen) == (True, False)
    assert odd["id"] in person.page("blocked/", rule="even", would_block="any")
    [row] = csv.DictReader(person.page("blocked.csv", rule="not_13").splitlines())
    assert (row["rule"], row["rule_message"], row["path"]) == ("not_13", "No.", "")
    assert "Breaks a rule refund enough_left" in person.read("problems/")

    report = json.loads(server.quickly("report", "--app", app.name, "--format", "json"))
    assert [(one["rule"], one["path"], one["count"]) for one in report["rules"]] == [
        ("enough_left", None, 2),
        ("not_13", None, 1),
    ]
    assert (report["totals"]["calls"], report["totals"]["rejected"]) == (5, 4)
    assert "Only 100 is left on A." in person.read(f"problems/{report['rules'][0]['id']}/")
    assert "<h2>Rules</h2>" in server.quickly("report", "--app", app.name)
    assert "get_order" not in person.read("")


def test_a_calls_page_shows_the_values_that_decided_it(app, shop, person):
    shop.with_facts(rule("gold", "context.tier == 'gold' && size(said) == 1 && size(calls) == 0"))
    call = shop.refund(200, said="<b>All of it</b>", context={"tier": "gold"}, conversation="c", run="1")
    shop.refund(1, said="A later message", conversation="c", run="2")

    page = person.read(page_of(call))
    assert "broken enough_left otherwise block args.amount <= facts.order.left" in page
    assert "args.amount = 200 facts.order.left = 100" in page
    assert 'context.tier = "gold" said = ["<b>All of it</b>"] calls = []' in page
    fact = {"id": app.audit(call)["fact_calls"]["order"]}
    assert page_of(fact) in person.page(page_of(call))
    assert "This is a fact" in person.read(page_of(fact))
    assert page_of(call) in person.page("fcaudit/call/", tool="get_order")
    assert "facts.order from get_order" in person.read(f"conversation/{app.audit(call)['turn']}/")


def test_redacted_values_stay_masks_and_are_not_previewed(app, shop, person, preview):
    typed = rule("typed", "said.exists(one, one.contains(args.card))")
    shop.refunder(typed, redact=["$.arguments.card"])
    call = app.call(*refund(5, card="4111-2222"), said="Use 4111-2222")

    page = person.read(page_of(call))
    assert "passed typed" in page
    assert "4111" not in page
    assert "1 could not be judged, because a rule reads a masked value" in preview(rules=[typed])


def test_only_a_call_that_awaits_a_reviewer_can_be_approved_or_is_counted(app, shop, person):
    shop.refunder(rule("small", "args.amount < 50", "That is a lot.", otherwise="review"), confirm="Refund it?")
    call = shop.refund(60, wait_s=0)

    def seen():
        approvals = person.page("approvals/")
        buttons = ['value="approve"' in page for page in (approvals, person.page(page_of(call)))]
        counted = ["to approve or deny" in person.read(""), 'class="count"' in approvals]
        assert "The rule small asks for a review: That is a lot." in text_of(approvals)
        return re.search("awaits (the user|a reviewer)", approvals)[1], set(buttons + counted)

    assert seen() == ("the user", {False})
    ok(shop.confirm(call, note="Please do"))
    app.wait_until(call, "held")
    assert seen() == ("a reviewer", {True})
    assert "Refund it? answered yes Please do" in person.read(page_of(call))


def test_the_preview_judges_by_the_facts_that_were_recorded(shop, preview):
    shop.refunder()
    shop.refund(10)
    shop.with_facts()
    shop.refund(50)
    shop.refund(30)

    shown = preview(rules=[ENOUGH_LEFT, rule("keep", "facts.order.left > 50", "{facts.order.left} was left.")])
    assert "1 of the last 2 calls" in shown
    assert "keep 40 was left." in shown
    assert "1 could not be judged, because a fact was never recorded" in shown
    another_read = {"order": ORDER_FACT["order"] | {"arguments": {"order_id": "'B'"}}}
    assert "3 could not be judged" in preview(facts=another_read)


def test_the_preview_sees_the_conversation_and_the_time_as_they_were(shop, preview):
    shop.refunder()
    shop.refund(1, conversation="c", run="1", said="first", context={"tier": "gold"})
    between = datetime.now(UTC).isoformat()
    shop.refund(2, conversation="c", run="2", said="second", context={"tier": "tin"})

    for require in ("size(calls) == 0", "said == ['first']", "context.tier == 'gold'", f"now < timestamp('{between}')"):
        shown = preview(rules=[rule("new", require, "Stopped {args.amount}.")])
        assert ("1 of the last 2 calls" in shown, "new Stopped 2." in shown) == (True, True), require
    assert "held confirmation_required" in preview(confirm="Sure?")
