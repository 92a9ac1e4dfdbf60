"""Following a turn to its end, and running the calls that it hands out."""

import logging
import math
import time
from concurrent.futures import FIRST_COMPLETED

from fcaudit.client.connection import Connection
from fcaudit.client.encoding import encode, encode_result
from fcaudit.client.functions import CallContext, HandOut, Prepare
from fcaudit.client.values import GateError, Json, Turn
from fcaudit.client.waiting import Task
from fcaudit.handling import Refusal

log = logging.getLogger("fcaudit.client")

# A request that waits can be handed a call after its client has died, which leaves that call in doubt. So it is short.
_LONGEST_WAIT_S = 10
_LOOK_EVERY_S = 0.25
_LAST_WORDS_S = 2
_LONGEST_MESSAGE = 100_000


class Follower:
    def __init__(self, connection: Connection, prepare: Prepare, actor: str | None, timeout: float | None) -> None:
        self.connection, self.io, self.prepare, self.actor = connection, connection.io, prepare, actor
        self.give_up = math.inf if timeout is None else time.monotonic() + timeout
        self.tasks: dict[str, Task] = {}
        # The calls whose function is over, and only their report is left.
        self.reporting: set[str] = set()

    @property
    def wait_s(self) -> float:
        return round(max(0, min(_LONGEST_WAIT_S, self.give_up - time.monotonic())), 3)

    async def follow(self, state: Json) -> Turn:
        try:
            state = await self._until_ended(state)
        except GateError:
            raise
        except BaseException:
            for call_id, task in self.tasks.items():
                if call_id not in self.reporting:
                    task.cancel()
            await self.io.wait(list(self.tasks.values()), _LAST_WORDS_S)
            raise
        await self.io.wait([task for call_id, task in self.tasks.items() if call_id in self.reporting], _LAST_WORDS_S)
        return Turn.read(state, self.actor)

    async def _until_ended(self, state: Json) -> Json:
        mine: list[HandOut] = []
        while state["next"] == "wait":
            # Only the flag gives leave to run. A call that is `running` without it is someone else's, or lost.
            mine += [self._hand_out(*entry) for entry in enumerate(state["calls"]) if entry[1].get("execute") is True]
            mine = [call for call in mine if state["calls"][call.position]["status"] == "running"]
            if mine and not self.io.side_by_side:
                # One at a time, with a look in between: the next one's time may have run out meanwhile.
                await self._perform(mine.pop(0))
                state = await self._look(state, 0)
                continue
            self.tasks |= {call.context.id: self.io.spawn(self._perform(call)) for call in mine}
            mine = []
            if not self.wait_s:
                break
            state = await self._next_state(state)
        return state

    async def _next_state(self, state: Json) -> Json:
        if busy := [task for task in self.tasks.values() if not task.done()]:
            await self.io.wait(busy, min(self.wait_s, 2 * _LOOK_EVERY_S), FIRST_COMPLETED)
            return await self._look(state, 0)
        asked_at = time.monotonic()
        fresh = await self._look(state, self.wait_s)
        if fresh == state and time.monotonic() - asked_at < _LOOK_EVERY_S:
            # A server with no thread to spare answers without waiting.
            await self.io.sleep(min(self.wait_s, _LOOK_EVERY_S))
        return fresh

    async def _look(self, state: Json, wait_s: float) -> Json:
        return await self.connection.request("GET", f"turns/{state['id']}?wait_s={wait_s}")

    def _hand_out(self, position: int, call: Json) -> HandOut:
        context = CallContext(call["id"], self.actor)
        return HandOut(context, position, call["tool"], call["arguments"], bool(call["would_block"]))

    async def _perform(self, call: HandOut) -> None:
        status_on_error = "failed"
        try:
            function = self.prepare(call)
            # From here on it may have had effect. For a read, the server makes `failed` of this.
            status_on_error = "unknown"
            outcome = b'{"status":"succeeded","result":%s}' % encode_result(await self.io.call(function))
        except Refusal as refusal:
            outcome = _unsuccessful("refused", str(refusal))
        except Exception as error:
            log.exception("The tool %s raised, in call %s.", call.tool, call.context.id)
            outcome = _unsuccessful(status_on_error, f"{type(error).__name__}: {error}")
        except BaseException as error:
            await self._report(call, _unsuccessful("unknown", f"Interrupted by {type(error).__name__}."), retry_s=0)
            raise
        await self._report(call, outcome)

    async def _report(self, call: HandOut, outcome: bytes, retry_s: float | None = None) -> None:
        self.reporting.add(call.context.id)
        try:
            await self.connection.request("POST", f"calls/{call.context.id}/outcome", outcome, retry_s=retry_s)
        except (GateError, RuntimeError) as error:  # httpx raises the second once it is closed.
            log.error("The outcome of call %s to %s was not accepted: %s", call.context.id, call.tool, error)


def _unsuccessful(status: str, message: str) -> bytes:
    return encode({"status": status, "message": message[:_LONGEST_MESSAGE]})
