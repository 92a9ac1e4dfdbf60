"""A reviewer's work, from a complaint or the dashboard to a decision."""

import re

from playwright.sync_api import expect

from tests.support.admin import visitor
from tests.support.services import until
from tests.support.tools import refund


def test_a_reviewer_walks_from_the_dashboard_to_a_conversation_and_clears_the_queues(app, payments, person):
    for amount in (900, 90):
        app.call("pay", {"invoice": "A", "amount": amount}, conversation="chat-1", run="1")
    held = app.call("pay", {"invoice": "B", "amount": 100}, wait_s=0)
    unknown = app.call("pay", {"invoice": "C", "amount": 13})
    me = person("reviewer", app)

    me.page.goto("/admin/")
    me.use(me.main.locator('a[href*="reason=out_of_range"][data-calls="1"]').first)
    problem = {"en": "$.amount expected at most 500, got 900", "zh-hans": "$.amount 预期：至多 500；实际：900"}  # noqa: RUF001
    expect(me.main).to_contain_text(problem[me.language])
    expect(me.main.locator(".in-force")).to_contain_text(me.words("blocked", context="code"))
    expect(me.main.locator("tbody tr")).to_have_count(1)
    me.use(me.main.get_by_role("link", name="pay", exact=True))
    expect(me.main.locator("pre mark")).to_have_text(["900", "900"])
    me.use(me.main.get_by_role("link", name="chat-1"))
    me.sees("repaired on the next try")

    me.open("Approvals")
    me.field("Note").fill("Invoice seen")
    me.field("Note").press("Enter")
    assert app.audit(held)["status"] == "held"
    me.use(me.button("Approve"))
    me.sees("No call is waiting for approval.")
    app.wait_until(held, "succeeded")

    me.open("Unknown outcomes")
    assert "pay" in me.confirm(me.button("It did not happen"))
    me.sees("The outcome of every write is known.")
    assert app.audit(unknown)["status"] == "failed"

    me.open("Calls")
    me.field("Status").select_option("blocked")
    expect(me.page).to_have_url("/admin/fcaudit/call/?status=blocked")
    expect(me.main.locator("tbody tr")).to_have_count(1)


def test_a_complaint_starts_from_its_id_and_ends_in_a_spreadsheet(app, refunds, person):
    first = app.call(*refund(reason="航班延误"), conversation="chat-1", run="1")
    assert app.call(*refund(amount=20), conversation="chat-1", run="1")["reason"] == "key_conflict"
    me = person("viewer", app)

    me.page.goto("/admin/changes/")
    me.search(" TKT-A ")
    for found, rows in {"calls": 2, "keys": 1, "records": 1, "conversations": 1}.items():
        expect(me.main.locator(f"#{found} tbody tr")).to_have_count(rows)
    expect(me.main.locator("#keys")).to_contain_text("TKT-A")
    me.use(me.main.locator("#calls a.tool").first)
    me.use(me.link("Open the call that holds the key"))
    expect(me.page).to_have_url(re.compile(first["id"]))
    expect(me.main.locator(".needs-role")).to_contain_text(me.words("Release key"))

    me.open("Calls")
    with me.page.expect_download() as export:
        me.use(me.link("Export CSV"))
    assert re.match("\ufeff.*航班延误", export.value.path().read_text(encoding="utf-8"), re.DOTALL)


def test_wrong_names_stand_by_their_tool_in_any_script_and_lead_to_their_calls(app, person):
    app.tool("wipe_disk")
    app.turn(*[(name, {}) for name in ("wipe_disc", "wipe_disc", "查询订单", "查询订单", "查询定单")])
    me = person("viewer", app)

    me.page.goto("/admin/unknown-names/")
    rows = me.main.locator("tbody tr")
    expect(rows).to_have_count(2)
    expect(rows.filter(has_text="wipe_disc")).to_contain_text("wipe_disk")
    expect(rows.filter(has_text="查询订单")).to_contain_text(me.words("%(n)s edit from %(name)s", n=1, name="查询订单"))
    me.use(me.main.get_by_role("link", name="wipe_disc"))
    expect(me.main.locator("tbody a.tool")).to_have_text(["wipe_disc"] * 2)


