"""A proxied request to OpenAI Responses: the tools that it offers, and how its history is rewritten.

The history is in the request, or is stored at the provider under the id of a response or a conversation.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from fcaudit.errors import RequestError
from fcaudit.providers.declarations import open_schema
from fcaudit.providers.envelope import field, items, text, without_spaces
from fcaudit.providers.messages import (
    Message,
    Replied,
    history_of,
)
from fcaudit.providers.openai_responses.dialect import (
    FORMAT,
    OWN_MESSAGE,
    is_result,
    own_reference,
    reasoning_id,
    tool_name,
)
from fcaudit.providers.openai_responses.reply import (
    OWN_ITEM,
    ResponsesStream,
    as_input,
    for_app,
    numbered,
    output_of,
    own_message,
    own_message_id,
    run_by_provider,
    text_of,
    whole,
    with_distinct_ids,
)
from fcaudit.providers.protocol import ModelRequest, Protocol, Round, Stream, own_call_id
from fcaudit.providers.values import Json

# The tools that the provider defines and the app runs: by type, the names that their calls are judged under.
_RUN_BY_APP = {
    "shell": ("shell",),
    "local_shell": ("local_shell",),
    "apply_patch": ("apply_patch",),
    "computer": ("computer",),
    "computer_use": ("computer",),
    "computer_use_preview": ("computer",),
    "tool_search": ("tool_search",),
    "video_read": ("video_read", "video_metadata"),
    "mcp": ("mcp",),
}


class OpenAIResponsesProtocol(Protocol):
    dialect_name = "openai-responses"
    history_key = "input"

    def gates(self, path: str) -> bool:
        return path.endswith("/responses")

    def lets_through(self, method: str, path: str) -> bool:
        """Reading a stored response or conversation is not let through, because it holds the blocked calls too."""
        return method == "POST" and path.endswith(("/responses/input_tokens", "/conversations"))

    def read(self, path: str, query: Mapping[str, str], body: Json) -> ModelRequest:
        if body.get("background") not in (None, False) and body.get("stream") is not True:
            raise RequestError("`background` needs `stream`. Otherwise the calls would be fetched later, unchecked.")
        is_changed = forget_own_ids(body)
        declarations, allowed = _offered_tools(body)
        messages = list(map(FORMAT.read, input_of(body)))
        return ModelRequest(
            streamed=body.get("stream") is True,
            user=text(body, "user") or text(body, "safety_identifier"),
            model=text(body, "model"),
            declarations=declarations,
            allowed=allowed,
            history=history_of(messages, splits_replies=FORMAT.splits_replies, continues=continues(body) or None),
            messages=messages,
            is_changed=is_changed,
        )

    def mend(self, response: Json) -> Json:
        return with_distinct_ids(response)

    def unforced(self, body: Json) -> Json:
        choice = body.get("tool_choice")
        if choice == "required":
            return body | {"tool_choice": "auto"}
        if not isinstance(choice, dict):
            return body
        limit = choice if choice.get("type") == "allowed_tools" else {"type": "allowed_tools", "tools": [choice]}
        return body | {"tool_choice": limit | {"mode": "auto"}}

    def set_call_ids(self, response: Json, ids: Mapping[int, str]) -> None:
        # A provider that has stored the call takes a result only under its own id.
        if response.get("store") is True or response.get("conversation") or response.get("previous_response_id"):
            return
        for position, item in numbered(output_of(response)):
            if position is not None and position in ids and "call_id" in item:
                item["call_id"] = ids[position]

    def own_response(self, body: Json, calls: Sequence[tuple[Json, int]]) -> Json:
        proposed = (dict(numbered(output_of(response)))[position] for response, position in calls)
        output = [
            item | {"id": OWN_ITEM + uuid4().hex} | ({"call_id": own_call_id()} if "call_id" in item else {})
            for item in proposed
        ]
        usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return {
            "id": f"resp_{own_call_id()}",
            "object": "response",
            "created_at": int(time.time()),
            "model": text(body, "model") or "",
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": output,
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": items(body.get("tools")),
            "usage": usage | details,
        }

    def unsent(self, body: Json) -> Json | None:
        """The app may go on from the gate's response by its id, which the provider has never heard of."""
        if body.get("store") is False and not continues(body):
            return None
        return {"previous_response_id": body.get("previous_response_id"), "input": input_of(body)}

    def handles(self, body: Json, rounds: Sequence[Round]) -> list[str]:
        if body.get("conversation"):
            names = [continues(body)]
        else:
            names = [text(one.response, "id") for one in rounds]
            names += [] if rounds[-1].passed else [reasoning_id(output_of(one.response)) for one in rounds]
            names += [own_message_id(rounds[-1])] if rounds[-1].answers and not rounds[-1].passed else []
        return list(filter(None, names))

    def mend_history(self, body: Json, as_read: Sequence[Message] | None = None) -> bool:
        """A reference to a message that the gate wrote has served to find its reply. The provider would refuse it."""
        given = items(body.get("input"))
        kept = [item for item in given if not own_reference(item)]
        if has_dropped := len(kept) < len(given):
            body["input"] = kept
        return super().mend_history(body, None if has_dropped else as_read) or has_dropped

    def restore(self, body: Json, replied: Replied, rounds: Sequence[Round]) -> None:
        given = body["input"] = input_of(body)
        seen = given[replied.start : replied.end]
        is_continued = replied.start == 0 and replied.handle is not None and replied.handle == continues(body)
        if is_continued and (unsent := rounds[-1].unsent):
            body.pop("previous_response_id", None)
            if unsent["previous_response_id"]:
                body["previous_response_id"] = unsent["previous_response_id"]
            own_calls = [item for _, item in as_input(rounds[-1].response, body)]
            given[: replied.end] = [*unsent["input"], *own_calls, *self._results(rounds[-1], seen)]
        elif is_continued:
            # The provider has every round, but a stream went by the id of the first.
            if body.get("previous_response_id"):
                body["previous_response_id"] = rounds[-1].response.get("id")
            given[: replied.end] = self._results(rounds[-1], seen)
        else:
            # The gate's own text is an item of its own, which stays.
            rounds, _ = self.ending(replied, rounds)
            given[replied.start : replied.end] = self._in_full(body, seen, rounds)

    def _in_full(self, body: Json, seen: list[Any], rounds: Sequence[Round]) -> list[Any]:
        """Replace the items that the app saw of a reply with all of its rounds. Items that the app added stay."""
        *earlier, last = rounds
        results = [item for item in seen if is_result(item)]
        restored = [item for one in earlier for item in self._exchange(one, body)]
        restored += [item for _, item in as_input(last.response, body)] + self._results(last, results)
        said = [item for one in rounds for item in output_of(one.response)]
        is_ours = [is_result(item) or _is_among(item, said) for item in seen]
        first = is_ours.index(True) if any(is_ours) else 0
        after = [item for item, ours in zip(seen[first:], is_ours[first:], strict=True) if not ours]
        return seen[:first] + restored + after

    def _results(self, last: Round, from_app: list[Json]) -> list[Json]:
        """The gate's answers and the app's results, in the order of the calls."""
        answers, unplaced, results = self.answers(last), list(from_app), []
        for position, call in enumerate(self.dialect.read(last.response).calls):
            if position in answers:
                results += answers[position]
            elif result := next((one for one in unplaced if _answered_id(one) == call.wire["id"]), None):
                unplaced.remove(result)
                results.append(result)
        return results + unplaced

    def _exchange(self, answered: Round, body: Json) -> list[Json]:
        return [item for _, item in as_input(answered.response, body)] + self._results(answered, [])

    def next_request(self, body: Json, last: Round) -> Json:
        if body.get("conversation") and not last.is_own:
            # The provider has added the input and the output to it.
            return body | {"input": self._results(last, [])}
        # Not by `previous_response_id`, since the provider may store nothing.
        return body | {"input": input_of(body) + self._exchange(last, body)}

    def reply(self, rounds: Sequence[Round], fallback: str | None = None) -> Json:
        *earlier, last = rounds
        output = [item for one in earlier for item in run_by_provider(one)]
        output += for_app(last) if fallback is None else [*run_by_provider(last), own_message(fallback, last)]
        return whole(rounds, output, fell_back=fallback is not None)

    def stream(self, body: Json) -> Stream:
        return ResponsesStream()


