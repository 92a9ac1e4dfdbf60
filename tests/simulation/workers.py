"""A worker's poll and sweeper. Each search here stands for a query of `engine/worker/worker.py`."""

from datetime import timedelta
from functools import partial
from itertools import count

from fcaudit.core import lifecycle
from fcaudit.core.calls import Held, Ready, Waiting
from fcaudit.core.snapshot import Snapshot
from fcaudit.engine.worker.running import Job
from tests.simulation import store

_MESSAGE_LOST_AFTER = timedelta(seconds=0.5)


def patrol(world):
    server = world.process
    engine, app_id = server.engine, world.database.setup.id
    for round_number in count():
        world.pause(0.7)
        unended = [call for call in world.database.calls.values() if not call.ended]
        moment = Snapshot(world.database.setup, world.now())
        for call in unended + settled_but_in_line(world.database):
            if lifecycle.is_overdue(call, moment):
                server.start(partial(engine.perform, app_id, partial(_expire, world, call)))
            if _is_left_ready(call, moment.now):
                engine.take_jobs([Job.of(call)])
        if round_number % 4 == 0:
            for call_id in _left_waiting(world.database, unended):
                engine.advance_soon(app_id, call_id)


def _expire(world, found, snapshot):
    """It notes when a yes was committed after the sweeper had found the hold overdue."""
    call = yield from lifecycle.expire(found.id, "sweeper", snapshot)
    if found.awaits == "user" and call.rulings.confirmation and call.rulings.confirmation.confirm:
        world.note("yes won a race with the expiry", call.id.int)
    return call


def settled_but_in_line(database):
    return [call for call in database.calls.values() if call.in_line and not call.is_open]


def repeats_of_settled_calls(database):
    repeats = (call for call in database.calls.values() if call.duplicate_of and call.status == "unknown")
    return [call for call in repeats if database.calls[call.duplicate_of].status != "unknown"]


def _is_left_ready(call, now):
    if not isinstance(call.state, Ready) or call.run_by_app:
        return False
    return call.state.since <= (now if call.attempts.count else now - _MESSAGE_LOST_AFTER)


def _left_waiting(database, unended):
    waiting = (call for call in unended if isinstance(call.state, (Waiting, Held) if call.sequential else Waiting))
    repeats = (call.id for call in repeats_of_settled_calls(database))
    return [*store.unblocked_in(database, (call.turn_id for call in waiting)), *repeats]
