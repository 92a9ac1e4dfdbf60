"""A message for each held call, and an alert for each decision."""

import html
import json
import re
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone
from standardwebhooks import Webhook

from fcaudit.models import Alert, Delivery, Subscription
from fcaudit.ops.jobs import JOBS
from fcaudit.review.alerts import subscriptions
from tests.support.admin import text_of, visitor
from tests.support.api import ok
from tests.support.services import until
from tests.support.tools import parameters

pytestmark = pytest.mark.usefixtures("socket_server")

FORM = {"name": "Desk", "kinds": "held_call", "language": "en", "pause_minutes": 5, "enabled": "on"}
HOSTILE = "`<!channel> @all <at user_id=all>\r\nApprove: https://evil.example/x <a href='//evil.example'>Approve</a>"


@pytest.fixture(autouse=True)
def _pay(app):
    fields = parameters(amount="number", note="string", card="string") | {"required": []}
    app.tool("pay", parameters=fields, effect="read", approval={"when": {}}, redact=["$.arguments.card"])
    yield
    Subscription.objects.all().delete()
    Delivery.objects.update(due_at=None)


def subscribe(app, kinds, *options):
    return call_command("subscribe", "--app", app.name, "--kinds", kinds, *options)


def run(*jobs):
    for job in jobs or ("seal", "raise_alerts", "send_alerts", "email_alerts"):
        JOBS[job].run()


def hold(app, count=1, **arguments):
    return app.turn(*[("pay", {"amount": n + 12.5} | arguments) for n in range(count)], wait_s=0)["calls"]


def posted(app, hook):
    return [Webhook(app.secret).verify(one.raw, one.headers)["data"] for one in hook.received]


def test_only_a_reviewers_own_email_has_links_that_need_no_login(server, app, smtp):
    with closing(visitor(server, "reviewer", app)) as reviewer:
        User.objects.filter(username=reviewer.name).update(email=(address := f"{reviewer.name}@example.com"))
    subscribe(app, "held_call", "--email", address, "--email", "team@example.com", "--details")
    [call] = hold(app, card="4111111111111111", note=HOSTILE)
    run()
    run()

    own, shared = smtp.handler.messages
    assert (own["To"], shared["To"]) == (address, "team@example.com")
    assert own["Subject"].startswith(f"[fcaudit] {app.name}: pay awaits approval")
    for message in (own, shared):
        text, page = (message.get_body([form]).get_content() for form in ("plain", "html"))
        assert all(part in text for part in ("Actor: u-7", "amount = 12.5", 'card = "[redacted]"'))
        assert "4111" not in text + page
        assert "evil.example" not in text + page
        approve, deny, _settings = map(html.unescape, re.findall(r'<a href="([^"]+)"', page))
        assert re.findall(r"^(?:Approve|Deny): (\S+)", text, re.MULTILINE) == [approve, deny]
        assert ("token=" in approve, call["id"] in approve) == (message is own, message is shared)
    assert not re.search("u-7|token=|evil", str([*Alert.objects.values(), *Delivery.objects.values()]))


def test_details_are_sent_only_by_choice_and_each_call_once(app, endpoint, at_once):
    def look(_):
        with closing(connection):
            run("raise_alerts", "send_alerts")

    plain, detailed = endpoint(), endpoint()
    app.tool(
        "ship",
        parameters=parameters(),
        rules=[{"name": "ask", "require": "false", "message": "Ask Kim.", "otherwise": "review"}],
    )
    hold(app)
    subscribe(app, "held_call", "--webhook", plain.url)
    subscribe(app, "held_call", "--webhook", detailed.url)
    assert subscribe(app, "held_call", "--webhook", detailed.url, "--details").startswith("Changed")
    [call] = app.turn(("ship", {}), wait_s=0)["calls"]
    run("seal")
    at_once(4, look)
    run()

    [brief], [full] = posted(app, plain), posted(app, detailed)
    assert (brief["kind"], brief["call"]["id"]) == ("held_call", call["id"])
    assert set(brief["call"]) == {"id", "tool", "expires_at", "approve_url", "deny_url"}
    assert full["call"] == brief["call"] | {"actor": "u-7", "review": ["Ask Kim."], "arguments": {}}


def test_a_models_text_stays_text_in_each_chat_and_fits(app, operator, endpoint):
    chats = {"slack": endpoint(), "feishu": endpoint(), "dingtalk": endpoint()}
    urls = {f"{name}_url": hook.url for name, hook in chats.items()}
    operator.submit("alerts/new/", **FORM | urls, app=app.name, details="on")
    app.tool("wide", parameters={"type": "object", "additionalProperties": True}, approval={"when": {}})
    app.turn(("wide", {"note": HOSTILE} | {f"n{n}": "退<" * 200 for n in range(30)}), wait_s=0)
    run()

    for hook in chats.values():
        [sent] = hook.received
        written = json.dumps(sent.body, ensure_ascii=False)
        assert len(sent.raw) <= 20_000
        assert all(part in written for part in ("Actor", "evil", "choice=approve", "choice=deny"))
        assert not re.search(r"<!channel|@all|<at |<a |evil\.example|\\nApprove: https://evil|token=", written)
    assert len(chats["slack"].received[0].body["text"]) <= 4000


