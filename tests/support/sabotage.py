"""`fcaudit`, with a fault built in. The product itself has no hook for this.

SABOTAGE=claims: no write takes its key.
SABOTAGE=crashes: the whole server is killed at the point named in the file `crash-at`, and started again.
"""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import django

from fcaudit.cli import main

ARMED = Path("crash-at")


def crash_if_armed(point):
    with suppress(FileNotFoundError):
        if ARMED.read_text() == point:
            ARMED.unlink()
            os.killpg(0, signal.SIGKILL)


def around(owner, attribute, name_of):
    original = getattr(owner, attribute)

    def wrapped(*arguments):
        name = name_of(*arguments)
        crash_if_armed(f"before {name}")
        result = original(*arguments)
        crash_if_armed(f"after {name}")
        return result

    setattr(owner, attribute, wrapped)


def install_crash_points():
    from fcaudit.audit.change import Change
    from fcaudit.execution import bus
    from fcaudit.runners import http

    around(bus, "dispatch", lambda _: "dispatch")
    run_handler = http.run

    async def run_with_crashes(handler, attempt):
        crash_if_armed("before the handler")
        outcome = await run_handler(handler, attempt)
        crash_if_armed("after the handler")
        return outcome

    http.run = run_with_crashes
    record = Change._call_event

    def record_with_crashes(change, call, kind, **columns):
        crash_if_armed(f"before committing {kind}")
        change.after_commit(lambda: crash_if_armed(f"after committing {kind}"))
        record(change, call, kind, **columns)

    Change._call_event = record_with_crashes


def serve_again_and_again():
    # Imported once, so that each new life starts quickly.
    for module in ("fcaudit.urls", "fcaudit.serving.roles", "fcaudit.serving.celery_roles", "fcaudit.runners.http"):
        import_module(module)
    while child := os.fork():
        if os.waitpid(child, 0)[1] != signal.SIGKILL:
            sys.exit(1)
        Path("crashed").touch()
    os.setpgid(0, 0)
    main()


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "fcaudit.settings"
    django.setup()
    if sys.argv[1] != "serve":
        main()
    elif os.environ["SABOTAGE"] == "claims":
        import_module("fcaudit.policy.claims").Ledger._take_key = lambda *_: None
        main()
    else:
        install_crash_points()
        serve_again_and_again()
