"""The process in which Python handlers run, one call at a time. It is killed when a call overruns."""

import importlib
import json
import signal
import sys
import traceback
from collections.abc import Coroutine
from multiprocessing.connection import Connection
from typing import Any

from fcaudit.handling import HANDLERS, CallInfo, Refusal


def _encode(result: Any) -> bytes | None:
    """None for binary data. Whatever the result is like, the call has succeeded."""
    if isinstance(result, bytes | bytearray | memoryview):
        return None
    for spell in (lambda: result, lambda: str(result)):
        try:
            return json.dumps(spell(), default=str, ensure_ascii=False).encode(errors="backslashreplace")
        except Exception:
            continue
    return None


def _call(name: str, call: dict[str, Any], arguments: dict[str, Any]) -> tuple[str, Any]:
    if name not in HANDLERS:
        return "missing", None
    try:
        result = HANDLERS[name](CallInfo(**call), **arguments)
        if isinstance(result, Coroutine):
            import asyncio

            result = asyncio.run(result)
    except Refusal as refusal:
        return "refused", str(refusal)
    except BaseException as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return "raised", f"{type(error).__name__} in {frame.name}, line {frame.lineno}: {error}"
    return "returned", _encode(result)


def main(descriptor: int, modules: list[str]) -> None:
    worker = Connection(descriptor)
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            worker.send(f"FCAUDIT_HANDLERS names {module!r}, which did not import: {type(error).__name__}: {error}")
            return
    try:
        worker.send(None)
        while True:
            seconds, *request = worker.recv()
            # SIGALRM's default action ends the process, so the deadline holds even if the worker has died.
            signal.setitimer(signal.ITIMER_REAL, seconds)
            reply = _call(*request)
            signal.setitimer(signal.ITIMER_REAL, 0)
            worker.send(reply)
    except (EOFError, OSError):
        return


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
