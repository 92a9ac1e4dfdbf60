"""Makes turns of a log's record, and picks out the tools that it declares and the results that it holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fcaudit.client.encoding import newest_that_fit
from fcaudit.ops.replay.logs import shapes, traced
from fcaudit.ops.replay.logs.exchange import Json, LoggedResponse, Skipped, UnreadableTime
from fcaudit.ops.replay.logs.history import MODELS_ROLES, LoggedHistory, LoggedReply, LoggedResult, digest
from fcaudit.ops.replay.logs.shapes import OwnTurn, Transcript
from fcaudit.policy.jsontext import printable
from fcaudit.providers.envelope import field, has, items, text

_NO_RECORD = "This is no response, request and response, transcript or export that `replay` knows."
_SPOKEN_TYPES = ("model_output", "reasoning", "thought")
# Keys that only a provider's whole response has, or the model's message in it.
_OF_A_RESPONSE = (
    *("choices", "tool_calls", "finish_reason", "stop_reason", "stopReason"),
    *("candidates", "finishReason", "promptFeedback", "done", "done_reason"),
)


@dataclass(frozen=True, kw_only=True)
class LoggedTurn:
    body: Json
    at: datetime | None = None
    tools: list[Any] | None = None
    # For each call, the keys under which its result may turn up, in this record or any other.
    result_keys: tuple[tuple[str, str], ...] = ()
    # Where the provider keeps the history: its id for this response, and for the one before.
    response_id: str | None = None
    previous_id: str | None = None
    # The log names no conversation, so the one in `body` is made from the messages.
    is_unnamed: bool = False
    # Set if other records may tell of the same response.
    identity: str | None = None


@dataclass(frozen=True)
class FoundResult:
    key: str
    result: LoggedResult


@dataclass(frozen=True)
class NoCall:
    """A response that leaves nothing to check."""

    tools: list[Any]
    # The response as a turn, for an app that keeps words. None if its conversation cannot be told.
    turn: LoggedTurn | None = None


Found = LoggedTurn | FoundResult | NoCall | Skipped


def read(record: Any) -> Iterator[Found]:
    try:
        yield from _of_record(record)
    except UnreadableTime as error:
        yield Skipped(str(error))


def _of_record(record: Any) -> Iterator[Found]:
    for entry in shapes.entries(record):
        match entry:
            case OwnTurn(body, at):
                yield LoggedTurn(body=body, at=at)
            case Transcript():
                yield from _of_transcript(entry)
            case LoggedResponse():
                yield from _of_exchange(entry)
            case Skipped():
                yield entry


def _of_transcript(transcript: Transcript) -> Iterator[Found]:
    history = LoggedHistory(transcript.messages)
    conversation = transcript.conversation or _name(transcript.actor, transcript.messages)
    for role in history.unknown_roles:
        yield Skipped(f"A message has the role '{printable(role, 40)}'. Use system, user, assistant or tool.")
    if not (history.replies or history.unknown_roles):
        yield Skipped("These messages hold no reply of the model.")
    at, told = transcript.at, 0
    for number, reply in enumerate(history.replies, 1):
        # A clock that went back must not change the order of the turns.
        at = max(filter(None, (at, shapes.time_of(reply.proposal))), default=None)
        if reply.fault:
            yield Skipped(f"Reply {number}: {reply.fault}")
        elif not reply.calls and _hides_calls(reply):
            yield Skipped(f"Reply {number}: {traced.UNREAD.cause}")
        elif reply.calls:
            body = _body(transcript, history, reply, conversation, history.said[told : reply.said_before])
            keys, told = _result_keys(transcript.actor, conversation, reply), reply.said_before
            yield LoggedTurn(body=body, at=at, tools=transcript.tools, result_keys=keys)
        else:
            body = _body(transcript, history, reply, conversation, history.said[told : reply.said_before])
            yield NoCall(transcript.tools, LoggedTurn(body=body, at=at))
    yield from _results(transcript.actor, conversation, history)


def _of_exchange(exchange: LoggedResponse) -> Iterator[Found]:
    """The calls in the request's history are not turns: each was the response of an exchange of its own."""
    request, response = exchange.request, exchange.response
    history = LoggedHistory(shapes.history_of(request))
    reply = history.add_reply(response)
    # Every later request of a conversation repeats it up to its first call.
    first = next((one for one in history.replies if one.calls), reply)
    opening = [history.said[: first.said_before], [call.mark for call in first.calls]] if request else response
    conversation = exchange.conversation or _name(exchange.actor, opening)
    tools = shapes.tools_of(request) or shapes.tools_of(response)
    response_id = text(response, "id") if reply.dialect in ("openai-responses", "gemini-interactions") else None
    if reply.fault:
        yield Skipped(_why_unread(exchange, reply))
    elif not _is_plainly_a_models(reply):
        yield Skipped(_NO_RECORD)
    elif not reply.calls and _hides_calls(reply):
        yield traced.UNREAD
    elif reply.calls or (response_id and history.said):
        previous = ("previous_response_id", "previous_interaction_id")
        previous_id = text(request, *previous) or text(response, *previous)
        is_alone = not (request or exchange.conversation or response_id)
        yield LoggedTurn(
            body=_body(exchange, history, reply, None if is_alone else conversation, history.said),
            at=exchange.at or shapes.time_of(response),
            tools=tools,
            result_keys=_result_keys(exchange.actor, conversation, reply),
            response_id=response_id,
            previous_id=previous_id,
            is_unnamed=exchange.conversation is None,
            identity=exchange.identity,
        )
    elif exchange.conversation or first.calls:
        body = _body(exchange, history, reply, conversation, history.said)
        at = exchange.at or shapes.time_of(response)
        yield NoCall(tools, LoggedTurn(body=body, at=at, identity=exchange.identity))
    else:
        yield NoCall(tools)
    yield from _results(exchange.actor, conversation, history)


