"""Runs the core's operations one at a time against dictionaries. Races are the simulator's job."""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from uuid import uuid4

from fcaudit.core import admission, candidates, lifecycle, needs, settling, transitions
from fcaudit.core.apps import AppSetup, Catalog, RegisteredTool
from fcaudit.core.calls import Origin
from fcaudit.core.definitions import parse_definition
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.turns import Run, Turn
from fcaudit.providers.dialects import ProposedCall

PARAMETERS = {
    "type": "object",
    "required": ["order", "amount"],
    "properties": {"order": {"type": "string"}, "amount": {"type": "number", "maximum": 1000}},
}
REFUND = {"order": "A1", "amount": 10}
OWNERS = {"A1": "ann", "A2": "ann", "B1": "bob"}


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def define(**fields):
    handler = {"type": "http", "url": "https://shop.example/refund"}
    return parse_definition("refund", {"parameters": PARAMETERS, "handler": handler, **fields})


class Gate:
    """An app with one tool, `refund`, which has these fields."""

    def __init__(self, **fields):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.calls, self.turns, self.runs, self.claims, self.counters = {}, {}, {}, {}, {}
        self.charges, self.freed_caps, self.events = [], set(), defaultdict(list)
        self.versions = []
        self.edit(**fields)

    def edit(self, **fields):
        self.versions.append(define(**fields))
        tool = RegisteredTool("refund", len(self.versions) - 1, self.versions[-1].document)
        self.app = AppSetup(
            id=1,
            name="shop",
            catalog=Catalog({"refund": tool}),
            max_rounds=50,
            max_repairs=2,
            start_within_s=300,
            signing_secrets=(),
            digest=digest,
            encrypt=lambda value, *place: json.dumps(value),
            decrypt=lambda text, *place: json.loads(text),
        )

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def propose_all(self, arguments, *, name="refund", actor="ann", run="r1", mode="execute", sequential=False, **more):
        origin = Origin(app_id=1, created_at=self.now, actor=actor, run=run, mode=mode)
        turn = Turn(id=uuid4(), origin=origin, by="app", dialect="openai", run_key=run)
        context = candidates.TurnContext(
            app=self.app, origin=origin, turn_id=turn.id, run_key=run, claim_run=digest(run, actor), **more
        )
        read = {uuid4(): candidates.read(context, ProposedCall(name, one, {})) for one in arguments}
        submission = admission.Submission(turn=turn, turn_context=context, candidates=read, sequential=sequential)
        return self.commit(partial(admission.admit, submission)).calls

    def propose(self, arguments=REFUND, **options):
        return self.propose_all([arguments], **options)[0]

    def do(self, operation, call, **options):
        """Gives the call as the operation leaves it."""
        self.commit(partial(operation, call.id, "test", **options))
        return self.calls[call.id]

    def start(self, call):
        return self.do(lifecycle.start, call, by_app=call.run_by_app)

    def report(self, call, outcome, attempt=1):
        return self.commit(partial(lifecycle.report, call.id, attempt, outcome, REFUND, "worker"))

    def run(self, outcome, arguments=REFUND, **options):
        return self.report(self.start(self.propose(arguments, **options)), outcome)

    def settle(self, call, outcome, **reporter):
        person = settling.Reporter(**{"by": "user eve", "may_settle": True} | reporter)
        return self.commit(partial(settling.record_outcome, call.id, outcome, person))

    def holds_key(self, call):
        return any(claim.holder == call.id for claim in self.claims.values())

    def counts_against_caps(self, call):
        return call.id not in self.freed_caps and any(call_id == call.id for call_id, _ in self.charges)

    def commit(self, operation):
        snapshot = Snapshot(self.app, self.now)
        snapshot.known |= {needs.CallById(call.id): call for call in self.calls.values()}
        steps = operation(snapshot)
        try:
            while True:
                for need in next(steps):
                    if need not in snapshot.known:
                        snapshot.known[need] = self._answer(need)
        except StopIteration as finished:
            self._store(snapshot)
            return finished.value

    def _answer(self, need):
        calls = self.calls.values()
        match need:
            case needs.CurrentSetup():
                return self.app
            case needs.Definition(version_id):
                return self.versions[version_id]
            case needs.TurnById(turn_id):
                return self.turns[turn_id]
            case needs.RunSoFar(run_key):
                return self.runs.get(run_key, Run())
            case needs.StatusesInTurn(turn_id):
                return {call.position: call.status for call in calls if call.turn_id == turn_id}
            case needs.CallIdsInTurn(turn_id):
                return {call.position: call.id for call in calls if call.turn_id == turn_id}
            case needs.ClaimOn(key_digest):
                return self.claims.get(key_digest)
            case needs.KeyOf(call_id):
                return next((claim.key for claim in self.claims.values() if claim.holder == call_id), None)
            case needs.WritesInDoubt(_, fingerprint):
                same = (one.holder for one in self.claims.values() if one.key.fingerprint == fingerprint)
                return [one for one in same if self.calls[one].status == "unknown"]
            case needs.RepeatsOf(call_id):
                return [call.id for call in calls if call.duplicate_of == call_id]
            case needs.SettlingHistory(call_id):
                return [(kind, data) for kind, data in self.events[call_id] if kind in needs.SETTLING_EVENTS]
            case needs.CounterValue(subject):
                return self.counters.get(subject, 0)
            case needs.UseOfCap(bucket, _):
                charges = [(call_id, spend) for call_id, spend in self.charges if spend.bucket == bucket]
                spent = sum((spend.amount for call_id, spend in charges if call_id not in self.freed_caps), Decimal())
                return needs.CapUse(spent, len(charges))
            case needs.RecordedOwnership(actor, _, order):
                return "not_found" if order not in OWNERS else "owned" if OWNERS[order] == actor else "forbidden"
            case needs.TrueResult():
                return None
        raise NotImplementedError(need)

    def _store(self, snapshot):
        for turn in snapshot.turns:
            self.turns[turn.id], self.runs[turn.run_key] = turn, turn.run
        for transition in snapshot.transitions:
            call = self.calls[transition.after.id] = transition.after
            self.events[call.id].append((transition.kind, transition.data or {}))
            for effect in transition.effects:
                self._apply(effect, call)

    def _apply(self, effect, call):
        match effect:
            case transitions.TakeKey(key):
                self.claims[key.digest] = needs.Claim(key, call.id)
            case transitions.FreeKey():
                self.claims = {name: claim for name, claim in self.claims.items() if claim.holder != call.id}
            case transitions.ExpireKey(at):
                key = self._answer(needs.KeyOf(call.id))
                self.claims[key.digest] = needs.Claim(replace(key, expires_at=at), call.id)
            case transitions.Charge(spend):
                self.charges.append((call.id, spend))
            case transitions.FreeCaps():
                self.freed_caps.add(call.id)
            case transitions.RestoreCaps():
                self.freed_caps.discard(call.id)
            case transitions.Count(subject, number):
                self.counters[subject] = number
