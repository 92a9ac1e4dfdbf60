"""The scheduled jobs, and the Celery tasks that carry them and calls to a worker."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from uuid import UUID

from fcaudit.execution import bus, periodic
from fcaudit.execution.broker import RUN_CALL, app
from fcaudit.execution.pool import Job
from fcaudit.jobs import JOBS

_job_threads = ThreadPoolExecutor(max(1, len(JOBS)), thread_name_prefix="job")
_latest: dict[Callable[[], object], Future[None]] = {}


def _without_tracing(task: Any, *_: Any) -> Callable[..., None]:
    """A Celery strategy that just runs the task. Its state, result and deadline are all kept in the database."""

    def on_message(message: Any, body: Any, *_: Any) -> None:
        task.run(*(body or message.payload)["args"])
        message.ack()

    return on_message


@app.task(name=RUN_CALL, Strategy=staticmethod(_without_tracing))
def run_call(call_id: str, app_id: int, tool: str) -> None:
    """Only hands the id over: the pool, not Celery, decides what runs next and keeps the deadlines."""
    if bus.local_worker:
        bus.local_worker(Job(UUID(call_id), app_id, tool))


@app.task(name="fcaudit.run_job")
def run_job(name: str) -> None:
    job = JOBS[name].run
    if job not in _latest or _latest[job].done():
        _latest[job] = _job_threads.submit(periodic.attempt, job)


app.conf.beat_schedule = {
    name: {"task": run_job.name, "args": [name], "schedule": job.every_s, "options": {"expires": 10 * job.every_s}}
    for name, job in JOBS.items()
}
