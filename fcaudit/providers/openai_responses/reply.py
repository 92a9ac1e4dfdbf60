"""The response that the proxy gives an app that speaks OpenAI Responses, whole or streamed.

The SDK insists on one response id from a stream's first event to its last, and on each output index being used once.
So a stream of several rounds keeps the first round's id, and its indexes and sequence numbers are counted here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count

from fcaudit.policy.jsontext import dumps
from fcaudit.providers.envelope import give_distinct_ids, items, objects, text
from fcaudit.providers.openai_responses.dialect import (
    OWN_MESSAGE,
    REPLIES,
    awaits_answer,
    call_indexes,
    is_x_search,
    with_arguments,
)
from fcaudit.providers.protocol import (
    OWN_CALL,
    Round,
    Stream,
    StreamEvent,
    StreamFailed,
    Unreadable,
    refuse_stray_calls,
    repeats_a_key,
    summed,
)
from fcaudit.providers.values import Json

# Starts the item id of a call that the gate wrote.
OWN_ITEM = f"fc_{OWN_CALL}"
_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_ENDS = ("response.completed", "response.incomplete")
_ITEM_PLACES = {f"item.type={kind}" for kind in REPLIES}
_RESPONSE_PLACES = {f"response.output.type={kind}" for kind in REPLIES}
_PIECES_OF_CALLS = ("response.function_call", "response.custom_tool_call")


def output_of(response: Json) -> list[Json]:
    return objects(response.get("output"), "output")


def numbered(output: list[Json]) -> list[tuple[int | None, Json]]:
    """Each item with its position among the calls, or None if it is no call."""
    positions = {index: position for position, index in enumerate(call_indexes(output))}
    return [(positions.get(index), item) for index, item in enumerate(output)]


def for_app(round_: Round) -> list[Json]:
    return [
        item if position is None else with_arguments(item, round_.passed[position])
        for position, item in numbered(output_of(round_.response))
        if position is None or position in round_.passed
    ]


def run_by_provider(round_: Round) -> list[Json]:
    """What an earlier round did with the provider's own tools, with the reasoning that must go before it."""
    output = [item for position, item in numbered(output_of(round_.response)) if position is None]
    output = [item for item in output if item.get("type") != "message"]
    while output and output[-1].get("type") == "reasoning":
        output.pop()
    return output


def own_message_id(last: Round) -> str:
    """Of the gate's text after this round. An app may send only this id back, so the reply is stored under it."""
    return OWN_MESSAGE + sha256(dumps(last.response).encode()).hexdigest()[:32]


def own_message(words: str, last: Round) -> Json:
    content = [{"type": "output_text", "text": words, "annotations": [], "logprobs": []}]
    head = {"type": "message", "id": own_message_id(last), "role": "assistant", "status": "completed"}
    return head | {"content": content}


def whole(rounds: Sequence[Round], output: list[Json], *, fell_back: bool) -> Json:
    """The last round's response, with this output and with what all the rounds used."""
    response = rounds[-1].response | {"output": output}
    for name in ("usage", "tool_usage"):
        if (total := summed(one.response.get(name) for one in rounds)) is not None:
            response[name] = total
    if "output_text" in response and (fell_back or len(rounds) > 1):
        response["output_text"] = "".join(map(text_of, output))
    if fell_back:
        response |= {"status": "completed", "incomplete_details": None, "error": None}
    return response


def text_of(item: Json) -> str:
    """The text of a message, whoever wrote it."""
    if text(item, "type") not in (None, "message"):
        return ""
    return text(item, "content") or "".join(text(part, "text") or "" for part in items(item.get("content")))


def as_input(response: Json, body: Json) -> list[tuple[int | None, Json]]:
    """Like `numbered`, but as the provider takes the items back in this request."""
    output = [
        (position, _without_id(item) if (text(item, "id") or "").startswith(OWN_ITEM) else item)
        for position, item in numbered(output_of(response))
    ]
    # Reasoning is refused unless what it led to follows it.
    while output and text(output[-1][1], "type") == "reasoning":
        output.pop()
    if body.get("store") is False and any(_is_bare_reasoning(item) for _, item in output):
        # Nothing is stored under its id, and the ids of the items that it led to would ask for it.
        output = [(position, _without_id(item)) for position, item in output if not _is_bare_reasoning(item)]
    return output


def _is_bare_reasoning(item: Json) -> bool:
    return text(item, "type") == "reasoning" and not (item.get("encrypted_content") or item.get("content"))


def _without_id(item: Json) -> Json:
    needs_id = text(item, "type") not in ("message", "function_call", "custom_tool_call")
    return {key: value for key, value in item.items() if key != "id" or needs_id}


