"""API keys. Only their digests are stored."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC

from django.db import DEFAULT_DB_ALIAS
from django.utils.translation import gettext as _

from fcaudit.audit.change import Change, commit
from fcaudit.checks.jsontext import printable
from fcaudit.core.admission import Presumption
from fcaudit.core.needs import KeyAndApp
from fcaudit.db import sql
from fcaudit.errors import Forbidden, RequestError
from fcaudit.models import SCOPES, ApiKey, App
from fcaudit.models.fields import ID_LENGTH

_APP_COLUMNS = [field.attname for field in App._meta.fields]
COLUMNS = "apikey.id, apikey.prefix, apikey.scopes, apikey.actor, apikey.rate_per_minute, " + ", ".join(
    f'app."{column}"' for column in _APP_COLUMNS
)
_KEY_AND_APP = (
    f"SELECT {COLUMNS} FROM fcaudit_apikey AS apikey JOIN fcaudit_app AS app ON app.id = apikey.app_id"
    " WHERE apikey.digest = %s AND apikey.revoked_at IS NULL"
)
_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class Key:
    """What an API key may do, and how often."""

    id: int
    scopes: frozenset[str]
    rate_per_minute: int


@dataclass(frozen=True)
class Caller:
    """Who is asking: the app, the name for the audit, and the one actor that it is limited to, if any."""

    app: App
    by: str
    actor: str | None = None
    # Keeps this caller's runs apart from others with the same ids.
    run_space: str | None = None
    # A command calls without one.
    key: Key | None = None
    # Set if all this is only remembered. The read that judges a turn then checks that it still holds.
    presumption: Presumption | None = None

    def has_scope(self, scope: str) -> bool:
        return self.key is not None and scope in self.key.scopes

    def must_speak_for(self, actor: str | None) -> None:
        if self.actor is not None and actor != self.actor:
            raise Forbidden("This key is bound to another actor.", code="wrong_actor")

    def may_see(self, app_id: int, actor: str | None) -> bool:
        return app_id == self.app.pk and self.actor in (None, actor)


_remembered: dict[str, Caller] = {}


def _digest(token: str) -> str:
    # A key has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def create(
    app: App,
    *,
    by: str,
    scopes: Iterable[str] = SCOPES,
    actor: str | None = None,
    label: str = "",
    rate_per_minute: int | None = None,
) -> tuple[ApiKey, str]:
    """The key's row, and the key itself, which cannot be read again."""
    wanted = set(scopes)
    if not wanted or not wanted <= set(SCOPES):
        raise RequestError(_("A key needs one or more of these scopes: %(scopes)s.") % {"scopes": ", ".join(SCOPES)})
    if actor is not None and (actor in ("", "*") or printable(actor, ID_LENGTH) != actor):
        raise RequestError(_("A key's actor is 1 to %(most)d printable characters, and not *.") % {"most": ID_LENGTH})
    if rate_per_minute is not None and not 1 <= rate_per_minute < 2**31:
        raise RequestError(_("A key's rate is from 1 to %(most)s requests a minute.") % {"most": f"{2**31 - 1:,}"})
    token = "fca_" + secrets.token_hex(32)
    fields = {"scopes": [scope for scope in SCOPES if scope in wanted], "actor": actor, "label": printable(label, 100)}
    rate = {} if rate_per_minute is None else {"rate_per_minute": rate_per_minute}

    def work(change: Change) -> ApiKey:
        change.begin()
        key = ApiKey.objects.create(app=app, prefix=token[:12], digest=_digest(token), **fields, **rate)
        change.record(app.pk, "key_created", str(key), {**fields, "rate_per_minute": key.rate_per_minute})
        return key

    return commit(by, work), token


def revoke(key: ApiKey, *, by: str) -> None:
    def work(change: Change) -> None:
        change.begin()
        if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=change.now):
            change.record(key.app_id, "key_revoked", str(key))

    commit(by, work)


def authenticate(token: str) -> Caller | None:
    """Never cached: a revoked key, a new limit or a changed tool holds from the next request."""
    digest = _digest(token)
    # The ORM would take longer to build this query than the database to answer it.
    for stored in sql.run(_KEY_AND_APP, [digest]):
        key_id, prefix, scopes, actor, rate_per_minute, *app_row = stored
        app = App.from_db(DEFAULT_DB_ALIAS, _APP_COLUMNS, app_row)
        # SQLite stores a time without its zone.
        app.created_at = app.created_at.replace(tzinfo=app.created_at.tzinfo or UTC)
        caller = Caller(app, f"key {prefix}", actor, key=Key(key_id, frozenset(json.loads(scopes)), rate_per_minute))
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[digest] = replace(caller, presumption=Presumption(KeyAndApp(digest), stored))
        return caller
    _remembered.pop(digest, None)
    return None


def remembered(token: str) -> Caller | None:
    """The caller as this process last read it. It may be trusted only by what checks its `presumption`."""
    return _remembered.get(_digest(token))
