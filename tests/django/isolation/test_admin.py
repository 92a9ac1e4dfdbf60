"""Each page of the admin: with no login, as another app's reviewer and operator, and as a viewer who posts."""

import re
from urllib.parse import urlencode

import pytest

from tests.django.isolation.routes import PAGES, address
from tests.django.isolation.tenant import Tenant, leaks, nobodys
from tests.support.admin import Visitor, text_of, visitor

# On PostgreSQL, admin/test_scoping.py tries the lists, whose SQL differs there.
pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def victim(server, endpoint):
    return Tenant(server, endpoint).with_admin_rows()


def path_of(page, tenant, disguise=lambda value: value):
    return address(page, page.of and disguise(getattr(tenant, page.of)))


def queries(victim):
    """Every parameter that a list takes, aimed at the victim."""
    filters = {"actor": victim.actor, "conversation": victim.conversation, "tool": victim.tool_name}
    lookups = {"app_label": "fcaudit", "model_name": "tool", "field_name": "app"}
    aimed = [
        {"app": victim.api.name},
        {"app__id__exact": victim.app, "app_id": victim.app},
        {"q": victim.call},
        {"before": victim.held},
        {"kind": "invented", "head": victim.typo, "name": "note", "owner": victim.actor, **filters, **lookups},
    ]
    return ["", *(f"?{urlencode(query)}" for query in aimed)]


def without_ids(response, value):
    return response.status_code, re.sub(rf"\b({value}|{nobodys(value)})\b", "", text_of(response.text))


def test_another_apps_staff_see_and_change_nothing(server, victim, endpoint):
    stranger, before = Tenant(server, endpoint).with_admin_rows(), victim.changes()
    secrets = [*victim.secrets, victim.operator.name]
    for user in (visitor(server, "reviewer", stranger.api), stranger.operator):
        for page in PAGES:
            path = path_of(page, victim)
            for query in queries(victim) if user is stranger.operator and not page.of else [""]:
                response = user.get(path + query)
                assert response.status_code < 500, (page, query)
                assert leaks(response, secrets, path + query) == [], (page, query)
            if page.of:
                value, missing = getattr(victim, page.of), user.get(path_of(page, victim, nobodys))
                assert without_ids(response, value) == without_ids(missing, value), page
            response = user.submit(path, **victim.form)
            assert response.status_code < 500, page
            assert leaks(response, secrets, f"{path} {victim.form}") == [], page
            assert victim.changes() == before, page


def test_a_stranger_must_log_in_a_viewer_changes_nothing_and_an_operator_can(server, victim):
    nobody, viewer, before = (
        Visitor(server.url, mounts=server.mounts),
        visitor(server, "viewer", victim.api),
        victim.changes(),
    )
    seen = set()
    for page in PAGES:
        path = path_of(page, victim)
        assert nobody.get(path, follow_redirects=False).headers["Location"].startswith("/admin/login/"), page
        seen.update(leaks(viewer.get(path), victim.secrets, path))
        if not page.exports:
            viewer.submit(path, **victim.form)
        assert victim.changes() == before, page

    # So the test above would notice each kind of leak, and each change.
    assert seen == set(victim.secrets)
    for page in PAGES:
        if page.changes:
            before, response = victim.changes(), victim.operator.submit(path_of(page, victim), **victim.form)
            assert victim.changes() > before, (page, text_of(response.text)[:500])
