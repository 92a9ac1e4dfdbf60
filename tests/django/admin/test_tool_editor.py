import json
import re

import pytest

from tests.support.admin import form_fields, post_forms, text_of, visitor
from tests.support.api import ok
from tests.support.tools import REFUND, parameters, refund

MAXIMUM = "argument-1-maximum"
EVENTS = "SELECT count(*) FROM fcaudit_event e JOIN fcaudit_app a ON a.id = e.app_id WHERE a.name = %s"
CALLS = "SELECT count(*) FROM fcaudit_call c JOIN fcaudit_app a ON a.id = c.app_id WHERE a.name = %s"
AWKWARD = {
    "description": " Two\r\nlines, <b>退款</b> ",
    "parameters": parameters(
        ticket_id="string",
        amount={"type": "number", "minimum": 0.1, "maximum": 10**17 + 1, "multipleOf": 0.1},
        legs={"type": "array", "items": parameters(seat="string")},
        **{"unit price": True},
    ),
    "timeout_s": 0.25,
    "roles": ["clerk"],
    "resources": [{"path": "$['ticket_id']", "type": " odd\ntype"}, {"path": "$.legs[*].seat", "type": "seat"}],
    "key": ["$.ticket_id", "$.amount"],
    "key_ttl_s": 90061,
    "key_scope": "money",
    "normalize": [{"path": "$.ticket_id", "apply": ["upper"]}],
    "caps": [{"max": 5.0, "per": ["$.ticket_id", "actor"], "window_s": 5400}, {"sum": "$.amount", "max": 10**18}],
    "redact": ["$.result.card"],
    "rules": [{"name": "a", "require": "\nargs.amount\n> 0 ", "message": " ", "otherwise": "review", "observe": True}],
    "confirm": "Refund\n{args.amount}?",
}


class Editor:
    """A tool's page, as a browser without scripts holds it."""

    def __init__(self, person, name="refund", **query):
        self.person = person
        self.path = re.search(rf'href="([^"]+)">{name}<', person.page("fcaudit/tool/"))[1]
        self.page = person.page(self.path, **query)

    @property
    def fields(self):
        return next(fields for given, fields in post_forms(self.page) if given.get("id") == "editor")

    def press(self, button, changes=(), value=""):
        self.page = self.person.submit(self.path, **self.fields | dict(changes) | {button: value}).text
        return text_of(self.page)

    def rewritten(self, old, new):
        assert old in self.fields["definition"]
        return {"definition": self.fields["definition"].replace(old, new)}

    def act(self, action):
        return text_of(self.person.submit(self.path.replace("change", action), **form_fields(self.page, action)).text)


def stored(app, name="refund"):
    return ok(app.get(f"tools/{name}"))


def maximum(app):
    return stored(app)["parameters"]["properties"]["amount"]["maximum"]


def with_maximum(number, **fields):
    return json.loads(json.dumps(REFUND).replace('"maximum": 40', f'"maximum": {number}')) | fields


@pytest.mark.parametrize(
    "when",
    [
        {},
        False,
        {"properties": {"amount": {"exclusiveMinimum": 0.1}}},
        {"anyOf": [{"required": ["legs"]}, {"properties": {"amount": {"minimum": 5}}}]},
    ],
)
@pytest.mark.sqlite_only
def test_a_round_trip_through_the_controls_changes_only_what_was_changed(app, operator, when):
    app.tool("refund", **AWKWARD, approval={"when": when, "expires_s": 61.5})
    before, editor = stored(app), Editor(operator)
    editor.press("show", value="json")
    editor.press("show", value="controls")
    assert "Nothing was changed." in editor.press("save")
    editor.press("save", {"settings-timeout_s_0": "2", "settings-timeout_s_1": "60"})
    assert json.dumps(stored(app)) == json.dumps(before | {"timeout_s": 120, "version": 2})


@pytest.mark.sqlite_only
def test_a_cap_takes_an_expression(app, operator):
    app.tool("refund", parameters=REFUND["parameters"])
    editor = Editor(operator)
    assert "does not declare" in editor.press("save", {"caps-0-max": "500", "caps-0-sum_of": "args.amont * 2"})
    assert "Saved version 2" in editor.press("save", {"caps-0-sum_of": "args.amount * 2"})
    assert stored(app)["caps"] == [{"sum": None, "sum_of": "args.amount * 2", "per": [], "max": 500, "window_s": None}]
    assert "Total args.amount * 2 ≤ 500" in text_of(Editor(operator).page)


