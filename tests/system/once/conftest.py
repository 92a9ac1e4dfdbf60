"""One deployment for all of this folder: two web hosts whose clocks differ, a small worker, and its own PostgreSQL."""

import shutil
import sys
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.support import services
from tests.support.api import Api
from tests.support.deployment import Deployment

# One tool gets half of the slots.
SLOTS, MAX_BACKLOG = 8, 5


class Cluster(Deployment):
    slots_of_a_tool, max_backlog = SLOTS // 2, MAX_BACKLOG

    def __init__(self, directory, postgres, redis):
        limits = {"FCAUDIT_WORKER_SLOTS": str(SLOTS), "FCAUDIT_MAX_BACKLOG": str(MAX_BACKLOG)}
        program = [sys.executable, "-m", "tests.support.skewed"]
        super().__init__(directory, postgres.url(), redis.url, program, FCAUDIT_HANDLERS="", **limits)
        self.env["FCAUDIT_SETTINGS_MODULE"] = "tests.support.impatient"
        self.postgres = postgres

    def serve(self):
        self.run("migrate")
        self.webs = [self.start("web"), self.start("web", env={"CLOCK_SKEW_S": "0.9"})]
        self.start("worker")
        self.start("scheduler")
        for web in self.webs:
            web.wait_for()
        return self

    @contextmanager
    def database_down(self):
        self.postgres.stop()
        try:
            yield
        finally:
            self.postgres.start()
            self.close_shell()
            for web in self.webs:
                web.wait_for()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    if not (services.postgres_programs() and shutil.which("redis-server")):
        pytest.skip("PostgreSQL or redis-server is not installed")
    with ExitStack() as stack:
        postgres, redis = (stack.enter_context(closing(start())) for start in (services.Postgres, services.Redis))
        yield stack.enter_context(closing(Cluster(tmp_path_factory.mktemp("cluster"), postgres, redis))).serve()


@pytest.fixture
def server(cluster):
    return cluster


@pytest.fixture
def ahead(cluster, app):
    """The same app, through the host whose clock is 0.9 s ahead."""
    with Api(cluster.webs[1].url, app.key) as api:
        yield api
