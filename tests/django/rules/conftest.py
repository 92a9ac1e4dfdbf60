import pytest

from tests.support.shop import Shop


@pytest.fixture
def shop(app, endpoint):
    return Shop(app, endpoint)
