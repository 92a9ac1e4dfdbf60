"""Calls, results, tool declarations and message history in OpenAI Chat Completions.

Many other servers copy this API, each with its own quirks.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fcaudit.policy.jsontext import JsonError, loads
from fcaudit.providers.base import Dialect, Fit
from fcaudit.providers.declarations import Declared, NotAFunction, named, schema_only_in
from fcaudit.providers.envelope import (
    an_object,
    announces_calls,
    arguments_at,
    as_text,
    ended,
    field,
    finished,
    has,
    id_text,
    is_known_cut,
    is_normal,
    items,
    model_message,
    name_text,
    objects,
    only_one,
    prevailing,
    proposed,
    stream_fragment,
    text,
)
from fcaudit.providers.messages import (
    CallPart,
    Format,
    Message,
    Place,
    Result,
    ResultPart,
    id_at,
    objects_in,
    past_call,
    texts_in,
)
from fcaudit.providers.schemas import for_openai, without_patterns_that_openai_refuses
from fcaudit.providers.values import AddressedReply, Json, Proposal, ProposedCall

CALL_FIELDS = ("tool_calls", "function_call")


class OpenAIChatDialect(Dialect):
    name = "openai-chat"
    expects = "a completion with `choices`, or an assistant message"
    most_tools = 128
    tool_names = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def fit(self, proposal: Any) -> Fit:
        if has(proposal, "choices") or (has(proposal, "finish_reason") and has(proposal, "message", "delta")):
            return Fit.CERTAIN
        calls = items(field(proposal, "tool_calls"))
        if any(
            text(call, "type") and not isinstance(field(field(call, "function"), "arguments"), dict) for call in calls
        ):
            return Fit.CERTAIN
        if has(proposal, "role", "content") and field(proposal, "function_call") is not None:
            return Fit.CERTAIN
        if has(proposal, "tool_calls", "refusal"):
            return Fit.LIKELY
        return Fit.POSSIBLE if has(proposal, "role") else Fit.NO

    def parse(self, proposal: Json) -> Proposal:
        if proposal.get("object") == "chat.completion.chunk":
            raise stream_fragment("a chat.completion.chunk")
        if has(proposal, "choices"):
            choice = only_one(with_halves_joined(proposal)["choices"], "choices") or {}
        elif has(proposal, "message", "delta"):
            choice = proposal
        else:
            return Proposal(tuple(_calls(proposal)))
        if field(choice, "delta") is not None and field(choice, "message") is None:
            raise stream_fragment("it has a `delta`")
        calls, reason = _calls(choice.get("message")), finish_reason_of(choice)
        if reason == "":
            # Some servers always leave it empty. It vouches for nothing, so the arguments must show that they ended.
            return ended(calls, reason, proposal.get("model"), is_whole=all(map(_has_whole_arguments, calls)))
        return finished(calls, reason, proposal.get("model"))

    def call_places(self, proposal: Any) -> Collection[str]:
        path = "choices.message." if has(proposal, "choices") else "message." if has(proposal, "message") else ""
        return [path + key for key in CALL_FIELDS]

    def answer(self, results: Sequence[AddressedReply]) -> list[Json]:
        return [_recipient(address) | {"content": as_text(model_reply)} for address, model_reply in results]

    def declaration_fit(self, entry: Json) -> Fit:
        if field(entry, "function", "custom") is not None:
            return Fit.LIKELY if schema_only_in(entry.get("function"), "parameters") else Fit.NO
        is_legacy = has(entry, "name") and entry.keys() <= {"name", "description", "parameters", "strict"}
        return Fit.POSSIBLE if is_legacy else Fit.NO

    def declared(self, entry: Json) -> Iterator[Declared | NotAFunction]:
        if field(entry, "function") is None and has(entry, "custom"):
            yield NotAFunction(text(entry["custom"], "name") or "custom")
        else:
            function = an_object(entry.get("function", entry), "function")
            yield Declared(function, function.get("parameters"))

    def adapt(self, schema: Json) -> tuple[Json, list[str]]:
        return for_openai(schema)

    def vet(self, schema: Json) -> tuple[Json, list[str]]:
        return without_patterns_that_openai_refuses(schema)

    def declare(self, tool: Json, schema: Json) -> Json:
        return {"type": "function", "function": named(tool) | {"parameters": schema}}


def _calls(value: Any) -> list[ProposedCall]:
    message = model_message(value, "message")
    calls = [_call(call) for call in objects(message.get("tool_calls"), "tool_calls")]
    # Some servers repeat the first call in the deprecated field, and it must not run twice.
    if not calls and (legacy := an_object(legacy_call(message), "function_call")):
        return [proposed(legacy.get("name"), arguments_at(legacy, "arguments"), None, kind="function_call")]
    return calls


def kind_of_call(call: Json) -> str:
    return text(call, "type") or ("custom" if field(call, "custom") else "function")


def _call(call: Json) -> ProposedCall:
    kind = kind_of_call(call)
    if kind == "function":
        function = an_object(call.get("function"), "function")
        return proposed(function.get("name"), arguments_at(function, "arguments"), call.get("id"))
    body = field(call, kind, "function")
    arguments = {"input": field(body, "input", "arguments")}
    read = proposed(field(body, "name"), arguments, call.get("id"), is_function=False)
    # Nothing is known of any other kind, such as where the app would look for its input.
    return read if kind == "custom" and text(call.get("custom"), "input") is not None else replace(read, is_named=False)


def _has_whole_arguments(call: ProposedCall) -> bool:
    if not call.is_function:
        # Free text has no end to show.
        return False
    try:
        return isinstance(loads(call.arguments) if isinstance(call.arguments, str) else call.arguments, dict)
    except JsonError:
        return False


def _recipient(address: Json) -> Json:
    if address.get("kind") == "function_call":
        return {"role": "function", "name": name_text(address)}
    return {"role": "tool", "tool_call_id": id_text(address)}


class ChatFormat(Format):
    has_text_arguments = True

    def read(self, message: Any) -> Message:
        role = field(message, "role")
        if role in ("tool", "function") or (role != "assistant" and field(message, "tool_call_id")):
            id_place = None if role == "function" else Place(message, "tool_call_id")
            part = ResultPart(result=Result(message, "content"), id_place=id_place, name_place=Place(message, "name"))
            return Message(results=[part])
        if role == "assistant":
            texts = texts_in(message.get("content")) or texts_in(message.get("refusal"))
            return Message(
                author="model", texts=texts, calls=list(_call_parts(message)), signatures=_signatures(message)
            )
        return Message(author="user", texts=texts_in(message.get("content"))) if role == "user" else Message()

    def messages_of(self, response: Json) -> list[Any]:
        message = {**with_halves_joined(response)["choices"][0]["message"]}
        # Some servers leave the role out, and some write an empty list of calls that they then refuse.
        if message.get("tool_calls") == []:
            del message["tool_calls"]
        return [message | {"role": "assistant"}]

    def tidy(self, message: Json) -> bool:
        if message.get("role") != "assistant" and not message.get("tool_calls"):
            return True
        message["role"] = "assistant"
        if message.get("tool_calls") and message.get("function_call"):
            # It repeats the first call, and has no result of its own.
            del message["function_call"]
        for call in objects_in(message.get("tool_calls")):
            call["type"] = call.get("type") or ("custom" if call.get("custom") else "function")
            if call["type"] == "function" and not isinstance(call.get("function"), dict):
                call["function"] = {}
        if field(message, "content", "tool_calls", "function_call", "refusal", "audio") is None:
            message["content"] = ""
        return True


def _call_parts(message: Json) -> Iterator[CallPart]:
    entries = objects_in(message.get("tool_calls"))
    for entry, references in zip(entries, _references(message, entries), strict=True):
        if call := past_call(DIALECT, {"tool_calls": [entry]}, Place(entry, "id")):
            function = entry.get("function") if entry.get("type") in (None, "function") else None
            named = entry.get("custom") if function is None else function
            yield CallPart(
                call=call,
                id_place=Place(entry, "id"),
                name_place=Place(named, "name") if isinstance(named, dict) else None,
                arguments_place=Place(function, "arguments") if isinstance(function, dict) else None,
                references=references,
                is_signed=bool(_googles_signature(entry)),
            )
    legacy = message.get("function_call")
    if not entries and isinstance(legacy, dict) and (call := past_call(DIALECT, {"function_call": legacy}, None)):
        yield CallPart(call=call, name_place=Place(legacy, "name"), arguments_place=Place(legacy, "arguments"))


def _references(message: Json, entries: list[Json]) -> Iterator[list[Place]]:
    """For each call, the pieces of reasoning that OpenRouter ties to it by its id."""
    details = defaultdict(list)
    for detail in objects_in(message.get("reasoning_details")):
        if call_id := id_at(Place(detail, "id")):
            details[call_id].append(Place(detail, "id"))
    if not details:
        yield from ([] for _ in entries)
        return
    ids = [id_at(Place(entry, "id")) for entry in entries]
    counts = Counter(ids)
    # Calls that share an id have a piece each, if there are that many. Otherwise all go with the first.
    shared_out = {key: iter(places) for key, places in details.items() if len(places) == counts[key]}
    for call_id in ids:
        yield [next(shared_out[call_id])] if call_id in shared_out else details.pop(call_id, [])


def _signatures(message: Json) -> list[Any]:
    # The first are OpenRouter's, and the second LiteLLM's.
    reasoning = [*items(message.get("reasoning_details")), *items(message.get("thinking_blocks"))]
    signed = [message, *items(message.get("tool_calls"))]
    return [*(field(one, "signature", "data") for one in reasoning), *map(_googles_signature, signed)]


def _googles_signature(holder: Any) -> Any:
    return field(field(field(holder, "extra_content"), "google"), "thought_signature")


def finish_reason_of(choice: Any) -> Any:
    """OpenRouter and LiteLLM can report a cut as a normal end, and keep the model's own reason beside it."""
    native = field(choice, "native_finish_reason") or field(
        field(choice, "provider_specific_fields"), "native_finish_reason"
    )
    reason = field(choice, "finish_reason")
    return prevailing(reason, native) if native and is_known_cut(native) else reason


