import pytest

from tests.support.admin import visitor


@pytest.fixture
def operator(server, app):
    """Logged in, and limited to the test's own app."""
    client = visitor(server, "operator", app)
    yield client
    client.close()
