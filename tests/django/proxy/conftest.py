from contextlib import ExitStack, closing

import pytest

from tests.django.proxy.chat import Chat
from tests.support.api import ok
from tests.support.tools import REFUND


@pytest.fixture
def desk(embedded_server):
    """An app with `refund`, on SQLite alone. u-7 owns TKT-A and TKT-C."""
    with closing(embedded_server.new_app()) as api:
        api.tool("refund", **REFUND)
        api.own("u-7", "ticket", "TKT-A", "TKT-C")
        yield api


@pytest.fixture
def chat(request, provider):
    """`chat(*script)` is an app that talks to such a model through the proxy."""
    with ExitStack() as stack:

        def start(*script, app=None, **options):
            started = Chat(app or request.getfixturevalue("desk"), provider.model(*script), **options)
            stack.enter_context(started.client)
            return started

        yield start


@pytest.fixture
def proxied(desk, provider):
    """`proxied(*script)` is such a model as `desk`'s upstream. An SDK reaches it at its `base_url`."""

    def start(*script, **fields):
        model = provider.model(*script)
        ok(desk.put("upstreams/model", json={"url": model.url, **fields}))
        model.base_url = f"{desk.url}/proxy/model"
        return model

    return start


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param
