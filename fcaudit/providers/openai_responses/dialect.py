"""Calls, results, tool declarations and message history in OpenAI Responses.

Its history is one flat list of items, so one reply of the model takes several entries.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fcaudit.providers.base import Dialect, Fit
from fcaudit.providers.declarations import Declared, NotAFunction, named, schema_only_in
from fcaudit.providers.envelope import (
    ECHOED_NAME_LIMIT,
    arguments_at,
    as_text,
    ended,
    field,
    free_text,
    has,
    id_text,
    is_as_written,
    is_error,
    is_known_cut,
    items,
    json_or_text,
    label,
    objects,
    proposed,
    stream_fragment,
    text,
    unanswered,
)
from fcaudit.providers.messages import (
    CallPart,
    Format,
    HistoryCall,
    Message,
    Place,
    Result,
    ResultPart,
    id_at,
    past_call,
    texts_in,
)
from fcaudit.providers.schemas import for_openai, without_patterns_that_openai_refuses
from fcaudit.providers.values import AddressedReply, DialectError, Json, Proposal, ProposedCall

# The items that the app may owe an answer, and the type of that answer.
REPLIES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "computer_call": "computer_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "mcp_approval_request": "mcp_approval_response",
    "tool_search_call": "tool_search_output",
    "video_metadata_call": "video_metadata_call_output",
    "video_read_call": "video_read_call_output",
}
# xAI runs these itself, and reports them as custom calls whose ids start with `xs_`.
_X_SEARCHES = ("x_keyword_search", "x_semantic_search", "x_user_search", "x_thread_fetch")
_RUN_BY_EITHER_SIDE = ("tool_search_call", "video_metadata_call", "video_read_call")
_OWN_TYPES = {*REPLIES, *REPLIES.values(), "reasoning", "web_search_call", "mcp_call"} - {
    "function_call",
    "tool_search_call",
}
# The app writes these. Any other item without a role is the model's.
_SETTINGS = ("additional_tools", "configuration_update", "tool_addition", "tool_removal", "compaction_trigger")
_STRUCTURED = {
    "shell_call_output": "output",
    "computer_call_output": "output",
    "tool_search_output": "tools",
    "mcp_approval_response": "approve",
}
# Starts the id of a message that the gate wrote. The provider would refuse that id as one that it never gave.
OWN_MESSAGE = "msg_fcaudit_"
_SHORTEST_RANDOM_ID = 16
_INPUT_KEYS = ("action", "operation", "arguments", "input")
_OF_MCP = ("server_label", "name", "arguments")


class OpenAIResponsesDialect(Dialect):
    name = "openai-responses"
    expects = "a response with `output`, that list, or one of its items"
    tool_names = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def fit(self, proposal: Any) -> Fit:
        if _is_response(proposal) or (text(proposal, "type") or "").startswith("response."):
            return Fit.CERTAIN
        fits = [_item_fit(item) for item in (proposal if isinstance(proposal, list) else [proposal])]
        return Fit.NO if Fit.NO in fits else max(fits, default=Fit.POSSIBLE)

    def parse(self, proposal: Any) -> Proposal:
        if (text(proposal, "type") or "").startswith("response."):
            raise stream_fragment(f"a {label(proposal['type'])} event")
        whole = _is_response(proposal)
        found = proposal.get("output") if whole else proposal if isinstance(proposal, list) else [proposal]
        output = objects(found, "output")
        calls = [_call(output[index]) for index in call_indexes(output)]
        cut = next((item["status"] for item in output if _is_cut(item, in_response=whole)), None)
        if not whole:
            return Proposal(tuple(calls), label(cut), cut is not None)
        reason, detail = proposal.get("status"), text(proposal.get("incomplete_details"), "reason")
        if reason == "completed" and not is_known_cut(detail):
            reason = reason if cut is None else cut
        elif detail and detail != "completed":
            reason = detail
        return ended(calls, reason, proposal.get("model"), is_whole=reason == "completed")

    def call_places(self, proposal: Any) -> Collection[str]:
        path = "output." if _is_response(proposal) else ""
        return [f"{path}type={kind}" for kind in REPLIES]

    def answer(self, results: Sequence[AddressedReply]) -> list[Json]:
        return [_reply(address, as_text(model_reply), failed=is_error(model_reply)) for address, model_reply in results]

    def declaration_fit(self, entry: Json) -> Fit:
        kind = text(entry, "type")
        if not kind or field(entry, "function", "custom") is not None or not schema_only_in(entry, "parameters"):
            return Fit.NO
        return Fit.CERTAIN if kind == "namespace" else Fit.LIKELY if kind == "function" else Fit.POSSIBLE

    def declared(self, entry: Json) -> Iterator[Declared | NotAFunction]:
        namespace, members = None, [entry]
        if entry["type"] == "namespace":
            namespace, members = text(entry, "name"), objects(entry.get("tools"), "tools")
            if not namespace:
                raise DialectError("A namespace has no `name`.", entry)
        for member in members:
            if member.get("type") == "function":
                is_own = namespace == member.get("name")
                yield Declared(member, member.get("parameters"), namespace=None if is_own else namespace)
            else:
                yield NotAFunction(text(member, "name", "type") or "unnamed")

    def adapt(self, schema: Json) -> tuple[Json, list[str]]:
        return for_openai(schema)

    def vet(self, schema: Json) -> tuple[Json, list[str]]:
        return without_patterns_that_openai_refuses(schema)

    def declare(self, tool: Json, schema: Json) -> Json:
        # Left unsaid, `strict` is on wherever the schema allows, and that makes optional arguments required.
        return {"type": "function"} | named(tool) | {"parameters": schema, "strict": False}


def _is_response(value: Any) -> bool:
    return text(value, "object") == "response" or (isinstance(field(value, "output"), list) and not has(value, "type"))


def _item_fit(item: Any) -> Fit:
    kind = text(item, "type")
    if kind == "function_call":
        return Fit.CERTAIN if has(item, "call_id") else Fit.LIKELY if text(item, "arguments") else Fit.POSSIBLE
    if kind is None:
        return Fit.POSSIBLE if has(item, "role") and field(item, "tool_calls", "parts") is None else Fit.NO
    # Other dialects' calls would be passed over as items of a new kind.
    if kind in ("function", "tool_use", "tool_call", "error"):
        return Fit.NO
    return Fit.CERTAIN if kind in _OWN_TYPES else Fit.POSSIBLE


def _is_cut(item: Json, *, in_response: bool) -> bool:
    status = item.get("status")
    if status in (None, "completed") or not awaits_answer(item):
        return False
    # A shell call, or a function that a program calls, is "in_progress" until the app has run it.
    is_programmatic = in_response and text(item.get("caller"), "type") == "program"
    return status != "in_progress" or (item["type"] in ("function_call", "custom_tool_call") and not is_programmatic)


def call_indexes(output: list[Json]) -> list[int]:
    """Where the calls are that the app owes an answer."""
    awaiting = ((index, item) for index, item in enumerate(output) if awaits_answer(item))
    return unanswered((((REPLIES[item["type"]], _call_id(item)), index) for index, item in awaiting), _answers(output))


def awaits_answer(item: Json) -> bool:
    kind = text(item, "type")
    if kind in _RUN_BY_EITHER_SIDE:
        return item.get("execution") == "client"
    if kind == "shell_call":
        return text(item.get("environment"), "type") != "container_reference"
    return kind in REPLIES and not is_x_search(item)


def is_x_search(item: Json) -> bool:
    has_its_id = (text(item, "call_id") or "").startswith("xs_")
    return item.get("type") == "custom_tool_call" and has_its_id and text(item, "name") in _X_SEARCHES


def tool_name(name: str, namespace: str | None) -> str:
    """OpenAI calls a deferred function with a `namespace` that is its own name."""
    return f"{namespace}.{name}" if namespace and namespace != name else name


def _call_id(item: Json) -> str | None:
    return text(item, "id" if item["type"] == "mcp_approval_request" else "call_id")


def _answers(output: list[Json]) -> Iterator[tuple[str | None, str | None]]:
    for item in output:
        if item.get("type") == "mcp_call":
            yield "mcp_approval_response", text(item, "approval_request_id")
        else:
            yield text(item, "type"), text(item, "call_id", "approval_request_id", "id")


def _call(item: Json) -> ProposedCall:
    kind, name, namespace = item["type"], item.get("name"), item.get("namespace")
    echo = {"caller": _caller(item.get("caller")), "kind": kind}
    if kind not in ("function_call", "custom_tool_call"):
        name = "mcp" if kind == "mcp_approval_request" else kind.removesuffix("_call")
    elif namespace not in (None, "") and isinstance(name, str):
        # The name alone could be that of another tool.
        echo["namespace"] = namespace[:ECHOED_NAME_LIMIT] if isinstance(namespace, str) else label(namespace)
        name = tool_name(name, echo["namespace"])
    call_id = item.get("call_id") if kind == "function_call" else _call_id(item)
    return proposed(name, arguments_of(item), call_id, is_function=kind == "function_call", **echo)


def _caller(caller: Any) -> Json | None:
    if text(caller, "type") == "program" and text(caller, "caller_id"):
        return {"type": "program", "caller_id": caller["caller_id"]}
    return {"type": "direct"} if text(caller, "type") == "direct" else None


def _reply(address: Json, model_reply: str, *, failed: bool) -> Json:
    kind, call_id = address.get("kind", "function_call"), id_text(address)
    reply: Json = {"type": REPLIES[kind]}
    echoed = ("namespace", "caller") if kind == "function_call" else ("caller",)
    echo = {key: address[key] for key in echoed if key in address}
    match kind:
        case "mcp_approval_request":
            return reply | {"approval_request_id": call_id, "approve": False, "reason": model_reply}
        case "local_shell_call":
            return reply | {"id": call_id, "output": model_reply}
        case "shell_call":
            printed = {"stdout": "", "stderr": model_reply} if failed else {"stdout": model_reply, "stderr": ""}
            body: Json = {"output": [printed | {"outcome": {"type": "exit", "exit_code": int(failed)}}]}
        case "apply_patch_call":
            body = {"status": "failed" if failed else "completed", "output": model_reply}
        case "computer_call":  # This reply and the next have no place for text.
            body = {"status": "incomplete", "output": {"type": "computer_screenshot"}}
        case "tool_search_call":
            body = {"execution": "client", "tools": []}
        case "video_metadata_call":
            body = {"execution": "client", "output": model_reply}
        case "video_read_call":
            body = {"execution": "client", "status": "completed", "output": model_reply}
        case _:
            body = {"output": model_reply}
    return reply | {"call_id": call_id} | body | echo


class ResponsesFormat(Format):
    splits_replies = True
    needs_unique_ids = True
    has_text_arguments = True

    def read(self, message: Any) -> Message:
        role, kind = text(message, "role"), text(message, "type")
        if is_result(message):
            return Message(results=[_result_part(message)])
        if role == "user":
            return Message(author="user", texts=texts_in(message.get("content")))
        if not isinstance(message, dict) or role not in (None, "assistant") or kind in _SETTINGS:
            return Message()
        content = message.get("content") if kind in (None, "message") else None
        return Message(
            author="model",
            texts=texts_in(content) or texts_in([field(part, "refusal") for part in items(content)]),
            calls=[_call_part(message)] if kind in REPLIES else (),
            signatures=_signatures(message),
            # Reasoning that led to a blocked call is refused without it, so even a reply with no call must be found.
            handle=reasoning_id([message]) or own_reference(message),
            is_reference=is_reference(message),
        )

    def messages_of(self, response: Json) -> list[Any]:
        return list(response["output"])


class _Structured(Result):
    """The output of a built-in tool, whose place takes one shape and no text."""

    @property
    def value(self) -> Any:
        return self.holder.get(self.key)

    def replace(self, value: Any) -> None:
        if type(value) is type(self.value):
            self.holder[self.key] = value
        elif self.holder["type"] == "shell_call_output":
            stdout = value if isinstance(value, str) else as_text(value)
            outcome = field(next(reversed(items(self.value)), None), "outcome")
            self.holder[self.key] = [{"stdout": stdout, "stderr": "", "outcome": outcome}]
        elif self.holder["type"] == "computer_call_output":
            self.holder[self.key] = {"type": "computer_screenshot"}
        elif self.holder["type"] == "tool_search_output":
            self.holder[self.key] = []


def _call_part(item: Json) -> CallPart:
    kind = item["type"]
    id_place = Place(item, "id" if kind == "mcp_approval_request" else "call_id")
    call = past_call(DIALECT, [item], id_place)
    if call is None:
        return CallPart(call=HistoryCall(id_at(id_place), kind), is_hosted=True)
    if kind not in ("function_call", "custom_tool_call"):
        return CallPart(call=call)
    arguments_place = Place(item, "arguments") if kind == "function_call" else None
    return CallPart(call=call, id_place=id_place, name_place=Place(item, "name"), arguments_place=arguments_place)


def _result_part(item: Json) -> ResultPart:
    kind = item["type"]
    id_key = "call_id"
    if kind == "mcp_approval_response":
        id_key = "approval_request_id"
    elif kind == "local_shell_call_output" and not item.get("call_id"):
        id_key = "id"
    result: Result
    if kind in _STRUCTURED:
        result = _Structured(item, _STRUCTURED[kind])
    else:
        result = Result(item, "output", item.get("status") == "failed")
    return ResultPart(result=result, id_place=Place(item, id_key), name_place=Place(item, "name"))


def _signatures(item: Json) -> list[Any]:
    is_signed = text(item, "type") in (None, "message", "reasoning", "item_reference")
    if not is_signed or (text(item, "id") or "").startswith(OWN_MESSAGE):
        return []
    # An app that stores nothing at the provider may drop the id, and keep the encrypted reasoning.
    return [item.get("id"), item.get("encrypted_content")]


def is_result(item: Any) -> bool:
    """Whether it answers a call of any kind. A search that the provider ran has its output within the reply."""
    return text(item, "type") in REPLIES.values() and item.get("execution") != "server"


def is_reference(item: Any) -> bool:
    return (text(item, "type") or text(item, "role") or "item_reference") == "item_reference"


def own_reference(item: Any) -> str | None:
    """The id, if this refers to a message that the gate wrote. The Vercel AI SDK sends a reply's text back so."""
    id_ = text(item, "id") or ""
    return id_ if id_.startswith(OWN_MESSAGE) and is_reference(item) else None


