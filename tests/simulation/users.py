"""What users do when the gate asks them something. A new habit is one function, and one line in `HABITS`."""

from fcaudit.core import settling
from fcaudit.core.calls import Call
from fcaudit.core.needs import CallById
from tests.simulation import people, tools, web


def be_asked(world, call):
    world.pause(world.random.uniform(0, 1))
    world.pick(HABITS)(world, call)


def say_yes(world, call):
    _answer(world, call, call.origin.actor, yes=True)


def say_no(world, call):
    _answer(world, call, call.origin.actor, yes=False)


def say_nothing(world, call):
    world.note("question ignored", call.id.int)


def answer_twice(world, call):
    for _ in range(2):
        world.spawn(world.outside, world.random.choice([say_yes, say_no]), world, call)


def answer_as_someone_else(world, call):
    [other] = set(tools.ACTORS) - {call.origin.actor}
    _answer(world, call, other, yes=True)


def say_yes_once_revoked(world, call):
    rule = tools.DEFINITIONS[call.proposed.tool].resources[0]
    world.spawn(world.outside, people.revoke, world, rule.type, call.proposed.arguments[rule.type], 2)
    say_yes(world, call)


HABITS = {say_yes: 8, say_no: 2, say_nothing: 1, answer_twice: 3, answer_as_someone_else: 2, say_yes_once_revoked: 1}


def _answer(world, call, actor, *, yes):
    if yes:
        world.referee.saw_yes(call.id, actor, call.rulings.question)
    world.referee.consent.yeses_under_way[call.id] += yes
    answer = web.request(world, web.perform, _confirming(world, call.id, actor, yes))
    world.referee.consent.yeses_under_way[call.id] -= yes
    if isinstance(answer, Call):
        world.referee.saw_answer_taken(answer, yes)
    elif answer:
        world.note(f"answer refused: {answer.code}", call.id.int)


def _confirming(world, call_id, actor, yes):
    """The operation. The engine runs it again if its commit loses, and it then notes what won the race."""
    taken = []

    def confirm(snapshot):
        yield [CallById(call_id)]
        call = snapshot.call(call_id)
        if taken and call.reason == "approval_expired":
            world.note("yes lost a race to the expiry", call_id.int)
        elif taken and call.rulings.let_go_at not in (None, *taken):
            world.note("yes lost a race to its retry", call_id.int)
        taken.clear()
        call = yield from settling.confirm(call_id, "app", snapshot, actor=actor, yes=yes, note="")
        if call.reason == "approval_expired":
            world.note("answer came before the sweeper, but too late", call_id.int)
        elif yes:
            taken.append(snapshot.now)
        return call

    return confirm
