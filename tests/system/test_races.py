"""Many copies at once, on SQLite, and on PostgreSQL with two web and two worker processes."""

import time
from collections import Counter

from tests.support.api import Api, verdicts
from tests.support.tools import REFUND, parameters, refund


def test_fifty_at_once(deploy, mode, endpoint, at_once):
    server = deploy(mode, FCAUDIT_HANDLERS="")
    for role in ("web", "web", "worker", "worker") if mode == "celery" else (None,):
        server.start(role)
    urls = [process.wait_for().url for process in server.processes if process.only != "worker"]
    app, tool = server.new_app(), endpoint(lambda _: time.sleep(0.05) or {"ok": True})
    clients = [Api(url, app.key) for url in urls]
    app.own("u-7", "ticket", "A", "B", *range(50))

    def race(call):
        def send(index):
            return clients[index % len(clients)].turn(call(index), conversation=f"c{index}", run="1")

        return Counter(verdicts(turn)[0] for turn in at_once(50, send))

    app.tool("refund", **REFUND, handler=tool.handler)
    assert race(lambda index: refund("A", reason=f"wording {index}")) == {"succeeded": 1, "key_conflict": 49}
    assert race(lambda _: refund("B")) == {"succeeded": 1, "duplicate": 49}
    assert len(tool.received) == 2

    app.tool("refund", **REFUND, handler=tool.handler, caps=[{"sum": "$.amount", "max": 100}])
    assert race(lambda index: refund(str(index), amount=10)) == {"succeeded": 10, "cap_exceeded": 40}
    assert len(tool.received) == 12

    # Each call has a ticket of its own, so they wait in no common queue, and only the cap can stop them.
    prices = endpoint(lambda _: {"items": [10.1, 19.9]})
    app.tool("items", parameters=parameters(ticket_id="string"), effect="read", handler=prices.handler)
    facts = {"items": {"tool": "items", "arguments": {"ticket_id": "args.ticket_id"}}}
    caps = [{"sum_of": "sum(facts.items.items)", "max": 100}]
    app.tool("pay", **REFUND, handler=tool.handler, facts=facts, caps=caps)
    assert race(lambda index: ("pay", refund(str(index))[1])) == {"succeeded": 3, "cap_exceeded": 47}
    assert len(tool.received) == 15
