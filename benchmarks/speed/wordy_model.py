"""A model provider that speaks all four protocols, and costs next to nothing.

The path begins with the protocol's name and a number of chunks, as in /anthropic/2000/v1/messages. Each chunk is an
HTTP chunk of its own, as providers send them. With 0 chunks, the answer is not streamed. A request that has
the header `X-Answer` gets that as its answer.
"""

import asyncio
import json
import re
import sys
from functools import cache

from benchmarks.speed.tool import Messages

WORD = " lorem"
Events = list[tuple[str | None, dict | str]]


def _chat(chunks: int) -> tuple[dict, Events]:
    head = {"id": "chatcmpl-1", "created": 1, "model": "a-model", "system_fingerprint": "fp_1"}

    def chunk(delta: dict, reason: str | None = None) -> tuple[None, dict]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return None, head | {"object": "chat.completion.chunk", "choices": [choice]}

    choice = {"index": 0, "message": {"role": "assistant", "content": WORD}, "finish_reason": "stop"}
    events = [chunk({"role": "assistant", "content": ""}), *[chunk({"content": WORD})] * chunks, chunk({}, "stop")]
    return head | {"object": "chat.completion", "choices": [choice]}, [*events, (None, "[DONE]")]


def _responses(chunks: int) -> tuple[dict, Events]:
    part = {"type": "output_text", "text": WORD * max(chunks, 1), "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    whole = {"id": "resp_1", "object": "response", "model": "a-model", "status": "completed", "output": [item]}
    at = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    steps = [
        ("created", {"response": whole | {"status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
        ("content_part.added", at | {"part": part | {"text": ""}}),
        *[("output_text.delta", at | {"delta": WORD, "logprobs": []})] * chunks,
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": whole}),
    ]
    return whole, [
        (f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number} | fields)
        for number, (kind, fields) in enumerate(steps)
    ]


def _anthropic(chunks: int) -> tuple[dict, Events]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "a-model", "usage": usage}
    steps = [
        ("message_start", {"message": head | {"content": [], "stop_reason": None}}),
        ("content_block_start", {"index": 0, "content_block": {"type": "text", "text": ""}}),
        *[("content_block_delta", {"index": 0, "delta": {"type": "text_delta", "text": WORD}})] * chunks,
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": "end_turn"}, "usage": usage}),
        ("message_stop", {}),
    ]
    whole = head | {"content": [{"type": "text", "text": WORD}], "stop_reason": "end_turn"}
    return whole, [(kind, {"type": kind} | fields) for kind, fields in steps]


def _gemini(chunks: int) -> tuple[dict, Events]:
    def chunk(words: str, **ending: str) -> dict:
        candidate = {"content": {"parts": [{"text": words}], "role": "model"}, "index": 0, **ending}
        usage = {"promptTokenCount": 1, "totalTokenCount": 2}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "a-model", "responseId": "r-1"}

    return chunk(WORD, finishReason="STOP"), [*[(None, chunk(WORD))] * chunks, (None, chunk("", finishReason="STOP"))]


ANSWERS = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}


def answer_with(protocol: str, message: dict) -> dict:
    """The whole response that an app's history shows as this message."""
    whole, _ = ANSWERS[protocol](0)
    match protocol:
        case "openai-chat":
            return whole | {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        case "openai-responses":
            return whole | {"output": [message]}
        case "anthropic":
            return whole | message
        case _:
            return whole | {"candidates": [{"content": message, "index": 0, "finishReason": "STOP"}]}


def _written(name: str | None, data: dict | str) -> bytes:
    text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
    event = ((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _unstreamed(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


@cache
def _response(protocol: str, chunks: int) -> bytes:
    whole, events = ANSWERS[protocol](chunks)
    if not chunks:
        return _unstreamed(json.dumps(whole).encode())
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"".join(_written(*event) for event in events) + b"0\r\n\r\n"


class Model(Messages):
    def message(self, head, body):
        _, protocol, chunks, *_ = head.split(b" ", 2)[1].decode().split("/")
        dictated = re.search(rb"\r\nx-answer: ([^\r]*)", head, re.IGNORECASE)
        self.transport.write(_unstreamed(dictated[1]) if dictated else _response(protocol, int(chunks)))


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Model, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
