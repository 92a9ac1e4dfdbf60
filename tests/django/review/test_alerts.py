import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from standardwebhooks import Webhook

from fcaudit.api.proxy.recorder import ADOPTED_BY
from fcaudit.engine.worker import worker
from fcaudit.models import Alert, App, Subscription
from fcaudit.ops.jobs import JOBS
from fcaudit.ops.serving import worker_monitor
from fcaudit.registry.tools import syncing
from fcaudit.review.alerts import delivery, subscriptions
from fcaudit.review.alerts.kinds import KINDS
from tests.support.admin import text_of, visitor
from tests.support.api import ok
from tests.support.services import until
from tests.support.tools import parameters, refund
from tests.support.trail import roll_up

pytestmark = pytest.mark.usefixtures("socket_server")

SITE = "https://gate.example.com"


class Desk:
    """An operator with one subscription, and a clock of its own for the gathering of alerts."""

    def __init__(self, server, app, operator, hook):
        self.server, self.app, self.operator, self.hook = server, app, operator, hook
        self.fields = {"app": app.name, "name": "Desk", "language": "en", "pause_minutes": 5, "enabled": "on"}
        self.ahead, self._read = timedelta(), 0

    def subscribe(self, *kinds, **fields):
        self.fields |= {"kinds": list(kinds or KINDS)}
        answer = self.operator.submit("alerts/new/", **self.fields | (fields or {"webhook_url": self.hook.url}))
        assert "is saved" in text_of(answer.text), text_of(answer.text)
        self.page = f"alerts/{Subscription.objects.latest('pk').pk}/"

    def look(self, after_s=0):
        self.ahead += timedelta(seconds=after_s)
        roll_up(self.server)
        JOBS["raise_alerts"].run()

    def told(self, after_s=0):
        """What the webhook gets, once any news has had time to calm down."""
        self.look(after_s)
        self.look(10)
        return self.sent()

    def sent(self):
        JOBS["send_alerts"].run()
        new, self._read = self.hook.received[self._read :], len(self.hook.received)
        return [Webhook(self.app.secret).verify(one.raw, one.headers)["data"] for one in new]

    def retry(self):
        due = datetime.now(UTC) if self.server.database_url else str(datetime.now(UTC).replace(tzinfo=None))
        self.server.sql("UPDATE fcaudit_delivery SET due_at = %s WHERE due_at IS NOT NULL AND alert_id > 0", due)
        JOBS["send_alerts"].run()

    def open(self, url):
        return self.operator.page(url.removeprefix(SITE))


@pytest.fixture
def desk(server, app, operator, endpoint, settings, monkeypatch):
    settings.FCAUDIT_PUBLIC_URL = SITE
    desk = Desk(server, app, operator, endpoint())
    monkeypatch.setattr(subscriptions, "timezone", SimpleNamespace(now=lambda: timezone.now() + desk.ahead))
    Subscription.objects.all().delete()
    return desk


def hold(app, count=1):
    return app.turn(*[("pay", {"n": n}) for n in range(count)], wait_s=0)["calls"]


def test_a_storm_of_approvals_gives_one_message_however_many_processes_look(desk, app, at_once):
    def look(_):
        with closing(connection):
            JOBS["raise_alerts"].run()
            JOBS["send_alerts"].run()

    app.tool("pay", parameters=parameters(n="integer"), effect="read", approval={"when": {}})
    hold(app)
    desk.subscribe("approval")
    assert desk.told() == []

    for _ in range(3):
        decided, *_ = hold(app, 5)
        desk.look(8)
    assert desk.sent() == []
    ok(app.decide(decided, False))
    desk.ahead += timedelta(seconds=10)
    at_once(4, look)
    [alert] = desk.sent()
    assert (alert["kind"], alert["count"], alert["text"]) == ("approval", 14, "14 calls await approval")
    assert [(item["tool"], item["calls"]) for item in alert["items"]] == [("pay", 14)]
    assert alert["url"] == f"{SITE}/admin/approvals/?app={app.name}"

    [late] = hold(app)
    assert desk.told() == []
    [alert] = desk.told(after_s=300)
    assert (alert["count"], alert["url"]) == (1, f"{SITE}/admin/fcaudit/call/{late['id']}/change/")
    assert desk.told(after_s=300) == []


