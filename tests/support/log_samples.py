"""One record of each format of log. Each holds the same exchange: after looking up an order, the model refunds it."""

import json
from datetime import UTC, datetime

AT = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
MODEL, USER, SESSION, TRACE = "model-1", "u-7", "chat-3", "5b8efff798038103d269b633813fc60c"
ARGUMENTS = '{"order_id": "A1", "amount": 30}'
RESULT = '{"total": 30}'
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}}}
TOOL = {"type": "function", "function": {"name": "refund", "description": "Refund an order.", "parameters": SCHEMA}}


def call(name="refund", arguments=ARGUMENTS, call_id="call_2"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


LOOKUP = call("get_order", '{"order_id":"A1"}', "call_1")
HISTORY = [
    {"role": "user", "content": "Refund A1."},
    {"role": "assistant", "content": None, "tool_calls": [LOOKUP]},
    {"role": "tool", "content": RESULT, "tool_call_id": "call_1"},
]


def message(**changes):
    return {"role": "assistant", "content": None, "tool_calls": [call(**changes)]}


def completion(**changes):
    choice = {"index": 0, "message": message(**changes), "finish_reason": "tool_calls"}
    return {"object": "chat.completion", "created": int(AT.timestamp()), "model": MODEL, "choices": [choice]}


def anthropic_message(name="refund", arguments=ARGUMENTS, call_id="call_2"):
    block = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
    return {"type": "message", "role": "assistant", "model": MODEL, "content": [block], "stop_reason": "tool_use"}


def gemini_response(name="refund", arguments=ARGUMENTS, call_id="call_2"):
    part = {"functionCall": {"id": call_id, "name": name, "args": json.loads(arguments)}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "modelVersion": MODEL}


def openai_batch(**changes):
    response = {"status_code": 200, "request_id": "req_1", "body": completion(**changes)}
    return {"id": "batch_req_1", "custom_id": SESSION, "response": response, "error": None}


def anthropic_batch(**changes):
    return {"custom_id": SESSION, "result": {"type": "succeeded", "message": anthropic_message(**changes)}}


def gemini_batch(**changes):
    return {"key": SESSION, "response": gemini_response(**changes)}


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": key_values(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if type(value) is int:
        return {"intValue": str(value)}
    return {} if value is None else {{str: "stringValue", bool: "boolValue", float: "doubleValue"}[type(value)]: value}


def key_values(values):
    return [{"key": key, "value": any_value(value)} for key, value in values.items()]


NANOSECONDS = str(int(AT.timestamp()) * 10**9)
CHAT_SPAN = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": MODEL,
    "gen_ai.conversation.id": SESSION,
    "user.id": USER,
}


def span(values, span_id="a1", **more):
    return {
        "traceId": TRACE,
        "spanId": span_id,
        "endTimeUnixNano": NANOSECONDS,
        "attributes": key_values(values),
    } | more


def spans(*entries):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": list(entries)}]}]}


def genai_content(name="refund", arguments=ARGUMENTS, call_id="call_2"):
    lookup = {"type": "tool_call", "id": "call_1", "name": "get_order", "arguments": {"order_id": "A1"}}
    proposed = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
    return {
        "gen_ai.input.messages": [
            {"role": "user", "parts": [{"type": "text", "content": "Refund A1."}]},
            {"role": "assistant", "parts": [lookup]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "response": RESULT}]},
        ],
        "gen_ai.output.messages": [{"role": "assistant", "parts": [proposed], "finish_reason": "tool_call"}],
        "gen_ai.tool.definitions": [{"type": "function"} | TOOL["function"]],
    }


def otlp(**changes):
    return spans(span(CHAT_SPAN | {key: json.dumps(value) for key, value in genai_content(**changes).items()}))


def langfuse(**changes):
    return {
        "id": "obs-1",
        "traceId": TRACE,
        "type": "GENERATION",
        "startTime": "2026-03-02T09:29:58.000Z",
        "endTime": "2026-03-02T09:30:00.000Z",
        "model": MODEL,
        "userId": USER,
        "sessionId": SESSION,
        "input": {"messages": HISTORY, "tools": [TOOL]},
        "output": message(**changes),
    }


def serialized(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", kind], "kwargs": fields}


def langsmith(name="refund", arguments=ARGUMENTS, call_id="call_2"):
    lookup = {"type": "tool_call", "id": "call_1", "name": "get_order", "args": {"order_id": "A1"}}
    proposed = {"type": "tool_call", "id": call_id, "name": name, "args": json.loads(arguments)}
    prompt = [
        serialized("HumanMessage", content="Refund A1."),
        serialized("AIMessage", content="", tool_calls=[lookup]),
        serialized("ToolMessage", content=RESULT, tool_call_id="call_1"),
    ]
    answer = serialized("AIMessage", content="", tool_calls=[proposed], invalid_tool_calls=[])
    generation = {"text": "", "generation_info": {"finish_reason": "tool_calls"}, "message": answer}
    return {
        "id": "run-1",
        "trace_id": TRACE,
        "session_id": "the-project",
        "run_type": "llm",
        "start_time": "2026-03-02T09:29:58",
        "end_time": "2026-03-02T09:30:00",
        "inputs": {"messages": [prompt]},
        "outputs": {"generations": [[generation]]},
        "extra": {
            "invocation_params": {"tools": [TOOL]},
            "metadata": {"ls_model_name": MODEL, "thread_id": SESSION, "user_id": USER},
        },
    }


# Each takes `name`, `arguments` (as JSON text) and `call_id`.
BUILDERS = (openai_batch, anthropic_batch, gemini_batch, otlp, langfuse, langsmith)
