"""Joins the pieces of a stream that have already arrived, so that they are parsed and written on in one go.

httpx2 gives each HTTP chunk singly, and has no way to ask whether another is waiting. Providers send one for each
token, so a proxy that has fallen behind would pay for a write to the app for each.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

# With this many bytes untaken, no more is read, so that a slow app slows the provider.
_MOST_AHEAD = 2**16


async def joined(pieces: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """No piece waits for a later one. An error comes after the pieces before it. Close this before the source."""
    arrived = bytearray()
    has_news, was_taken = asyncio.Event(), asyncio.Event()

    async def read() -> None:
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    arrived.extend(piece)
                    has_news.set()
                    if len(arrived) >= _MOST_AHEAD:
                        was_taken.clear()
                        await was_taken.wait()
        finally:
            has_news.set()

    reading = asyncio.create_task(read())
    try:
        while arrived or not reading.done():
            await has_news.wait()
            has_news.clear()
            if taken := bytes(arrived):
                arrived.clear()
                was_taken.set()
                yield taken
        reading.result()
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)
