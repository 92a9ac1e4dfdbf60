"""Whole responses as each provider sends them, and a reader for what fcaudit sends back."""

import json


def proposal(dialect, calls):
    """A response that proposes each `(name, arguments)`. Text arguments are put in as they are.

    An MCP request holds exactly one call.
    """
    return _BUILDERS[dialect](
        [(f"call_{index}", name, arguments) for index, (name, arguments) in enumerate(calls)],
    )


def answers(dialect, append):
    """What the model is told of each call, in order."""
    match dialect:
        case "openai-chat" | "ollama":
            return [json.loads(message["content"]) for message in append]
        case "openai-responses":
            return [json.loads(item["output"]) for item in append]
        case "anthropic":
            return [json.loads(block["content"]) for message in append for block in message["content"]]
        case "gemini":
            return [part["functionResponse"]["response"] for content in append for part in content["parts"]]
        case "gemini-interactions":
            return [step["result"] for step in append]
        case "bedrock":
            return [block["toolResult"]["content"][0]["json"] for message in append for block in message["content"]]
        case "mcp":
            return [json.loads(reply.get("result", reply)["content"][0]["text"]) for reply in append]
        case "plain":
            return [{key: value for key, value in item.items() if key not in ("id", "name")} for item in append]
    raise ValueError(dialect)


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _openai_chat(calls):
    message = {"role": "assistant", "content": None if calls else "Done."}
    if calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": _text(arguments)}}
            for call_id, name, arguments in calls
        ]
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop", "message": message}
    return {"id": "chatcmpl-7", "object": "chat.completion", "created": 7, "model": "test-model", "choices": [choice]}


def _openai_responses(calls):
    output = [
        {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "name": name,
            "arguments": _text(arguments),
            "status": "completed",
        }
        for call_id, name, arguments in calls
    ]
    return {
        "id": "resp_7",
        "object": "response",
        "created_at": 7,
        "model": "test-model",
        "status": "completed",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": [{"type": "reasoning", "id": "rs_7", "summary": []}, *output],
    }


def _anthropic(calls):
    uses = [{"type": "tool_use", "id": call_id, "name": name, "input": arguments} for call_id, name, arguments in calls]
    return {
        "id": "msg_7",
        "type": "message",
        "role": "assistant",
        "model": "test-model",
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": 70, "output_tokens": 7},
        "content": [{"type": "text", "text": "One moment."}, *uses],
    }


def _gemini(calls):
    parts = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    if parts:
        parts[0]["thoughtSignature"] = "c2lnbmVk"
    content = {"role": "model", "parts": [{"text": "One moment."}, *parts]}
    return {
        "responseId": "r7",
        "modelVersion": "test-model",
        "candidates": [{"finishReason": "STOP", "content": content}],
    }


def _gemini_interactions(calls):
    steps = [
        {"type": "function_call", "id": call_id, "name": name, "arguments": arguments}
        for call_id, name, arguments in calls
    ]
    said = {"type": "model_output", "content": [{"type": "text", "text": "One moment."}]}
    status = "requires_action" if calls else "completed"
    return {"id": "int_7", "model": "test-model", "status": status, "steps": [said, *steps]}


def _bedrock(calls):
    uses = [{"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}} for call_id, name, arguments in calls]
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": "One moment."}, *uses]}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": 70, "outputTokens": 7, "totalTokens": 77},
        "metrics": {"latencyMs": 7},
    }


def _ollama(calls):
    message = {"role": "assistant", "content": "" if calls else "Done."}
    if calls:
        message["tool_calls"] = [{"function": {"name": name, "arguments": arguments}} for _, name, arguments in calls]
    return {"model": "test-model", "done": True, "done_reason": "stop", "message": message}


def _mcp(calls):
    [(_, name, arguments)] = calls
    return {"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


def _plain(calls):
    return [{"id": call_id, "name": name, "arguments": arguments} for call_id, name, arguments in calls]


_BUILDERS = {
    "openai-chat": _openai_chat,
    "openai-responses": _openai_responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "gemini-interactions": _gemini_interactions,
    "bedrock": _bedrock,
    "ollama": _ollama,
    "mcp": _mcp,
    "plain": _plain,
}
