"""An app with one of everything, all of it marked, so that a leak shows in any answer."""

import json
from uuid import uuid4

from tests.support.admin import visitor
from tests.support.api import ok, verdicts
from tests.support.tools import parameters


def _mark(kind):
    return f"{kind}{uuid4().hex[:12]}"


class Tenant:
    def __init__(self, server, endpoint):
        self.server, self.api = server, server.new_app()
        self.tool_name, self.resolver, self.description = map(_mark, ("tool", "type", "about"))
        self.actor, self.ticket, self.conversation, self.typo = map(_mark, ("actor", "ticket", "talk", "invented"))
        self.note, self.result, self.upstream_name = map(_mark, ("note", "result", "llm"))
        self.handler = endpoint(lambda _: {"receipt": self.result}).handler
        self._register(endpoint)
        self._propose()
        self.app = server.sql("SELECT id FROM fcaudit_app WHERE name = %s", self.api.name)[0][0]

    def _register(self, endpoint):
        ticket = {"parameters": parameters(ticket="string"), "resources": [{"path": "$.ticket", "type": "ticket"}]}
        named = {"description": self.description, "key": ["$.ticket"], "extra_fields": "allow"}
        self.api.tool(self.tool_name, **ticket, **named, handler=self.handler)
        self.api.tool("import", description=self.description, approval={"when": {}}, extra_fields="allow")
        self.api.tool("broken", handler=endpoint(lambda _: (500, {})).handler, extra_fields="allow")
        self.api.tool("asks", confirm=self.description, extra_fields="allow")
        self.api.tool("vague", effect="undeclared")
        self.api.own(self.actor, "ticket", self.ticket)
        ok(self.api.put(f"resolvers/{self.resolver}", json={"handler": self.handler}))
        ok(self.api.put(f"upstreams/{self.upstream_name}", json=self.bodies["upstream"]))

    def _propose(self):
        who = {"actor": self.actor, "conversation": self.conversation, "run": "1", "model": self.description}
        noted = {"note": self.note}
        calls = [(self.tool_name, {"ticket": self.ticket, **noted}), ("broken", noted), (self.typo, noted)]
        turn = self.api.turn(*calls, (self.tool_name, noted), **who)
        assert verdicts(turn) == ["succeeded", "tool_error", "unknown_tool", "missing_field"]
        self.turn, self.call, self.unknown = turn["id"], turn["calls"][0]["id"], turn["calls"][1]["id"]
        self.held = self.api.call("import", noted, wait_s=0, **who)["id"]
        self.held_for_link = self.api.call("import", {"note": f"{self.note} again"}, wait_s=0, **who)["id"]
        self.asking = self.api.call("asks", noted, said=self.note, context=noted, **who)["id"]
        assert self.api.post("turns", json={"actor": self.actor, "proposal": self.note}).status_code == 400

    def with_admin_rows(self):
        self.operator = visitor(self.server, "operator", self.api)
        self.operator.page("problems/")
        self.operator.submit("reports/schedules/new/", **self.form | {"name": self.description, "send": "now"})
        self.operator.submit("alerts/new/", **self.form | {"name": self.description, "test": "now"})
        tables = {"problem": "problem", "schedule": "reportschedule", "report": "report", "tool": "tool"}
        tables |= {"record": "ownership", "key": "apikey", "change": "event", "upstream": "upstream"}
        tables |= {"subscription": "subscription"}
        for name, table in tables.items():
            setattr(self, name, self._one(f"SELECT min(id) FROM fcaudit_{table} WHERE app_id = %s", self.app))
        self.claim = self._one("SELECT digest FROM fcaudit_claim WHERE app_id = %s AND scope IS NOT NULL", self.app)
        self.undeclared = self._one("SELECT id FROM fcaudit_tool WHERE app_id = %s AND name = 'vague'", self.app)
        self.api.tool("served", description=self.description, handler={"type": "mcp", "url": self.handler["url"]})
        # By SQL, as the browser tests use this too, with a server in another process.
        self.server.sql(
            "INSERT INTO fcaudit_serverchange (app_id, server, tool, kind, handler_from, noticed_at, dismissed)"
            " VALUES (%s, %s, 'served', 'removed', '', CURRENT_TIMESTAMP, FALSE)",
            *(self.app, self.handler["url"]),
        )
        self.server_change = self._one("SELECT id FROM fcaudit_serverchange WHERE app_id = %s", self.app)
        rules = {"rules": [{"name": "never", "require": "false", "message": self.description}]}
        self.server.sql(
            "INSERT INTO fcaudit_storedsuggestion (tool_id, version_id, identity, dismissed, kind, change, evidence,"
            " doubtful, stopped, stopped_ids, not_judged) SELECT id, current_id, '0', FALSE, 'bounds', %s, '[]',"
            " FALSE, 1, %s, 0 FROM fcaudit_tool WHERE id = %s",
            *(json.dumps(rules), json.dumps([self.call]), self.tool),
        )
        self.suggestion = self._one("SELECT id FROM fcaudit_storedsuggestion WHERE tool_id = %s", self.tool)
        self.version = self._one("SELECT current_id FROM fcaudit_tool WHERE id = %s", self.tool)
        self.user = self._one("SELECT id FROM auth_user WHERE username = %s", self.operator.name)
        return self

    def _one(self, statement, parameter):
        [(value,)] = self.server.sql(statement, parameter)
        assert value is not None, statement
        return value

    @property
    def private(self):
        """What only the actor may see."""
        marks = [self.actor, self.ticket, self.conversation, self.typo, self.note, self.result]
        return [*marks, self.turn, self.call, self.unknown, self.held, self.held_for_link]

    @property
    def secrets(self):
        """What only the app may see."""
        names = [self.api.name, self.api.key[:12], self.tool_name, self.resolver, self.upstream_name]
        return [*self.private, *names, self.description, self.handler["url"]]

    def changes(self):
        """Every write has an event. A refused or blocked proposal is recorded, but changes nothing."""
        count = "SELECT count(*) FROM fcaudit_event WHERE app_id = %s AND turn_id IS NULL"
        return self._one(f"{count} AND NOT (kind = 'proposed' AND status = 'blocked')", self.app)

    @property
    def bodies(self):
        """Requests about this tenant's things."""
        call = {"name": self.tool_name, "arguments": {"ticket": self.ticket}}
        return {
            None: None,
            "turn": {"actor": self.actor, "dialect": "plain", "proposal": [call]},
            "mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
            "mcp_list": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
            "outcome": {"status": "failed"},
            "confirmation": {"actor": self.actor, "confirm": False},
            "decision": {"approve": False, "by": "someone"},
            "records": {"records": [{"resource_type": "ticket", "resource_id": self.ticket, "owner": self.actor}]},
            "resolver": {"handler": self.handler, "timeout_s": 1},
            "upstream": {"url": self.handler["url"]},
            "tool": {"parameters": parameters(ticket="string"), "key": ["$.ticket"]},
            "file": {"tools": [{"name": "loaded", "definition": {}}]},
            "sync": {"tools": [{"name": "synced"}]},
            "import": {"dialect": "plain", "tools": [{"name": "imported"}]},
        }

    @property
    def form(self):
        """The fields of every form in the admin, aimed at this tenant."""
        return {
            "app": self.api.name,
            "name": "new",
            "actor": self.actor,
            "confirmed": "yes",
            "scopes": "audit",
            "decision": "deny",
            "outcome": "failed",
            "reason": "Sent back",
            "action": "resolve",
            "max_rounds": 3,
            "max_repairs": 3,
            "resource_type": "ticket",
            "resource_id": "T-1",
            "owner": "someone",
            "frequency": "daily",
            "hour": 8,
            "weekday": 0,
            "time_zone": "UTC",
            "kinds": "approval",
            "pause_minutes": 5,
            "language": "en",
            "recipients": "ann@example.com",
            "definition": json.dumps({"description": "Replaced."}),
            "version": 1,
            "effect": "read",
            "url": self.handler["url"].rpartition("/")[0],
            "fallback": "Call us.",
        }


def leaks(response, secrets, sent=""):
    """The secrets that the answer holds and that the request did not."""
    shown = "".join(f"{one.headers}{one.text}" for one in [*response.history, response])
    return [secret for secret in secrets if secret in shown and secret not in sent]


def nobodys(value):
    """An id of the same form that nothing has."""
    return 2**31 - 2 if isinstance(value, int) else value[:-8] + "00000000"
