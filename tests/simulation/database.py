"""The database, in memory. It refuses just what the real one refuses, so any other safety must come from the core."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from itertools import chain, count
from uuid import UUID

from fcaudit.core import transitions
from fcaudit.core.needs import Claim

# As in `saving._ORDER`.
_EFFECTS_IN_ORDER = (
    *(transitions.ExpireKey, transitions.FreeKey, transitions.TakeKey, transitions.Charge),
    *(transitions.LeaveQueues, transitions.JoinQueue, transitions.KeepTrueResult, transitions.ForgetTrueResults),
)


class Race(Exception):
    """A unique constraint failed: another process got there first."""


class Refused(Exception):
    """A guard or a check constraint failed."""


@dataclass
class Spent:
    bucket: str
    call_id: UUID
    amount: Decimal
    succeeded_at: datetime | None = None
    released: bool = False


@dataclass
class Place:
    call_id: UUID
    ordinal: int
    left: bool = False
    wrote_by: int = -1


class Database:
    def __init__(self, setup):
        self.setup = setup
        self.turns, self.calls = {}, {}
        self.first_event, self.last_event, self._event_ids = {}, {}, count()
        self.calls_of_turn, self.events = defaultdict(list), defaultdict(list)
        self.runs, self.turn_with_key, self.open_turns = {}, {}, {}
        self.claims, self.marks = {}, {}
        self.spends = []
        # By resource, in the order of their ordinals.
        self.lines = defaultdict(list)
        # By the id of the fact's call.
        self.true_results = {}
        # By resource, then by owner: whether the record is still in force.
        self.owners = defaultdict(dict)
        self.grants = defaultdict(list)
        # What the unique indexes hold, for rows that are never deleted.
        self._unique = set()

    def commit(self, snapshot):
        """All or none."""
        effects = [(effect, one.after) for one in snapshot.transitions for effect in one.effects]
        effects.sort(key=lambda pair: _rank(pair[0]))
        entries = list(_index_entries(snapshot, effects))
        for place, entry in enumerate(entries):
            if entry in self._unique or entry in entries[:place]:
                raise Race(entry[0])
        if any(one.fingerprint in self.open_turns for one in snapshot.open_calls.values()):
            raise Race("open MCP call")
        self._check_doubts([effect for effect, _ in effects])
        claims = self._claims_after(effects)
        calls = {one.after.id: one.after for one in snapshot.transitions}
        for call in calls.values():
            _guard(self.calls.get(call.id), call, self.calls.get(call.duplicate_of))

        self._unique.update(entries)
        self.claims = claims
        self._add_turns(snapshot)
        for one in snapshot.transitions:
            self.events[one.after.id].append((one.kind, one.data or {}))
        for call in calls.values():
            if call.id not in self.calls:
                self.calls_of_turn[call.turn_id].append(call.id)
            self.calls[call.id], self.last_event[call.id] = call, next(self._event_ids)
            self.first_event.setdefault(call.id, self.last_event[call.id])
        for effect, call in effects:
            self._apply(effect, call, snapshot.now)

    def in_turn(self, turn_id):
        return [self.calls[call_id] for call_id in self.calls_of_turn[turn_id]]

    def key_of(self, call_id):
        return next((claim.key for claim in self.claims.values() if claim.holder == call_id), None)

    def in_line(self, resource):
        return [self.calls[place.call_id] for place in self.lines[resource] if not place.left]

    def front_of(self, resource):
        return next((call.id for call in self.in_line(resource) if not call.ended), None)

    def lines_of(self, call_id):
        """Those that it has ever joined."""
        return [resource for resource, line in self.lines.items() if any(one.call_id == call_id for one in line)]

    def _add_turns(self, snapshot):
        for turn in snapshot.turns:
            self.turns[turn.id] = turn
            if turn.run_key:
                self.runs[turn.run_key] = turn.run
            if turn.idempotency_key:
                self.turn_with_key[turn.idempotency_key.text] = turn
        for turn_id, open_call in snapshot.open_calls.items():
            self.open_turns[open_call.fingerprint] = self.turns[turn_id]

    def _check_doubts(self, effects):
        for expected in (one for one in effects if isinstance(one, transitions.ExpectDoubts)):
            if transitions.CountDoubt(expected.subject) in effects:
                raise Refused("as in `saving.change_what_they_add`")
            if self.marks.get(expected.subject, 0) != expected.number:
                raise Race("count of doubts")

    def _claims_after(self, effects):
        claims = dict(self.claims)
        for effect, call in effects:
            match effect:
                case transitions.ExpireKey(at) if key := self.key_of(call.id):
                    claims[key.digest] = Claim(replace(key, expires_at=at), call.id)
                case transitions.FreeKey() if key := self.key_of(call.id):
                    claims.pop(key.digest, None)
                case transitions.TakeKey(key, from_holder):
                    if key.digest in claims and not from_holder:
                        raise Race("claim digest")
                    claims[key.digest] = Claim(replace(key, expires_at=None), call.id)
        return claims

    def _apply(self, effect, call, now):
        match effect:
            case transitions.Charge(spend):
                self.spends.append(Spent(spend.bucket, call.id, spend.amount))
            case transitions.StartCapWindows():
                for spent in self._spends_of(call):
                    spent.succeeded_at = spent.succeeded_at or now
            case transitions.FreeCaps() | transitions.RestoreCaps():
                for spent in self._spends_of(call):
                    spent.released = isinstance(effect, transitions.FreeCaps)
            case transitions.Count(subject, number):
                self.marks[subject] = max(number, self.marks.get(subject, 0))
            case transitions.CountDoubt(subject):
                self.marks[subject] = self.marks.get(subject, 0) + 1
            case transitions.Grant(resource_type, resource_id):
                self.owners[resource_type, resource_id][call.origin.actor] = True
                self.grants[call.id].append((resource_type, resource_id))
            case transitions.ReviseGrant(resource_type, resource_id, in_force):
                self.owners[resource_type, resource_id][call.origin.actor] = in_force
            case transitions.JoinQueue(resource, ordinal):
                self.lines[resource].append(Place(call.id, ordinal))
            case transitions.LeaveQueues(wrote):
                for place in chain.from_iterable(self.lines.values()):
                    if place.call_id == call.id and not place.left:
                        place.left, place.wrote_by = True, self.last_event[call.id] if wrote else -1
            case transitions.KeepTrueResult(encrypted):
                self.true_results[call.id] = encrypted
            case transitions.ForgetTrueResults():
                kept = self.true_results.items()
                self.true_results = {
                    fact: one for fact, one in kept if call.id not in (fact, self.calls[fact].fact_for)
                }
            case transitions.ExpireKey() | transitions.FreeKey() | transitions.TakeKey() | transitions.ExpectDoubts():
                pass
            case _:
                raise NotImplementedError(f"The simulated database cannot store {effect}.")

    def _spends_of(self, call):
        return (spent for spent in self.spends if spent.call_id == call.id)


def _rank(effect):
    return _EFFECTS_IN_ORDER.index(type(effect)) if type(effect) in _EFFECTS_IN_ORDER else len(_EFFECTS_IN_ORDER)


def _index_entries(snapshot, effects):
    for transition in snapshot.transitions:
        yield "event per revision", transition.after.id, transition.after.revision
        if transition.before is None:
            yield "call position", transition.after.turn_id, transition.after.position
    for turn in snapshot.turns:
        yield "turn id", turn.id
        if turn.run_key:
            yield "run ordinal", turn.run_key, turn.run.turns
        if turn.idempotency_key:
            yield "idempotency key", turn.idempotency_key.text
    for effect, _ in effects:
        match effect:
            case transitions.Charge(spend, ordinal):
                yield "spend ordinal", spend.bucket, ordinal
            case transitions.JoinQueue(resource, ordinal):
                yield "line ordinal", resource, ordinal
            case transitions.Grant():
                yield "grant once", effect


def _guard(old, new, first):
    """The rules of `audit/guards.py`, and the checks on the calls' table."""
    if new.attempts.count and new.status in ("blocked", "allowed", "skipped"):
        raise Refused("a call that has had an attempt cannot be stopped")
    if new.ended and new.encrypted_arguments:
        raise Refused("an ended call keeps no true arguments")
    if old and (old.origin, old.proposed, old.fact_for) != (new.origin, new.proposed, new.fact_for):
        raise Refused("the proposal of a call cannot change")
    if old and old.ended:
        may_settle = old.status == "unknown" or old.review.disputed_at
        may_settle = may_settle or (first and (first.review.settled_by or first.duplicate_of))
        if old.review.settled_by and new.review.flagged and new.ended:
            old = replace(old, state=replace(old.state, result=new.result))
        kept = new.ended and _fixed(old) == _fixed(new) and (may_settle or _settled(old) == _settled(new))
        if not kept or new.revision != old.revision + 1:
            raise Refused("an ended call cannot change")


def _fixed(call):
    return (
        (call.state.at, call.state.model_reply, call.problems, call.observed, call.duplicate_of, call.rulings),
        (call.review.needs_approval, call.review.decided_by, call.attempts.count, call.attempts.first_at),
    )


def _settled(call):
    return call.status, call.reason, call.result, call.state.message, call.review.settled_by
