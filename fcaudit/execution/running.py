"""One attempt at one call: take it, run the handler outside any transaction, store the outcome."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any
from uuid import UUID

from django.db import Error

from fcaudit.core.outcomes import Outcome
from fcaudit.db import rows, sql
from fcaudit.errors import NotFound, Unavailable
from fcaudit.execution import flow, periodic, steps
from fcaudit.execution.pool import Job
from fcaudit.execution.steps import Step
from fcaudit.models import App, Call, Status
from fcaudit.runners import by_type, loop
from fcaudit.runners.attempts import Attempt

log = logging.getLogger(__name__)

# An outcome exists only in this thread's memory, so it is worth holding through a database restart.
_KEEP_OUTCOME_S = 300

_late = ThreadPoolExecutor(2, thread_name_prefix="late")


def run_call(job: Job) -> None:
    try:
        _run(job)
    except NotFound:
        log.warning("A message named a call that is not in this database.", extra={"fields": {"call_id": job.call_id}})
    except Error:
        sql.recover()
        raise
    finally:
        sql.release()


def _run(job: Job) -> None:
    # The app is always read afresh, so that a tool disabled a moment ago does not start.
    known = (job.call, rows.select(App, "id = %s", job.app_id)[0]) if job.call else None
    step, changed = flow.apply(job.call_id, "worker", _start, known)
    call = step.call
    if not changed or call.status != Status.RUNNING or call.due_at is None:
        return
    arguments, tool = call.true_arguments, step.tool
    sql.release()
    late: Future[Outcome] = Future()
    attempt = Attempt(
        id=str(call.id),
        app=step.app.name,
        actor=call.actor,
        tool=call.tool,
        arguments=arguments,
        body={"call_id": str(call.id), "tool": call.tool, "arguments": arguments, "actor": call.actor}
        | {"conversation": call.conversation, "context": None},
        signing_secret=step.app.signing_secret,
        timeout_s=tool.timeout_s,
        not_after=call.due_at.timestamp() - 1,
        on_late=late.set_result if tool.is_write and call.attempts > tool.retries else None,
    )
    outcome = loop.wait_for(by_type.run(tool.handler, attempt))
    store = partial(_store, call.id, call.attempts, arguments)
    store(outcome, (call, step.app))
    late.add_done_callback(lambda reply: _late.submit(periodic.attempt, partial(store, reply.result())))


def _start(step: Step) -> None:
    if step.call.handler_type != "app":
        steps.start(step)


def _store(
    call_id: UUID, attempt: int, arguments: dict[str, Any], outcome: Outcome, known: tuple[Call, App] | None = None
) -> None:
    action = partial(steps.report, attempt=attempt, outcome=outcome, arguments=arguments)
    give_up = time.monotonic() + _KEEP_OUTCOME_S
    while True:
        try:
            flow.apply(call_id, "worker", action, known)
            return
        except (Error, Unavailable):
            if time.monotonic() > give_up:
                raise
            known = None
            sql.recover()
            time.sleep(0.5)
