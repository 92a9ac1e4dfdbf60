"""Stores the proxy's replies, and recognises them when they come back in a later request's history.

A reply is stored with digests, called marks. A unique mark comes from a value that the provider made for that reply
alone: a response id, a random call id or a signature. A mark of place comes from the messages before the reply. Two
users who press the same suggested question send the same messages, so a mark of place counts only within one named
actor or one conversation.

A wrong match would put one user's hidden rounds into another's history, and record results on the wrong calls. So a
reply counts as found only if exactly one stored reply matches.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from fcaudit import vault
from fcaudit.api.proxy.runs import ProxyCaller
from fcaudit.engine.database import sql
from fcaudit.models import App, Reply, ReplyMark
from fcaudit.models.fields import to_json
from fcaudit.policy import jsontext
from fcaudit.policy.jsontext import JsonError, canonical, loads
from fcaudit.providers.envelope import without_spaces
from fcaudit.providers.messages import HistoryCall, Replied, UserMessage
from fcaudit.providers.protocol import Round, own_call_id

_SET_AT_THE_END = ["claims", "writes", "handed_out", "held", "encrypted_rounds"]
# Eight or more letters and digits, which are not one lower-case word.
_RANDOM_PART = re.compile(r"(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{8,}|^[a-z]{9}$")
_FEWEST_DISTINCT_CHARACTERS = 5
# Kimi's models read the tool's name from the id, as in `functions.refund:0`.
_NUMBERED_ID = re.compile(r"(functions\.[^:]+:)[0-9]+")
_MOST_SIGNATURES = 16
# Stands for the ids that a provider gave, where a framework has dropped them.
_DROPPED: list[str] = []
# How many of a history's latest replies are looked up to find its conversation.
_REPLIES_SEARCHED = 16
_MOST_ROWS = 200
# For each mark, the ids of the replies that have it, newest first.
Marked = Mapping[str, Sequence[UUID]]


def has_random_id(call: HistoryCall) -> bool:
    """Some servers give no ids, or count from `call_0` in every conversation, or make the id of the tool's name."""
    parts = _RANDOM_PART.findall(call.id[:200].replace(call.name or "\0", "_"))
    return any(len(set(part)) >= _FEWEST_DISTINCT_CHARACTERS for part in parts)


def has_unique_mark(replied: Replied) -> bool:
    return bool(replied.handle or replied.signatures) or any(map(has_random_id, replied.calls))


def new_call_id(old: str) -> str:
    if numbered := _NUMBERED_ID.fullmatch(old):
        return numbered[1] + "".join(secrets.SystemRandom().sample("0123456789" * 2, 20)).lstrip("0")
    return own_call_id()


@dataclass(frozen=True)
class ReplyMarks:
    """The marks of one reply. In each list the most exact comes first."""

    # Every reply in a conversation that the provider keeps has that conversation's id as a handle.
    handles: list[str]
    unique: list[str]
    of_place: list[str]

    @property
    def all(self) -> list[str]:
        return [*self.handles, *self.unique, *self.of_place]


