"""The main job: each proposed call gets its verdict, its answer and its audit row."""

from tests.support.api import ok, verdicts
from tests.support.tools import REFUND, TICKET, parameters, refund

ECHO = {"type": "python", "name": "echo"}


def test_one_turn_of_four_refunds(app, refunds):
    no_reason = ("refund", {"ticket_id": "TKT-A", "amount": 30})
    turn = app.turn(refund(), no_reason, refund(amount=90), refund("TKT-B"))

    assert verdicts(turn) == ["succeeded", "missing_field", "out_of_range", "forbidden"]
    assert [call["fault"] for call in turn["calls"]] == [None, "model", "model", "policy"]
    assert turn["next"] == "continue"
    assert turn["calls"][2]["problems"] == [
        {"code": "out_of_range", "path": "$.amount", "expected": "at most 40", "received": 90}
    ]
    assert turn["append"][0] == {"id": "c0", "name": "refund", "output": {"refunded": 30}}
    assert [received.arguments for received in refunds.received] == [refund()[1]]
    assert verdicts(app.turn(refund("TKT-Z"), refund(amount=True))) == ["not_found", "wrong_type"]


def test_a_repeat_is_a_duplicate_and_a_stranger_sees_nothing_of_it(app, refunds):
    first = app.call(*refund(), conversation="one", run="1")
    repeat = app.call(*refund(), conversation="two", run="1")
    stranger = app.propose(refund(), actor="u-9")

    assert (repeat["status"], repeat["duplicate_of"], repeat["result"]) == ("duplicate", first["id"], {"refunded": 30})
    assert repeat["told"]["duplicate"] is True
    assert verdicts(ok(stranger)) == ["forbidden"]
    assert first["id"] not in stranger.text
    assert "refunded" not in stranger.text
    assert len(refunds.received) == 1


def test_an_unknown_tool_is_blocked_beside_one_that_runs(app):
    app.tool("get_ticket", parameters=parameters(ticket_id="string"), effect="read", handler=ECHO)
    turn = app.turn(("get_ticket", {"ticket_id": "T"}), ("drop_users", {}), ("get_tikcet", {"ticket_id": "T"}))

    assert verdicts(turn) == ["succeeded", "unknown_tool", "unknown_tool"]
    assert [call["suggestion"] for call in turn["calls"]] == [None, None, "get_ticket"]
    assert [(item["id"], "output" in item) for item in turn["append"]] == [("c0", True), ("c1", False), ("c2", False)]


def test_course_search(app):
    query, track = {"type": "string", "minLength": 1, "maxLength": 100}, {"enum": ["React", "Vue"]}
    app.tool(
        "search",
        parameters=parameters(["query"], query=query, track=track),
        normalize=[{"path": "$.query", "apply": ["trim"]}],
        effect="read",
        handler=ECHO,
    )
    tries = ["find React", {}, {"query": "课" * 200}, {"query": "a", "track": "ReactJS"}, {"query": "  "}]
    turn = app.turn(*[("search", arguments) for arguments in [*tries, {"query": f" {'课' * 100} "}]])

    assert verdicts(turn) == [
        "invalid_json",
        "missing_field",
        "out_of_range",
        "not_in_enum",
        "out_of_range",
        "succeeded",
    ]
    messages = [item["error"]["message"] for item in turn["append"][:4]]
    for message, words in zip(messages, [["JSON"], ["$.query"], ["$.query", "100"], ["$.track", "Vue"]], strict=True):
        assert all(word in message for word in words)


def test_normalize_comes_before_ownership(app):
    app.tool(
        "get_lesson",
        parameters=parameters(code="string"),
        normalize=[{"path": "$.code", "apply": ["trim", "upper"]}],
        resources=[{"path": "$.code", "type": "lesson"}],
        effect="read",
        handler=ECHO,
    )
    app.own("*", "lesson", "R08")
    turn = app.turn(("get_lesson", {"code": "r08"}), ("get_lesson", {"code": "Z99"}), actor=None)

    assert verdicts(turn) == ["succeeded", "not_found"]
    assert turn["calls"][0]["result"]["arguments"] == {"code": "R08"}


def test_roles_allowed_tools_and_enabled(app):
    app.tool("close", roles=["agent", "lead"], handler=ECHO)
    assert app.call("close", {})["reason"] == "tool_not_allowed"
    assert app.call("close", {}, roles=["lead"], allowed_tools=[])["reason"] == "tool_not_allowed"
    assert app.call("close", {}, roles=["lead"], allowed_tools=["close"])["status"] == "succeeded"
    assert app.call("tools.close", {})["suggestion"] is None
    assert app.call("tools.close", {}, roles=["lead"])["suggestion"] == "close"

    app.tool("close", enabled=False, handler=ECHO)
    assert app.call("close", {})["reason"] == "tool_disabled"
    assert app.delete("tools/close").status_code == 204
    assert app.call("close", {})["reason"] == "unknown_tool"


def test_check_mode_runs_nothing_and_claims_nothing(app, refunds):
    turn = app.turn(refund(), refund(amount=90), refund(), mode="check")
    assert verdicts(turn) == ["allowed", "out_of_range", "allowed"]
    assert [item["id"] for item in turn["append"]] == ["c1"]
    assert refunds.received == []

    assert app.call(*refund())["status"] == "succeeded"
    assert verdicts(app.turn(refund(), refund(amount=5), mode="check")) == ["duplicate", "key_conflict"]


def test_observe_runs_what_stages_4_to_7_would_stop(app, refunds):
    app.tool(
        "refund", **REFUND, handler=refunds.handler, observe=True, approval={"when": parameters(amount={"const": 7})}
    )
    app.own("u-7", "ticket", "TKT-C")
    calls = [refund(), refund(), refund(amount=90), refund("TKT-B"), refund("TKT-C", 7), ("refund", "{")]
    turn = app.turn(*calls)

    assert verdicts(turn) == ["succeeded"] * 5 + ["invalid_json"]
    expected = [None, "duplicate", "out_of_range", "forbidden", "approval_required", None]
    assert [call["would_block"] for call in turn["calls"]] == expected
    # What ran under observation holds its key once the tool is enforced.
    app.tool("refund", **REFUND, handler=refunds.handler)
    assert app.call(*refund())["status"] == "duplicate"


def test_the_audit_row(app, refunds):
    fields = {"conversation": "c", "run": 4, "model": "m-1", "metadata": {"trace": 1}}
    call = app.call("refund", '{"ticket_id": "TKT-A", "amount": 30.0, "reason": "late"}', **fields)
    app.tool("refund", parameters=parameters(ticket_id="string"), resources=TICKET, key=["$.ticket_id"])
    row = app.audit(call)

    assert (row["actor"], row["run"], row["model"], row["metadata"]) == ("u-7", "4", "m-1", {"trace": 1})
    assert "30.0" in row["raw_arguments"]
    assert row["arguments"] == refund()[1]
    assert [fixup["path"] for fixup in row["fixups"]] == ["$.amount"]
    assert row["tool_version"] == 1
    assert row["told"] == {"output": {"refunded": 30}}
    assert [event["kind"] for event in row["events"]] == ["proposed", "started", "succeeded"]
    assert row["created_at"] <= row["started_at"] <= row["ended_at"]
