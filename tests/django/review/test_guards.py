"""The page of guards: what it says of each tool, and what its buttons do to a suggestion."""

import re

import pytest

from fcaudit.admin import paging
from fcaudit.models import Event, StoredDraft, StoredSuggestion
from fcaudit.review.guards import drafts
from fcaudit.review.suggestions import drafting
from fcaudit.review.suggestions.values import Draft, Suggestion, ToolDraft
from tests.support.admin import text_of, visitor
from tests.support.api import ok
from tests.support.figures import Crawler, figures
from tests.support.tools import parameters

ARGUMENTS = parameters(order="string", user="string", amount="number")
OWNER = {"resources": [{"path": "$.order", "type": "order"}]}
ACTOR = {"resources": [{"path": "$.user", "type": "actor"}]}
KEY = {"key": ["$.order"]}
BOUND = {"rules": [{"name": "small", "require": "args.amount <= 50", "message": "Too much."}]}
REVIEW = {"rules": [BOUND["rules"][0] | {"otherwise": "review"}]}


@pytest.fixture
def suggest(app, operator, monkeypatch):
    """Registers `refund`, and gives a function that drafts exactly these changes for it and returns their ids."""
    app.tool("refund", parameters=ARGUMENTS)

    def run(*changes):
        found = tuple(Suggestion("refund", "bounds", next(iter(change)), change, ()) for change in changes)
        draft = Draft(app.name, 0, (ToolDraft("refund", {}, 0, found),))
        monkeypatch.setattr(drafting, "draft", lambda *_, **__: draft)
        draft_again(operator)
        return [StoredSuggestion.objects.get(identity=one.id).pk for one in found]

    return run


def draft_again(user):
    return user.submit(re.search(r'action="([^"]+/draft/)"', user.page("guards/"))[1]).text


def press(user, suggestion, button):
    return text_of(user.submit(f"guards/suggestions/{suggestion}/{button}/").text)


def stored(app):
    return ok(app.get("tools/refund"))


def verdict(app, **arguments):
    call = app.call("refund", {"order": "A", "user": "ann", "amount": 10, **arguments}, actor="ann", mode="check")
    return "held" if call["needs_approval"] else call["reason"], call["would_block"]


def listed(page):
    return re.findall(r'<h2><a class="tool" href="[^"]+">([^<]+)', page)


def test_the_riskiest_come_first_and_the_dashboard_counts_the_unguarded(app, operator):
    app.tool("a_read", effect="read")
    app.tool("b_off", enabled=False)
    app.tool("c_two", parameters=ARGUMENTS, **OWNER, **KEY)
    app.tool("d_one", approval={"when": {}})
    assert "Unguarded" not in operator.read("")

    app.tool("e_vague", effect="undeclared")
    app.tool("f_observed", parameters=ARGUMENTS, **OWNER, **KEY, observe=True)
    app.tool("g_watched", parameters=ARGUMENTS, rules=[BOUND["rules"][0] | {"observe": True}])
    app.tool("a_get", effect="undeclared")
    app.tool("h_busy")
    app.call("h_busy", {}, mode="check")
    order = ["h_busy", "f_observed", "g_watched", "e_vague", "d_one", "c_two", "a_get", "a_read", "b_off"]
    assert listed(operator.page("guards/")) == order
    assert "Owner check yes Business key yes Cap no" in operator.read("guards/", tool="C_")
    assert "Owner check only observed" in operator.read("guards/", tool="f_")
    dashboard = operator.read("")
    assert "Unguarded: 3 writes · 2 undeclared tools" in dashboard
    assert "But some tools are unguarded" in dashboard


def test_accepting_enforces_once_and_leaves_the_other_suggestions_open(app, operator, suggest):
    key, bound = suggest(KEY, BOUND)
    assert verdict(app, amount=90) == (None, None)
    for suggestion in (key, key, bound, bound):
        assert "Accepted the suggestion" in press(operator, suggestion, "accept")
    assert (stored(app)["version"], stored(app)["key"]) == (3, ["$.order"])
    assert verdict(app, amount=90) == ("rule_failed", None)
    assert [one.by for one in Event.objects.filter(kind="suggestion_accepted")] == [f"user {operator.name}"] * 2
    assert "Someone has since accepted" in press(operator, bound, "observe")


def test_only_an_operator_decides(server, app, suggest):
    [key], reviewer = suggest(KEY), visitor(server, "reviewer", app)
    for button in ("accept", "observe", "dismiss", "restore"):
        assert reviewer.submit(f"guards/suggestions/{key}/{button}/").status_code == 403
    assert "“Accept” needs the role operator" in reviewer.read("guards/")


