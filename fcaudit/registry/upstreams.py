"""Upstreams: the model providers that the proxy forwards to.

Their headers and their OAuth client are secret, so they are stored encrypted, and only `find` decrypts them.
"""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from fcaudit import vault
from fcaudit.audit.change import Change, commit
from fcaudit.engine.handlers import hosts
from fcaudit.engine.store import bulk
from fcaudit.errors import Damaged, NotFound, RequestError
from fcaudit.models import App, Upstream
from fcaudit.models.fields import to_json
from fcaudit.policy.definition import DefinitionError, parse_handler
from fcaudit.policy.definition.handlers import OAuthClient
from fcaudit.policy.jsontext import describe_unsafe_value, printable
from fcaudit.registry import apps

DEFAULT_FALLBACK = "Sorry, I could not complete that request."
LONGEST_FALLBACK = 4000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
# The OAuth client is stored among the headers, under a name that no header can have.
_OAUTH = ":oauth"
# Each proxied request reads it, and the ORM would take several times as long.
_BY_NAME = bulk.Statement(
    {"app_id": "bigint", "name": "text"},
    """SELECT url, encrypted_headers, adopt, fallback, trust_user_messages FROM {given}
    CROSS JOIN fcaudit_upstream upstream WHERE upstream.app_id = given.app_id AND upstream.name = given.name""",
)


@dataclass(frozen=True, slots=True)
class UpstreamConfig:
    name: str
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    # Whether a tool that a request declares is registered on first sight.
    adopt: bool = False
    # The assistant's text at a run's limit.
    fallback: str = DEFAULT_FALLBACK
    # The app vouches that its requests' user messages are what the user typed, so rules may read them as `said`.
    trust_user_messages: bool = False
    oauth: OAuthClient | None = None

    @property
    def secrets(self) -> dict[str, Any]:
        return {**self.headers, _OAUTH: self.oauth.as_json()} if self.oauth else self.headers


def find(app: App, name: str) -> UpstreamConfig:
    rows = bulk.read(_BY_NAME, [{"app_id": app.pk, "name": name}]) if _NAME.fullmatch(name) else []
    if not rows:
        raise _not_found(name)
    [(url, encrypted, adopt, fallback, trusts)] = rows
    headers = json.loads(vault.decrypt(encrypted, "upstream headers", app.pk, name)) if encrypted else {}
    oauth = OAuthClient(**headers.pop(_OAUTH)) if _OAUTH in headers else None
    return UpstreamConfig(name, url, headers, bool(adopt), fallback, bool(trusts), oauth)


def put(app: App, upstream: UpstreamConfig, *, by: str) -> bool:
    """Add the upstream, or replace the one with its name. Returns whether it is new."""
    _check(upstream)
    shown = {name: getattr(upstream, name) for name in ("url", "adopt", "fallback", "trust_user_messages")}
    headers = vault.encrypt(to_json(upstream.secrets), "upstream headers", app.pk, upstream.name)
    stored = {**shown, "encrypted_headers": headers if upstream.secrets else ""}

    def work(change: Change) -> bool:
        apps.locked(change, app)
        apps.mark_registry_changed(app)
        data = shown | {"secret_headers": _done_to_headers(app, upstream)}
        change.record(app.pk, "upstream_saved", f"upstream {upstream.name}", data)
        return Upstream.objects.update_or_create(app=app, name=upstream.name, defaults=stored)[1]

    return commit(by, work)


def _done_to_headers(app: App, upstream: UpstreamConfig) -> str:
    """What the save does to the headers, as one word for the audit event, such as "replaced". Never their values."""
    try:
        before = find(app, upstream.name).secrets
    except NotFound:
        before = {}
    except (ImproperlyConfigured, Damaged):
        # Saving new headers is how those that cannot be read are mended.
        return "replaced" if upstream.secrets else "removed"
    if before == upstream.secrets:
        return "kept" if before else "none"
    return "replaced" if before and upstream.secrets else "removed" if before else "added"


def delete(app: App, name: str, *, by: str) -> None:
    def work(change: Change) -> None:
        apps.locked(change, app)
        if not (_NAME.fullmatch(name) and Upstream.objects.filter(app=app, name=name).delete()[0]):
            raise _not_found(name)
        apps.mark_registry_changed(app)
        change.record(app.pk, "upstream_removed", f"upstream {name}")

    commit(by, work)


def _not_found(name: str) -> NotFound:
    return NotFound(_("There is no upstream named '%(name)s'.") % {"name": printable(name, 64)})


def _check(upstream: UpstreamConfig) -> None:
    """No message quotes the URL or a header's value, since either may hold a key."""
    if not _NAME.fullmatch(upstream.name):
        raise RequestError(
            _(
                "An upstream's name is 1 to 64 letters, digits, dots, dashes or underscores, "
                "and starts with a letter or digit."
            )
        )
    if not upstream.url:
        raise RequestError(_("url: it is required."))
    oauth = asdict(upstream.oauth) if upstream.oauth else None
    try:
        parse_handler({"type": "http", "url": upstream.url, "headers": upstream.headers, "oauth": oauth})
    except DefinitionError as error:
        raise RequestError(str(error).removeprefix("handler.")) from None
    if "?" in upstream.url or "#" in upstream.url:
        raise RequestError(_("url: it can have no query or fragment, as a path is added to it. Put a key in headers."))
    if not hosts.is_allowed(upstream.url):
        raise RequestError(_("url: its host is not in FCAUDIT_ALLOWED_TOOL_HOSTS."), code="host_not_allowed")
    if upstream.oauth and not upstream.oauth.client_secret:
        raise RequestError("oauth.client_secret: it is required.")
    if upstream.oauth and not hosts.is_allowed(upstream.oauth.token_url):
        raise RequestError("oauth.token_url: its host is not in FCAUDIT_ALLOWED_TOOL_HOSTS.", code="host_not_allowed")
    if (
        not upstream.fallback.strip()
        or len(upstream.fallback) > LONGEST_FALLBACK
        or describe_unsafe_value(upstream.fallback)
    ):
        raise RequestError(
            _("fallback: it should be a text of 1 to %(most)s characters.") % {"most": f"{LONGEST_FALLBACK:,}"}
        )
