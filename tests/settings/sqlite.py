"""The default: a file in WAL mode, as in embedded mode."""

from tests.settings import load

globals().update(load())
