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
