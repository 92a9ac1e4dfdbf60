"""Whatever the database's settings or state, caps hold and an answer says truly whether the turn was recorded."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import verdicts
from tests.support.services import until
from tests.support.tools import REFUND, refund


@pytest.fixture(params=["repeatable read", "serializable"])
def strict_default(request, cluster):
    def default(level):
        # A reload changes the sessions that are open too.
        cluster.sql(f"ALTER SYSTEM SET default_transaction_isolation = '{level}'")
        cluster.sql("SELECT pg_reload_conf()")
        until(lambda: cluster.sql("SHOW default_transaction_isolation") == [(level,)])

    default(request.param)
    yield
    default("read committed")


def test_a_cap_holds_under_any_default_isolation(app, ahead, refunds, strict_default, at_once):
    app.tool("refund", **REFUND, handler=refunds.handler, caps=[{"max": 3}])
    app.own("u-7", "ticket", *range(20))

    def send(index):
        response = (app, ahead)[index % 2].propose(refund(str(index)))
        return verdicts(response.json())[0] if response.is_success else response.status_code

    assert Counter(at_once(20, send)) == {"succeeded": 3, "cap_exceeded": 17}
    assert len(refunds.received) == 3


def test_answers_during_an_outage(cluster, app, refunds, latch):
    refunds.reply = lambda _: latch.wait()
    app.tool("refund", **REFUND | {"timeout_s": 60}, handler=refunds.handler)
    app.own("u-7", "ticket", "TKT-C", "TKT-D", "TKT-E")
    with ThreadPoolExecutor(4) as threads:
        patient = threads.submit(app.propose, refund(), wait_s=60)
        hurried = threads.submit(app.propose, refund("TKT-C"), wait_s=2)
        until(lambda: len(refunds.received) == 2)
        with cluster.database_down():
            keyless = threads.submit(app.propose, refund("TKT-D"))
            keyed = threads.submit(app.propose, refund("TKT-E"), headers={"Idempotency-Key": "k"})
            statuses = [request.result().status_code for request in (hurried, keyless, keyed)]
        latch.set()

    assert [patient.result().status_code, *statuses] == [200, 202, 503, 504]
    assert keyed.result().json()["error"]["code"] == "unconfirmed"
    turns = [patient.result().json(), app.finish(hurried.result().json()["id"])]
    assert ([verdicts(turn) for turn in turns], len(refunds.received)) == ([["succeeded"]] * 2, 2)


@pytest.fixture
def commits_are_cut_off(cluster):
    """The connection breaks during the commit of any turn, so the gate cannot tell whether it went through."""
    cluster.sql(
        "CREATE FUNCTION cut_off() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5); RETURN NULL; END';"
        " CREATE CONSTRAINT TRIGGER cut_off AFTER INSERT ON fcaudit_turn INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION cut_off()"
    )
    yield
    cluster.sql("DROP FUNCTION cut_off CASCADE")


def test_a_commit_that_may_have_gone_through_is_unconfirmed(app, refunds, commits_are_cut_off):
    response = app.propose(refund())
    assert (response.status_code, response.json()["error"]["code"]) == (504, "unconfirmed")
    assert refunds.received == []