def _body(
    source: Transcript | LoggedResponse,
    history: LoggedHistory,
    reply: LoggedReply,
    conversation: str | None,
    said: list[str],
) -> Json:
    # Each message of the user starts a run. Where the log has none, each response is one.
    latest = history.said[reply.said_before - 1] if reply.said_before else reply.proposal
    return {
        "actor": source.actor,
        "dialect": reply.dialect,
        "proposal": reply.proposal,
        "model": source.model and printable(source.model, 255),
        "conversation": conversation,
        "run": conversation and f"{reply.said_before}-{digest(latest)[:8]}",
        "said": newest_that_fit(said) or None,
    }


def _is_plainly_a_models(reply: LoggedReply) -> bool:
    """The dialects are lenient, as an app sends them only proposals. A log may hold any JSON, such as a customer."""
    value = reply.proposal
    entries = value if isinstance(value, list) else [value]
    if reply.dialect in ("plain", "mcp") and not has(value, "method"):
        return any(isinstance(field(entry, "arguments"), dict | str) for entry in entries)
    return bool(reply.calls) or _has_a_models_marks(value)


def _has_a_models_marks(value: Any) -> bool:
    """A `role` does not prove that a model wrote it, nor does `"type": "message"`: a login or chat event has those."""
    if has(value, *_OF_A_RESPONSE) or text(value, "object") in ("response", "interaction"):
        return True
    entries = value if isinstance(value, list) else [value]
    if any(text(one, "role") in MODELS_ROLES or text(one, "type") in _SPOKEN_TYPES for one in entries):
        return True
    parts = items(field(value, "output", "steps", "content", "parts"))
    return any(has(part, "text") or text(part, "type") in ("message", *_SPOKEN_TYPES) for part in parts)


def _hides_calls(reply: LoggedReply) -> bool:
    """Whether it has calls where its dialect does not look. In other dialects those may be the provider's own."""
    is_lenient = reply.dialect in ("openai-chat", "ollama")
    return is_lenient and traced.shows_calls(reply.proposal)


def _why_unread(exchange: LoggedResponse, reply: LoggedReply) -> str:
    if error := field(exchange.response, "error"):
        return f"The provider answered with an error: {printable(text(error, 'message') or str(error), 200)}"
    if shapes.history_of(exchange.request):
        return reply.fault
    # A dialect's complaint helps with a damaged response, and only puzzles if the line is `[1, 2]`.
    is_damaged = _has_a_models_marks(exchange.response) or traced.shows_calls(exchange.response)
    return reply.fault if is_damaged and "no known dialect" not in reply.fault else _NO_RECORD


def _name(actor: str | None, content: Any) -> str:
    return f"log-{digest(actor, content)[:16]}"


def _result_keys(actor: str | None, conversation: str, reply: LoggedReply) -> tuple[tuple[str, str], ...]:
    return tuple((digest(actor, conversation, call.mark), digest(actor, call.id)) for call in reply.calls)


def _results(actor: str | None, conversation: str, history: LoggedHistory) -> Iterator[FoundResult]:
    yield from (FoundResult(digest(actor, conversation, mark), one) for mark, one in history.results.items())
    yield from (FoundResult(digest(actor, call_id), one) for call_id, one in history.results_by_id.items())