def _answered_id(result: Json) -> str | None:
    return text(result, "call_id", "approval_request_id", "id")


def _is_among(item: Json, said: list[Json]) -> bool:
    """Frameworks write the history in their own way: they drop ids, send references, and join texts."""
    if any(item.get(name) and item[name] == one.get(name) for one in said for name in ("id", "call_id")):
        return True
    is_message = text(item, "role") == "assistant"
    return is_message and without_spaces(text_of(item)) in without_spaces("".join(map(text_of, said)))


def input_of(body: Json) -> list[Any]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else items(given)


def continues(body: Json) -> str | None:
    """The id of the response or conversation that holds the earlier history at the provider."""
    return text(body, "previous_response_id") or text(body, "conversation") or text(body.get("conversation"), "id")


def forget_own_ids(body: Json) -> bool:
    """Remove the ids of messages that the gate wrote, which the provider would refuse. True if there were any."""
    given = (item for item in items(body.get("input")) if not own_reference(item))
    own = [item for item in given if (text(item, "id") or "").startswith(OWN_MESSAGE)]
    for item in own:
        del item["id"]
    return bool(own)


def _offered_tools(body: Json) -> tuple[list[Any], frozenset[str] | None]:
    """The declared tools, and the names that the model may call now. None stands for all of them."""
    tools = _Tools()
    tools.add(body.get("tools"))
    for item in items(body.get("input")):
        if text(item, "type") in ("additional_tools", "tool_search_output"):
            tools.add(item.get("tools"))
        elif text(item, "type") == "configuration_update":
            tools.update(item.get("tools"))
    choice, allowed = body.get("tool_choice"), tools.active
    if choice == "none":
        allowed = set()
    elif isinstance(choice, dict):
        chosen = items(choice.get("tools")) if choice.get("type") == "allowed_tools" else [choice]
        allowed = allowed & {name for reference in chosen for name in tools.chosen_by(reference)}
    return list(tools.declared.values()), None if allowed == tools.declared.keys() else frozenset(allowed)


