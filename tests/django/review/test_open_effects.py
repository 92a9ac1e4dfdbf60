import re
from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from fcaudit.models import App, Problem, Tool
from fcaudit.review.reports import content, rendering
from tests.support.admin import text_of, visitor
from tests.support.api import ok

QUESTION = "Does sync_cart read or write?"


def repeat(app):
    """Gives the record of the second of two identical calls."""
    run = str(uuid4())
    for _ in range(2):
        call = app.call("sync_cart", {}, run=run)
        if call["status"] != "duplicate":
            ok(app.settle(call, "succeeded", result="done"))
    return app.audit(call)


def answers_on(page):
    return re.findall(r'action="([^"]+/declare/)"', page)


@pytest.mark.parametrize(
    ("answer", "saved", "next_repeat"),
    [
        ("read", ("read", False), "succeeded"),
        ("write", ("write", False), "duplicate"),
        ("repeatable", ("write", True), "succeeded"),
    ],
)
def test_a_repeat_asks_until_one_press_answers(app, operator, answer, saved, next_repeat):
    app.tool("sync_cart", effect="undeclared")
    call = repeat(app)
    assert (call["would_block"], call["fault"]) == ("duplicate", None)
    pages = ["", "problems/", f"fcaudit/call/{call['id']}/change/"]
    for page in pages:
        assert QUESTION in operator.read(page)
    assert "No open problems" not in operator.read("")
    assert "Change prompts" not in operator.read("")

    [action] = answers_on(operator.page("problems/"))
    for _pressed_twice in range(2):
        assert "sync_cart is now a" in operator.submit(action, effect=answer, back="/admin/problems/").text
    version = Tool.objects.get(name="sync_cart").current
    assert (version.number, version.definition["effect"], version.definition["repeatable"]) == (2, *saved)
    for page in pages:
        assert QUESTION not in operator.read(page)
    assert repeat(app)["status"] == next_repeat

    other = "write" if answer == "repeatable" else "repeatable"
    assert "Someone has since declared" in operator.submit(action, effect=other).text


def test_a_reviewer_is_asked_but_cannot_answer(server, app):
    app.tool("sync_cart", effect="undeclared")
    repeat(app)
    page = visitor(server, "reviewer", app).page("problems/")
    assert QUESTION in text_of(page)
    assert answers_on(page) == []


def test_the_repeat_of_an_observed_write_asks_nothing(app, operator):
    app.tool("sync_cart", effect="write", observe=True)
    call = repeat(app)
    assert QUESTION not in operator.read("problems/") + operator.read(f"fcaudit/call/{call['id']}/change/")


def test_the_answer_resolves_the_problem_of_an_assumed_write(app, operator):
    app.tool("sync_cart", effect="write", effect_assumed=True)
    assert QUESTION in operator.read(f"fcaudit/call/{repeat(app)['id']}/change/")
    [action] = answers_on(operator.page(f"problems/{Problem.objects.get().pk}/"))
    operator.submit(action, effect="repeatable")
    assert Problem.objects.get().state == "resolved"


def test_a_report_asks_and_counts_no_rejection(app, operator):
    app.tool("sync_cart", effect="undeclared")
    call = repeat(app)
    operator.page("")
    now, hour = timezone.now(), timedelta(hours=1)
    report = content.build(content.ReportedCalls(App.objects.get(name=app.name).pk, now - hour, now + hour), "Daily")
    assert (report["undeclared_repeats"], report["reasons"]) == ([{"tool": "sync_cart", "count": 1}], [])
    assert "Do these tools read or write?" in rendering.html(report)
    assert "- sync_cart: 1" in rendering.text(report)
    [line] = rendering.chat(report | {"report_url": ""}).lines
    assert call["id"] in operator.page(line.url[line.url.index("/admin/") :])
