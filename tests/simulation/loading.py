"""Answers the core's needs, as `engine/store/loading.py` does. A new kind of need is one more case in `_answer`."""

from datetime import timedelta
from decimal import Decimal

from fcaudit.core import needs
from fcaudit.core.turns import Run
from tests.simulation import tools


def load(database, snapshot, wanted):
    for need in wanted:
        snapshot.known.setdefault(need, _answer(database, snapshot, need))


def _answer(database, snapshot, need):
    match need:
        case needs.CurrentSetup():
            return database.setup
        case needs.Definition(version_id):
            return tools.VERSIONS[version_id].definition
        case needs.CallById(call_id):
            return database.calls.get(call_id)
        case needs.StatusesInTurn(turn_id):
            return {call.position: call.status for call in database.in_turn(turn_id)}
        case needs.CallIdsInTurn(turn_id):
            return {call.position: call.id for call in database.in_turn(turn_id)}
        case needs.RunSoFar(run_key):
            return database.runs.get(run_key, Run())
        case needs.TurnById(turn_id):
            return database.turns.get(turn_id)
        case needs.TurnWithKey(text):
            return database.turn_with_key.get(text)
        case needs.OpenTurn(fingerprint):
            return database.open_turns.get(fingerprint)
        case needs.ClaimOn(digest):
            if claim := database.claims.get(digest):
                snapshot.known.setdefault(needs.CallById(claim.holder), database.calls[claim.holder])
            return claim
        case needs.WritesInDoubt(tool, fingerprint):
            keyless = (
                one for one in database.claims.values() if (one.key.scope, one.key.fingerprint) == (None, fingerprint)
            )
            holders = (database.calls[one.holder] for one in keyless)
            found = [call for call in holders if call.status == "unknown" or call.attempts.listening_until]
            for call in found:
                snapshot.known.setdefault(needs.CallById(call.id), call)
            return [call.id for call in found if (call.proposed.tool, call.proposed.effect) == (tool, "write")]
        case needs.RepeatsOf(call_id):
            found = [call for call in database.calls.values() if call.duplicate_of == call_id]
            for call in found:
                snapshot.known.setdefault(needs.CallById(call.id), call)
            return [call.id for call in found]
        case needs.SettlingHistory(call_id):
            return [(kind, data) for kind, data in database.events[call_id] if kind in needs.SETTLING_EVENTS]
        case needs.KeyOf(call_id):
            return database.key_of(call_id)
        case needs.CounterValue(subject):
            return database.marks.get(subject, 0)
        case needs.UseOfCap(bucket, window_s):
            return _use_of_cap(database, bucket, window_s and snapshot.now - timedelta(seconds=window_s))
        case needs.RecordedOwnership(actor, resource_type, resource_id):
            owners = [owner for owner, in_force in database.owners[resource_type, resource_id].items() if in_force]
            return "owned" if actor in owners or "*" in owners else "forbidden" if owners else "not_found"
        case needs.EverRecorded(resource_type, resource_id):
            return bool(database.owners[resource_type, resource_id])
        case needs.GrantsOf(call_id, actor):
            return {resource: database.owners[resource][actor] for resource in database.grants[call_id]}
        case needs.QueueFor(resource):
            places, calls = database.lines[resource], database.in_line(resource)
            has_doubt = any(one.ended for one in calls)
            last_write = max((place.wrote_by for place in places), default=-1)
            return needs.QueueState(len(places), database.front_of(resource), has_doubt, last_write)
        case needs.EarlierCallIsOpen(conversation, call_id):
            earlier = (one for one in _calls_in(database, conversation) if one.turn_id != conversation.turn_id)
            order = database.first_event
            return any(not (one.ended or one.fact_for) and order[one.id] < order[call_id] for one in earlier)
        case needs.TrueResult(call_id):
            return database.true_results.get(call_id)
        case needs.CallsSoFar(conversation):
            return _past_calls(database, conversation)
    raise NotImplementedError(f"The simulated database cannot answer {need}.")


def _calls_in(database, conversation):
    """No simulated turn names a conversation, so it is the run or the one turn."""
    run_key, turn_id = conversation.run_key, conversation.turn_id
    turns = [
        turn.id for turn in database.turns.values() if (turn.run_key == run_key if run_key else turn.id == turn_id)
    ]
    return [call for turn in turns for call in database.in_turn(turn) if call.origin.actor == conversation.actor]


def _past_calls(database, conversation):
    return [
        needs.PastCall(
            id=call.id,
            tool=call.proposed.tool,
            arguments=call.proposed.arguments,
            status=call.status,
            result=call.result,
            is_write=call.proposed.is_write,
            is_fact=bool(call.fact_for),
            run=call.origin.run,
            started_at=call.attempts.first_at,
            start_order=database.first_event[call.id],
            end_order=database.last_event[call.id],
        )
        for call in _calls_in(database, conversation)
        if call.ended
    ]


def _use_of_cap(database, bucket, since):
    charges = [spent for spent in database.spends if spent.bucket == bucket]
    in_window = (spent for spent in charges if not (since and spent.succeeded_at and spent.succeeded_at <= since))
    return needs.CapUse(sum((spent.amount for spent in in_window if not spent.released), Decimal()), len(charges))
