"""Repairs a conversation's history so that its provider accepts it in the next request.

Providers check the calls in a request more strictly than those that their models write. A call with broken JSON,
which the gate has blocked, could get the next request refused, and the model would never read what was wrong.

Only what the provider would refuse is changed. For example, an id of any length is kept, since the server that gave
it accepts it back.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from fcaudit.policy.jsontext import JsonError, dumps, find_unsafe_values, loads, plain
from fcaudit.policy.jsontext.text import storable
from fcaudit.providers.base import known_dialects
from fcaudit.providers.envelope import as_text, has, name_text, proposed
from fcaudit.providers.messages import CallPart, Format, Message, Pairing, Place, ResultPart, format_of, id_at
from fcaudit.providers.values import Json

_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
# Mistral takes ids of nine letters and digits alone, and every other provider takes those too.
_NEW_ID_LENGTH = 9
# Kimi's models read the tool's name and the call's number from the id.
_NUMBERED_ID = re.compile(r"(functions\.[A-Za-z0-9_-]+:)[0-9]+")
# LiteLLM carries Gemini's signature in the id, behind this.
_SIGNATURE_IN_ID = "__thought__"
# From the list of messages down to the object that holds a call's name.
_DEPTH_OF_A_CALL = 5
# A place in a message, and the value that it needs.
_Repair = tuple[Place, Any]


class _Renamed(NamedTuple):
    """A call's new id and name. None is for one that it keeps."""

    id: str | None
    name: str | None


def mended(
    dialect: str,
    messages: Sequence[Any],
    *,
    after: Sequence[Any] = (),
    offered: Collection[str] = (),
    unique_ids: bool = False,
) -> list[Any]:
    """A copy of `messages` that the provider accepts, when they follow `after` in a request that has `offered` tools.

    What is sound stays as it is. A message is mended alike however many follow it, so the provider's cache holds.
    With `unique_ids`, no two replies may share an id, though the dialect allows it.
    """
    form = format_of(dialect)
    mender = _Mender(dialect, offered, unique_ids)
    mender.taken.update(part.call.id for message in after for part in form.read(message).calls)
    kept = _tidied(form, messages)
    for message in kept:
        for place, value in mender.repairs(form.read(message)):
            place.set(value)
    return kept


def is_sound(dialect: str, messages: Sequence[Any], as_read: Sequence[Message], *, offered: Collection[str]) -> bool:
    """Whether `mended` would change nothing, for a caller that has read the messages already."""
    mender = _Mender(dialect, offered, unique_ids=False)
    needs_repair = any(repair for message in as_read for repair in mender.repairs(message))
    return not needs_repair and _tidied(format_of(dialect), messages) == messages


def _tidied(form: Format, messages: Sequence[Any]) -> list[Any]:
    return [message for message in _copy(list(messages)) if not isinstance(message, dict) or form.tidy(message)]


