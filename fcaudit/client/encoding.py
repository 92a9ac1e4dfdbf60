"""What the client sends, as JSON: an SDK's response, a function's result, and the user's words."""

import base64
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from fcaudit.policy.jsontext import plain

_LARGEST_RESULT = 2**20
_TOO_LARGE = b'"[result omitted: over 1 MiB]"'
_BINARY = b'"[result omitted: binary data]"'
# Gemini's SDK adds these to a response. The second holds the whole conversation.
_NOT_THE_MODELS = {"sdk_http_response", "automatic_function_calling_history"}
# How much of the user's words a turn carries, in characters and in messages. It needs room for the proposal too.
_MOST_TEXT = 100_000
_MOST_MESSAGES = 100


def unpacked(response: Any) -> Any:
    """An SDK's object as dicts and lists. Not pydantic's JSON mode, which would turn a NaN argument into null."""
    # An app that has not loaded pydantic holds none of its models.
    if (pydantic := sys.modules.get("pydantic")) and isinstance(response, pydantic.BaseModel):
        return response.model_dump(by_alias=True, exclude_none=True, exclude=_NOT_THE_MODELS, warnings=False)
    if isinstance(response, dict):
        return {name: unpacked(value) for name, value in response.items()}
    return [unpacked(item) for item in response] if isinstance(response, list | tuple) else response


def _jsonable(value: Any) -> Any:
    """Only for what `json` cannot write, such as a date. So most programs never load pydantic for it."""
    from pydantic_core import to_jsonable_python

    return base64.b64encode(value).decode() if isinstance(value, bytes) else to_jsonable_python(value, fallback=str)


def _utf8(text: str) -> bytes:
    # A lone surrogate becomes its JSON escape.
    return text.encode(errors="backslashreplace")


def encode(value: Any) -> bytes:
    return _utf8(json.dumps(value, default=_jsonable, ensure_ascii=False, separators=(",", ":")))


def encode_result(result: Any) -> bytes:
    """Never raises: whatever the result is like, the call has succeeded."""
    if isinstance(result, str):
        # With a byte order mark, the text of a refusal would not be read as JSON.
        result = result.removeprefix("\ufeff")
    if not isinstance(result, bytes | bytearray | memoryview):
        for encoder in (_as_json_text, encode, lambda value: encode(str(value))):
            with suppress(Exception):
                text = encoder(result)
                return text if len(text) <= _LARGEST_RESULT else _TOO_LARGE
    return _BINARY


def _as_json_text(result: Any) -> bytes:
    """Many tools return their object as text, where the paths of `redact` and `grants` would not reach it."""
    if not isinstance(result, str) or not isinstance(json.loads(text := _utf8(result).decode()), dict | list):
        raise ValueError("This is not the text of an object or an array.")
    return text.encode()


def newest_that_fit(texts: Sequence[str]) -> list[str]:
    """The newest of the user's messages that fit in a turn, in their original order. None is cut short."""
    newest_first = [plain(text) for text in reversed(texts) if len(text) <= _MOST_TEXT][:_MOST_MESSAGES]
    fitting = sum(total <= _MOST_TEXT for total in accumulate(map(len, newest_first)))
    return newest_first[:fitting][::-1]
