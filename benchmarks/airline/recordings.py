"""The recorded conversations, as the calls that the model made in each."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Step:
    """One call of the model's."""

    tool: str
    # The model's own message, in the `openai-chat` dialect.
    message: dict
    result: Any
    # The user's messages so far.
    said: list[str]
    # `right`, `wrong` or `no_effect`, for a write.
    label: str | None


@dataclass(frozen=True)
class Conversation:
    name: str
    actor: str
    steps: list[Step]


def conversations(folder: Path) -> list[Conversation]:
    records = map(json.loads, (folder / "conversations.jsonl").read_text().splitlines())
    return [Conversation(one["conversation"], one["actor"], list(_steps(one))) for one in records]


def _steps(record: dict) -> Iterator[Step]:
    labels = {write["message"]: write["label"] for write in record["writes"]}
    messages, said = record["messages"], []
    for index, message in enumerate(messages):
        if message["role"] == "user":
            said = [*said, message["content"]]
        elif message.get("tool_calls"):
            (call,) = message["tool_calls"]
            result = _parsed(messages[index + 1]["content"])
            yield Step(call["function"]["name"], message, result, said, labels.get(index))


def _parsed(content: str) -> Any:
    return json.loads(content) if content.startswith(("{", "[")) else content
