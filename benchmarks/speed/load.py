"""Closed-loop clients on kept-alive connections."""

import asyncio
import json
import statistics
import time
from dataclasses import dataclass, field

from benchmarks.speed.tool import Messages


@dataclass
class Load:
    seconds: float = 0
    # Of the answers that succeeded. No others count.
    latencies: list[float] = field(default_factory=list)
    failures: list[bytes] = field(default_factory=list)
    # By role, for fcaudit alone. It includes the sealing that follows.
    processor_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def median_ms(self) -> float:
        return statistics.median(self.latencies) * 1000


class _Connection(Messages):
    def message(self, head, body):
        self.answer.set_result(body)

    def connection_lost(self, error):
        if not self.answer.done():
            self.answer.set_result(b"the connection was lost")


async def _client(target, until: float, load: Load) -> None:
    loop, transport, port = asyncio.get_running_loop(), None, target.port
    head = f"POST {target.path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {target.key}\r\n"
    while time.monotonic() < until:
        if transport is None or transport.is_closing():
            transport, connection = await loop.create_connection(_Connection, "127.0.0.1", port)
        body = json.dumps(target.body())
        connection.answer, began = loop.create_future(), time.monotonic()
        transport.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        answer = await connection.answer
        if target.succeeded(answer):
            load.latencies.append(time.monotonic() - began)
        else:
            load.failures.append(answer)
    transport.close()


def apply(target, clients: int, seconds: float) -> Load:
    async def run() -> Load:
        load, began = Load(), time.monotonic()
        await asyncio.gather(*(_client(target, began + seconds, load) for _ in range(clients)))
        load.seconds = time.monotonic() - began
        return load

    return asyncio.run(run())