def legacy_call(message: Any) -> Any:
    """The deprecated `function_call`. Some servers put one with an empty name and no arguments on every text answer."""
    call = field(message, "function_call")
    return None if isinstance(call, dict) and not any(call.values()) else call


def has_calls(choice: Any) -> bool:
    message = field(choice, "message")
    return bool(field(message, "tool_calls") or legacy_call(message))


def with_halves_joined(completion: Json) -> Json:
    """Some gateways, such as GitHub Copilot's, put an answer's text in one choice and its calls in another."""
    choices = items(completion.get("choices"))
    if len(choices) != 2 or not all(isinstance(field(choice, "message"), dict) for choice in choices):
        return completion
    words, calls = sorted(choices, key=has_calls)
    if has_calls(words) or not has_calls(calls) or calls["message"].get("content") or _is_alternative(words, calls):
        return completion
    message = words["message"] | {key: value for key, value in calls["message"].items() if value}
    # The calls need an end of their own, and a cut in either half is a cut.
    words_end = finish_reason_of(words)
    reason = words_end if words_end and not is_normal(words_end) else finish_reason_of(calls)
    return completion | {"choices": [calls | {"index": 0, "message": message, "finish_reason": reason}]}


def _is_alternative(words: Json, calls: Json) -> bool:
    """Whether the two choices are separate answers, as `n: 2` gives, and not two halves of one."""
    reason = words.get("finish_reason")
    return words.get("index") != calls.get("index") and bool(reason) and not announces_calls(reason)


DIALECT = OpenAIChatDialect()
FORMAT = ChatFormat()
