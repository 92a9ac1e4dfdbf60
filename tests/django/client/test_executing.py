"""`execute`: running local functions, and what is reported of them."""

import asyncio
import contextvars
import threading
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import httpx
import httpx2
import pytest
from openai.types.chat import ChatCompletion
from standardwebhooks import Webhook

from fcaudit.client import AsyncGate, BadSignature, CallContext, Gate, GateError, Refusal, verify_signature
from tests.support.api import ok
from tests.support.proposals import answers, proposal
from tests.support.services import until


def calls(*names, **arguments):
    return [{"name": name, "arguments": arguments} for name in names]


def endings(turn):
    return [(call.status, call.reason) for call in turn.calls]


def test_each_dialect_is_recognised(gate):
    gate.tool(lambda text: text, name="echo", effect="read")
    gate.sync()
    for dialect in ("openai-responses", "anthropic", "gemini", "gemini-interactions", "bedrock", "ollama", "mcp"):
        turn = gate.execute(proposal(dialect, [("echo", {"text": "é"})]), actor=None)
        assert answers(dialect, turn.append) == [{"output": "é"}]

    response = ChatCompletion.model_validate(proposal("openai-chat", [("echo", {"text": 1})]))
    response.choices[0].finish_reason = "length"
    assert gate.execute(response, actor=None).calls[0].reason == "truncated"
    assert gate.execute(response.choices[0].message, actor=None).calls[0].result == 1
    with pytest.raises(GateError, match="stream"):
        gate.execute(iter([]), actor=None)


def test_what_a_function_does_decides_its_outcome(either_gate, shop):
    def refuses():
        raise Refusal("The balance is too low.")

    async def breaks():
        raise KeyError("a detail")

    for name in ("missing", "misfit"):
        shop.tool(name)
    either_gate.adopt([], {"misfit": lambda needed: None})
    either_gate.tool(refuses)
    either_gate.tool(breaks)
    either_gate.tool(breaks, name="broken_read", effect="read")
    either_gate.sync()
    turn = either_gate.execute(calls("refuses", "breaks", "broken_read", "missing", "misfit"), actor="u-7")

    assert [call.status for call in turn.calls] == ["refused", "unknown", "failed", "failed", "failed"]
    assert turn.append[0]["error"]["message"] == "The balance is too low."
    assert "a detail" in turn.calls[1].message
    assert "a detail" not in str(turn.append)


def test_no_result_turns_a_success_into_a_failure(gate):
    circle = []
    circle.append(circle)
    results = [
        ({"on": date(2026, 1, 2), "sum": Decimal("1.10")}, {"on": "2026-01-02", "sum": "1.10"}),
        ('{"id": 7}', {"id": 7}),
        ("007", "007"),
        ("x" * 3 * 2**20, "[result omitted: over 1 MiB]"),
        (b"\xff", "[result omitted: binary data]"),
        (circle, "[[...]]"),
        ([float("nan")], ["NaN"]),
    ]
    gate.tool(lambda index: results[index][0], name="give")
    gate.sync()
    turn = gate.execute([{"name": "give", "arguments": {"index": n}} for n in range(len(results))], actor=None)
    assert [(call.status, call.result) for call in turn.calls] == [("succeeded", shown) for _, shown in results]


def test_reads_run_side_by_side_and_a_write_after_them(either_gate):
    together, order = threading.Barrier(12, timeout=20), []
    either_gate.tool(lambda: (together.wait(), order.append("read")), name="read", effect="read")
    either_gate.tool(lambda: order.append("write"), name="write")
    either_gate.sync()
    either_gate.execute(calls(*["read"] * 12, "write"), actor=None)
    assert order == ["read"] * 12 + ["write"]


def test_a_function_knows_its_call_and_the_callers_context(gate):
    request = contextvars.ContextVar("request")

    @gate.tool
    def who(call: CallContext):
        return [call.id, call.actor, request.get()]

    gate.sync()
    request.set("r-1")
    [call] = gate.execute(calls("who"), actor="u-7").calls
    assert call.result == [call.id, "u-7", "r-1"]
    assert gate.execute(calls("who", call={"actor": "u-8"}), actor="u-7").calls[0].reason == "unexpected_field"


def test_without_threads_a_call_whose_time_ran_out_is_not_started(shop, trail):
    threads = []

    def slow():
        threads.append(threading.current_thread())
        until(lambda: trail()[1]["status"] == "failed", 30, "the second call's timeout")

    with Gate(shop.url, shop.key, threads=False) as gate:
        gate.tool(slow, effect="read")
        gate.tool(slow, name="hurried", effect="read", timeout_s=0.1)
        gate.sync()
        turn = gate.execute(calls("slow", "hurried"), actor=None)
    assert (endings(turn), threads) == ([("succeeded", None), ("failed", "timeout")], [threading.current_thread()])


def test_an_overrun_write_is_unknown_until_it_ends(either_gate, shop):
    release = threading.Event()
    either_gate.tool(lambda: release.wait(60), name="pay", timeout_s=0.1)
    either_gate.sync()
    turn = either_gate.execute(calls("pay"), actor=None)
    release.set()
    assert endings(turn) == [("unknown", "timeout")]
    assert shop.wait_until(vars(turn.calls[0]), "succeeded")["result"] is True


