"""IBM's ContextForge, in a virtual environment of its own, with all that reaches out switched off."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import httpx

from benchmarks.speed.targets import SCHEMA, Tool, arguments, spawn
from tests.support import services
from tests.support.deployment import ROOT

_PACKAGES = ("mcp-contextforge-gateway[redis]==1.1.0", "psycopg[binary]")
_VENV = ROOT / ".venv/peer"
_PYTHON = _VENV / "bin/python"
_OFF = (
    *("RATE_LIMITING_ENABLED", "MCPGATEWAY_CATALOG_ENABLED", "MCPGATEWAY_A2A_ENABLED", "LLMCHAT_ENABLED"),
    *("DCR_ENABLED", "OAUTH_DISCOVERY_ENABLED", "OTEL_ENABLE_OBSERVABILITY"),
)
_AUDIT = ("AUDIT_TRAIL_ENABLED", "STRUCTURED_LOGGING_DATABASE_ENABLED", "OBSERVABILITY_ENABLED")
_SECRETS = ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD", "PLATFORM_ADMIN_PASSWORD")


def install(python: str) -> None:
    uv = Path(sys.executable).with_name("uv")
    if not _PYTHON.exists():
        subprocess.run([uv, "venv", "-q", "--no-python-downloads", "--python", python, _VENV], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "--python", _PYTHON, *_PACKAGES], check=True)


class Peer:
    """`fast` skips the TLS set-up that it otherwise does for each call, even to a plain HTTP tool."""

    path, runs_tool = "/rpc", True

    def __init__(self, stack: ExitStack, tool: Tool, postgres: services.Postgres, *, fast: bool, audit: bool) -> None:
        self.port = services.free_port()
        url = f"http://127.0.0.1:{self.port}"
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = os.environ | dict.fromkeys(_OFF, "false") | dict.fromkeys(_AUDIT, str(audit).lower())
        env |= {name: f"Aa1!{secrets.token_urlsafe(40)}" for name in (*_SECRETS, "DEFAULT_USER_PASSWORD")}
        env |= {
            "DATABASE_URL": postgres.new_database().replace("postgresql:", "postgresql+psycopg:"),
            "REDIS_URL": stack.enter_context(closing(services.Redis())).url,
            "CACHE_TYPE": "redis",
            "SSRF_ALLOW_LOCALHOST": "true",
            "SKIP_SSL_VERIFY": str(fast).lower(),
            "LOG_LEVEL": "ERROR",
        }
        log = stack.enter_context((directory / "log").open("w"))
        options = {"env": env, "cwd": directory, "stderr": log}
        subprocess.run([_PYTHON, "-m", "mcpgateway.bootstrap_db"], check=True, stdout=log, **options)
        server = ["gunicorn", "mcpgateway.main:app", "-k", "uvicorn.workers.UvicornWorker", "-w", 2]
        # On one shared socket a single worker often accepts every client, which would leave the peer one core.
        server += ["--reuse-port", "--bind", f"127.0.0.1:{self.port}", "--timeout", 240]
        spawn(stack, [_PYTHON, "-m", *server], f"{url}/health", stdout=log, **options)

        token = [_PYTHON, "-m", "mcpgateway.utils.create_jwt_token", "-u", "admin@example.com", "--admin"]
        self.key = subprocess.check_output(token, text=True, **options).split()[-1]
        rest = {"url": f"{tool.url}/noop", "integration_type": "REST", "request_type": "POST"}
        declaration = {"tool": {"name": "noop", "input_schema": SCHEMA, **rest}}
        headers = {"Authorization": f"Bearer {self.key}"}
        httpx.post(f"{url}/tools", json=declaration, headers=headers, timeout=60).raise_for_status()

    def body(self) -> dict:
        return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "noop", "arguments": arguments()}}

    def succeeded(self, answer: bytes) -> bool:
        return b"done" in answer and b'"isError":true' not in answer
