"""What a call needs to claim before it may run."""

from dataclasses import dataclass
from typing import Any

from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.jsontext import canonical
from fcaudit.checks.problems import Problem
from fcaudit.models import App
from fcaudit.policy import caps
from fcaudit.policy.resources import comparable, named_by


@dataclass(frozen=True, kw_only=True)
class Demand:
    # Both are empty for a read.
    digest: str = ""
    fingerprint: str = ""
    # None for a read, and for a write that has no business key.
    scope: str | None = None
    key_values: tuple[tuple[str, Any], ...] = ()
    # Digests of the resources that it names.
    resources: frozenset[str]
    charges: list[caps.Charge]
    uncountable: list[Problem]

    @property
    def keyless(self) -> bool:
        return bool(self.digest) and self.scope is None


def demand(app: App, tool: ToolDefinition, actor: str | None, arguments: dict[str, Any], run: str | None) -> Demand:
    """`run` identifies the run and actor, within which a write without a business key is unique."""
    resources = frozenset(app.digest(one.type, one.id)[:20] for one in named_by(tool, arguments))
    charges, uncountable = caps.charges(app, tool, actor, arguments)
    if not tool.is_write:
        return Demand(resources=resources, charges=charges, uncountable=uncountable)
    fingerprint = app.digest("call", tool.name, actor, canonical(arguments))
    matches = [path.find(arguments) for path in tool.key]
    # Only under `observe` does a call get here without a key's required arguments.
    keyed = any(matches) or any(None in path.steps for path in tool.key)
    values = [[comparable(value) for _, value in found] for found in matches]
    return Demand(
        digest=app.digest("key", tool.key_scope, values) if keyed else app.digest("keyless", run, fingerprint),
        fingerprint=fingerprint,
        scope=tool.key_scope if keyed else None,
        key_values=tuple(found[0] for found in matches if found),
        resources=resources,
        charges=charges,
        uncountable=uncountable,
    )
