"""What the tests share. `server` is a real fcaudit, once in each mode, except in tests/django."""

import fcntl
import gc
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support import release as releases
from tests.support import services
from tests.support.deployment import ROOT, Deployment
from tests.support.provider import Provider
from tests.support.tool_server import ToolServer
from tests.support.tools import REFUND, parameters

MODES = ("embedded", "celery")
ON_BOTH_DATABASES = {"server", "empty_database"}

# The tests of each share servers that are slow to start, so one worker takes the whole folder.
KEPT_TOGETHER = {ROOT / "tests/system/browser", ROOT / "tests/system/once"}


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")
    parser.addoption(
        "--every-setup", action="store_true", help="run browser tests on each database, language and device"
    )


def pytest_itemcollected(item):
    group = item.path.parent if item.path.parent in KEPT_TOGETHER else item.path
    item.add_marker(pytest.mark.xdist_group(str(group.relative_to(ROOT))))


def pytest_collection_modifyitems(config, items):
    """The run on PostgreSQL repeats only the tests in process that could differ there."""
    on_postgresql = os.environ.get("DJANGO_SETTINGS_MODULE", "").endswith(".postgresql")

    def belongs(item):
        if not on_postgresql:
            return not item.get_closest_marker("postgresql_only")
        uses_database = item.get_closest_marker("django_db") or ON_BOTH_DATABASES & set(item.fixturenames)
        may_differ = uses_database and not item.get_closest_marker("sqlite_only")
        return may_differ and item.path.is_relative_to(ROOT / "tests/django")

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests import every provider's SDK. The garbage collector need not search all that, meanwhile or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def shared():
    """The folder of public recordings beside the checkout."""
    if not (ROOT.parent / "shared/data").is_dir():
        pytest.skip("../shared/data, with the public recordings, is not beside the checkout")
    return ROOT.parent / "shared"


@pytest.fixture(scope="session")
def postgres():
    if not services.postgres_programs():
        pytest.skip("PostgreSQL is not installed")
    with closing(services.Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def migrated_postgres(postgres, tmp_path_factory):
    """The name of a database to copy, which is far quicker than migrating another."""
    url = postgres.new_database()
    Deployment(tmp_path_factory.mktemp("migrated"), url, forks=True).run("migrate")
    return url.rpartition("/")[2]


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory, worker_id):
    """Likewise, a data directory. The first worker that needs it makes it for all."""
    own = tmp_path_factory.getbasetemp()
    of_the_run = own if worker_id == "master" else own.parent
    with (of_the_run / "migrated.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (data := of_the_run / "migrated-data").exists():
            deployment = Deployment(tmp_path_factory.mktemp("migrated"), forks=True)
            deployment.run("migrate")
            (deployment.directory / "data/secret.key").unlink()
            (deployment.directory / "data").rename(data)
    return data


def new_storage(request, directory, on_postgres, empty=False):
    """Gives the database's URL. Unless it is to be `empty`, it already has its tables."""
    if on_postgres:
        template = [] if empty else [request.getfixturevalue("migrated_postgres")]
        return request.getfixturevalue("postgres").new_database(*template)
    if not empty:
        shutil.copytree(request.getfixturevalue("migrated_sqlite"), directory / "data")
    return ""


def _deployment(request, stack, mode, directory, empty=False, **options):
    urls = {"database_url": new_storage(request, directory, mode == "celery", empty)}
    redis = None
    if mode == "celery":
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        redis = stack.enter_context(closing(services.Redis()))
        urls["redis_url"] = redis.url
    deployment = stack.enter_context(closing(Deployment(directory, forks=True, **urls, **options)))
    deployment.mode, deployment.redis = mode, redis
    return deployment


@pytest.fixture(scope="session")
def embedded_server(request, tmp_path_factory):
    """For what cannot differ between the modes."""
    with ExitStack() as stack:
        yield _deployment(request, stack, "embedded", tmp_path_factory.mktemp("embedded")).serve()


@pytest.fixture(scope="session")
def celery_server(request, tmp_path_factory, postgres):
    with ExitStack() as stack:
        yield _deployment(request, stack, "celery", tmp_path_factory.mktemp("celery")).serve()


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture
def server(request, mode):
    """Shared by the whole run: a test keeps to its own app, and stops nothing."""
    return request.getfixturevalue(f"{mode}_server")


@pytest.fixture
def deploy(request, tmp_path_factory):
    """`deploy(mode, VARIABLE=…)` gives a deployment of the test's own, not yet serving. `empty=True` has no tables."""
    with ExitStack() as stack:
        yield lambda mode, **options: _deployment(request, stack, mode, tmp_path_factory.mktemp(mode), **options)


@pytest.fixture
def app(server):
    with closing(server.new_app()) as api:
        yield api


@pytest.fixture(scope="session")
def release(request, tmp_path_factory):
    """The source of the last release, or of the one given as an indirect parameter, in a folder of that name."""
    version = getattr(request, "param", "0.2")
    commit = releases.COMMITS[version]
    if not (shutil.which("git") and releases.in_history(commit)):
        pytest.skip(f"the release, {commit}, is not in this checkout's git history")
    (directory := tmp_path_factory.mktemp("release") / version).mkdir()
    return releases.unpack(directory, commit)


@pytest.fixture(scope="session")
def endpoint():
    """`endpoint(reply)` makes a new HTTP tool."""
    with ToolServer() as tools:
        yield tools.endpoint
        tools.shutdown()


@pytest.fixture(scope="session")
def provider():
    """`provider.model(*replies)` makes a new scripted model."""
    with Provider() as server:
        yield server
        server.shutdown()


@pytest.fixture
def refunds(app, endpoint):
    """The `refund` tool's endpoint. u-7 owns TKT-A, and u-8 owns TKT-B."""
    tool = endpoint(lambda received: {"refunded": received.arguments["amount"]})
    app.tool("refund", **REFUND, handler=tool.handler)
    app.own("u-7", "ticket", "TKT-A")
    app.own("u-8", "ticket", "TKT-B")
    return tool


@pytest.fixture
def payments(app, endpoint):
    """The tool `pay`: 100 or more waits for approval, and 13 leaves its outcome unknown."""
    tool = endpoint(lambda received: (500, {}) if received.arguments["amount"] == 13 else {"paid": True})
    held = {"when": {"properties": {"amount": {"minimum": 100}}}}
    schema = parameters(invoice="string", amount={"type": "integer", "maximum": 500})
    app.tool("pay", parameters=schema, key=["$.invoice"], approval=held, handler=tool.handler)
    return tool


@pytest.fixture
def at_once():
    """`at_once(count, action)` calls `action(index)` in that many threads, released together."""

    def run(count, action):
        start = threading.Barrier(count)

        def when_all_are_ready(index):
            start.wait()
            return action(index)

        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(when_all_are_ready, range(count)))

    return run


@pytest.fixture
def latch():
    """Holds a handler until the test sets it."""
    event = threading.Event()
    yield event
    event.set()