@pytest.mark.sqlite_only
def test_each_control_sets_its_field(app, operator):
    app.tool("refund", parameters=REFUND["parameters"])
    editor = Editor(operator)
    editor.press("show", {"caps-0-max": "3", "caps-0-per": "actor", "caps-0-window_s_0": "1.1"}, "controls")
    changes = {
        MAXIMUM: "",
        "resources-0-path": "$.ticket_id",
        "resources-0-type": "ticket",
        "settings-key": ["$.ticket_id"],
        "caps-1-max": "99.5",
        "caps-1-sum": "$.amount",
        "approval-mode": "minimum",
        "approval-argument": "amount",
        "approval-threshold": "25",
        "rules-0-name": "not_13",
        "rules-0-require": "args.amount != 13",
        "rules-0-message": "No.",
    }
    assert "Saved version 2" in editor.press("save", changes)
    tool = stored(app)
    assert tool["parameters"]["properties"]["amount"] == {"type": "integer", "minimum": 1}
    assert (tool["resources"], tool["key"]) == (REFUND["resources"], REFUND["key"])
    assert tool["caps"] == [
        {"sum": None, "per": ["actor"], "max": 3, "window_s": 3960},
        {"sum": "$.amount", "per": [], "max": 99.5, "window_s": None},
    ]
    when = {"required": ["amount"], "properties": {"amount": {"minimum": 25}}}
    assert tool["approval"] == {"when": when, "expires_s": 3600}
    assert [(rule["name"], rule["otherwise"]) for rule in tool["rules"]] == [("not_13", "block")]

    glance = "each ticket_id Caps Calls ≤ 3 Total amount ≤ 99.5 Hold for a reviewer amount ≥ 25 Business rules 1 rule"
    assert glance in text_of(Editor(operator).page)

    removals = {"caps-0-remove": "on", "rules-0-remove": "on", "settings-key": [], "approval-mode": "never"}
    Editor(operator).press("save", removals | {"settings-effect": "read", "caps-0-max": "no number"})
    emptied = {"caps": tool["caps"][1:], "rules": [], "key": [], "approval": None, "effect": "read", "version": 3}
    assert stored(app) == tool | emptied


@pytest.mark.sqlite_only
def test_both_views_hold_one_draft_and_an_error_keeps_what_was_typed(app, operator):
    app.tool("refund", **REFUND)
    editor = Editor(operator)
    rule = {"rules-0-name": "small", "rules-0-require": "args.amont < 9", "rules-0-message": "Too much."}
    assert "Enter a number" in editor.press("save", rule | {MAXIMUM: "1,5"})
    assert editor.press("save", {MAXIMUM: "15"}).count("Did you mean") == 2
    assert "Write each header" in editor.press("save", {"headers": "no colon", "view": "controls"})
    assert rule.items() <= {(k, str(v)) for k, v in editor.fields.items()}

    editor.press("show", {"headers": ""}, "json")
    assert MAXIMUM not in editor.fields
    assert "This is not JSON" in editor.press("show", editor.rewritten('"key"', "key"), "controls")
    assert "kye: unknown field" in editor.press("show", editor.rewritten("key:", '"kye":'), "controls")
    editor.press("show", editor.rewritten('"kye"', '"key"'), "json")
    editor.press("show", editor.rewritten("amont", "amount"), "controls")
    assert (editor.fields[MAXIMUM], maximum(app)) == ("15", 40)
    editor.press("save")
    assert (maximum(app), stored(app)["rules"][0]["require"]) == (15, "args.amount < 9")


@pytest.mark.sqlite_only
def test_a_definition_too_large_for_one_request_is_edited_as_json(app, operator):
    rules = [{"name": f"r{number}", "require": "true", "message": "No."} for number in range(100)]
    app.tool("refund", rules=rules, caps=[{"max": 1}] * 100)
    editor = Editor(operator)
    assert "too many parts for the controls" in text_of(editor.page)
    assert "Nothing was changed." in editor.press("save")


@pytest.mark.sqlite_only
def test_the_editor_says_what_it_converted_and_what_seems_misspelt(app, operator):
    definition = json.dumps({"parameters": {"properties": {"amount": {"required": True, "max": 40}}}})
    new = {"app": app.name, "name": "pay", "definition": definition}
    for button in ({"show": "controls", "name": ""}, {"preview": ""}, {"save": ""}):
        page = operator.submit("fcaudit/tool/add/", **new | button).text
        assert "was put in the list `required`" in page
        assert "Did you mean `maximum`?" in page
    assert stored(app, "pay")["parameters"]["required"] == ["amount"]
    assert "Did you mean `maximum`?" in Editor(operator, "pay").page
    assert "already has a tool" in operator.submit("fcaudit/tool/add/", **new).text


