"""Gemini's generateContent. `memory` holds the name of the call that each signature was given to.

With `memory["unsigned"]` it is one of the models that sign nothing.
"""

import base64
import json

from tests.support.provider.script import (
    TOKENS_IN,
    TOKENS_OUT,
    Answer,
    Raw,
    Reasoning,
    Written,
    new_id,
    pieces,
    require,
    sign,
)

_USAGE = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT, "totalTokenCount": TOKENS_IN + TOKENS_OUT}


def error(status, message):
    return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}


def frame(event):
    return f"data: {json.dumps(event)}\r\n\r\n"


def _field(part, camel, snake):
    return part.get(camel, part.get(snake))


def read(request, memory):
    require(request.get("contents"), "contents is not specified")
    answers, seen, waiting, last_role = [], set(), [], None
    for content in request["contents"]:
        require(content.get("parts"), "contents.parts must not be empty")
        parts = content["parts"]
        calls = [(part, call) for part in parts if (call := _field(part, "functionCall", "function_call"))]
        results = [result for part in parts if (result := _field(part, "functionResponse", "function_response"))]
        role = content.get("role", "user")
        # The SDK's chat keeps each chunk of a stream as a content of its own.
        if role == "model":
            require(last_role or not calls, "a function call turn must come after a user turn")
            for part, call in calls:
                _check_signature(part, call, memory, is_first=not waiting)
                require(call["name"], "Name cannot be empty.")
                require(isinstance(call.get("args") or {}, dict), "args must be a Struct")
                require(call.get("id") not in seen, f"the id {call.get('id')} is repeated")
                seen |= {call.get("id")} - {None}
                waiting.append(call)
        else:
            pairs = [[(each["name"], each.get("id")) for each in side] for side in (waiting, results)]
            require(len(results) == len(waiting), "the number of function response parts must equal that of the calls")
            for (name, id_), (answered, answered_id) in zip(*pairs, strict=True):
                require(name == answered and answered_id in (None, id_), f"the response to {name} is out of place")
            require(all(isinstance(result["response"], dict) for result in results), "a response must be an object")
            answers += [Answer(result["name"], json.dumps(result["response"])) for result in results]
            waiting = []
        last_role = role
    require(last_role != "model", "the last content must be the user's")
    return answers


def _check_signature(part, call, memory, is_first):
    if signature := _field(part, "thoughtSignature", "thought_signature"):
        standard = base64.b64encode(base64.urlsafe_b64decode(signature)).decode()
        is_dummy = base64.b64decode(standard) == b"skip_thought_signature_validator"
        require(is_dummy or memory.get(standard) == call["name"], "Corrupted thought signature.")
    else:
        require(not is_first or memory.get("unsigned"), f"Function call {call['name']} is missing a thought_signature.")


def write(reply, request, memory):
    head = {"responseId": new_id("response"), "modelVersion": "scripted"}
    candidates, events, last = [], [], []
    for index, choice in enumerate([reply, *reply.alternatives]):
        parts = _parts(choice, memory)
        ending = {"index": index, "finishReason": choice.finish or ("MAX_TOKENS" if choice.cut_off else "STOP")}
        if malformed := next((call for call in choice.calls if call.value is None), None):
            ending["finishReason"] = "MALFORMED_FUNCTION_CALL"
            ending["finishMessage"] = f"Malformed function call: {malformed.name}({malformed.text}"
            parts = [part for part in parts if "functionCall" not in part]
        candidates.append(ending | _content(parts))
        fragments = [fragment for part in parts for fragment in _fragments(part)]
        # The finish reason comes with the last part, unless the test is to see every part before a break.
        kept = [] if reply.breaks or not fragments else [fragments.pop()]
        so_far = head | {"usageMetadata": {"promptTokenCount": TOKENS_IN, "totalTokenCount": TOKENS_IN}}
        events += [so_far | {"candidates": [{"index": index, **_content([each])}]} for each in fragments]
        last.append(ending | _content(kept))
    head["usageMetadata"] = _USAGE
    return Written(head | {"candidates": candidates}, events, [head | {"candidates": last}])


def _content(parts):
    return {"content": {"role": "model", "parts": parts}} if parts else {}


def _fragments(part):
    return [part | {"text": piece} for piece in pieces(part["text"])] if part.get("text") else [part]


def _parts(reply, memory):
    parts = []
    for part in reply.parts:
        if isinstance(part, str):
            parts.append({"text": part})
        elif isinstance(part, Reasoning):
            parts.append({"text": part.text, "thought": True})
        elif isinstance(part, Raw):
            parts.append(dict(part.value))
        else:
            parts.append(
                {"functionCall": {"name": part.name, "args": part.value} | ({"id": part.id} if part.id else {})}
            )
    if not memory.get("unsigned") and (first := next((part for part in parts if "functionCall" in part), None)):
        first["thoughtSignature"] = sign(new_id("thought"))
        memory[first["thoughtSignature"]] = first["functionCall"]["name"]
    return parts
