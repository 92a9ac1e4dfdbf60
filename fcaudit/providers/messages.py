"""One model of a conversation's history, for the proxy, the client and replay.

Each provider's `dialect.py` reads one message of its format into a `Message`. What spans messages is written here:
which result answers which call, where a reply begins and ends, and what the user said.
"""

import base64
import dataclasses
import importlib
import re
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from fcaudit.policy.jsontext.text import storable
from fcaudit.providers.base import Dialect
from fcaudit.providers.envelope import ECHOED_NAME_LIMIT, as_text, id_text, items, name_text, proposed, text
from fcaudit.providers.values import DialectError, Json

DIALECTS = ("openai-chat", "openai-responses", "anthropic", "gemini", "gemini-interactions", "bedrock", "ollama")
# Google's SDK and pydantic-ai put a function's value under one of these, as Gemini takes only an object.
_WRAPPERS = ("output", "result", "return_value")
_TEXT_TYPES = (None, "text", "input_text", "output_text")
# A shorter value, such as `msg_1` or the Agents SDK's `__fake_id__`, is given to many replies.
_SHORTEST_SIGNATURE = 16
# Google documents these for a call that its model did not write.
_DUMMY_SIGNATURES = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")
# The proxy ends a reply with this where nothing else would tell it from another user's.
_REFERENCE = re.compile(r"\(ref\. ([0-9a-f]{16})\)")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class UserMessage:
    """The text of one user message. A message that holds only results is not one."""

    text: str
    # It comes with or after a tool's result, and the model has not replied since. pydantic-ai sends a tool's file that
    # way, so such text is never taken for the user's words, and starts no run.
    follows_result: bool = False


@dataclass(frozen=True)
class Result:
    """A tool's result, as the app reports it in a request's history."""

    # `holder[key]` is its place in the request's body: text, a list of parts, or an object.
    holder: Json
    key: str
    # Only if the protocol has a flag for it, such as `is_error`.
    is_error: bool = False

    @property
    def value(self) -> Any:
        """Without the wrapping that the protocol or its SDK adds. Text is not parsed. If left out, it is empty."""
        content = self.holder.get(self.key, "")
        if isinstance(content, list) and content and all(text(part, "text") is not None for part in content):
            return "".join(part["text"] for part in content)
        return content[key] if (key := _wrapper(content)) else content

    def replace(self, value: Any) -> None:
        """Write another value into the request, in the form that its place needs."""
        given = self.holder.get(self.key)
        if isinstance(given, dict):
            key = _wrapper(given) or (None if isinstance(value, dict) else "output")
            self.holder[self.key] = {key: value} if key else value
        else:
            self.holder[self.key] = value if isinstance(value, str) else as_text(value)


def _wrapper(content: Any) -> str | None:
    is_wrapped = isinstance(content, dict) and len(content) == 1
    return next((key for key in _WRAPPERS if is_wrapped and key in content), None)


@dataclass(frozen=True, slots=True)
class HistoryCall:
    # Either is empty where the request does not show it.
    id: str
    name: str
    result: Result | None = None
    # As the dialect reads them. Where ids are missing or reused, they tell one conversation's call from another's.
    arguments: Any = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Replied:
    """One earlier reply of the model, with the results that follow it."""

    # Its text parts, joined with nothing between them. Reasoning is left out.
    text: str = ""
    calls: tuple[HistoryCall, ...] = ()
    # The reply and the results straight after it are `[start:end]` in the request's list of messages.
    start: int = 0
    end: int = 0
    # An id such as `previous_response_id`, for a reply that is stored at the provider or has no call to identify it.
    handle: str | None = None
    # Opaque values that the provider made for this reply alone, such as the signature of its thinking. Each has one
    # spelling, whichever SDK sent it back, and at least 16 characters.
    signatures: tuple[str, ...] = ()


@dataclass(slots=True)
class Place:
    """A key of an object in a message, through which its value can be read or replaced."""

    holder: Json
    key: str

    def get(self) -> Any:
        return self.holder.get(self.key)

    def set(self, value: Any) -> None:
        self.holder[self.key] = value


