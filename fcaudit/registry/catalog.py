"""An app's tools and resolvers, compiled once and kept until they change."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from fcaudit import vault
from fcaudit.checks.definition import Handler, ToolDefinition, parse_definition, parse_handler
from fcaudit.checks.redaction import Redaction
from fcaudit.models import App, Resolver, Tool, ToolVersion


@dataclass(frozen=True)
class Entry:
    """What can be told about a tool without compiling it."""

    version_id: int
    enabled: bool
    roles: frozenset[str]
    handler_type: str

    def open_to(self, roles: Collection[str]) -> bool:
        return not self.roles or not self.roles.isdisjoint(roles)


class Catalog:
    def __init__(self, app: App) -> None:
        self.app = app
        self.entries: dict[str, Entry] = {}
        # Retired tools too: a model that still calls one sends the same secrets.
        self.redacting_versions: list[int] = []
        tools = Tool.objects.filter(app=app).order_by("name")
        for name, retired, version, fields in tools.values_list("name", "retired_at", "current", "current__definition"):
            if fields["redact"]:
                self.redacting_versions.append(version)
            if not retired:
                roles = frozenset(fields["roles"])
                self.entries[name] = Entry(version, fields["enabled"], roles, fields["handler"]["type"])
        self.resolvers: dict[str, tuple[Handler, float]] = {
            row.resource_type: (parse_handler(with_headers(row.handler, row.encrypted_headers)), row.timeout_s)
            for row in Resolver.objects.filter(app=app)
        }

    def is_enabled(self, name: str) -> bool:
        return name in self.entries and self.entries[name].enabled

    def permitted(self, roles: Collection[str], allowed: Collection[str] | None) -> list[str]:
        return [
            name
            for name, entry in self.entries.items()
            if entry.enabled and entry.open_to(roles) and (allowed is None or name in allowed)
        ]

    @cached_property
    def any_redaction(self) -> Redaction:
        """For arguments sent under an unknown name, which may have been meant for any tool."""
        return Redaction.union(definition(self.app, version).redact for version in self.redacting_versions)


def of(app: App) -> Catalog:
    return _catalog(app, app.registry_revision, app.encrypted_salt)


def definition(app: App, version_id: int) -> ToolDefinition:
    return _definition(version_id, app.encrypted_salt)


def with_headers(handler: dict[str, Any], encrypted_headers: str) -> dict[str, Any]:
    return {**handler, "headers": json.loads(vault.decrypt(encrypted_headers))} if encrypted_headers else handler


def without_headers(handler: Handler) -> tuple[dict[str, Any], str]:
    """The part of a handler that may be shown, and its headers encrypted."""
    shown = handler.as_json()
    headers = shown.pop("headers", None)
    return shown, vault.encrypt(json.dumps(headers)) if headers else ""


def document(version: ToolVersion) -> dict[str, Any]:
    """The whole definition, secret headers included."""
    return {**version.definition, "handler": with_headers(version.definition["handler"], version.encrypted_headers)}


# The salt is in both keys because ids can be used again, as after restoring an older backup.
@lru_cache(maxsize=256)
def _catalog(app: App, _revision: str, _salt: str) -> Catalog:
    return Catalog(app)


@lru_cache(maxsize=8192)
def _definition(version_id: int, _salt: str) -> ToolDefinition:
    version = ToolVersion.objects.select_related("tool").get(pk=version_id)
    return parse_definition(version.tool.name, document(version))
