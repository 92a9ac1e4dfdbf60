import pytest

from tests.support.api import verdicts
from tests.support.services import until
from tests.support.tools import parameters

SCHEMA = parameters(["id"], id="integer", amount="number", account="string", parts={"items": {"type": "number"}})


@pytest.fixture
def capped(app, endpoint):
    def register(*caps, **fields):
        tool = endpoint()
        app.tool("pay", parameters=SCHEMA, key=["$.id"], caps=list(caps), handler=tool.handler, **fields)
        return tool

    return register


def pay(id, **arguments):
    return "pay", {"id": id, **arguments}


def test_sums_are_decimal_and_counted_for_each_group(app, capped):
    capped({"sum": "$.amount", "per": ["$.account"], "max": 0.3})
    calls = [pay(n, amount=0.1, account="A") for n in range(3)]
    turn = app.turn(*calls, pay(3, amount=1e-30, account="A"), pay(4, amount=0.3, account="B"))
    assert verdicts(turn) == ["succeeded"] * 3 + ["cap_exceeded", "succeeded"]


@pytest.mark.parametrize("arguments", [{"account": "A"}, {"amount": -1, "account": "A"}, {"amount": 1}])
def test_what_cannot_be_counted_is_blocked(app, capped, arguments):
    capped({"sum": "$.amount", "per": ["$.account"], "max": 100})
    assert app.call(*pay(1, **arguments))["reason"] == "cap_exceeded"


def test_several_matches_are_added(app, capped):
    capped({"sum": "$.parts[*]", "max": 10})
    turn = app.turn(pay(1, parts=[6, 5]), pay(2, parts=[20, -15]), pay(3, parts=[6, 4]))
    assert verdicts(turn) == ["cap_exceeded", "cap_exceeded", "succeeded"]


def test_a_count_for_each_actor_within_a_window(app, capped):
    capped({"per": ["actor"], "max": 1, "window_s": 1})
    assert verdicts(app.turn(pay(1), pay(2))) == ["succeeded", "cap_exceeded"]
    assert app.call(*pay(3), actor="u-8")["status"] == "succeeded"
    # The blocked call claimed no key either.
    until(lambda: app.call(*pay(2))["status"] == "succeeded")


def test_a_cap_is_given_back_only_when_nothing_happened(app, capped):
    tool = capped({"max": 1})
    assert app.call(*pay(0), mode="check")["status"] == "allowed"
    tool.reply = lambda received: ({1: 422, 2: 403, 3: 500}.get(received.arguments["id"], 200), {})
    *_, in_doubt = calls = [app.call(*pay(id)) for id in (1, 2, 3)]
    assert [call["status"] for call in calls] == ["refused", "failed", "unknown"]
    assert app.call(*pay(4))["reason"] == app.call(*pay(4), mode="check")["reason"] == "cap_exceeded"

    app.settle(in_doubt, "failed")
    assert verdicts(app.turn(pay(4), pay(4))) == ["succeeded", "duplicate"]


def test_editing_a_cap_keeps_what_was_spent(app, capped):
    capped({"sum": "$.amount", "max": 10})
    app.call(*pay(1, amount=10))
    capped({"sum": "$.amount", "max": 15, "window_s": 600}, {"sum": "$.amount", "max": 100})
    assert verdicts(app.turn(pay(2, amount=6), pay(3, amount=5))) == ["cap_exceeded", "succeeded"]
