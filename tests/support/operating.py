"""For tests that stop, signal and move deployments."""

import json
import threading
from contextlib import suppress

import psutil

from tests.support.services import until


def living(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


def wait_until_gone(processes):
    try:
        until(lambda: not living(processes), 20, "every process to end")
    finally:
        for process in living(processes):
            process.kill()


def gated_tool(app, endpoint, name="slow", **definition):
    """A write whose handler answers only once the event is set."""
    release = threading.Event()
    tool = endpoint(lambda received: {"released": release.wait(60)})
    app.tool(name, handler=tool.handler, timeout_s=60, **definition)
    return tool, release


def log_records(text):
    """Every line must be JSON, but for the greeting that `serve` prints."""
    return [json.loads(line) for line in text.splitlines() if not line.startswith("fcaudit is starting")]


def refusal(deployment, *command):
    """What a command says when it fails."""
    done = deployment.run(*command, check=False, timeout=120)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr
