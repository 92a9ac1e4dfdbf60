"""A follower of the event feed outlives the server, and a restart of its own repeats nothing."""

import json
import os
from contextlib import ExitStack, closing

from tests.support.api import ok
from tests.support.services import until


def test_a_follower_prints_each_event_once_across_restarts(deploy, tmp_path):
    server = deploy("embedded").serve()
    printed, warned, unused = tmp_path / "events.jsonl", tmp_path / "warnings", tmp_path / "no-installation"

    def follow():
        arguments = ["followevents", "--url", app.url, "--cursor-file", str(tmp_path / "cursor")]
        with open(os.devnull) as nothing, printed.open("a") as output, warned.open("a") as errors:
            variables = {"FCAUDIT_KEY": app.key, "FCAUDIT_DATA_DIR": str(unused)}
            follower = server.launch(arguments, [nothing, output, errors], variables)
        stack.callback(follower.kill)
        return follower

    def call_and_see(name):
        app.call(name, {})
        until(lambda: name in printed.read_text())

    with closing(server.new_app()) as app, ExitStack() as stack:
        follower = follow()
        call_and_see("at_first")

        [web] = server.processes
        web.kill()
        until(lambda: "waiting for the feed" in warned.read_text())
        web.start()
        web.wait_for()
        call_and_see("after_the_servers_restart")

        follower.terminate()
        assert follower.wait(30) == 0
        follow()
        call_and_see("after_its_own")

        assert [json.loads(line) for line in printed.read_text().splitlines()] == ok(app.get("events"))["results"]
    assert not unused.exists()
