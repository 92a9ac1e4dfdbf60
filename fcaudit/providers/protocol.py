"""What the proxy needs of a provider's protocol.

One request of the app may take several rounds with the provider. The proxy `read`s the request, and `restore`s what
the app never saw of earlier replies. It sends that, and has the dialect read the response. If no call passes, it
sends `next_request`. The last round ends in `reply`, or in `Stream.finish`.

A request's body is parsed by `json`, and may be changed in place. What a provider sends is parsed by `jsontext.loads`,
so that a repeated key in a call's arguments reaches the checks, and must be written by `jsontext.dumps`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any, Literal

from fcaudit.policy.jsontext import JsonError, RepeatedKeys, dumps, loads
from fcaudit.providers import dialects, mending
from fcaudit.providers.envelope import is_final, items, text, without_spaces
from fcaudit.providers.messages import Message, Replied, UserMessage, of_response, without_references
from fcaudit.providers.stray_calls import stray_call
from fcaudit.providers.values import Json

# Starts an id that the gate gave to a call.
OWN_CALL = "fcaudit_"


def own_call_id() -> str:
    return OWN_CALL + token_hex(12)


class Unreadable(Exception):
    """The provider's response was cut off, or makes no sense. The message quotes none of it."""


@dataclass(slots=True)
class StreamEvent:
    """One server-sent event. A stream may also hold a comment, or bare text such as Gemini's errors."""

    data: str
    name: str | None = None
    form: Literal["data", "comment", "bare"] = "data"

    @classmethod
    def of(cls, value: Json, name: str | None = None) -> "StreamEvent":
        return cls(dumps(value), name)

    def json(self) -> Json:
        try:
            value = loads(self.data)
        except JsonError:
            raise Unreadable("An event of its stream is not JSON.") from None
        if not isinstance(value, dict):
            raise Unreadable("An event of its stream is not an object.")
        return value

    def passed_on(self, value: Json, name: str | None, *, is_unchanged: bool) -> "StreamEvent":
        """The event that brings the app `value`. If that is just what this event holds, its text is used again.

        Text with a line break is written anew, as some SDKs would split it there. So is any that is not ASCII, which
        `requests` would take for Latin-1.
        """
        if is_unchanged and self.data.isascii() and "\n" not in self.data:
            return StreamEvent(self.data, name)
        return StreamEvent.of(value, name)


def repeats_a_key(*objects: Any) -> bool:
    """Only a key's last value is checked. Of `{"delta": CALL, "delta": {}}`, the app must not get the text."""
    return RepeatedKeys in map(type, objects)


def refuse_stray_calls(event: Json, places_kept_back: Collection[str]) -> None:
    """A call anywhere else in an event would reach the app before the whole response is read."""
    if stray := stray_call(event, places_kept_back):
        raise Unreadable(f"Its stream holds a call at `{stray.place}`, where the protocol has none.")


class StreamFailed(Exception):
    """The provider reported an error inside its stream. The app gets these events, and then the stream ends."""

    def __init__(self, *events: StreamEvent) -> None:
        super().__init__()
        self.events = events


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    """What the gate needs to know of a request."""

    streamed: bool
    # The app wants its stream as one JSON array. The provider is asked for events all the same, with `alt=sse`.
    in_array: bool = False
    user: str | None = None
    model: str | None = None
    # Its tools, for the dialect to read, with those added in mid-conversation. One that the app runs but that is no
    # plain function, such as a shell, is given as a function with an open schema.
    declarations: Sequence[Any] = ()
    # The names that the model may call now, given `tool_choice` and the tools that were withdrawn. None if all.
    allowed: frozenset[str] | None = None
    # Oldest first. With `previous_response_id` it opens with a `Replied` that has a handle, and a call for each result.
    history: Sequence[UserMessage | Replied] = ()
    # The same, one for each entry in the request's list.
    messages: Sequence[Message] = ()
    # Reading changed the body, so the provider is not to get the bytes that the app sent.
    is_changed: bool = False


