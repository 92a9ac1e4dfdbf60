"""A real fcaudit, started and used as an operator would."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from uuid import uuid4

import httpx
import psutil
import psycopg

from tests.support.api import Api
from tests.support.forking import Forked
from tests.support.services import free_port, until

ROOT = Path(__file__).resolve().parents[2]
_FCAUDIT = [sys.executable, "-m", "fcaudit"]
_NOT_INHERITED = ("FCAUDIT_", "OTEL_", "DJANGO_SETTINGS_MODULE")


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading), os.fdopen(writing, "w")


class Process:
    """One `fcaudit serve`, with all its descendants."""

    def __init__(self, deployment, only=None, port=None, command="serve", env=None, own_group=False):
        # In a process group of its own, as a shell starts it, it can be sent Ctrl-C.
        self.own_group = own_group
        self.deployment, self.only, self.command, self.env = deployment, only, command, env or {}
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = deployment.directory / f"{only or command}-{uuid4().hex[:6]}.log"
        self.start()

    def start(self):
        role = ["--only", self.only] if self.only else []
        arguments = [self.command, "--bind", f"127.0.0.1:{self.port}", *role]
        with self.log.open("a") as log, open(os.devnull) as nothing:
            self.popen = self.deployment.launch(arguments, [nothing, log, log], self.env, self.own_group)

    def wait_for(self, path="/healthz"):
        def answers():
            assert self.popen.poll() is None, self.log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(self.url + path, verify=False).status_code == 200

        until(answers, 90, f"{path} ({self.log})")
        return self

    def family(self):
        with suppress(psutil.NoSuchProcess):
            if self.popen.poll() is None:
                root = psutil.Process(self.popen.pid)
                return [root, *root.children(recursive=True)]
        return []

    def kill(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(60)


class Deployment:
    """A data directory, maybe PostgreSQL and Redis, and the processes that serve from them."""

    # For httpx: the transport that reaches `url`, where that is not the network.
    mounts = None

    def __init__(self, directory, database_url="", redis_url="", program=None, forks=False, **variables):
        self.directory, self.database_url = Path(directory), database_url
        self.program = program or _FCAUDIT
        self.forks = forks
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)} | {
            "FCAUDIT_DATA_DIR": str(self.directory / "data"),
            "FCAUDIT_DATABASE_URL": database_url,
            "FCAUDIT_REDIS_URL": redis_url,
            "FCAUDIT_ALLOWED_TOOL_HOSTS": "127.0.0.1",
            "FCAUDIT_HANDLERS": "tests.support.handlers",
            "PYTHONPATH": str(ROOT),
            **variables,
        }
        self.processes = []
        self._shell = None

    @property
    def url(self):
        return next(process.url for process in self.processes if process.only in (None, "web"))

    def launch(self, arguments, streams, variables=None, own_group=False):
        """A process that a shell would start, or that runs another installation, is never forked."""
        env = self.env | (variables or {})
        is_this_checkout = self.program[:-1] == _FCAUDIT[:-1] and env["PYTHONPATH"] == str(ROOT)
        if self.forks and is_this_checkout and not own_group:
            return Forked(self.program[-1], arguments, env, self.directory, streams)
        options = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
        options["process_group"] = 0 if own_group else None
        return subprocess.Popen([*self.program, *arguments], env=env, cwd=self.directory, **options)

    def start(self, only=None, **options):
        self.processes.append(Process(self, only, **options))
        return self.processes[-1]

    def serve(self):
        self.start().wait_for()
        return self

    def close_shell(self):
        if self._shell:
            self._shell.kill()
            self._shell.wait()
            self._to_shell.close()
            self._from_shell.close()
            self._shell = None

    def close(self):
        self.close_shell()
        for process in self.processes:
            process.kill()

    def run(self, *arguments, check=True, input="", timeout=None):
        """Run an fcaudit command in a process of its own."""
        with ExitStack() as files:
            streams = [files.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
            streams[0].write(input)
            streams[0].seek(0)
            process = self.launch(list(map(str, arguments)), streams)
            files.callback(process.kill)
            code = process.wait(timeout)
            for stream in streams:
                stream.seek(0)
            done = subprocess.CompletedProcess(arguments, code, streams[1].read(), streams[2].read())
        assert not check or done.returncode == 0, done.stderr
        return done

    def quickly(self, *arguments):
        """The output of a command that succeeds, without the time that a new process takes to start."""
        if self._shell is None:
            (given, self._to_shell), (self._from_shell, said) = _pipe(), _pipe()
            with given, said:
                command = ["shell", "-v0", "-c", "import tests.support.command_loop"]
                self._shell = self.launch(command, [given, said, sys.__stderr__])
        print("\t".join(map(str, arguments)), file=self._to_shell, flush=True)
        output = "".join(iter(lambda: self._from_shell.readline() or "\0\n", "\0\n"))
        assert not output.startswith("Traceback"), output
        return output

    def api(self, key, name="", secret=""):
        return Api(self.url, key, name, secret, self.mounts)

    def new_app(self, *flags):
        name = f"app-{uuid4().hex[:8]}"
        lines = self.quickly("createapp", name, *flags).splitlines()
        secret = next(word for line in lines for word in line.split() if word.startswith("whsec_"))
        return self.api(lines[-1], name, secret)

    def new_key(self, app, *flags):
        """The same app through another key, as in `new_key(app, "--scopes", "audit")`.

        Unless the flags name scopes, it has all that such a key may have.
        """
        if "--scopes" not in flags:
            flags += ("--scopes", "turns,audit" if "--actor" in flags else "turns,tools,ownership,audit,settle")
        return self.api(self.quickly("createkey", "--app", app.name, *flags).strip(), app.name, app.secret)

    def sql(self, statement, *parameters):
        """Raw SQL, with %s for parameters."""
        if self.database_url:
            with psycopg.connect(self.database_url, autocommit=True) as connection:
                cursor = connection.execute(statement, parameters or None)
                return cursor.fetchall() if cursor.description else []
        with closing(sqlite3.connect(self.directory / "data/fcaudit.sqlite3", timeout=30)) as connection, connection:
            return connection.execute(statement.replace("%s", "?"), parameters).fetchall()

    def logs(self):
        return "".join(process.log.read_text() for process in self.processes)
