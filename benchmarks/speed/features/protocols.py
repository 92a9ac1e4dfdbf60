"""The proxy's four protocols, streamed and not. Every reply ends with a call, which the gate checks and passes on."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

from benchmarks.speed.features.rows import Case, Row
from benchmarks.speed.features.site import Site, new_id
from tests.support.api import ok
from tests.support.provider import Call, Reply
from tests.support.tools import parameters

_TOOL = {"name": "get_parcel", "description": "Find a parcel."}
_SCHEMA = parameters(id="string")
_QUESTION = [("user", "Where is my parcel?")]
_LONG_HISTORY = [("user", "And now?"), ("assistant", "It is on its way. " * 220)] * 100 + _QUESTION
# For each feature, its small and its large input: the history, and the reply's text.
# The model streams seven characters in a chunk.
_INPUTS = {
    "Send a history": {"1 message": (_QUESTION, "Wait.. "), "400 kB": (_LONG_HISTORY, "Wait.. ")},
    "Relay a reply": {"1 word": (_QUESTION, "Wait.. "), "2,000 words": (_QUESTION, "Wait.. " * 2000)},
}


def _messages(history: list) -> list[dict]:
    return [{"role": role, "content": text} for role, text in history]


def _chat(history: list, stream: bool) -> tuple[str, dict]:
    tools = [{"type": "function", "function": _TOOL | {"parameters": _SCHEMA}}]
    return "chat/completions", {"model": "m", "stream": stream, "tools": tools, "messages": _messages(history)}


def _responses(history: list, stream: bool) -> tuple[str, dict]:
    tools = [{"type": "function", **_TOOL, "parameters": _SCHEMA}]
    return "responses", {"model": "m", "stream": stream, "tools": tools, "input": _messages(history)}


def _anthropic(history: list, stream: bool) -> tuple[str, dict]:
    tools = [_TOOL | {"input_schema": _SCHEMA}]
    body = {"model": "m", "max_tokens": 9000, "stream": stream, "tools": tools, "messages": _messages(history)}
    return "v1/messages", body


def _gemini(history: list, stream: bool) -> tuple[str, dict]:
    contents = [{"role": "user" if role == "user" else "model", "parts": [{"text": text}]} for role, text in history]
    tools = [{"functionDeclarations": [_TOOL | {"parametersJsonSchema": _SCHEMA}]}]
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return f"v1beta/models/m:{method}", {"tools": tools, "contents": contents}


_PROTOCOLS = {"Chat Completions": _chat, "Responses": _responses, "Anthropic": _anthropic, "Gemini": _gemini}


def proxy(site: Site) -> Iterator[Row]:
    site.app.tool(_TOOL["name"], parameters=_SCHEMA, effect="read", timeout_s=300)

    def ask(base_url: str, key: str, path: str, body: dict) -> str:
        headers = {"Authorization": f"Bearer {key}", "Fcaudit-Actor": "u-7", "Fcaudit-Conversation": new_id()}
        return site.post(f"{base_url}/{path}", body, headers=headers).text

    def case(request: Callable, stream: bool, size: str, history: list, text: str) -> Case:
        model, upstream = site.model(lambda _: Reply(text, Call(_TOOL["name"], {"id": "P-1"}))), new_id()
        ok(site.app.put(f"upstreams/{upstream}", json={"url": model.url}))
        work = partial(ask, f"{site.app.url}/proxy/{upstream}", site.app.key, *request(history, stream))
        direct = partial(ask, model.url, "none", *request(history, stream))
        return Case(
            size, work, lambda reply: _TOOL["name"] in reply and reply.count("Wait") >= text.count("Wait"), direct
        )

    for (feature, inputs), (name, request), stream in product(_INPUTS.items(), _PROTOCOLS.items(), (False, True)):
        cases = (case(request, stream, size, *given) for size, given in inputs.items())
        yield Row(feature, f"Proxy, {name}{', streamed' if stream else ''}", *cases)
