import json
import re
import signal
import subprocess

import httpx
import psutil

from tests.support.admin import Visitor, form_fields
from tests.support.services import until


def start(deployment):
    demo = deployment.start(command="demo")
    until(lambda: demo.popen.poll() is not None or "\ncurl " in demo.log.read_text(), 90, "the curl line")
    printed = demo.log.read_text()
    assert demo.popen.poll() is None, printed
    return demo, dict(re.findall(r"^ *(Admin|Username|Password|API key|curl):? +(.+)$", printed, re.MULTILINE))


def stop(demo, number):
    family = demo.family()
    demo.popen.send_signal(number)
    assert demo.popen.wait(60) == 0
    until(lambda: not any(map(is_alive, family)), 10, "the end of every process")
    assert "Traceback" not in demo.log.read_text()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def use_what_was_printed(demo, printed):
    pasted = subprocess.run(f"curl {printed['curl']}", shell=True, capture_output=True, check=True)
    calls = json.loads(pasted.stdout)["calls"]
    assert [(call["status"], call["reason"]) for call in calls] == [("succeeded", None), ("blocked", "out_of_range")]
    assert calls[0]["result"]["subject"] == "Parcel arrived damaged", "as docs/quickstart.md shows"
    assert printed["Admin"] == f"{demo.url}/admin/"
    with Visitor(demo.url) as person:
        person.get("login/")
        person.log_in(printed["Username"], printed["Password"])
        assert calls[1]["id"] in person.page("fcaudit/call/", reason="out_of_range")


def approve_from_the_printed_email(demo):
    link = until(lambda: re.search(r"^Approve: (\S+)\n", demo.log.read_text(), re.MULTILINE), 90, "the email")[1]
    assert "Agent:     Shall I refund 80 euros" in demo.log.read_text()
    assert "has been paid" not in demo.log.read_text()
    httpx.post(link, data=form_fields(httpx.get(link).text) | {"decision": "approve"}).raise_for_status()
    until(lambda: "Agent:     Your refund has been paid." in demo.log.read_text(), 60, "the agent's answer")


def test_the_demo_fills_the_trail_and_what_it_prints_works(deploy, mode, tmp_path):
    deployment = deploy(mode)
    demo, printed = start(deployment)
    use_what_was_printed(demo, printed)
    approve_from_the_printed_email(demo)
    outcomes = deployment.sql("SELECT status, reason, model FROM fcaudit_call")
    statuses, reasons, models = map(set, zip(*outcomes, strict=True))
    assert len(outcomes) > 300
    assert statuses >= {"succeeded", "blocked", "duplicate", "held", "unknown", "refused", "failed", "skipped"}
    assert reasons >= {"unknown_tool", "forbidden", "cap_exceeded", "key_conflict", "invalid_json", "truncated"}
    assert reasons >= {"rule_failed", "user_declined"}
    assert len(models) > 3
    assert len(deployment.sql("SELECT DISTINCT date(created_at) FROM fcaudit_call")) >= 14
    assert "79 of 80 values" in deployment.run("suggest", "--app", "unguarded-demo").stdout
    stop(demo, signal.SIGTERM)
    deployment.quickly("dumptools", "--app", "support-demo", str(tmp_path / "tools.yaml"))
    backtest = deployment.quickly("backtest", "--app", "support-demo", str(tmp_path / "tools.yaml"))
    assert re.search(r"Calls: 0 changed, [\d,]{3,} unchanged, 0 not judged", backtest), backtest
    if mode == "embedded":
        again, printed_again = start(deployment)
        assert printed_again["Password"] != printed["Password"]
        use_what_was_printed(again, printed_again)
        stop(again, signal.SIGINT)


def test_the_demo_stops_cleanly_while_it_is_still_sending(deploy):
    deployment = deploy("embedded")
    demo = deployment.start(command="demo")
    until(lambda: "Sending" in demo.log.read_text() and deployment.sql("SELECT 1 FROM fcaudit_call"), 90, "a call")
    stop(demo, signal.SIGTERM)
    assert not deployment.sql("SELECT id FROM fcaudit_call WHERE status = 'running'")
