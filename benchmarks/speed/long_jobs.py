"""The time that the proxy adds to a long stream and to a long history, as a multiple of a plain executed call."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httptools
import httpx

from benchmarks.speed import profiles
from benchmarks.speed.measuring import checked, verdict
from benchmarks.speed.targets import Gate, Tool, Turns, spawn
from benchmarks.speed.wordy_model import ANSWERS, WORD, answer_with
from tests.support import release as releases
from tests.support import services
from tests.support.api import ok
from tests.support.tools import parameters

CHUNKS = 2000
# Each has a question, a call, its result and an answer, and comes to 4 kB.
EXCHANGES = 100
_TEXT = 'The parcel left on Monday, and it is "on its way".\n' * 22
_REQUESTS_A_ROUND = 5
# The app runs it.
_TOOL = "track"
_SCHEMA = parameters(ticket_id="string")


def _exchange(protocol: str, number: int) -> list[dict]:
    words, call_id, arguments = f"{number}. {_TEXT}", f"call_Xy7Qp2Lm{number:04}", {"ticket_id": f"TKT-{number}"}
    question, answer = {"role": "user", "content": words}, {"role": "assistant", "content": words}
    function = {"name": _TOOL, "arguments": json.dumps(arguments)}
    match protocol:
        case "openai-chat":
            call = {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
            result = {"role": "tool", "tool_call_id": call_id, "content": words}
        case "openai-responses":
            call = {"type": "function_call", "call_id": call_id, **function}
            result = {"type": "function_call_output", "call_id": call_id, "output": words}
            answer |= {"type": "message", "content": [{"type": "output_text", "text": words}]}
        case "anthropic":
            call = answer | {"content": [{"type": "tool_use", "id": call_id, "name": _TOOL, "input": arguments}]}
            result = question | {"content": [{"type": "tool_result", "tool_use_id": call_id, "content": words}]}
            answer |= {"content": [{"type": "text", "text": words}]}
        case _:
            question, answer = ({"role": role, "parts": [{"text": words}]} for role in ("user", "model"))
            call = answer | {"parts": [{"functionCall": {"name": _TOOL, "args": arguments}}]}
            result = question | {"parts": [{"functionResponse": {"name": _TOOL, "response": {"output": words}}}]}
    return [question, call, result, answer]


@dataclass(frozen=True)
class Job:
    protocol: str
    chunks: int = 0
    exchanges: int = 0
    # The history has been through the gate. If not, the app brings it from elsewhere.
    is_known: bool = False

    def __str__(self) -> str:
        history = f"{self.exchanges * 4} kB of {'known' if self.is_known else 'unknown'} history"
        return f"{self.protocol}, {f'{self.chunks:,} chunks' if self.chunks else history}"

    @property
    def actor(self) -> str:
        """The gate looks for a history's replies among those that it gave to the same actor."""
        return str(self)

    def history(self) -> list[dict]:
        """It ends with the last exchange's question."""
        return [one for number in range(self.exchanges + 1) for one in _exchange(self.protocol, number)][:-3]

    def request(self, said: list[dict]) -> tuple[str, dict]:
        """The path below the provider's URL, and the body."""
        common, tool = {"model": "a-model", "stream": bool(self.chunks)}, {"name": _TOOL, "parameters": _SCHEMA}
        match self.protocol:
            case "openai-chat":
                path = "chat/completions"
                body = common | {"messages": said, "tools": [{"type": "function", "function": tool}]}
            case "openai-responses":
                path, body = "responses", common | {"input": said, "tools": [tool | {"type": "function"}]}
            case "anthropic":
                path = "v1/messages"
                body = common | {"messages": said, "tools": [{"name": _TOOL, "input_schema": _SCHEMA}]}
            case _:
                verb = "streamGenerateContent?alt=sse" if self.chunks else "generateContent"
                path, declared = f"v1beta/models/a-model:{verb}", {"name": _TOOL, "parametersJsonSchema": _SCHEMA}
                body = {"contents": said, "tools": [{"functionDeclarations": [declared]}]}
        return f"{self.protocol}/{self.chunks}/{path}", body


STREAMS = [Job(name, chunks=CHUNKS) for name in ANSWERS]
KNOWN_HISTORIES = [Job(name, exchanges=EXCHANGES, is_known=True) for name in ANSWERS]
UNKNOWN_HISTORIES = [Job(name, exchanges=EXCHANGES) for name in ANSWERS]


