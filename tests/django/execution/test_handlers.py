"""What each kind of answer from an HTTP or Python handler means."""

import time
from unittest import mock

import psutil
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from fcaudit.client import BadSignature, signatures, verify_signature
from tests.support.api import ok, verdicts
from tests.support.services import free_port, until
from tests.support.tools import parameters, refund

MISBEHAVE = {
    "parameters": parameters(["how"], how="string", pid_file="string"),
    "handler": {"type": "python", "name": "misbehave"},
}


def test_each_http_status(app, endpoint):
    elsewhere = endpoint()
    tool = endpoint(lambda got: (got.arguments["code"], {"message": "Closed."}, {"Location": elsewhere.url}))
    meanings = (
        {201: "succeeded"} | dict.fromkeys([400, 404, 422], "refused") | dict.fromkeys([401, 403, 405, 429], "failed")
    )
    meanings |= dict.fromkeys([302, 307, 409, 500, 503], "unknown")
    for effect in ("write", "read"):
        app.tool("act", parameters=parameters(code="integer"), effect=effect, handler=tool.handler)
        turn = app.turn(*[("act", {"code": code}) for code in meanings])
        expected = [status.replace("unknown", "failed") if effect == "read" else status for status in meanings.values()]
        assert [call["status"] for call in turn["calls"]] == expected
        assert turn["append"][1]["error"]["message"] == "Closed."
        assert turn["append"][-1]["error"]["retryable"] is (effect == "read")
    assert elsewhere.received == []


@pytest.mark.parametrize(
    ("body", "result"),
    [
        (b"plain words", "plain words"),
        (b"", None),
        (b"\x89PNG\xff\x00", "[result omitted: binary data]"),
        (b'"%s"' % (b"x" * 2**21), "[result omitted: over 1 MiB]"),
    ],
    ids=["text", "empty", "binary", "large"],
)
def test_an_odd_result_is_still_a_success(app, endpoint, body, result):
    app.tool("act", handler=endpoint(lambda _: (200, body)).handler)
    call = app.call("act", {})
    assert (call["status"], call["result"]) == ("succeeded", result)


