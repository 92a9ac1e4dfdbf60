"""docker-compose.yml without a Docker engine: Compose reads it, and each service runs as a plain process.

Only addresses and paths are changed, from a container's to this machine's.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.support import services
from tests.support.api import Api, ok
from tests.support.deployment import ROOT
from tests.support.services import free_port, until

SECRETS = ("FCAUDIT_SECRET_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD")
THROUGH_PROXY = {"X-Forwarded-Proto": "https", "Host": "fcaudit.example.com"}


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    """`compose(NAME=value)` runs `docker compose config` with those lines in .env."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and b"Docker Compose" in _run([*command, "version"]).stdout:
            break
    else:
        pytest.skip("Docker Compose 2 is not installed")
    directory = tmp_path_factory.mktemp("compose")
    shutil.copy(ROOT / "docker-compose.yml", directory)

    def config(**variables):
        (directory / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        return _run([*command, "config", "--format", "json"], cwd=directory, env={"PATH": os.environ["PATH"]})

    return config


def _run(command, **options):
    return subprocess.run(command, capture_output=True, timeout=90, **options)


class Stack:
    def __init__(self, config, postgres, directory, exits):
        self.services, self.directory, self.exits = config["services"], directory, exits
        self.web_port, self.postgres_port, self.redis_port = free_port(), postgres.port, free_port()
        self.url = f"http://127.0.0.1:{self.web_port}"

    def _local(self, text, container):
        text = text.replace("$$", "$").replace("/tmp/", f"{self.directory}/{container}-")
        text = text.replace("/backups/", f"{self.directory}/backups/")
        text = re.sub(r"@postgres:|@redis:", "@127.0.0.1:", text).replace("0.0.0.0", "127.0.0.1")
        ports = {"8000": self.web_port, "5432": self.postgres_port, "6379": self.redis_port}
        return re.sub(r"(?<![\w-])(8000|5432|6379)\b", lambda found: str(ports[found[0]]), text)

    def _options(self, container):
        given = self.services[container.split("-")[0]]["environment"]
        programs = [Path(sys.executable).parent, services.postgres_programs(), os.environ["PATH"]]
        env = {name: self._local(value, container) for name, value in given.items()}
        env |= {"PATH": os.pathsep.join(map(str, programs)), "FCAUDIT_DATA_DIR": str(self.directory / container)}
        return {"env": env, "cwd": self.directory}

    def run(self, container, *command):
        return _run([self._local(word, container) for word in command], text=True, **self._options(container))

    def up(self, container, *more):
        command = [self._local(word, container) for word in self.services[container.split("-")[0]]["command"]]
        with (self.directory / f"{container}.log").open("w") as log:
            process = subprocess.Popen([*command, *more], stdout=log, stderr=log, **self._options(container))
        self.exits.callback(process.wait)
        self.exits.callback(process.kill)
        return process

    def is_healthy(self, container):
        form, *command = self.services[container.split("-")[0]]["healthcheck"]["test"]
        return self.run(container, *(["sh", "-c"] if form == "CMD-SHELL" else []), *command).returncode == 0

    def wait_for(self, *containers):
        for container in containers:
            until(lambda container=container: self.is_healthy(container), 90, f"{container} ({self.directory})")


@pytest.fixture(scope="module")
def stack(compose, postgres, tmp_path_factory):
    """The databases and the web service are up."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    settings = {"FCAUDIT_ALLOWED_TOOL_HOSTS": "127.0.0.1", "FCAUDIT_ALLOWED_HOSTS": "fcaudit.example.com"}
    done = compose(**{name: secrets.token_hex(32) for name in SECRETS}, **settings)
    assert (done.returncode, done.stderr) == (0, b"")
    with ExitStack() as exits:
        stack = Stack(json.loads(done.stdout), postgres, tmp_path_factory.mktemp("stack"), exits)
        # What the postgres image does with its variables.
        given = stack.services["postgres"]["environment"]
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(f"CREATE USER {given['POSTGRES_USER']} CREATEDB PASSWORD '{given['POSTGRES_PASSWORD']}'")
            connection.execute(f"CREATE DATABASE {given['POSTGRES_DB']} OWNER {given['POSTGRES_USER']}")
        assert not any(map(stack.is_healthy, ["redis", "web", "worker", "beat"]))
        stack.up("redis", "--bind", "127.0.0.1")
        stack.wait_for("postgres", "redis")
        stack.up("web")
        stack.wait_for("web")
        stack.key = stack.run("web", "fcaudit", "createapp", "shop").stdout.split()[-1]
        yield stack


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(compose, missing):
    done = compose(**{name: "x" for name in SECRETS if name != missing})
    assert done.returncode != 0
    assert missing.encode() in done.stderr


def test_the_deployment_checks_are_clean(stack):
    done = stack.run("web", "fcaudit", "check", "--deploy", "--fail-level", "DEBUG")
    assert (done.stdout + done.stderr).strip() == "System check identified no issues (0 silenced)."


def test_the_services_run_calls_and_workers_scale(stack, endpoint):
    assert httpx.get(f"{stack.url}/healthz").json()["error"]["code"] == "no_worker"
    assert httpx.get(f"{stack.url}/livez").status_code == 200
    assert not {"ports", "container_name"} & set(stack.services["worker"])
    first, second, beat = map(stack.up, ["worker-1", "worker-2", "beat"])
    stack.wait_for("worker-1", "worker-2", "beat")
    until(lambda: httpx.get(f"{stack.url}/healthz").status_code == 200)

    with closing(Api(stack.url, stack.key)) as app:
        app.tool("ping", effect="read", handler=endpoint().handler)
        for worker in (first, second):
            assert app.call("ping", {})["status"] == "succeeded"
            worker.terminate()
            assert worker.wait(30) == 0
    assert httpx.get(f"{stack.url}/healthz").status_code == 503
    beat.terminate()
    assert beat.wait(30) == 0

    os.utime(stack.directory / "beat-heartbeat", (0, 0))
    assert not stack.is_healthy("beat")


def test_behind_the_proxy_pages_need_tls(stack):
    plain = httpx.get(f"{stack.url}/admin/login/", headers=THROUGH_PROXY | {"X-Forwarded-Proto": "http"})
    assert plain.headers["Location"] == "https://fcaudit.example.com/admin/login/"
    secure = httpx.get(f"{stack.url}/admin/login/", headers=THROUGH_PROXY)
    assert "Secure" in secure.headers["Set-Cookie"]
    assert "max-age=31536000" in secure.headers["Strict-Transport-Security"]
    assert httpx.get(f"{stack.url}/admin/login/", headers=THROUGH_PROXY | {"Host": "other.test"}).status_code == 400


def test_behind_the_proxy_keys_need_tls(stack):
    with closing(Api(stack.url, stack.key)) as app:
        app.turn(("one", {}), ("two", {}))
        page = app.get("calls", params={"limit": 1}, headers=THROUGH_PROXY)
        assert ok(page)["next"].startswith("https://fcaudit.example.com/api/v1/calls?")
        assert "max-age=31536000" in page.headers["Strict-Transport-Security"]
        plain = app.get("calls", headers=THROUGH_PROXY | {"X-Forwarded-Proto": "http"})
        assert (plain.status_code, plain.json()["error"]["code"]) == (400, "https_required")


def test_a_backup_restores_in_another_container(stack):
    saved = stack.run("web", "fcaudit", "backup", "/backups/monday")
    assert saved.returncode == 0, saved.stderr
    url = stack.services["web"]["environment"]["FCAUDIT_DATABASE_URL"]
    created = stack.run("postgres", "psql", url, "-c", "CREATE DATABASE fcaudit_restored")
    assert created.returncode == 0, created.stderr
    on_the_new_database = ["env", f"FCAUDIT_DATABASE_URL={url}_restored", "fcaudit"]
    for command in (["restore", "/backups/monday"], ["createkey", "--app", "shop"]):
        done = stack.run("web-2", *on_the_new_database, *command)
        assert done.returncode == 0, done.stderr


def test_the_containers_have_what_a_backup_needs(compose):
    """A volume that the image's user owns, and a pg_dump as new as the server."""
    found = json.loads(compose(**dict.fromkeys(SECRETS, "x")).stdout)["services"]
    image = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    owned = re.search(r"useradd --uid 10001 .*install -d -o fcaudit -g fcaudit -m 700 ([/\w ]+)", image, re.DOTALL)[1]
    for name in ("web", "worker", "beat"):
        mounts = [(one["type"], one["target"]) for one in found[name]["volumes"] if not one.get("read_only")]
        assert mounts == [("volume", directory) for directory in owned.split()]
        assert ("volume", "/backups") in mounts
    assert "postgresql-client" in image
    # Debian 12 has the programs of PostgreSQL 15.
    assert (image.split()[0].rpartition("-")[2], found["postgres"]["image"]) == ("bookworm", "postgres:15")


def test_the_image_does_not_run_as_root_and_copies_only_what_its_context_holds():
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    assert [line for line in lines if line.startswith("USER")] == ["USER 10001:10001"]
    copied = {path for line in lines if re.match("COPY [^-]", line) for path in line.split()[1:-1]}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / path).exists() for path in copied)
