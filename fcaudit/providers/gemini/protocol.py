"""A proxied request to Gemini generateContent: the tools that it offers, and how its history is rewritten."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fcaudit.errors import RequestError
from fcaudit.providers.declarations import open_schema
from fcaudit.providers.envelope import as_text, field, items, text
from fcaudit.providers.gemini.dialect import CALL, FORMAT, RESULT, is_call, parts_of
from fcaudit.providers.gemini.reply import GeminiStream, candidate_of, closing, response_parts, with_parts
from fcaudit.providers.messages import Message, Replied, history_of
from fcaudit.providers.protocol import OWN_CALL, ModelRequest, Protocol, Round, Stream, Unreadable, own_call_id
from fcaudit.providers.values import Json, ProposedCall

_STREAMED = ":streamGenerateContent"
_WITHOUT_CALLS = (":countTokens", ":computeTokens", ":embedContent", ":batchEmbedContents")
_MODELS = re.compile(r"(/v1[a-z0-9]*)?/models(/[^/:]+)?")
_CONTINUATION = ("continuationToken", "continuation_token")
_MALFORMED = "MALFORMED_FUNCTION_CALL"
# As in "Malformed function call: print(default_api.refund(ticket_id=".
_MALFORMED_CALL = re.compile(r"Malformed function call: *(?:print\(|call:)?(?:default_api[.:])?([\w.-]{1,128})(?=[({])")
# Google documents this for a call that its model did not sign.
_DUMMY_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_TOOL_CONFIG = ("toolConfig", "tool_config")
_CALLING = ("functionCallingConfig", "function_calling_config")
_NAMES = ("allowedFunctionNames", "allowed_function_names")
# With `computerUse`, the model calls these as functions that no request declares. Older models use the first group.
_COMPUTER_ACTIONS = (
    *("open_web_browser", "click_at", "hover_at", "type_text_at", "scroll_document", "scroll_at", "wait_5_seconds"),
    *("search", "key_combination", "go_back", "go_forward", "navigate", "drag_and_drop"),
    *("click", "double_click", "triple_click", "middle_click", "right_click", "mouse_down", "mouse_up", "move"),
    *("type", "wait", "press_key", "key_down", "key_up", "hotkey", "take_screenshot", "scroll"),
)


class GeminiProtocol(Protocol):
    dialect_name = "gemini"
    history_key = "contents"

    def gates(self, path: str) -> bool:
        return path.endswith((":generateContent", _STREAMED))

    def lets_through(self, method: str, path: str) -> bool:
        return path.endswith(_WITHOUT_CALLS) if method == "POST" else method == "GET" and bool(_MODELS.fullmatch(path))

    def read(self, path: str, query: Mapping[str, str], body: Json) -> ModelRequest:
        generation = field(body, "generationConfig", "generation_config")
        if field(generation, "candidateCount", "candidate_count") not in (None, 0, 1):
            raise RequestError("Several candidates are alternatives, and the gate cannot judge them all. Ask for one.")
        calling = calling_config(body)
        if field(calling, "streamFunctionCallArguments", "stream_function_call_arguments"):
            raise RequestError("The gate hands out only whole calls. Leave out `streamFunctionCallArguments`.")
        messages = list(map(FORMAT.read, _listed(body.get("contents"))))
        return ModelRequest(
            streamed=path.endswith(_STREAMED),
            in_array=path.endswith(_STREAMED) and "sse" not in (query.get("alt"), query.get("$alt")),
            model=path.rpartition("/")[2].rpartition(":")[0],
            declarations=with_computer_actions(_listed(body.get("tools"))),
            allowed=_allowed_names(body),
            history=history_of(messages, splits_replies=FORMAT.splits_replies),
            messages=messages,
        )

    def mend(self, response: Json) -> Json:
        """Gemini leaves a malformed call out. It is put in here, so that the audit has it and the model is told."""
        parts = response_parts(response)
        if any(field(part, *RESULT) for part in parts):
            raise Unreadable("It holds a result for a call of its own.")
        if not _is_malformed(response) or len(response["candidates"]) > 1:
            return response
        message = text(candidate_of(response), "finishMessage") or ""
        found = _MALFORMED_CALL.match(message)
        call = {"name": found[1], "args": message[found.end() :]} if found else {"name": "", "args": message}
        return with_parts(response, [*parts, {"functionCall": call}])

    def mend_history(self, body: Json, as_read: Sequence[Message] | None = None) -> bool:
        """The provider never gets an id that the gate gave, as some models on Vertex take no id at all."""
        named = (field(part, *CALL, *RESULT) for one in _listed(body.get("contents")) for part in parts_of(one))
        ours = [one for one in named if (text(one, "id") or "").startswith(OWN_CALL)]
        for one in ours:
            del one["id"]
        return super().mend_history(body, None if ours else as_read) or bool(ours)

    def unforced(self, body: Json) -> Json:
        if _mode(body) != "ANY":
            return body
        # AUTO takes no list of names. VALIDATED does, and lets the model answer in text.
        relaxed = calling_config(body) | {"mode": "VALIDATED" if _allowed_names(body) else "AUTO"}
        outer = next(key for key in _TOOL_CONFIG if body.get(key) is not None)
        inner = next(key for key in _CALLING if body[outer].get(key) is not None)
        return body | {outer: body[outer] | {inner: relaxed}}

    def set_call_ids(self, response: Json, ids: Mapping[int, str]) -> None:
        calls = [call for part in response_parts(response) if (call := field(part, *CALL)) is not None]
        for position, call_id in ids.items():
            # A model that gave an id expects it back.
            calls[position]["id"] = calls[position].get("id") or call_id

    def own_response(self, body: Json, calls: Sequence[tuple[Json, int]]) -> Json:
        parts: list[Json] = []
        for response, position in calls:
            proposed = list(filter(is_call, response_parts(response)))
            part = {"functionCall": field(proposed[position], *CALL) | {"id": own_call_id()}}
            # A model that signs its calls signs the first of each reply, and requires that.
            if not parts and "thoughtSignature" in proposed[0]:
                part["thoughtSignature"] = proposed[position].get("thoughtSignature", _DUMMY_SIGNATURE)
            parts.append(part)
        usage = {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0}
        response = {"responseId": own_call_id(), "usageMetadata": usage}
        return with_parts(response, parts or [{"text": ""}], finishReason="STOP", index=0)

    def restore(self, body: Json, replied: Replied, rounds: Sequence[Round]) -> None:
        span = body["contents"][replied.start : replied.end]
        sent = [part for content in span if not _is_model(content) for part in parts_of(content)]
        rounds, own_text = self.ending(replied, rounds)
        by_holder = {id(field(part, *RESULT)): part for part in sent}
        results = {
            position: by_holder[id(call.result.holder)]
            for position, call in zip(sorted(rounds[-1].passed), replied.calls, strict=False)
            if call.result and id(call.result.holder) in by_holder
        }
        restored = [content for each in rounds[:-1] for content in self._exchange(each, {})]
        restored += self._exchange(rounds[-1], results)
        _give_ids_back(results, self.dialect.read(rounds[-1].response).calls)
        placed = {id(part) for part in results.values()}
        if others := [part for part in sent if id(part) not in placed]:
            if not restored or _is_model(restored[-1]):
                restored.append({"role": "user", "parts": []})
            restored[-1]["parts"] += others
        if own_text:
            restored.append({"role": "model", "parts": [{"text": own_text}]})
        body["contents"][replied.start : replied.end] = restored

    def next_request(self, body: Json, last: Round) -> Json:
        # A token continued the response that has now ended.
        following = {key: value for key, value in body.items() if key not in _CONTINUATION}
        return following | {"contents": [*_listed(body.get("contents")), *self._exchange(last, {})]}

    def reply(self, rounds: Sequence[Round], fallback: str | None = None) -> Json:
        return closing(rounds[-1].response, response_parts(rounds[-1].response), rounds, fallback)

    def stream(self, body: Json) -> Stream:
        return GeminiStream()

    def error(self, status: int, code: str, message: str) -> Json:
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "fcaudit"}]
        return {"error": {"code": status, "message": message, "status": name, "details": details}}

    def _exchange(self, round_: Round, from_app: Mapping[int, Json]) -> list[Json]:
        """The model's content and the results for it. Without ids, only their order pairs them with the calls."""
        parts = [part for part in response_parts(round_.response) if part != {"text": ""}]
        by_position = {position: told[0]["parts"][0] for position, told in self.answers(round_).items()} | {**from_app}
        results = [by_position[position] for position in sorted(by_position)]
        if _is_malformed(round_.response):
            # The call that `mend` put in has no signature, so the provider would refuse it. The model is told in text.
            parts.pop()
            results[-1] = {"text": f"Your function call was malformed: {as_text(results[-1]['functionResponse'])}"}
        contents = [{"role": "model", "parts": parts}, {"role": "user", "parts": results}]
        return [content for content in contents if content["parts"]]