class _Mender:
    """Goes through a history in order, and gives each result the id and name that its call has by then."""

    def __init__(self, dialect: str, offered: Collection[str], unique_ids: bool) -> None:
        self._form, self._names, self._offered = format_of(dialect), known_dialects()[dialect].tool_names, offered
        self._unique_ids = unique_ids or self._form.needs_unique_ids
        self.taken: set[str] = set()
        self._taken_in_reply: set[str] = set()
        self._is_in_reply = False
        self._number = 0
        self._pairing: Pairing[_Renamed] = Pairing()

    def repairs(self, message: Message) -> Iterator[_Repair]:
        if message.author == "model" and not (self._is_in_reply and self._form.splits_replies):
            self._pairing.begin_reply()
            self._taken_in_reply = set()
        self._is_in_reply = message.author == "model"
        for call in message.calls:
            yield from self._repairs_of_call(call)
        for result in message.results:
            yield from self._repairs_of_result(result)

    def _repairs_of_call(self, part: CallPart) -> Iterator[_Repair]:
        new_id = new_name = None
        if part.id_place and not self._keeps_id(part, part.id_place.get()):
            new_id = self._new_id(id_at(part.id_place))
            for place in (part.id_place, *part.references):
                yield place, new_id
        self.taken.add(new_id or part.call.id)
        self._taken_in_reply.add(new_id or part.call.id)
        if part.name_place and not self._keeps_name(part, part.name_place.get()):
            new_name = self._new_name(name_text(plain(proposed(part.name_place.get(), None, None).wire)))
            yield part.name_place, new_name
        if part.arguments_place:
            yield from self._repairs_of_arguments(part.arguments_place)
        self._pairing.add(part.call.id, part.call.name, _Renamed(new_id, new_name))

    def _repairs_of_result(self, part: ResultPart) -> Iterator[_Repair]:
        """A result whose call only the provider holds stays as it is."""
        name = "" if part.id_place and self._form.needs_ids else part.name
        renamed = self._pairing.call_for(part.id, name, is_final=part.result is not None)
        if renamed and renamed.id and part.id_place:
            yield part.id_place, renamed.id
        if renamed and renamed.name and part.name_place and has(part.name_place.holder, part.name_place.key):
            yield part.name_place, renamed.name

    def _keeps_id(self, part: CallPart, given: Any) -> bool:
        if given in (None, ""):
            return not self._form.needs_ids
        if not isinstance(given, str) or given != storable(given):
            return False
        if part.is_signed or _SIGNATURE_IN_ID in given:
            return True
        if given in (self.taken if self._unique_ids else self._taken_in_reply):
            return False
        return not self._form.ids or bool(self._form.ids.fullmatch(given) or _NUMBERED_ID.fullmatch(given))

    def _new_id(self, old: str) -> str:
        numbered = _NUMBERED_ID.fullmatch(old)
        self._number = max(self._number, len(self.taken))
        while True:
            digest = sha256(f"{self._number} {old}".encode()).hexdigest()
            new = f"{numbered[1]}{self._number}" if numbered else digest[:_NEW_ID_LENGTH]
            if new not in self.taken:
                return new
            self._number += 1

    def _keeps_name(self, part: CallPart, name: Any) -> bool:
        if not name or not isinstance(name, str) or name != storable(name):
            return False
        # A server that takes a tool's declaration takes its name too, and the model must not learn another.
        return part.is_signed or name in self._offered or self._is_allowed(name)

    def _is_allowed(self, name: str) -> bool:
        return not self._names or bool(self._names.fullmatch(name))

    def _new_name(self, old: str) -> str:
        name = _NOT_IN_A_NAME.sub("_", old)[:_LONGEST_NAME]
        return name if self._is_allowed(name) else f"_{name}"

    def _repairs_of_arguments(self, place: Place) -> Iterator[_Repair]:
        given = place.get()
        if self._form.has_text_arguments:
            if not isinstance(given, str) or _sound_object(given) is None:
                yield place, as_text(_as_object(given))
        elif (as_object := _as_object(given)) is not given:
            yield place, as_object


def _as_object(arguments: Any) -> Json:
    """What is no object is kept as text inside one, so that the model can read what it wrote."""
    if (sound := _sound_object(arguments)) is not None:
        return sound
    written = arguments if isinstance(arguments, str) else dumps(arguments)
    return {} if written.strip() in ("", "null") else {"INVALID_JSON": plain(written)}


def _sound_object(arguments: Any) -> Json | None:
    try:
        value = loads(arguments) if isinstance(arguments, str) else arguments
    except JsonError:
        return None
    return value if isinstance(value, dict) and not any(find_unsafe_values(value)) else None


def _copy(value: Any, depth: int = _DEPTH_OF_A_CALL) -> Any:
    if not depth or type(value) not in (dict, list):
        return value
    copy = value.copy()
    for key, item in value.items() if type(value) is dict else enumerate(value):
        if type(item) is not str:
            copy[key] = _copy(item, depth - 1)
    return copy
