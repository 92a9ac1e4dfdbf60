import re

import pytest
from playwright.sync_api import expect

from tests.support.admin import visitor
from tests.support.browser import browsing


@pytest.fixture
def mode():
    """A browser sees no difference between the modes."""
    return "embedded"


@pytest.fixture
def page(server, app):
    with browsing(server, visitor(server, "reviewer", app)) as page:
        yield page


def test_a_reviewer_walks_from_the_dashboard_to_a_conversation_and_clears_the_queues(app, payments, page):
    for amount in (900, 90):
        app.call("pay", {"invoice": "A", "amount": amount}, conversation="chat-1", run="1")
    held = app.call("pay", {"invoice": "B", "amount": 100}, wait_s=0)
    unknown = app.call("pay", {"invoice": "C", "amount": 13})
    main = page.get_by_role("main")

    page.goto("/admin/")
    main.locator('a[href*="reason=out_of_range"]').first.click()
    expect(main).to_contain_text("$.amount expected at most 500, got 900")
    main.get_by_role("link", name="pay", exact=True).click()
    expect(main.locator("pre mark")).to_have_text(["900", "900"])
    main.get_by_role("link", name="chat-1").click()
    expect(main).to_contain_text("repaired on the next try")

    page.get_by_role("link", name="Approvals").click()
    main.get_by_label("Note").fill("Invoice seen")
    main.get_by_label("Note").press("Enter")
    assert app.audit(held)["status"] == "held"
    main.get_by_role("button", name="Approve").click()
    expect(main).to_contain_text("No call is waiting")
    app.wait_until(held, "succeeded")

    page.get_by_role("link", name="Unknown outcomes").click()
    page.once("dialog", lambda dialog: dialog.accept())
    main.get_by_role("button", name="It did not happen").click()
    expect(main).to_contain_text("The outcome of every write is known")
    assert app.audit(unknown)["status"] == "failed"

    page.get_by_role("link", name="Calls", exact=True).click()
    main.get_by_label("Status").select_option("blocked")
    expect(page).to_have_url("/admin/fcaudit/call/?status=blocked")
    expect(main.locator("tbody tr")).to_have_count(1)


def test_the_tool_editor_undoes_nothing_after_back_and_fits_a_phone(server, app, page):
    name, main = "x" * 128, page.get_by_role("main")
    session = visitor(server, "operator", app).cookies["sessionid"]
    page.context.add_cookies([{"name": "sessionid", "value": session, "url": server.url}])
    page.set_viewport_size({"width": 390, "height": 800})

    def put(maximum):
        amount = {"type": "integer", "maximum": maximum}
        app.tool(name, description=" Two\r\nlines\r", parameters={"properties": {"amount": amount}})

    def stored():
        tool = app.get(f"tools/{name}").json()
        return tool["version"], tool["parameters"]["properties"]["amount"]["maximum"], tool["description"]

    put(40)
    page.goto("/admin/fcaudit/tool/")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    main.get_by_role("link", name=name).click()
    main.get_by_label("At most (amount)").fill("41")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    main.get_by_role("link", name="calls", exact=True).click()
    expect(page).to_have_url(re.compile("fcaudit/call/"))
    put(20)
    page.go_back()
    expect(main.get_by_label("At most (amount)")).to_have_value("20")
    main.get_by_label("Timeout").fill("5")
    main.get_by_label("User", exact=True).fill("u-7")
    main.get_by_label("User", exact=True).press("Enter")
    expect(main).to_contain_text("It would run.")
    assert stored()[0] == 2
    main.get_by_role("button", name="Save").dblclick()
    expect(main).to_contain_text("Saved version 3")
    assert stored() == (3, 20, " Two\r\nlines\r")


def test_the_browser_gives_its_time_zone_and_the_user_picks_a_language(page):
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Shanghai"})
    page.goto("/admin/")
    page.get_by_role("link", name="Approvals").click()
    page.get_by_role("link", name="Asia/Shanghai time").click()
    page.get_by_role("main").get_by_label("Language").select_option("简体中文")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("审批")
