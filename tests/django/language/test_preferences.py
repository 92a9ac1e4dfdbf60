"""The admin follows its viewer's language and time zone, and nothing else does."""

import pytest

from tests.support.admin import Visitor, visitor

CHINESE = {"Accept-Language": "zh-CN,zh;q=0.9,en;q=0.8"}


@pytest.fixture
def viewer(embedded_server):
    with visitor(embedded_server, "viewer") as person:
        yield person


def test_the_browser_chooses_the_language_from_the_login_on(embedded_server):
    with Visitor(embedded_server.url) as stranger:
        assert "密码" in stranger.get("login/", headers=CHINESE).text
        assert "Password" in stranger.get("login/", headers={"Accept-Language": "fr"}).text


def test_the_users_choice_wins_until_it_is_taken_back(viewer):
    viewer.headers.update(CHINESE)
    viewer.cookies.set("fcaudit_browser_zone", "Asia/Shanghai", domain="127.0.0.1")
    chosen = viewer.submit("preferences/?next=/admin/blocked/", language="en", time_zone="Europe/Berlin")
    assert (chosen.url.path, chosen.headers["Content-Language"]) == ("/admin/blocked/", "en")
    assert "Europe/Berlin time" in chosen.text
    again = viewer.submit("preferences/", language="", time_zone="")
    assert again.headers["Content-Language"] == "zh-hans"
    assert "Asia/Shanghai" in again.text


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../../etc/passwd", "Asia", "undefined"])
def test_a_zone_that_does_not_exist_is_refused_or_passed_over(viewer, zone):
    assert viewer.submit("preferences/", time_zone=zone).status_code == 400
    viewer.cookies.set("fcaudit_browser_zone", zone, domain="127.0.0.1")
    assert "UTC time" in viewer.page("")


def test_saving_never_leads_out_of_the_admin(viewer):
    assert viewer.submit("preferences/?next=/livez").url.path == "/admin/"
