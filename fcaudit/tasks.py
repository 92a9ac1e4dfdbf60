"""The scheduled jobs, and the Celery tasks that carry them and calls to a worker."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from uuid import UUID

from fcaudit.execution import bus, periodic
from fcaudit.execution.broker import RUN_CALL, app
from fcaudit.execution.pool import Job
from fcaudit.jobs import JOBS

_job_threads = ThreadPoolExecutor(max(1, len(JOBS)), thread_name_prefix="job")
_latest: dict[Callable[[], object], Future[None]] = {}


@app.task(name=RUN_CALL)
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
