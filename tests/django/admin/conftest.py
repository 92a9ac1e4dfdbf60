import re

import pytest

from tests.support.admin import visitor


@pytest.fixture
def operator(server, app):
    with visitor(server, "operator", app) as person:
        yield person


@pytest.fixture
def address():
    """`address(page, pattern)` is the first link or form target that matches."""
    return lambda page, pattern: re.search(rf'(?:href|action)="(/admin/{pattern})"', page)[1]
