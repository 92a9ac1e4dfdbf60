"""What only a browser does to a form: Back, reload, and a second click that cancels the first."""

import pytest
from playwright.sync_api import expect

from tests.support.admin import form_fields, visitor
from tests.support.browser import browsing


@pytest.fixture
def mode():
    """A browser sees no difference between the modes."""
    return "embedded"


def click_twice(button):
    """The second click comes while the first request is under way, so the browser drops that one's answer."""
    button.evaluate("button => { button.click(); setTimeout(() => button.click(), 20); }")


def test_back_reload_and_double_clicks_undo_nothing_and_repeat_nothing(server, app):
    me, rival = visitor(server), visitor(server, "operator", app)
    settings = f"/admin/fcaudit/app/{server.sql('SELECT id FROM fcaudit_app WHERE name = %s', app.name)[0][0]}/change/"

    def rival_sets(**typed):
        rival.post(settings, data=form_fields(rival.page(settings)) | typed)

    with browsing(server, me) as page:
        main, posts = page.get_by_role("main"), []
        page.on("request", lambda request: request.method == "POST" and posts.append(request.url))

        page.goto(settings)
        main.get_by_label("Max rounds").fill("49")
        page.goto("/admin/changes/")
        rival_sets(max_rounds=5)
        page.go_back()
        expect(main.get_by_label("Max rounds")).to_have_value("5")

        main.get_by_label("Max repairs").fill("2")
        rival_sets(max_rounds=4)
        main.get_by_role("button", name="Save").click()
        expect(main).to_contain_text(f"Changed by user {rival.name}")
        page.reload()
        assert len(posts) == 1
        click_twice(main.get_by_role("button", name="Save"))
        expect(page.get_by_role("status")).to_have_text(f"Saved {app.name}.")
        assert form_fields(rival.page(settings)).items() >= {"max_rounds": "4", "max_repairs": "2"}.items()

        page.goto(f"/admin/fcaudit/apikey/add/?app={app.name}")
        main.get_by_label("Label").fill("clicked twice")
        click_twice(main.get_by_role("button", name="Create"))
        prefix = main.locator(".secret").inner_text()[:12]
        page.reload()
        expect(main).to_contain_text("It was shown once")
        made = "SELECT prefix FROM fcaudit_apikey WHERE label = 'clicked twice'"
        assert [row[0] for row in server.sql(made)] == [prefix]
