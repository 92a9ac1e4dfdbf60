"""Every route, as Django's resolver spells it. A new one needs a line here, or the tests fail.

`of` names the attribute of a `Tenant` that fills the route's first parameter.
"""

import re
from typing import NamedTuple


class Route(NamedTuple):
    method: str
    pattern: str
    # Any one of these scopes opens it.
    scopes: str
    of: str | None = None
    # The name of a body in `Tenant.bodies`.
    body: str | None = None
    # What a key gets that is bound to another actor of the same app, if it can have the route's scope.
    bound: int = 200
    # It takes the actor in its query.
    by_actor: bool = False


class Page(NamedTuple):
    pattern: str
    of: str | None = None
    # Posting `Tenant.form` here changes something, if one has the right.
    changes: bool = False
    # A viewer may post here too, and the trail records that they did.
    exports: bool = False


def address(route, value):
    return "/" + re.sub("<[^>]+>", str(value), route.pattern.replace("<slug:extension>", "csv"))


# They show no app's data.
OPEN = ["", "healthz", "livez", "api/schema", "api/schema.yaml", "api/docs"]

# Its errors have the providers' forms, so tests/django/proxy/test_access.py covers it.
PROXIED = ["GET proxy/<str:name>/<path:rest>", "POST proxy/<str:name>/<path:rest>"]

# They name an app, and take access tokens too, so tests/django/client/test_mcp_oauth.py covers them.
WITH_OAUTH = ["POST mcp/<str:app>", " .well-known/oauth-protected-resource/mcp/<str:app>"]

# In an order in which all succeed for the owner.
ROUTES = [
    Route("GET", "api/v1/turns/<str:id>", "turns", "turn", bound=404),
    Route("GET", "api/v1/calls", "audit"),
    Route("GET", "api/v1/calls/<str:id>", "audit", "call", bound=404),
    Route("GET", "api/v1/held", "turns", bound=403, by_actor=True),
    Route("GET", "api/v1/events", "audit"),
    Route("GET", "api/v1/unknown-names", "audit"),
    Route("GET", "api/v1/metrics", "audit", bound=403),
    Route("GET", "metrics", "audit", bound=403),
    Route("GET", "api/v1/ownership", "ownership"),
    Route("GET", "api/v1/resolvers/<str:type>", "ownership", "resolver"),
    Route("GET", "api/v1/upstreams/<str:name>", "tools", "upstream_name"),
    Route("GET", "api/v1/tools", "tools"),
    Route("GET", "api/v1/tools/import", "tools"),
    Route("GET", "api/v1/tools/<str:name>", "tools", "tool_name"),
    Route("POST", "api/v1/turns", "turns", body="turn", bound=403),
    Route("POST", "mcp", "turns", body="mcp"),
    Route("POST", "mcp/", "turns", body="mcp_list"),
    Route("POST", "api/v1/calls/<str:id>/outcome", "turns settle", "unknown", "outcome", bound=404),
    Route("POST", "api/v1/calls/<str:id>/decision", "settle", "held", "decision"),
    Route("POST", "api/v1/calls/<str:id>/confirmation", "turns", "asking", "confirmation", bound=404),
    Route("POST", "api/v1/ownership", "ownership", body="records"),
    Route("POST", "api/v1/ownership/revoke", "ownership", body="records"),
    Route("PUT", "api/v1/resolvers/<str:type>", "ownership", "resolver", "resolver"),
    Route("DELETE", "api/v1/resolvers/<str:type>", "ownership", "resolver"),
    Route("PUT", "api/v1/upstreams/<str:name>", "tools", "upstream_name", "upstream"),
    Route("DELETE", "api/v1/upstreams/<str:name>", "tools", "upstream_name"),
    Route("GET", "api/v1/tool-file", "tools"),
    Route("POST", "api/v1/tool-file", "tools", body="file"),
    Route("POST", "api/v1/tool-sync", "tools", body="sync"),
    Route("POST", "api/v1/tools/import", "tools", body="import"),
    Route("PUT", "api/v1/tools/import", "tools", body="tool"),
    Route("DELETE", "api/v1/tools/import", "tools"),
    Route("PUT", "api/v1/tools/<str:name>", "tools", "tool_name", "tool"),
    Route("DELETE", "api/v1/tools/<str:name>", "tools", "tool_name"),
]


def _model(path, of, adds=False, changes=False):
    """The pages that Django gives each model."""
    row = f"admin/{path}/<path:object_id>/"
    rest = [Page(row + action, of) for action in ("", "history/", "delete/")]
    return [Page(f"admin/{path}/"), Page(f"admin/{path}/add/", changes=adds), Page(f"{row}change/", of, changes), *rest]