@dataclass(frozen=True, slots=True)
class Round:
    """One response of the model, and what became of its calls. They are numbered as the dialect reads them."""

    response: Json
    # The checked arguments of the calls that the app gets. Only a request's last round has any.
    passed: Mapping[int, Json] = field(default_factory=dict)
    # What the model is told of each other call: `{"error": …}` or `{"output": …}`.
    answers: Mapping[int, Json] = field(default_factory=dict)
    # The gate wrote this response in the model's place, to bring back calls that waited for a person.
    is_own: bool = False
    # For such a round, if it ends the request: see `Protocol.unsent`.
    unsent: Json | None = None


class Stream(ABC):
    """One streamed reply to the app, over all its rounds. To the app they must look like a single response."""

    def keep_alive(self) -> list[StreamEvent]:
        """Events that keep the connection open, and that the provider's SDKs ignore. They may even come first."""
        return [StreamEvent("keep-alive", form="comment")]

    def feed(self, event: StreamEvent) -> list[StreamEvent]:
        """Take the provider's next event, and give those that the app may have now.

        They hold nothing of a call that awaits an answer, nor the response's end. Raises StreamFailed or Unreadable.
        """
        return self.pass_comment(event) if event.form == "comment" else self.take(event)

    def pass_comment(self, comment: StreamEvent) -> list[StreamEvent]:
        return [comment]

    @abstractmethod
    def take(self, event: StreamEvent) -> list[StreamEvent]:
        """`feed`, for an event that is no comment."""

    @abstractmethod
    def end_round(self) -> Json:
        """The provider's stream has closed: give its whole response, as if not streamed, and get ready for another.

        Raises Unreadable if the stream lacks its proper end.
        """

    def begin_own(self, response: Json) -> list[StreamEvent]:
        """Open the stream with a response from `Protocol.own_response`. The provider is not asked: `finish` follows."""
        return []

    @abstractmethod
    def finish(self, rounds: Sequence[Round], fallback: str | None = None) -> list[StreamEvent]:
        """The rest of the stream: the passed calls or the `fallback` text, then the end. See `Protocol.reply`."""

    @abstractmethod
    def fail(self, error: Json) -> list[StreamEvent]:
        """End the stream so that the SDK raises. `error` is an error body, the provider's or `Protocol.error`'s."""


