"""Sets an app up with the airline's policy, and sends it each recorded call."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from benchmarks.airline.recordings import Conversation, Step
from benchmarks.airline.stand_in import Airline
from tests.support.api import Api, ok
from tests.support.deployment import ROOT, Deployment
from tests.support.tool_server import Endpoint

POLICY = ROOT / "examples/airline/policy.yaml"


@dataclass(frozen=True)
class Played:
    conversation: str
    step: Step
    # The rules that it broke, or else the gate's reason. Empty if it reached the airline.
    stopped_by: tuple[str, ...]


def play(server: Deployment, endpoint: Callable, folder: Path, conversations: Iterable[Conversation]) -> list[Played]:
    airline = Airline(json.loads((folder / "world.json").read_text()))
    tools = endpoint(lambda got: airline.answer(got.body["tool"], got.arguments))
    owners = endpoint(lambda got: airline.standing(*map(got.body.get, ("actor", "resource_type", "resource_ids"))))
    with server.new_app() as app:
        for resource_type in ("reservation", "payment_method"):
            ok(app.put(f"resolvers/{resource_type}", json={"handler": owners.handler}))
        file = server.directory / f"{app.name}.json"
        file.write_text(json.dumps(_definitions(folder, tools.handler)))
        server.quickly("loadtools", "--app", app.name, file)
        return [played for one in conversations for played in _converse(app, airline, tools, one)]


def _definitions(folder: Path, handler: dict) -> list[dict]:
    declared = {tool["name"]: tool for tool in json.loads((folder / "tools.json").read_text())}
    return [declared.get(one["name"], {}) | one | {"handler": handler} for one in yaml.safe_load(POLICY.read_text())]


def _converse(app: Api, airline: Airline, tools: Endpoint, conversation: Conversation) -> Iterator[Played]:
    airline.reset()
    for step in conversation.steps:
        airline.step = step
        tools.received.clear()
        call = _send(app, conversation, step, airline.now)
        ran = any(got.body["call_id"] == call["id"] for got in tools.received)
        assert ran == (call["status"] not in ("blocked", "duplicate")), call
        assert not ran or call["status"] in ("succeeded", "refused"), call
        if ran and step.tool == "get_reservation_details":
            assert call["result"] == step.result, f"The stand-in has strayed from {conversation.name}."
        broken = tuple(problem["rule"] for problem in call["problems"] if problem["code"] == "rule_failed")
        yield Played(conversation.name, step, () if ran else broken or (call["reason"],))
        airline.carry_on(step)


def _send(app: Api, conversation: Conversation, step: Step, now: str) -> dict:
    """The call once it has ended. Every question gets a yes, since a recording cannot be asked."""
    who = {"actor": conversation.actor, "conversation": conversation.name, "run": str(len(step.said))}
    body = {"dialect": "openai-chat", "proposal": step.message, "context": {"now": now}, **who}
    turn = ok(app.post("turns", json=body))
    if (call := turn["calls"][0])["awaits"] == "user":
        ok(app.post(f"calls/{call['id']}/confirmation", json={"actor": conversation.actor, "confirm": True}))
        turn = app.finish(turn["id"])
    return turn["calls"][0]
