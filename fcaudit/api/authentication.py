"""Who may make a request: DRF's authentication, permission and throttle classes, all by API key.

Which rows an API key may see is up to each view's queryset.
"""

import threading
import time
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from django.db import Error
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from fcaudit.api.proxy.forwarding import KEY_HEADERS, KEY_PARAMETER
from fcaudit.engine.database import sql, threads
from fcaudit.models import App
from fcaudit.registry import keys

# One statement, outside any transaction, so that a process which freezes cannot keep the row locked.
_DRAW = (
    "INSERT INTO {table} AS stored ({holder}, minute, drawn) VALUES (%s, %s, %s) ON CONFLICT ({holder}) DO UPDATE"
    " SET drawn = excluded.drawn + CASE WHEN stored.minute = excluded.minute THEN stored.drawn ELSE 0 END,"
    " minute = excluded.minute RETURNING drawn"
)
_DRAW_FOR_KEY = _DRAW.format(table="fcaudit_allowance", holder="key_id")
_DRAW_FOR_SUBJECT = _DRAW.format(table="fcaudit_subjectallowance", holder="subject")


class ApiKeyAuthentication(BaseAuthentication):
    """Reads `Authorization: Bearer KEY`. Then `request.user` is the app, and `request.auth` is a `Caller`."""

    def __init__(self) -> None:
        # DRF makes an instance for each request.
        self._rows: dict[str, keys.KeyRow | None] = {}

    async def read_ahead(self, request: Request) -> None:
        """For an async view, so that `authenticate` need not query."""
        for token in self.tokens(request):
            self._rows[token] = await keys.read_on_the_loop(token)
            if self._rows[token]:
                return

    def authenticate(self, request: Request) -> tuple[App, keys.Caller]:
        row = next(filter(None, map(self._row_of, self.tokens(request))), None)
        if row is None:
            raise AuthenticationFailed("Send a valid key, as the header 'Authorization: Bearer KEY'.")
        caller = keys.caller_from(row)
        if caller.expires_at and caller.expires_at <= timezone.now():
            raise keys.expired(caller.expires_at)
        return caller.app, caller

    def tokens(self, request: Request) -> list[str]:
        scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        return [token.strip()] if scheme.lower() == "bearer" else []

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"

    def _row_of(self, token: str) -> keys.KeyRow | None:
        if token in self._rows:
            return self._rows[token]
        try:
            return keys.read(token)
        except Error:
            # A request's first query is the one that meets a connection which a restart of the database broke.
            sql.recover()
            return keys.read(token)


class SdkApiKeyAuthentication(ApiKeyAuthentication):
    """For the proxy: also finds the API key where a provider's SDK puts one, such as in `x-api-key`."""

    def tokens(self, request: Request) -> list[str]:
        elsewhere = [*map(request.headers.get, KEY_HEADERS), request.query_params.get(KEY_PARAMETER)]
        return [*super().tokens(request), *filter(None, elsewhere)]


class HasScope(BasePermission):
    """The API key has one of the view's `scopes`."""

    code = "missing_scope"

    def has_permission(self, request: Any, view: Any) -> bool:
        self.message = f"This needs a key with the scope '{' or '.join(view.scopes)}'."
        return any(map(request.auth.has_scope, view.scopes))


@dataclass
class _RateShare:
    """This process's part of this minute's requests for one API key, or for the subject of access tokens.

    The count is in the database, so that it holds across processes. A process reserves a hundredth of the rate at a
    time, so most requests write nothing. The first of each minute does, which also shows when an API key was last used.
    """

    # The statement that reserves requests, and whose row it counts them in.
    draw: str
    holder: int | str
    # The minute, and the rate that held in it.
    period: tuple[int, int] = (0, 0)
    left: int = 0
    exhausted: bool = False
    counting: threading.Lock = field(default_factory=threading.Lock)
    # Held during the query, so the event loop must never wait for it.
    drawing: threading.Lock = field(default_factory=threading.Lock)

    def take_one(self, rate: int, minute: int) -> bool:
        period = (minute, rate)
        if (taken := self._take_reserved(period)) is not None:
            return taken
        threads.about_to_block()
        with self.drawing:
            # Another thread may have drawn meanwhile.
            if (taken := self._take_reserved(period)) is not None:
                return taken
            wanted = max(1, rate // 100)
            [(drawn,)] = sql.run(self.draw, [self.holder, minute, wanted])
            granted = max(0, min(wanted, rate - drawn + wanted))
            with self.counting:
                self.period, self.left, self.exhausted = period, max(0, granted - 1), drawn >= rate
            return granted > 0

    def _take_reserved(self, period: tuple[int, int]) -> bool | None:
        """None if only the database can say."""
        with self.counting:
            if self.period != period:
                return None
            if not self.left:
                return False if self.exhausted else None
            self.left -= 1
            return True


_shares: dict[tuple[int, str], _RateShare] = {}


@lru_cache(maxsize=10_000)
def _share_of_subject(digest: str) -> _RateShare:
    """An issuer may have millions of users. One whose share is dropped loses only what it had reserved."""
    return _RateShare(_DRAW_FOR_SUBJECT, digest)


def _share_of(caller: Any) -> _RateShare:
    if caller.key.id is None:
        return _share_of_subject(caller.app.digest("rate", caller.actor))
    name = (caller.key.id, caller.by)
    return _shares.get(name) or _shares.setdefault(name, _RateShare(_DRAW_FOR_KEY, caller.key.id))


class ApiKeyRateThrottle(BaseThrottle):
    """Limits an API key's requests a minute. A view may let a request through all the same: `spared_by_throttle`."""

    def allow_request(self, request: Any, view: Any) -> bool:
        caller = request.auth
        if caller is None:
            # The API's own description is served without a key.
            return True
        minute, self.second = divmod(int(time.time()), 60)
        return _share_of(caller).take_one(caller.key.rate_per_minute, minute) or view.spared_by_throttle(request)

    def wait(self) -> int:
        return 60 - self.second
