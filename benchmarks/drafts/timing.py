"""Times `suggest` and `backtest` on a long history: a set's recorded calls, copied in SQL.

Each copy has conversations of its own, but the same customers, arguments and results.
"""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.drafts import study
from benchmarks.drafts.recordings import Recordings
from tests.support.deployment import Deployment


def report(deployment: Deployment, recorded: Recordings, calls: int) -> Iterator[str]:
    app = study.load(deployment, recorded, recorded.conversations)
    # The fullest draft gives the backtest the most to do.
    draft = study.Study(deployment, recorded, doubtful=True).draft_file
    deployment.close_shell()
    yield f"== {_multiply(deployment, app, calls):,} calls, copied from {recorded.name}"
    yield _timed(deployment, "suggest", "--app", app)
    yield _timed(deployment, "backtest", "--app", app, draft)


def _multiply(deployment: Deployment, app: str, wanted: int) -> int:
    """Copies the app's turns until it has enough calls, and gives how many it then has."""
    [(app_id,)] = deployment.sql("SELECT id FROM fcaudit_app WHERE name = %s", app)
    [(calls,)] = deployment.sql("SELECT count(*) FROM fcaudit_call WHERE app_id = %s", app_id)
    copies = (wanted - 1) // calls
    # An id begins with its time in milliseconds. Each copy keeps the time, so conversations overlap as on a busy app.
    changed = {name: f"substr({name}, 1, 27) || printf('%05x', n)" for name in ("id", "turn_id")}
    changed |= {name: f"{name} || '/' || n" for name in ("conversation", "run", "run_key", "idempotency_key")}
    with closing(sqlite3.connect(deployment.directory / "data/fcaudit.sqlite3")) as database, database:
        for table in ("fcaudit_turn", "fcaudit_call"):
            columns = [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(name, f'"{name}"') for name in columns)
            database.execute(
                "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)"
                f" INSERT INTO {table} SELECT {values} FROM {table} CROSS JOIN copies WHERE app_id = ?",
                (copies, app_id),
            )
    return calls * (copies + 1)


def _timed(deployment: Deployment, *arguments: str | Path) -> str:
    began = time.perf_counter()
    command = [*deployment.program, *arguments]
    process = subprocess.Popen(command, env=deployment.env, cwd=deployment.directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return (
        f"{arguments[0]}: {usage.ru_utime + usage.ru_stime:.1f} s of processor time,"
        f" {time.perf_counter() - began:.1f} s on the clock, peak memory {peak_mb:.0f} MB"
    )
