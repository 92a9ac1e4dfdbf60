"""`fcaudit backtest`, on calls that were run, checked or replayed."""

import io
import json
import random

import pytest
from django.core.management import CommandError, call_command

from fcaudit.models import Call, Event
from tests.django.management.test_replay import anthropic
from tests.support.tools import parameters

SCHEMA = parameters(["id"], id="string", amount="number", card="string")
ORDERS = [{"path": "$.id", "type": "order"}]
IS_OPEN = {
    "facts": {"order": {"tool": "get", "arguments": {"id": "args.id"}}},
    "rules": [{"name": "is_open", "require": "facts.order.open", "message": "It is closed."}],
}


@pytest.fixture
def run(app, tmp_path):
    def run(tools, *options):
        (tmp_path / "tools.json").write_text(json.dumps(tools))
        out = io.StringIO()
        call_command("backtest", "--app", app.name, str(tmp_path / "tools.json"), *options, stdout=out)
        return out.getvalue()

    return run


@pytest.fixture
def backtest(run):
    return lambda *tools, options=(): json.loads(run(list(tools), "--format", "json", *options))


@pytest.fixture
def shop(app, endpoint):
    """`get` says that orders below 5 are open. `pay` answers an amount of 13 with an error in an ordinary result."""
    get, pay = endpoint(), endpoint()
    get.reply = lambda received: (200, {"open": received.arguments["id"] < "5"})
    answers = {13: (200, {"error": "no"}), 22: (422, {"message": "no"}), 50: (500, {})}
    pay.reply = lambda received: answers.get(received.arguments.get("amount"), (200, {"made": "N-1"}))
    app.tool("get", parameters=SCHEMA, effect="read", handler=get.handler)

    def register(**policy):
        app.tool("pay", parameters=SCHEMA, handler=pay.handler, **policy)
        return {"name": "pay", "handler": pay.handler, **policy}

    register()
    return register


def changes(report):
    return [(one["id"], one["was"], one["now"]) for one in report["changed"]]


def pay(app, id, amount=1, **fields):
    return app.call("pay", {"id": id, "amount": amount}, **fields)["id"]


@pytest.mark.parametrize("mode", ["execute", "check"])
def test_keys_and_caps_count_in_order_and_nothing_is_recorded(app, shop, backtest, mode):
    ids = [pay(app, id, amount, mode=mode) for id, amount in [("1", 6), ("1", 6), ("1", 2), ("2", 5), ("3", 4)]]
    events = Event.objects.count()
    report = backtest({"name": "pay", "key": ["$.id"], "caps": [{"sum": "$.amount", "max": 10}]})
    assert report["changed"] == [
        {"id": id, "tool": "pay", "was": "allowed", "now": now}
        for id, now in zip(ids[1:4], ["duplicate", "key_conflict", "cap_exceeded"], strict=True)
    ]
    assert Event.objects.count() == events


def test_what_was_taken_before_since_counts(app, shop, backtest):
    _, second = pay(app, "1"), pay(app, "1", 2)
    since = Call.objects.get(pk=second).created_at.isoformat()
    report = backtest({"name": "pay", "key": ["$.id"]}, options=["--since", since])
    assert (report["calls"], changes(report)) == (1, [(second, "allowed", "key_conflict")])


def test_a_result_that_the_file_calls_a_refusal_frees_its_key(app, shop, backtest):
    _, again = pay(app, "1", 13), pay(app, "1", 12)
    keyed = {"name": "pay", "key": ["$.id"]}
    assert changes(backtest(keyed)) == [(again, "allowed", "key_conflict")]
    assert changes(backtest(keyed | {"refused_when": {"required": ["error"]}})) == []


def test_ownership_comes_from_records_and_from_what_the_file_would_have_granted(app, shop, backtest):
    def read(id):
        return app.call("get", {"id": id})["id"]

    too_early, _, _, _, anothers = read("N-1"), pay(app, "1"), read("N-1"), read("1"), read("2")
    app.own("u-7", "order", "1")
    app.own("u-8", "order", "2")
    grants = [{"path": "$.made", "type": "order"}]
    report = backtest({"name": "get", "effect": "read", "resources": ORDERS}, {"name": "pay", "grants": grants})
    assert changes(report) == [(too_early, "allowed", "not_found"), (anothers, "allowed", "forbidden")]


