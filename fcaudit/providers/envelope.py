"""Helpers for reading a provider's JSON around a call's arguments: fields, ids, names and finish reasons.

An SDK's dump fills unused keys with null, so a null here always means absent. A gateway passes on the finish reason
of whichever model is behind it, so one list of reasons serves every dialect.
"""

import json
import re
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar
from uuid import uuid4

from fcaudit.policy.jsontext import JsonError, dumps, loads, plain, printable
from fcaudit.providers.values import DialectError, Json, Proposal, ProposedCall

Call = TypeVar("Call")
LABEL_LIMIT = 200
# Far past any name that can be registered, so only an unknown name is ever echoed short.
ECHOED_NAME_LIMIT = 512
# Where one format or another keeps a call's arguments.
ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_KINDS = {type(None): "null", bool: "a boolean", int: "a number", float: "a number", str: "text", list: "a list"}
# Besides the providers' own: Together's `eos`, TGI's `eos_token`, and Cohere's `COMPLETE` and `TOOL_CALL`.
_AFTER_TEXT = ("stop", "stop_sequence", "end_turn", "eos", "eos_token", "complete", "completed")
_AFTER_CALLS = ("tool_calls", "tool_call", "function_call", "tool_use", "requires_action")
# A reason that contains one of these means a response that was cut off, even if `stop` is reported beside it.
# An unknown reason counts as cut off too.
_CUTS = (
    *("length", "max_token", "max_output", "context_window", "incomplete", "pause_turn", "continuation", "compaction"),
    *("abort", "cancel", "error", "fail", "repetition", "insufficient_system_resource", "time_limit", "token_limit"),
    *("content_filter", "safety", "recitation", "blocklist", "prohibited", "spii", "sensitive", "guardrail", "refusal"),
    *("malformed", "unexpected_tool_call", "too_many_tool_calls"),
)
# The model ran out of room or time, was filtered, or refused. Asking again would only cost as much again.
_FINAL = (
    *("length", "max_token", "max_output", "max_messages", "context_window", "token_limit", "incomplete"),
    *("time_limit", "deadline", "continuation", "refusal", "content_filter", "safety", "recitation", "blocklist"),
    *("prohibited", "spii", "sensitive", "guardrail", "language", "model_armor", "escalation", "pup_limited"),
)
# LangChain joins the reasons of a stream's chunks, as in `tool_callstool_calls`. Each one must be a normal end.
_NORMAL = re.compile(f"(?:{'|'.join(_AFTER_TEXT + _AFTER_CALLS)})+")


def kind_of(value: Any) -> str:
    if isinstance(value, dict):
        return "an object"
    return _KINDS.get(type(value), "malformed JSON (a repeated key, an impossible number or too much nesting)")


def field(holder: Any, *spellings: str) -> Any:
    """The value of the first of these keys that is set, or None. `holder` need not be an object."""
    if isinstance(holder, dict):
        for key in spellings:
            if (value := holder.get(key)) is not None:
                return value
    return None


def text(holder: Any, *spellings: str) -> str | None:
    value = field(holder, *spellings)
    return value if isinstance(value, str) else None


def has(holder: Any, *keys: str) -> bool:
    """Whether any of these keys is there, even as null."""
    return isinstance(holder, dict) and not holder.keys().isdisjoint(keys)


def without(holder: Json, keys: Iterable[str]) -> Json:
    """A copy that lacks these keys."""
    copy = dict(holder)
    for key in keys:
        copy.pop(key, None)
    return copy


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def an_object(value: Any, where: str) -> Json:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise DialectError(f"`{where}` must be an object, but is {kind_of(value)}.")
    return value


def objects(value: Any, where: str) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise DialectError(f"`{where}` must be a list, but is {kind_of(value)}.")
    for index, item in enumerate(value):
        if not isinstance(item, dict):
            raise DialectError(f"`{where}[{index}]` must be an object, but is {kind_of(item)}.")
    return value


def only_one(value: Any, where: str) -> Json | None:
    alternatives = objects(value, where)
    if len(alternatives) > 1:
        raise DialectError(
            f"The proposal has {len(alternatives)} {where}, which are alternatives. Send only the one that you keep."
        )
    return alternatives[0] if alternatives else None


def model_message(value: Any, where: str) -> Json:
    message = an_object(value, where)
    role = message.get("role")
    if role not in (None, "", "assistant", "model"):
        raise DialectError(f"The proposal is not the model's message: its role is '{label(role)}'.")
    return message


def stream_fragment(sign: str) -> DialectError:
    return DialectError(f"The proposal is a stream fragment ({sign}). Send the whole response once it has ended.")


def label(value: Any) -> str | None:
    """A finish reason or a model's name, safe to store and show."""
    if value is None:
        return None
    return printable(value if isinstance(value, str) else dumps(value), LABEL_LIMIT)


