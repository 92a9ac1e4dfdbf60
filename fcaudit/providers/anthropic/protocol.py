"""A proxied request to Anthropic Messages: the tools that it offers, and how its history is rewritten."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fcaudit.errors import RequestError
from fcaudit.providers.anthropic.dialect import FORMAT, blocks_of, is_call
from fcaudit.providers.anthropic.reply import AnthropicStream, shown, stop_of
from fcaudit.providers.declarations import open_schema
from fcaudit.providers.envelope import field, give_distinct_ids, items, text
from fcaudit.providers.messages import Message, Replied, history_of
from fcaudit.providers.protocol import OWN_CALL, ModelRequest, Protocol, Round, Stream, Unreadable, own_call_id, summed
from fcaudit.providers.values import Json

_MODELS = re.compile(r"(/v1)?/models(/[^/]+)?")
_THINKING = ("thinking", "redacted_thinking")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_TOOLSET = re.compile(r"([a-z]+)_toolset_[0-9]{8}")
# The types of the tools that the provider runs. Their calls never reach the app.
_RUN_BY_PROVIDER = ("web_search", "web_fetch", "code_execution", "tool_search_tool", "advisor", "mcp_toolset")


class AnthropicProtocol(Protocol):
    dialect_name = "anthropic"

    def gates(self, path: str) -> bool:
        # `/threads/{id}/messages` is OpenAI's.
        return path.endswith("/messages") and "/threads/" not in path

    def lets_through(self, method: str, path: str) -> bool:
        if method == "POST":
            return path.endswith("/messages/count_tokens")
        return method == "GET" and bool(_MODELS.fullmatch(path))

    def read(self, path: str, query: Mapping[str, str], body: Json) -> ModelRequest:
        if body.get("thread") is not None:
            # On this code, the SDK's tool runner goes on without a thread.
            message = "The gate cannot follow a `thread` that the provider holds. Send the whole history."
            raise RequestError(message, code="thread_unsupported_request")
        declarations, allowed = _offered_tools(body)
        messages = list(map(FORMAT.read, items(body.get("messages"))))
        return ModelRequest(
            streamed=bool(body.get("stream")),
            user=text(body.get("metadata"), "user_id"),
            model=text(body, "model"),
            declarations=declarations,
            allowed=allowed,
            history=history_of(messages, splits_replies=FORMAT.splits_replies),
            messages=messages,
        )

    def mend(self, response: Json) -> Json:
        if any(block.get("type") == "tool_result" for block in blocks_of(response)):
            raise Unreadable("It holds a result for a call of its own.")
        give_distinct_ids(filter(is_call, blocks_of(response)), "toolu_")
        return response

    def unforced(self, body: Json) -> Json:
        """Anthropic has no `tool_choice` for "this tool, or text", and a shorter tool list would void thinking
        blocks.

        So the choice becomes `auto`, and only the gate still limits the model to the named tool.
        """
        choice = body.get("tool_choice")
        if not isinstance(choice, dict) or text(choice, "type") not in ("any", "tool"):
            return body
        return body | {"tool_choice": {key: value for key, value in choice.items() if key != "name"} | {"type": "auto"}}

    def set_call_ids(self, response: Json, ids: Mapping[int, str]) -> None:
        calls = self._calls(response)
        for position, call_id in ids.items():
            calls[position]["id"] = call_id

    def _calls(self, response: Json) -> list[Json]:
        # The dialect skips the calls of a model that another took over from. They come first.
        calls = list(filter(is_call, blocks_of(response)))
        return calls[len(calls) - len(self.dialect.read(response).calls) :]

    def own_response(self, body: Json, calls: Sequence[tuple[Json, int]]) -> Json:
        content = [self._calls(response)[position] | {"id": own_call_id()} for response, position in calls]
        return {
            "id": f"msg_{own_call_id()}",
            "type": "message",
            "role": "assistant",
            "model": text(body, "model") or "",
            # The provider's code that made a call has had its "pending", and waits no longer.
            "content": [call | {"caller": {"type": "direct"}} if "caller" in call else call for call in content],
            "stop_reason": "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def mend_history(self, body: Json, as_read: Sequence[Message] | None = None) -> bool:
        """With a budget for thinking, the model's turn must open with signed thinking, which the gate cannot write.

        So a turn that the gate opened with a call goes on without thinking.
        """
        lacks_thinking = text(body.get("thinking"), "type") == "enabled" and _gate_opened_the_turn(body)
        if lacks_thinking:
            del body["thinking"]
        return super().mend_history(body, as_read) or lacks_thinking

    def restore(self, body: Json, replied: Replied, rounds: Sequence[Round]) -> None:
        reply, *following = body["messages"][replied.start : replied.end]
        sent = [block for message in following for block in blocks_of(message)]
        rounds, own_text = self.ending(replied, rounds)
        restored = [message for each in rounds for message in self._exchange(each, sent)]
        restored[0]["content"][:0] = _paused_part(blocks_of(reply), rounds)
        # What is left of `sent` is not a result, and must follow them all.
        restored[-1]["content"] += sent
        if own_text:
            restored.append({"role": "assistant", "content": [{"type": "text", "text": own_text}]})
        _keep_cache_control(blocks_of(reply), [each for each in restored if each["role"] == "assistant"][-1])
        body["messages"][replied.start : replied.end] = [each for each in restored if each["content"]]

    def next_request(self, body: Json, last: Round) -> Json:
        following = body | {"messages": [*body["messages"], *self._exchange(last, [])]}
        if text(body.get("resumption"), "token"):
            # The token continued the turn that has now ended.
            following["resumption"] = {key: value for key, value in body["resumption"].items() if key != "token"}
        if container := text(last.response.get("container"), "id"):
            # The code that made the call waits there for its result.
            given = body.get("container")
            following["container"] = given | {"id": container} if isinstance(given, dict) else container
        return following

    def reply(self, rounds: Sequence[Round], fallback: str | None = None) -> Json:
        last = rounds[-1]
        if fallback is None:
            content = list(shown(last).values())
            content[:0] = _begun_earlier(content, rounds[:-1])
        else:
            content = [{"type": "text", "text": fallback}]
        usage = summed(each.response.get("usage") for each in rounds)
        return last.response | stop_of(last, fallback) | {"content": content, "usage": usage}

    def stream(self, body: Json) -> Stream:
        return AnthropicStream()

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message, "details": {"error_code": code}}}

    def _exchange(self, round_: Round, sent: list[Json]) -> list[Json]:
        """The model's message and the results for it, in the order of its calls. The app's are taken out of `sent`."""
        content = [block for block in blocks_of(round_.response) if block.get("text") != ""]
        answers, results = self.answers(round_), []
        for position, call in enumerate(self.dialect.read(round_.response).calls):
            if position in answers:
                results += answers[position][0]["content"]
            elif result := next((block for block in sent if block.get("tool_use_id") == call.wire["id"]), None):
                sent.remove(result)
                results.append(result)
        return [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


def _gate_opened_the_turn(body: Json) -> bool:
    opening: list[Json] = []
    for message in reversed(items(body.get("messages"))):
        blocks = blocks_of(message)
        if field(message, "role") == "assistant":
            opening = blocks
        elif not any(block.get("type") == "tool_result" for block in blocks):
            break
    return bool(opening) and (text(opening[0], "id") or "").startswith(OWN_CALL)


def _paused_part(blocks: list[Json], rounds: Sequence[Round]) -> list[Json]:
    """After `pause_turn`, an app may join two replies in one message. The first ends with a provider-run tool."""
    ours = {_run_id(block) for each in rounds for block in blocks_of(each.response)} | {None}
    ends = [end for end, block in enumerate(blocks, 1) if _run_id(block) not in ours]
    return blocks[: max(ends, default=0)]


def _run_id(block: Json) -> tuple[str | None, str] | None:
    """What tells a provider-run tool's block, or its result, from any other."""
    id_ = text(block, "id", "tool_use_id")
    return (text(block, "type"), id_) if id_ and not is_call(block) else None


