"""Checks the guarantees of docs/guarantees.md against the tools' ledger, at each step that could break one.

It goes by what clients proposed, what was committed and what the tools did. It reads no claim and no spend.
"""

from collections import Counter

from fcaudit.core.calls import Running, Waiting
from tests.simulation import tools
from tests.simulation.allowances import NO_EFFECT, Caps, Keys, Write

# The one person who settles calls without looking. Nobody else's word excuses anything.
GUESSER = "guesser"


class Violation(AssertionError):
    pass


def require(holds, promise, *calls):
    if not holds:
        named = ", ".join(f"call {call.id.int} ({call.proposed.tool}, {call.status})" for call in calls)
        raise Violation(f"{promise}: broken{named and ' by '}{named}.")


class Referee:
    def __init__(self, world):
        self._world, self._calls, self._ledger = world, world.database.calls, world.ledger
        self.keys, self.caps = Keys(world.note), Caps()
        self._proposed, self._writes = {}, {}
        self._starts, self._requests = Counter(), Counter()
        self._guessed, self._idempotency_keys = set(), set()

    def saw_proposal(self, calls):
        self._proposed |= calls

    def saw_request(self, call):
        tool = tools.DEFINITIONS[call.proposed.tool]
        self._requests[call.id] += 1
        require(self._starts[call.id], "1. Nothing runs before it is recorded", call)
        most = 1 + tool.retries if tool.idempotent or not tool.is_write else 1
        require(self._requests[call.id] <= min(most, self._starts[call.id]), "2. A write starts at most once", call)
        recorded = self._calls[call.id]
        is_approved = tool.observe or not recorded.review.needs_approval or recorded.review.decided_by
        require(is_approved, "A held call runs only once approved", recorded)

    def saw_effect(self, call_id):
        call = self._calls[call_id]
        self._check_status(call)
        for rival in self._writes[call_id].rivals:
            require(rival.call.id not in self._ledger, "3. A key admits one write", rival.call, call)
        if any(other.call.id in self._ledger for other in self._writes[call_id].excused):
            self._world.note("second effect excused", call_id.int)

    def saw_commit(self, snapshot):
        for key in (turn.idempotency_key for turn in snapshot.turns if turn.idempotency_key):
            require(key not in self._idempotency_keys, "An Idempotency-Key records one turn")
            self._idempotency_keys.add(key)
        for transition in snapshot.transitions:
            call = transition.after
            self._describe(transition)
            if isinstance(call.state, Running) and transition.before.state != call.state:
                self._starts[call.id] += 1
            if transition.by == GUESSER:
                self._guessed.add(call.id)
            if call.proposed.is_write and call.origin.mode == "execute":
                self._follow(transition, snapshot.now)
                self._check_status(call)

    def saw_end(self, unfinished):
        require(not unfinished, "5. Every call ends", *unfinished)

    def _follow(self, transition, now):
        call = transition.after
        if transition.before is None:
            self._writes[call.id] = Write(call, self._proposed[call.id][1], order=len(self._writes))
        write = self._writes[call.id]
        write.follow(transition, now, is_guess=transition.by == GUESSER)
        self.keys.follow(write, transition)
        may_run = not (call.ended or call.duplicate_of or call.state == Waiting("claim"))
        if may_run and not write.accepted:
            write.accepted = True
            if not write.tool.observe:
                self.keys.accept(write, now)
                require(self.caps.accept(write, now), "A cap holds", call)

    def _check_status(self, call):
        promise, took_effect = "4. A status is true", call.id in self._ledger
        if call.review.settled_by == GUESSER:
            return
        if call.status in NO_EFFECT or call.duplicate_of:
            require(not took_effect, promise, call)
        if call.status == "succeeded":
            require(took_effect, promise, call)
        if call.status == "duplicate":
            first = call
            while first.duplicate_of:
                first = self._calls[first.duplicate_of]
            require(first.id in self._ledger or first.id in self._guessed, promise, call, first)
            require(self._proposed[first.id] == self._proposed[call.id], promise, call, first)

    def _describe(self, transition):
        call, note = transition.after, self._world.note
        name, arguments = self._proposed[call.id]
        state = call.state if isinstance(call.state, Waiting) else call.status
        about = f"call {call.id.int} of turn {call.turn_id.int}, {call.origin.run}: {name} {arguments} is {state}"
        note(f"event {transition.kind}", f"{about}, by {transition.by}")
        if call.ended and not (transition.before and transition.before.ended):
            note(f"ended {call.status}" + (f": {call.reason}" if call.reason else ""), call.id.int)
            if call.observed:
                note("observed", call.observed.reason)
