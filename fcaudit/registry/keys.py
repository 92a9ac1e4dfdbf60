"""Creates, finds, revokes and authenticates API keys. Only their digests are stored.

A bound API key is limited to one actor, who may be the one holding it. So it cannot state roles or context, and it sees
only that actor's turns. An OAuth access token counts as an API key that is bound to its subject.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Concat
from django.utils import timezone
from django.utils.translation import gettext as _

from fcaudit import engine
from fcaudit.audit.change import Change, commit
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk
from fcaudit.errors import ApiKeyExpired, Conflict, Forbidden, NotFound, RequestError
from fcaudit.models import BOUND_SCOPES, BY_ACCESS_TOKEN, SCOPES, Allowance, ApiKey, App, Turn
from fcaudit.models.fields import ID_LENGTH
from fcaudit.policy.jsontext import printable
from fcaudit.registry import times

if TYPE_CHECKING:
    from fcaudit.engine.store.stores import BlockingSession

_APP_COLUMNS = [field.attname for field in App._meta.fields]
_KEY_COLUMNS = ("id", "prefix", "scopes", "actor", "roles", "rate_per_minute", "expires_at")
_COLUMNS = ", ".join([*(f"apikey.{name}" for name in _KEY_COLUMNS), *(f'app."{name}"' for name in _APP_COLUMNS)])
_KEY_AND_APP = bulk.Statement(
    {"digest": "text"},
    f"""SELECT given.place, {_COLUMNS} FROM {{given}} CROSS JOIN fcaudit_apikey apikey CROSS JOIN fcaudit_app app
    WHERE apikey.digest = given.digest AND apikey.revoked_at IS NULL AND app.id = apikey.app_id""",
)
MOST_ROLES = 100
_PREFIX_LENGTH = 12

# A filter for turns. A turn's `by` names its API key, whose row is kept even after it is revoked.
SENT_BY_A_BOUND_KEY = Q(by=BY_ACCESS_TOKEN) | Exists(
    ApiKey.objects.alias(name=Concat(Value("key "), "prefix")).filter(
        app=OuterRef("app"), actor=OuterRef("actor"), name=OuterRef("by")
    )
)


@dataclass(frozen=True)
class ApiKeyRights:
    """What an API key may do, and how often."""

    # None for an access token.
    id: int | None
    scopes: frozenset[str]
    rate_per_minute: int


@dataclass(frozen=True)
class Caller:
    """Who sent a request: the app, the name to put in the audit, and the actor that its API key is bound to, if any."""

    app: App
    by: str
    actor: str | None = None
    # The roles that a bound API key was created with.
    roles: tuple[str, ...] = ()
    # Keeps this caller's runs apart from others with the same ids.
    run_space: str | None = None
    # None when a command, such as `replay`, is the caller.
    key: ApiKeyRights | None = None
    # When its API key stops working, if ever.
    expires_at: datetime | None = None

    @property
    def is_bound(self) -> bool:
        """Whether its API key is bound to one actor. If so, what it sends may come from that user and not the app."""
        return self.actor is not None

    def has_scope(self, scope: str) -> bool:
        return self.key is not None and scope in self.key.scopes

    def must_speak_for(self, actor: str | None) -> None:
        if self.actor is not None and actor != self.actor:
            raise Forbidden("This key is bound to another actor.", code="wrong_actor")

    def must_vouch_for(self, roles: Sequence[str] | None, context: object) -> None:
        """If the API key is bound, refuse context and any role that it lacks, as the user could make those up."""
        if not self.is_bound:
            return
        if context is not None:
            raise Forbidden("A key that is bound to an actor cannot send context.", code="bound_key")
        if claimed := sorted(set(roles or ()) - set(self.roles)):
            raise Forbidden(
                f"This key is bound to an actor, and was not made with the role '{printable(claimed[0], 100)}'.",
                code="bound_key",
            )

    def roles_for(self, named: list[str] | None) -> list[str] | None:
        """A bound key's turn has all the key's roles, unless it names fewer."""
        if not self.is_bound:
            return named
        return (list(self.roles) or None) if named is None else [role for role in named if role in self.roles]

    def own_name(self, name: str) -> str:
        """The stored form of a name that the caller chose.

        A bound API key's never equals the app's or another actor's.
        """
        return self.app.digest("of a bound key", self.actor, name) if self.is_bound else name

    def own_turns(self) -> QuerySet[Turn]:
        """For a bound API key, the turns that API keys bound to its actor sent.

        Otherwise, those that no bound one sent.
        """
        turns = Turn.objects.filter(app=self.app)
        return (
            turns.filter(SENT_BY_A_BOUND_KEY, actor=self.actor) if self.is_bound else turns.exclude(SENT_BY_A_BOUND_KEY)
        )

    def may_see(self, app_id: int, actor: str | None) -> bool:
        return app_id == self.app.pk and self.actor in (None, actor)


def _digest(token: str) -> str:
    # A key has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def create(
    app: App,
    *,
    by: str,
    scopes: Iterable[str],
    actor: str | None = None,
    roles: Sequence[str] = (),
    label: str = "",
    rate_per_minute: int | None = None,
    expires_at: datetime | None = None,
) -> tuple[ApiKey, str]:
    """Returns the stored row, and the API key itself, which cannot be read again."""
    wanted = set(scopes)
    if not wanted or not wanted <= set(SCOPES):
        raise RequestError(_("A key needs one or more of these scopes: %(scopes)s.") % {"scopes": ", ".join(SCOPES)})
    if actor is not None and (actor in ("", "*") or printable(actor, ID_LENGTH) != actor):
        raise RequestError(_("A key's actor is 1 to %(most)d printable characters, and not *.") % {"most": ID_LENGTH})
    if actor is not None and (beyond := [scope for scope in SCOPES if scope in wanted - set(BOUND_SCOPES)]):
        raise RequestError(
            _("A key that is bound to an actor can have only the scopes turns and audit, and not: %(scopes)s.")
            % {"scopes": ", ".join(beyond)}
        )
    if roles and actor is None:
        raise RequestError(_("Roles are for a key that is bound to an actor. Any other key names them in each turn."))
    if len(roles) > MOST_ROLES or any(not role or printable(role, ID_LENGTH) != role for role in roles):
        raise RequestError(
            _("A key has up to %(count)d roles, each of 1 to %(most)d printable characters.")
            % {"count": MOST_ROLES, "most": ID_LENGTH}
        )
    if rate_per_minute is not None and not 1 <= rate_per_minute < 2**31:
        raise RequestError(_("A key's rate is from 1 to %(most)s requests a minute.") % {"most": f"{2**31 - 1:,}"})
    if expires_at is not None and expires_at <= timezone.now():
        raise RequestError(
            _("The expiry must be in the future, and %(time)s is not.") % {"time": times.in_utc(expires_at)}
        )
    token = "fca_" + secrets.token_hex(32)
    fields = {"scopes": [scope for scope in SCOPES if scope in wanted], "actor": actor, "label": printable(label, 100)}
    fields |= {"roles": list(dict.fromkeys(roles))} if roles else {}
    rate = {} if rate_per_minute is None else {"rate_per_minute": rate_per_minute}

    def work(change: Change) -> ApiKey:
        change.begin()
        key = ApiKey.objects.create(
            app=app, prefix=token[:_PREFIX_LENGTH], digest=_digest(token), expires_at=expires_at, **fields, **rate
        )
        Allowance.objects.create(key=key, minute=0, drawn=0)
        expiry = {"expires_at": expires_at.isoformat()} if expires_at else {}
        change.record(app.pk, "key_created", str(key), {**fields, "rate_per_minute": key.rate_per_minute, **expiry})
        return key

    return commit(by, work), token


def names_in(text: str) -> list[str]:
    """Split a comma-separated list of scopes or roles."""
    return [name.strip() for name in text.split(",") if name.strip()]


def read_expiry(text: str) -> datetime:
    try:
        return times.read_time(text, timezone.now(), ahead=True)
    except ValueError:
        raise RequestError(
            _("Write the expiry as a duration such as 12h or 90d, or as a date such as 2030-06-30.")
        ) from None


def expired(at: datetime) -> ApiKeyExpired:
    return ApiKeyExpired(f"This API key expired at {times.in_utc(at)}. Use a new one.")


def find(app: App, given: str) -> ApiKey:
    """By its prefix, or by the whole API key, as when one has turned up in a log."""
    given = printable(given.strip().rstrip("…"), 100)
    found = list(ApiKey.objects.filter(Q(prefix=given) | Q(digest=_digest(given)), app=app))
    if not found:
        # A whole API key of another app must not be repeated in the error.
        shown = given[:_PREFIX_LENGTH] + "…" * (len(given) > _PREFIX_LENGTH)
        raise NotFound(f"The app {app.name!r} has no API key {shown!r}. `fcaudit listkeys` shows their prefixes.")
    if len(found) > 1:
        raise Conflict(f"{len(found)} API keys have this prefix. Give the whole API key, or use the admin.")
    return found[0]


def revoke(key: ApiKey, *, by: str) -> None:
    def work(change: Change) -> None:
        change.begin()
        if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=change.now):
            change.record(key.app_id, "key_revoked", str(key))

    commit(by, work)


# An API key's columns and its app's. They are never cached, so a revoked API key, a new limit or a changed tool holds
# from the next request.
KeyRow = Sequence[Any]


def read(token: str) -> KeyRow | None:
    return next((row[1:] for row in bulk.read(_KEY_AND_APP, [{"digest": _digest(token)}])), None)


async def read_on_the_loop(token: str) -> KeyRow | None:
    """Requests that arrive together share one query."""
    return await engine.current().read(None, _read_all, _digest(token))


async def _read_all(digests: list[str], session: "BlockingSession") -> list[KeyRow | None]:
    distinct = list(set(digests))
    [rows] = await session.read([bulk.Query(_KEY_AND_APP, [{"digest": digest} for digest in distinct])])
    found = {distinct[row[0]]: row[1:] for row in rows}
    return list(map(found.get, digests))


def caller_from(row: KeyRow) -> Caller:
    key_id, prefix, scopes, actor, roles, rate_per_minute, expires_at, *app_row = row
    app = App.from_db(DEFAULT_DB_ALIAS, _APP_COLUMNS, app_row)
    app.open_secrets()
    app.created_at, expires_at = sql.aware(app.created_at), expires_at and sql.aware(expires_at)
    # Whatever its row says, an API key that is bound to an actor never has the wider scopes.
    allowed = frozenset(json.loads(scopes)).intersection(SCOPES if actor is None else BOUND_SCOPES)
    key = ApiKeyRights(key_id, allowed, rate_per_minute)
    return Caller(app, f"key {prefix}", actor, roles=tuple(json.loads(roles or "[]")), key=key, expires_at=expires_at)