@pytest.mark.parametrize(
    ("edit", "is_refused"),
    [
        ({"description": "Pays back."}, False),
        ({"key": ["$.user"]}, True),
        ({"effect": "read"}, True),
        ({"parameters": parameters(order="integer")}, True),
    ],
)
def test_an_edit_that_matters_outdates_a_suggestion(app, operator, suggest, edit, is_refused):
    [key] = suggest(KEY)
    app.tool("refund", **{"parameters": ARGUMENTS, **edit})
    assert ("Nothing was saved" in press(operator, key, "accept")) == is_refused
    assert stored(app)["version"] == (2 if is_refused else 3)


@pytest.mark.parametrize(
    ("change", "wrong", "reason"),
    [
        (BOUND, {"amount": 90}, "rule_failed"),
        (ACTOR, {"user": "bob"}, "forbidden"),
        (REVIEW, {"amount": 90}, "held"),
    ],
)
def test_observing_stops_nothing_and_weakens_nothing_until_it_is_accepted(
    app, operator, suggest, change, wrong, reason
):
    app.tool("refund", parameters=ARGUMENTS, **OWNER)
    app.own("ann", "order", "A")
    [suggestion] = suggest(change)
    for _ in range(2):
        assert "only observed" in press(operator, suggestion, "observe")
    assert stored(app)["version"] == 3
    assert verdict(app) == (None, None)
    stopped_for, would_block = verdict(app, **wrong)
    assert (stopped_for, bool(would_block)) == (None, True)
    assert verdict(app, order="B")[0] == "not_found"

    # A later draft no longer has it.
    suggest()
    press(operator, suggestion, "accept")
    assert verdict(app, **wrong) == (reason, None)
    assert not any(rule["observe"] for rule in stored(app)["rules"])


@pytest.mark.parametrize("change", [OWNER, KEY])
def test_a_tool_with_no_guard_is_observed_whole_and_the_page_says_the_cost(app, operator, suggest, change):
    [suggestion] = suggest(change)
    page, cost = operator.page("guards/"), "a call that breaks its schema runs, and so does a repeat"
    assert "/observe/" in page
    assert cost in page
    assert "checks that it has now" not in page
    after = press(operator, suggestion, "observe")
    assert cost in after
    assert "To enforce it, switch off" in after
    assert stored(app)["observe"]
    assert stored(app).items() >= change.items()
    assert verdict(app, amount="ten") == (None, "wrong_type")


def test_what_no_rule_can_say_is_not_observed_at_the_cost_of_a_guard(app, operator, suggest):
    app.tool("refund", parameters=ARGUMENTS, **KEY)
    [owner] = suggest(OWNER)
    page = operator.page("guards/")
    assert "/observe/" not in page
    assert "would switch off the checks that it has now" in page
    press(operator, owner, "observe")
    assert stored(app)["version"] == 2

    app.tool("refund", parameters=ARGUMENTS, **KEY, observe=True)
    press(operator, owner, "observe")
    assert verdict(app) == (None, "not_found")


def test_a_dismissal_outlasts_later_drafts_and_can_be_undone(app, operator, suggest):
    [first] = suggest(BOUND)
    assert "Dismissed: 1" in press(operator, first, "dismiss")
    suggest()
    [second] = suggest({"rules": [BOUND["rules"][0] | {"require": "args.amount <= 60"}]})
    assert "Dismissed: 1" in operator.read("guards/")
    assert "Dismissed: 1" not in press(operator, second, "restore")
    # The page that showed 50 must not accept 60.
    assert "replaced that suggestion" in press(operator, first, "accept")
    assert stored(app)["version"] == 1


def test_the_page_says_which_calls_a_draft_left_out(app, operator, monkeypatch):
    monkeypatch.setattr(drafts, "MOST_CALLS", 2)
    app.tool("refund", parameters=ARGUMENTS)
    for amount in range(3):
        verdict(app, amount=amount)
    assert re.search("drawn from 2 calls, at .* were left out", text_of(draft_again(operator)))


def test_a_suggestion_from_real_traffic_leads_to_every_call_that_it_would_have_stopped(app, operator, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    app.tool("get_order", effect="read", parameters=parameters(order_id="string"))
    own = [f"order-{number}" for number in range(60)]
    app.own("ann", "order", *own)
    app.own("bob", "order", "order-of-bob")
    app.turn(*[("get_order", {"order_id": order}) for order in own], actor="ann", mode="check")
    wrong = app.turn(*[("get_order", {"order_id": "order-of-bob"})] * 3, actor="ann", mode="check")["calls"]
    page = draft_again(operator)
    [(url, stopped)] = figures(page)
    assert "60 of 63" in text_of(page)
    assert (stopped, set(Crawler(operator).calls(url))) == (3, {call["id"] for call in wrong})
    kept = str([*StoredSuggestion.objects.values(), *StoredDraft.objects.values()])
    assert not re.search(r"\bann\b|order-", kept)
    assert ok(app.get("tools/get_order"))["version"] == 1
