"""The response that the proxy gives an app that speaks Anthropic Messages, whole or streamed.

A stream looks like one message, however many rounds it took: block indexes go on counting from round to round.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fcaudit.policy.jsontext import dumps
from fcaudit.providers.anthropic.dialect import blocks_of, is_call
from fcaudit.providers.envelope import is_as_written, items, json_or_text, prevailing, text
from fcaudit.providers.protocol import (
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

_CALL_PLACES = ("content_block.type=tool_use", "message.content.type=tool_use")
# Each kind of delta that brings a piece of text: the delta's field, and the block's.
_PIECES = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}


def shown(last: Round) -> dict[int, Json]:
    """The blocks that the app gets, by their index: all but the calls that did not pass."""
    blocks = dict(enumerate(blocks_of(last.response)))
    calls = [index for index, block in blocks.items() if is_call(block)]
    # The dialect skips the calls of a model that another took over from. They come first.
    skipped = len(calls) - len(last.passed) - len(last.answers)
    for position, index in enumerate(calls, -skipped):
        if position in last.passed:
            blocks[index] = _checked(blocks[index], last.passed[position])
        else:
            del blocks[index]
    return blocks


def _checked(call: Json, arguments: Json) -> Json:
    if call.get("toolset_name") is not None:
        call, arguments = call | {"name": arguments.get("action")}, arguments.get("input") or {}
    is_kept = isinstance(call.get("input"), dict) and is_as_written(call["input"], arguments)
    return call if is_kept else call | {"input": arguments}


def stop_of(last: Round, fallback: str | None) -> Json:
    """The stop reason to report instead of `tool_use`, if the app gets none of the calls. Otherwise nothing."""
    if fallback is None and (last.passed or last.response.get("stop_reason") != "tool_use"):
        return {}
    return {"stop_reason": "end_turn", "stop_sequence": None, "stop_details": None}


@dataclass(slots=True)
class _Block:
    start: Json
    # Its index in the app's message, or None while it is kept back.
    place: int | None
    pieces: defaultdict[str, list[str]] = dataclasses.field(default_factory=lambda: defaultdict(list))

    def add(self, delta: Json) -> None:
        kind = text(delta, "type")
        if kind in _PIECES:
            source, target = _PIECES[kind]
            if (piece := text(delta, source)) is None:
                raise Unreadable("A delta of its stream holds no text.")
            self.pieces[target].append(piece)
        elif kind == "citations_delta":
            self.start["citations"] = [*items(self.start.get("citations")), delta.get("citation")]
        elif kind == "compaction_delta":
            self.start |= {key: value for key, value in delta.items() if key != "type"}
        elif is_call(self.start):
            raise Unreadable("A call in its stream has a delta of an unknown kind.")

    def whole(self) -> Json:
        block = dict(self.start)
        for key, pieces in self.pieces.items():
            joined = "".join(pieces)
            if key != "input":
                block[key] = (text(block, key) or "") + joined
            elif joined:
                block[key] = json_or_text(joined)
        return block


@dataclass(slots=True)
class _PartialMessage:
    """One round, as far as it has come."""

    fields: Json
    blocks: list[_Block] = dataclasses.field(default_factory=list)
    open_blocks: dict[int, _Block] = dataclasses.field(default_factory=dict)
    last_delta: Json = dataclasses.field(default_factory=dict)
    stop: Json = dataclasses.field(default_factory=dict)

    @property
    def has_call(self) -> bool:
        return bool(self.blocks) and self.blocks[-1].place is None


class AnthropicStream(Stream):
    """From a round's first call on, all its blocks are kept back: signed thinking must stay in its order."""

    def __init__(self) -> None:
        self._message: _PartialMessage | None = None
        self._ended = _PartialMessage({})
        self._places = 0

    def keep_alive(self) -> list[StreamEvent]:
        return [_event({"type": "ping"})]

    def take(self, event: StreamEvent) -> list[StreamEvent]:
        data = event.json()
        kind = text(data, "type") or event.name or ""
        is_unchanged = data.get("type") == kind and not repeats_a_key(data)
        data["type"] = kind
        if kind == "error":
            raise StreamFailed(StreamEvent(event.data, kind))
        refuse_stray_calls(data, _CALL_PLACES if kind in ("message_start", "content_block_start") else ())
        if kind == "message_start":
            return self._start(data)
        if not kind.startswith(("message_", "content_block_")):
            return [_event(data)]
        if (message := self._message) is None or message.stop:
            raise Unreadable("Its stream has an event outside its message.")
        if kind == "message_delta":
            usage = {key: value for key, value in _object(data, "usage").items() if value is not None}
            delta = _object(data, "delta")
            reason = prevailing(message.fields.get("stop_reason"), delta.get("stop_reason"))
            message.fields |= delta | {"stop_reason": reason, "usage": _object(message.fields, "usage") | usage}
            message.last_delta = data
            return []
        if kind == "message_stop":
            message.stop = data
            return []
        if (place := self._take_block_event(message, data)) is None:
            return []
        return [event.passed_on(data | {"index": place}, kind, is_unchanged=is_unchanged and data["index"] == place)]

    def end_round(self) -> Json:
        message, self._message = self._message, None
        # Some compatible servers close the stream after the stop reason, without `message_stop`.
        if message is None or not (message.stop or (message.fields.get("stop_reason") and message.last_delta)):
            raise Unreadable("Its stream ended before `message_stop`.")
        message.stop = message.stop or {"type": "message_stop"}
        self._ended = message
        return message.fields | {"content": [block.whole() for block in message.blocks]}

    def begin_own(self, response: Json) -> list[StreamEvent]:
        events = self._start({"type": "message_start", "message": response | {"stop_reason": None}})
        self.take(_event({"type": "message_stop"}))
        self.end_round()
        return events

    def finish(self, rounds: Sequence[Round], fallback: str | None = None) -> list[StreamEvent]:
        ended, last = self._ended, rounds[-1]
        if fallback is None:
            blocks = [block for index, block in shown(last).items() if ended.blocks[index].place is None]
        else:
            blocks = [{"type": "text", "text": fallback}]
        stop = {key: last.response.get(key) for key in ("stop_reason", "stop_sequence")}
        delta = _object(ended.last_delta, "delta") | stop | stop_of(last, fallback)
        # These counts replace those of `message_start`.
        usage = summed(each.response.get("usage") for each in rounds)
        closing = ended.last_delta | {"type": "message_delta", "delta": delta, "usage": usage}
        return [*self._send(blocks), _event(closing), _event(ended.stop)]

    def fail(self, error: Json) -> list[StreamEvent]:
        return [StreamEvent.of(error, "error")]

    def _start(self, data: Json) -> list[StreamEvent]:
        if self._message is not None:
            raise Unreadable("Its stream starts a second message.")
        fields = _object(data, "message")
        message = self._message = _PartialMessage(dict(fields))
        if not self._ended.stop:
            events = [_event(data | {"message": fields | {"content": []}})]
        else:
            kept = [block.whole() for block in self._ended.blocks if block.place is None]
            events = self._send([block for block in kept if not is_call(block)])
        # Blocks can come whole with the start, as when the provider's code calls a tool.
        for block in blocks_of(fields):
            is_kept = message.has_call or is_call(block)
            message.blocks.append(_Block(block, None if is_kept else self._places))
            events += [] if is_kept else self._send([block])
        return events

    def _take_block_event(self, message: _PartialMessage, data: Json) -> int | None:
        """Returns the block's index in the app's message, or None if it is kept back."""
        index = data.get("index")
        is_start = data["type"] == "content_block_start"
        if not isinstance(index, int) or is_start == (index in message.open_blocks):
            raise Unreadable("The blocks of its stream are out of order.")
        if is_start:
            start = _object(data, "content_block")
            is_kept = message.has_call or is_call(start)
            message.open_blocks[index] = _Block(dict(start), None if is_kept else self._next_place())
            message.blocks.append(message.open_blocks[index])
        block = message.open_blocks[index]
        if data["type"] == "content_block_delta":
            block.add(_object(data, "delta"))
        elif data["type"] == "content_block_stop":
            del message.open_blocks[index]
            if data.get("incomplete"):
                # The provider takes the block back, and the next one has its index.
                message.blocks = [other for other in message.blocks if other is not block]
                self._places -= block.place is not None
        return block.place

    def _next_place(self) -> int:
        self._places += 1
        return self._places - 1

    def _send(self, blocks: list[Json]) -> list[StreamEvent]:
        """Whole blocks as events. Their text goes in deltas, since many readers look nowhere else."""
        events = []
        for block in blocks:
            at, start, deltas = {"index": self._next_place()}, dict(block), []
            for kind, (source, target) in _PIECES.items():
                if target in block:
                    start[target], piece = ({}, dumps(block[target])) if target == "input" else ("", block[target])
                    deltas.append({"type": "content_block_delta", **at, "delta": {"type": kind, source: piece}})
            opening = {"type": "content_block_start", **at, "content_block": start}
            events += [opening, *deltas, {"type": "content_block_stop", **at}]
        return [_event(data) for data in events]


def _event(data: Json) -> StreamEvent:
    return StreamEvent.of(data, data["type"])


def _object(holder: Json, key: str) -> Json:
    value = holder.get(key) or {}
    if not isinstance(value, dict):
        raise Unreadable(f"`{key}` in its stream is not an object.")
    return value