def test_a_read_of_the_conversation_serves_as_a_fact_until_a_write_outdates_it(app, shop, backtest):
    chat = {"conversation": "c", "run": "r"}
    app.call("get", {"id": "7"}, **chat)
    closed = pay(app, "7", **chat)
    app.call("get", {"id": "1"}, **chat)
    _, outdated, never_read = pay(app, "1", **chat), pay(app, "1", 2, **chat), pay(app, "2")
    report = backtest({"name": "pay", **IS_OPEN})
    assert changes(report) == [(closed, "allowed", "rule_failed")]
    assert [(one["id"], one["cause"]) for one in report["not_judged"]] == [
        (outdated, "no_fact"),
        (never_read, "no_fact"),
    ]
    assert report["verdicts"] == {"allowed": 3, "rule_failed": 1}


def test_a_masked_erased_or_resolved_value_is_not_judged(app, shop, backtest, endpoint):
    def causes(**policy):
        return [one["cause"] for one in backtest(tool | policy)["not_judged"]]

    tool = shop(redact=["$.arguments.card"])
    app.call("pay", {"id": "1", "card": "4111111111111111"})
    assert causes(key=["$.id"]) == []
    assert causes(key=["$.id"], caps=[{"per": ["$.card"], "max": 1}]) == ["masked"]
    assert causes(rules=[{"name": "visa", "require": "args.card.startsWith('4')", "message": "No."}]) == ["masked"]
    resolver = endpoint()
    assert app.send_json("PUT", "resolvers/order", {"handler": resolver.handler}).is_success
    assert causes(resources=ORDERS) == ["resolver"]
    assert not resolver.received
    call_command("eraseactor", "--app", app.name, "u-7", stdout=io.StringIO())
    assert causes() == ["erased"]


def test_observe_changes_no_verdict_and_is_listed_apart(app, shop, backtest, run):
    large, limit = pay(app, "1", 9), {"caps": [{"sum": "$.amount", "max": 5}]}
    report = backtest({"name": "pay", "observe": True, **limit})
    assert report["changed"] == []
    assert report["observed"] == [{"id": large, "tool": "pay", "was": "allowed", "would_block": "cap_exceeded"}]
    text = run([{"name": "pay", **limit}])
    assert "pay: allowed -> cap_exceeded ($.amount)" in text
    assert large in text
    assert text.endswith("Calls: 1 changed, 0 unchanged, 0 not judged.\n")


def test_a_replayed_log_is_judged_by_its_own_reads_and_amounts(app, shop, backtest, tmp_path):
    def visit(number, order):
        read = anthropic("get", {"id": order}, "")
        read[1]["content"][0]["content"] = json.dumps({"open": order < "5", "total": 6})
        paid = anthropic("pay", {"id": order}, "Paid.")
        paid[0]["content"][0]["id"] = paid[1]["content"][0]["tool_use_id"] = "second"
        return {
            "messages": [{"role": "user", "content": "Pay."}, *read, *paid],
            "user": "ana",
            "conversation": f"c{number}",
        }

    tool = shop(key=["$.id"], **IS_OPEN)
    (tmp_path / "log.jsonl").write_text("\n".join(json.dumps(visit(*one)) for one in enumerate("1712")))
    call_command("replay", "--app", app.name, str(tmp_path / "log.jsonl"), stdout=io.StringIO())
    report = backtest(tool)
    assert (report["changed"], report["verdicts"]) == ([], {"allowed": 6, "rule_failed": 1, "duplicate": 1})
    capped = backtest(tool | {"caps": [{"sum_of": "facts.order.total", "max": 10}]})
    assert [change[1:] for change in changes(capped)] == [("allowed", "cap_exceeded")]


