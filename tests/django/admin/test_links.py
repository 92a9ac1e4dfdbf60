"""Deciding from a message: the emailed link, the shared link, and their page."""

from datetime import timedelta

import pytest
import time_machine
from django.contrib.auth.models import User
from django.test import Client

from fcaudit.models import Call
from fcaudit.ops.logs import JsonFormatter
from fcaudit.review.queues import deciding, links
from tests.support.admin import Visitor, form_fields, text_of, visitor
from tests.support.api import ok
from tests.support.shop import Shop, refund, rule

ADDRESS = "kim@example.com"


@pytest.fixture
def edit(server):
    """`edit(user, role="viewer")` saves the user's page as a superuser."""
    boss = visitor(server)

    def save(user, **changes):
        page = f"auth/user/{user.pk}/change/"
        fields = {name: value for name, value in (form_fields(boss.page(page)) | changes).items() if value is not None}
        assert boss.submit(page, **fields).url.path == "/admin/auth/user/"
        user.refresh_from_db()

    return save


@pytest.fixture
def kim(server, app, edit):
    user = User.objects.get(username=visitor(server, "reviewer", app).name)
    edit(user, email=ADDRESS)
    return user


@pytest.fixture
def shop(app, endpoint):
    return Shop(app, endpoint)


@pytest.fixture
def held(app, shop):
    large = rule("large", "args.amount < 5", "Refund {args.amount}?\n<b>That is a lot.</b>", otherwise="review")
    shop.refunder(large, redact=["$.arguments.card"])
    return Call.objects.get(pk=app.call(*refund(5, card="4111-1111"), wait_s=0)["id"])


@pytest.fixture
def phone(server):
    """A browser with no login."""
    return Visitor(server.url, mounts=server.mounts)


def press(browser, link, decision, **fields):
    return browser.post(link, data=form_fields(browser.page(link)) | {"decision": decision} | fields)


def record(app, call):
    return app.audit({"id": str(call.pk)})


def decisions(app, call):
    events = record(app, call)["events"]
    return [(event["kind"], event["by"]) for event in events if event["kind"] in deciding.APPROVING]


def test_opening_a_link_shows_the_call_and_decides_nothing(app, held, kim, phone):
    link = links.emailed_link(held, kim, "approve")
    assert phone.head(link).status_code == 200
    page = phone.get(f"{link}&decision=approve")
    for shown in (held.tool, held.actor, "Refund 5? <b>That is a lot.</b>", kim.username):
        assert shown in text_of(page.text)
    assert "4111" not in page.text
    assert (record(app, held)["status"], decisions(app, held)) == ("held", [])


def test_the_token_stays_in_the_address_and_opens_nothing_else(held, kim, phone):
    link = links.emailed_link(held, kim, "approve")
    for response in (phone.get(link), press(phone, link, "approve"), phone.put(link), phone.get(link[:-1])):
        assert (response.headers["Referrer-Policy"], response.headers["X-Frame-Options"]) == ("no-referrer", "DENY")
        assert "no-store" in response.headers["Cache-Control"]
        assert link[-30:-1] not in response.text + response.url.path
    assert "sessionid" not in phone.cookies
    assert phone.get(f"fcaudit/call/{held.pk}/change/").url.path == "/admin/login/"


def test_the_token_is_not_logged_when_the_page_breaks(held, kim, phone, monkeypatch, caplog):
    link = links.emailed_link(held, kim, "approve")
    monkeypatch.setattr(links, "reviewer_of", lambda token, app: 1 / 0)
    assert phone.get(link).status_code == 500
    logged = "".join(map(JsonFormatter().format, (one for one in caplog.records if one.name.startswith("django"))))
    assert ("/admin/decide/" in logged, link[-30:] in logged) == (True, False)


def test_an_emailed_link_works_behind_a_proxy_and_with_no_cookie(app, held, kim, settings):
    settings.SECURE_PROXY_SSL_HEADER, settings.SECURE_SSL_REDIRECT = ("HTTP_X_FORWARDED_PROTO", "https"), True
    # A browser sends this Origin from a page that sends no Referer.
    browser = Client(enforce_csrf_checks=True, headers={"X-Forwarded-Proto": "https", "Origin": "null"})
    assert "Denied" in browser.post(links.emailed_link(held, kim, "deny"), {"decision": "deny"}).text


def test_a_double_tap_approves_once_under_the_reviewers_name(server, app, shop, held, kim):
    # Someone else's login in the same browser changes nothing.
    browser, link = visitor(server), links.emailed_link(held, kim, "approve")
    form = form_fields(browser.page(link)) | {"decision": "approve", "note": "Checked"}
    first, second = (text_of(browser.post(link, data=form).text) for _ in range(2))
    assert "Approved:" in first
    assert "Only what you sent first is recorded" in second
    assert decisions(app, held) == [("approved", f"user {kim.username} by emailed link")]
    assert (record(app, held)["decided_by"], len(shop.refunds.received)) == (kim.username, 1)
    assert "Checked" in browser.read(f"fcaudit/call/{held.pk}/change/")
    ended = browser.read(link)
    assert (f"{kim.username} has already approved" in ended, "Refund 5" in ended) == (True, False)


