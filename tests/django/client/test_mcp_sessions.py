"""MCP servers that are started by a command, and the sessions of both transports."""

import itertools
import json
import os
import signal
import sys
import threading
from uuid import uuid4

import pytest
from django.core.exceptions import ImproperlyConfigured

from fcaudit.engine.handlers.mcp import servers
from tests.django.client.test_mcp_handler import ending, older_server, result, text
from tests.support import browser_server
from tests.support.services import is_running, until

pytestmark = pytest.mark.usefixtures("socket_server")

BROWSER = {"command": sys.executable, "args": [browser_server.__file__], "env": {"PORT": 80}}
LOST = ("failed", "session_lost")


@pytest.fixture
def configure(settings, tmp_path):
    """The file is read once for each path, so each version has a path of its own."""
    paths = (tmp_path / f"{number}.json" for number in itertools.count())

    def write(document, encoding="utf-8"):
        path = next(paths)
        path.write_text(document if isinstance(document, str) else json.dumps({"mcpServers": document}), encoding)
        settings.FCAUDIT_MCP_SERVERS = str(path)

    return write


@pytest.fixture
def browse(shop, configure):
    configure({shop.name: BROWSER})
    add_browser(shop, retries=2)
    return lambda arguments=None, **fields: shop.call("browse", arguments or {}, **said_in("c") | fields)


def said_in(conversation):
    return {"conversation": conversation, "run": conversation and uuid4().hex}


def add_browser(app, server=None, **fields):
    handler = {"type": "mcp", "server": server or app.name}
    return app.tool("browse", handler=handler, effect="read", extra_fields="allow", **fields)


def wait_for_exit(*pids):
    until(lambda: not any(map(is_running, pids)))


def test_state_is_kept_for_one_actor_and_conversation(shop, embedded_server, browse, monkeypatch):
    monkeypatch.setenv("PAYMENTS_TOKEN", "secret")
    environment = browse({"page": "cart"})["result"]["environment"]
    assert environment["PORT"] == "80"
    assert not [name for name in environment if name.startswith(("FCAUDIT", "DJANGO", "PAYMENTS"))]
    assert browse()["result"]["page"] == "cart"

    bound = embedded_server.new_key(shop, "--actor", "u-7")
    strangers = [browse(actor="u-8"), browse(conversation="other"), browse(actor=None)]
    strangers.append(bound.call("browse", {}, **said_in("c")))
    assert [call["result"]["page"] for call in strangers] == [None] * 4

    first, second = (browse(given, actor=None, **said_in(None)) for given in ({"page": "mine"}, {}))
    assert second["result"]["page"] is None
    wait_for_exit(first["result"]["pid"], second["result"]["pid"])


def test_the_model_is_told_when_a_server_has_died(shop, browse):
    before = browse({"page": "cart", "then": "start a child"})["result"]
    os.kill(before["pid"], signal.SIGKILL)
    wait_for_exit(before["child"])

    turn = shop.turn(("browse", {}), ("browse", {"then": "look"}), **said_in("c"))
    assert list(map(ending, turn["calls"])) == [LOST, LOST]
    assert "starts a new session" in turn["append"][0]["error"]["message"]
    assert browse()["result"]["page"] is None


@pytest.mark.parametrize(("then", "reason"), [("hang", "timeout"), ("crash", "tool_error"), ("flood", "tool_error")])
def test_a_server_that_misbehaves_is_stopped_with_its_children(shop, browse, then, reason):
    before = browse({"then": "start a child"})["result"]
    handler = {"type": "mcp", "server": shop.name, "name": "browse"}
    shop.tool("pay", handler=handler, effect="write", extra_fields="allow", timeout_s=1 if then == "hang" else 30)
    call = shop.call("pay", {"then": then}, **said_in("c"))
    assert (ending(call), "over 16 MiB" in call["message"]) == (("unknown", reason), then == "flood")
    wait_for_exit(before["pid"], before["child"])
    assert (ending(browse()), browse()["status"]) == (LOST, "succeeded")


