"""Tools whose schemas are the app's own, and policy that is written apart from them."""

import json

import pytest

from fcaudit.api.proxy import recorder
from fcaudit.models import Event, Tool
from fcaudit.registry import apps
from fcaudit.registry.tools import registration, syncing
from tests.support.admin import text_of, visitor
from tests.support.api import ok
from tests.support.provider import Call, Reply
from tests.support.tools import parameters

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
ORDER = parameters(order_id=TEXT)


@pytest.fixture
def shop(embedded_server):
    return embedded_server.new_app()


@pytest.fixture
def load(embedded_server, shop, tmp_path):
    def run(text, *flags):
        (tmp_path / "tools.yaml").write_text(text)
        return embedded_server.quickly("loadtools", "--app", shop.name, tmp_path / "tools.yaml", *flags)

    return run


@pytest.fixture
def propose(shop, chat):
    """The app declares a tool and the model calls it. Gives the call's row."""

    def run(name, schema, arguments, description="", also=(), **upstream):
        talk = chat(Reply(Call(name, arguments)), Reply("No."), app=shop, **upstream)
        functions = [{"name": name, "description": description, "parameters": schema}, *also]
        talk.say("Go.", tools=[{"type": "function", "function": one} for one in functions])
        return talk.rows()[-1]

    return run


def shown(shop, name, *fields):
    tool = ok(shop.get(f"tools/{name}"))
    return tuple(tool[field] for field in fields)


def test_a_write_is_declared_before_any_traffic(shop, load, propose):
    assert "1 new" in load("- {name: refund, parameters: adopt, effect: write, key: [$.order_id]}")
    assert propose("refund", ORDER, {"order_id": "A"}, "Refund an order.")["reason"] is None
    assert shown(shop, "refund", "parameters", "declared_parameters", "description", "key", "coerce") == (
        *("adopt", ORDER, "Refund an order.", ["$.order_id"], True),
    )
    assert shop.turn(("refund", {"order_id": "A"}), actor="u-8", mode="check")["calls"][0]["reason"] == "key_conflict"
    assert "1 unchanged" in load("- {name: refund, parameters: adopt, effect: write, key: [$.order_id]}")


@pytest.mark.parametrize(
    "policy",
    [
        {"key": ["$.order_id"]},
        {"resources": [{"path": "$.order_id", "type": "order"}]},
        {"caps": [{"per": ["$.order_id"], "max": 5}]},
        {"caps": [{"sum_of": "size(args.order_id)", "max": 5}]},
        {"rules": [{"name": "known", "require": "args.order_id != ''", "message": "No."}]},
        {"approval": {"when": {"required": ["order_id"]}}},
        {"redact": ["$.arguments.order_id"]},
    ],
    ids=lambda policy: next(iter(policy)),
)
def test_calls_are_blocked_while_the_declaration_lacks_what_the_policy_names(shop, propose, policy):
    shop.tool("refund", parameters="adopt", observe=True, **policy)
    blocked = propose("refund", parameters(order=TEXT), {"order": "A-4711"})
    assert (blocked["status"], blocked["reason"]) == ("blocked", "policy_mismatch")
    assert "order_id" in json.dumps(blocked["problems"])
    assert ("A-4711" in json.dumps(blocked)) == ("redact" not in policy)
    assert propose("refund", ORDER, {"order_id": "A"})["reason"] is None


def test_a_fact_needs_the_arguments_of_its_own_tool_declared(shop, propose):
    shop.tool("get_order", parameters="adopt", effect="read")
    shop.tool("refund", parameters="adopt", facts={"o": {"tool": "get_order", "arguments": {"id": "args.order_id"}}})
    renamed = {"name": "get_order", "parameters": {"type": "object", "properties": {"number": TEXT}}}
    for also, cause in (([], "not declared this tool yet"), ([renamed], "declares no such argument")):
        blocked = propose("refund", ORDER, {"order_id": "A"}, also=also)
        assert (blocked["reason"], cause in json.dumps(blocked["problems"])) == ("policy_mismatch", True)


def test_a_schema_that_cannot_be_enforced_is_adopted_with_the_rest_and_each_has_one_version(shop, propose):
    broken = {"name": "broken", "parameters": {"properties": {"a": {"$ref": "#/nothing"}}}}
    assert propose("look", ORDER, {"order_id": "A"}, also=[broken], adopt=True)["reason"] is None
    assert shown(shop, "look", "version", "declared_parameters") == (1, ORDER)
    version, schema = shown(shop, "broken", "version", "declared_parameters")
    assert version == 1
    assert "cannot be enforced" in schema["$comment"]
    saved = Event.objects.filter(app__name=shop.name, kind="tool_saved")
    assert sorted(saved.values_list("subject", flat=True)) == ["tool broken", "tool look"]


def test_a_tool_with_no_schema_yet_is_blocked_and_its_page_says_why(embedded_server, shop):
    shop.tool("refund", parameters="adopt")
    assert shop.turn(("refund", {}))["calls"][0]["reason"] == "policy_mismatch"
    tool = Tool.objects.get(app__name=shop.name)
    page = visitor(embedded_server, "operator", shop).get(f"/admin/fcaudit/tool/{tool.pk}/change/")
    assert "has not declared this tool yet" in text_of(page.text)