def with_distinct_ids(response: Json) -> Json:
    calls = (
        item for item in items(response.get("output")) if text(item, "type") in ("function_call", "custom_tool_call")
    )
    give_distinct_ids(calls, "call_", key="call_id")
    return response


@dataclass(eq=False)
class _Output:
    """One output item, as far as it has come."""

    item: Json
    # Its place in the app's output, once the app has heard of it.
    index: int | None = None
    # Its place among the round's calls, once the round has ended.
    position: int | None = None
    held: list[Json] = field(default_factory=list)


class ResponsesStream(Stream):
    def __init__(self) -> None:
        self._sequence = count()
        # The response as the app first saw it.
        self._opening: Json = {}
        self._shown: list[_Output] = []
        # What the last round held back: its first call and all that followed, since reasoning must keep its place.
        self._withheld: list[_Output] = []
        self._is_first_round = True
        self._start_round()

    def _start_round(self) -> None:
        self._outputs: list[_Output] = []
        # By the provider's output index, and by item id.
        self._known: dict[int | str, _Output] = {}
        self._response: Json | None = None

    def take(self, event: StreamEvent) -> list[StreamEvent]:
        if self._response is not None or event.data.strip() in ("", "[DONE]"):
            return []
        value = event.json()
        kind = text(value, "type") or event.name or ""
        if kind == "error" or value.get("error"):
            raise StreamFailed(self._event(value, "error"))
        if kind == "response.failed":
            raise StreamFailed(self._lifecycle(value, kind))
        if not kind.startswith(_PIECES_OF_CALLS):
            refuse_stray_calls(value, _ITEM_PLACES if kind in (_ADDED, _DONE) else _RESPONSE_PLACES)
        # A new round has begun, so no call of the last one passed.
        return self._release({}) + self._take_value(event, value, kind)

    def _take_value(self, event: StreamEvent, value: Json, kind: str) -> list[StreamEvent]:
        if kind in _ENDS:
            self._response = _object(value, "response")
            if kind == "response.incomplete" or "status" not in self._response:
                self._response["status"] = kind.removeprefix("response.")
            return []
        if "response" in value:
            return [self._lifecycle(value, kind)] if self._is_first_round else []
        output = self._output_for(value, kind)
        is_out_of_place = output is None or (output.index is not None and not is_x_search(output.item))
        if kind.startswith(_PIECES_OF_CALLS) and is_out_of_place:
            raise Unreadable("Its stream has a piece of a call that it never began.")
        if output is None:
            return [self._event(value, kind)]
        if kind in (_ADDED, _DONE):
            _update(output, _object(value, "item"))
        if output.index is not None:
            shown = {**value, "output_index": output.index, "sequence_number": next(self._sequence)}
            return [event.passed_on(shown, _name(kind), is_unchanged=shown == value and not repeats_a_key(value))]
        # A function call's events are written anew, from its checked arguments.
        if text(output.item, "type") != "function_call":
            output.held.append({"type": kind} | value)
        return []

    def _output_for(self, value: Json, kind: str) -> _Output | None:
        """Some compatible servers send no output index, or never announce an item."""
        names = [value.get("output_index"), text(value, "item_id") or text(value.get("item"), "id")]
        keys = [name for name in names if isinstance(name, int | str)]
        if kind != _ADDED and keys and keys[0] in self._known:
            return self._known[keys[0]]
        if not keys and kind not in (_ADDED, _DONE):
            return None
        output = _Output(_object(value, "item") if kind in (_ADDED, _DONE) else {"type": "message"})
        if not awaits_answer(output.item) and all(earlier.index is not None for earlier in self._outputs):
            self._show(output)
        self._outputs.append(output)
        self._known |= dict.fromkeys(keys, output)
        return output

    def end_round(self) -> Json:
        if self._response is None:
            raise Unreadable("Its stream stopped before the response had ended.")
        # Some servers leave the output out of the last event.
        final = self._response.get("output") or [output.item for output in self._outputs]
        if not isinstance(final, list) or not all(isinstance(item, dict) for item in final):
            raise Unreadable("Its output is not a list of items.")
        response = with_distinct_ids(self._response | {"output": final})
        for position, item in numbered(response["output"]):
            output = self._streamed_as(item)
            _update(output, item)
            output.position = position
            if output.index is None:
                self._withheld.append(output)
        if any(awaits_answer(output.item) for output in self._outputs):
            raise Unreadable("Its stream has a call that its response does not.")
        self._is_first_round = False
        self._start_round()
        return response

    def _streamed_as(self, item: Json) -> _Output:
        """Matched by kind and order, since some servers give an item another id at the end."""
        for output in self._outputs:
            if output.item.get("type") == item.get("type"):
                self._outputs.remove(output)
                return output
        return _Output(item)

    def begin_own(self, response: Json) -> list[StreamEvent]:
        begun = {"response": response | {"status": "in_progress", "usage": None}}
        kinds = ("response.created", "response.in_progress")
        events = [self._lifecycle({"type": kind} | begun, kind) for kind in kinds]
        self._response = response
        self.end_round()
        return events

    def finish(self, rounds: Sequence[Round], fallback: str | None = None) -> list[StreamEvent]:
        if fallback is not None:
            self._withheld.append(_Output(own_message(fallback, rounds[-1])))
        events = self._release(rounds[-1].passed if fallback is None else {})
        response = whole(rounds, [output.item for output in self._shown], fell_back=fallback is not None)
        kind = "response.incomplete" if response.get("status") == "incomplete" else "response.completed"
        return [*events, self._lifecycle({"type": kind, "response": response}, kind)]

    def fail(self, error: Json) -> list[StreamEvent]:
        # The SDK raises on `error`. The other fields are those that the API documents for this event.
        detail = error["error"] if isinstance(error.get("error"), dict) else error
        message = text(detail, "message", "error") or "The provider failed."
        flat = {"code": text(detail, "code"), "message": message, "param": text(detail, "param")}
        return [self._event({"type": "error", **flat, "error": detail | flat}, "error")]

    def _release(self, passed: Mapping[int, Json]) -> list[StreamEvent]:
        events = []
        for output in self._withheld:
            if output.position is not None:
                if output.position not in passed:
                    continue
                output.item, output.held = with_arguments(output.item, passed[output.position]), []
            self._show(output)
            for value in output.held or _events_of(output.item):
                events.append(self._event(value | {"output_index": output.index}, value["type"]))
        self._withheld.clear()
        return events

    def _show(self, output: _Output) -> None:
        output.index = len(self._shown)
        self._shown.append(output)

    def _lifecycle(self, value: Json, kind: str) -> StreamEvent:
        """An event that holds the whole response. The provider's own copy of the output may have calls in it."""
        response = _object(value, "response")
        self._opening = self._opening or response
        identity = {name: self._opening[name] for name in ("id", "created_at") if name in self._opening}
        shown = [output.item for output in self._shown]
        return self._event(value | {"response": response | identity | {"output": shown}}, kind)

    def _event(self, value: Json, kind: str) -> StreamEvent:
        return StreamEvent.of(value | {"sequence_number": next(self._sequence)}, _name(kind))


