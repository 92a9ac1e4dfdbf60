"""An app-run call's one hand-out goes to the newest request that is still connected."""

import json
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from tests.support.api import ok
from tests.support.tools import REFUND, refund

# Nothing shows from outside that a request has begun to wait.
ARRIVAL_S = 0.2


@pytest.fixture
def held(app):
    app.tool("refund", **REFUND, approval={})
    app.own("u-7", "ticket", "TKT-A")
    return app.call(*refund(), wait_s=0, headers={"Idempotency-Key": "k"})


@pytest.fixture(params=["GET", "POST"])
def waiting(request, cluster, app, held):
    """`waiting(0, 1)` gives a connection to each of these hosts, with a request that waits for the held call."""
    name, arguments = refund()
    turn = {"actor": "u-7", "dialect": "plain", "proposal": [{"id": "c0", "name": name, "arguments": arguments}]}
    asked = {
        "GET": (f"/api/v1/turns/{held['turn']}?wait_s=10", None),
        "POST": ("/api/v1/turns", json.dumps(turn | {"wait_s": 10})),
    }
    headers = {"Authorization": f"Bearer {app.key}", "Idempotency-Key": "k"}

    def connect(*hosts):
        connections = [stack.enter_context(closing(HTTPConnection("127.0.0.1", cluster.webs[n].port))) for n in hosts]
        for connection in connections:
            connection.request(request.param, *asked[request.param], headers)
        time.sleep(ARRIVAL_S)
        return connections

    with ExitStack() as stack:
        yield connect


def executes(connection):
    return json.load(connection.getresponse())["calls"][0]["execute"]


@pytest.mark.parametrize(("older_hosts", "newest_host"), [((0, 0, 0), 0), ((0, 1, 1), 0), ((0, 0, 1), 1)])
def test_the_newest_request_gets_it(app, held, waiting, older_hosts, newest_host):
    older, [newest] = waiting(*older_hosts), waiting(newest_host)
    ok(app.decide(held, True))
    assert executes(newest)
    ok(app.settle(held, "succeeded"))
    assert not any(map(executes, older))


def test_an_older_request_gets_it_when_the_newer_ones_hang_up(app, held, waiting):
    [older] = waiting(0)
    for newer in waiting(0, 0, 1, 1):
        newer.close()
    ok(app.decide(held, True))
    assert executes(older)


def test_it_is_kept_for_the_retry_when_nobody_is_connected(app, held, waiting):
    waiting(0)[0].close()
    ok(app.decide(held, True))
    time.sleep(ARRIVAL_S)
    assert executes(*waiting(1))
