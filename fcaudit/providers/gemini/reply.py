"""The response that the proxy gives an app that speaks Gemini generateContent, whole or streamed.

Each chunk of a stream is a response of its own, which holds only the new parts.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from fcaudit.policy.jsontext import dumps
from fcaudit.providers.envelope import field, is_as_written, items, prevailing, text, without
from fcaudit.providers.gemini.dialect import CALL, DIALECT, is_call, parts_of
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

_SIGNATURE = "thoughtSignature"
_CALL_PLACES = DIALECT.call_places({"candidates": []})


def candidate_of(response: Json) -> Json:
    for each in items(response.get("candidates")):
        if isinstance(each, dict):
            return each
    return {}


def response_parts(response: Json) -> list[Json]:
    return parts_of(candidate_of(response).get("content"))


def with_parts(response: Json, parts: list[Json], **fields: Any) -> Json:
    """The response with these parts and `fields` in its one candidate. A field that is None is taken out."""
    candidate = candidate_of(response) | {"content": {"role": "model", "parts": parts}} | fields
    return response | {"candidates": [{key: value for key, value in candidate.items() if value is not None}]}


def shown(parts: list[Json], last: Round) -> list[Json]:
    """The parts without the calls that did not pass. `parts` must hold all the round's calls."""
    calls = [part for part in parts if is_call(part)]
    positions, kept = iter(range(len(calls))), []
    for part in parts:
        if not is_call(part):
            kept.append(part)
        elif (position := next(positions)) in last.passed:
            others = {key: value for key, value in part.items() if key not in CALL}
            # Only a reply's first call is signed, and frameworks expect that of the calls that they get.
            if position == min(last.passed) and _SIGNATURE in calls[0]:
                others.setdefault(_SIGNATURE, calls[0][_SIGNATURE])
            call, arguments = field(part, *CALL), last.passed[position]
            is_kept = not isinstance(call.get("args"), str) and is_as_written(call.get("args"), arguments)
            kept.append({"functionCall": call if is_kept else call | {"args": arguments}} | others)
    return kept


def closing(response: Json, parts: list[Json], rounds: Sequence[Round], fallback: str | None) -> Json:
    """The app's response, or the last chunk of its stream, given the parts that it has not had yet."""
    if fallback is not None:
        response = with_parts(response, [{"text": fallback}], finishReason="STOP", finishMessage=None)
    elif parts:
        # The SDK's chat forgets an exchange in which any content has no parts.
        response = with_parts(response, shown(parts, rounds[-1]) or [{"text": ""}])
    usage = _usage([each.response.get("usageMetadata") for each in rounds])
    return response if usage is None else response | {"usageMetadata": usage}


def _usage(usages: list[Any]) -> Any:
    total = summed(usages)
    for key, value in total.items() if isinstance(total, dict) else ():
        if isinstance(value, list):
            counts = [count for usage in usages for count in items(field(usage, key))]
            modalities = dict.fromkeys(text(count, "modality") for count in counts)
            total[key] = [summed(count for count in counts if text(count, "modality") == each) for each in modalities]
    return total


@dataclass(slots=True)
class _PartialResponse:
    """One round, as far as it has come."""

    # The latest value of each field, of the response and of its candidate, in the chunks that were kept back.
    fields: Json = dataclasses.field(default_factory=dict)
    candidate: Json = dataclasses.field(default_factory=dict)
    sent: list[Json] = dataclasses.field(default_factory=list)
    kept: list[Json] = dataclasses.field(default_factory=list)

    def last_chunk(self) -> Json:
        return self.fields | ({"candidates": [self.candidate]} if self.candidate else {})


