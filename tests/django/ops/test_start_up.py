"""What a new process loads, since loading is nearly all of the time that it takes to start."""

import subprocess
import sys

import pytest

_HEAVY = {"aiohttp", "celery", "jsonschema_rs", "mcp", "openai", "psycopg", "pydantic", "redis", "rest_framework.views"}


def loaded_by(code, *arguments, env=None):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)", *arguments]
    return set(subprocess.check_output(command, env=env, text=True).splitlines()[-1].split())


def loaded_by_command(server, *arguments):
    return loaded_by("from fcaudit.cli import main; main()", *arguments, env=server.env)


def test_the_client_loads_no_heavy_library():
    loaded = loaded_by("from fcaudit.client import *")
    assert "httpx2" in loaded
    assert not loaded & (_HEAVY | {"django", "docstring_parser", "pydantic_core"})


def test_verifying_a_signature_loads_no_http_client():
    assert not loaded_by("from fcaudit.client import verify_signature") & {"asyncio", "httpx2", "fcaudit.providers"}


@pytest.mark.sqlite_only
def test_a_plain_command_loads_no_heavy_library_page_or_migration(socket_server, app):
    loaded = loaded_by_command(socket_server, "createkey", "--app", app.name)
    assert "fcaudit.registry.keys" in loaded
    assert not loaded & (_HEAVY | {"httpx2", "fcaudit.admin.pages", "fcaudit.core.checks"})
    assert not [name for name in loaded if name.startswith("fcaudit.migrations.0")]


@pytest.mark.sqlite_only
def test_the_admins_checks_find_its_pages(socket_server):
    """The tag leaves out the check of the URLs, which would load the pages too."""
    assert "fcaudit.registry.apps_admin" in loaded_by_command(socket_server, "check", "--tag", "admin")