def test_a_preview_judges_recent_calls_and_changes_nothing(server, app, refunds, operator):
    for amount in (30, 90, 200):
        app.call(*refund(amount=amount))
    app.call(*refund("TKT-B", 60))
    editor, before = Editor(operator), server.sql(EVENTS, app.name)
    shown = editor.press("preview", {MAXIMUM: "100"})
    assert "2 of the last 4 calls would be judged differently" in shown
    assert 'amount: 90, reason: "late" blocked out_of_range blocked key_conflict' in shown
    assert 'amount: 60, reason: "late" blocked out_of_range blocked forbidden' in shown
    assert (server.sql(EVENTS, app.name), len(refunds.received)) == (before, 1)
    saved = editor.press("save")
    assert '- "maximum": 40 + "maximum": 100' in saved
    assert f"Saved by user {operator.name}" in saved


def test_a_trial_judges_the_draft_against_the_present_and_leaves_no_trace(server, app, refunds, operator):
    editor = Editor(operator)

    def tried(*arguments, actor="u-7", **changes):
        sample = {"trial-arguments": json.dumps(refund(*arguments)[1]), "trial-actor": actor}
        before = server.sql(EVENTS, app.name), server.sql(CALLS, app.name), len(refunds.received)
        shown = editor.press("try", sample | changes)
        assert (server.sql(EVENTS, app.name), server.sql(CALLS, app.name), len(refunds.received)) == before
        return shown

    assert "It would run." in tried()
    assert "It would be blocked. forbidden" in tried(actor="u-8")
    assert "It would be blocked. out_of_range" in tried("TKT-A", 90)
    assert "It would wait for a reviewer." in tried("TKT-A", 90, **{MAXIMUM: "100", "approval-mode": "always"})
    assert "invalid_json" in tried(**{"trial-arguments": "{"})
    first = app.call(*refund())
    assert first["status"] == "succeeded"
    assert "It would not run again." in tried()
    assert first["id"] in editor.page
    assert "key_conflict" in tried("TKT-A", 31)
    assert stored(app)["version"] == 1


def test_a_trial_asks_no_resolver_and_says_so(app, endpoint, operator):
    resolver = endpoint(lambda received: {})
    ok(app.put("resolvers/ticket", json={"handler": resolver.handler}))
    app.tool("refund", **REFUND, caps=[{"sum": "$.amount", "max": 20}])
    shown = Editor(operator).press("try", {"trial-arguments": json.dumps(refund()[1]), "trial-actor": "u-7"})
    assert "It would be blocked. cap_exceeded" in shown
    assert "ownership was not checked for: ticket" in shown
    assert not resolver.received


def test_a_trial_takes_its_facts_as_typed(app, operator):
    app.tool("ticket", effect="read")
    rules = [{"name": "open", "require": "facts.it.open && context.vip && size(said) == 1", "message": "Closed."}]
    app.tool("refund", facts={"it": {"tool": "ticket"}}, rules=rules)
    editor = Editor(operator)
    sample = {"trial-context": '{"vip": true}', "trial-said": "Help"}
    assert "give a value for: it" in editor.press("try", sample)
    assert "broken open Closed." in editor.press("try", sample | {"trial-facts": '{"it": {"open": false}}'})
    assert "It would run." in editor.press("try", sample | {"trial-facts": '{"it": {"open": true}}'})
    assert "This is not JSON" in editor.press("try", {"trial-facts": "{"})


@pytest.mark.parametrize("view", ["controls", "json"])
def test_a_stale_save_shows_the_other_change_and_then_keeps_both(app, operator, view):
    app.tool("refund", **REFUND)
    editor = Editor(operator, view=view)
    mine = editor.rewritten("Refund part", "Mine") if view == "json" else {"settings-description": "Mine of a ticket."}
    app.tool("refund", **with_maximum(20))
    shown = editor.press("save", mine)
    assert '- "maximum": 40 + "maximum": 20' in shown
    assert "You both changed" not in shown
    assert stored(app)["version"] == 2
    editor.press("save")
    assert (maximum(app), stored(app)["description"]) == (20, "Mine of a ticket.")


def test_a_value_that_both_changed_is_named_even_after_a_preview(app, operator):
    app.tool("refund", **REFUND)
    editor = Editor(operator)
    app.tool("refund", **with_maximum(20, enabled=False))
    editor.press("preview", {MAXIMUM: "50"})
    assert "You both changed parameters.properties.amount.maximum." in editor.press("save")
    assert maximum(app) == 20
    editor.press("save")
    assert (maximum(app), stored(app)["enabled"]) == (50, False)