@dataclass(slots=True, kw_only=True)
class CallPart:
    """A call in a message. `mending.py` may change its id, name or arguments only where a `Place` is given."""

    call: HistoryCall
    id_place: Place | None = None
    name_place: Place | None = None
    arguments_place: Place | None = None
    # Other places in the message that name the call by its id.
    references: Sequence[Place] = ()
    # The provider has signed it, and would refuse it if it were changed.
    is_signed: bool = False
    # The provider ran it, and its result is a part of the same reply.
    is_hosted: bool = False


@dataclass(slots=True, kw_only=True)
class ResultPart:
    """A result in a message, and where it names its call."""

    # None if it only says that the call is still running.
    result: Result | None
    id_place: Place | None = None
    name_place: Place | None = None

    @property
    def id(self) -> str:
        return id_at(self.id_place)

    @property
    def name(self) -> str:
        name = self.name_place and self.name_place.get()
        return name if isinstance(name, str) else ""


@dataclass(slots=True, kw_only=True)
class Message:
    """One entry of a history. One that holds only results, or the app's instructions, has no `author`."""

    author: Literal["user", "model"] | None = None
    texts: Sequence[str] = ()
    calls: Sequence[CallPart] = ()
    results: Sequence[ResultPart] = ()
    signatures: Sequence[Any] = ()
    # An id that identifies its reply, if that has no calls.
    handle: str | None = None
    # It stands for something that only the provider holds, which may be a call.
    is_reference: bool = False


class Format(ABC):
    """How one provider's message history is laid out."""

    # One reply may take several messages in a row.
    splits_replies = False
    # What the provider accepts in a history. `ids` is set only if its own models write ids that it then refuses.
    ids: re.Pattern[str] | None = None
    needs_ids = True
    # A call may not have the id of one in an earlier reply.
    needs_unique_ids = False
    has_text_arguments = False

    @abstractmethod
    def read(self, message: Any) -> Message:
        """Takes any value, and changes nothing in it."""

    @abstractmethod
    def messages_of(self, response: Json) -> list[Any]:
        """What an app adds to its history of a whole response. Raises LookupError or TypeError for anything else."""

    def text_reply(self, words: str) -> Json:
        """A message of the model that says this."""
        return {"role": "assistant", "content": words}

    def tidy(self, message: Json) -> bool:
        """Repair, in place, anything but its calls that the provider would refuse. False if nothing is left of it."""
        return True


def format_of(dialect_name: str) -> Format:
    if dialect_name not in DIALECTS:
        raise ValueError(f"A history is in one of {', '.join(DIALECTS)}, not {dialect_name!r}.")
    found: Format = importlib.import_module(f"{__package__}.{dialect_name.replace('-', '_')}.dialect").FORMAT
    return found


def objects_in(value: Any) -> list[Json]:
    return [item for item in items(value) if isinstance(item, dict)]


def texts_in(content: Any) -> list[str]:
    """The plain text of a message's content. Files, results and reasoning are left out."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        is_spoken = isinstance(part, dict) and part.get("type") in _TEXT_TYPES and not part.get("thought")
        words = part.get("text") if is_spoken else part
        if words and isinstance(words, str):
            texts.append(words)
    return texts


def id_at(place: Place | None) -> str:
    """A call's id as a dialect echoes it in a result, so that the number 7 is "7"."""
    if (given := place and place.get()) is None:
        return ""
    return storable(given if isinstance(given, str) else id_text(proposed("", None, given).wire))


def past_call(dialect: Dialect, proposal: Any, id_place: Place | None) -> HistoryCall | None:
    """The one call in `proposal`, with the name and arguments that it is judged by. None if the app owes no answer."""
    try:
        calls = dialect.parse(proposal).calls
    except DialectError:
        # The gate never handed out such a call, but its result must not be taken for another's.
        return HistoryCall(id_at(id_place), "")
    return HistoryCall(id_at(id_place), calls[0].name, None, calls[0].arguments) if calls else None


