"""The time and memory that `loadowners` takes for 100,000 and 1,000,000 rows.

python -m benchmarks.owners [--postgres]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing

from tests.support.deployment import Deployment
from tests.support.services import Postgres


def load(deployment: Deployment, rows: int) -> None:
    file = deployment.directory / "owners.csv"
    with file.open("w") as csv:
        csv.write("resource_type,resource_id,owner\n")
        # Out of order, as an export by anything but the id would be.
        csv.writelines(f"ticket,TKT-{number * 7919 % rows:07},u-{number % 50_000}\n" for number in range(rows))
    deployment.run("createapp", "shop")
    began = time.monotonic()
    command = [*deployment.program, "loadowners", "--app", "shop", file]
    _, status, usage = os.wait4(subprocess.Popen(command, env=deployment.env, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.monotonic() - began
    assert (status, deployment.sql("SELECT count(*) FROM fcaudit_ownership")) == (0, [(rows,)])
    megabytes = usage.ru_maxrss / 1000
    print(f"{rows:>9,} rows: {seconds:.1f} s, {seconds / rows * 1e6:.0f} µs a row, {megabytes:.0f} MB at most")


with ExitStack() as stack:
    postgres = stack.enter_context(closing(Postgres(durable=True))) if "--postgres" in sys.argv else None
    for size in (100_000, 1_000_000):
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        load(Deployment(directory, postgres.new_database() if postgres else ""), size)
