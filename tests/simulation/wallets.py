"""The balances behind the tools that have facts, and the check that a rule over a fact guards them.

A write with facts may take a balance below zero only by amounts that it could not see, for one of two reasons:

- The earlier of two writes had ended as `unknown` before the later one's fact was read, and took effect after that.
- A write without facts became ready after this one had taken its place in line.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from math import inf

from fcaudit.core.calls import Ready
from tests.simulation import tools

FULL = 50


@dataclass
class Moments:
    """When things happened to a write, on the wallets' own clock."""

    ready: float = inf
    unknown: float = inf
    # The last time, as it lines up again after a hold.
    lined_up: float = inf


class Wallets:
    def __init__(self, calls, note):
        self._calls, self._note = calls, note
        self.left = dict.fromkeys(tools.VALUES["wallet"], FULL)
        self._clock, self._moments = count(), defaultdict(Moments)
        # By wallet: when, by which call, under which fact and how much. By time: what a read gave.
        self._debits, self._readings = defaultdict(list), {}

    def read(self, name, arguments):
        if name == "account_of":
            return {"account": arguments["wallet"].replace("W", "A")}
        now, wallet = next(self._clock), arguments.get("wallet") or arguments["account"].replace("A", "W")
        self._readings[now] = self.left[wallet]
        return {"left": self.left[wallet], "read_at": now}

    def seen_by(self, call, fact="balance"):
        """The true balance at the call's last judgement."""
        return self._readings[self._read_at(call, fact)]

    def follow(self, transition):
        before, call, now = transition.before, transition.after, next(self._clock)
        moments = self._moments[call.id]
        if call.in_line and not (before and before.in_line):
            moments.lined_up = now
        if isinstance(call.state, Ready):
            moments.ready = min(moments.ready, now)
        if call.status == "unknown":
            moments.unknown = min(moments.unknown, now)

    def debit(self, call, arguments):
        """Take the amount from each wallet named. Gives whether the call's rules have kept their promise."""
        now, kept = next(self._clock), True
        for field, fact in (("wallet", "balance"), ("partner", "partners")):
            wallet = arguments.get(field)
            if wallet is None or (field == "partner" and wallet == arguments["wallet"]):
                continue
            self.left[wallet] -= arguments["amount"]
            if self.left[wallet] < 0 and _has_facts(call):
                kept &= self.left[wallet] + self._excused(call, wallet, self._read_at(call, fact)) >= 0
            self._debits[wallet].append((now, call, fact, arguments["amount"]))
        return kept

    def _excused(self, call, wallet, read_at):
        total = 0
        for debited_at, other, fact, amount in self._debits[wallet]:
            if debited_at > read_at and (excuse := self._excuse(call, read_at, other, fact)):
                self._note(f"overdraft excused: {excuse}", f"call {call.id.int} by {other.id.int}")
                total += amount
        return total

    def _excuse(self, call, read_at, other, fact):
        ours, theirs = self._moments[call.id], self._moments[other.id]
        if theirs.unknown < read_at or (_has_facts(other) and ours.unknown < self._read_at(other, fact)):
            return "an unknown write"
        if not _has_facts(other) and theirs.ready > ours.lined_up:
            return "a later write without facts"
        return None

    def _read_at(self, call, fact):
        return self._calls[call.rulings.facts[fact]].result["read_at"]


def _has_facts(call):
    return "facts" in tools.TOOLS[call.proposed.tool]