def test_it_warns_of_what_loading_would_remove_or_refuse(app, shop, run, capsys):
    tool = shop(key=["$.id"], redact=["$.arguments.card"])
    pay(app, "1")
    run([tool])
    assert capsys.readouterr().err == ""
    run([{"name": "pay", "handler": tool["handler"], "parameters": SCHEMA | {"required": ["card"]}, "key": ["$.card"]}])
    warnings = capsys.readouterr().err
    assert "pay: loading this would remove `redact`, which its entry does not set." in warnings
    assert "loadtools would refuse this file" in warnings
    assert "cannot change while calls hold keys" in warnings
    run([tool | {"caps": [{"max": 9}]}])
    assert "this cap does not count the calls that were made without it" in capsys.readouterr().err
    assert app.get("tools/pay").json()["version"] == 2


def test_it_says_which_tools_of_the_file_were_not_tried(app, shop, run, capsys):
    pay(app, "1")
    run([{"name": "payy", "parameters": SCHEMA, "key": ["$.id"]}, {"name": "get", "effect": "read"}])
    warnings = capsys.readouterr().err
    assert "payy is new and has no recorded calls, so it was not tried. Did you mean pay?" in warnings
    assert "These have no recorded calls, so their changes were not tried: get." in warnings


def test_a_call_that_is_queued_for_its_rules_is_not_judged(app, shop, backtest):
    tool = shop(rules=[{"name": "ask", "require": "size(calls) > 9", "otherwise": "confirm", "message": "Sure?"}])
    held, queued = (pay(app, id, conversation="c", run=id, wait_s=0) for id in "12")
    assert [Call.objects.get(pk=one).status for one in (held, queued)] == ["held", "queued"]
    report = backtest(tool)
    assert (report["changed"], [(one["id"], one["cause"]) for one in report["not_judged"]]) == (
        [],
        [(queued, "queued")],
    )
    # A check that comes before the rules is made all the same.
    assert changes(backtest(tool | {"caps": [{"max": 1}]})) == [(queued, "allowed", "cap_exceeded")]


def test_a_bad_file_or_time_is_refused(shop, run):
    with pytest.raises(CommandError, match=r"(?s)tools\.json.*key\[0\]"):
        run([{"name": "pay", "key": ["$.nothing"]}])
    with pytest.raises(CommandError, match="--since takes"):
        run([{"name": "pay"}], "--since", "lately")


@pytest.mark.parametrize(
    "policy",
    [
        {"resources": ORDERS, "caps": [{"sum": "$.amount", "per": ["actor"], "max": 120}]},
        {"key": ["$.id"], "approval": {"when": {"properties": {"amount": {"minimum": 30}}}}, **IS_OPEN},
        {"key": ["$.id"], "resources": ORDERS, "observe": True, "refused_when": {"required": ["error"]}, **IS_OPEN},
        {"rules": [{"name": "few", "require": "size(calls) < 6 && size(said) < 5", "message": "Too many."}]},
    ],
)
def test_an_unchanged_policy_changes_nothing(app, shop, backtest, policy):
    tool, chance = shop(**policy), random.Random(1)
    app.own("u-7", "order", *"01256")
    app.own("u-8", "order", *"347")
    for step in range(40):
        amounts = [1, 1, 13, 22, 30, 50, "many"]
        proposed = [
            (
                chance.choice(["pay"] * 4 + ["get", "py"]),
                {"id": chance.choice("012345678"), "amount": chance.choice(amounts)},
            )
            for _ in range(chance.choice([1, 1, 2]))
        ]
        turn = {"actor": chance.choice(["u-7", "u-8"]), "conversation": f"c{step // 14}", "run": f"r{step // 4}"}
        for call in app.turn(*proposed, **turn, said=[f"message {step}"], wait_s=0)["calls"]:
            if app.audit(call)["status"] == "held":
                app.decide(call, chance.random() < 0.5)
        if step == 20:
            app.revoke("u-7", "order", "1")
            app.own("u-7", "order", "8")
    report = backtest(tool)
    assert (report["changed"], report["not_judged"]) == ([], [])
    assert len(report["verdicts"]) > 2
