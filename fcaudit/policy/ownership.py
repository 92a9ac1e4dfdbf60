"""Stage 5: does the actor own what the calls name? And what a write's result grants."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import uuid4

from fcaudit.audit.change import Change
from fcaudit.audit.tombstones import erased_resource
from fcaudit.checks.definition import Handler, ToolDefinition
from fcaudit.checks.jsontext import plain
from fcaudit.checks.problems import Problem
from fcaudit.db import rows, sql
from fcaudit.models import App, Call, Ownership
from fcaudit.models.fields import ID_LENGTH
from fcaudit.policy.resources import Named, as_id
from fcaudit.registry import catalog
from fcaudit.runners import by_type, loop
from fcaudit.runners.attempts import Attempt

_ORDER = ("forbidden", "not_found", "resolver_unavailable")
# For a Python resolver's process to start.
_STARTUP_S = 2

Verdicts = dict[tuple[str, str | None], str]


def check(app: App, actor: str | None, calls: Sequence[Sequence[Named]]) -> list[list[Problem]]:
    """Each call's problems, gravest first. It takes one query, and one request for each resolver."""
    resolvers = catalog.of(app).resolvers
    wanted: dict[str, dict[str, None]] = defaultdict(dict)
    for named in calls:
        for one in named:
            if one.id is not None:
                wanted[one.type][one.id] = None
    verdicts: Verdicts = {("actor", one): "owned" if one == actor else "forbidden" for one in wanted.pop("actor", ())}
    stored = {one for kind, ids in wanted.items() if kind not in resolvers for one in ids}
    verdicts = _from_records(app, actor, stored) | verdicts
    if asked := [kind for kind in wanted if kind in resolvers]:
        sql.release()
        with ThreadPoolExecutor(len(asked)) as pool:
            for answer in pool.map(lambda kind: _ask(app, actor, kind, list(wanted[kind]), *resolvers[kind]), asked):
                verdicts |= answer
    return [_problems(named, verdicts) for named in calls]


def _problems(named: Sequence[Named], verdicts: Verdicts) -> list[Problem]:
    problems = [
        Problem(verdict, one.path, _expected(one.type), one.value)
        for one in named
        if (verdict := verdicts.get((one.type, one.id), "not_found")) != "owned"
    ]
    return sorted(problems, key=lambda problem: _ORDER.index(problem.code))


def _expected(resource_type: str) -> str:
    return "the current user's own id" if resource_type == "actor" else f"the id of this user's own {resource_type}"


def _from_records(app: App, actor: str | None, ids: set[str]) -> Verdicts:
    if not ids:
        return {}
    named, parameter = sql.among("resource_id", ids)
    found = sql.quick(
        "SELECT resource_type, resource_id, max(CASE WHEN owner IN (%s, '*') THEN 1 ELSE 0 END) FROM fcaudit_ownership"
        f" WHERE app_id = %s AND {named} AND revoked_at IS NULL GROUP BY resource_id, resource_type",
        [actor or "*", app.pk, parameter],
    )
    return {(kind, one): "owned" if owned else "forbidden" for kind, one, owned in found}


def _ask(app: App, actor: str | None, kind: str, ids: list[str], handler: Handler, timeout_s: float) -> Verdicts:
    question = {"actor": actor, "resource_type": kind, "resource_ids": ids}
    attempt = Attempt(
        id=str(uuid4()),
        app=app.name,
        actor=actor,
        tool=kind,
        arguments=question,
        body=question,
        signing_secret=app.signing_secret,
        timeout_s=timeout_s,
        not_after=time.time() + timeout_s + _STARTUP_S,
    )
    result = loop.wait_for(by_type.run(handler, attempt)).result
    # A subclass of dict marks a repeated key, which leaves the answer unclear.
    answer = result if type(result) is dict else {}
    clear = ("owned", "forbidden", "not_found")
    return {(kind, one): answer[one] if answer.get(one) in clear else "resolver_unavailable" for one in ids}


def grant(change: Change, app: App, call: Call, tool: ToolDefinition, result: Any) -> list[dict[str, Any]]:
    """Give the actor what the call created. Returns, for the audit, what each rule found and granted."""
    report = []
    taken: set[tuple[str, str]] = set()
    for rule in tool.grants:
        found = {as_id(value) for _, value in rule.path.find(result, misshapen=False)}
        ids = {one for one in found if one and len(one) <= ID_LENGTH and plain(one) == one}
        # An erased actor's records hold a digest in place of the id.
        erased = {erased_resource(app, rule.type, one): one for one in ids}
        named, parameter = sql.among("resource_id", [*ids, *erased])
        query = f"SELECT resource_type, resource_id FROM fcaudit_ownership WHERE app_id = %s AND {named}"
        taken.update((kind, erased.get(one, one)) for kind, one in sql.run(query, [call.app_id, parameter]))
        fresh = sorted(one for one in ids if (rule.type, one) not in taken) if call.actor else []
        for one in fresh:
            taken.add((rule.type, one))
            record = {"resource_type": rule.type, "resource_id": one, "owner": call.actor}
            change.insert(rows.new(Ownership, app_id=call.app_id, granted_by_id=call.id, **record))
        report.append({"path": rule.path.text, "type": rule.type, "found": len(ids), "granted": len(fresh)})
    return report