def test_a_save_from_before_retire_does_not_bring_the_tool_back(app, operator):
    app.tool("refund", **REFUND)
    editor = Editor(operator)
    assert "Retired refund" in editor.act("retire")
    assert "Retired no → yes" in editor.press("save", {MAXIMUM: "50"})
    assert "This tool is retired" in text_of(operator.submit(editor.path.replace("change", "disable")).text)
    assert app.call(*refund())["reason"] == "unknown_tool"
    assert "Save and bring it back" in editor.page
    editor.press("save")
    assert maximum(app) == 50


def test_a_double_click_saves_once_and_reports_no_conflict(app, operator):
    app.tool("refund", **REFUND)
    editor = Editor(operator)
    for _ in range(2):
        assert "Saved version 2" in operator.submit(editor.path, **editor.fields | {MAXIMUM: "50"}).text


def test_disable_works_from_any_page_and_enable_only_from_a_fresh_one(server, app, operator):
    app.tool("refund", **REFUND)
    editor = Editor(operator)
    app.tool("refund", **with_maximum(20))
    assert "This tool is disabled." in editor.act("disable")
    assert (app.call(*refund())["reason"], maximum(app)) == ("tool_disabled", 20)
    viewed = Editor(visitor(server, "viewer", app)).page
    assert "This tool is disabled." in viewed
    assert "/enable/" not in viewed

    editor = Editor(operator)
    app.tool("refund", **with_maximum(10, enabled=False))
    assert "changed after you opened it" in editor.act("enable")
    assert "This tool is disabled." not in Editor(operator).act("enable")
    assert (stored(app)["enabled"], maximum(app)) == (True, 10)


def test_any_two_versions_are_compared_and_one_is_restored(app, operator):
    for number in (40, 30, 20):
        app.tool("refund", **with_maximum(number, enabled=number != 20))
    editor = Editor(operator)
    compare = editor.path.replace("change", "compare")
    assert '- "maximum": 20 + "maximum": 40' in operator.read(compare, old=3, new=1)
    assert '- "maximum": 30 + "maximum": 20' in operator.read(compare)
    assert "To version: The latest version is 3." in operator.read(compare, new=10**30)
    assert "Enter a whole number" in operator.read(compare, old="x")

    restore = re.findall(r'href="([^"]+/restore/)"', editor.page)[-1]
    page = operator.page(restore)
    assert '- "maximum": 20 + "maximum": 40' in text_of(page)
    app.tool("refund", **with_maximum(10, enabled=False))
    page = operator.submit(restore, **form_fields(page)).text
    assert maximum(app) == 10
    assert "Saved version 5. The tool is disabled" in operator.submit(restore, **form_fields(page)).text
    assert (maximum(app), stored(app)["enabled"]) == (40, False)


@pytest.mark.sqlite_only
def test_secret_headers_are_never_shown_and_outlast_an_edit(app, endpoint, operator):
    tool = endpoint(lambda received: {})
    definition = json.dumps({"effect": "read", "handler": tool.handler | {"headers": {"X-Token": "first-secret"}}})
    pages = [operator.submit("fcaudit/tool/add/", app=app.name, name="ping", definition=definition, preview="").text]
    pages.append(operator.submit("fcaudit/tool/add/", **form_fields(pages[-1])).text)

    def token_sent_after(*presses):
        editor = Editor(operator, "ping")
        for button, changes in presses:
            editor.press(button, changes)
            pages.append(editor.page)
        app.call("ping", {})
        return tool.received[-1].headers.get("x-token")

    second, third = {"headers": "X-Token: second-secret"}, {"headers": "X-Token: third-secret"}
    remove = {"remove_headers": "on"}
    assert token_sent_after(("save", {"settings-description": "A"})) == "first-secret"
    assert token_sent_after(("preview", second)) == "first-secret"
    assert token_sent_after(("preview", second), ("save", {})) == "second-secret"
    restore = re.findall(r'href="([^"]+/restore/)"', Editor(operator, "ping").page)[-1]
    pages += [operator.page(restore), operator.submit(restore).text, operator.page("changes/")]
    assert (token_sent_after(), stored(app, "ping")["description"]) == ("second-secret", "")
    assert token_sent_after(("preview", remove), ("preview", third), ("save", {})) == "third-secret"
    assert token_sent_after(("preview", second), ("save", remove)) is None
    assert token_sent_after(("save", second)) == "second-secret"
    assert token_sent_after(("preview", remove), ("save", {})) is None
    assert not [page for page in pages if "-secret" in page]
