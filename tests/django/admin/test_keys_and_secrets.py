"""Listing, revoking and expiry of API keys, and the overlap of signing secrets, by command and in the admin."""

import re
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from django.core.management import CommandError
from django.utils import timezone

from fcaudit.api.base import AsyncApiKeyView
from fcaudit.client import BadSignature, verify_signature
from fcaudit.engine.handlers import http
from fcaudit.models import Allowance, ApiKey, App, Event
from fcaudit.review.delivery import sending
from tests.django.proxy.scenarios.sdks import APPS
from tests.support.api import ok
from tests.support.provider import Call, Reply
from tests.support.services import until
from tests.support.tools import parameters

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def listed(server, app, key):
    headings, *rows = (re.split(r"  +", line) for line in server.quickly("listkeys", "--app", app.name).splitlines())
    return next(dict(zip(headings, row, strict=False)) for row in rows if row[0] == key[:12])


def test_a_key_shows_its_last_use_and_an_old_one_is_not_called_unused(server, app, operator):
    new = server.new_key(app, "--label", "Till")
    assert listed(server, app, new.key)["LAST USED"] == "never"
    assert "never used" in operator.read("fcaudit/apikey/", q="Till")
    before = timezone.now().replace(second=0, microsecond=0)
    ok(new.get("tools"))
    assert before <= datetime.fromisoformat(listed(server, app, new.key)["LAST USED"] + "Z") <= timezone.now()
    Allowance.objects.all().delete()
    assert listed(server, app, new.key)["LAST USED"] == "unknown"
    assert "not recorded" in operator.read("fcaudit/apikey/", q="Till")


@pytest.mark.parametrize("length", [12, None], ids=["prefix", "whole"])
def test_a_key_is_revoked_once_and_only_in_its_own_app(server, app, length):
    given = app.key[:length]
    for name, wrong in ((server.new_app().name, given), (app.name, "fca_"), (app.name, "")):
        with pytest.raises(CommandError, match="has no API key") as refusal:
            server.quickly("revokekey", "--app", name, wrong)
        assert app.key not in str(refusal.value)
    ok(app.get("tools"))
    assert "Revoked" in server.quickly("revokekey", "--app", app.name, given)
    assert "already" in server.quickly("revokekey", "--app", app.name, given)
    assert (app.get("tools").status_code, listed(server, app, app.key)["STATE"]) == (401, "revoked")
    assert Event.objects.filter(kind="key_revoked").count() == 1


def test_a_prefix_that_two_keys_share_revokes_neither(server, app):
    server.new_key(app)
    ApiKey.objects.update(prefix=app.key[:12])
    with pytest.raises(CommandError, match="2 API keys"):
        server.quickly("revokekey", "--app", app.name, app.key[:12])


def test_an_expiry_is_a_duration_or_a_date_in_the_future(server, app, operator):
    dated = server.new_key(app, "--expires", "2999-06-30T18:00+08:00")
    assert listed(server, app, dated.key)["EXPIRES"] == "2999-06-30 10:00"
    assert Event.objects.filter(kind="key_created").latest("pk").data["expires_at"] == "2999-06-30T10:00:00+00:00"
    operator.submit("fcaudit/apikey/add/", app=app.name, scopes=["turns"], expires_at="90d")
    made = ApiKey.objects.latest("pk")
    assert round((made.expires_at - made.created_at) / timedelta(days=1)) == 90
    for wrong in ("soon", "30", "0s", "2020-01-01", "9999999999d"):
        with pytest.raises(CommandError, match="expiry"):
            server.new_key(app, "--expires", wrong)
        assert (
            "he expiry" in operator.submit("fcaudit/apikey/add/", app=app.name, scopes="turns", expires_at=wrong).text
        )
    assert ApiKey.objects.latest("pk") == made


def test_an_expired_key_is_told_so_by_every_way_in(server, app, operator):
    brief = server.new_key(app, "--expires", "1h", "--label", "Till")
    ok(brief.propose())
    ApiKey.objects.filter(label="Till").update(expires_at=datetime(2020, 1, 1, tzinfo=UTC))
    for response in (
        brief.propose(),
        brief.get("events"),
        brief.post(f"{app.url}/mcp", json=PING),
        brief.post(f"{app.url}/mcp/{app.name}", json=PING),
        brief.post(f"{app.url}/proxy/llm/chat/completions", json={}),
    ):
        assert (response.status_code, response.json()["error"]["code"]) == (401, "key_expired")
        assert "expired at 2020-01-01 00:00:00 UTC" in response.text
    assert listed(server, app, brief.key)["STATE"] == "expired"
    for state, shown in (("expired", brief), ("in_force", app)):
        assert re.findall(r"fca_\w{8}", operator.read("fcaudit/apikey/", state=state)) == [shown.key[:12]]


