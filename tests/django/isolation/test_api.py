"""Each route that takes a key: with none, with each scope, with another app's, and with another actor's."""

import json

import httpx
import pytest

from tests.django.isolation.routes import OPEN, PAGES, PROXIED, ROUTES, UNSCOPED_PAGES, WITH_OAUTH, address
from tests.django.isolation.tenant import Tenant, leaks, nobodys
from tests.support.api import ok

SCOPES = ("turns", "tools", "ownership", "audit", "settle")


@pytest.fixture
def victim(server, endpoint):
    return Tenant(server, endpoint)


def send(client, route, tenant, disguise=lambda value: value):
    path = address(route, route.of and disguise(getattr(tenant, route.of)))
    path += f"?actor={tenant.actor}" if route.by_actor else ""
    headers = {"Fcaudit-Actor": tenant.actor}
    response = client.request(route.method, tenant.api.url + path, json=tenant.bodies[route.body], headers=headers)
    response.sent = f"{path} {response.request.content.decode()}"
    return response


def assert_like_a_missing_one(client, route, victim, response):
    value, missing = getattr(victim, route.of), send(client, route, victim, nobodys)
    assert (response.status_code, response.text.replace(value, nobodys(value))) == (missing.status_code, missing.text)


def list_routes():
    """Runs inside the deployment."""
    from django.urls import get_resolver

    def walk(patterns, prefix=""):
        for one in patterns:
            if hasattr(one, "url_patterns"):
                yield from walk(one.url_patterns, prefix + str(one.pattern))
            else:
                view = getattr(one.callback, "view_class", None)
                keyed = (
                    [name.upper() for name in view.http_method_names if hasattr(view, name)]
                    if hasattr(view, "scopes")
                    else [""]
                )
                yield from (f"{method} {prefix}{one.pattern}" for method in keyed)

    print(json.dumps(list(walk(get_resolver().url_patterns))))


def test_every_route_is_covered(embedded_server):
    code = "from tests.django.isolation.test_api import list_routes; list_routes()"
    served = set(json.loads(embedded_server.quickly("shell", "-v0", "-c", code)))
    covered = {f"{route.method} {route.pattern}" for route in ROUTES} | {*PROXIED, *WITH_OAUTH}
    covered |= {f" {pattern}" for pattern in [*OPEN, *UNSCOPED_PAGES, *(page.pattern for page in PAGES)]}
    assert served == covered, "Add a line to tests/django/isolation/routes.py."


def test_without_a_key_nothing_answers_and_with_the_apps_own_everything_does(victim):
    with httpx.Client(verify=False, mounts=victim.api.mounts) as nobody:
        for route in ROUTES:
            assert send(nobody, route, victim).status_code == 401, route
        for pattern in OPEN:
            assert leaks(nobody.get(f"{victim.api.url}/{pattern}"), victim.secrets) == []
    for route in ROUTES:
        response = send(victim.api, route, victim)
        assert response.is_success, (route, response.text)
        # So the other tests would see a leak from this route.
        assert route.method != "GET" or leaks(response, victim.secrets, response.sent), route


def test_each_route_needs_one_of_its_scopes(server, victim):
    for scope in SCOPES:
        only, without = (
            server.new_key(victim.api, "--scopes", ",".join(some)) for some in ([scope], {*SCOPES} - {scope})
        )
        for route in ROUTES:
            needed = set(route.scopes.split())
            for key, allowed in ((only, scope in needed), (without, needed != {scope})):
                response = send(key, route, victim, nobodys)
                assert (response.status_code == 403) != allowed, (scope, route, response.text)
                assert allowed or response.json()["error"]["code"] == "missing_scope"


def test_another_app_sees_and_changes_nothing(server, victim, endpoint):
    stranger, before = Tenant(server, endpoint).api, victim.changes()
    for route in ROUTES:
        response = send(stranger, route, victim)
        assert response.status_code < 500
        assert leaks(response, victim.secrets, response.sent) == [], route
        if route.of:
            assert_like_a_missing_one(stranger, route, victim, response)
    assert victim.changes() == before


def test_a_bound_key_sees_and_changes_nothing_of_another_actor(server, victim):
    bound, before = server.new_key(victim.api, "--actor", "someone-else"), victim.changes()
    for route in ROUTES:
        response = send(bound, route, victim)
        expected = route.bound if {"turns", "audit"} & set(route.scopes.split()) else 403
        assert response.status_code == expected, (route, response.text)
        assert leaks(response, victim.private, response.sent) == [], route
        if expected == 404:
            assert_like_a_missing_one(bound, route, victim, response)
    assert victim.changes() == before


def test_filters_and_cursors_find_nothing_of_others(server, victim):
    victim.api.own(victim.actor, "ticket", "a second")
    cursors = [ok(victim.api.get(path, params={"limit": 1}))["next"] for path in ("calls", "ownership")]
    filters = [
        *(f"calls?{query}" for query in ("status=held", "reason=unknown_tool", "since=2020-01-01", "run=1")),
        *(f"calls?actor={victim.actor}", f"calls?conversation={victim.conversation}"),
        *(f"calls?tool={victim.tool_name}", f"calls?model={victim.description}"),
        *(f"ownership?owner={victim.actor}", f"ownership?resource_id={victim.ticket}"),
    ]
    others = [server.new_app(), server.new_key(victim.api, "--actor", "someone-else")]
    for path in [*cursors, *filters]:
        assert ok(victim.api.get(path))["results"], path
        # A bound key has no scope for ownership.
        for other in others[:1] if "ownership" in path else others:
            assert ok(other.get(path)) == {"results": [], "next": None}, path


def test_an_idempotency_key_joins_nobody_elses_turn(server, victim):
    request = {"json": victim.bodies["turn"], "headers": {"Idempotency-Key": "the same"}}
    first = ok(victim.api.post("turns", **request))
    assert ok(server.new_app().post("turns", **request))["id"] != first["id"]
    assert server.new_key(victim.api, "--actor", "someone-else").post("turns", **request).status_code == 403