@dataclass
class _Reply:
    """A `Replied` while it is being read."""

    start: int
    end: int
    handle: str | None = None
    messages: list[Message] = dataclasses.field(default_factory=list)
    calls: list[HistoryCall] = dataclasses.field(default_factory=list)
    has_results: bool = False

    def frozen(self) -> Replied:
        handle = self.handle
        texts: list[str] = []
        signed: list[Any] = []
        for message in self.messages:
            handle = handle or (None if self.calls else message.handle)
            texts += message.texts
            signed += filter(None, message.signatures)
        whole_text = "".join(texts)
        signed += references_in(whole_text)
        return Replied(
            text=whole_text,
            calls=tuple(self.calls),
            start=self.start,
            end=self.end,
            handle=handle or None,
            signatures=_signatures(signed) if signed else (),
        )


class _Reader:
    def __init__(self, splits_replies: bool, continues: str | None) -> None:
        self._splits_replies = splits_replies
        self._reply = None if continues is None else _Reply(0, 0, continues, has_results=True)
        self.entries: list[UserMessage | _Reply] = [self._reply] if self._reply else []
        # The latest reply that may have calls which the request does not show.
        self._partly_unseen = self._reply
        # A call's reply, and its position there. A call that the provider ran has none.
        self._pairing: Pairing[tuple[_Reply, int | None]] = Pairing()
        self._follows_result = False

    def add(self, index: int, message: Message) -> None:
        if message.author == "model":
            self._add_to_reply(index, message)
        for part in message.results:
            is_apps = self._add_result(part)
            self._follows_result |= is_apps
            if self._reply and self._reply.end >= index:
                self._reply.end = index + 1
                self._reply.has_results |= is_apps
        if message.author == "user":
            self.entries.append(UserMessage("\n".join(message.texts), self._follows_result))

    def _add_to_reply(self, index: int, message: Message) -> None:
        reply = self._reply
        if not (reply and self._splits_replies and reply.end == index and not reply.has_results):
            reply = self._reply = _Reply(index, index)
            self.entries.append(reply)
            self._pairing.begin_reply()
        reply.messages.append(message)
        reply.end, self._follows_result = index + 1, False
        if message.is_reference:
            self._partly_unseen = reply
        for part in message.calls:
            self._pairing.add(part.call.id, part.call.name, (reply, None if part.is_hosted else len(reply.calls)))
            if not part.is_hosted:
                reply.calls.append(part.call)

    def _add_result(self, part: ResultPart) -> bool:
        """Give a result to its call. False if the provider ran that call, and not the app."""
        if found := self._pairing.call_for(part.id, part.name, is_final=part.result is not None):
            reply, position = found
            if position is None:
                return False
            call = reply.calls[position]
            reply.calls[position] = HistoryCall(call.id, call.name, part.result, call.arguments)
        elif self._partly_unseen:
            self._partly_unseen.calls.append(HistoryCall(part.id, "", part.result))
        return True


def read(form: Format, messages: Iterable[Any], *, continues: str | None = None) -> list[UserMessage | Replied]:
    """Oldest first. The messages are left unchanged, and each `Result` points into them.

    If they follow a history that the provider holds, `continues` is its handle. Then the list opens with a `Replied`
    that has that handle, and a call without a name for each result whose own call is not among the messages.
    """
    return history_of(map(form.read, messages), splits_replies=form.splits_replies, continues=continues)


def history_of(
    messages: Iterable[Message], *, splits_replies: bool = False, continues: str | None = None
) -> list[UserMessage | Replied]:
    """Like `read`, for messages that are in no one provider's format, such as a log's or a framework's."""
    reader = _Reader(splits_replies, continues)
    for index, message in enumerate(messages):
        reader.add(index, message)
    return [entry.frozen() if isinstance(entry, _Reply) else entry for entry in reader.entries]