@pytest.fixture
def expire_open_request(monkeypatch):
    """Calling it does what the clock would do to the open request of an API key that has an expiry."""
    opened, watch = [], AsyncApiKeyView._until_expiry

    def noting(view, handling, expires_at):
        opened.append(view)
        return watch(view, handling, expires_at)

    monkeypatch.setattr(AsyncApiKeyView, "_until_expiry", noting)
    return lambda: opened[-1].hung_up.get_loop().call_soon_threadsafe(opened[-1]._expire, timezone.now())


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("socket_server")
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("sdk", APPS)
def test_an_open_request_to_the_proxy_ends_with_its_key(
    server, app, provider, expire_open_request, at_once, sdk, streamed
):
    app.tool("mail")
    model = provider.model(Reply("Well", Call("mail"), breaks="hangs"))
    talk = APPS[sdk](server.new_key(app, "--expires", "1h"), model, streamed)

    def ask():
        with pytest.raises(Exception, match="API key expired"):
            talk.say("Mail it.")

    steps = [ask, lambda: until(lambda: model.received) and expire_open_request()]
    at_once(2, lambda index: steps[index]())
    talk.client.close()
    assert ok(app.get("calls"))["results"] == []


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("socket_server")
def test_an_open_mcp_stream_ends_with_its_key(server, app, endpoint, expire_open_request):
    app.tool("mail", handler=endpoint().handler, confirm="Mail it?")
    brief = server.new_key(app, "--expires", "1h", "--actor", "u-7")
    hello = PING | {"method": "initialize", "params": {"capabilities": {"elicitation": {}}}}
    session = brief.post(f"{app.url}/mcp", json=hello).headers["Mcp-Session-Id"]
    headers = {"Mcp-Session-Id": session, "Accept": "text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
    call = PING | {"method": "tools/call", "params": {"name": "mail", "arguments": {}}}
    with brief.stream("POST", f"{app.url}/mcp", json=call, headers=headers) as response:
        events = (line for line in response.iter_lines() if line.startswith("data:"))
        assert "elicitation/create" in next(events)
        expire_open_request()
        [last] = events
    assert "key_expired" in last


@pytest.fixture
def accepted(app, endpoint):
    """`accepted(*secrets)` says which of them pass on all of a handler, a resolver and a webhook."""
    tool, resolver, webhook = endpoint(), endpoint(lambda received: {"A": "owned"}), endpoint()
    ok(app.put("resolvers/ticket", json={"handler": resolver.handler}))
    owned = {"parameters": parameters(id="string"), "resources": [{"path": "$.id", "type": "ticket"}]}
    app.tool("look", effect="read", handler=tool.handler, **owned)

    def passes(secret, request):
        try:
            return bool(verify_signature(secret, request.raw, request.headers, clock_allowance_s=600))
        except BadSignature:
            return False

    def check(*secrets):
        assert app.call("look", {"id": "A"})["status"] == "succeeded"
        delivery = mock.Mock(message_id="1", channel="webhook")
        sending.post(delivery, App.objects.get(name=app.name), webhook.url, {"type": "alert"})
        by_handler, *others = ([passes(s, one.received[-1]) for s in secrets] for one in (tool, resolver, webhook))
        assert others == [by_handler] * 2
        return by_handler

    return check


def test_both_secrets_sign_until_the_overlap_ends(server, app, accepted, monkeypatch):
    def rotate(*options):
        return server.quickly("rotatesecret", "--app", app.name, *options).strip()

    second = rotate("--overlap", "1m")
    assert accepted(app.secret, second) == [True, True]
    third = rotate()
    assert accepted(app.secret, second, third) == [True, True, True]
    with monkeypatch.context() as later:
        later.setattr(http, "datetime", mock.Mock(now=lambda zone: datetime.now(zone) + timedelta(minutes=2)))
        assert accepted(app.secret, second, third) == [False, True, True]
    assert "Only the newest" in rotate("--end-overlap")
    assert "No old secret" in rotate("--end-overlap")
    assert accepted(second, third) == [False, True]
    fourth, fifth = rotate(), rotate("--overlap", "0")
    assert accepted(third, fourth, fifth) == [False, False, True]
    trail = list(Event.objects.filter(kind__startswith="secret_").order_by("pk"))
    assert [event.kind for event in trail] == [*["secret_rotated"] * 2, "secret_overlap_ended", *["secret_rotated"] * 2]
    assert datetime.fromisoformat(trail[1].data["overlap_ends_at"]) == trail[1].at + timedelta(hours=24)
    for wrong in ("91d", "soon", "24"):
        with pytest.raises(CommandError, match="overlap"):
            rotate("--overlap", wrong)


def test_the_admin_rotates_with_an_overlap_and_ends_it(app, operator, accepted):
    page = f"fcaudit/app/{App.objects.get(name=app.name).pk}/"

    def rotate(**fields):
        operator.submit(f"{page}rotate/", **fields)
        return App.objects.get(name=app.name).signing_secret

    second = rotate(overlap="7d")
    assert "stops in 6 d" in operator.read(f"{page}change/")
    assert accepted(app.secret, second) == [True, True]
    assert "still signs" not in operator.submit(f"{page}end-overlap/").text
    assert accepted(app.secret, second) == [False, True]
    assert accepted(second, rotate(overlap="0")) == [False, True]