def test_a_link_says_who_came_first(app, held, kim, phone):
    link = links.emailed_link(held, kim, "approve")
    form = form_fields(phone.page(link)) | {"decision": "approve", "note": "Fine"}
    ok(app.decide({"id": str(held.pk)}, False))
    said = text_of(phone.post(link, data=form).text)
    assert ("has already denied" in said, "Your note was not recorded: Fine" in said) == (True, True)


def test_a_link_ends_with_the_hold(app, held, kim, phone):
    link = links.emailed_link(held, kim, "approve")
    with time_machine.travel(held.due_at + timedelta(seconds=1)):
        ended = phone.page(link)
        assert ("expired before it was decided" in ended, "<form" in ended, "Refund 5" in ended) == (True, False, False)
        assert "expired before it was decided" in phone.post(link, data={"decision": "approve"}).text
    assert decisions(app, held) == []


@pytest.mark.parametrize("saw", ['["Refund 1?"]', "", "{", "7"])
def test_an_approval_of_other_words_is_refused(app, held, kim, phone, saw):
    page = press(phone, links.emailed_link(held, kim, "approve"), "approve", saw=saw, note="Fine").text
    assert ("Read them, and decide again" in page, form_fields(page)["note"]) == (True, "Fine")
    assert decisions(app, held) == []


def test_the_queue_too_approves_only_the_words_that_it_showed(app, held, operator):
    form = form_fields(operator.page("approvals/"), "decide") | {"decision": "approve"}
    decide = f"fcaudit/call/{held.pk}/decide/"
    assert "Read them, and decide again" in operator.submit(decide, **form | {"saw": "[]"}).text
    assert "Approved" in operator.submit(decide, **form).text
    assert len(decisions(app, held)) == 1


@pytest.mark.parametrize("loss", [{"role": "viewer"}, {"apps": None}, {"active": None}, {"email": "lee@example.com"}])
def test_a_link_ends_for_good_with_the_reviewers_rights(app, held, kim, edit, phone, loss):
    before = links.emailed_link(held, kim, "deny")
    edit(kim, **loss)
    assert (links.reviewer_for(ADDRESS, held.app), phone.get(before).status_code) == (None, 403)
    meanwhile = links.emailed_link(held, kim, "deny")
    edit(kim, role="reviewer", apps=[app.name], active="on", email=ADDRESS)
    for link in (before, meanwhile):
        refusal = phone.post(link, data={"decision": "deny"})
        assert (refusal.status_code, held.tool in text_of(refusal.text)) == (403, False)
    assert "Denied" in press(phone, links.emailed_link(held, kim, "deny"), "deny").text


def test_a_promotion_keeps_the_link(held, kim, edit, phone):
    link = links.emailed_link(held, kim, "deny")
    edit(kim, role="operator", apps=None, every_app="on")
    assert "Denied" in press(phone, link, "deny").text


def test_an_address_names_one_reviewer_or_none(server, app, held, kim, edit, settings):
    other = User.objects.get(username=visitor(server, "viewer", app).name)
    edit(other, email=ADDRESS)
    assert [links.reviewer_for(address, held.app) for address in ("Kim@Example.com", "")] == [kim, None]
    edit(other, role="reviewer")
    assert links.reviewer_for(ADDRESS, held.app) is None
    edit(other, email="")
    settings.FCAUDIT_PASSWORD_LOGIN = False
    assert links.reviewer_for(ADDRESS, held.app) is None


def test_a_damaged_link_is_not_found(held, kim, phone):
    token = links.emailed_link(held, kim, "deny").partition("token=")[2]
    for damaged in ("", ".", "%00.%ff", "是.是", token[:-1], "X" + token[1:]):
        response = phone.post(f"/admin/decide/?token={damaged}", data={"decision": "deny"})
        assert (response.status_code, "This link is incomplete" in response.text) == (404, True)


def test_a_shared_link_asks_for_a_login_and_comes_back(server, app, held, kim, phone):
    kim.set_password("a long password")
    kim.save()
    link = links.shared_link(held, "deny")
    assert [visitor(server, *who).get(link).status_code for who in [("viewer", app), ("reviewer",)]] == [403, 404]
    login = phone.get(link)
    back = phone.post(
        login.url, data=form_fields(login.text) | {"username": kim.username, "password": "a long password"}
    )
    assert back.url.raw_path.decode() == link
    forged = Client(enforce_csrf_checks=True)
    forged.force_login(kim)
    assert forged.post(link, {"decision": "deny"}).status_code == 403
    assert "Denied" in press(phone, link, "deny").text
    assert decisions(app, held) == [("denied", f"user {kim.username} by shared link")]


def test_the_page_is_in_the_browsers_language(held, kim, phone):
    page = phone.get(links.emailed_link(held, kim, "approve"), headers={"Accept-Language": "zh-CN"})
    assert "按下按钮之前" in page.text
