"""Calls an instant tool until its input ends. In a process of its own, so that causing a load does not delay it."""

import json
import select
import sys
import time

import httpx

from tests.support.api import Api


def main(url: str, key: str) -> None:
    app, latencies, failures = Api(url, key), [], []
    app.call("instant", {})
    print("ready", flush=True)
    while not latencies or not select.select([sys.stdin], [], [], 0.05)[0]:
        began = time.monotonic()
        try:
            answer = app.propose(("instant", {})).text
        except httpx.TransportError as error:
            answer = repr(error)
        latencies.append(time.monotonic() - began)
        if '"status":"succeeded"' not in answer:
            failures.append(answer)
    print(json.dumps([latencies, failures]))


if __name__ == "__main__":
    main(*sys.argv[1:])