def test_a_cancelled_write_is_unknown_and_the_next_is_not_started(shop, trail):
    async def main():
        started = asyncio.Event()
        async with AsyncGate(shop.url, shop.key) as gate:

            @gate.tool
            async def pay(amount: int):
                started.set()
                await asyncio.sleep(600)

            await gate.sync()
            task = asyncio.create_task(gate.execute(calls("pay", amount=1) + calls("pay", amount=2), actor=None))
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())
    assert [(call["status"], call["attempts"]) for call in trail()] == [("unknown", 1), ("queued", 0)]


def test_a_held_call_runs_once_approved(either_gate, shop):
    either_gate.tool(lambda: "paid", name="pay", approval={})
    either_gate.sync()
    turn = either_gate.execute(calls("pay"), actor=None, timeout=0.1)
    assert (turn.next, endings(turn)) == ("wait", [("held", None)])
    with pytest.raises(GateError, match="Resume"):
        _ = turn.append

    threading.Timer(0.2, shop.decide, [vars(turn.calls[0]), True]).start()
    assert either_gate.resume(turn).append[0]["output"] == "paid"


def test_a_client_of_another_http_library_is_refused(shop):
    """Its errors would not be recognised, so no request would be retried."""
    with httpx.Client() as http, pytest.raises(TypeError, match=r"httpx2\.Client"):
        Gate(shop.url, shop.key, http=http)


class Lossy(httpx2.HTTPTransport):
    """Delivers every request, but drops the first answer on each of the given paths."""

    def __init__(self, *endings):
        super().__init__()
        self.to_lose = set(endings)

    def handle_request(self, request):
        response = super().handle_request(request)
        if (ending := request.url.path.rpartition("/")[2]) in self.to_lose:
            self.to_lose.remove(ending)
            response.close()
            raise httpx2.ReadError("The answer was lost.")
        return response


@pytest.mark.parametrize(("lost", "runs", "status"), [("turns", 0, "unknown"), ("outcome", 1, "succeeded")])
def test_a_lost_answer_never_adds_a_run(shop, trail, lost, runs, status):
    paid, network = [], Lossy(lost)
    with httpx2.Client(transport=network) as http, Gate(shop.url, shop.key, http=http) as gate:
        gate.tool(lambda: paid.append(1), name="pay", timeout_s=10 if runs else 0.5)
        gate.sync()
        gate.execute(calls("pay"), actor=None)
    assert (len(paid), [call["status"] for call in trail()], network.to_lose) == (runs, [status], set())


def test_only_failures_that_may_pass_are_retried(shop, endpoint):
    replies = iter([(503, b"down"), (429, b"slow down", {"Retry-After": "0"}), (400, b"no"), (200, b"<html>")])
    proxy = endpoint(lambda _: next(replies, (502, b"")))

    def to_the_proxy(request):
        request.url = httpx2.URL(proxy.url)

    with httpx2.Client(event_hooks={"request": [to_the_proxy]}) as http:
        for status, retry_s in ((400, 30), (200, 30), (502, 0)):
            with pytest.raises(GateError) as caught:
                Gate(shop.url, "key", http=http, retry_s=retry_s).execute([], actor=None)
            assert caught.value.status == status
    keys = [received.headers["idempotency-key"] for received in proxy.received]
    assert [keys.count(key) for key in keys] == [3, 3, 3, 1, 1]
    assert keys[-1] in caught.value.__notes__[0]


def test_mistakes_in_set_up_are_named(shop, gate, monkeypatch):
    monkeypatch.delenv("FCAUDIT_KEY", raising=False)
    with pytest.raises(ValueError, match="FCAUDIT_KEY"):
        Gate(shop.url)
    with Gate(shop.url, "wrong") as stranger, pytest.raises(GateError, match="valid key"):
        stranger.execute([], actor=None)
    with pytest.raises(GateError, match="allowed_tool"):
        gate.execute([], actor=None, allowed_tool=[])


def test_a_handler_can_verify_the_signature(shop, endpoint):
    tool = endpoint()
    shop.tool("ping", handler=tool.handler)
    call, other = ok(shop.propose(("ping", {})))["calls"][0], "whsec_b3RoZXI="
    [received] = tool.received
    assert verify_signature([other, shop.secret], received.raw, received.headers)["call_id"] == call["id"]

    then = datetime.fromtimestamp(int(time.time()), UTC) - timedelta(minutes=6)
    signed_then = Webhook(shop.secret).sign(call["id"], then, received.raw.decode())
    stale = received.headers | {"webhook-timestamp": str(int(then.timestamp())), "webhook-signature": signed_then}
    for secret, body, headers in [
        (other, received.raw, received.headers),
        (shop.secret, received.raw + b" ", received.headers),
        (shop.secret, received.raw, stale),
        (shop.secret, received.raw, received.headers | {"webhook-timestamp": "1e999"}),
        (shop.secret, b"\xff", {}),
    ]:
        with pytest.raises(BadSignature):
            verify_signature(secret, body, headers)
