"""Following a turn to its end, running the calls that it hands out, and putting its questions to the user."""

import logging
import time
from concurrent.futures import FIRST_COMPLETED
from functools import partial

from fcaudit.client import questions
from fcaudit.client.connection import Connection, GaveUp
from fcaudit.client.functions import CallContext, HandOut, Prepare
from fcaudit.client.performing import perform, unsuccessful
from fcaudit.client.values import GateError, Json, OnQuestion, Turn
from fcaudit.client.waiting import NEVER, Deadline, Task

log = logging.getLogger("fcaudit.client")

# A request that waits can be handed a call after its client has died, which leaves that call in doubt. So it is short.
_LONGEST_WAIT_S = 10
_LOOK_EVERY_S = 0.25
_LAST_WORDS_S = 2


class Follower:
    def __init__(
        self,
        connection: Connection,
        prepare: Prepare,
        actor: str | None,
        deadline: Deadline,
        on_question: OnQuestion | None = None,
    ) -> None:
        self.connection, self.io, self.prepare, self.actor = connection, connection.io, prepare, actor
        self.deadline, self.on_question = deadline, on_question
        self.changed_at = time.monotonic()
        self.latest: Json = {}
        self.tasks: dict[str, Task] = {}
        # The calls whose function is over, and only their report is left.
        self.reporting: set[str] = set()

    @property
    def wait_s(self) -> float:
        return round(min(_LONGEST_WAIT_S, self.deadline.left_s), 3)

    async def follow(self, state: Json) -> Turn:
        self.latest = state
        try:
            state = await self._until_ended(state)
        except GaveUp as failure:
            if not failure.out_of_time:
                raise
            # The turn exists, so the caller can resume it once the gate is back.
            return Turn.read(self.latest, self.actor)
        except GateError:
            raise
        except BaseException:
            for call_id, task in self.tasks.items():
                if call_id not in self.reporting:
                    task.cancel()
            await self.io.wait(list(self.tasks.values()), _LAST_WORDS_S)
            raise
        reports = [task for call_id, task in self.tasks.items() if call_id in self.reporting]
        await self.io.wait(reports, min(_LAST_WORDS_S, self.deadline.answer_within_s))
        return Turn.read(state, self.actor)

    async def _until_ended(self, state: Json) -> Json:
        mine: list[HandOut] = []
        while state["next"] == "wait":
            # Only the flag gives leave to run. A call that is `running` without it is someone else's, or lost.
            calls = [*state["calls"], *state.get("lookups", ())]
            running = {call["id"] for call in calls if call["status"] == "running"}
            mine += [self._hand_out(call, state) for call in calls if call.get("execute") is True]
            mine = [call for call in mine if call.context.id in running]
            if mine and not self.io.side_by_side:
                # One at a time, with a look in between: the next one's time may have run out meanwhile.
                await self._perform(mine.pop(0))
                state = await self._look(state, 0)
                continue
            self.tasks |= {call.context.id: self.io.spawn(self._perform(call)) for call in mine}
            mine = []
            if not self.wait_s:
                break
            # Functions end first, so that none is cut short by a callback that raises, or by a caller that leaves.
            if _has_question(state) and running.isdisjoint(self.tasks):
                if not self.on_question:
                    break
                question = Turn.read(state, self.actor).questions[0]
                answer = await self.io.call(partial(self.on_question, question))
                await questions.pass_on(self.connection, question, answer, self.deadline)
                state = await self._look(state, 0)
            else:
                state = await self._next_state(state)
        return state

    async def _next_state(self, state: Json) -> Json:
        if busy := [task for task in self.tasks.values() if not task.done()]:
            await self.io.wait(busy, min(self.wait_s, 2 * _LOOK_EVERY_S), FIRST_COMPLETED)
            return await self._look(state, 0)
        asked_at = time.monotonic()
        fresh = await self._look(state, self._patience_s(state))
        if fresh == state and time.monotonic() - asked_at < _LOOK_EVERY_S:
            # A server with no thread to spare answers without waiting.
            await self.io.sleep(min(self.wait_s, _LOOK_EVERY_S))
        return fresh

    def _patience_s(self, state: Json) -> float:
        """A question that arises between two requests does not end the second. It is likeliest just after a change."""
        if _has_question(state):
            return 0
        if "lookups" in state and any(call["status"] == "queued" for call in state["calls"]):
            return min(self.wait_s, round(_LOOK_EVERY_S + time.monotonic() - self.changed_at, 3))
        return self.wait_s

    async def _look(self, state: Json, wait_s: float) -> Json:
        path = f"turns/{state['id']}?wait_s={wait_s}"
        fresh = self.latest = await self.connection.request("GET", path, deadline=self.deadline)
        if fresh != state:
            self.changed_at = time.monotonic()
        return fresh

    def _hand_out(self, call: Json, state: Json) -> HandOut:
        context, fact_for = CallContext(call["id"], self.actor), call.get("fact_for")
        position = [one["id"] for one in state["calls"]].index(fact_for or call["id"])
        return HandOut(context, position, call["tool"], call["arguments"], bool(call["would_block"]), bool(fact_for))

    async def _perform(self, call: HandOut) -> None:
        try:
            outcome = await perform(self.io, self.prepare, call)
        except BaseException as error:
            await self._report(call, unsuccessful("unknown", f"Interrupted by {type(error).__name__}."), retry_s=0)
            raise
        if self.io.side_by_side or self.deadline == NEVER:
            await self._report(call, outcome)
        else:
            # This is the caller's thread. The report must outlast an outage, and the caller need not.
            await self.io.wait([self.io.spawn(self._report(call, outcome))], self.deadline.answer_within_s)

    async def _report(self, call: HandOut, outcome: bytes, retry_s: float | None = None) -> None:
        self.reporting.add(call.context.id)
        try:
            await self.connection.request("POST", f"calls/{call.context.id}/outcome", outcome, retry_s=retry_s)
        except (GateError, RuntimeError) as error:  # httpx raises the second once it is closed.
            log.error("The outcome of call %s to %s was not accepted: %s", call.context.id, call.tool, error)


def _has_question(state: Json) -> bool:
    return any(call.get("awaits") == "user" for call in state["calls"])
