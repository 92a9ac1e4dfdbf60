"""Records one round's turn, and decides for each call whether the app gets it or the gate answers it.

The gate answers a call that is blocked, one that still waits, and one whose tool has a handler, which a worker runs
meanwhile. The app gets its calls all at once, so none of them can wait for another's result. No request waits
for a person: `ResumedCalls` takes a held call up again in a later one.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import UUID

from django.db import Error

from fcaudit import engine
from fcaudit.api.proxy.held import Stage, stage_of
from fcaudit.core import end_states, proxy_order, recheck
from fcaudit.core.admission import Submission
from fcaudit.core.calls import Call, Ended, Json, Ready, Waiting
from fcaudit.core.lifecycle import Started
from fcaudit.engine.database import threads
from fcaudit.engine.store import following
from fcaudit.engine.waiting import Waiter
from fcaudit.errors import Unavailable

# A repeat waits for a call of an earlier turn, whose changes do not wake this request. So it polls.
_LOOK_AGAIN_S = 0.5
_LEAVE_IT = "Do not make it again, or try it another way. You will be told when it has been carried out or has ended."


@dataclass
class Verdicts:
    # By position: the calls that the app gets, and what the model is told of the others.
    started: dict[int, Started] = field(default_factory=dict)
    answers: dict[int, Json] = field(default_factory=dict)
    # By position: the call itself, or the earlier one that it repeats.
    calls: dict[int, Call] = field(default_factory=dict)
    # The run has reached a limit.
    stops: bool = False
    # A worker ran one of the calls.
    gate_ran: bool = False
    # A key, a cap or a rule may depend on the results of the calls that the app gets.
    results_matter: bool = False
    # How long the turn waited for facts.
    waited_s: float = 0
    # The writes that the app gets or that still wait, and whether any call took a claim or met one.
    writes: list[UUID] = field(default_factory=list)
    has_claims: bool = False

    @property
    def questions(self) -> dict[UUID, str]:
        """What the user is asked now, by call. If the app has calls to run, that waits for its next request."""
        asking = () if self.started else (call for call in self.calls.values() if call.awaits == "user")
        return {call.id: call.rulings.question or "" for call in asking}


class RoundTurn:
    """The turn that is made of one of the model's responses.

    The model may repeat an earlier call that never started, such as one that waited for approval. The app is then
    handed that earlier call in place of the repeat.
    """

    def __init__(self, submission: Submission, hung_up: asyncio.Future[None]) -> None:
        self._submission, self._turn, self._hung_up = submission, submission.turn, hung_up
        self._waiter = Waiter(self._turn.id, self._turn.by, hung_up)
        # The calls that the model proposed, in order.
        self._own: list[UUID] = []
        # Approved or confirmed calls that went on only now, because the model proposed them again as it was told to.
        self._resumed: set[UUID] = set()

    @property
    def _calls(self) -> dict[UUID, Call]:
        return self._waiter.calls

    async def judge(self, wait_s: float) -> Verdicts:
        """`wait_s` limits the wait for facts. A call that a worker runs has its own timeout."""
        with self._waiter as waiter:
            admitted = await engine.current().submit(self._submission)
            await waiter.follow(admitted.turn, admitted.calls)
            self._own = [call.id for call in waiter.calls.values() if not call.fact_for]
            if waiter.lacks_related_calls:
                await waiter.refresh()
            waited_s = await self._wait(wait_s)
        await self._hand_out()
        await self._leave_out_the_rest()
        stopped_by_rules = any(self._calls[one].rulings.stops_run for one in self._own)
        return self._verdicts(Verdicts(stops=admitted.turn.conclusion == "stop" or stopped_by_rules, waited_s=waited_s))

    async def withdraw(self) -> None:
        """The app will never see this reply. If that cannot be recorded, its writes end `unknown`."""
        with suppress(Error, Unavailable):
            await self._waiter.take_back()
            await self._leave_out_the_rest()

    async def _hand_out(self) -> None:
        ready = [call for call in self._wanted() if isinstance(call.state, Ready) and call.run_by_app]
        await self._waiter.hand_out(ready)

    def _stands_for(self, call_id: UUID) -> Call:
        """The earlier call that this one repeats and waits for, or else the call itself."""
        call = self._calls[call_id]
        return self._calls.get(call.duplicate_of, call) if call.duplicate_of and not call.ended else call

    def _wanted(self) -> list[Call]:
        """The calls that the app may yet get, in order."""
        return list(
            {call.id: call for call in map(self._stands_for, self._own) if proxy_order.is_unstarted(call)}.values()
        )

    async def _wait(self, most_s: float) -> float:
        """Wait until no call can move without the app. Returns the seconds spent on facts."""
        waited_s = 0.0
        await self._resume([call for call in self._wanted() if recheck.waits_to_be_collected(call)])
        while not self._hung_up.done():
            ready = [call for call in self._wanted() if isinstance(call.state, Ready)]
            await self._resume([call for call in ready if recheck.waits_to_be_collected(call)])
            on_a_worker = any(_is_on_a_worker(self._stands_for(call_id)) for call_id in self._own)
            stuck = await self._behind_the_apps_calls()
            moving = (call for call in self._wanted() if call.id not in stuck and self._may_move(call))
            if not (on_a_worker or (waited_s < most_s and any(moving))):
                break
            began = time.monotonic()
            await self._waiter.sleep(_LOOK_AGAIN_S if on_a_worker else min(most_s - waited_s, _LOOK_AGAIN_S))
            await self._waiter.refresh()
            waited_s += 0 if on_a_worker else time.monotonic() - began
        return waited_s

    async def _resume(self, agreed: list[Call]) -> None:
        self._resumed |= {call.id for call in agreed}
        await self._waiter.perform(partial(recheck.resume, call.id, self._turn.by) for call in agreed)

    async def _behind_the_apps_calls(self) -> set[UUID]:
        """The calls that wait in a line for one that the app has yet to get, as when two refunds read one balance."""
        in_line = [call for call in self._wanted() if call.in_line]
        ahead = {call.id for call in in_line if call.run_by_app and isinstance(call.state, Ready)}
        ahead |= self._waiter.handed_out.keys()
        stuck: set[UUID] = set()
        for call in in_line if ahead else ():
            if call.id not in ahead and (ahead | stuck) & set(await threads.run(following.fronts_of_lines, [call])):
                stuck.add(call.id)
        return stuck

    def _may_move(self, call: Call) -> bool:
        """Whether it can come to be ready without a person, or a result from the app."""
        ahead = (one for one in self._calls.values() if one.turn_id == call.turn_id and one.position in call.waits_for)
        # A repeat of a call that a worker has run ends by itself, a moment after that call.
        if not all(one.ended or self._stands_for(one.id).ended for one in ahead):
            return False
        return isinstance(call.state, Waiting) and not call.rulings.wanted_read

    async def _leave_out_the_rest(self) -> None:
        # Last first, or a call could move up when the one ahead of it ends.
        rest = [one for one in reversed(self._own) if proxy_order.is_unstarted(self._calls[one])]
        await self._waiter.perform(partial(proxy_order.leave_out, one, self._turn.by) for one in rest)

    def _verdicts(self, verdicts: Verdicts) -> Verdicts:
        started, resumed = dict(self._waiter.handed_out), set(self._resumed)
        for position, call_id in enumerate(self._own):
            call = self._stands_for(call_id)
            verdicts.calls[position] = self._calls.get(call.duplicate_of, call) if call.duplicate_of else call
            if call.id in started:
                verdicts.started[position] = started.pop(call.id)
            else:
                first = self._calls[call_id].duplicate_of
                if first in resumed and self._calls[first].ended:
                    # This is the first that the model hears of its outcome, so it is not told of a repeat.
                    resumed.remove(first)
                    verdicts.answers[position] = _told(self._calls[first], is_repeat=False)
                else:
                    verdicts.answers[position] = _told(call, is_repeat=call.id != call_id)
                verdicts.gate_ran |= call.id == call_id and call.attempts.count > 0 and not call.run_by_app
            if call.proposed.is_write and call.status not in ("blocked", "skipped"):
                verdicts.has_claims = True
                is_ours = position in verdicts.started or (call.id == call_id and proxy_order.is_unstarted(call))
                verdicts.writes += [call.id] if is_ours else []
        verdicts.results_matter = any(map(_result_matters, self._waiter.handed_out.values()))
        return verdicts


class ResumedCalls(RoundTurn):
    """The calls that earlier requests left waiting for a person, taken up before the model is asked.

    Nobody has proposed anything, so `submission` has no calls. It records what the user said, if there is news.
    """

    def __init__(
        self,
        submission: Submission,
        hung_up: asyncio.Future[None],
        calls: list[Call],
        told: dict[UUID, Stage | None],
    ) -> None:
        """`told` has the stage at which the model last heard of each call."""
        super().__init__(submission, hung_up)
        self._waiter = Waiter(calls[0].turn_id, self._turn.by, hung_up)
        self._own, self._first_seen, self._told = [call.id for call in calls], calls, told

    async def judge(self, wait_s: float) -> Verdicts:
        """The verdicts on those calls that have moved on. Often there are none."""
        with self._waiter as waiter:
            turn = await threads.run(following.turn, self._first_seen[0].turn_id)
            assert turn
            await waiter.follow(turn, self._first_seen)
            await waiter.refresh()
            waited_s = 0.0
            while True:
                waited_s += await self._wait(wait_s - waited_s)
                await self._hand_out()
                if not await self._free_those_behind():
                    break
        self._own = [one for one in self._own if stage_of(self._calls[one]) != self._told[one]]
        if self._own:
            await engine.current().submit(self._submission)
        # Their claims belong to the runs that proposed them.
        return replace(self._verdicts(Verdicts(waited_s=waited_s)), writes=[], has_claims=False)

    async def _free_those_behind(self) -> bool:
        """Let calls that wait only for their turn follow those that are handed out. Returns whether any may."""
        handed_out = list(self._waiter.handed_out)
        behind = [call for call in self._wanted() if call.waits_for] if handed_out else []
        by = self._turn.by
        await self._waiter.perform(partial(proxy_order.go_along, one.id, by, handed_out=handed_out) for one in behind)
        return any(self._calls[call.id].waits_for != call.waits_for for call in behind)


def _is_on_a_worker(call: Call) -> bool:
    # Between two attempts it waits for its facts.
    return not (call.run_by_app or call.ended) and (isinstance(call.state, Ready) or call.attempts.count > 0)


def _result_matters(started: Started) -> bool:
    tool = started.tool
    return tool.effect != "undeclared" or bool(
        tool.succeeded_when or tool.refused_when or started.app.catalog.has_rules
    )


def _told(call: Call, *, is_repeat: bool) -> Json:
    if isinstance(call.state, Ended):
        reply = (end_states.like(call.state.at, call.state) if is_repeat else call.state).model_reply
        assert reply is not None
        return reply
    match stage_of(call):
        case "user":
            message = (
                f"This call has not run. It is waiting for the user to confirm: {call.rulings.question} "
                f"That question is put to them for you, and only they can answer it. {_LEAVE_IT}"
            )
        case "reviewer":
            message = f"This call has not run. It is waiting for a person's approval. Tell the user so. {_LEAVE_IT}"
        case "read":
            message = (
                "This call was agreed to, but things may have changed meanwhile. "
                f"{call.rulings.wanted_read}. This call will then go ahead by itself, and nobody will be asked again."
            )
        case "queue":
            message = f"This call has not finished yet. {_LEAVE_IT}"
        case "over" if call.run_by_app:
            message = (
                "This call was handed to the app earlier, and no result has come back. Nobody knows whether it was "
                "carried out, so do not tell the user that it was, or that it failed. Do not repeat it."
            )
        case "over":
            message = (
                "This call was started earlier, and has not finished. It may yet succeed or fail, so do not tell the "
                "user that it is done. Do not repeat it."
            )
    return {"error": {"code": "pending", "message": message, "problems": [], "retryable": False}}