def test_a_storm_that_goes_on_is_told_of_within_a_minute(desk, app):
    app.tool("pay", parameters=parameters(n="integer"), effect="read", approval={"when": {}})
    desk.subscribe("approval")
    for _ in range(8):
        hold(app)
        desk.look(9)
    assert [alert["count"] for alert in desk.sent()] == [8]


def test_a_call_that_waits_for_its_user_awaits_no_approval_yet(desk, app):
    app.tool("pay", parameters=parameters(n="integer"), confirm="Pay?", approval={"when": {}})
    desk.subscribe("approval")
    [call] = hold(app)
    assert desk.told() == []
    ok(app.post(f"calls/{call['id']}/confirmation", json={"actor": "u-7", "confirm": True}))
    until(lambda: app.audit(call)["status"] == "held")
    assert [alert["count"] for alert in desk.told()] == [1]


def test_an_outcome_is_unknown_and_then_contradicted(desk, server, app, operator):
    app.tool("pay", parameters=parameters(n="integer"), effect="write")
    reporter = server.new_key(app, "--scopes", "turns")
    desk.subscribe("unknown_outcome", "contradicted_outcome")
    call = app.call("pay", {"n": 1})
    ok(reporter.settle(call, "unknown"))
    [alert] = desk.told()
    assert (alert["text"], call["id"] in alert["url"]) == ("1 outcome is unknown", True)

    operator.submit(f"fcaudit/call/{call['id']}/settle/", outcome="failed")
    for expected in (["1 outcome is contradicted"], []):
        assert reporter.settle(call, "succeeded", result="paid").status_code == 409
        assert [alert["text"] for alert in desk.told(after_s=300)] == expected


def test_a_burst_of_adopted_tools_gives_one_message_that_names_the_writes_first(desk, app):
    def adopt(*names, by=ADOPTED_BY):
        declared = {name: {"description": "", "parameters": parameters()} for name in names}
        syncing.adopt(App.objects.get(name=app.name), declared, called=(), by=by, may_add=True, may_change=True)

    adopt("earlier")
    desk.subscribe("tool_adopted", webhook_url=desk.hook.url, recipients="ops@example.com")
    adopt(*(f"get_{n:03}" for n in range(499)))
    desk.look()
    adopt("refund")
    adopt("replayed", by="replay")
    [alert] = desk.told(after_s=5)
    assert (alert["kind"], alert["text"], len(alert["items"])) == ("tool_adopted", "500 new tools were adopted", 10)
    assert alert["url"].endswith(f"/guards/?app={app.name}")
    named = [(item["tool"], item["effect"], item["effect_assumed"]) for item in alert["items"]]
    assert named[:2] == [("refund", "write", True), ("get_000", "undeclared", False)]
    text = delivery.as_email(Alert.objects.get(pk=alert["id"])).text
    assert "refund: assumed to be a write" in text
    assert "get_000: undeclared, so its repeats are not stopped" in text
    assert desk.told(after_s=300) == []

    adopt("later")
    [alert] = desk.told(after_s=300)
    assert alert["count"] == 1
    assert "later" in desk.open(alert["url"])


def test_an_undeclared_tool_that_is_repeated_is_asked_about_once(desk, app):
    app.tool("poll", effect="undeclared")
    desk.subscribe("undeclared_repeat", "new_problem")
    for expected in (["Does 1 repeated tool read or write?"], []):
        for _ in range(2):
            ok(app.settle(app.call("poll", {}, run="r-1"), "succeeded", result="busy"))
        alerts = desk.told(after_s=300)
        assert [alert["text"] for alert in alerts] == expected
        assert all('id="effect-question"' in desk.open(alert["url"]) for alert in alerts)


def test_a_problem_is_new_and_later_comes_back(desk, app, refunds, operator):
    app.call(*refund("TKT-B"))
    desk.subscribe("new_problem", "returned_problem")
    app.turn(refund("TKT-B"), refund(amount=90), refund(amount=91))
    [alert] = desk.told()
    assert (alert["text"], alert["items"][0]["reason"]) == ("1 problem is new", "out_of_range")
    page = alert["url"].removeprefix(SITE)

    for _ in range(2):
        operator.submit(page, action="resolve")
        assert desk.told(after_s=300) == []
        app.call(*refund(amount=90))
        assert [(one["text"], one["url"]) for one in desk.told()] == [("1 problem has come back", alert["url"])]

    operator.submit(page, action="resolve")
    operator.submit(page, action="mute", until="2999-01-01")
    app.call(*refund(amount=90))
    assert desk.told(after_s=300) == []