class Marks:
    """Makes the marks for the replies in one request's history, and for the reply to that request."""

    def __init__(self, app: App, conversation: str | None, history: Sequence[UserMessage | Replied]) -> None:
        self._app, self._conversation = app, conversation
        # A digest of the history before each of its entries, and of the whole.
        self._before = [""]
        for entry in history:
            shape = [entry.handle, [(call.id, call.name) for call in entry.calls]] if isinstance(entry, Replied) else []
            self._before.append(sha256(to_json([self._before[-1], entry.text, shape]).encode()).hexdigest())

    @property
    def of_request(self) -> str:
        return self._app.digest("proxied request", self._before[-1])

    def to_find(self, replied: Replied, place: int, actor: str | None, most_of_place: int | None = None) -> ReplyMarks:
        """For the reply at this place in the history. `most_of_place` leaves out the less exact marks of place."""
        if replied.handle is not None:
            return ReplyMarks([self._mark(actor, "handle", replied.handle)], [], [])
        ids = [call.id for call in replied.calls]
        # Some frameworks drop the ids that a provider gave, and some make up those that it did not.
        spellings = [ids, [""] * len(ids) if any(ids) else _DROPPED] if ids else [ids]
        of_place = islice(self._of_place(replied, place, actor, spellings), most_of_place)
        return ReplyMarks([], self._unique(replied, actor), list(of_place))

    def to_keep(self, replied: Replied, handles: Sequence[str], actor: str | None) -> ReplyMarks:
        """For the reply to this request, as the app gets it."""
        ids = [call.id for call in replied.calls]
        return ReplyMarks(
            [self._mark(actor, "handle", handle) for handle in handles],
            self._unique(replied, actor),
            list(self._of_place(replied, len(self._before) - 1, actor, [ids, _DROPPED] if any(ids) else [ids])),
        )

    def _unique(self, replied: Replied, actor: str | None) -> list[str]:
        """These still find the reply when the app has shortened the history before it, or has split the reply."""
        by_id = [self._mark(actor, "id", call.id) for call in replied.calls if has_random_id(call)]
        return by_id + [self._mark(actor, "signature", one) for one in replied.signatures[-_MOST_SIGNATURES:]]

    def _of_place(self, replied: Replied, place: int, actor: str | None, spellings: list[list[str]]) -> Iterator[str]:
        """With the arguments or the text and, since a framework may rewrite those, without."""
        content = [_spelled_alike(call.arguments) for call in replied.calls] or [without_spaces(replied.text)]
        for ids in spellings:
            parts = ("place", self._before[place], [call.name for call in replied.calls], ids)
            yield self._mark(actor, *parts, content)
            yield self._mark(actor, *parts)

    def _mark(self, actor: str | None, *parts: object) -> str:
        return self._app.digest("reply", actor, self._conversation, *parts)


def _spelled_alike(arguments: object) -> str:
    try:
        return canonical(loads(arguments) if isinstance(arguments, str) else arguments)
    except JsonError:
        return ""


def replies_in(speaker: ProxyCaller, history: Sequence[UserMessage | Replied], marks: Marks) -> dict[int, Reply]:
    """The stored replies that a history holds, by their index in it. All belong to one conversation."""
    replied = {place: entry for place, entry in enumerate(history) if isinstance(entry, Replied)}
    anchor = _latest_certain(speaker, replied, marks)
    if anchor is None:
        return {}
    place, latest = anchor[0], Reply.objects.get(pk=anchor[1])
    if len(replied) == 1:
        return {place: latest}

    conversation = Reply.objects.filter(app=speaker.caller.app, conversation=latest.conversation)
    marked = _by_mark(ReplyMark.objects.filter(reply__in=conversation).order_by("-id").values_list("mark", "reply"))
    found = {
        other: _only_match([marks.to_find(entry, other, actor) for actor in speaker.possible_actors], marked)
        for other, entry in replied.items()
    } | {place: latest.id}
    stored = conversation.in_bulk({reply_id for reply_id in found.values() if reply_id})
    return {place: stored[reply_id] for place, reply_id in found.items() if reply_id in stored}


def look_alikes(marks: ReplyMarks) -> QuerySet[Reply]:
    """The stored replies that could not be told from a new one with these marks."""
    return Reply.objects.filter(marks__mark__in=marks.unique[:1] or marks.of_place[:1])


def _latest_certain(speaker: ProxyCaller, replied: Mapping[int, Replied], marks: Marks) -> tuple[int, UUID] | None:
    """The place and id of the latest reply that can be recognised without knowing the conversation."""
    newest_first = sorted(replied, reverse=True)
    with_unique_marks = [place for place in newest_first if has_unique_mark(replied[place])]
    places = sorted({*newest_first[:_REPLIES_SEARCHED], *with_unique_marks[:_REPLIES_SEARCHED]}, reverse=True)

    def usable(place: int, actor: str | None) -> ReplyMarks:
        if speaker.conversation or (actor and replied[place].calls):
            return marks.to_find(replied[place], place, actor)
        # An actor may have opened another conversation with the same words, so a reply's own text must match too.
        return marks.to_find(replied[place], place, actor, most_of_place=1 if actor else 0)

    wanted = {place: [usable(place, actor) for actor in speaker.possible_actors] for place in places}
    marked = _look_up([mark for some in wanted.values() for one in some for mark in one.all])
    matches = ((place, _only_match(some, marked)) for place, some in wanted.items())
    return next(((place, reply_id) for place, reply_id in matches if reply_id), None)


