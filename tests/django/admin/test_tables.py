"""The set-up tables: their filters, their actions, and what their addresses must not allow."""

import html
import re

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from fcaudit.models import ApiKey, App, Event, Ownership, Upstream
from tests.support.admin import form_fields, text_of, visitor

CHINESE = {"Accept-Language": "zh-CN"}
LISTS = ["fcaudit/app/", "fcaudit/apikey/", "fcaudit/upstream/", "fcaudit/ownership/", "auth/user/"]


def filters_shown(page):
    """Each filter's words, and the address that clears it."""
    chips = re.findall(r'<span class="chip">(.*?) <a href="/admin/(.*?)"', page)
    return {html.unescape(words): html.unescape(address) for words, address in chips}


def test_a_superuser_has_new_app_in_chinese_and_an_operator_has_not(server, operator):
    assert 'href="add/"' in visitor(server).get("fcaudit/app/", headers=CHINESE).text
    assert 'href="add/"' not in operator.get("fcaudit/app/", headers=CHINESE).text
    assert operator.submit("fcaudit/app/add/", name="mine").status_code == 403


def test_a_superuser_with_no_app_is_not_told_in_chinese_to_ask_a_superuser(server, monkeypatch):
    monkeypatch.setattr("fcaudit.admin.access.apps", lambda request: [])
    assert "fcaudit createapp NAME" in visitor(server).get("", headers=CHINESE).text


def test_a_page_past_the_end_is_the_last_and_keeps_the_filters(app, operator, monkeypatch):
    monkeypatch.setattr("fcaudit.registry.keys_admin.KeyAdmin.list_per_page", 1)
    operator.submit("fcaudit/apikey/add/", app=app.name, scopes=["turns"], label="Kiosk")
    assert "p=2" in operator.page("fcaudit/apikey/", state="in_force")
    last = operator.page("fcaudit/apikey/", state="in_force", p=9)
    assert (app.key[:12] in last, list(filters_shown(last))) == (True, ["State: in force"])


def test_every_filter_in_force_is_shown_and_can_be_cleared_alone(server, app):
    operator = visitor(server, "operator", app, server.new_app())
    app.own("u-1", "ticket", "T-1")
    app.own("u-2", "ticket", "T-2")
    page = operator.page("fcaudit/ownership/", app=app.name, owner=" u-1 ", resource_id="T-2")
    shown = filters_shown(page)
    assert list(shown) == [f"App: {app.name}", "Exact id: T-2", "Owner: u-1"]
    assert "Nothing matches these filters." in page
    wider = operator.page(shown["Exact id: T-2"])
    assert list(filters_shown(wider)) == [f"App: {app.name}", "Owner: u-1"]
    assert re.findall(r"T-\d u-\d", text_of(wider)) == ["T-1 u-1"]


def test_keys_are_searched_and_filtered(app, operator):
    for label in ("Kiosk", "Till"):
        operator.submit("fcaudit/apikey/add/", app=app.name, scopes=["turns"], label=label)
    found = operator.page("fcaudit/apikey/", q="kiosk", state="in_force")
    assert list(filters_shown(found)) == ["State: in force", "Search: kiosk"]
    assert ["Kiosk" in found, "Till" in found] == [True, False]
    assert "Kiosk" not in operator.page("fcaudit/apikey/", state="revoked")
    assert "state: 'lost' is not one of in_force, expired, revoked." in text_of(
        operator.get("fcaudit/apikey/?state=lost").text
    )


def test_users_are_filtered_by_role_and_app(server, app, operator):
    # With only one app there is nothing to choose, and no filter.
    server.new_app().close()
    superuser, stranger, viewer = visitor(server), visitor(server, "operator"), visitor(server, "viewer", app)
    page = superuser.read("auth/user/", role="operator", app=app.name)
    assert [one.name in page for one in (operator, stranger, viewer, superuser)] == [True, False, False, False]


def test_an_address_cannot_ask_about_a_column(app, operator):
    assert app.key[:12] in operator.page("fcaudit/apikey/", digest__startswith="not hexadecimal")


@pytest.mark.parametrize("path", LISTS)
def test_odd_parameters_are_no_server_error(server, app, path):
    superuser = visitor(server)
    for query in ("p=0", "p=x", "p=99", "o=99.x", "o=-1", "q=%00%22", "_popup=1", "before=x", "owner=%00", "e=1&all="):
        assert superuser.get(f"{path}?{query}").status_code in (200, 400), query
    assert superuser.get(f"{path}x/change/").status_code == 404
    assert superuser.get(f"{path}?app=none-such").status_code == 404


