"""The manual's rules for keys and caps, written apart from the core's, with all that excuses a second effect."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from fcaudit.core.calls import Call, Running
from tests.simulation import tools

NO_EFFECT = ("failed", "refused", "blocked", "skipped")


@dataclass(eq=False)
class Write:
    call: Call
    arguments: dict
    # It has been given leave to run, or to wait for approval.
    accepted: bool = False
    succeeded_at: datetime | None = None
    # A person gave its key up: released it, or guessed that it failed. Only a late success takes the key back.
    given_up: bool = False
    # A guess gives up the key only once the request to the handler has been closed.
    released: bool = False
    # Others may have used its share of a cap meanwhile, so for caps nothing undoes that.
    ever_given_up: bool = False
    # What a cap's `sum_of` gives, by the fact that its last attempt started on.
    computed: int = 0
    # The other writes with its key. Only an excused one may take effect as well as this one.
    rivals: list = field(default_factory=list)
    excused: list = field(default_factory=list)

    @property
    def tool(self):
        return tools.DEFINITIONS[self.call.proposed.tool]

    @property
    def run(self):
        return self.call.origin.run or self.call.turn_id, self.call.origin.actor

    @property
    def key(self):
        if self.tool.key:
            return self.tool.key_scope, *map(self.value_at, self.tool.key)
        return self.run, self.tool.name, *sorted(self.arguments.items())

    @property
    def runs_once(self):
        return self.tool.effect == "write" and not (self.tool.repeatable or self.tool.observe)

    def is_same_as(self, other):
        return (self.tool, self.call.origin.actor, self.arguments) == (
            other.tool,
            other.call.origin.actor,
            other.arguments,
        )

    def value_at(self, path):
        return self.call.origin.actor if path == "actor" else self.arguments.get(path.steps[0])

    def amount_under(self, cap):
        if cap.sum_of:
            return self.computed if self.call.ended or isinstance(self.call.state, Running) else 0
        return self.value_at(cap.sum) if cap.sum else 1

    def follow(self, transition, now, *, is_guess):
        self.call = transition.after
        if self.call.status == "succeeded":
            self.succeeded_at = self.succeeded_at or now
        if transition.kind == "key_released" or (is_guess and self.call.status == "failed"):
            self.given_up = self.ever_given_up = True
        self.released |= transition.kind == "key_released"

    def succeeded_over(self, seconds, now):
        return bool(seconds and self.succeeded_at and self.succeeded_at + timedelta(seconds=seconds) <= now)


class Keys:
    def __init__(self, note):
        self._note = note
        self._holders = defaultdict(list)

    def follow(self, write, transition):
        if transition.kind == "late_result" and (transition.data or {}).get("key_taken_back"):
            self._note("key taken back", write.call.id.int)
            write.given_up = False
            if write not in self._holders[write.key]:
                self._holders[write.key].append(write)

    def accept(self, write, now):
        """An excuse counts only if it stood when the later write was accepted."""
        holders = []
        for earlier in self._holders[write.key]:
            if excuse := self._excuse(earlier, now):
                self._note(f"key reused: {excuse}", f"call {write.call.id.int} after {earlier.call.id.int}")
                write.excused.append(earlier)
            else:
                holders.append(earlier)
                write.rivals.append(earlier)
                earlier.rivals.append(write)
        self._holders[write.key] = [*holders, write]

    def _excuse(self, earlier, now):
        if earlier.given_up and (earlier.released or not earlier.call.attempts.has_open_request(now)):
            return "given up by a person"
        if earlier.succeeded_over(earlier.tool.key_ttl_s, now):
            return "expired"
        return None


class Caps:
    def __init__(self):
        self._accepted = defaultdict(list)

    def accept(self, write, now):
        """Whether its caps hold with it. A status that says "no effect" is checked against the ledger elsewhere."""
        self._accepted[write.tool.name].append(write)
        return all(self._used(cap, write, now) <= cap.max for cap in write.tool.caps if not cap.sum_of)

    def start(self, write, balance, now):
        """Whether its caps with `sum_of` hold, with the amounts that really run."""
        write.computed = write.arguments["amount"] + balance
        return all(self._used(cap, write, now) <= cap.max for cap in write.tool.caps if cap.sum_of)

    def _used(self, cap, write, now):
        return sum(
            other.amount_under(cap)
            for other in self._accepted[write.tool.name]
            if all(other.value_at(per) == write.value_at(per) for per in cap.per)
            and not other.call.duplicate_of
            and not (other.call.status in NO_EFFECT or other.ever_given_up or other.succeeded_over(cap.window_s, now))
        )
