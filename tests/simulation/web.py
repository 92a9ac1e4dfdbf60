"""The web role: record a turn, and hand out the calls that the app runs."""

from dataclasses import dataclass
from functools import partial

from fcaudit.core import admission, candidates, lifecycle
from fcaudit.core.calls import Origin, Ready
from fcaudit.core.snapshot import OpenCall
from fcaudit.core.turns import IdempotencyKey, Turn
from fcaudit.engine.transactions import CommitLost
from fcaudit.errors import Unavailable
from fcaudit.providers.dialects import ProposedCall
from tests.simulation.scheduler import Reply
from tests.simulation.tools import digest

_PATIENCE_S = 2


@dataclass(frozen=True, kw_only=True)
class Body:
    actor: str
    # Each call's name and arguments.
    calls: list
    run: str | None = None
    mode: str = "execute"
    sequential: bool = False
    idempotency_key: str | None = None
    over_mcp: bool = False


def request(world, view, *arguments):
    """Have any web process run `view`. Gives None if no answer comes, though the request may still be under way."""
    reply = Reply()

    def serve():
        result = view(world, *arguments)
        if not isinstance(result, CommitLost | Unavailable) and not world.fault("response lost"):
            world.give(reply, result)

    world.spawn(world.random.choice(world.webs), serve)
    return world.wait(reply, _PATIENCE_S)


def perform(world, operation):
    """The operation's result, or the RequestError or CommitLost that stopped it."""
    return world.process.wait_for(partial(world.process.engine.perform, world.database.setup.id, operation))


def post_turn(world, body):
    admitted = world.process.wait_for(partial(world.process.engine.submit, prepare(world, body)))
    if isinstance(admitted, Exception):
        return admitted
    if admitted.calls is None:
        world.note("turn joined", admitted.turn.id.int)
        world.referee.consent.saw_turn_retried(admitted.turn)
    return admitted.turn


def get_turn(world, turn):
    """Its calls, and those that the app may now run."""
    calls, handed_out = world.database.in_turn(turn.id), []
    for call in calls:
        if call.run_by_app and isinstance(call.state, Ready):
            started = perform(world, partial(lifecycle.start, call.id, "app", by_app=True))
            if isinstance(started, lifecycle.Started) and world.fault("client hung up"):
                perform(world, partial(lifecycle.take_back, started, "app"))
            elif isinstance(started, lifecycle.Started):
                handed_out.append(started)
    if not any(call.is_open for call in calls):
        world.database.open_turns = {key: one for key, one in world.database.open_turns.items() if one.id != turn.id}
    return calls, handed_out


def prepare(world, body):
    app, turn_id, key = world.database.setup, world.new_id(), body.idempotency_key
    origin = Origin(app_id=app.id, created_at=world.now(), actor=body.actor, run=body.run, mode=body.mode)
    turn = Turn(
        id=turn_id,
        origin=origin,
        by="app",
        dialect="simulated",
        idempotency_key=key and IdempotencyKey(key, digest(body)),
        run_key=body.run and digest("run", body.mode, body.run),
    )
    claim_run = digest("claims", body.run or turn_id, body.actor)
    turn_context = candidates.TurnContext(
        app=app,
        origin=origin,
        turn_id=turn_id,
        claim_run=claim_run,
        run_key=turn.run_key,
        app_runs_lookups=not body.over_mcp,
    )
    read = {world.new_id(): candidates.read(turn_context, ProposedCall(*call, {})) for call in body.calls}
    world.referee.saw_proposal(dict(zip(read, body.calls, strict=True)))
    return admission.Submission(
        turn=turn,
        turn_context=turn_context,
        candidates=read,
        sequential=body.sequential,
        open_call=OpenCall(digest(body.actor, body.calls), str(turn_id)) if body.over_mcp else None,
    )
