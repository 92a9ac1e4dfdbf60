"""Checks the guarantees of docs/guarantees.md against the tools' ledger, at each step that could break one.

It goes by what clients proposed, what was committed and what the tools did. It reads no claim and no spend,
and the lines only at the end.
"""

from collections import Counter
from functools import partial

from fcaudit.core.calls import Ready, Running, Waiting
from tests.simulation import tools
from tests.simulation.allowances import NO_EFFECT, Caps, Keys, Write
from tests.simulation.consent import Consent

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
        self.consent = Consent(world, require)
        self._proposed, self._writes = {}, {}
        self._starts, self._requests = Counter(), Counter()
        self._guessed, self._idempotency_keys = set(), set()
        self._yeses, self._answers, self._gifts = set(), {}, {}
        # For each resource that nobody owns just now: since which step.
        self.revoked_since = {}

    def saw_proposal(self, calls):
        self._proposed |= calls

    def saw_yes(self, call_id, actor, question):
        self._yeses.add((call_id, actor, question))

    def saw_answer_taken(self, call, yes):
        require(call.id not in self._answers, "A question is answered once", call)
        self._answers[call.id] = yes

    def saw_request(self, call):
        tool = tools.DEFINITIONS[call.proposed.tool]
        self._requests[call.id] += 1
        require(self._starts[call.id], "1. Nothing runs before it is recorded", call)
        most = 1 + tool.retries if tool.idempotent or not tool.is_write else 1
        require(self._requests[call.id] <= min(most, self._starts[call.id]), "2. A write starts at most once", call)
        self._check_consent(call)
        if tool.name == "gift" and call.origin.run:
            first = self._gifts.setdefault((call.origin.run, call.origin.actor), call)
            require(first.id == call.id, "A rule over `calls` sees every earlier call", first, call)

    def saw_effect(self, call_id):
        call = self._calls[call_id]
        self._check_status(call)
        for rival in self._writes[call_id].rivals:
            require(rival.call.id not in self._ledger, "3. A key admits one write", rival.call, call)
        if any(other.call.id in self._ledger for other in self._writes[call_id].excused):
            self._world.note("second effect excused", call_id.int)

    def saw_commit(self, snapshot, began):
        """`began` is the step at which the snapshot was still empty."""
        for key in (turn.idempotency_key for turn in snapshot.turns if turn.idempotency_key):
            require(key not in self._idempotency_keys, "An Idempotency-Key records one turn")
            self._idempotency_keys.add(key)
        for transition in snapshot.transitions:
            call = transition.after
            if call.fact_for:
                self._proposed[call.id] = call.proposed.tool, call.proposed.arguments
            self._describe(transition)
            self.consent.follow(transition, snapshot.now)
            if isinstance(call.state, Running) and transition.before.state != call.state:
                self._starts[call.id] += 1
                self._check_ownership(call, began)
            # No simulated rule can fail to evaluate, unless it is given a mask for a number.
            require(call.reason != "rule_error", "Rules see true values", call)
            if transition.by == GUESSER:
                self._guessed.add(call.id)
            if call.proposed.is_write and call.origin.mode == "execute":
                self._follow(transition, snapshot.now)
                self._world.wallets.follow(transition)
                self._check_status(call)

    def saw_end(self, unfinished):
        require(not unfinished, "5. Every call ends", *unfinished)
        database = self._world.database
        in_line = (call for resource in database.lines for call in database.in_line(resource))
        ghosts = [call for call in in_line if call.status != "unknown"]
        require(not ghosts, "A call with a known outcome is in no line", *ghosts)
        require(
            not database.true_results, "No true result is left behind", *map(self._calls.get, database.true_results)
        )

    def _check_consent(self, call):
        name, arguments = self._proposed[call.id]
        if question := tools.question(name, arguments, partial(self._world.wallets.seen_by, call)):
            said_yes = (call.id, call.origin.actor, question) in self._yeses and self._answers.get(call.id, True)
            require(said_yes, "A call runs only after its actor's yes to its question", call)
            self._world.note("ran after a yes", question)
        if tools.needs_review(name, arguments):
            require(self._calls[call.id].review.decided_by, "A held call runs only once approved", call)
            self._world.note(f"ran once approved: {name}", call.id.int)

    def _check_ownership(self, call, began):
        """A revocation that comes between the last read and the commit is too late."""
        name, arguments = self._proposed[call.id]
        tool = tools.DEFINITIONS[name]
        for rule in () if tool.observe else tool.resources:
            since = self.revoked_since.get((rule.type, arguments[rule.path.steps[0]]), began)
            require(since >= began, "A revoked call never starts", call)

    def _follow(self, transition, now):
        call = transition.after
        if transition.before is None:
            self._writes[call.id] = Write(call, self._proposed[call.id][1])
        write = self._writes[call.id]
        write.follow(transition, now, is_guess=transition.by == GUESSER)
        self.keys.follow(write, transition)
        may_run = not (call.ended or call.duplicate_of)
        if may_run and not write.accepted:
            write.accepted = True
            if write.runs_once:
                self.keys.accept(write, now)
                still_open = [one.call for one in write.rivals if one.call.attempts.has_open_request(now)]
                require(not still_open, "A key is kept while its request is open", *still_open, call)
            if not write.tool.observe:
                require(self.caps.accept(write, now), "A cap holds", call)
        if transition.kind == "started" and write.tool.rulebook.amounts:
            balance = self._world.wallets.seen_by(call)
            require(self.caps.start(write, balance, now), "A cap counts the amount that runs", call)
        if call.duplicate_of:
            require(write.runs_once, "A repeatable or undeclared tool runs every time", call)
        if call.duplicate_of and transition.before and isinstance(transition.before.state, Ready):
            self._world.note("became a repeat at its start", call.id.int)
        if transition.kind == "started" and call.attempts.count == 1 and write.runs_once and not write.tool.key:
            self._check_no_doubt(write)

    def _check_no_doubt(self, write):
        for other in self._writes.values():
            if other.call.status == "unknown" and not (other.call.duplicate_of or other.released):
                require(not other.is_same_as(write), "An unknown write is not made again", other.call, write.call)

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
        if transition.kind == "lined_up" and transition.before.in_line:
            note("went to the back", call.id.int)
        if call.ended and not (transition.before and transition.before.ended):
            note(f"ended {call.status}" + (f": {call.reason}" if call.reason else ""), call.id.int)
            if call.reason == "not_found" and call.rulings.confirmation:
                note("revoked after its question", call.id.int)
            if call.fact_for and call.status == "succeeded":
                note(f"fact from {name}", call.result)
            if call.reason == "facts_unavailable" and "earlier change" in call.state.model_reply["error"]["message"]:
                note("fact held up by an unknown write", call.id.int)
            if (name, call.reason) == ("gift", "rule_failed"):
                note("second gift refused", call.id.int)
            if call.observed:
                note("observed", call.observed.reason)
