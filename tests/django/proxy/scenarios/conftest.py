"""One set of scenarios for all four protocols, on both databases."""

from contextlib import ExitStack, closing

import pytest

from tests.django.proxy.scenarios.sdks import APPS
from tests.support.api import ok
from tests.support.tools import REFUND


@pytest.fixture
def shop(app):
    """`refund` has a key, and `mail`, `lock` and `unlock` are writes without one. u-7 owns TKT-A and TKT-C."""
    definitions = {"refund": REFUND, "mail": {}, "lock": {}, "unlock": {}}
    tools = [{"name": name, "definition": definition} for name, definition in definitions.items()]
    ok(app.post("tool-file", json={"tools": tools}))
    app.own("u-7", "ticket", "TKT-A", "TKT-C")
    return app


@pytest.fixture(params=APPS)
def talk_to(request, shop, provider):
    """`talk_to(*script)` is an app whose model says that. It streams in a test that asks for `streamed`."""
    streamed = "streamed" in request.fixturenames and request.getfixturevalue("streamed")
    with ExitStack() as stack:

        def start(*script, **upstream):
            started = APPS[request.param](shop, provider.model(*script), streamed, **upstream)
            stack.enter_context(closing(started.client))
            return started

        yield start