def _listed(value: Any) -> list[Any]:
    """The API takes a single object in place of a list."""
    return [value] if isinstance(value, dict) else items(value)


def _is_model(content: Any) -> bool:
    return field(content, "role") == "model"


def _is_malformed(response: Json) -> bool:
    return candidate_of(response).get("finishReason") == _MALFORMED


def _give_ids_back(results: Mapping[int, Json], calls: Sequence[ProposedCall]) -> None:
    """A framework may have made ids up, or dropped them. The restored calls have the model's own."""
    for position, part in results.items():
        result = field(part, *RESULT)
        result.pop("id", None)
        if id_ := calls[position].wire["id"]:
            result["id"] = id_


def with_computer_actions(tools: list[Any]) -> list[Any]:
    uses = (use for tool in tools if (use := field(tool, "computerUse", "computer_use")) is not None)
    if (computer := next(uses, None)) is None:
        return tools
    excluded = items(field(computer, "excludedPredefinedFunctions", "excluded_predefined_functions"))
    functions = (one for tool in tools for one in items(field(tool, "functionDeclarations", "function_declarations")))
    own = {text(function, "name") for function in functions}
    names = [name for name in _COMPUTER_ACTIONS if name not in excluded and name not in own]
    return [*tools, {"functionDeclarations": [{"name": name, "parametersJsonSchema": open_schema()} for name in names]}]


def calling_config(body: Json) -> Any:
    return field(field(body, *_TOOL_CONFIG), *_CALLING)


def _allowed_names(body: Json) -> frozenset[str] | None:
    names = [name for name in items(field(calling_config(body), *_NAMES)) if isinstance(name, str)]
    if _mode(body) == "NONE":
        return frozenset()
    return frozenset(names) if names and _mode(body) in ("ANY", "VALIDATED") else None


def _mode(body: Json) -> str:
    return (text(calling_config(body), "mode") or "").upper()


PROTOCOL = GeminiProtocol()
