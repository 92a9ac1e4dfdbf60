"""Commits a step, then carries its consequences forward.

Everything after the commit is a shortcut: if this process dies first, the sweeper and the workers find the same work.
"""

import logging
from collections.abc import Callable, Iterable
from uuid import UUID

from django.db import Error

from fcaudit.audit.change import Change, commit
from fcaudit.db import rows, sql
from fcaudit.errors import NotFound, Unavailable
from fcaudit.execution import bus, order, steps
from fcaudit.execution.steps import Step
from fcaudit.models import App, Call, Status

log = logging.getLogger(__name__)

Action = Callable[[Step], object]


def load(call_id: UUID) -> tuple[Call, App]:
    for found in rows.select_pairs(Call, App, "fcaudit_app.id = app_id WHERE fcaudit_call.id = %s", call_id):
        return found
    raise NotFound("There is no such call.")


def _commit(call_id: UUID, by: str, action: Action, known: tuple[Call, App] | None = None) -> tuple[Step, bool]:
    def work(change: Change) -> tuple[Step, bool]:
        step = Step(change, *(known if known and not change.contended else load(call_id)))
        revision = step.call.revision
        action(step)
        return step, step.call.revision != revision

    return commit(by, work)


def apply(call_id: UUID, by: str, action: Action, known: tuple[Call, App] | None = None) -> tuple[Step, bool]:
    """Gives the step as committed, and whether it changed the call. `known` saves a read if it is still current."""
    step, changed = _commit(call_id, by, action, known)
    if changed:
        carry_on([step.call])
    return step, changed


def carry_on(calls: Iterable[Call]) -> None:
    """Dispatch what is ready, wake whoever waits, and move the calls that depended on these."""
    try:
        to_advance: dict[UUID, None] = {}
        for call in calls:
            to_advance |= dict.fromkeys(_announce(call))
        while to_advance:
            del to_advance[call_id := next(iter(to_advance))]
            step, changed = _commit(call_id, "gate", steps.advance)
            if changed:
                to_advance |= dict.fromkeys(_announce(step.call))
    except (Error, Unavailable):
        log.warning("Waiting calls were left to the sweeper.", exc_info=True)
        sql.recover()


def _announce(call: Call) -> list[UUID]:
    if order.is_ready(call):
        if call.handler_type == "app":
            bus.wake(call)
        elif not call.attempts:
            bus.dispatch(call)
    elif call.ended:
        bus.wake(call)
        return order.dependants(call)
    elif call.status == Status.QUEUED and (call.duplicate_of_id or call.decided_by):
        # What it waits for may have ended while this was being committed, too early to see it.
        return [call.id]
    return []