class GeminiStream(Stream):
    """From a round's first call on, all its parts are kept back, so that they stay in their order."""

    def __init__(self) -> None:
        self._response, self._ended = _PartialResponse(), _PartialResponse()
        # The first round's, which the app sees in every chunk.
        self._id: Json = {}

    def keep_alive(self) -> list[StreamEvent]:
        # Empty lines. The Python SDK would parse a comment as JSON, and an empty chunk would show as a response.
        return [StreamEvent("\n", form="bare")]

    def pass_comment(self, comment: StreamEvent) -> list[StreamEvent]:
        return self.keep_alive()

    def take(self, event: StreamEvent) -> list[StreamEvent]:
        chunk, response = event.json(), self._response
        if chunk.get("error") is not None:
            raise StreamFailed(*self.fail(chunk))
        refuse_stray_calls(chunk, _CALL_PLACES)
        candidate = candidate_of(chunk)
        if len(items(chunk.get("candidates"))) > 1 or candidate.get("index"):
            raise Unreadable("Its stream has several candidates.")
        if not self._id and "responseId" in chunk:
            self._id = {"responseId": chunk["responseId"]}
        response.fields |= without(chunk, ["candidates"]) | self._id
        parts, ready = parts_of(candidate.get("content")), []
        if parts and response.candidate.get("finishReason"):
            raise Unreadable("Its stream goes on after its finish reason.")
        # The last chunk waits, since it says that the response is over.
        while parts and not (response.kept or is_call(parts[0]) or candidate.get("finishReason")):
            ready.append(parts.pop(0))
        response.sent += ready
        response.kept += parts
        if reason := prevailing(response.candidate.get("finishReason"), candidate.get("finishReason")):
            candidate = candidate | {"finishReason": reason}
        if parts or not ready:
            response.candidate |= {key: value for key, value in candidate.items() if key != "content"}
        if self._ended.kept:
            ready[:0], self._ended.kept = [part for part in self._ended.kept if not is_call(part)], []
        if not ready:
            return []
        for_app = with_parts(chunk | self._id, ready, finishReason=None, finishMessage=None)
        is_unchanged = for_app == chunk and not repeats_a_key(chunk, candidate, candidate["content"])
        return [event.passed_on(for_app, None, is_unchanged=is_unchanged)]

    def end_round(self) -> Json:
        ended = self._ended = self._response
        self._response = _PartialResponse()
        if ended.candidate.get("finishReason"):
            return with_parts(ended.last_chunk(), _joined(ended.sent + ended.kept))
        if text(ended.fields.get("promptFeedback"), "blockReason") and not ended.candidate and not ended.kept:
            return ended.fields
        if ended.sent and not ended.kept:
            # The app has had the text, and there is no call. The dialect reads no response without a reason.
            return with_parts(ended.last_chunk(), _joined(ended.sent), finishReason="FINISH_REASON_UNSPECIFIED")
        raise Unreadable("Its stream ended without a finish reason.")

    def begin_own(self, response: Json) -> list[StreamEvent]:
        events = self.take(StreamEvent.of(response))
        self.end_round()
        return events

    def finish(self, rounds: Sequence[Round], fallback: str | None = None) -> list[StreamEvent]:
        if fallback is None and self._ended.sent and not self._ended.candidate.get("finishReason"):
            return []
        # One chunk holds all the calls, so that the app gets all or none.
        return [StreamEvent.of(closing(self._ended.last_chunk(), self._ended.kept, rounds, fallback))]

    def fail(self, error: Json) -> list[StreamEvent]:
        # Bare JSON, as Gemini sends it. Some versions of the JavaScript SDK take a `data:` line for an answer.
        return [StreamEvent(dumps({"error": error.get("error") or error}), form="bare")]


def _joined(parts: list[Json]) -> list[Json]:
    """With each run of text as one part. A signature belongs to its own part, which is joined to no other."""

    def kind(part: Json) -> bool | None:
        is_plain_text = isinstance(part.get("text"), str) and part.keys() <= {"text", "thought"}
        return bool(part.get("thought")) if is_plain_text else None

    joined: list[Json] = []
    for is_thought, group in groupby(parts, kind):
        run = list(group)
        joined += run if is_thought is None else [run[0] | {"text": "".join(part["text"] for part in run)}]
    return joined
