import html
import json
import re

from tests.support.admin import text_of, visitor
from tests.support.api import Api, ok
from tests.support.tools import REFUND, refund


def secret_on(page):
    return html.unescape(re.search(r'<pre class="secret">(.*?)</pre>', page)[1])


def fields_of(page):
    """The tool editor's fields, as a browser would send them."""
    areas = re.findall(r'<textarea name="(\w+)".*?>(.*?)</textarea>', page, re.DOTALL)
    hidden = re.findall(r'type="hidden" name="(version|pending_headers)" value="(.*?)"', page)
    return {name: html.unescape(value) for name, value in areas + hidden}


def edited(page, old, new):
    fields = fields_of(page)
    assert old in fields["definition"]
    return fields | {"definition": fields["definition"].replace(old, new)}


def test_a_preview_judges_recent_calls_and_changes_nothing(server, app, refunds, operator, address):
    for amount in (30, 90, 200):
        app.call(*refund(amount=amount))
    app.call(*refund("TKT-B", 60))
    editor = address(operator.page("fcaudit/tool/"), r"fcaudit/tool/\d+/change/")
    wider = edited(operator.page(editor), '"maximum": 40', '"maximum": 100')
    events = "SELECT count(*) FROM fcaudit_event e JOIN fcaudit_app a ON a.id = e.app_id WHERE a.name = %s"
    before = server.sql(events, app.name)
    shown = text_of(operator.submit(editor, **wider, preview="").text)
    assert "2 of the last 4 calls would be judged differently" in shown
    assert 'amount: 90, reason: "late" blocked out_of_range allowed' in shown
    assert 'amount: 60, reason: "late" blocked out_of_range blocked forbidden' in shown
    assert (server.sql(events, app.name), len(refunds.received)) == (before, 1)

    saved = text_of(operator.submit(editor, **wider).text)
    assert '- "maximum": 40 + "maximum": 100' in saved
    assert f"Saved by user {operator.name}" in saved
    assert "Someone saved version 2" in operator.submit(editor, **wider).text
    for old, new, error in (('"key"', '"kye"', "kye: unknown field"), ("{", "", "This is not JSON")):
        assert error in operator.submit(editor, **edited(operator.page(editor), old, new)).text
    assert ok(app.get("tools/refund"))["version"] == 2
    operator.submit(editor.replace("change", "retire"))
    assert app.call(*refund())["reason"] == "unknown_tool"


def test_the_editor_says_what_it_converted_and_what_seems_misspelt(app, operator):
    definition = json.dumps({"parameters": {"properties": {"amount": {"required": True, "max": 40}}}})
    page = operator.submit("fcaudit/tool/add/", app=app.name, name="pay", definition=definition).text
    assert "was put in the list `required`" in page
    assert "Did you mean `maximum`?" in page
    assert ok(app.get("tools/pay"))["parameters"]["required"] == ["amount"]


def test_secret_headers_are_never_shown_and_outlast_an_edit(app, endpoint, operator, address):
    tool = endpoint(lambda received: {})
    definition = json.dumps({"effect": "read", "handler": tool.handler | {"headers": {"X-Token": "first-secret"}}})
    new = {"app": app.name, "name": "ping"}
    pages = [operator.submit("fcaudit/tool/add/", **new, definition=definition, preview="").text]
    pages.append(operator.submit("fcaudit/tool/add/", **new, **fields_of(pages[-1])).text)
    editor = address(pages[-1], r"fcaudit/tool/\d+/change/")
    assert "already has a tool" in operator.submit("fcaudit/tool/add/", **new, definition="{}").text

    def token_sent_after(**fields):
        pages.append(operator.submit(editor, **fields).text)
        app.call("ping", {})
        return tool.received[-1].headers.get("x-token")

    assert (
        token_sent_after(**edited(operator.page(editor), '"description": ""', '"description": "A"')) == "first-secret"
    )
    replaced = fields_of(operator.page(editor)) | {"headers": "X-Token: second-secret"}
    assert token_sent_after(**replaced, preview="") == "first-secret"
    assert token_sent_after(**fields_of(pages[-1])) == "second-secret"
    pages += [operator.page(editor), operator.page("changes/")]
    assert token_sent_after(**fields_of(operator.page(editor)), remove_headers="on") is None
    assert not [page for page in pages if "-secret" in page]


def test_apps_keys_and_ownership_are_edited_and_audited(server, app, operator, address):
    app.tool("refund", **REFUND)
    made = operator.submit("fcaudit/apikey/add/", app=app.name, scopes=["turns"], label="Kiosk", actor="u-7")
    kiosk = Api(server.url, secret_on(made.text))
    assert [kiosk.propose(actor=actor).status_code for actor in ("u-7", "u-8")] == [200, 403]
    keys = operator.page("fcaudit/apikey/")
    operator.submit(address(keys, r"fcaudit/apikey/\d+/revoke/"))
    assert kiosk.propose().status_code == 401

    record = {"resource_type": "ticket", "resource_id": "TKT-A", "owner": "u-7"}
    added = operator.submit("fcaudit/ownership/add/", app=app.name, **record).text
    assert app.call(*refund(), mode="check")["status"] == "allowed"
    operator.submit(address(added, r"fcaudit/ownership/\d+/revoke/"))
    assert app.call(*refund(), mode="check")["reason"] == "not_found"

    settings = address(operator.page("fcaudit/app/"), r"fcaudit/app/\d+/change/")
    assert "max_rounds must be from 1" in operator.submit(settings, max_rounds=0, max_repairs=1).text
    assert "90 days" in operator.submit(settings, max_rounds=7, max_repairs=1, retention_days=90).text
    secret = secret_on(operator.submit(settings.replace("change", "rotate")).text)
    assert secret.startswith("whsec_")
    assert secret != app.secret

    log = operator.read("changes/")
    assert '{"max_rounds":[50,7],"retention_days":[null,90]}' in log
    assert log.count(f"user {operator.name}") == 6
    assert operator.read("changes/", hide="ownership").count(f"user {operator.name}") == 4
    assert not [one for one in (kiosk.key, secret, app.secret) if one in log + keys + operator.page(settings)]


def test_ownership_is_paged_across_apps(server, app):
    other, ids = server.new_app(), [f"T-{number:02}" for number in range(35)]
    for api, owner in ((app, "u-1"), (app, "u-2"), (other, "u-3")):
        api.own(owner, "ticket", *ids)
    viewer, seen, query = visitor(server, "viewer", app, other), [], "?resource_type=ticket"
    while query:
        page = viewer.page(f"fcaudit/ownership/{query}")
        seen += re.findall(r"(T-\d+) (u-\d)", text_of(page))
        query = html.unescape("".join(re.findall(r'rel="next" href="([^"]+)"', page)))
    assert seen == [(one, owner) for owners in (["u-1", "u-2"], ["u-3"]) for one in ids for owner in owners]


def test_a_superuser_creates_an_app(embedded_server):
    superuser = visitor(embedded_server)
    assert secret_on(superuser.submit("fcaudit/app/add/", name=superuser.name).text).startswith("whsec_")
    assert "already exists" in superuser.submit("fcaudit/app/add/", name=superuser.name).text
    assert "1 to 100 letters" in superuser.submit("fcaudit/app/add/", name="<b>").text