class _Tools:
    """The tools of a conversation, as it goes on."""

    def __init__(self) -> None:
        self.declared: dict[str, Json] = {}
        self.active: set[str] = set()
        # The full names, by a namespace's name and by a member's own.
        self._in_namespace: dict[str | None, set[str]] = {}
        self._members: dict[str | None, set[str]] = {}

    def add(self, entries: Any) -> None:
        for entry in items(entries):
            if reference := field(entry, "reference"):
                self.active |= self._named_by(reference) & self.declared.keys()
                continue
            namespace = text(entry, "name") if text(entry, "type") == "namespace" else None
            for member in items(entry.get("tools")) if namespace else [entry]:
                for function in _as_functions(member):
                    self._declare(function, namespace)

    def _declare(self, function: Json, namespace: str | None) -> None:
        name = tool_name(function["name"], namespace)
        self.declared[name] = {"type": "namespace", "name": namespace, "tools": [function]} if namespace else function
        self.active.add(name)
        if namespace:
            self._in_namespace.setdefault(namespace, set()).add(name)
            self._members.setdefault(function["name"], set()).add(name)

    def update(self, change: Any) -> None:
        if field(change, "replace") is not None:
            self.active.clear()
        self.add(field(change, "replace", "add"))
        for reference in items(field(change, "remove")):
            # All MCP servers are one tool here, so withdrawing one server leaves it.
            if text(reference, "type") != "mcp":
                self.active -= self._named_by(reference)

    def chosen_by(self, reference: Any) -> set[str]:
        """`tool_choice` may name a namespace's member without the namespace."""
        names = self._named_by(reference)
        return names if names <= self.declared.keys() else self._members.get(text(reference, "name"), set())

    def _named_by(self, reference: Any) -> set[str]:
        kind, name = text(reference, "type") or "", text(reference, "name")
        if kind == "namespace":
            return self._in_namespace.get(name, set())
        if kind in ("function", "custom") and name:
            return {tool_name(name, text(reference, "namespace"))}
        return set(_RUN_BY_APP.get(kind, ()))


def _as_functions(tool: Any) -> Iterator[Json]:
    kind, name = text(tool, "type") or "", text(tool, "name")
    if kind == "function" and name:
        yield tool
    elif kind == "custom" and name:
        schema = open_schema(is_free_text=True)
        yield {"type": "function", "name": name, "description": text(tool, "description"), "parameters": schema}
    elif kind in _RUN_BY_APP and not _is_left_to_provider(tool):
        yield from ({"type": "function", "name": one, "parameters": open_schema()} for one in _RUN_BY_APP[kind])


def _is_left_to_provider(tool: Json) -> bool:
    if tool["type"] == "tool_search":
        return tool.get("execution") != "client"
    return tool["type"] == "mcp" and tool.get("require_approval") == "never"


PROTOCOL = OpenAIResponsesProtocol()
