"""The tests in process run each job by hand. A real server runs them unasked."""

from tests.support.admin import visitor
from tests.support.services import until
from tests.support.trail import stored_id


def test_calls_are_sealed_and_counted_and_reports_are_sent(server, app, endpoint):
    hook, call = endpoint(), app.call("made_up", {})
    sealed = "SELECT 1 FROM fcaudit_event WHERE call_id = %s AND seq IS NOT NULL"
    counted = "SELECT 1 FROM fcaudit_rejection WHERE app_id = (SELECT id FROM fcaudit_app WHERE name = %s)"
    until(lambda: server.sql(sealed, stored_id(server, call["id"])), what="the seal")
    until(lambda: server.sql(counted, app.name), what="the count")

    schedule = {"name": "Digest", "frequency": "hourly", "hour": 8, "weekday": 0, "time_zone": "utc"}
    with visitor(server, "operator", app) as operator:
        operator.submit("reports/schedules/new/", **schedule, app=app.name, webhook_url=hook.url, send="")
    until(lambda: hook.received, what="the report")
    assert hook.received[0].body["data"]["totals"]["rejected"] == 1


def test_alerts_are_sent_when_only_the_web_runs(deploy, endpoint):
    server, hook = deploy("celery", FCAUDIT_HANDLERS=""), endpoint()
    server.web = server.start("web")
    server.web.wait_for("/livez")
    app, subscription = (
        server.new_app(),
        {"name": "On call", "kinds": "no_worker", "language": "en", "pause_minutes": 5},
    )
    with visitor(server, "operator", app) as operator:
        operator.submit("alerts/new/", **subscription, app=app.name, webhook_url=hook.url, test="")
    until(lambda: hook.received, what="the alert")
    assert hook.received[0].body["data"]["kind"] == "test"