def test_a_request_is_signed_with_the_current_secret(app, server, endpoint):
    tool = endpoint()
    shown = app.tool("act", handler=tool.handler | {"headers": {"X-Token": "a-private-value"}})
    call = app.call("act", {})
    new_secret = server.quickly("rotatesecret", "--app", app.name, "--overlap", "0").strip()
    app.call("act", {})

    first, second = tool.received
    body = {"call_id": call["id"], "tool": "act", "arguments": {}, "actor": "u-7"}
    signed = Webhook(app.secret).verify(first.raw, first.headers)
    assert 0 < signed.pop("not_after") - int(first.headers["webhook-timestamp"]) <= shown["timeout_s"] + 1
    assert signed == body | {"conversation": app.audit(call)["conversation"], "context": None}
    assert (first.headers["idempotency-key"], first.headers["x-token"]) == (call["id"], "a-private-value")
    Webhook(new_secret).verify(second.raw, second.headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(app.secret).verify(second.raw, second.headers)
    stored = server.sql("SELECT * FROM fcaudit_toolversion") + server.sql(
        "SELECT data FROM fcaudit_event WHERE kind = 'tool_saved'"
    )
    assert "a-private-value" not in f"{shown}{app.get('tools').text}{stored}"


def test_a_request_that_was_held_up_until_the_call_was_settled_is_refused(app, endpoint, latch):
    tool = endpoint(lambda _: latch.wait() and (401, {}))
    app.tool("act", timeout_s=0.2, handler=tool.handler)
    ok(app.settle(app.call("act", {}), "failed"))
    [held_up] = tool.received
    sent_at = int(held_up.headers["webhook-timestamp"])

    # Only the handler's clock moves on.
    def verify_at(now, **options):
        with mock.patch.object(signatures, "time", mock.Mock(time=lambda: now)):
            return verify_signature(app.secret, held_up.raw, held_up.headers, **options)

    with pytest.raises(BadSignature, match="not_after"):
        verify_at(sent_at + 4)
    assert verify_at(sent_at + 4, clock_allowance_s=3)["tool"] == "act"
    assert verify_at(held_up.body["not_after"] + 1)["tool"] == "act"


def test_nothing_sent_is_failed_and_a_hang_up_is_unknown(app, endpoint):
    tool = endpoint(lambda _: None)
    app.tool("closed", handler={"type": "http", "url": f"http://127.0.0.1:{free_port()}/"})
    app.tool("hangs_up", handler=tool.handler)
    # The same server, under a name that is not on the list.
    unlisted = app.tool("unlisted", handler={"type": "http", "url": tool.url.replace("127.0.0.1", "localhost")})
    turn = app.turn(("closed", {}), ("unlisted", {}), ("hangs_up", {}))

    assert [call["status"] for call in turn["calls"]] == ["failed", "failed", "unknown"]
    assert len(tool.received) == 1
    assert "FCAUDIT_ALLOWED_TOOL_HOSTS" in unlisted["warnings"][0]
    assert "FCAUDIT_ALLOWED_TOOL_HOSTS" in turn["calls"][1]["message"]
    assert "FCAUDIT" not in str(turn["append"])


def test_a_reply_that_hangs_or_drips_ends_while_its_neighbour_succeeds(app, endpoint, latch):
    def drip(received):
        received.connection.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
        while not latch.is_set():
            received.connection.wfile.write(b" ")
            time.sleep(0.05)

    for name, reply in {"hang": lambda _: latch.wait(), "drip": drip, "quick": lambda _: 1}.items():
        app.tool(name, effect="read", timeout_s=1, handler=endpoint(reply).handler)
    assert verdicts(app.turn(("hang", {}), ("drip", {}), ("quick", {}))) == ["timeout", "timeout", "succeeded"]


@pytest.mark.parametrize(("reply", "settled"), [(200, "succeeded"), (422, "refused")])
def test_an_answer_after_the_timeout_settles_the_write(app, endpoint, latch, reply, settled):
    app.tool("act", timeout_s=0.2, handler=endpoint(lambda _: latch.wait() and (reply, {})).handler)
    call = app.call("act", {})
    assert (call["status"], call["reason"]) == ("unknown", "timeout")
    latch.set()
    row = app.wait_until(call, settled)
    assert (row["events"][-1]["kind"], row["told"]["error"]["code"], row["flagged"]) == (
        "late_result",
        "timeout",
        False,
    )


@pytest.mark.parametrize("how", ["sleep", "spin"])
def test_a_stuck_python_handler_is_killed(app, tmp_path, how):
    app.tool("act", **MISBEHAVE, timeout_s=0.5)
    call = app.call("act", {"how": how, "pid_file": str(tmp_path / "pid")})
    assert (call["status"], call["reason"], call["told"]["error"]["retryable"]) == ("unknown", "timeout", False)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_what_a_python_handler_can_do(app):
    app.tool("act", **MISBEHAVE)
    app.tool("echo", parameters=parameters(call="string"), handler={"type": "python", "name": "echo"})
    app.tool("later", handler={"type": "python", "name": "echo_later"})
    app.tool("never_imported", handler={"type": "python", "name": "os.getcwd"})
    acts = [("act", {"how": how}) for how in ("refuse", "raise", "exit", "bytes", "huge", "rich")]
    turn = app.turn(*acts, ("echo", {"call": "mine"}), ("later", {}), ("never_imported", {}))
    refusal, error, _, binary, huge, rich, echo, later, missing = turn["calls"]

    assert verdicts(turn)[:3] == ["business_refusal", "tool_error", "worker_lost"]
    assert (refusal["fault"], turn["append"][0]["error"]["message"]) == ("business", "The balance is too low.")
    assert (error["status"], missing["status"]) == ("unknown", "failed")
    assert "a detail for operators" in error["message"]
    assert "a detail for operators" not in str(turn["append"])
    assert [binary["result"], huge["result"]] == ["[result omitted: binary data]", "[result omitted: over 1 MiB]"]
    assert (rich["result"], later["result"]) == ({"on": "2026-01-02", "sum": "1.10"}, {})
    assert echo["result"] == {
        "call": {"id": echo["id"], "actor": "u-7", "app": app.name},
        "arguments": {"call": "mine"},
    }


def test_refused_when_frees_the_key(app, refunds):
    replies = iter(["Error: the ticket is closed", "Done"])
    refunds.reply = lambda _: next(replies)
    ok(
        app.put(
            "tools/refund", json=ok(app.get("tools/refund")) | {"refused_when": {"type": "string", "pattern": "^Error"}}
        )
    )
    refused = app.call(*refund())
    assert (refused["status"], refused["told"]["error"]["message"]) == ("refused", "Error: the ticket is closed")
    assert app.call(*refund())["status"] == "succeeded"


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        ([500, 200], "succeeded"),
        ([429, 429], "failed"),
        ([422], "refused"),
        ([500, 429], "unknown"),
        ([500, 422], "unknown"),
    ],
)
@pytest.mark.usefixtures("socket_server")
def test_retries_never_forget_a_doubt(app, endpoint, replies, status):
    codes = iter(replies)
    tool = endpoint(lambda _: (next(codes), {}))
    app.tool("act", retries=1, idempotent=True, handler=tool.handler)
    call = app.call("act", {})
    assert call["status"] == status
    assert [received.headers["idempotency-key"] for received in tool.received] == [call["id"]] * len(replies)


def test_a_turn_finishes_though_nobody_waits_for_it(app, refunds):
    call = app.call(*refund(), wait_s=0)
    until(lambda: refunds.received)
    assert app.wait_until(call, "succeeded")["result"] == {"refunded": 30}


def test_settling(app, refunds):
    refunds.reply = lambda _: (500, {})
    call = app.call(*refund())
    answers = [("succeeded", 1), ("succeeded", 1), ("succeeded", 2), ("failed", None)]
    assert [app.settle(call, status, result=result).status_code for status, result in answers] == [200, 200, 409, 409]
    row = app.audit(call)
    assert (row["status"], row["reason"], row["result"], row["told"]["error"]["code"]) == (
        "succeeded",
        None,
        1,
        "tool_error",
    )
    assert row["settled_by"] == row["events"][-1]["by"]
    assert app.settle(app.call(*refund(amount=90)), "succeeded").status_code == 409