def _keep_cache_control(blocks: list[Json], message: Json) -> None:
    control = next((block["cache_control"] for block in reversed(blocks) if block.get("cache_control")), None)
    places = [place for place, block in enumerate(message["content"]) if block.get("type") not in _THINKING]
    if control and places:
        message["content"][places[-1]] = message["content"][places[-1]] | {"cache_control": control}


def _begun_earlier(content: list[Json], earlier: Sequence[Round]) -> list[Json]:
    """A provider-run tool that was called beside a blocked call has its result in the next round. They go together."""
    ended = {text(block, "tool_use_id") for block in content} - {None}
    return [
        block
        for each in earlier
        for block in blocks_of(each.response)
        if text(block, "id") in ended and not is_call(block)
    ]


def _offered_tools(body: Json) -> tuple[list[Any], frozenset[str] | None]:
    """The declared tools, and the names that the model may call now. None stands for all of them."""
    declared = {text(tool, "name"): tool for tool in map(_as_function, items(body.get("tools"))) if tool}
    withdrawn: set[str | None] = set()
    for change in _changes(body):
        tool = change.get("tool")
        if definition := _as_function(field(tool, "definition")):
            name = text(definition, "name")
            declared[name] = definition
        elif text(tool, "type") == "tool_reference":
            name = text(tool, "name")
        else:
            continue
        (withdrawn.add if change["type"] == "tool_removal" else withdrawn.discard)(name)
    choice, allowed = body.get("tool_choice"), declared.keys() - withdrawn
    if text(choice, "type") in ("none", "tool"):
        allowed &= {text(choice, "name")}
    return list(declared.values()), None if allowed == declared.keys() else frozenset(filter(None, allowed))


def _as_function(tool: Any) -> Any:
    """Bash, the text editor, memory and the computer are defined by the provider, and run by the app."""
    kind = text(tool, "type")
    if kind in (None, "custom") or field(tool, "input_schema") is not None:
        return tool
    if kind.startswith(_RUN_BY_PROVIDER):
        return None
    toolset = _TOOLSET.fullmatch(kind)
    return {"name": toolset[1] if toolset else text(tool, "name"), "input_schema": open_schema()}


def _changes(body: Json) -> Iterator[Json]:
    """The tools added or removed in mid-conversation: by a system message, or by a compaction block that replaced
    one.
    """
    for message in items(body.get("messages")):
        blocks = blocks_of(message)
        if field(message, "role") != "system":
            compactions = (block for block in blocks if block.get("type") == "compaction")
            blocks = [change for block in compactions for change in items(block.get("tool_changes"))]
        yield from (block for block in blocks if text(block, "type") in ("tool_addition", "tool_removal"))


PROTOCOL = AnthropicProtocol()
