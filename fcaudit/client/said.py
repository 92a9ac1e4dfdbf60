"""The user's own words in a conversation's messages, in any dialect.

Rules trust them. Several dialects carry a tool's result in a message with the user's role, so only plain text counts.
"""

from itertools import accumulate
from typing import Any

from fcaudit.checks.jsontext import plain
from fcaudit.client.encoding import unpacked

# In characters. The turn's body must have room for the proposal too.
_MOST_TEXT = 100_000
_MOST_MESSAGES = 100
_TEXT_TYPES = (None, "text", "input_text")
_RESULT_KEYS = ("toolResult", "functionResponse", "function_response", "tool_call_id", "tool_use_id")


def said_in(messages: list[Any], dialect: str) -> list[str]:
    """Oldest first. Of a very long conversation, the newest messages that fit, each of them whole."""
    texts = [_words(message) for message in unpacked(messages) if _is_users(message, dialect)]
    newest_first = [plain(text) for text in reversed(texts) if 0 < len(text) <= _MOST_TEXT][:_MOST_MESSAGES]
    fitting = sum(total <= _MOST_TEXT for total in accumulate(map(len, newest_first)))
    return newest_first[:fitting][::-1]


def _is_users(message: Any, dialect: str) -> bool:
    if isinstance(message, dict):
        return message.get("role") == "user" or message.get("type") == "user_input"
    # Gemini's SDK takes a bare string for a user's message.
    return isinstance(message, str) and dialect == "gemini"


def _words(message: Any) -> str:
    content = message if isinstance(message, str) else message.get("content") or message.get("parts")
    parts = content if isinstance(content, list) else [content]
    # Text beside a result may be the app's remark on it, or the rest of that result.
    if any(map(_is_result, [message, *parts])):
        return ""
    return "\n".join(filter(None, map(_text, parts)))


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and (
        str(part.get("type")).endswith(("_result", "_output")) or any(map(part.get, _RESULT_KEYS))
    )


def _text(part: Any) -> str:
    text = part.get("text") if isinstance(part, dict) and part.get("type") in _TEXT_TYPES else part
    return text if isinstance(text, str) else ""
