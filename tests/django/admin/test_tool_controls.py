"""The editor's controls for facts, arguments and the handler, its merging, the list of tools, and Changes."""

import json
import re

from fcaudit.models import App
from fcaudit.registry.tools import registration
from tests.django.admin.test_tool_editor import MAXIMUM, Editor, maximum, stored, with_maximum
from tests.support.admin import form_fields, text_of, visitor
from tests.support.api import ok
from tests.support.tools import REFUND, parameters

FACT = {"facts-0-name": "order", "facts-0-tool": "get_order", "facts-0-arguments": "order_id: args.order_id"}
UNSHIPPED = {"rules-0-name": "open", "rules-0-require": 'facts.order.status != "shipped"', "rules-0-message": "Gone."}


def rule(name, **fields):
    return {"name": name, "require": "true", "message": "No.", "otherwise": "block", "observe": False} | fields


def test_a_rule_over_a_fact_is_built_with_the_controls_alone(app, endpoint, operator):
    orders = endpoint(lambda received: {"status": "shipped"})
    app.tool("get_order", effect="read", parameters=parameters(order_id="string"), handler=orders.handler)
    app.tool("cancel")
    editor = Editor(operator, "cancel")
    assert "get_order(order_id)" in editor.page
    argument = {"argument-0-name": "order_id", "argument-0-required": "on"}
    handler = {"handler-type": "http", "handler-url": orders.handler["url"]}
    typed = argument | handler | FACT | UNSHIPPED
    assert editor.press("save", typed | {"facts-0-tool": "get_ordr"}).count("there is no tool 'get_ordr'") == 2
    assert "name: expression" in editor.press("save", FACT | {"facts-0-arguments": "args.order_id"})
    assert "Saved version 2" in editor.press("save", FACT)
    assert stored(app, "cancel")["handler"] == orders.handler
    assert app.call("cancel", {"order_id": "A"})["reason"] == "rule_failed"
    assert app.call("cancel", {})["reason"] == "missing_field"

    twin = {"facts-1-name": "order", "facts-1-tool": "get_order"}
    assert "Two of these have this name." in Editor(operator, "cancel").press("save", twin)
    Editor(operator, "cancel").press("save", {"facts-0-remove": "on", "rules-0-remove": "on", "handler-type": "app"})
    assert (stored(app, "cancel")["facts"], stored(app, "cancel")["handler"]) == ({}, {"type": "app"})


def test_a_control_keeps_what_it_cannot_show(app, operator):
    app.tool("lookup", effect="read", parameters={"properties": {"a: b": {}, "c": {}}})
    properties = {
        "code": {"type": ["string", "null"], "pattern": "^A", "enum": ["A1", None]},
        "size": {"type": "string", "enum": [" s", "m\nl"]},
        "unit": {"type": "string", "enum": ["kg", "g"]},
        "never": False,
        "": {"$ref": "#/$defs/any"},
    }
    schema = {"$defs": {"any": {}}, "allOf": [{"properties": {"x": {}}}], "required": ["x", "code"]}
    facts = {"it": {"tool": "lookup", "arguments": {"a: b": "1", "c": "true\n? 1 : 2"}}}
    app.tool("refund", parameters=schema | {"properties": properties}, facts=facts)
    before = stored(app)
    assert "Nothing was changed." in Editor(operator).press("save")
    assert "Two of these have this name." in Editor(operator).press("save", {"argument-0-name": "size"})
    assert "These values are text." in Editor(operator).press("save", {"argument-2-type": "integer"})

    changes = {"argument-0-name": "sku", "argument-1-description": "Size", "argument-2-enum": "kg\r\nt"}
    Editor(operator).press("save", changes | {"argument-3-remove": "on", "facts-0-name": "that"})
    after = {
        "sku": properties["code"],
        "size": properties["size"] | {"description": "Size"},
        "unit": {"type": "string", "enum": ["kg", "t"]},
        "": properties[""],
    }
    assert stored(app) == before | {
        "parameters": before["parameters"] | {"properties": after, "required": ["x", "sku"]},
        "facts": {"that": facts["it"]},
        "version": 2,
    }


def test_a_minimum_above_the_maximum_is_not_saved_from_either_view(app, operator):
    app.tool("refund", **REFUND)
    assert "The minimum is above the maximum" in Editor(operator).press("save", {"argument-1-minimum": "41"})
    editor = Editor(operator, view="json")
    shown = editor.press("save", editor.rewritten('"minimum": 1', '"exclusiveMinimum": 40'))
    assert "properties/amount: no value fits both `exclusiveMinimum` 40 and `maximum` 40" in shown
    assert stored(app)["version"] == 1
    [warning] = ok(app.put("tools/note", json={"parameters": parameters(text={"minLength": 3, "maxLength": 2})}))[
        "warnings"
    ]
    assert "no value fits" in warning


def test_a_variable_in_a_secret_header_is_refused(app, operator):
    app.tool("refund", handler={"type": "http", "url": "http://127.0.0.1:9/"})
    editor = Editor(operator)
    assert "would be sent as it is written" in editor.press("save", {"headers": "Authorization: Bearer ${TOKEN}"})
    assert "Nothing was changed." in editor.press("save")


