"""One event loop for the process's outgoing requests. Cancelling a task is the only true deadline for a socket."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")

_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="outgoing", daemon=True).start()
    return loop


def start(work: Coroutine[Any, Any, Result]) -> Future[Result]:
    with _starting:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(work, loop)


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    return start(work).result()
