"""Each app's set-up, kept in memory until it changes. After a change, only the tools that are new are read."""

import json
import threading
from collections import defaultdict
from functools import lru_cache
from typing import Any

from django.conf import settings

from fcaudit import vault
from fcaudit.core import apps
from fcaudit.core.apps import AppSetup, Catalog, RegisteredTool
from fcaudit.core.definitions import parse_definition
from fcaudit.engine.database import threads
from fcaudit.models import App, Resolver, Tool, ToolVersion
from fcaudit.models.fields import to_json
from fcaudit.policy.definition import Handler, ToolDefinition, handler_secrets, parse_handler

_VERSIONS_AT_ONCE = 500


class _Cache:
    """One app's. The salt tells it from another with the same id, as after restoring an older backup."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.salt = ""
        self.revision: str | None = None
        self.catalog = Catalog({})
        self.by_version: dict[int, RegisteredTool] = {}
        self.setup: AppSetup | None = None


_caches: dict[int, _Cache] = defaultdict(_Cache)


def of(app: App) -> AppSetup:
    """`app` has just been read, and its `registry_revision` says whether the tools in memory are current."""
    if current := if_current(app):
        return current
    threads.about_to_block()
    cache = _caches[app.pk]
    # Requests that arrive together wait for one reading, and do not each make their own.
    with cache.lock:
        if not _is_current(cache, app):
            _refresh(cache, app)
        return _set_up(cache, app)


def if_current(app: App) -> AppSetup | None:
    """Like `of`, for the event loop: None where that would wait or query."""
    cache = _caches[app.pk]
    return _set_up(cache, app) if _is_current(cache, app) else None


def in_memory(app_id: int) -> AppSetup | None:
    return _caches[app_id].setup


def last_known(app_id: int) -> AppSetup:
    """For work that needs only what never changes, such as the app's secrets."""
    return in_memory(app_id) or of(App.objects.get(pk=app_id))


def definition_in_memory(app_id: int, version_id: int) -> ToolDefinition | None:
    current = _caches[app_id].by_version.get(version_id)
    return current.definition if current else None


def definition(app_id: int, version_id: int) -> ToolDefinition:
    """Any version, as a call runs under the one that judged it."""
    last_known(app_id)
    return definition_in_memory(app_id, version_id) or _earlier_definition(version_id, _caches[app_id].salt)


def _is_current(cache: _Cache, app: App) -> bool:
    return (cache.salt, cache.revision) == (app.encrypted_salt, app.registry_revision)


def _set_up(cache: _Cache, app: App) -> AppSetup:
    cache.setup = AppSetup(
        id=app.pk,
        name=app.name,
        catalog=cache.catalog,
        max_rounds=app.max_rounds,
        max_repairs=app.max_repairs,
        start_within_s=settings.FCAUDIT_START_WITHIN_S,
        signing_secrets=app.signing_secrets,
        keep_words=app.keep_words,
        digest=app.digest,
        encrypt=_encrypt,
        decrypt=_decrypt,
    )
    return cache.setup


def _refresh(cache: _Cache, app: App) -> None:
    # The revision is read before the tools, so a change in between is noticed by the next request.
    revision = App.objects.values_list("registry_revision", flat=True).get(pk=app.pk)
    if (cache.salt, cache.revision) == (app.encrypted_salt, revision):
        return
    app.open_secrets()
    known = cache.by_version if cache.salt == app.encrypted_salt else {}
    listed = list(Tool.objects.filter(app=app).order_by("name").values_list("name", "retired_at", "current"))
    names = {version_id: name for name, _, version_id in listed}
    versions = {version_id: known[version_id] for version_id in names if version_id in known}
    new = [version_id for version_id in names if version_id not in known]
    for start in range(0, len(new), _VERSIONS_AT_ONCE):
        for version in ToolVersion.objects.filter(pk__in=new[start : start + _VERSIONS_AT_ONCE]):
            versions[version.pk] = RegisteredTool(names[version.pk], version.pk, document(version))
    cache.catalog = Catalog(
        tools={name: versions[version_id] for name, retired, version_id in listed if not retired},
        retired=[versions[version_id] for _, retired, version_id in listed if retired],
        resolvers={row.resource_type: _resolver(app, row) for row in Resolver.objects.filter(app=app)},
    )
    cache.by_version, cache.salt, cache.revision = versions, app.encrypted_salt, revision


def _resolver(app: App, row: Resolver) -> apps.Resolver:
    handler = with_headers(row.handler, row.encrypted_headers, "resolver headers", app.pk, row.resource_type)
    return apps.Resolver(parse_handler(handler), row.timeout_s)


@lru_cache(maxsize=1024)
def _earlier_definition(version_id: int, _salt: str) -> ToolDefinition:
    version = ToolVersion.objects.select_related("tool").get(pk=version_id)
    return parse_definition(version.tool.name, document(version))


def _encrypt(value: Any, *place: object) -> str:
    return vault.encrypt(to_json(value), *place)


def _decrypt(token: str, *place: object) -> Any:
    return json.loads(vault.decrypt(token, *place))


def with_headers(handler: dict[str, Any], encrypted_headers: str, *place: object) -> dict[str, Any]:
    return handler_secrets.join(handler, _decrypt(encrypted_headers, *place)) if encrypted_headers else handler


def without_headers(handler: Handler, *place: object) -> tuple[dict[str, Any], str]:
    """The part of a handler that may be shown, and its headers and client secret, encrypted for that place."""
    shown, secrets = handler_secrets.split(handler.as_json())
    return shown, _encrypt(secrets, *place) if secrets else ""


def document(version: ToolVersion) -> dict[str, Any]:
    """The whole definition, secret headers included."""
    place = ("handler headers", version.tool_id, version.number)
    return {
        **version.full_definition,
        "handler": with_headers(version.definition["handler"], version.encrypted_headers, *place),
    }