def reasoning_id(output: Sequence[Json]) -> str | None:
    """The id of the first reasoning item, or of a reference to one, if it is long enough to be unique."""
    ids = (text(item, "id") or "" for item in output)
    return next((id_ for id_ in ids if id_.startswith("rs_") and len(id_) >= _SHORTEST_RANDOM_ID), None)


def arguments_of(call: Json) -> Any:
    """The call's input as one object of arguments. Each kind of call keeps it under a different key."""
    if call["type"] == "function_call":
        return arguments_at(call, "arguments")
    if call["type"] == "custom_tool_call":
        return {"input": call.get("input")}
    if call["type"] == "mcp_approval_request":
        return {key: call.get(key) for key in _OF_MCP} | {"arguments": json_or_text(call.get("arguments"))}
    if call.get("actions") is not None:
        return {key: call[key] for key in ("action", "actions") if call.get(key) is not None}
    return call.get(_input_key(call))


def with_arguments(call: Json, checked: Json) -> Json:
    """The call with the checked arguments put back. It is returned unchanged unless a check changed one."""
    if is_as_written(arguments_of(call), checked):
        return call
    if call["type"] == "function_call":
        return call | {"arguments": as_text(checked)}
    if call["type"] == "custom_tool_call":
        return call | {"input": free_text(checked)}
    if call["type"] == "mcp_approval_request":
        return call | {key: checked.get(key) for key in _OF_MCP} | {"arguments": as_text(checked.get("arguments"))}
    if call.get("actions") is not None:
        return call | {key: checked.get(key) for key in ("action", "actions") if key in call}
    key = _input_key(call)
    return call | {key: as_text(checked) if isinstance(call.get(key), str) else checked}


def _input_key(call: Json) -> str:
    return next((key for key in _INPUT_KEYS if call.get(key) is not None), "arguments")


DIALECT = OpenAIResponsesDialect()
FORMAT = ResponsesFormat()