# They show no app's data, and most would end the session.
UNSCOPED_PAGES = [
    "admin/login/",
    "admin/logout/",
    "admin/sso/",
    "admin/sso/callback/",
    # Its token says what it shows, so tests/django/admin/test_links.py covers it.
    "admin/decide/",
    "admin/jsi18n/",
    "admin/^(?P<app_label>auth|fcaudit)/$",
    "admin/(?P<url>.*)$",
]

PAGES = [
    Page("admin/"),
    Page("admin/password_change/"),
    Page("admin/password_change/done/"),
    Page("admin/preferences/"),
    Page("admin/autocomplete/"),
    Page("admin/problems/"),
    Page("admin/problems/<int:pk>/", "problem", changes=True),
    Page("admin/missing-parameters/"),
    Page("admin/missing-parameters/calls/"),
    Page("admin/other-models/"),
    Page("admin/unknown-names/"),
    Page("admin/unknown-names/group/"),
    Page("admin/reports/"),
    Page("admin/reports/schedules/new/", changes=True),
    Page("admin/reports/schedules/<int:pk>/", "schedule", changes=True),
    Page("admin/reports/<int:pk>/", "report"),
    Page("admin/reports/<int:pk>/download.<slug:extension>", "report"),
    Page("admin/alerts/"),
    Page("admin/alerts/new/", changes=True),
    Page("admin/alerts/<int:pk>/", "subscription", changes=True),
    Page("admin/alerts/<int:pk>/test/", "subscription", changes=True),
    Page("admin/server-changes/"),
    Page("admin/server-changes/<int:change_id>/dismiss/", "server_change", changes=True),
    Page("admin/server-changes/<int:change_id>/accept/", "server_change", changes=True),
    Page("admin/guards/"),
    Page("admin/guards/suggestions/<int:suggestion_id>/calls/", "suggestion"),
    *(
        Page(f"admin/guards/suggestions/<int:suggestion_id>/{button}/", "suggestion", changes=True)
        for button in ("dismiss", "restore", "observe", "accept")
    ),
    Page("admin/guards/apps/<int:app_id>/draft/", "app", changes=True),
    Page("admin/blocked/"),
    Page("admin/blocked.csv"),
    Page("admin/calls.csv"),
    Page("admin/approvals/"),
    Page("admin/outcomes/"),
    Page("admin/search/"),
    Page("admin/refused/"),
    Page("admin/changes/"),
    Page("admin/changes/<int:event_id>/", "change"),
    Page("admin/conversation/<str:turn_id>/", "turn"),
    Page("admin/conversation/<str:turn_id>/export/", "turn", exports=True),
    Page("admin/evidence/"),
    Page("admin/evidence/checkpoint.json"),
    Page("admin/evidence/public-key.txt"),
    *_model("fcaudit/call", "call"),
    Page("admin/fcaudit/call/<str:call_id>/record.json", "call"),
    Page("admin/fcaudit/call/<str:call_id>/decide/", "held", changes=True),
    Page("admin/decide/<str:call_id>/", "held_for_link", changes=True),
    Page("admin/fcaudit/call/<str:call_id>/settle/", "unknown", changes=True),
    *_model("fcaudit/claim", "claim"),
    Page("admin/fcaudit/call/<str:call_id>/release/", "call", changes=True),
    *_model("fcaudit/ownership", "record", adds=True),
    Page("admin/fcaudit/ownership/<int:record_id>/revoke/", "record", changes=True),
    *_model("fcaudit/tool", "tool", changes=True),
    Page("admin/fcaudit/tool/version/<int:version_id>/", "version"),
    Page("admin/fcaudit/tool/<int:tool_id>/compare/", "tool"),
    Page("admin/fcaudit/tool/version/<int:version_id>/restore/", "version", changes=True),
    Page("admin/fcaudit/tool/<int:tool_id>/disable/", "tool", changes=True),
    Page("admin/fcaudit/tool/<int:tool_id>/enable/", "tool", changes=True),
    Page("admin/fcaudit/tool/<int:tool_id>/declare/", "undeclared", changes=True),
    Page("admin/fcaudit/tool/<int:tool_id>/retire/", "tool", changes=True),
    *_model("fcaudit/upstream", "upstream", adds=True, changes=True),
    Page("admin/fcaudit/upstream/<int:upstream_id>/remove/", "upstream", changes=True),
    *_model("fcaudit/apikey", "key", adds=True),
    Page("admin/fcaudit/apikey/<int:key_id>/revoke/", "key", changes=True),
    *_model("fcaudit/app", "app", changes=True),
    Page("admin/fcaudit/app/<int:app_id>/rotate/", "app", changes=True),
    Page("admin/fcaudit/app/<int:app_id>/end-overlap/", "app", changes=True),
    *_model("auth/user", "user"),
    Page("admin/auth/group/"),
    Page("admin/evidence/erase/", changes=True),
]