def finished(calls: Iterable[ProposedCall], reason: Any, model: Any = None, *, has_settled: bool = False) -> Proposal:
    """A complete response. It counts as truncated if its finish reason is missing or unknown, or announces calls
    that are not there.

    `has_settled` says that it holds calls which need no answer, such as a search that the provider ran.
    """
    found = tuple(calls)
    lost_calls = announces_calls(reason) and not (found or has_settled)
    return ended(found, reason, model, is_whole=is_normal(reason) and not lost_calls)


def ended(calls: Iterable[ProposedCall], reason: Any, model: Any, *, is_whole: bool) -> Proposal:
    return Proposal(tuple(calls), label(reason) or None, not is_whole, label(model) or None)


def arguments_at(call: Json, key: str) -> Any:
    """Refuses arguments under another format's key: ignoring `args` would run the call with no arguments."""
    if call.get(key) is None and (other := next(filter(call.get, ARGUMENT_KEYS), None)):
        raise DialectError(f"A call has `{other}`, but this dialect keeps a call's arguments in `{key}`.")
    return call.get(key)


def proposed(name: Any, arguments: Any, call_id: Any, *, is_function: bool = True, **more: Any) -> ProposedCall:
    if not (is_named := isinstance(name, str)):
        name, is_function = label(name) or "", False
    if not isinstance(call_id, str | None):
        call_id = plain(call_id) if isinstance(call_id, int | float) else label(call_id)
    address = {"id": call_id, "name": name[:ECHOED_NAME_LIMIT]} | {key: value for key, value in more.items() if value}
    return ProposedCall(name, arguments, address, is_function, is_named)


def is_as_written(written: Any, checked: Json) -> bool:
    """Whether the checks left a call's arguments as they were, so that the app can have the provider's own text."""
    try:
        value = loads(written) if isinstance(written, str) else {} if written is None else written
    except JsonError:
        return False
    # `==` would miss the fixup of 30.0 to 30.
    return json.dumps(plain(value), sort_keys=True) == json.dumps(plain(checked), sort_keys=True)


def json_or_text(written: Any) -> Any:
    """Text that is not JSON stays text, so that the checks can name its fault and the audit shows it."""
    try:
        return loads(written) if isinstance(written, str) else written
    except JsonError:
        return written


def free_text(checked: Json) -> str:
    """The input of a custom tool, which is judged as `{"input": text}`."""
    value = checked.get("input", "")
    return value if isinstance(value, str) else as_text(value)


def unanswered(calls: Iterable[tuple[Hashable, Call]], answers: Iterable[Hashable]) -> list[Call]:
    """Drop the calls that the proposal itself answers. Ids can repeat, so each answer settles one call, in order."""
    remaining: dict[Hashable, int] = {}
    for key in answers:
        remaining[key] = remaining.get(key, 0) + 1
    waiting = []
    for key, call in calls:
        if remaining.get(key):
            remaining[key] -= 1
        else:
            waiting.append(call)
    return waiting


def id_text(address: Json) -> str:
    """The call's id for a field that must be a string."""
    return "" if address.get("id") is None else str(address["id"])


def name_text(address: Json) -> str:
    """The call's name for a field that may not be empty."""
    return address.get("name") or "unnamed"


def is_error(model_reply: Json) -> bool:
    return "error" in model_reply


def as_text(value: Any) -> str:
    # Escapes would cost the model tokens, and make other scripts hard for it to read.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def without_spaces(words: str) -> str:
    """The text without whitespace. It works in slices, as a list of all words takes ten times a text's memory."""
    step = 2**16
    return "".join("".join(words[start : start + step].split()) for start in range(0, len(words), step))


def give_distinct_ids(calls: Iterable[dict[str, Any]], prefix: str, *, key: str = "id") -> None:
    """Some compatible servers give calls no id, or the same one. Their results could not be told apart."""
    seen = set()
    for call in calls:
        if not text(call, key) or call[key] in seen:
            call[key] = f"{prefix}{uuid4().hex[:24]}"
        seen.add(call[key])


def is_normal(reason: Any) -> bool:
    return bool(_NORMAL.fullmatch(_spelling(reason)))


def announces_calls(reason: Any) -> bool:
    return is_normal(reason) and any(word in _spelling(reason) for word in _AFTER_CALLS)


def is_known_cut(reason: Any) -> bool:
    spelling = _spelling(reason)
    return any(word in spelling for word in _CUTS)


def is_final(reason: Any) -> bool:
    spelling = _spelling(reason)
    return any(word in spelling for word in _FINAL)


def prevailing(earlier: Any, later: Any) -> Any:
    """Of two finish reasons for one response, the later. But `stop` never overrides an earlier `length`."""
    return later if later and (not earlier or is_normal(earlier)) else earlier


def _spelling(reason: Any) -> str:
    return reason.lower().replace("-", "_") if isinstance(reason, str) else ""
