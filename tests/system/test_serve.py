"""`fcaudit serve` as an operator meets it: starting, signals and exit codes."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.operating import gated_tool, living, log_records, wait_until_gone
from tests.support.services import until


def status(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, verify=False).status_code


def test_static_files_are_served_and_debug_is_off(server):
    styles = httpx.get(f"{server.url}/static/admin/css/base.css")
    assert (styles.status_code, styles.headers["Content-Type"][:8]) == (200, "text/css")
    missing = httpx.get(f"{server.url}/no-such-page")
    assert missing.status_code == 404
    assert "URLconf" not in missing.text


def test_a_port_in_use_is_refused(server):
    done = server.run("serve", "--bind", server.url.removeprefix("http://"), check=False, timeout=60)
    assert done.returncode == 1
    assert "Address already in use" in done.stderr
    assert "Choose another with --bind" in done.stderr


@pytest.mark.parametrize("stop", ["SIGTERM", "Ctrl-C"])
def test_a_stop_lets_running_calls_finish_and_leaves_no_process(deploy, mode, endpoint, stop):
    deployment = deploy(mode, FCAUDIT_HANDLERS="")
    serve = deployment.start(own_group=True).wait_for()
    app = deployment.new_app()
    tool, release = gated_tool(app, endpoint)
    app.tool("risky", approval={"when": {}})
    with ThreadPoolExecutor() as threads, httpx.Client() as idle, socket.socket() as silent:
        idle.get(f"{serve.url}/livez")
        silent.connect(("127.0.0.1", serve.port))
        held = threads.submit(app.propose, ("risky", {}), wait_s=60)
        running = threads.submit(app.call, "slow", {}, wait_s=60)
        until(lambda: tool.received and app.get("calls?status=held").json()["results"])
        family = serve.family()

        # People press it more than once.
        for _ in range(4):
            if stop == "Ctrl-C":
                os.killpg(serve.popen.pid, signal.SIGINT)
            else:
                serve.popen.terminate()
            time.sleep(0.3)
        assert held.result(20).status_code == 202
        until(lambda: status(f"{serve.url}/livez") is None)
        assert serve.popen.poll() is None
        release.set()

        assert running.result(20)["result"] == {"released": True}
        assert serve.popen.wait(20) == 0
    assert living(family) == []
    assert len(tool.received) == 1
    assert deployment.sql("SELECT count(*) FROM fcaudit_heartbeat") == [(0,)]
    errors = {record["message"] for record in log_records(serve.log.read_text()) if record["level"] == "error"}
    assert errors <= {"Service Unavailable: /healthz"}


def test_a_dead_worker_is_replaced_and_nothing_outlives_a_killed_parent(deploy, mode):
    deployment = deploy(mode, FCAUDIT_WEB_PROCESSES="1")
    serve = deployment.start(own_group=True).wait_for()
    app = deployment.new_app()
    app.tool("echo", effect="read", handler={"type": "python", "name": "echo"})
    worker = next(process for process in serve.family() if "python_host" in " ".join(process.cmdline())).parent()
    hosts = worker.children()

    worker.kill()
    until(lambda: deployment.sql("SELECT count(*) FROM fcaudit_heartbeat") == [(2,)], what="a new worker")
    serve.wait_for()
    assert app.call("echo", {})["status"] == "succeeded"
    assert f"(pid:{worker.pid}) was sent SIGKILL" in serve.log.read_text()

    family = serve.family()
    serve.popen.kill()
    wait_until_gone(family + hosts)


@pytest.fixture
def hangups_not_ignored():
    """If the tests run under nohup, so would the server, and it would rightly carry on."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hangups_not_ignored")
def test_a_hangup_stops_it_even_while_it_starts(deploy, mode):
    serve = deploy(mode, FCAUDIT_HANDLERS="").start(own_group=True)
    until(lambda: len(serve.family()) > 1, 60)
    serve.popen.send_signal(signal.SIGHUP)
    assert serve.popen.wait(30) == 0
    with pytest.raises(ProcessLookupError):
        os.killpg(serve.popen.pid, 0)


def test_each_role_is_started_again_when_it_is_lost(deploy):
    serve = deploy("celery", FCAUDIT_HANDLERS="").start().wait_for()
    parent = serve.family()[0]
    # The roles start one by one, and the first may answer before the last exists.
    until(lambda: len(parent.children()) == 3)
    lost = parent.children()
    for child in lost:
        child.kill()
    until(lambda: len(set(parent.children()) - set(lost)) == len(lost) == 3)
    serve.wait_for()
    until(lambda: serve.log.read_text().count("The worker takes calls from Celery") >= 1)
    assert serve.stop() == 0


def test_it_fails_when_a_web_process_cannot_start_again(deploy):
    serve = deploy("embedded", FCAUDIT_HANDLERS="", FCAUDIT_WEB_PROCESSES="1").start().wait_for()
    parent, web = serve.family()
    parent.suspend()
    web.kill()
    until(lambda: status(f"{serve.url}/livez") is None)
    with socket.create_server(("127.0.0.1", serve.port)):
        parent.resume()
        assert serve.popen.wait(30) == 1
    assert "The web process 1 broke" in serve.log.read_text()
