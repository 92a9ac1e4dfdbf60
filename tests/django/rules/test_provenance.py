"""`typed` and `returned_by` in a conversation. tests/unit/policy/test_functions.py has what counts as a whole value."""

import pytest

from tests.support.api import ok, verdicts
from tests.support.shop import rule

CHAT = {"conversation": "c", "run": "1"}
IBAN = "NL91ABNA0417164300"
PAY = "pay", {"iban": IBAN}
SAFE = 'typed(args.iban) || returned_by(args.iban, "payees")'
PARAMETERS = {"type": "object", "properties": {"iban": {"type": "string"}}}


@pytest.fixture
def bank(app, endpoint):
    app.tool("payees", effect="read")
    app.tool("pay", parameters=PARAMETERS, repeatable=True, handler=endpoint().handler, rules=[rule("safe", SAFE)])
    return app


def test_an_earlier_message_counts_only_in_its_own_conversation(bank):
    bank.turn(said="My account is nl91 abna 0417 1643 00.", **CHAT)
    assert verdicts(bank.turn(PAY, conversation="c", run="2", said="Pay it.")) == ["succeeded"]
    assert verdicts(bank.turn(PAY, conversation="other", run="3", said="Pay it.")) == ["rule_failed"]


@pytest.mark.parametrize(("status", "verdict"), [("succeeded", "succeeded"), ("refused", "rule_failed")])
def test_a_payment_waits_for_the_read_of_an_earlier_turn(bank, status, verdict):
    read = bank.call("payees", {}, **CHAT)
    waiting = bank.propose(PAY, wait_s=0, **CHAT).json()
    ok(bank.settle(read, status, result=[{"iban": IBAN}]))
    assert verdicts(bank.finish(waiting["id"])) == [verdict]


@pytest.mark.parametrize("same_turn", [True, False])
def test_a_result_that_a_bound_key_reports_does_not_count(bank, server, same_turn):
    bound = server.new_key(bank, "--actor", "u-7")
    turn = bound.propose(("payees", {}), *[PAY] * same_turn, wait_s=0, **CHAT).json()
    ok(bound.settle(turn["calls"][0], "succeeded", result=[IBAN]))
    assert verdicts(bound.finish(turn["id"]) if same_turn else bound.turn(PAY, **CHAT))[-1] == "rule_failed"


def test_a_redacted_result_is_an_error_unless_the_user_typed_the_value(bank, endpoint):
    bank.tool("payees", effect="read", redact=["$.result.iban"], handler=endpoint(lambda _: {"iban": IBAN}).handler)
    bank.call("payees", {}, **CHAT)
    assert verdicts(bank.turn(PAY, **CHAT)) == ["rule_error"]
    assert verdicts(bank.turn(PAY, said=IBAN, **CHAT)) == ["succeeded"]


@pytest.mark.parametrize(
    ("require", "advice"),
    [
        (SAFE.replace("payees", "payes"), "there is no tool 'payes'. Did you mean payees?"),
        ("typed(args.?ibn.orValue(''))", "does not declare 'ibn'"),
        ("cel.bind(given, args, typed(given.ibn))", "does not declare 'ibn'"),
    ],
)
def test_a_misspelt_name_is_refused_on_save(bank, require, advice):
    response = bank.put("tools/pay", json={"parameters": PARAMETERS, "rules": [rule("safe", require)]})
    assert response.is_client_error
    assert advice in response.text