class _Answer:
    """Filled by httptools, which reads a chunk in a small part of the time that the proxy takes."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body, self.is_complete = self.pieces.append, False

    def on_message_complete(self) -> None:
        self.is_complete = True


async def _times_ms(job: Job, port: int, base: str, key: str, requests: int) -> list[float]:
    path, body = job.request(job.history())
    text = json.dumps(body)
    request = (
        f"POST {base}/{path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {key}\r\n"
        f"Fcaudit-Actor: {job.actor}\r\nContent-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n{text}"
    ).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times = []
    for _ in range(requests):
        parser, began = httptools.HttpResponseParser(answer := _Answer()), time.perf_counter()
        writer.write(request)
        while not answer.is_complete:
            received = await asyncio.wait_for(reader.read(2**20), 60)
            assert received, "The connection was closed."
            parser.feed_data(received)
        times.append((time.perf_counter() - began) * 1000)
        whole = b"".join(answer.pieces)
        assert parser.get_status_code() == 200, whole
        assert b'"error"' not in whole, whole[-500:]
        assert whole.count(f'"{WORD}"'.encode()) == max(job.chunks, 1), "Chunks are missing."
    writer.close()
    return times


def through(gate: Gate, job: Job, requests: int = _REQUESTS_A_ROUND) -> list[float]:
    return asyncio.run(_times_ms(job, gate.deployment.processes[0].port, "/proxy/model", gate.app.key, requests))


def start_model(stack: ExitStack, *gates: Gate) -> int:
    """Gives its port. It is each gate's upstream `model`."""
    url = f"http://127.0.0.1:{(port := services.free_port())}"
    spawn(stack, [sys.executable, "-m", "benchmarks.speed.wordy_model", port], f"{url}/gemini/0")
    for gate in gates:
        ok(gate.app.put("upstreams/model", json={"url": url}))
        gate.app.tool(_TOOL, effect="read", parameters=_SCHEMA, handler={"type": "app"})
    return port


def make_histories(*gates: Gate) -> None:
    with ThreadPoolExecutor() as threads:
        for conversation in [threads.submit(_converse, gate, job) for gate in gates for job in KNOWN_HISTORIES]:
            conversation.result()


def _converse(gate: Gate, job: Job) -> None:
    """Makes the job's history, one request for each of the model's messages."""
    history, url = job.history(), f"http://127.0.0.1:{gate.deployment.processes[0].port}/proxy/model"
    with httpx.Client(headers={"Authorization": f"Bearer {gate.app.key}", "Fcaudit-Actor": job.actor}) as client:
        for place in range(1, len(history), 2):
            path, body = job.request(history[:place])
            answer = json.dumps(answer_with(job.protocol, history[place]))
            ok(client.post(f"{url}/{path}", json=body, headers={"X-Answer": answer}, timeout=60))
    # The last release records a result as `succeeded`.
    with_results = "FROM fcaudit_call WHERE actor = %s AND status IN ('returned', 'succeeded')"
    found = gate.deployment.sql(f"SELECT count(DISTINCT conversation), count(*) {with_results}", job.actor)
    assert tuple(found[0]) == (1, job.exchanges), f"The gate lost track of {job}: {found}"


def _added_ms(gate: Gate, job: Job, model_port: int) -> float:
    direct = asyncio.run(_times_ms(job, model_port, "", "none", _REQUESTS_A_ROUND))
    return statistics.median(through(gate, job)) - statistics.median(direct)


def long_jobs(stack: ExitStack, tool: Tool, postgres: services.Postgres, options) -> None:
    source = releases.unpack(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    ours, theirs = Gate(stack, tool, postgres), Gate(stack, tool, postgres, source=source)
    model_port = start_model(stack, ours, theirs)
    targets = dict.fromkeys(STREAMS, 2.5) | dict.fromkeys(KNOWN_HISTORIES + UNKNOWN_HISTORIES, 1.75)
    plain_ms, added_ms = {ours: [], theirs: []}, {(gate, job): [] for gate in (ours, theirs) for job in targets}
    make_histories(ours, theirs)
    for gate in (ours, theirs):
        checked(Turns(gate), tool, 1, 1)
    for _ in range(options.rounds):
        for gate in (ours, theirs):
            plain_ms[gate].append(checked(Turns(gate), tool, 1, options.seconds / 8, catch_up=False).median_ms)
        for job in targets:
            for gate in (ours, theirs):
                added_ms[gate, job].append(_added_ms(gate, job, model_port))
    plain, plain_before = (statistics.median(plain_ms[gate]) for gate in (ours, theirs))
    print(f"A plain executed call takes {plain:.1f} ms, and {plain_before:.1f} on {releases.COMMIT}.")
    for job, most in targets.items():
        added, before = (statistics.median(added_ms[gate, job]) for gate in (ours, theirs))
        print(
            f"       {job}: adds {added:.1f} ms ({added / plain_before:.2f} of {releases.COMMIT}'s plain calls); "
            f"{releases.COMMIT} adds {before:.1f} ms ({before / plain_before:.2f})"
        )
        verdict(f"{job}, time added, as a multiple of a plain call", added / plain, most=most)
    if options.profile:
        _profile(ours, options.seconds)


def _profile(gate: Gate, seconds: float) -> None:
    kinds = {"long streams": STREAMS, "known histories": KNOWN_HISTORIES, "unknown histories": UNKNOWN_HISTORIES}
    for name, jobs in kinds.items():
        print(f"\n{name}")
        with profiles.sampled(gate, seconds):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                for job in jobs:
                    through(gate, job)
