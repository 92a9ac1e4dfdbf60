"""A proxied request to OpenAI Chat Completions: the tools that it offers, and how its history is rewritten."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from fcaudit.errors import RequestError
from fcaudit.providers.declarations import open_schema
from fcaudit.providers.envelope import field, give_distinct_ids, items, text
from fcaudit.providers.messages import Replied, history_of
from fcaudit.providers.openai_chat.dialect import FORMAT, with_halves_joined
from fcaudit.providers.openai_chat.reply import (
    ChatStream,
    as_history,
    calls_in,
    finish_of,
    message_of,
    passed_calls,
    usage_of,
    without_calls,
)
from fcaudit.providers.protocol import ModelRequest, Protocol, Round, Stream, Unreadable, own_call_id
from fcaudit.providers.values import Json

# A model's name may have a slash in it. What lies below a model, such as Gemini's operations, may hold calls.
_MODELS = re.compile(r"/models(/[^/]+(/(?!operations$)[^/]+)?)?$")
# The key of each choice, and that of the list which it chooses from. The second pair is deprecated.
_CHOICES = {"tool_choice": "tools", "function_call": "functions"}


class OpenAIChatProtocol(Protocol):
    dialect_name = "openai-chat"

    def gates(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def lets_through(self, method: str, path: str) -> bool:
        if method == "GET":
            return bool(_MODELS.search(path))
        return method == "POST" and path.endswith(("/embeddings", "/moderations"))

    def read(self, path: str, query: Mapping[str, str], body: Json) -> ModelRequest:
        if body.get("n") not in (None, 1):
            raise RequestError("n: the proxy takes one choice, since only one can have its calls run.")
        messages = list(map(FORMAT.read, items(body.get("messages"))))
        return ModelRequest(
            streamed=bool(body.get("stream")),
            user=text(body, "user", "safety_identifier"),
            model=text(body, "model"),
            declarations=_declared_tools(body),
            allowed=_allowed_names(body),
            history=history_of(messages, splits_replies=FORMAT.splits_replies),
            messages=messages,
        )

    def mend(self, response: Json) -> Json:
        """Some servers give calls no id, or the same one. Their results could not be told apart."""
        if not isinstance(response.get("choices"), list):
            raise Unreadable("It has no `choices`.")
        response = with_halves_joined(response)
        calls = items(field(message_of(response), "tool_calls"))
        give_distinct_ids((call for call in calls if isinstance(call, dict)), "call_")
        return response

    def unforced(self, body: Json) -> Json:
        for key, list_key in _CHOICES.items():
            choice = body.get(key)
            if choice in ("required", "any"):
                body = body | {key: "auto"}
            elif isinstance(choice, dict) and isinstance(limit := choice.get("allowed_tools"), dict):
                body = body | {key: choice | {"allowed_tools": limit | {"mode": "auto"}}}
            elif isinstance(choice, dict) and choice.get("type") == "allowed_tools":
                body = body | {key: choice | {"mode": "auto"}}
            elif name := _name_of(choice):
                # Few servers but OpenAI's know `allowed_tools`. All take a shorter list.
                chosen = [tool for tool in items(body.get(list_key)) if _name_of(tool) == name]
                body = body | {key: "auto"} | ({list_key: chosen} if chosen else {})
        return body

    def set_call_ids(self, response: Json, ids: Mapping[int, str]) -> None:
        message = message_of(response)
        # OpenRouter ties a signature to its call by the id, and a stream has already sent that to the app.
        signed = {text(detail, "id") for detail in items(message.get("reasoning_details"))}
        for position, call in enumerate(items(message.get("tool_calls"))):
            if position in ids and call["id"] not in signed:
                call["id"] = ids[position]

    def own_response(self, body: Json, calls: Sequence[tuple[Json, int]]) -> Json:
        message: Json = {"role": "assistant", "content": None}
        for response, position in calls:
            first = message_of(response)
            call = calls_in(first)[position]
            if first.get("tool_calls"):
                message.setdefault("tool_calls", []).append(call | {"id": own_call_id()})
            else:
                message["function_call"] = call["function"]
            # DeepSeek and Kimi refuse a call that comes back without reasoning.
            if "reasoning_content" in first:
                message.setdefault("reasoning_content", first["reasoning_content"])
        reason = next((key for key in ("tool_calls", "function_call") if key in message), "stop")
        return {
            "id": f"chatcmpl-{own_call_id()}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": text(body, "model") or "",
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def restore(self, body: Json, replied: Replied, rounds: Sequence[Round]) -> None:
        rounds, own_text = self.ending(replied, rounds)
        last, span = rounds[-1], {id(message) for message in body["messages"][replied.start : replied.end]}
        # A result that came later stays where it is.
        given = [
            call.result.holder if call.result and id(call.result.holder) in span else None for call in replied.calls
        ]
        by_position = self.answers(last) | {
            position: [result] for position, result in zip(sorted(last.passed), given, strict=True) if result
        }
        body["messages"][replied.start : replied.end] = [
            *(message for one in rounds[:-1] for message in self._exchange(one)),
            as_history(last, [call.id for call in replied.calls]),
            *(message for position in sorted(by_position) for message in by_position[position]),
            *([{"role": "assistant", "content": own_text}] if own_text else []),
        ]

    def next_request(self, body: Json, last: Round) -> Json:
        return body | {"messages": [*items(body.get("messages")), *self._exchange(last)]}

    def _exchange(self, one: Round) -> list[Json]:
        return [as_history(one), *(message for answer in self.answers(one).values() for message in answer)]

    def reply(self, rounds: Sequence[Round], fallback: str | None = None) -> Json:
        response = rounds[-1].response
        message = without_calls(message_of(response))
        choice = response["choices"][0] | {"message": message | passed_calls(rounds[-1])}
        choice |= finish_of(rounds[-1], fallback)
        if fallback is not None:
            choice["message"] = {"role": "assistant", "content": fallback}
        if rounds[-1].answers and choice.get("logprobs"):
            # They spell out the calls that were left out.
            choice["logprobs"] = None
        return response | {"choices": [choice]} | usage_of(rounds)

    def stream(self, body: Json) -> Stream:
        return ChatStream(asks_usage=bool(field(body.get("stream_options"), "include_usage")))


def _declared_tools(body: Json) -> list[Any]:
    # Kimi takes more tools in a system message.
    added = (message.get("tools") for message in items(body.get("messages")) if text(message, "role") == "system")
    return [_as_function(tool) for tools in (body.get("tools"), body.get("functions"), *added) for tool in items(tools)]


def _allowed_names(body: Json) -> frozenset[str] | None:
    choice = field(body, *_CHOICES)
    if choice == "none":
        return frozenset()
    if text(choice, "type") == "allowed_tools":
        listed = field(field(choice, "allowed_tools") or choice, "tools")
        return frozenset(filter(None, map(_name_of, items(listed))))
    return frozenset([name]) if (name := _name_of(choice)) else None


def _name_of(tool: Any) -> str | None:
    return text(field(tool, "function", "custom") or tool, "name")


def _as_function(tool: Any) -> Any:
    custom = field(tool, "custom")
    if custom is None or field(tool, "function") is not None:
        return tool
    named = {"name": text(custom, "name"), "description": text(custom, "description")}
    return {"type": "function", "function": named | {"parameters": open_schema(is_free_text=True)}}


PROTOCOL = OpenAIChatProtocol()
