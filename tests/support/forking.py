"""Starts `fcaudit` by forking a process that has its libraries loaded, since importing them is most of a start.

The result is a process of its own, which reads its own settings and imports all that depends on them.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

# None of these reads Django's settings as it is imported.
_LIBRARIES = [
    "celery.app.base",
    "celery.apps.beat",
    "celery.apps.worker",
    "celery.concurrency.prefork",
    "celery.worker.consumer",
    "cryptography.fernet",
    "cryptography.hazmat.primitives.asymmetric.ed25519",
    "django.contrib.admin",
    "django.core.handlers.asgi",
    "django.core.management",
    "django.db.backends.postgresql.base",
    "django.db.backends.sqlite3.base",
    "django.db.migrations.executor",
    "django.template.defaulttags",
    "django.test",
    "environ",
    "gunicorn.arbiter",
    "httpx",
    "httpx2",
    "joserfc.jwt",
    "jsonschema_rs",
    "kombu.transport.redis",
    "psycopg",
    "psycopg_pool",
    "pydantic.fields",
    "pydantic.main",
    "pytest",
    "rapidfuzz",
    "redis",
    "requests",
    "uvicorn",
    "uvicorn.protocols.http.httptools_impl",
    "uvloop",
    "yaml",
]
# Nor do these parts of fcaudit, which may not import Django at all. They bring the policy with them.
_ROOT = Path(__file__).parents[2]
_OWN_MODULES = [
    ".".join(path.relative_to(_ROOT).with_suffix("").parts)
    for package in ("core", "providers")
    for path in sorted((_ROOT / "fcaudit" / package).rglob("[!_]*.py"))
]

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(_LIBRARIES + _OWN_MODULES)
# multiprocessing can lose an exit code that two threads read at once.
_one_thread = threading.Lock()


class Forked:
    """What the tests use of `subprocess.Popen`, for `python -m MODULE`.

    `streams` are the files for standard input, output and error.
    """

    def __init__(self, module, arguments, env, cwd, streams):
        self.args = arguments
        # Only a Connection carries a descriptor to the new process.
        carriers = [Connection(os.dup(stream.fileno())) for stream in streams]
        self._process = _forks.Process(target=_become_fcaudit, args=[module, arguments, env, str(cwd), carriers])
        with _one_thread:
            self._process.start()
        self.pid = self._process.pid
        for carrier in carriers:
            carrier.close()

    def poll(self):
        with _one_thread:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _become_fcaudit(module, arguments, env, cwd, carriers):
    from django.conf import settings

    for number, carrier in enumerate(carriers):
        os.dup2(carrier.fileno(), number)
        carrier.close()
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))
    assert not settings.configured, "One of the libraries has read the settings of the test process."
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    sys.argv = ["fcaudit", *arguments]
    gc.freeze()
    runpy.run_module(module, run_name="__main__")
