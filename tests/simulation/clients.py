"""What models and their apps do. A new story is one function, and one line in `STORIES`."""

from dataclasses import replace
from functools import partial

from fcaudit.core import settling
from tests.simulation import handlers, tools, users, web
from tests.simulation.referee import require
from tests.simulation.web import Body

_TRIES = 6
_LOOKS = 16
# An app stops this long before its call is given up as lost, as a worker does.
_MARGIN_S = 2


def client(world, stories):
    while world.has_faults:
        story = world.pick(stories)
        story(world, Body(actor=world.random.choice(tools.ACTORS), calls=[], run=f"run {world.new_id().int}"))


def improvise(world, body):
    """A few turns of anything, some of it malformed."""
    body = replace(body, run=None) if world.chance(0.2) else body
    for _ in range(world.random.randint(1, 4)):
        calls = [_any_call(world) for _ in range(world.random.randint(1, 4))]
        if world.chance(0.05):
            calls.append(world.random.choice([("no_such_tool", {}), ("refund", {})]))
        mode = "check" if world.chance(0.05) else "execute"
        send(world, replace(body, calls=calls, mode=mode, sequential=world.chance(0.25)), waits=world.chance(0.7))


def fidget(world, body):
    """Turns of one run that overlap, full of the same few writes without a key."""
    writes = [("lock", {"door": "D1"}), ("unlock", {"door": "D1"}), ("lock", {"door": "D2"}), ("announce", {})]
    for _ in range(3):
        calls = world.random.choices(writes, k=world.random.randint(1, 5))
        world.spawn(world.outside, send, world, replace(body, calls=calls, sequential=world.chance(0.25)))
        world.pause(world.random.uniform(0, 1))


def repeat_sequence(world, body):
    """A, B, A, B, in one turn or two. Each may take effect only once."""
    pair = [("lock", {"door": "D1"}), ("unlock", {"door": "D1"})]
    heard = _send_in_order(world, body, world.random.choice([[pair * 2], [pair, pair]]))
    if [call.status for call in heard] == ["succeeded", "succeeded", "duplicate", "duplicate"]:
        world.note("sequence repeated")


def lock_unlock_lock(world, body):
    """In one turn or three. The last repeats the first, whatever came between."""
    calls = [(name, {"door": "D2"}) for name in ("lock", "unlock", "lock")]
    heard = _send_in_order(world, body, world.random.choice([[calls], [[call] for call in calls]]))
    if [call.status for call in heard] == ["succeeded", "succeeded", "duplicate"]:
        world.note("repeated after another write")


def press_twice(world, body):
    """Neither a repeatable tool nor an undeclared one is stopped."""
    name = world.random.choice(["toggle", "poke"])
    heard = _send_in_order(world, body, [[(name, {"door": "D1"})]] * 2)
    if [call.status for call in heard] == ["succeeded"] * 2:
        world.note(f"ran twice: {name}")


def announce_in_many_runs(world, body):
    """The same write at once. If one becomes unknown, the others may be anywhere on their way."""
    for number in range(4):
        calls = [("lock", {"door": "D1"}), ("announce", {})][world.random.randint(0, 1) :]
        world.spawn(world.outside, send, world, replace(body, calls=calls, run=f"{body.run}.{number}"))
        world.pause(world.random.uniform(0, 0.2))


def shop(world, body):
    """One call at a time, so that the lines are mostly of several conversations."""
    send(world, replace(body, calls=[_any_call(world)]))


def insist(world, body):
    """A call that no balance can cover, until that stops the run."""
    calls = [("spend", {"wallet": "W1", "amount": 1000})]
    if any(call.rulings.stops_run for call in _send_in_order(world, body, [calls] * 4)):
        world.note("run stopped by a rule")


def call_over_mcp(world, body):
    """An MCP client has no Idempotency-Key, and may well ask twice at once."""
    name, arguments = _any_call(world)
    if tools.DEFINITIONS[name].handler.type != "app":
        body = replace(body, calls=[(name, arguments)], run=None, over_mcp=True)
        world.spawn(world.outside, send, world, body)
        send(world, body)


STORIES = {improvise: 10, fidget: 2, repeat_sequence: 2, lock_unlock_lock: 2, call_over_mcp: 2}
STORIES |= {press_twice: 1, announce_in_many_runs: 2}
STORIES_WITH_RULES = {shop: 8, improvise: 2, insist: 1, call_over_mcp: 1}


def send(world, body, waits=True):
    """Post a turn until it is acknowledged, and follow it. Gives its calls if they all end in time."""
    if not body.over_mcp:
        body = with_new_key(world, body)
    turn = post(world, body)
    return follow(world, turn) if turn and waits else None


def with_new_key(world, body):
    return replace(body, idempotency_key=f"key {world.new_id().int}")


def post(world, body):
    """Gives the turn, if it is ever acknowledged."""
    if body.idempotency_key and world.fault("request doubled"):
        world.spawn(world.outside, web.request, world, web.post_turn, body)
    turn = _insist(world, web.post_turn, body)
    require(turn is None or turn.id in world.database.turns, "An acknowledged turn is recorded")
    return turn


def look(world, turn):
    """Ask for the turn once, and run what is handed out. Gives its calls, or none if no answer comes."""
    calls, handed_out = web.request(world, web.get_turn, turn) or ([], [])
    for started in handed_out:
        request = handlers.Request(started.call, started.arguments, started.state.until.timestamp() - _MARGIN_S)
        world.spawn(world.outside, handlers.handle, world, request, partial(_report, world, started.call.id))
    return calls


def follow(world, turn):
    asked = set()
    for _ in range(_LOOKS):
        world.pause(0.5)
        calls = look(world, turn)
        for call in calls:
            if call.awaits == "user" and call.id not in asked:
                asked.add(call.id)
                world.spawn(world.outside, users.be_asked, world, call)
        if calls and all(call.ended for call in calls):
            return [call for call in calls if not call.fact_for]
    return None


def _send_in_order(world, body, turns):
    heard = []
    for calls in turns:
        if (ended := send(world, replace(body, calls=calls))) is None:
            break
        heard += ended
    return heard


def _report(world, call_id, outcome):
    reporter = settling.Reporter(by="app", is_app=True)
    _insist(world, web.perform, partial(settling.record_outcome, call_id, outcome, reporter))


def _insist(world, view, argument):
    answers = (web.request(world, view, argument) for _ in range(_TRIES))
    return next(filter(None, answers), None)


def _any_call(world):
    return tools.any_call(world.random, world.random.choice(world.popular_tools))
