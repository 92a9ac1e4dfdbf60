import time

from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import ok
from tests.support.tools import REFUND, refund


def scrape(app, path="/metrics"):
    """Each value by its name and labels, the app's aside."""
    response = app.get(app.url + path)
    assert response.headers["Content-Type"].startswith("text/plain")
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    assert {sample.labels.pop("app") for sample in samples} == {app.name}
    return {(one.name, *(value for _, value in sorted(one.labels.items()))): one.value for one in samples}


def counters(metrics):
    return {key: value for key, value in metrics.items() if key[0].endswith("_total")}


def test_verdicts_are_counted_for_the_keys_app_alone(server, app, refunds):
    app.turn(refund(), refund(amount=90), refund(amount=91), ('no"such\ntool', {}))
    app.tool("trial", **REFUND, observe=True, handler=refunds.handler)
    app.call("trial", refund("TKT-B")[1])

    assert counters(scrape(app)) == {
        ("fcaudit_calls_total", "", "succeeded", "refund"): 1,
        ("fcaudit_calls_total", "out_of_range", "blocked", "refund"): 2,
        ("fcaudit_calls_total", "unknown_tool", "blocked", ""): 1,
        ("fcaudit_calls_total", "", "succeeded", "trial"): 1,
        ("fcaudit_would_block_total", "forbidden", "trial"): 1,
    }
    assert scrape(app, "/api/v1/metrics") == scrape(app)
    assert counters(scrape(server.new_app())) == {}


def test_a_duration_lands_in_its_bucket(app, endpoint):
    app.tool("slow", effect="read", handler=endpoint(lambda _: time.sleep(0.05) or {}).handler)
    seconds = app.audit(app.call("slow", {}))["duration_ms"] / 1000

    # This parser, unlike the other, refuses a histogram that breaks the format's rules.
    text = app.get("metrics", headers={"Accept": "application/openmetrics-text; version=1.0.0"}).text
    [family] = (one for one in openmetrics.text_string_to_metric_families(text) if one.type == "histogram")
    bounds = {float(one.labels["le"]): one.value for one in family.samples if "le" in one.labels}
    assert max(bound for bound, calls in bounds.items() if calls == 0) < seconds * 1.01
    assert min(bound for bound, calls in bounds.items() if calls == 1) > seconds * 0.99
    assert 0.9 < next(one.value for one in family.samples if one.name.endswith("_sum")) / seconds < 1.1


def test_an_unknown_outcome_shows_until_it_is_settled(app, endpoint):
    app.tool("pay", handler=endpoint(lambda _: (500, {})).handler)
    call = app.call("pay", {})
    before = scrape(app)
    assert (before["fcaudit_unknown_calls",], counters(before)) == (1, {})

    ok(app.settle(call, "succeeded"))
    after = scrape(app)
    assert after["fcaudit_unknown_calls",] == 0
    assert counters(after) == {("fcaudit_calls_total", "", "succeeded", "pay"): 1}


def test_the_queue_ages_while_a_call_that_could_start_does_not(app):
    app.tool("by_hand", approval={"when": {}})
    call = app.call("by_hand", {}, wait_s=0)
    held = scrape(app)
    assert (held["fcaudit_unended_calls", "held"], held["fcaudit_queue_age_seconds",]) == (1, 0)

    ok(app.decide(call, True))
    kept = scrape(app)
    # An approved call may wait an hour for its app, which is no sign of a backlog.
    assert (kept["fcaudit_unended_calls", "queued"], kept["fcaudit_queue_age_seconds",]) == (1, 0)
    app.finish(call["turn"])

    app.tool("first")
    app.tool("second")
    turn = app.turn(("first", {}), ("second", {}), sequential=True)
    ok(app.settle(turn["calls"][0], "succeeded"))
    first, second = scrape(app), scrape(app)
    assert first["fcaudit_unended_calls", "queued"] == 1
    assert 0 < first["fcaudit_queue_age_seconds",] < second["fcaudit_queue_age_seconds",]

    app.finish(turn["id"])
    running = scrape(app)
    assert (running["fcaudit_unended_calls", "running"], running["fcaudit_queue_age_seconds",]) == (2, 0)