def _look_up(marks: Sequence[str]) -> Marked:
    newest_first = ReplyMark.objects.order_by("-id").values_list("mark", "reply")
    rows = list(newest_first.filter(mark__in=marks)[:_MOST_ROWS])
    if len(rows) == _MOST_ROWS:
        # A server that gives every call the same id has crowded out the other marks. Two rows show that one is shared.
        rows = [row for mark in set(marks) for row in newest_first.filter(mark=mark)[:2]]
    return _by_mark(rows)


def _by_mark(rows: Iterable[tuple[str, UUID]]) -> Marked:
    marked = defaultdict(list)
    for mark, reply_id in rows:
        marked[mark].append(reply_id)
    return marked


def _only_match(wanted: Sequence[ReplyMarks], marked: Marked) -> UUID | None:
    """The one reply that matches, if any. `wanted` has its marks for each of `possible_actors`."""
    for marks in wanted:
        for handle in marks.handles:
            if with_handle := marked.get(handle):
                return with_handle[0]
        # The less exact marks of place can only match more replies than the first that matches any.
        at_its_place = next((marked[mark] for mark in marks.of_place if mark in marked), ())
        for matching in (*(marked.get(mark, ()) for mark in marks.unique), at_its_place):
            if len(matching) == 1:
                return matching[0]
    return None


class HandedOut(NamedTuple):
    call_id: UUID
    provider_id: str
    name: str


def keep(
    reply: Reply, marks: Sequence[str] = (), handed: Sequence[HandedOut] = (), hidden: Sequence[Round] = ()
) -> None:
    reply.handed_out = [[one.call_id.hex, one.provider_id, one.name] for one in handed] or None
    if hidden:
        reply.encrypted_rounds = _encrypted(hidden, reply.pk)
    with sql.atomic():
        # The row is there already if it was stored before the gate ran a write of this turn.
        Reply.objects.bulk_create([reply], update_conflicts=True, unique_fields=["id"], update_fields=_SET_AT_THE_END)
        ReplyMark.objects.bulk_create(ReplyMark(reply=reply, mark=mark) for mark in dict.fromkeys(marks))


def rewrite_rounds(reply: Reply, rounds: Sequence[Round]) -> None:
    reply.encrypted_rounds = _encrypted(rounds, reply.pk)
    with sql.atomic():
        Reply.objects.filter(pk=reply.pk).update(encrypted_rounds=reply.encrypted_rounds)


def _encrypted(rounds: Sequence[Round], reply_id: UUID) -> str:
    rows = [[one.response, [*one.passed.items()], [*one.answers.items()], one.is_own, one.unsent] for one in rounds]
    return vault.encrypt(jsontext.dumps(rows), "reply rounds", reply_id)


def forget_marks(reply_id: UUID) -> None:
    """The app never got this reply. The row stays, so that a retry finds the writes that the gate ran for it."""
    with sql.atomic():
        ReplyMark.objects.filter(reply=reply_id).delete()


def handed_out(reply: Reply) -> list[HandedOut]:
    return [HandedOut(UUID(call_id), provider_id, name) for call_id, provider_id, name in reply.handed_out or ()]


def hidden_rounds(reply: Reply) -> list[Round]:
    if not reply.encrypted_rounds:
        return []
    stored = jsontext.loads(vault.decrypt(reply.encrypted_rounds, "reply rounds", reply.pk))
    return [Round(response, dict(passed), dict(answers), *rest) for response, passed, answers, *rest in stored]
