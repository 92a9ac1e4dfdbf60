"""What a key may do. Which rows it may see is up to each view's queryset."""

from typing import Any

from rest_framework.permissions import BasePermission


class HasScope(BasePermission):
    """The key has one of the view's `scopes`."""

    code = "missing_scope"

    def has_permission(self, request: Any, view: Any) -> bool:
        self.message = f"This needs a key with the scope '{' or '.join(view.scopes)}'."
        return any(map(request.auth.has_scope, view.scopes))


class IsUnbound(BasePermission):
    """The key is not bound to one actor. A subclass's `message` says why it must not be."""

    code = "wrong_actor"

    def has_permission(self, request: Any, view: Any) -> bool:
        return request.auth.actor is None


class MayChangeTools(IsUnbound):
    """A bound key could otherwise remove the ownership rule that keeps it from other actors' data."""

    message = "A tool's policy holds for every actor, and this key is bound to one."

    def has_permission(self, request: Any, view: Any) -> bool:
        return request.method == "GET" or super().has_permission(request, view)
