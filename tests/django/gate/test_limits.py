"""Rounds, repairs, and what `next` says."""

import pytest

from tests.support.api import ok, verdicts
from tests.support.proposals import proposal
from tests.support.tools import parameters

ECHO = {"type": "python", "name": "echo"}
RUN = {"conversation": "c", "run": "r"}
GOOD, BAD, UNKNOWN = ("find", {"n": 1}), ("find", {}), ("nothing_like_it", {})
OTHER, HAND_OVER = ("other", {}), ("hand_over", {})


def with_tools(app):
    app.tool("find", parameters=parameters(n="integer"), effect="read", handler=ECHO)
    app.tool("other", effect="read", handler=ECHO)
    app.tool("hand_over", fallback=True, handler=ECHO)
    return app


@pytest.mark.parametrize(
    ("turns", "last"),
    [
        ([[BAD], [BAD]], "stop"),
        ([[BAD], [OTHER], [BAD]], "stop"),
        ([[BAD], [GOOD], [BAD]], "continue"),
        ([[BAD, BAD, BAD]], "continue"),
        ([[BAD], [BAD, GOOD], [BAD]], "continue"),
        ([[BAD], [UNKNOWN]], "continue"),
        ([[UNKNOWN], [("another_invention", {})]], "stop"),
        ([[UNKNOWN], [], [UNKNOWN]], "stop"),
        ([[UNKNOWN], [OTHER], [UNKNOWN]], "continue"),
        ([[("hand_over", "{")], [("hand_over", "{")]], "continue"),
    ],
)
def test_repairs(app, turns, last):
    with_tools(app)
    *earlier, final = [app.turn(*calls, **RUN)["next"] for calls in turns]
    assert "stop" not in earlier
    assert final == last


def test_the_last_repair_keeps_its_reason_and_stops_the_run(app):
    with_tools(app)
    assert app.call(*BAD, **RUN)["told"]["error"]["retryable"] is True
    spent = app.turn(BAD, OTHER, **RUN)
    assert verdicts(spent) == ["missing_field", "succeeded"]
    assert spent["append"][0]["error"]["retryable"] is False

    assert verdicts(app.turn(GOOD, HAND_OVER, **RUN)) == ["repair_limit", "succeeded"]
    assert app.turn(**RUN)["next"] == "final"
    for elsewhere in ({"run": "next"}, {"conversation": "another"}, {"mode": "check"}):
        assert app.turn(GOOD, **RUN | elsewhere)["next"] == "continue"


def test_rounds_count_turns_with_calls_and_broken_turns(server):
    app = with_tools(server.new_app("--max-rounds", 2))
    cut_off = proposal("openai-chat", [])
    cut_off["choices"][0]["finish_reason"] = "length"
    broken = {"actor": "u-7", "dialect": "openai-chat", "proposal": cut_off, **RUN}

    assert app.turn(**RUN)["next"] == "final"
    assert ok(app.post("turns", json=broken))["next"] == "regenerate"
    assert app.turn(GOOD, **RUN)["next"] == "continue"
    over = app.turn(GOOD, **RUN)
    assert (verdicts(over), over["next"]) == (["round_limit"], "stop")
    assert ok(app.post("turns", json=broken))["next"] == "stop"


def test_concurrent_turns_cannot_pass_the_round_limit(server, at_once):
    app = with_tools(server.new_app("--max-rounds", 5))
    turns = at_once(20, lambda _: app.turn(GOOD, **RUN))
    assert sorted(verdicts(turn)[0] for turn in turns) == ["round_limit"] * 15 + ["succeeded"] * 5


def test_a_cut_off_response_runs_nothing(app):
    with_tools(app)
    response = proposal("openai-chat", [GOOD, HAND_OVER])
    response["choices"][0]["finish_reason"] = "length"
    turn = ok(app.post("turns", json={"actor": "u-7", "dialect": "openai-chat", "proposal": response}))
    assert (verdicts(turn), turn["next"]) == (["truncated", "truncated"], "continue")