class Protocol(ABC):
    """One provider's HTTP API. A `path` is what follows the upstream's name, with its slash and no query."""

    dialect_name: str
    # Where a request has its list of messages.
    history_key = "messages"

    @property
    def dialect(self) -> dialects.Dialect:
        return dialects.get(self.dialect_name)

    @abstractmethod
    def gates(self, path: str) -> bool:
        """Whether a POST to this path asks the model for a response."""

    @abstractmethod
    def lets_through(self, method: str, path: str) -> bool:
        """Whether this is a request that can return no call: models, embeddings, token counts."""

    @abstractmethod
    def read(self, path: str, query: Mapping[str, str], body: Json) -> ModelRequest:
        """Raises RequestError for what cannot be gated, such as several choices. The provider finds other faults."""

    def mend(self, response: Json) -> Json:
        """Repair a response whose calls could not be answered, as when two of them have the same id."""
        return response

    def may_retry(self, response: Json) -> bool:
        """False where another try cannot help: the model ran out of tokens, was filtered, or refused."""
        proposal = self.dialect.read(response)
        return not (proposal.truncated and is_final(proposal.finish_reason))

    @abstractmethod
    def unforced(self, body: Json) -> Json:
        """The body, changed so that the model may answer in text if it had to make a call."""

    @abstractmethod
    def set_call_ids(self, response: Json, ids: Mapping[int, str]) -> None:
        """Give the calls at these positions new ids, in place.

        A call keeps its id if the provider would not take another back, so read the ids from the response afterwards.
        """

    @abstractmethod
    def own_response(self, body: Json, calls: Sequence[tuple[Json, int]]) -> Json:
        """A response to `body` that makes earlier calls again, under new ids, and has used no tokens.

        Each is given as the model's response that had it, and its position there. No provider takes a second result
        for a call that was answered "pending", so the real result needs a call of its own.
        """

    def unsent(self, body: Json) -> Json | None:
        """What `restore` will need of a request that the gate answers alone, if the app may not send it again."""
        return None

    def handles(self, body: Json, rounds: Sequence[Round]) -> list[str]:
        """The ids by which a later request may refer to this reply, as in `previous_response_id`."""
        return []

    @abstractmethod
    def restore(self, body: Json, replied: Replied, rounds: Sequence[Round]) -> None:
        """Put back, in place, what the app never saw of an earlier reply, so that the history is the model's own.

        That is each round's whole message and the gate's answers, with the app's results among those of the last round
        in the order of its calls. `replied.calls` are that round's passed calls, in order. The proxy restores the
        latest reply first, so `start` and `end` still hold. It restores every reply in which the gate answered a call.
        """

    def ending(self, replied: Replied, rounds: Sequence[Round]) -> tuple[Sequence[Round], str]:
        """For `restore`: the rounds to put back, and the gate's own text that follows them, such as the fallback."""
        last = rounds[-1]
        if last.passed or not last.answers:
            return rounds, ""
        texts = [of_response(self.dialect_name, one.response).text for one in rounds]
        seen, said = without_references(replied.text), "".join(texts).strip()
        if not self.may_retry(last.response) and without_spaces(said).endswith(without_spaces(seen)):
            # It was cut. The model is to go on from what the app got, which is the last round without its calls.
            return [*rounds[:-1], Round(self.reply([last]))], ""
        # A stream had already brought the app the text of each round.
        return rounds, seen.removeprefix(said).strip()

    @abstractmethod
    def next_request(self, body: Json, last: Round) -> Json:
        """The body that follows `body` when no call has passed: with the model's message, and the gate's answers."""

    @abstractmethod
    def reply(self, rounds: Sequence[Round], fallback: str | None = None) -> Json:
        """The app's response: the last round's, with only its passed calls, their checked arguments, and summed usage.

        With `fallback` it has no calls, has that text in place of its own, and ends normally. Without, and with no
        passed call, it keeps the provider's own ending, such as `length`.
        """

    @abstractmethod
    def stream(self, body: Json) -> Stream:
        """A new stream for the reply to this request."""

    def error(self, status: int, code: str, message: str) -> Json:
        """The body of one of the gate's own errors, as this provider's SDK reads it. The default is OpenAI's form."""
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def mend_history(self, body: Json, as_read: Sequence[Message] | None = None) -> bool:
        """Put right, in place, what the provider would refuse in the request's history. True if there was any.

        `as_read` is the request's `messages`, if only results' values have changed since. It saves a second reading.
        """
        given = items(body.get(self.history_key))
        offered = {name for tool in items(body.get("tools")) if (name := _declared_name(tool))}
        if as_read is not None and mending.is_sound(self.dialect_name, given, as_read, offered=offered):
            return False
        mended = mending.mended(self.dialect_name, given, offered=offered)
        if mended == given:
            return False
        body[self.history_key] = mended
        return True

    def answers(self, last: Round) -> dict[int, list[Json]]:
        """For each call that the gate answered, by position, the dialect's messages that say so."""
        calls = self.dialect.read(last.response).calls
        return {position: self.dialect.write([(calls[position].wire, told)]) for position, told in last.answers.items()}


def _declared_name(tool: Any) -> str | None:
    return text(tool.get("function", tool), "name") if isinstance(tool, dict) else None


def summed(usages: Iterable[Any]) -> Any:
    """Add up usage objects, number by number at any depth. Of anything else, the last that is not null counts."""
    total = None
    for usage in usages:
        if isinstance(total, dict) and isinstance(usage, dict):
            total = {key: summed([total.get(key), usage.get(key)]) for key in total | usage}
        elif _is_number(total) and _is_number(usage):
            total += usage
        elif usage is not None:
            total = usage
    return total


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
