"""The response that the proxy gives an app that speaks Chat Completions, whole or streamed.

A stream looks like one completion, however many rounds it took.
"""

from collections.abc import Sequence
from typing import Any

from fcaudit.policy.jsontext import plain
from fcaudit.providers.envelope import (
    announces_calls,
    as_text,
    field,
    free_text,
    is_as_written,
    is_final,
    items,
    prevailing,
    text,
    without,
)
from fcaudit.providers.openai_chat.dialect import CALL_FIELDS, finish_reason_of, has_calls, kind_of_call, legacy_call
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

_CALL_PLACES = [f"choices.{holder}.{key}" for holder in ("delta", "message") for key in CALL_FIELDS]
_DONE = "[DONE]"
# These come whole, and some servers repeat them in every chunk. Other text comes in pieces.
_SENT_WHOLE = ("role", "id", "type", "format")
# These describe one delta, and are no part of the message: Groq's `channel`, and Together's `token_id`.
_OF_ONE_DELTA = ("channel", "token_id", "index")
_NOT_MERGED = ("tool_calls", "reasoning_details", *_OF_ONE_DELTA)


def message_of(response: Json) -> Json:
    message = field(next(iter(items(response.get("choices"))), None), "message")
    return message if isinstance(message, dict) else {}


def calls_in(message: Json) -> list[Any]:
    """In the dialect's order. The deprecated single call is given the shape of the others."""
    legacy = legacy_call(message)
    return items(message.get("tool_calls")) or ([{"function": legacy}] if legacy else [])


def without_calls(message: Json) -> Json:
    """A field that holds no call, such as `function_call: null`, stays."""
    holds_call = {"tool_calls": message.get("tool_calls"), "function_call": legacy_call(message)}
    return {key: value for key, value in message.items() if not holds_call.get(key)}


def _as_fields(message: Json, calls: list[Json]) -> Json:
    if not calls:
        return {}
    return {"tool_calls": calls} if message.get("tool_calls") else {"function_call": calls[0]["function"]}


def passed_calls(last: Round) -> Json:
    message = message_of(last.response)
    calls = calls_in(message)
    return _as_fields(message, [_with_arguments(calls[at], last.passed[at]) for at in sorted(last.passed)])


def _with_arguments(call: Json, arguments: Json) -> Json:
    if kind_of_call(call) == "custom":
        return call | {"custom": call["custom"] | {"input": free_text(arguments)}}
    if is_as_written(call["function"].get("arguments"), arguments):
        return call
    return call | {"function": call["function"] | {"arguments": as_text(arguments)}}


def finish_of(last: Round, fallback: str | None) -> Json:
    """The finish reason to report instead of `tool_calls`, if the app gets none of the calls. Otherwise nothing."""
    if fallback is not None:
        return {"finish_reason": "stop"}
    choice = last.response["choices"][0]
    if last.passed or not last.answers or not announces_calls(choice.get("finish_reason")):
        return {}
    # A router has reported a cut as `tool_calls`.
    native = finish_reason_of(choice)
    is_out_of_room = any(word in native.lower() for word in ("length", "token", "context"))
    return {"finish_reason": "length" if is_out_of_room else "content_filter" if is_final(native) else "stop"}


def as_history(one: Round, ids_of_passed: Sequence[str] = ()) -> Json:
    """The model's message, for the history. The passed calls have the ids that the app knows them by."""
    message, ids = message_of(one.response), dict(zip(sorted(one.passed), ids_of_passed, strict=False))
    calls = [
        _with_arguments(call, one.passed[at]) | ({"id": ids[at]} if ids.get(at) else {}) if at in one.passed else call
        for at, call in enumerate(calls_in(message))
    ]
    kept = {key: value for key, value in message.items() if value not in (None, []) and key not in CALL_FIELDS}
    return plain({"role": "assistant", "content": None if calls else ""} | kept | _as_fields(message, calls))


def usage_of(rounds: Sequence[Round]) -> Json:
    usage = summed(one.response.get("usage") for one in rounds)
    return {} if usage is None else {"usage": usage}