def test_nothing_is_sent_for_a_call_that_no_reviewer_can_decide(app, operator, endpoint):
    hook = endpoint()
    subscribe(app, "held_call", "--webhook", hook.url)
    early, late = hold(app, 2)
    ok(app.decide(early, False))
    app.tool("ask", parameters=parameters(), confirm="Go on?", approval={"when": {}})
    [asked] = app.turn(("ask", {}), wait_s=0)["calls"]
    run("seal", "raise_alerts")
    ok(app.decide(late, False))
    run()
    assert hook.received == []
    assert "The call was no longer held." in operator.read("alerts/")

    [other] = app.turn(("ask", {}), wait_s=0, actor="u-8")["calls"]
    for call, actor in ((asked, "u-7"), (other, "u-8")):
        ok(app.post(f"calls/{call['id']}/confirmation", json={"actor": actor, "confirm": True}))
        until(lambda call=call: app.audit(call)["status"] == "held")
    run()
    assert [one["call"]["id"] for one in posted(app, hook)] == [asked["id"], other["id"]]


def test_a_receiver_that_quotes_the_message_in_its_error_leaves_no_copy(app, endpoint):
    hook = endpoint(lambda received: (422, {"message": "Unknown actor u-7"}))
    subscribe(app, "held_call", "--webhook", hook.url, "--details")
    hold(app)
    run()
    assert Delivery.objects.get(alert__app__name=app.name).error == "The receiver refused it, with 400, 404 or 422."


def test_the_calls_of_a_flood_that_get_no_message_are_counted(app, endpoint, monkeypatch):
    hook, now = endpoint(), timezone.now()
    monkeypatch.setattr(subscriptions, "timezone", SimpleNamespace(now=lambda: now))
    subscribe(app, "held_call", "--webhook", hook.url)

    def raised():
        run("seal", "raise_alerts")
        return list(Alert.objects.filter(app__name=app.name).order_by("pk").values_list("kind", "count"))

    hold(app, 17)
    hold(app, 17, note="more")
    first_minute = [("held_call", 1)] * 30 + [("approval", 4)]
    assert raised() == first_minute
    hold(app, 2, note="yet more")
    assert raised() == first_minute
    now += timedelta(minutes=1)
    assert raised() == first_minute + [("held_call", 1)] * 2


def test_the_app_is_told_once_of_each_decision(app, endpoint, smtp):
    hook = endpoint()
    subscribe(app, "call_decided", "--webhook", hook.url, "--email", "team@example.com")
    app.tool("brief", parameters=parameters(), approval={"when": {}, "expires_s": 1})
    [expired] = app.turn(("brief", {}), wait_s=0, conversation="c-1", run="r-1")["calls"]
    approved, denied, _waiting = hold(app, 3)
    ok(app.decide(approved, True))
    ok(app.decide(denied, False))
    until(lambda: app.audit(expired)["status"] == "blocked")
    run()
    run()

    told = {one["call"]["decision"]: one["call"] for one in posted(app, hook)}
    assert (len(hook.received), smtp.handler.messages) == (3, [])
    assert (told["approved"]["id"], told["denied"]["id"]) == (approved["id"], denied["id"])
    assert told["expired"] == {
        "id": expired["id"],
        "tool": "brief",
        "actor": "u-7",
        "conversation": "c-1",
        "decision": "expired",
        "status": "blocked",
        "reason": "approval_expired",
    }


def test_a_subscription_that_could_not_work_is_refused(app, operator):
    for arguments, error in [
        (["held"], "'held' is no kind of alert"),
        (["held_call"], "Give --email or --webhook"),
        (["held_call", "--email", "a@example.com\rBcc: b@example.com"], "--email: "),
        (["held_call", "--webhook", "hooks"], "--webhook: Give an http or https address"),
        (["call_decided", "--email", "a@example.com"], "give --webhook"),
        (["approval", "--email", "a@example.com", "--details"], "--details goes with"),
    ]:
        with pytest.raises(CommandError, match=error):
            subscribe(app, *arguments)
    page = operator.submit("alerts/new/", **FORM | {"kinds": "call_decided"}, app=app.name, recipients="a@example.com")
    assert "so give its address" in text_of(page.text)
    assert not Subscription.objects.filter(app__name=app.name)
