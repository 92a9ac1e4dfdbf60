"""Here `server` is fcaudit inside the test process, on the database that the settings name.

A test goes through Django's test client, starts with an empty database, and rolls back. One that needs a socket,
a second thread or the worker's timers asks for `socket_server`. Then `server` and `app` use that, and commit.
"""

import os
import shutil
from contextlib import closing, contextmanager
from itertools import groupby
from unittest import mock
from urllib.parse import urlsplit

import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from fcaudit.audit import stored
from fcaudit.audit.privacy import erasure, retention
from fcaudit.registry.tools import python_handlers
from fcaudit.review.counts import rollup
from tests.support.deployment import ROOT
from tests.support.in_process import InlineServer, SocketServer
from tests.support.inline import inline_engine


def commits(test):
    return "socket_session" in test.fixturenames


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """In each file the tests that commit come last, so that their rows are cleared away only once."""
    items[:] = [item for _, in_file in groupby(items, lambda item: item.path) for item in sorted(in_file, key=commits)]


@pytest.fixture(scope="session")
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if connection.vendor == "postgresql" else ""


def count_everything(seconds=None):
    """A page gives up after a few seconds, so whether it was current would depend on how busy the machine is."""
    rollup.count_all()
    return True


@pytest.fixture(scope="session")
def django_db_setup(request, database_url, django_db_blocker, worker_id):
    """The database is new for each run, so Django need not make a test copy of it."""
    if database_url:
        address = urlsplit(database_url)
        connection.settings_dict.update(PORT=address.port, NAME=address.path[1:])
    if database_url or worker_id == "master":
        with django_db_blocker.unblock():
            call_command("migrate", verbosity=0, skip_checks=True)
    else:
        shutil.copytree(request.getfixturevalue("migrated_sqlite"), settings.FCAUDIT_DATA_DIR, dirs_exist_ok=True)
    # The processes of Python handlers import from the checkout.
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)), mock.patch.object(rollup, "catch_up", count_everything):
        yield


def _either_server(request):
    return request.getfixturevalue("socket_server" if commits(request) else "inline_server")


@pytest.fixture
def server(request):
    """A test that uses it runs on both databases."""
    return _either_server(request)


@pytest.fixture
def embedded_server(request):
    """The same, for what cannot differ between the databases. Such a test runs on SQLite alone."""
    return _either_server(request)


# Tests that roll back.


@pytest.fixture(scope="session")
def inline_session(database_url, django_db_setup):
    with closing(InlineServer(database_url)) as server:
        yield server


@pytest.fixture
def last_ids(django_db_setup, django_db_blocker):
    """Clears away what earlier tests committed. Afterwards it stores the ids in this list as SQLite's last ones.

    A rollback makes SQLite give the same ids again, unlike PostgreSQL. The next test's app would then inherit what
    this process remembers of this one's, such as how much of its rate limit is spent.
    """
    with django_db_blocker.unblock():
        while SocketServer.used:
            SocketServer.used.pop().empty()
    yield (ids := [])
    if ids:
        with django_db_blocker.unblock(), transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("DELETE FROM sqlite_sequence")
            cursor.executemany("INSERT INTO sqlite_sequence VALUES (%s, %s)", ids)


@contextmanager
def _without_steps_that_need_a_commit():
    """Inside a transaction, no snapshot can begin and SQLite's files cannot be cleaned. The audit tests do both."""
    with (
        mock.patch.object(stored, "snapshot", transaction.atomic),
        mock.patch.object(erasure, "_clean_file", return_value=True),
        mock.patch.object(retention, "flush_log", return_value=True),
    ):
        yield


@pytest.fixture
def inline_server(inline_session, last_ids, db):
    """`last_ids` comes before `db`, so that it begins and ends outside the test's transaction."""
    inline_session.transport.from_other_threads.clear()
    with inline_engine(), _without_steps_that_need_a_commit():
        python_handlers.publish_lists()
        yield inline_session
    if connection.vendor == "sqlite":
        last_ids += inline_session.sql("SELECT name, seq FROM sqlite_sequence")
    assert not inline_session.transport.from_other_threads, "This test needs `socket_server`."


# Tests that commit.


@pytest.fixture(scope="session")
def socket_session(database_url, django_db_setup, django_db_blocker):
    """For fixtures that outlast a test. The worker does too, so the database stays open to it."""
    with django_db_blocker.unblock(), closing(SocketServer(database_url)) as server:
        yield server


@pytest.fixture
def socket_server(socket_session):
    """The ASGI application on Uvicorn, with a real worker. Rows of earlier tests may be there, so keep to your app."""
    socket_session.start_worker()
    return socket_session


@pytest.fixture(scope="module")
def empty_database(socket_session):
    """For tests that commit and also judge the whole database: they find no rows of other modules."""
    socket_session.empty()


@pytest.fixture
def at_once(at_once, socket_server):
    """Threads that race need connections of their own."""
    return at_once


@pytest.fixture
def latch(socket_server, latch):
    """A handler that is held needs a worker that runs beside the test."""
    return latch
