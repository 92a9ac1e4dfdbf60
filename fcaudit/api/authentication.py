from django.db import Error
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from fcaudit.db import sql
from fcaudit.models import App
from fcaudit.registry import keys


class KeyAuthentication(BaseAuthentication):
    """Reads `Authorization: Bearer KEY`. Afterwards `request.user` is the app, and `request.auth` is the caller."""

    def authenticate(self, request: Request) -> tuple[App, keys.Caller]:
        scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        caller = self._find(token.strip()) if scheme.lower() == "bearer" else None
        if caller is None:
            raise AuthenticationFailed("Send a valid key, as the header 'Authorization: Bearer KEY'.")
        return caller.app, caller

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"

    def _find(self, token: str) -> keys.Caller | None:
        try:
            return keys.authenticate(token)
        except Error:
            # A request's first query is the one that meets a connection which a restart of the database broke.
            sql.recover()
            return keys.authenticate(token)