def test_sessions_are_bounded_in_number_and_idle_time(browse, settings):
    settings.FCAUDIT_MCP_PROCESSES = 1
    first = browse()["result"]["pid"]
    settings.FCAUDIT_MCP_IDLE_S = 0
    second = browse(actor="u-8")["result"]["pid"]
    wait_for_exit(first, second)
    assert ending(browse()) == ending(browse(actor="u-8")) == LOST


def test_a_stateless_server_has_nothing_to_lose(shop, browse, configure, settings):
    configure({shop.name: BROWSER | {"stateless": True}})
    settings.FCAUDIT_MCP_IDLE_S = 0
    wait_for_exit(browse()["result"]["pid"])
    assert browse()["status"] == "succeeded"


def test_a_session_over_http_is_kept_until_the_server_forgets_it(shop, endpoint):
    numbers, known = itertools.count(), set()

    def initialize(received):
        known.add(session := f"s{next(numbers)}")
        status, body, headers = result(received, browser_server.ABOUT)
        return status, body, headers | {"Mcp-Session-Id": session}

    def call(received):
        session = received.headers["mcp-session-id"]
        return text(received, session) if session in known else (404, b"")

    shop.tool("pay", handler=older_server(endpoint, call, initialize).handler, repeatable=True)
    assert [shop.call("pay", {}, actor=actor)["result"] for actor in ("ana", "ben", "ana")] == ["s0", "s1", "s0"]
    known.clear()
    assert ending(shop.call("pay", {}, actor="ana")) == LOST
    assert shop.call("pay", {}, actor="ana")["result"] == "s2"


@pytest.fixture
def lasting_spares(monkeypatch):
    monkeypatch.setattr("fcaudit.engine.handlers.mcp.sessions._SPARE_FOR_S", 600)


def handshakes(server):
    return sum(received.body.get("method") == "initialize" for received in server.received)


@pytest.mark.usefixtures("lasting_spares")
def test_a_connection_without_a_session_is_used_again_until_it_fails(shop, endpoint):
    def call(received):
        return (500, b"") if received.body["params"]["arguments"] else text(received, "5")

    server = older_server(endpoint, call)
    shop.tool("look", handler=server.handler, effect="read", extra_fields="allow", retries=0)
    assert [shop.call("look", {}, actor=actor)["result"] for actor in ("ana", "ben", "cai", "dee")] == [5] * 4
    # The first call only finds out that the server keeps no sessions.
    assert handshakes(server) == 2
    assert shop.call("look", {"then": "break"})["status"] == "failed"
    assert (shop.call("look", {})["result"], handshakes(server), len(server.calls)) == (5, 3, 6)


@pytest.mark.usefixtures("lasting_spares")
@pytest.mark.parametrize(("given", "sent_back"), [("Set-Cookie", "cookie"), ("Mcp-Session-Id", "mcp-session-id")])
def test_no_user_gets_a_connection_that_the_server_has_marked(shop, endpoint, given, sent_back):
    def call(received):
        status, body, headers = text(received, received.headers.get(sent_back, "a stranger"))
        return status, body, headers | {given: "user=known"}

    server = older_server(endpoint, call)
    shop.tool("look", handler=server.handler, effect="read")
    assert [shop.call("look", {}, actor=actor)["result"] for actor in ("ana", "ben", "cai")] == ["a stranger"] * 3
    assert handshakes(server) == 3


@pytest.mark.usefixtures("lasting_spares")
def test_a_connection_is_used_again_only_by_its_app_and_with_its_headers(shop, embedded_server, endpoint):
    server = older_server(endpoint, lambda received: text(received, received.headers["x-token"]))
    users = [(shop, "one"), (shop, "two"), (embedded_server.new_app(), "one")]
    for app, token in users:
        app.tool(token, handler=server.handler | {"headers": {"X-Token": token}}, effect="read")
    assert [app.call(token, {})["result"] for app, token in users * 3] == ["one", "two", "one"] * 3
    # One to find out that the server keeps no sessions, and one for each spare connection.
    assert handshakes(server) == 1 + len(users)


