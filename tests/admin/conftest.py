import re

import pytest

from tests.support.admin import visitor
from tests.support.tools import parameters


@pytest.fixture
def operator(server, app):
    with visitor(server, "operator", app) as person:
        yield person


@pytest.fixture
def payments(app, endpoint):
    """The tool `pay`: 100 or more waits for approval, and 13 leaves its outcome unknown."""
    tool = endpoint(lambda received: (500, {}) if received.arguments["amount"] == 13 else {"paid": True})
    held = {"when": {"properties": {"amount": {"minimum": 100}}}}
    schema = parameters(invoice="string", amount={"type": "integer", "maximum": 500})
    app.tool("pay", parameters=schema, key=["$.invoice"], approval=held, handler=tool.handler)
    return tool


@pytest.fixture
def address():
    """`address(page, pattern)` is the first link or form target that matches."""
    return lambda page, pattern: re.search(rf'(?:href|action)="(/admin/{pattern})"', page)[1]
