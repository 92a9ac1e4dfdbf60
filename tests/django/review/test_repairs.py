"""A block is repaired only by a call about the same thing."""

import re

import pytest

from tests.support.admin import visitor
from tests.support.shop import rule
from tests.support.tools import REFUND, parameters, refund

TOO_MUCH = refund(amount=90)
BY_KEY = {"resources": []}
AMOUNT_IN_KEY = {"key": ["$.ticket_id", "$.amount"]}
MANY = {
    "parameters": parameters(ids={"type": "array", "maxItems": 1}),
    "resources": [{"path": "$.ids[*]", "type": "ticket"}],
    "key": [],
}
UPPER = {"normalize": [{"path": "$.ticket_id", "apply": ["upper"]}]}
SMALL = {"rules": [rule("small", "args.amount < 20")]}

CASES = {
    "the same resource": ({}, [TOO_MUCH, refund()], "1 of 1"),
    "another resource": ({}, [TOO_MUCH, refund("TKT-C")], "0 of 0"),
    "another, and then the same": ({}, [TOO_MUCH, refund("TKT-C"), refund()], "1 of 1"),
    "another key": (BY_KEY, [TOO_MUCH, refund("TKT-C")], "0 of 0"),
    "the resource was at fault": ({}, [refund("TKT-typo"), refund()], "1 of 1"),
    "the resource had the wrong type": ({}, [refund(["TKT-A"]), refund()], "1 of 1"),
    "a part of the key was at fault": (AMOUNT_IN_KEY, [TOO_MUCH, refund()], "1 of 1"),
    "and the other part differs": (AMOUNT_IN_KEY | BY_KEY, [TOO_MUCH, refund("TKT-C")], "0 of 0"),
    "a rule, with the amount in the key": (AMOUNT_IN_KEY | SMALL, [refund(), refund(amount=5)], "1 of 1"),
    "a rule, and another resource": (SMALL, [refund(), refund("TKT-C", 5)], "0 of 0"),
    "fewer of a list": (MANY, [("refund", {"ids": ["TKT-A", "TKT-B"]}), ("refund", {"ids": ["TKT-A"]})], "1 of 1"),
    "others of a list": (MANY, [("refund", {"ids": ["TKT-A", "TKT-B"]}), ("refund", {"ids": ["TKT-C"]})], "0 of 0"),
    "the block cannot be read": ({}, [("refund", "{"), refund("TKT-C")], "1 of 1"),
    "the next try cannot be read": ({}, [TOO_MUCH, ("refund", "{")], "0 of 1"),
    "a wrong name": (UPPER, [("refnud", refund("tkt-a")[1]), refund()], "1 of 1"),
    "a wrong name, and another resource": ({}, [("refnud", refund()[1]), refund("TKT-C")], "0 of 0"),
}


@pytest.mark.parametrize(("policy", "calls", "expected"), CASES.values(), ids=CASES)
def test_the_next_try_has_the_same_subject(embedded_server, policy, calls, expected):
    with embedded_server.new_app() as app, visitor(embedded_server, "viewer", app) as user:
        app.tool("refund", **REFUND | policy)
        app.own("u-7", "ticket", "TKT-A", "TKT-C")
        verdicts = [app.call(*call, run="1", mode="check")["status"] for call in calls]
        assert verdicts[0] == "blocked"
        assert re.search(r"(\d+ of \d+) next tries passed", user.read(""))[1] == expected
