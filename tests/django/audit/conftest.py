"""These tests judge whole databases, so they keep away from the servers that other tests share."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tests.conftest import MODES, _deployment, new_storage
from tests.support.deployment import Deployment
from tests.support.tools import REFUND, refund
from tests.support.trail import stored_id


@pytest.fixture(scope="package", params=MODES)
def server(request, tmp_path_factory):
    with ExitStack() as stack:
        directory = tmp_path_factory.mktemp("audit")
        yield _deployment(
            request, stack, request.param, directory, FCAUDIT_HANDLERS="tests.django.audit.handlers"
        ).serve()


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def recorded(request, tmp_path_factory, endpoint):
    """A stopped deployment with a small trail of several checkpoints, one of whose actors was erased."""
    directory = tmp_path_factory.mktemp("recorded")
    with closing(Deployment(directory, new_storage(request, directory, request.param == "postgresql"))) as server:
        with closing(server.serve().new_app()) as app:
            calls = _record(server, app, endpoint())
        server.processes[0].stop()
        ids = {name: call["id"] for name, call in calls.items()} | {"turn": calls["paid"]["turn"]}
        stored = {name: f"'{stored_id(server, one)}'" for name, one in ids.items()}
        checkpoint = server.directory / "checkpoint.json"
        checkpoint.write_text(server.quickly("checkpoint"))
        yield SimpleNamespace(server=server, app=app.name, ids=ids, stored=stored, checkpoint=checkpoint)


def _record(server, app, tool):
    app.tool("refund", **REFUND, handler=tool.handler)
    app.tool("refund", **REFUND, handler=tool.handler, approval={"when": {"properties": {"amount": {"const": 40}}}})
    app.own("u-7", "ticket", "TKT-A", "TKT-C", "TKT-D")
    app.own("u-8", "ticket", "TKT-B")
    server.quickly("checkpoint")
    calls = {"paid": app.call(*refund(), metadata={"channel": "chat"}), "blocked": app.call(*refund(amount=90))}
    server.quickly("checkpoint")
    calls["erased"] = app.call(*refund("TKT-B"), actor="u-8")
    server.quickly("eraseactor", "--app", app.name, "u-8")
    calls["approved"] = app.call(*refund("TKT-C", 40), wait_s=0)
    app.decide(calls["approved"], True, note="agreed by phone")
    app.wait_until(calls["approved"], "succeeded")
    server.quickly("checkpoint")
    calls["held"] = app.call(*refund("TKT-D", 40), wait_s=0)
    calls["last"] = app.call("refnud", {})
    return calls