class ChatStream(Stream):
    def __init__(self, *, asks_usage: bool) -> None:
        self._asks_usage = asks_usage
        # The first chunk's id and time, which every chunk to the app repeats.
        self._identity: Json = {}
        self._has_role = False
        # Whether the last round ended with `[DONE]`.
        self._was_done = False
        self._begin_round()

    def _begin_round(self) -> None:
        self._top: Json = {}
        self._choice: Json = {}
        self._message: Json = {}
        self._calls: list[Json] = []
        self._reasoning: list[Any] = []
        self._by_index: dict[Any, Json] = {}
        self._is_done = False
        self._has_empty_reason = False
        self._has_calls_in_message = False

    def take(self, event: StreamEvent) -> list[StreamEvent]:
        if self._is_done or event.data.strip() == _DONE:
            self._is_done = True
            return []
        chunk = event.json()
        if chunk.get("error"):
            raise StreamFailed(StreamEvent.of({"error": chunk["error"]}, event.name))
        refuse_stray_calls(chunk, _CALL_PLACES)
        for key, value in chunk.items():
            if value is not None and key != "choices":
                self._top[key] = value
        if chunk.get("id") and not self._identity:
            self._identity = {key: chunk[key] for key in ("id", "created") if key in chunk}
        choices = items(chunk.get("choices"))
        choice = choices[0] if choices else {}
        if len(choices) > 1 or not isinstance(choice, dict) or choice.get("index"):
            raise Unreadable("It has several choices.")
        passing = [self._take_choice(choice)] if choices else []
        # With no choice, a chunk has the usage, which goes last, or news such as a content filter's.
        if None in passing or (not choices and chunk.get("usage")):
            return []
        shown = {**chunk, "choices": passing, **self._identity}
        if "usage" in chunk:
            shown["usage"] = None
        is_unchanged = shown == chunk and not repeats_a_key(chunk, choice, choice.get("delta"))
        return [event.passed_on(shown, event.name, is_unchanged=is_unchanged)]

    def _take_choice(self, choice: Json) -> Json | None:
        """Add a chunk's choice to the round. Returns the part that the app may have now, if any."""
        delta = choice.get("delta") or {}
        if not isinstance(delta, dict):
            raise Unreadable("A delta is not an object.")
        fragments = delta.get("tool_calls") or []
        if not isinstance(fragments, list):
            raise Unreadable("The calls of a delta are not a list.")
        for fragment in fragments:
            self._take_call(fragment)
        for piece in items(delta.get("reasoning_details")):
            _add_reasoning(self._reasoning, piece)
        _merge(self._message, without(delta, _NOT_MERGED))
        rest = without(choice, ("delta", "message"))
        if reason := finish_reason_of(choice):
            reason = prevailing(self._choice.get("finish_reason"), reason)
            self._choice = rest | {"finish_reason": reason, "logprobs": None}
        self._has_empty_reason = reason == ""
        self._has_calls_in_message |= "message" in choice and has_calls(choice)
        shown = without(delta, (*CALL_FIELDS, "role") if self._has_role else CALL_FIELDS)
        has_call = fragments or legacy_call(delta)
        if (has_call or choice.get("finish_reason") or "role" in delta) and not any(shown.values()):
            return None
        self._has_role |= bool(shown.get("role"))
        return rest | {"delta": shown, "finish_reason": None} | ({"logprobs": None} if has_call else {})

    def _take_call(self, fragment: Any) -> None:
        index = field(fragment, "index")
        if not isinstance(fragment, dict) or not isinstance(index, int | None):
            raise Unreadable("A piece of a call is malformed.")
        call, given = self._by_index.get(index), fragment.get("id")
        # Some servers give every call the same index, or none.
        has_new_id = (
            call and given and call.get("id") and given != call["id"] and text(fragment.get("function"), "name")
        )
        if call is None or has_new_id or (index is None and not given and text(fragment.get("function"), "name")):
            call = self._by_index[index] = {}
            self._calls.append(call)
        _merge(call, {key: value for key, value in fragment.items() if key != "index"})

    def end_round(self) -> Json:
        # Some servers put an empty reason in every chunk, so it is an end only if the stream then says so.
        if not self._choice and self._has_empty_reason and self._is_done:
            self._choice = {"index": 0, "finish_reason": ""}
        streamed_calls = self._calls or legacy_call(self._message)
        # Text needs no finish reason. The app has had it, and sees the stream end as it would without the gate.
        if not self._choice and not streamed_calls and (self._message or self._reasoning):
            self._choice = {"index": 0, "finish_reason": None}
        if not self._choice:
            raise Unreadable("Its stream was cut off.")
        if self._has_calls_in_message and not streamed_calls:
            raise Unreadable("Its stream has calls in a `message`, and none in a `delta`.")
        calls = {"tool_calls": [{"type": kind_of_call(call)} | call for call in self._calls]} if self._calls else {}
        message = {"role": "assistant", "content": None} | self._message | calls
        message |= {"reasoning_details": self._reasoning} if self._reasoning else {}
        response = self._top | {"object": "chat.completion", "choices": [self._choice | {"message": message}]}
        self._was_done = self._is_done
        self._begin_round()
        return response

    def finish(self, rounds: Sequence[Round], fallback: str | None = None) -> list[StreamEvent]:
        response, passed = rounds[-1].response, passed_calls(rounds[-1])
        top = {key: value for key, value in response.items() if key != "usage"}
        top |= {"object": "chat.completion.chunk"} | self._identity
        end = {key: value for key, value in response["choices"][0].items() if key != "message"}
        end |= finish_of(rounds[-1], fallback)
        deltas: list[Json] = [] if self._has_role else [{"role": "assistant"}]
        if fallback is not None:
            deltas.append({"content": fallback})
        elif "function_call" in passed:
            deltas.append(passed)
        else:
            deltas += [{"tool_calls": [{"index": at} | call]} for at, call in enumerate(passed.get("tool_calls", ()))]
        chunks = [top | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        closing, usage = top | {"choices": [end | {"index": 0, "delta": {}}]}, usage_of(rounds)
        # An app that did not ask for the usage expects a choice in every chunk.
        chunks += [closing, top | {"choices": []} | usage] if usage and self._asks_usage else [closing | usage]
        is_over = self._was_done or end["finish_reason"] is not None
        return [*map(StreamEvent.of, chunks), *([StreamEvent(_DONE)] if is_over else [])]

    def fail(self, error: Json) -> list[StreamEvent]:
        return [StreamEvent.of({"error": error.get("error") or error})]


def _merge(whole: Json, piece: Json) -> None:
    for key, value in piece.items():
        known = whole.get(key)
        if isinstance(known, dict) and isinstance(value, dict):
            _merge(known, value)
        elif isinstance(known, list) and isinstance(value, list):
            known += value
        elif key == "content" and known and {type(known), type(value)} == {list, str}:
            # Mistral streams its thinking as a list of parts, and its answer as text.
            whole[key] = known if isinstance(known, list) else [{"type": "text", "text": known}]
            _add_parts(whole[key], [{"type": "text", "text": value}] if isinstance(value, str) else value)
        elif known and isinstance(known, str) and isinstance(value, str):
            is_repeated = key in _SENT_WHOLE or (key == "name" and value == known)
            if not is_repeated:
                # With no other reference to it, Python extends the text in place, and does not copy it for each piece.
                whole[key] = None
                known += value
                whole[key] = known
        elif value is not None:
            whole[key] = value.copy() if type(value) in (dict, list) else value


def _add_parts(parts: list[Any], more: list[Any]) -> None:
    for part in more:
        if text(part, "text") is not None and text(parts[-1], "text") is not None:
            parts[-1] = parts[-1] | {"text": parts[-1]["text"] + part["text"]}
        elif text(part, "text") != "":
            parts.append(part)


def _add_reasoning(details: list[Any], piece: Any) -> None:
    """OpenRouter streams one block of reasoning as many entries, and takes it back only whole, with its signature."""
    last = details[-1] if details else None
    is_text = text(piece, "type") in ("reasoning.text", "reasoning.summary")
    is_same_block = all(field(last, key) == field(piece, key) for key in ("type", "index"))
    has_other_id = field(last, "id") and field(piece, "id") not in (None, field(last, "id"))
    if is_text and is_same_block and not has_other_id and not field(last, "signature"):
        _merge(details[-1], piece)
    else:
        details.append(piece.copy() if type(piece) is dict else piece)