def test_no_state_is_lost_unnoticed_when_a_server_begins_to_keep_sessions(shop, endpoint, monkeypatch):
    monkeypatch.setattr("fcaudit.engine.handlers.mcp.sessions._SPARE_FOR_S", 0)
    numbers, keeps_sessions = itertools.count(), False

    def initialize(received):
        status, body, headers = result(received, browser_server.ABOUT)
        return status, body, headers | ({"Mcp-Session-Id": f"s{next(numbers)}"} if keeps_sessions else {})

    server = older_server(endpoint, lambda got: text(got, got.headers.get("mcp-session-id", "none")), initialize)
    shop.tool("pay", handler=server.handler, repeatable=True)
    assert shop.call("pay", {}, actor="ana")["result"] == "none"
    keeps_sessions = True
    assert (ending(shop.call("pay", {}, actor="ana")), len(server.calls)) == (LOST, 1)
    assert [shop.call("pay", {}, actor="ana")["result"] for _ in range(2)] == ["s1", "s1"]


@pytest.mark.usefixtures("lasting_spares")
def test_when_one_spare_connection_fails_the_others_are_not_tried(shop, endpoint):
    both_have_arrived = threading.Barrier(2, timeout=30)

    def call(received):
        then = received.body["params"]["arguments"].get("then")
        if then == "meet":
            both_have_arrived.wait()
        return (400, b"") if then == "break" else text(received, "5")

    server = older_server(endpoint, call)
    shop.tool("look", handler=server.handler, effect="read", extra_fields="allow", retries=0)
    shop.call("look", {})
    shop.turn(*[("look", {"then": "meet", "number": number}) for number in range(2)])
    assert handshakes(server) == 3
    assert shop.call("look", {"then": "break"})["status"] == "failed"
    assert (shop.call("look", {})["result"], handshakes(server)) == (5, 4)


def test_a_server_serves_the_apps_that_it_lists_or_else_the_first(shop, embedded_server, browse, configure):
    other = embedded_server.new_app()
    refused = other.put("tools/browse", json={"handler": {"type": "mcp", "server": shop.name}})
    assert (refused.status_code, "handler_not_allowed" in refused.text) == (403, True)

    configure({shop.name: BROWSER | {"apps": [other.name]}})
    add_browser(other, shop.name)
    assert other.call("browse", {})["status"] == "succeeded"
    assert "in its `apps`" in browse()["message"]


def test_a_server_that_cannot_be_started_fails_the_call(shop, configure):
    configure({"absent": {"command": "no-such-program"}, "quits": {"command": sys.executable, "args": ["-c", ""]}})
    for name, words in [("absent", "not installed"), ("quits", "exited"), ("echo hi", "has no command for")]:
        add_browser(shop, name)
        call = shop.call("browse", {})
        assert (ending(call), words in call["message"]) == (("failed", "tool_error"), True), call["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_be_an_editors(configure, encoding):
    entries = {
        "git": {"type": "stdio", "command": "uvx", "env": None, "autoApprove": []},
        "remote": {"url": "https://mcp.example"},
        "off": {"command": "npx", "disabled": True},
    }
    configure(json.dumps({"theme": "dark", "mcpServers": entries}), encoding)
    assert list(servers.configured()) == ["git"]


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ("{,}", "line 1 column 2"),
        ("[]", '"mcpServers"'),
        ({"git": "uvx"}, "mcpServers.git should be an object"),
        ({"git": {"args": []}}, "mcpServers.git.command"),
        ({"git": {"command": "uvx", "args": "--token secret"}}, "mcpServers.git.args"),
    ],
)
def test_a_bad_file_is_explained(configure, document, words):
    configure(document)
    with pytest.raises(ImproperlyConfigured, match=words) as raised:
        servers.configured()
    assert "secret" not in str(raised.value)
