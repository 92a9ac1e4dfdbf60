import time
from types import SimpleNamespace

import pytest

from fcaudit import engine
from fcaudit.core.app_values import SigningSecret
from fcaudit.engine.handlers import by_type, hosts
from fcaudit.engine.handlers.attempts import Attempt


@pytest.fixture(autouse=True)
def runner_settings(monkeypatch):
    """The runners get a pool of their own, so that a test can choose its size and its modules."""
    chosen = SimpleNamespace(
        FCAUDIT_ALLOWED_TOOL_HOSTS=["127.0.0.1"],
        FCAUDIT_HANDLERS=["tests.support.handlers"],
        FCAUDIT_PYTHON_PROCESSES=4,
    )
    monkeypatch.setattr(hosts, "settings", chosen)
    monkeypatch.setattr(by_type, "settings", chosen)
    engine.current().run(engine.current().handlers.close())
    yield chosen
    engine.current().run(engine.current().handlers.close())


@pytest.fixture
def attempt():
    def build(**fields):
        usual = {"id": "c-1", "app": "shop", "actor": None, "tool": "act", "arguments": {}, "body": {"call_id": "c-1"}}
        timing = {"timeout_s": 20, "not_after": time.time() + 30}
        return Attempt(**usual | timing | fields, signing_secrets=(SigningSecret("whsec_c2VjcmV0"),))

    return build
