"""An event that the gate has nothing to change in keeps its text. No call may hide in that text."""

import asyncio
from contextlib import aclosing

import pytest

from fcaudit.api.proxy import read_ahead
from fcaudit.providers.anthropic.protocol import PROTOCOL as ANTHROPIC
from fcaudit.providers.gemini.protocol import PROTOCOL as GEMINI
from fcaudit.providers.openai_chat.protocol import PROTOCOL as CHAT
from fcaudit.providers.openai_responses.protocol import PROTOCOL as RESPONSES
from fcaudit.providers.protocol import StreamEvent

OPENINGS = {
    CHAT: [],
    GEMINI: [],
    ANTHROPIC: [
        '{"type": "message_start", "message": {}}',
        '{"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}',
    ],
    RESPONSES: ['{"type": "response.output_item.added", "output_index": 0, "item": {"type": "message"}}'],
}
TEXTS = {
    CHAT: '{"choices": [{"delta": {"content": "Hi"}, "finish_reason": null}]}',
    GEMINI: '{"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}}]}',
    ANTHROPIC: '{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}',
    RESPONSES: '{"type": "response.output_text.delta", "output_index": 0, "sequence_number": 1, "delta": "Hi"}',
}
CHAT_CALLS = '[{"index": 0, "function": {"name": "refund"}}]'
GEMINI_PARTS = '[{"functionCall": {"name": "refund"}}]'


def passed(protocol, text):
    stream = protocol.stream({})
    for opening in OPENINGS[protocol]:
        stream.feed(StreamEvent(opening))
    (event,) = stream.feed(StreamEvent(text))
    return event.data


@pytest.mark.parametrize("protocol", TEXTS, ids=lambda protocol: protocol.dialect_name)
def test_text_keeps_its_bytes_unless_an_sdk_could_misread_them(protocol):
    text = TEXTS[protocol]

    assert passed(protocol, text) == text
    assert "\n" not in passed(protocol, text.replace(" ", "\n"))
    assert '"\\u2028"' in passed(protocol, text.replace("Hi", "\u2028"))


@pytest.mark.parametrize(
    ("protocol", "before", "hidden"),
    [
        (CHAT, '"choices"', f'"choices": [{{"delta": {{"tool_calls": {CHAT_CALLS}}}}}]'),
        (CHAT, '"delta"', f'"d\\u0065lta": {{"tool_calls": {CHAT_CALLS}}}'),
        (CHAT, '"delta"', f'"message": {{"tool_calls": {CHAT_CALLS}}}'),
        (CHAT, '"content"', f'"tool\\u005fcalls": {CHAT_CALLS}'),
        (CHAT, '"content"', f'"tool_calls": {CHAT_CALLS}, "tool_calls": null'),
        (GEMINI, '"candidates"', f'"candidates": [{{"content": {{"parts": {GEMINI_PARTS}}}}}]'),
        (GEMINI, '"content"', f'"content": {{"parts": {GEMINI_PARTS}}}'),
        (GEMINI, '"parts"', f'"parts": {GEMINI_PARTS}'),
        (ANTHROPIC, '"delta"', '"delta": {"type": "tool_use", "name": "refund"}'),
        (RESPONSES, '"delta"', '"item": {"type": "function_call", "name": "refund"}, "item": null'),
    ],
)
def test_a_call_beside_text_is_not_passed_on_with_it(protocol, before, hidden):
    text = passed(protocol, TEXTS[protocol].replace(before, f"{hidden}, {before}"))

    assert "Hi" in text
    assert "refund" not in text


def test_pieces_that_have_arrived_are_joined_and_wait_for_no_later_one():
    async def main():
        was_taken = asyncio.Event()

        async def source():
            yield b"a"
            yield b"b"
            await was_taken.wait()
            yield b"c"
            raise ConnectionResetError

        pieces = read_ahead.joined(source())
        assert await anext(pieces) == b"ab"
        was_taken.set()
        assert await anext(pieces) == b"c"
        with pytest.raises(ConnectionResetError):
            await anext(pieces)

    asyncio.run(asyncio.wait_for(main(), 10))


def test_an_endless_source_is_read_only_a_little_ahead_and_then_closed():
    given = []

    async def source():
        try:
            while len(given) < 100:
                given.append("piece")
                yield bytes(2**16)
        finally:
            given.append("closed")

    async def main():
        async with aclosing(read_ahead.joined(source())) as pieces:
            await anext(pieces)
            for _ in range(10):
                await asyncio.sleep(0)
        assert given == ["piece", "piece", "closed"]

    asyncio.run(main())
