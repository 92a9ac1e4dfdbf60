"""Stores the proxy's replies, and recognises them when they come back in a later request's history.

A reply is stored with digests, called marks. A unique mark comes from a value that the provider made for that reply
alone: a response id, a random call id or a signature. A mark of place comes from the messages before the reply. Two
users who press the same suggested question send the same messages, so a mark of place counts only within one named
actor or one conversation.

A wrong match would put one user's hidden rounds into another's history, and record results on the wrong calls. So a
reply counts as found only if exactly one stored reply matches.
"""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS
from django.db.models import QuerySet

from fcaudit import vault
from fcaudit.api.proxy.runs import ProxyCaller
from fcaudit.engine.database import sql
from fcaudit.engine.store import bulk, statements
from fcaudit.models import App, Reply, ReplyMark
from fcaudit.models.fields import to_json
from fcaudit.policy import jsontext
from fcaudit.policy.jsontext import JsonError, canonical, loads
from fcaudit.providers.envelope import without_spaces
from fcaudit.providers.messages import HistoryCall, Replied, UserMessage
from fcaudit.providers.protocol import Round, own_call_id

_COLUMNS = list(statements.REPLY)
_JSON_COLUMNS = ("handed_out", "writes", "held")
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
    # From `to_find`, each is made only when it is asked for, and can be read once. The first nearly always matches.
    of_place: Iterable[str]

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

    def to_find(self, replied: Replied, place: int, actor: str | None) -> ReplyMarks:
        """For the reply at this place in the history."""
        if replied.handle is not None:
            return ReplyMarks([self._mark(actor, "handle", replied.handle)], [], [])
        ids = [call.id for call in replied.calls]
        # Some frameworks drop the ids that a provider gave, and some make up those that it did not.
        spellings = [ids, [""] * len(ids) if any(ids) else _DROPPED] if ids else [ids]
        return ReplyMarks([], self._unique(replied, actor), self._of_place(replied, place, actor, spellings))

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
    place, latest_id = anchor
    latest = _stored([latest_id]).get(latest_id)
    if latest is None or len(replied) == 1:
        return {place: latest} if latest else {}

    conversation = {"app_id": speaker.caller.app.pk, "conversation": latest.conversation}
    marked, actors = _by_mark(bulk.read(statements.MARKS_IN_CONVERSATION, [conversation])), speaker.possible_actors
    found = {
        other: _only_match((marks.to_find(entry, other, actor) for actor in actors), marked)
        for other, entry in replied.items()
    } | {place: latest.id}
    stored = _stored({reply_id for reply_id in found.values() if reply_id})
    return {place: stored[reply_id] for place, reply_id in found.items() if reply_id in stored}


def _stored(ids: Iterable[UUID]) -> dict[UUID, Reply]:
    found = map(_from_row, bulk.read(statements.REPLIES, [{"id": one} for one in ids]))
    return {reply.id: reply for reply in found}


def _from_row(row: Sequence[Any]) -> Reply:
    reply = Reply.from_db(DEFAULT_DB_ALIAS, _COLUMNS, row)
    # SQLite stores an id as text, and a time without its zone.
    reply.id, reply.parent_id = sql.as_uuid(reply.id), reply.parent_id and sql.as_uuid(reply.parent_id)
    reply.created_at = sql.aware(reply.created_at)
    for column in _JSON_COLUMNS:
        if (written := getattr(reply, column)) is not None:
            setattr(reply, column, json.loads(written))
    return reply


def _as_row(reply: Reply) -> bulk.Row:
    row = {column: getattr(reply, column) for column in _COLUMNS}
    return row | {column: to_json(row[column]) for column in _JSON_COLUMNS if row[column] is not None}


def look_alikes(marks: ReplyMarks) -> QuerySet[Reply]:
    """The stored replies that could not be told from a new one with these marks."""
    return Reply.objects.filter(marks__mark__in=[*marks.unique, *marks.of_place][:1])


def _latest_certain(speaker: ProxyCaller, replied: Mapping[int, Replied], marks: Marks) -> tuple[int, UUID] | None:
    """The place and id of the latest reply that can be recognised without knowing the conversation."""

    def usable(place: int, actor: str | None) -> ReplyMarks:
        # An actor may have opened another conversation with the same words, so a reply's own text must match too.
        most = None if speaker.conversation or (actor and replied[place].calls) else 1 if actor else 0
        every = marks.to_find(replied[place], place, actor)
        return replace(every, of_place=list(islice(every.of_place, most)))

    def first_among(places: Sequence[int]) -> tuple[int, UUID] | None:
        wanted = {place: [usable(place, actor) for actor in speaker.possible_actors] for place in places}
        marked = _look_up({mark for some in wanted.values() for one in some for mark in one.all})
        matches = ((place, _only_match(some, marked)) for place, some in wanted.items())
        return next(((place, reply_id) for place, reply_id in matches if reply_id), None)

    newest_first = sorted(replied, reverse=True)
    # Nearly always it is the last.
    if last := first_among(newest_first[:1]):
        return last
    with_unique_marks = (place for place in newest_first if has_unique_mark(replied[place]))
    searched = {*newest_first[:_REPLIES_SEARCHED], *islice(with_unique_marks, _REPLIES_SEARCHED)}
    return first_among(sorted(searched, reverse=True)[1:])


def _look_up(marks: Collection[str]) -> Marked:
    """Two replies are enough to show that a mark is shared."""
    rows = bulk.read(statements.LATEST_WITH_MARK, [{"mark": mark} for mark in marks]) if marks else []
    return _by_mark((mark, reply_id) for mark, *reply_ids in rows for reply_id in reply_ids if reply_id)


def _by_mark(rows: Iterable[Sequence[Any]]) -> Marked:
    marked = defaultdict(list)
    for mark, reply_id in rows:
        marked[mark].append(sql.as_uuid(reply_id))
    return marked


def _only_match(wanted: Iterable[ReplyMarks], marked: Marked) -> UUID | None:
    """The one reply that matches, if any. `wanted` has its marks for each of `possible_actors`."""
    for marks in wanted:
        for handle in marks.handles:
            if with_handle := marked.get(handle):
                return with_handle[0]
        for mark in marks.unique:
            if len(matching := marked.get(mark, ())) == 1:
                return matching[0]
        # The less exact marks of place can only match more replies than the first that matches any.
        if len(matching := next((marked[mark] for mark in marks.of_place if mark in marked), ())) == 1:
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
    marked = [{"mark": mark, "reply_id": reply.id} for mark in dict.fromkeys(marks)]
    bulk.write({statements.PUT_REPLY: [_as_row(reply)], statements.ADD_REPLY_MARK: marked})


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
