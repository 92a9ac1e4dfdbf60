"""What only a browser does to a form: Back, reload, and a second click that cancels the first."""

import pytest
from playwright.sync_api import expect

from tests.support.admin import form_fields, visitor


@pytest.fixture
def app_page(server, app):
    return f"/admin/fcaudit/app/{server.sql('SELECT id FROM fcaudit_app WHERE name = %s', app.name)[0][0]}/change/"


def click_twice(button):
    """The second click comes while the first request is under way, so the browser drops that one's answer."""
    button.evaluate("button => { button.click(); setTimeout(() => button.click(), 20); }")


def test_back_reload_and_double_clicks_undo_nothing_and_repeat_nothing(server, app, app_page, person):
    me, rival, posts = person(), visitor(server, "operator", app), []
    me.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))

    def rival_sets(**typed):
        rival.post(app_page, data=form_fields(rival.page(app_page)) | typed)

    me.page.goto(app_page)
    me.field("Max rounds").fill("49")
    me.page.goto("/admin/changes/")
    rival_sets(max_rounds=5)
    me.page.go_back()
    expect(me.field("Max rounds")).to_have_value("5")

    me.field("Max repairs").fill("2")
    rival_sets(max_rounds=4)
    me.use(me.button("Save"))
    me.sees("Changed by %(who)s", who=f"user {rival.name}")
    me.page.reload()
    assert len(posts) == 1
    click_twice(me.button("Save"))
    expect(me.page.get_by_role("status")).to_have_text(me.words("Saved %(name)s.", name=app.name))
    assert form_fields(rival.page(app_page)).items() >= {"max_rounds": "4", "max_repairs": "2"}.items()

    me.page.goto(f"/admin/fcaudit/apikey/add/?app={app.name}")
    me.field("Label").fill(me.name)
    click_twice(me.button("Create"))
    prefix = me.main.locator(".secret").inner_text()[:12]
    me.page.reload()
    me.sees("It was shown once, and reloading has changed nothing. If you did not copy it, replace it with a new one.")
    assert server.sql("SELECT prefix FROM fcaudit_apikey WHERE label = %s", me.name) == [(prefix,)]


def test_what_cannot_be_undone_asks_first(server, app, app_page, person):
    me = person("operator", app)

    def retention():
        return server.sql("SELECT retention_days FROM fcaudit_app WHERE name = %s", app.name)[0][0]

    me.page.goto(app_page)
    me.field("Retention days").fill("30")
    me.page.keyboard.press("Enter")
    me.sees("Nothing is saved yet.")
    me.field("Retention days").press("Enter")
    assert retention() is None
    me.use(me.button("Save, and erase older data"))
    me.sees("Saved %(name)s.", name=app.name)
    assert retention() == 30

    me.open("API keys")
    assert app.key[:12] in me.confirm(me.button("Revoke"))
    me.sees("Revoked key %(key)s. It stops working at once.", key=app.key[:12])
    assert app.get("tools").status_code == 401


def test_a_form_from_an_ended_login_gets_its_text_back(app, person):
    me = person("operator", app)

    me.page.goto("/admin/alerts/new/")
    me.field("Name").fill("夜班")
    me.page.context.clear_cookies()
    me.use(me.button("Save"))
    me.sees("Nothing was changed. You logged in or out after you opened the page, or your login ran out.")
    expect(me.main).to_contain_text("夜班")
    # Chromium reports the refusal's status in the console.
    assert "403" in me.faults.pop()