def test_a_jump_in_blocks_is_told_once_until_the_share_has_come_down(desk, app):
    def traffic(good, bad):
        app.turn(*[("find", {"n": 1})] * good, *[("find", {"n": "x"})] * bad, wait_s=0)
        return desk.told(after_s=300)

    app.tool("find", parameters=parameters(n="integer"), effect="read")
    desk.subscribe("blocks_jumped")
    assert traffic(45, 5) + traffic(40, 10) == []
    [alert] = traffic(20, 30)
    [item] = alert["items"]
    assert (item["tool"], item["calls"], item["percent"], item["usual_percent"]) == ("find", 50, 60, 15)
    assert len(desk.open(alert["url"].replace("blocked/", "blocked.csv")).splitlines()) == 1 + 30
    assert traffic(10, 40) + traffic(50, 0) == []
    assert len(traffic(0, 50)) == 1


def test_check_mode_and_a_replay_page_nobody(desk, server, app, refunds, operator, tmp_path):
    app.tool("pay", parameters=parameters(n="integer"), approval={"when": {}})
    app.turn(*[refund()] * 50, mode="check")
    desk.subscribe()
    app.turn(("pay", {"n": 1}), *[refund(amount=90)] * 50, mode="check")
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps({"actor": "u-7", "dialect": "plain", "proposal": [{"name": "made_up", "arguments": {}}]}))
    server.quickly("replay", "--app", app.name, log)
    assert desk.told() == []
    assert "unknown_tool" in operator.page("blocked/")


def test_looking_for_news_never_reads_all_of_an_apps_calls(embedded_server):
    with closing(embedded_server.new_app()) as app, visitor(embedded_server, "operator", app) as operator:
        Desk(embedded_server, app, operator, None).subscribe(recipients="ops@example.com")
        app.tool("find", parameters=parameters(n="integer"), effect="read")
        app.turn(*[("find", {"n": "x"})] * 40)
    roll_up(embedded_server)
    with CaptureQueriesContext(connection) as queries:
        JOBS["raise_alerts"].run()
    with connection.cursor() as cursor:
        plans = [step for one in queries for *_, step in cursor.execute(f"EXPLAIN QUERY PLAN {one['sql']}").fetchall()]
    large = [step for step in plans if re.search(r"fcaudit_(call|event|rejection|callcount) ", step)]
    assert large
    assert [step for step in large if re.search(r"^SCAN|_by_\w+ \(app_id=\?\)|event_seq", step)] == []


def test_no_worker_is_told_of_without_one_but_a_restart_is_not(desk, server):
    def stand_in(after_s):
        desk.ahead += timedelta(seconds=after_s)
        worker_monitor.stand_in()
        return [alert["text"] for alert in desk.sent()]

    def comes_back():
        server.start_worker()
        until(worker.any_alive)
        assert stand_in(300) == []

    desk.subscribe("no_worker")
    server.stop_worker()
    assert stand_in(0) + stand_in(50) == []
    comes_back()
    for _ in range(2):
        server.stop_worker()
        assert [stand_in(seconds) for seconds in (0, 50, 10, 600)] == [[], [], ["No worker is alive"], []]
        assert "No worker is alive, so" in desk.operator.read("alerts/")
        comes_back()


def test_email_and_chat_hold_nothing_from_a_model_or_a_user(desk, server, app, smtp, operator):
    hostile, chat = "<!channel> <https://evil.example|x>", desk.hook
    app.tool("_pay_", parameters=parameters(n="integer"), extra_fields="reject")
    desk.subscribe("new_problem", name="<b>Desk</b>", recipients="ops@example.com", slack_url=chat.url)
    app.turn((hostile, {}), ("_pay_", {"n": 1, "ann_smith": hostile}), actor="ann_smith")
    desk.look()
    desk.look(10)
    JOBS["send_alerts"].run()
    JOBS["email_alerts"].run()

    [message], [post] = smtp.handler.messages, chat.received
    assert message["Subject"] == f"[fcaudit] {app.name}: 2 problems are new"
    text, page = (message.get_body([kind]).get_content() for kind in ("plain", "html"))
    assert "<b>" not in page
    assert list(post.body) == ["text"]
    assert "`unexpected_field _pay_`" in post.body["text"]
    links = re.findall(r"<(.*?)\|", post.body["text"])
    assert len(links) == 3
    for link in links:
        assert (link in text, link in page, bool(desk.open(link))) == (True, True, True)
    everything = text + page + post.body["text"] + str(server.sql("SELECT * FROM fcaudit_alert"))
    assert not re.search("channel|evil|ann_smith", everything)