def test_new_tools_get_their_effects_in_one_commit_and_the_log_names_them(shop, propose, monkeypatch, caplog):
    commits, commit = [], syncing.commit
    monkeypatch.setattr(syncing, "commit", lambda *given: commits.append(given) or commit(*given))
    for _ in range(2):
        propose("roll", ORDER, {"order_id": "A"}, also=[{"name": "payInvoice"}, {"name": "refund_status"}], adopt=True)
    effects = {tool["name"]: (tool["effect"], tool["effect_assumed"]) for tool in ok(shop.get("tools"))["tools"]}
    undeclared = ("undeclared", False)
    assert effects == {"roll": undeclared, "refund_status": undeclared, "payInvoice": ("write", True)}
    assert len(commits) == 1
    assert "going by their names: payInvoice." in caplog.text
    assert "repeats are not stopped: roll, refund_status." in caplog.text


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"type": "object"}, {"anything": 1}),
        (ORDER, {"order_id": "A", "note": "more"}),
        (parameters(size=NUMBER), {"size": "5"}),
        (parameters(size={"$ref": "#/$defs/missing"}), {"size": 5}),
    ],
)
def test_with_no_policy_a_call_that_the_app_would_take_passes(shop, propose, schema, arguments):
    assert [propose("probe", schema, arguments, adopt=True)["reason"] for _ in range(2)] == [None, None]
    assert shown(shop, "probe", "version") == (1,)


def test_an_edit_to_the_policy_keeps_the_schema_following(embedded_server, shop, load, propose):
    propose("close", ORDER, {"order_id": "A"}, adopt=True)
    first_dump = embedded_server.quickly("dumptools", "--app", shop.name)
    assert "1 unchanged" in load(first_dump)
    edits = [
        lambda: ok(shop.put("tools/close", json=ok(shop.get("tools/close")) | {"key": ["$.order_id"]})),
        lambda: ok(shop.put("tools/close", json={"key": ["$.order_id"], "timeout_s": 5})),
        lambda: load("- {name: close, key: [$.order_id]}"),
        lambda: load("- {name: close}"),
    ]
    for number, edit in enumerate(edits):
        edit()
        schema = parameters(order_id=TEXT, **{f"new_{number}": NUMBER})
        assert propose("close", schema, {"order_id": "A"})["reason"] == "missing_field"
        assert shown(shop, "close", "parameters", "declared_parameters", "effect") == ("adopt", schema, "write")
    load(first_dump)
    assert shown(shop, "close", "declared_parameters") == (schema,)
    load("- {name: close, effect: read}", "--replace")
    assert shown(shop, "close", "parameters") == ({"type": "object", "properties": {}},)


def test_a_call_is_judged_by_its_own_requests_schema_when_another_agent_races_it(shop, propose, monkeypatch):
    adopt = recorder.adopt

    def then_the_other_agent(caller, *given, **named):
        versions = adopt(caller, *given, **named)
        adopt(caller, {"final_result": {"description": "", "parameters": ORDER}}, ["final_result"], new_tools=True)
        return versions

    monkeypatch.setattr(recorder, "adopt", then_the_other_agent)
    assert propose("final_result", parameters(size=NUMBER), {"size": 1}, adopt=True)["reason"] is None
    assert shown(shop, "final_result", "declared_parameters") == (ORDER,)


def test_a_tool_that_the_last_release_adopted_still_follows_and_stays_a_write(shop, propose, monkeypatch):
    next_version = registration._next_version

    def as_that_release_stored_it(*given):
        """The declared schema was in `parameters`, and only the author showed that the tool was adopted."""
        version = next_version(*given)
        del version.definition["declared_parameters"], version.definition["effect_assumed"]
        return version

    with monkeypatch.context() as patch:
        patch.setattr(registration, "_next_version", as_that_release_stored_it)
        registration.put(apps.find(shop.name), "roll", {"parameters": ORDER, "effect": "write"}, by="proxy")
    assert shown(shop, "roll", "parameters", "declared_parameters", "version") == ("adopt", ORDER, 1)
    assert propose("roll", parameters(size=NUMBER), {"size": 1}, adopt=True)["reason"] is None
    assert shown(shop, "roll", "parameters", "effect", "version") == ("adopt", "write", 2)


def test_a_key_that_is_bound_to_an_actor_sets_no_schema(embedded_server, shop, chat):
    shop.tool("refund", parameters="adopt")
    talk = chat(Reply(Call("refund", {"order_id": "A"})), Reply("No."), app=shop, adopt=True)
    made = embedded_server.quickly("createkey", "--app", shop.name, "--scopes", "turns", "--actor", "u-7")
    talk.client.api_key = made.splitlines()[-1]
    talk.say("Go.", tools=[{"type": "function", "function": {"name": "refund", "parameters": ORDER}}])
    assert (talk.verdicts(), shown(shop, "refund", "declared_parameters")) == (["policy_mismatch"], (None,))
