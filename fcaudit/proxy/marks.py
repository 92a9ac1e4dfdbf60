"""Digests by which a reply is known again when it comes back in a request's history."""

from collections.abc import Sequence
from hashlib import sha256

from fcaudit.models import App
from fcaudit.models.fields import to_json
from fcaudit.proxy.protocols.base import PastCall, Replied, Said

_SHORTEST_RANDOM_ID = 16


def is_unmistakable(replied: Replied) -> bool:
    """Some servers give no ids, or count from `call_0` or `functions.name:0` in every conversation."""
    first = replied.calls[0].id if replied.calls else ""
    return replied.handle is not None or (len(first) >= _SHORTEST_RANDOM_ID and ":" not in first)


class Marks:
    """Those of one request. A reply is known by a handle, by a call's id, or by its calls and all that came before."""

    def __init__(self, app: App, conversation: str | None, history: Sequence[Said | Replied]) -> None:
        self._app, self._conversation, self._history = app, conversation, history
        # A digest of the history before each of its entries, and of the whole.
        self._before = [""]
        for entry in history:
            shape = [entry.handle, [(call.id, call.name) for call in entry.calls]] if isinstance(entry, Replied) else []
            self._before.append(sha256(to_json([self._before[-1], entry.text, shape]).encode()).hexdigest())

    @property
    def of_request(self) -> str:
        return self._app.digest("proxied request", self._before[-1])

    def to_find(self, place: int, actor: str | None) -> list[str]:
        """For the reply at this place in the history, best first."""
        replied = self._history[place]
        assert isinstance(replied, Replied)
        if replied.handle is not None:
            return [self._mark(actor, "handle", replied.handle)]
        # Some frameworks drop the ids that a provider gave, and some make up those that it did not.
        has_ids = any(call.id for call in replied.calls)
        changed = self._by_place(actor, place, replied.calls, "no ids" if has_ids else "ids dropped")
        return [*self._as_it_is(actor, place, replied.calls), changed]

    def to_keep(self, actor: str | None, calls: Sequence[PastCall], handles: Sequence[str]) -> list[str]:
        """For the reply to this request."""
        place, has_ids = len(self._history), any(call.id for call in calls)
        changed = [self._by_place(actor, place, calls, "ids dropped" if has_ids else "no ids")] if calls else []
        return [*self._as_it_is(actor, place, calls), *changed, *(self._mark(actor, "handle", one) for one in handles)]

    def _as_it_is(self, actor: str | None, place: int, calls: Sequence[PastCall]) -> list[str]:
        exact = self._by_place(actor, place, calls, [call.id for call in calls])
        # An id alone still finds the reply when the app has shortened the history before it, or has split the reply.
        distinct = [call for call in calls if is_unmistakable(Replied(calls=(call,)))]
        return [exact, *(self._mark(actor, "id", call.id) for call in distinct)]

    def _by_place(self, actor: str | None, place: int, calls: Sequence[PastCall], ids: object) -> str:
        return self._mark(actor, "place", self._before[place], [call.name for call in calls], ids)

    def _mark(self, actor: str | None, *parts: object) -> str:
        return self._app.digest("reply", actor, self._conversation, *parts)
