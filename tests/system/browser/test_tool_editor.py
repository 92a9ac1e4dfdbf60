import re

from playwright.sync_api import expect

NAME = "x" * 128
DESCRIPTION = " Two\r\nlines\r"
SAVED = "Saved version %(number)s. It judges calls from now on."


def put(app, maximum):
    amount = {"type": "integer", "maximum": maximum}
    app.tool(NAME, description=DESCRIPTION, parameters={"properties": {"amount": amount}})


def stored(app):
    tool = app.get(f"tools/{NAME}").json()
    return tool["version"], tool["parameters"]["properties"]["amount"]["maximum"], tool["description"]


def open_editor(me):
    me.page.goto("/admin/fcaudit/tool/")
    me.use(me.main.get_by_role("link", name=NAME))


def test_back_undoes_nothing_and_a_trial_saves_nothing(app, person):
    put(app, 40)
    me = person("operator", app)

    open_editor(me)
    maximum = me.main.get_by_label(f"{me.words('At most')} (amount)")
    maximum.fill("41")
    me.use(me.link("calls"))
    expect(me.page).to_have_url(re.compile("fcaudit/call/"))
    put(app, 20)
    me.page.go_back()
    expect(maximum).to_have_value("20")

    me.field("Timeout").fill("5")
    me.main.get_by_role("textbox", name=me.words("User"), exact=True).fill("u-7")
    me.page.keyboard.press("Enter")
    expect(me.main.get_by_text(me.words("It would run."))).to_be_in_viewport()
    assert stored(app)[0] == 2
    me.button("Save").dblclick()
    me.sees(SAVED, number=3)
    assert stored(app) == (3, 20, DESCRIPTION)


def test_versions_are_compared_and_restored_and_a_disabled_tool_says_so(app, person):
    put(app, 40)
    put(app, 20)
    me = person("operator", app)

    open_editor(me)
    me.use(me.link("Compare any two"))
    expect(me.main.locator("pre")).to_contain_text(re.compile(r'-\s+"maximum": 40.*\+\s+"maximum": 20', re.DOTALL))
    me.use(me.link("Back to the tool"))
    me.use(me.link("Restore"))
    me.use(me.button("Restore version %(number)s", number=1))
    me.sees(SAVED, number=3)
    assert stored(app) == (3, 40, DESCRIPTION)

    assert NAME in me.confirm(me.button("Disable"))
    me.sees("This tool is disabled.")
    assert app.call(NAME, {}, mode="check")["reason"] == "tool_disabled"
    me.use(me.button("Enable"))
    me.sees("Enabled %(tool)s.", tool=NAME)
    assert app.call(NAME, {}, mode="check")["status"] == "allowed"
