"""The last release, taken from git history, for comparing this checkout with it."""

import subprocess
from pathlib import Path

import pytest

from tests.support.deployment import ROOT

pytest.register_assert_rewrite(f"{__name__}.stories")

COMMIT = "8321127"


def in_history() -> bool:
    return subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode == 0


def unpack(directory: Path) -> Path:
    """With `directory` as PYTHONPATH, the release runs on this environment's dependencies."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return directory
