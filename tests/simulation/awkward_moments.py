"""Stories in which a person agrees at an awkward moment. A new one is one function, and one line in `STORIES`."""

from dataclasses import replace
from functools import partial

from fcaudit.core import settling
from fcaudit.core.calls import Held
from tests.simulation import clients, tools, users, web

_LOOKS = 25


def yes_at_the_deadline(world, body):
    """The clocks differ, so the web process may take the yes while a sweeper takes the hold for expired."""
    _, call = _hold(world, _calling(world, body, "tip"))
    if call:
        world.sleep(max(0, (call.state.until - world.true_now()).total_seconds() + world.random.uniform(-0.4, 0.3)))
        users.say_yes(world, call)


def yes_amid_retries(world, body):
    """The app sends the yes twice and its turn again, and the model repeats the call, all at once."""
    body = _calling(world, body, "tip")
    _, call = _hold(world, body)
    if call:
        for _ in range(2):
            world.spawn(world.outside, users.say_yes, world, call)
        world.spawn(world.outside, clients.post, world, body)
        clients.send(world, body)


def yes_as_the_balance_changes(world, body):
    """The question is true when the user answers it, and another conversation is drawing on the same wallet."""
    body = _calling(world, body, "remit")
    turn, call = _hold(world, body)
    if call:
        [(_, arguments)] = body.calls
        charge = replace(body, calls=[("charge", arguments)], run=f"{body.run}.other")
        world.spawn(world.outside, clients.send, world, charge)
        world.pause(world.random.uniform(0, 0.05))
        was_true = call.rulings.question == tools.question(
            "remit", arguments, lambda: world.wallets.left[arguments["wallet"]]
        )
        users.say_yes(world, call)
        for ended in clients.follow(world, turn) or []:
            if was_true and ended.reason == "facts_changed":
                world.note("yes lost a race to a changed fact", call.id.int)
            elif ended.status == "succeeded":
                world.note("yes won a race with a change", call.id.int)


def come_back_later(world, body):
    """The app leaves once its call waits for a reviewer, and comes back soon, late, at the last moment or too late."""
    turn, call = _hold(world, _calling(world, body, world.pick({"pay_out": 1, "hand_over": 2})))
    if call and call.awaits == "user":
        users.say_yes(world, call)
        call = _next_hold(world, turn)
    if call:
        approve = partial(settling.decide, call.id, "approver", approve=True, person="approver", note="")
        web.request(world, web.perform, approve)
        away_s = world.random.choice([1, 12, 12, 33, tools.KEEPS_S - 0.3, tools.KEEPS_S + 2])
        world.spawn(world.outside, _come_back, world, turn, away_s)


STORIES = {yes_at_the_deadline: 4, yes_amid_retries: 3, yes_as_the_balance_changes: 2, come_back_later: 4}


def _calling(world, body, name):
    return clients.with_new_key(world, replace(body, calls=[tools.any_call(world.random, name)]))


def _hold(world, body):
    """Post a turn of one call. Gives the turn, and the call if it comes to be held."""
    turn = clients.post(world, body)
    return turn, turn and _next_hold(world, turn)


def _next_hold(world, turn):
    for _ in range(_LOOKS):
        world.pause(0.2)
        for call in clients.look(world, turn):
            if not call.fact_for and (isinstance(call.state, Held) or call.ended or call.duplicate_of):
                return call if call.awaits else None
    return None


def _come_back(world, turn, away_s):
    world.pause(away_s)
    clients.follow(world, turn)
