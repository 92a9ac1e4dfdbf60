"""Finds calls in places where the dialect does not look. Such a call would be neither checked nor recorded.

A place is written as the keys that lead to the call, without list positions, and then the key or type that marks it
as a call: `choices.message.tool_calls`, or `content.type=tool_use`.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from fcaudit.policy.jsontext import printable
from fcaudit.providers.envelope import ARGUMENT_KEYS, field, items
from fcaudit.providers.values import DialectError, Json

# What responses, messages and stream events keep their parts in. Other keys hold data, which may look like anything.
_CONTAINERS = {
    *("choices", "candidates", "message", "messages", "content", "contents", "parts", "output", "outputs", "steps"),
    *("delta", "item", "items", "step", "content_block", "content_blocks", "part", "response"),
    *("kwargs", "data", "additional_kwargs"),
}
_VERCEL, _LANGCHAIN = "the Vercel AI SDK", "LangChain"
_FRAMEWORK_KEYS = {
    "toolCalls": f"{_VERCEL} or another JavaScript SDK",
    "toolInvocations": _VERCEL,
    "toolCallId": _VERCEL,
    "tool_call_chunks": _LANGCHAIN,
    "invalid_tool_calls": _LANGCHAIN,
}
_FRAMEWORK_TYPES = {
    **dict.fromkeys(("tool-call", "tool-invocation", "dynamic-tool"), _VERCEL),
    **dict.fromkeys(("tool_call", "tool_call_chunk", "invalid_tool_call"), _LANGCHAIN),
}
_CALL_KEYS = {
    *("tool_calls", "tool_call", "toolCall", "tool_use", "toolUse", "function"),
    *("function_call", "functionCall", "function_calls", "functionCalls"),
    *_FRAMEWORK_KEYS,
}
_CALL_TYPES = {
    *("function", "function_call", "functionCall", "tool_use", "toolUse", "toolCall", "custom_tool_call"),
    *("computer_call", "shell_call", "local_shell_call", "apply_patch_call", "mcp_approval_request"),
    *_FRAMEWORK_TYPES,
}
# A part that is no call by its type can only be one, or hold one, by one of these keys.
_TELLING_KEYS = {*_CALL_KEYS, *ARGUMENT_KEYS}
# How the types end of the other calls, which a provider runs itself, and of results.
_RUN_BY_PROVIDER = ("_call", "_tool_use")
_RESULTS = ("_result", "_call_output")


@dataclass(frozen=True, slots=True)
class StrayCall:
    place: str
    # The library that writes calls so, if it is none of the dialects.
    framework: str | None = None

    def refusal(self, dialect: str) -> DialectError:
        shape = f"a call in the shape of {self.framework}" if self.framework else "a call"
        return DialectError(
            f"The proposal holds {shape} at `{printable(self.place, 200)}`, which {dialect} does not read. "
            "Send the provider's own response in its dialect, or the calls alone in the plain dialect."
        )


def stray_call(value: Any, places_read: Collection[str]) -> StrayCall | None:
    """A call that lies anywhere else. A framework's comes first, since its name tells the sender most."""
    strays, waiting = [], [("", value)]
    while waiting:
        path, part = waiting.pop()
        if isinstance(part, list):
            for item in part:
                waiting.append((path, item))
        elif isinstance(part, dict):
            kind = given if isinstance(given := part.get("type"), str) else ""
            if kind in _CALL_TYPES or not _TELLING_KEYS.isdisjoint(part):
                strays += [call for call in _calls_in(part, kind, path) if call.place not in places_read]
            if not kind.endswith(_RESULTS):
                for key in part:
                    if key in _CONTAINERS:
                        waiting.append((f"{path}{key}.", part[key]))
    return min(strays, key=lambda call: call.framework is None) if strays else None


def _calls_in(part: Json, kind: str, path: str) -> Iterator[StrayCall]:
    if kind in _CALL_TYPES:
        yield StrayCall(f"{path}type={kind}", _FRAMEWORK_TYPES.get(kind))
    elif _is_flat_call(part) and not kind.endswith(_RUN_BY_PROVIDER):
        yield StrayCall(path + next(key for key in ARGUMENT_KEYS if part.get(key) is not None))
    for call in items(part.get("tool_calls")):
        if field(call, "name", "toolName") is not None and field(call, "function", "custom") is None:
            is_langchain = "args" in call and "name" in call
            yield StrayCall(f"{path}tool_calls.name", "a LangChain AIMessage" if is_langchain else None)
    for key, value in part.items():
        if key in _CALL_KEYS and value:
            yield StrayCall(path + key, _FRAMEWORK_KEYS.get(key))


def _is_flat_call(part: Json) -> bool:
    return field(part, "name", "tool_name", "toolName") is not None and field(part, *ARGUMENT_KEYS) is not None