def test_whoever_loses_a_race_learns_who_decided(server, app, payments, person):
    held = app.call("pay", {"invoice": "B", "amount": 100}, wait_s=0)
    me, rival = person("reviewer", app), visitor(server, "reviewer", app)

    me.page.goto("/admin/approvals/")
    rival.submit(f"fcaudit/call/{held['id']}/decide/", decision="deny")
    me.field("Note").fill("[T-12] 已核对")
    me.use(me.button("Approve"))
    me.sees("%(person)s has already denied this call, so %(tool)s will not run.", person=rival.name, tool="pay")
    me.sees("Your note was not recorded: %(note)s", note="[T-12] 已核对")


def test_an_operator_subscribes_to_alerts_and_gets_a_test_in_their_language(app, endpoint, person):
    me, chat = person("operator", app), endpoint()

    me.page.goto("/admin/alerts/")
    me.use(me.link("Subscribe to alerts"))
    me.field("Name").fill("Desk")
    me.use(me.button("Save"))
    me.sees("Give an email address or a webhook, or the alerts will go nowhere.")
    me.field("Slack webhook").fill(chat.url)
    me.use(me.button("Save and send a test"))
    me.sees("The subscription “%(name)s” is saved.", name="Desk")
    until(lambda: chat.received, what="the test alert")
    assert me.words("This is a test of your alerts") in chat.received[0].body["text"]


def test_the_browser_gives_the_language_and_the_zone_until_the_user_picks_others(app, person):
    me = person("viewer", app)

    me.page.goto("/admin/")
    me.open("Approvals")
    me.open("%(zone)s time", zone="Asia/Shanghai")
    other = "zh-hans" if me.language == "en" else "en"
    me.field("Language").select_option(other)
    me.use(me.button("Save"))
    expect(me.page.get_by_role("heading", level=1)).to_have_text({"zh-hans": "审批", "en": "Approvals"}[other])


def test_an_operator_sends_a_report_to_feishu_and_reads_why_it_was_refused(app, endpoint, person):
    me, bot = person("operator", app), endpoint(lambda _: {"code": 19024, "msg": "Key Words Not Found"})

    me.page.goto("/admin/reports/")
    me.use(me.link("Schedule a report"))
    me.field("Feishu or Lark webhook").fill(bot.url)
    me.use(me.button("Save and send one now"))
    me.sees("The schedule is saved.")
    until(lambda: me.page.reload() and "19024" in me.main.inner_text(), what="the bot's answer")
    me.sees("The message lacks the bot's keyword. Add fcaudit to its keywords.")
    me.open("Reports")
    me.use(me.link("Rejected calls"))
    me.confirm(me.button("Delete"))
    me.sees("The schedule is deleted. Its reports are kept.")


def test_a_reviewer_approves_from_an_email_with_no_login(server, app, payments, person):
    held = app.call("pay", {"invoice": "A", "amount": 100}, wait_s=0)
    name, me = visitor(server, "reviewer", app).name, person("viewer")
    code = (
        "from django.contrib.auth.models import User; from fcaudit.models import Call;"
        "from fcaudit.review.queues.links import emailed_link;"
        f"print(emailed_link(Call.objects.get(pk={held['id']!r}), User.objects.get(username={name!r}), 'approve'))"
    )
    me.page.context.clear_cookies(name="sessionid")
    me.page.goto(server.quickly("shell", "-v0", "-c", code).strip())
    me.field("Note").fill("Invoice seen")
    me.field("Note").press("Enter")
    assert app.audit(held)["status"] == "held"
    me.use(me.button("Approve"))
    expect(me.main.get_by_role("status")).to_contain_text("pay")
    assert app.wait_until(held, "succeeded")["decided_by"] == name