def test_a_link_does_not_fill_in_a_new_user(server):
    assert form_fields(visitor(server).page("auth/user/add/", role="superuser"))["role"] == ["viewer"]


def test_an_action_revokes_only_ticked_rows_of_ones_own_apps_and_needs_the_role(server, app, operator):
    other = server.new_app()
    app.own("u-1", "ticket", "T-1", "T-2", "T-3")
    other.own("u-1", "ticket", "T-1")
    records = Ownership.objects.filter(app__name__in=[app.name, other.name])
    ticked = list(records.exclude(resource_id="T-3").values_list("pk", flat=True))
    fields = {"action": "revoke_selected", "index": 0, "select_across": 1, "_selected_action": ticked}

    reviewer = visitor(server, "reviewer", app)
    assert "revoke_selected" not in reviewer.page("fcaudit/ownership/")
    assert reviewer.submit("fcaudit/ownership/", **fields).status_code == 403
    assert operator.submit("fcaudit/ownership/", **fields | {"_selected_action": "x"}).status_code == 400
    assert not records.exclude(revoked_at=None).exists()

    assert operator.submit("fcaudit/ownership/", **fields).text.count("is revoked.") == 2
    revoked = records.exclude(revoked_at=None).values_list("app__name", "resource_id")
    assert set(revoked) == {(app.name, "T-1"), (app.name, "T-2")}
    assert Event.objects.filter(kind="ownership_revoked", by=f"user {operator.name}").count() == 2
    assert "is revoked." not in operator.submit("fcaudit/ownership/", **fields).text


def test_ticked_keys_are_revoked(app, operator):
    ticked = list(ApiKey.objects.filter(app__name=app.name).values_list("pk", flat=True))
    operator.submit("fcaudit/apikey/", action="revoke_selected", index=0, _selected_action=ticked)
    assert app.get("tools").status_code == 401


def test_a_key_form_sent_again_makes_no_second_key(app, operator):
    fields = form_fields(operator.page("fcaudit/apikey/add/")) | {"label": "Kiosk"}
    first, again = (operator.post("fcaudit/apikey/add/", data=fields).text for _ in range(2))
    assert ['class="secret"' in page for page in (first, again)] == [True, False]
    assert ApiKey.objects.filter(app__name=app.name, label="Kiosk").count() == 1


def test_a_revoked_record_can_be_added_again(app, operator):
    app.own("u-1", "ticket", "T-1")
    record = Ownership.objects.get(app__name=app.name)
    operator.submit(f"fcaudit/ownership/{record.pk}/revoke/")
    operator.submit("fcaudit/ownership/add/", app=app.name, resource_type="ticket", resource_id="T-1", owner="u-1")
    assert Ownership.objects.get(pk=record.pk).revoked_at is None


def test_the_list_of_records_counts_none_and_follows_the_index(app, operator):
    app.own("u-1", "ticket", "T-1")
    client = Client()
    client.cookies["sessionid"] = operator.cookies["sessionid"]
    with CaptureQueriesContext(connection) as queries:
        assert "T-1" in client.get("/admin/fcaudit/ownership/").text
    [query] = [one["sql"] for one in queries if 'FROM "fcaudit_ownership"' in one["sql"]]
    assert re.search(r'ORDER BY "fcaudit_ownership"."resource_id" ASC, .* LIMIT 51$', query)


@pytest.mark.parametrize(
    "typed", [{"headers": "Authorization: Bearer ${SECRET_KEY}"}, {"url": "http://127.0.0.1/${SECRET_KEY}"}]
)
def test_a_variable_in_an_upstream_is_refused(app, operator, typed):
    fields = form_fields(operator.page("fcaudit/upstream/add/")) | {"name": "main", "url": "http://127.0.0.1/v1"}
    assert "${VARIABLE} is not read here" in operator.post("fcaudit/upstream/add/", data=fields | typed).text
    assert not Upstream.objects.filter(app__name=app.name).exists()
    assert "Saved main." in operator.post("fcaudit/upstream/add/", data=fields).text


def test_a_viewer_sees_an_apps_settings_and_cannot_save(server, app):
    viewer, page = visitor(server, "viewer", app), f"fcaudit/app/{App.objects.get(name=app.name).pk}/change/"
    assert form_fields(viewer.page(page))["max_rounds"] == "50"
    assert "“Save” needs the role operator." in viewer.read(page)
    assert viewer.submit(page, max_rounds=1, max_repairs=1).status_code == 403