def _name(kind: str) -> str | None:
    """An event's name must be one line."""
    return kind if kind and kind.isprintable() else None


def _object(value: Json, name: str) -> Json:
    if not isinstance(found := value.get(name), dict):
        raise Unreadable(f"An event of its stream lacks its {name}.")
    return found


def _update(output: _Output, item: Json) -> None:
    if output.index is not None and awaits_answer(item):
        raise Unreadable("An item of its stream turned into a call.")
    output.item = item


def _events_of(item: Json) -> list[Json]:
    """The events that bring a whole item, in one piece."""
    steps: list[tuple[str, Json]] = []
    empty: Json = {}
    if item.get("type") == "function_call":
        empty, arguments = {"arguments": "", "status": "in_progress"}, item.get("arguments")
        steps.append(("function_call_arguments.delta", {"delta": arguments}))
        steps.append(("function_call_arguments.done", {"name": item.get("name"), "arguments": arguments}))
    elif item.get("type") == "custom_tool_call":
        empty = {"input": ""} | ({"status": "in_progress"} if "status" in item else {})
        steps.append(("custom_tool_call_input.delta", {"delta": item.get("input")}))
        steps.append(("custom_tool_call_input.done", {"input": item.get("input")}))
    elif item.get("type") == "message" and isinstance(item.get("content"), list):
        empty = {"content": [], "status": "in_progress"}
        for index, part in enumerate(item["content"]):
            steps += [(kind, {"content_index": index, **fields}) for kind, fields in _steps_of(part)]
    filling = [{"type": f"response.{kind}", "item_id": item.get("id"), **fields} for kind, fields in steps]
    return [{"type": _ADDED, "item": item | empty}, *filling, {"type": _DONE, "item": item}]


def _steps_of(part: Json) -> list[tuple[str, Json]]:
    if (words := text(part, "text")) is None:
        return [("content_part.added", {"part": part}), ("content_part.done", {"part": part})]
    return [
        ("content_part.added", {"part": part | {"text": ""}}),
        ("output_text.delta", {"delta": words, "logprobs": []}),
        ("output_text.done", {"text": words, "logprobs": []}),
        ("content_part.done", {"part": part}),
    ]