def test_two_people_edit_different_rules_and_both_edits_are_kept(app, operator):
    app.tool("refund", rules=[rule("a"), rule("b")])
    first, second = Editor(operator), Editor(operator)
    first.press("save", {"rules-0-message": "First."})
    assert "You both changed" not in second.press("save", {"rules-1-message": "Second."})
    second.press("save")
    assert [one["message"] for one in stored(app)["rules"]] == ["First.", "Second."]


def test_a_real_conflict_shows_both_values_and_keeps_what_was_typed(app, operator):
    app.tool("refund", rules=[rule("a"), rule("b")])
    editor = Editor(operator)
    app.tool("refund", rules=[rule("a", message="Theirs.")])
    shown = editor.press("save", {"rules-0-message": "Mine.", "rules-1-message": "Kept."})
    assert re.search(r'changed rules\[a\].message\..*Theirs "Theirs." Yours "Mine."', shown)
    assert re.search(r"changed rules\[b\]\..*Theirs removed Yours", shown)
    assert (editor.fields["rules-0-message"], editor.fields["rules-1-message"]) == ("Mine.", "Kept.")


def test_enable_and_disable_keep_the_draft(app, operator):
    app.tool("refund", **REFUND)
    editor = Editor(operator)
    shown = editor.press("switch", {MAXIMUM: "50"}, "disable")
    assert "Disabled refund." in shown
    assert "Changed by" not in shown
    assert "Enabled refund." in editor.press("switch", value="enable")
    assert (editor.fields[MAXIMUM], maximum(app), stored(app)["enabled"]) == ("50", 40, True)
    assert "Saved version 4" in editor.press("save")

    editor = Editor(operator)
    assert "Disabled refund." in editor.press("switch", {MAXIMUM: "lots"}, "disable")
    assert editor.fields[MAXIMUM] == "lots"
    assert "Saved version 6" in editor.press("save", {MAXIMUM: "60"})
    assert (maximum(app), stored(app)["enabled"]) == (60, False)


def test_disable_names_the_tools_that_take_a_fact_from_it(app, operator):
    app.tool("get_order", effect="read")
    app.tool("cancel", facts={"order": {"tool": "get_order"}})
    app.tool("bystander", description="get_order")
    editor = Editor(operator, "get_order")
    assert re.search(r'data-confirm="[^"]*are blocked: cancel\. ', editor.page)
    assert "are blocked: cancel." in editor.act("disable")
    assert "take a fact" not in Editor(operator, "cancel").page


def test_tools_with_no_declared_effect_come_first_and_take_one_click(server, app, operator):
    adopted = {"parameters": "adopt", "declared_parameters": {"type": "object"}}
    app.tool("a_written")
    app.tool("b_adopted", **adopted, effect="read")
    app.tool("lookup", **adopted, effect="undeclared")
    app.tool("pay", effect_assumed=True)
    registration.put(App.objects.get(name=app.name), "write_by_default", adopted, by="proxy")

    def listed():
        page = operator.page("fcaudit/tool/")
        return re.findall(r'class="tool" href="[^"]+">(\w+)<', page), re.findall(r'action="([^"]+/declare/)"', page)

    names, actions = listed()
    assert names == ["lookup", "pay", "write_by_default", "b_adopted", "a_written"]
    assert "b_adopted adopted" in operator.read("fcaudit/tool/")
    assert "/declare/" not in visitor(server, "viewer", app).page("fcaudit/tool/")
    assert "Choose read, write or repeatable write." in operator.submit(actions[0], effect="undeclared").text
    for name, action, effect in zip(names, actions, ("read", "write", "write"), strict=False):
        assert f"{name} is now a {effect}." in operator.submit(action, effect=effect).text
        assert (stored(app, name)["effect"], stored(app, name)["effect_assumed"]) == (effect, False)
    assert listed() == (["b_adopted", "lookup", "write_by_default", "a_written", "pay"], [])
    assert "Someone has since declared" in operator.submit(actions[1], effect="read").text
    assert stored(app, "pay")["effect"] == "write"


def test_changes_says_what_each_save_did(app, operator):
    app.tool("refund", **REFUND)
    app.tool("refund", **with_maximum(20, rules=[rule("small")]))
    Editor(operator).act("disable")
    Editor(operator).act("enable")
    restore = re.findall(r'href="([^"]+/restore/)"', Editor(operator).page)[-1]
    operator.submit(restore, **form_fields(operator.page(restore)))
    Editor(operator).act("retire")
    app.tool("refund", **REFUND)
    for token in ("first-secret", "second-secret"):
        app.tool("ping", handler={"type": "http", "url": "http://127.0.0.1:9/", "headers": {"X-Token": token}})

    page = operator.page("changes/")
    headlines = re.findall(r"<strong>Tool ([^<]+)", page)[::-1]
    assert headlines[:7] == ["added", "edited", "disabled", "enabled", "restored", "retired", "brought back"]
    shown = text_of(page)
    assert (
        "parameters.properties.amount.maximum : 40 → 20 rules[small] : added " + json.dumps(rule("small"))[:20] in shown
    )
    assert "Version 5 · back to the settings of version 1" in shown
    assert "Tool edited tool ping Version 2 (the secret headers were changed)" in shown
    assert "-secret" not in page
    assert "Tool edited" in operator.read(re.search(r'href="([^"]+/changes/\d+/)"', page)[1])
