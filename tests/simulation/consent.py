"""Checks what becomes of a person's yes: it counts once and in time, it keeps, and it holds up no other call.

The times come from the commits and the tools' definitions, and never from the deadlines that the core stored.
"""

from collections import Counter
from datetime import timedelta

from fcaudit.core.calls import Held, Ready
from tests.simulation import tools


class Consent:
    def __init__(self, world, require):
        self._calls, self._note, self._require = world.database.calls, world.note, require
        self._start_within = timedelta(seconds=world.database.setup.start_within_s)
        self._held_at, self._agreed_at, self._confirmed = {}, {}, set()
        self._in_turn = world.database.in_turn
        # The agreed calls that the app runs and has not come for yet. For the others: the facts read since it came.
        self._uncollected, self._read_since = set(), {}
        # For each call, how many of its user's yeses are on their way.
        self.yeses_under_way = Counter()

    def follow(self, transition, now):
        before, call = transition.before, transition.after
        if call.fact_for and before is None:
            self._saw_fact(call)
        if before is None and self.yeses_under_way[call.duplicate_of]:
            self._note("call repeated during its yes", call.id.int)
        if isinstance(call.state, Held) and not (before and isinstance(before.state, Held)):
            self._held_at[call.id] = now
            self._uncollected.discard(call.id)
        if transition.kind in ("confirmed", "approved"):
            self._saw_yes(transition, now)
        elif call.id in self._agreed_at and call.run_by_app:
            self._follow_agreed(transition, now)

    def saw_turn_retried(self, turn):
        if any(count and self._calls[one].turn_id == turn.id for one, count in self.yeses_under_way.items()):
            self._note("turn retried during its yes", turn.id.int)

    def _saw_yes(self, transition, now):
        call = transition.after
        if transition.kind == "confirmed":
            self._require(call.id not in self._confirmed, "A yes is recorded once", call)
            self._confirmed.add(call.id)
        in_time = isinstance(transition.before.state, Held) and now < self._held_at[call.id] + _expiry(call)
        self._require(in_time, "A yes counts only while the call is held", call)
        self._agreed_at[call.id] = now
        if call.run_by_app:
            self._uncollected.add(call.id)

    def _saw_fact(self, fact):
        self._read_since.get(fact.fact_for, set()).add(fact.id)
        waits_for_the_app = fact.run_by_app and fact.fact_for in self._uncollected
        self._require(not waits_for_the_app, "An uncollected call holds up no other", fact)

    def _kept_until(self, call):
        """A yes keeps longer if its call had to wait for earlier calls of its turn."""
        agreed_at = self._agreed_at[call.id]
        limits = [agreed_at + _expiry(call)]
        for ahead in self._in_turn(call.turn_id) if call.run_by_app else ():
            if ahead.position in call.waits_for and ahead.ended and ahead.state.at > agreed_at:
                limits += [self._kept_until(ahead)] if ahead.id in self._agreed_at else []
                limits += [] if ahead.reason == "expired" else [ahead.state.at + _expiry(call)]
        return max(limits)

    def _follow_agreed(self, transition, now):
        call = transition.after
        age = now - self._agreed_at[call.id]
        if call.id in self._uncollected and transition.by == "app" and transition.kind in ("rechecking", "handed_out"):
            self._require(now < self._kept_until(call), "A lapsed approval is not collected", call)
            self._uncollected.remove(call.id)
            self._read_since[call.id] = set()
        if call.id in self._uncollected and isinstance(call.state, Ready):
            self._require(not call.in_line, "An uncollected call holds up no other", call)
        if transition.kind == "handed_out":
            is_fresh = self._read_since[call.id].issuperset(call.rulings.facts.values())
            self._require(is_fresh, "An agreed call's facts are read again when it is collected", call)
            if age > self._start_within:
                self._note(f"collected late: {call.proposed.tool}", call.id.int)
        if call.ended and not transition.before.ended:
            if call.reason == "expired":
                self._require(age >= _expiry(call), "An approval keeps", call)
                self._note("approval lapsed uncollected", call.id.int)
            elif call.reason in ("rule_failed", "facts_changed") and age > self._start_within:
                self._note("collected late, and stopped by new facts", call.id.int)


def _expiry(call):
    return timedelta(seconds=tools.TOOLS[call.proposed.tool]["approval"]["expires_s"])