def of_response(dialect_name: str, response: Json) -> Replied:
    """A provider's whole response, as it reads once an app has put it into its history."""
    form = format_of(dialect_name)
    try:
        own = form.messages_of(response)
    except (LookupError, TypeError):
        return Replied()
    parts = [message for message in map(form.read, own) if message.author == "model"]
    calls = [part.call for message in parts for part in message.calls if not part.is_hosted]
    return _Reply(0, len(own), messages=parts, calls=calls).frozen()


def users_words(history: Iterable[UserMessage | Replied]) -> list[str]:
    """What may be given to rules as `said`, oldest first."""
    return [
        entry.text for entry in history if isinstance(entry, UserMessage) and entry.text and not entry.follows_result
    ]


def reference(digest: str) -> str:
    """A last line for a reply's text, by which it can be recognised like one that has a signature."""
    return f"\n\n(ref. {digest[:16]})"


def references_in(words: str) -> list[str]:
    return _REFERENCE.findall(words)


def without_references(words: str) -> str:
    return _REFERENCE.sub("", words).strip()


def _signatures(values: Iterable[Any]) -> tuple[str, ...]:
    spelled = dict.fromkeys(_spelled_alike(value) for value in values if isinstance(value, str | bytes))
    return tuple(one for one in spelled if len(one) >= _SHORTEST_SIGNATURE and one not in _DUMMIES)


def _spelled_alike(value: str | bytes) -> str:
    """As URL-safe base64 without padding. Gemini sends standard base64, which google-genai re-encodes."""
    encoded = base64.b64encode(value).decode() if isinstance(value, bytes) else value
    return encoded.replace("+", "-").replace("/", "_").rstrip("=")


_DUMMIES = {_spelled_alike(form) for dummy in _DUMMY_SIGNATURES for form in (dummy, dummy.decode())}


class Pairing(Generic[T]):
    """Finds the call that each result answers, in constant time on average.

    A result goes by its id, and may come long after its call. Some servers count from `call_0` in every reply, so the
    latest reply with that id counts. Where either side has no id, it goes by name, within the latest reply that has
    calls. Calls that look alike are answered in order.
    """

    def __init__(self) -> None:
        self._calls: list[T] = []
        self._answered: set[int] = set()
        self._first_of_reply = 0
        self._is_new_reply = True
        # For each id, a queue of calls for each reply that has it.
        self._by_id: defaultdict[str, list[deque[int]]] = defaultdict(list)
        # By name, or by "" for any name; and by whether the calls have ids.
        self._by_name: defaultdict[tuple[str, bool], deque[int]] = defaultdict(deque)

    def begin_reply(self) -> None:
        self._is_new_reply = True

    def add(self, call_id: str, name: str, call: T) -> None:
        number = len(self._calls)
        self._calls.append(call)
        if self._is_new_reply:
            self._first_of_reply, self._is_new_reply = number, False
            self._by_name.clear()
        if call_id:
            queues = self._by_id[call_id]
            if not (queues and queues[-1] and queues[-1][-1] >= self._first_of_reply):
                queues.append(deque())
            queues[-1].append(number)
        for key in (_echoed(name), ""):
            self._by_name[key, bool(call_id)].append(number)

    def call_for(self, call_id: str, name: str, *, is_final: bool = True) -> T | None:
        """Unless the result `is_final`, its call goes on waiting for another."""
        queues, key = self._by_id.get(call_id, []), _echoed(name) if name else ""
        while queues and not self._waiting(queues[-1]):
            queues.pop()
        queue = queues[-1] if queues else self._waiting(self._by_name[key, False])
        if not queue and not call_id:
            queue = self._waiting(self._by_name[key, True])
        if not queue:
            return None
        if is_final:
            self._answered.add(queue[0])
        return self._calls[queue[0]]

    def _waiting(self, queue: deque[int]) -> deque[int]:
        while queue and queue[0] in self._answered:
            queue.popleft()
        return queue


def _echoed(name: str) -> str:
    return name_text({"name": storable(name[:ECHOED_NAME_LIMIT])})
