"""Bodies are read strictly, and answers are what their serializers describe."""

import json

import pytest

from fcaudit.api.serializers import CallSummarySerializer, TurnStateSerializer
from tests.support.api import ok
from tests.support.tools import refund

pytestmark = pytest.mark.usefixtures("socket_server")

TURN = {"actor": "u-7", "dialect": "plain", "proposal": []}
RECORD = {"resource_type": "t", "resource_id": "1", "owner": "u"}


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("turns", TURN | {"wait_s": "5"}, "wait_s"),
        ("turns", TURN | {"wait_s": True}, "wait_s"),
        ("turns", TURN | {"sequential": 1}, "sequential"),
        ("turns", TURN | {"sequential": "false"}, "sequential"),
        ("turns", TURN | {"actor": 7.5}, "actor"),
        ("turns", TURN | {"run": "r" * 256}, "run"),
        ("turns", TURN | {"model": 4}, "model"),
        ("turns", TURN | {"mode": ["check"]}, "mode"),
        ("turns", TURN | {"mode": ""}, "mode"),
        ("turns", TURN | {"dialect": None}, "dialect"),
        ("turns", TURN | {"roles": ["lead", 1]}, "roles[1]"),
        ("turns", TURN | {"roles": {"lead": 1}}, "roles"),
        ("turns", TURN | {"allowed_tools": [0] * 10_001}, "allowed_tools"),
        ("turns", TURN | {"metadata": []}, "metadata"),
        ("ownership", {"records": [RECORD, RECORD | {"ownr": "u"}]}, "records[1].ownr"),
        ("ownership", {"records": [RECORD, "t"]}, "records[1]"),
        ("ownership", {"records": [None]}, "records[0]"),
        ("tool-sync", {"tools": [], "overwrite": "yes"}, "overwrite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_of_the_wrong_type_is_refused_by_name(app, route, body, field):
    response = app.post(route, json=body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["message"].split(": ")[0]) == (400, "invalid_request", field)


def test_an_id_keeps_its_spaces_and_an_integer_becomes_text(app):
    row = app.audit(app.call("missing", {}, actor=" u ", conversation=12, run=0, roles=["", " "]))
    assert (row["actor"], row["conversation"], row["run"], row["roles"]) == (" u ", "12", "0", ["", " "])
    assert [len(ok(app.get("calls", params={"actor": actor}))["results"]) for actor in (" u ", "u")] == [1, 0]


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"])
def test_json_is_read_and_written_whatever_the_headers_say(app, kind):
    response = app.post("turns", content=json.dumps(TURN), headers={"Content-Type": kind, "Accept": "text/html"})
    assert (ok(response)["next"], response.headers["Cache-Control"]) == ("final", "no-store")


def test_a_turns_answer_is_what_its_serializer_would_give(app, refunds):
    app.tool("by_the_app", handler={"type": "app"})
    ended = app.turn(refund(), refund(), refund(amount=90), refund(amount="5"), ("refnud", {}))
    for answer in (ended, app.turn(("by_the_app", {}))):
        assert TurnStateSerializer(answer).data == answer


@pytest.mark.parametrize(
    ("scopes", "prefer", "is_full"),
    [("turns,audit", "", True), ("turns,audit", "return=minimal", False), ("turns", "return=representation", False)],
)
def test_an_outcome_is_answered_in_full_only_to_an_auditor_who_wants_that(server, app, scopes, prefer, is_full):
    app.tool("by_the_app", handler={"type": "app"})
    key, call = server.new_key(app, "--scopes", scopes), app.call("by_the_app", {})
    outcome = {"status": "succeeded", "result": {"paid": 40}}
    answer = ok(key.post(f"calls/{call['id']}/outcome", json=outcome, headers={"Prefer": prefer}))
    row = app.audit(call)
    assert (row["status"], row["result"]) == ("succeeded", {"paid": 40})
    assert answer == (row if is_full else {name: row[name] for name in CallSummarySerializer().fields})
