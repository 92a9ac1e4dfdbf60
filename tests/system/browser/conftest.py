"""A test that asks for `person` runs in its module's `SETUP`, or with `--every-setup` in all eight."""

import shutil
from itertools import product

import pytest
from playwright.sync_api import sync_playwright

from tests.support.admin import visitor
from tests.support.browser import Person, Setup

EVERY_SETUP = [Setup(*one) for one in product(("embedded", "celery"), ("en", "zh-hans"), ("laptop", "phone"))]

# The furthest from what the tests in process use.
USUAL_SETUP = Setup("celery", "zh-hans", "phone")


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        own = getattr(metafunc.module, "SETUP", USUAL_SETUP)
        metafunc.parametrize(
            "setup", EVERY_SETUP if metafunc.config.getoption("--every-setup") else [own], ids="-".join
        )


@pytest.fixture
def mode(setup):
    return setup.mode


# Playwright keeps an event loop running in this thread, so it must not outlast the module.
@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def person(chromium, server, setup):
    """`person(role, *apps)` logs a new user in. The test fails on any error in their console."""
    people = []

    def log_in(role="superuser", *apps):
        people.append(Person(chromium, server, visitor(server, role, *apps), setup))
        return people[-1]

    yield log_in
    for one in people:
        one.page.close()
    assert [fault for one in people for fault in one.faults] == []