def test_emails_are_in_the_subscriptions_language(desk, smtp):
    for language in ("zh-hans", "en"):
        desk.subscribe(language=language, recipients="ops@example.com", test="")
    JOBS["email_alerts"].run()
    pages = [message.get_body(["html"]).get_content() for message in smtp.handler.messages]
    assert [re.findall(r'<html lang="(.*?)"', page) for page in pages] == [["zh-hans"], ["en"]]


def test_a_webhooks_address_is_secret_and_retries_follow_its_correction(desk, server, app, operator, endpoint):
    wrong = endpoint(lambda _: (404, {"message": f"No route {wrong.url}"}))
    secret = wrong.url.rpartition("/")[2]
    desk.subscribe(slack_url=wrong.url, test="")
    desk.retry()
    assert "retrying Slack webhook at 127.0.0.1 The receiver refused it" in operator.read("alerts/")
    stored = [server.sql(f"SELECT * FROM fcaudit_{table}") for table in ("subscription", "delivery")]
    audited = server.sql("SELECT kind, data FROM fcaudit_event WHERE subject LIKE %s", "alert subscription %")
    assert not re.search(rf"/{secret}\b", str([stored, audited, operator.read("alerts/"), operator.read(desk.page)]))
    assert wrong.url not in operator.page(desk.page)

    # An empty field keeps the address.
    operator.submit(desk.page, **desk.fields)
    desk.retry()
    operator.submit(desk.page, **desk.fields, slack_url=desk.hook.url)
    desk.retry()
    assert (len(wrong.received), len(desk.hook.received)) == (2, 1)
    assert "sent Slack webhook" in operator.read("alerts/")


@pytest.mark.parametrize("how", ["removed", "deleted"])
def test_retries_stop_with_their_address(desk, server, app, operator, endpoint, how):
    down = endpoint(lambda _: (503, {}))
    desk.subscribe(webhook_url=down.url)
    operator.submit(f"{desk.page}test/")
    desk.retry()
    if how == "removed":
        operator.submit(desk.page, **desk.fields, remove_webhook="on", recipients="ops@example.com")
    else:
        operator.submit(desk.page, delete="")
    assert "stopped" in operator.read("alerts/")
    desk.retry()
    assert len(down.received) == 1
    changes = re.findall(r"alerts[ _](\w+)", operator.read("changes/"), re.IGNORECASE)
    assert changes == ["changed" if how == "removed" else "deleted", "tested", "created"]


def test_what_happened_during_a_pause_is_no_news(desk, app, operator):
    desk.subscribe("new_problem")
    operator.submit(desk.page, **desk.fields | {"enabled": ""})
    app.call("made_up", {})
    assert desk.told() == []
    operator.submit(desk.page, **desk.fields)
    assert desk.told() == []


def test_a_stale_form_undoes_nothing(desk, operator):
    desk.subscribe()
    [seen] = re.findall(r'name="seen" value="(.*?)"', operator.page(desk.page))
    operator.submit(desk.page, **desk.fields, recipients="ann@example.com")
    answer = operator.submit(desk.page, **desk.fields | {"name": "Renamed"}, seen=seen)
    assert "Nothing was saved" in text_of(answer.text)
    assert "ann@example.com" in operator.read("alerts/")


def test_the_form_names_each_mistake(desk, server, app, operator):
    fields = desk.fields | {"kinds": "approval", "recipients": "ops@example.com"}
    for field, value, message in [
        ("recipients", "", "the alerts will go nowhere"),
        ("recipients", "ops", "ops is not an email address"),
        ("kinds", [], "Choose at least one"),
        ("slack_url", "ftp://127.0.0.1/", "Give an http or https address"),
        ("webhook_url", "http://localhost/hook", "FCAUDIT_ALLOWED_TOOL_HOSTS"),
        ("app", "another", "Select a valid choice"),
    ]:
        assert message in text_of(operator.submit("alerts/new/", **fields | {field: value}).text)
    with visitor(server, "reviewer", app) as reviewer:
        assert reviewer.submit("alerts/new/", **fields).status_code == 403
        assert re.search("needs the role operator.*Nobody is alerted yet", reviewer.read("alerts/"))
