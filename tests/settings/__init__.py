"""Settings for the test process: fcaudit's own, on a data directory that ends with the run."""

import os
import runpy
import tempfile
from pathlib import Path
from unittest import mock


def load(**given):
    """fcaudit reads its variables as it always does. Those of the developer's shell are hidden from it."""
    scratch = tempfile.TemporaryDirectory(prefix="fcaudit-tests-", ignore_cleanup_errors=True)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("FCAUDIT_", "OTEL_"))} | {
        "FCAUDIT_DATA_DIR": f"{scratch.name}/data",
        "FCAUDIT_ALLOWED_TOOL_HOSTS": "127.0.0.1",
        "FCAUDIT_HANDLERS": "tests.support.handlers",
        **given,
    }
    with mock.patch.dict(os.environ, variables, clear=True):
        settings = {name: value for name, value in runpy.run_module("fcaudit.settings").items() if name.isupper()}
    log = Path(scratch.name) / "in-process.log"
    settings["LOGGING"]["handlers"]["stderr"] |= {"class": "logging.FileHandler", "filename": log, "mode": "w"}
    return settings | {
        "TESTS_SCRATCH": scratch,
        "TESTS_LOG": log,
        # The real hasher is slow on purpose.
        "PASSWORD_HASHERS": ["django.contrib.auth.hashers.MD5PasswordHasher"],
    }
