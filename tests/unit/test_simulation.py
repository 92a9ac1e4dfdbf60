"""The simulator's short form, and proof that it notices a broken core."""

import pytest

from fcaudit.core import (
    amounts,
    candidates,
    changes,
    end_states,
    lifecycle,
    recheck,
    resource_queues,
    settling,
    snapshot,
    transitions,
    unknown_writes,
)
from fcaudit.core.checks import rules
from fcaudit.core.needs import CallById
from fcaudit.core.transitions import FreeKey
from fcaudit.core.verdicts import PASS, Block
from tests.simulation.runs import Failure, simulate

STEPS = 150_000
# They need a longer run, and `make simulate` fails without them.
RARE = {
    "batch split",
    "client hung up",
    "ended blocked: resolver_unavailable",
    "event taken_back",
    "race on claim digest",
    "race on count of doubts",
    "race on grant once",
    "ran once approved: withdraw",
    "revoked after its question",
}


def test_the_guarantees_hold_in_every_situation():
    assert set(simulate(STEPS, first_seed=13).missed) <= RARE


def test_a_seed_replays_the_same_world():
    first, second = [], []
    simulate(1, first_seed=7, trace=first.append)
    simulate(1, first_seed=7, trace=second.append)
    assert len(first) > 100
    assert first == second


def free_the_claim_on_unknown(monkeypatch):
    real = unknown_writes.on_unknown
    monkeypatch.setattr(unknown_writes, "on_unknown", lambda digest, call: real(digest, call) or [FreeKey()])


def call_a_lost_write_failed(monkeypatch):
    real = end_states.unsuccessful

    def unsuccessful(now, status, reason, message=""):
        return real(now, "failed" if reason == "worker_lost" else status, reason, message)

    monkeypatch.setattr(end_states, "unsuccessful", unsuccessful)


def let_the_loser_of_a_race_start_too(monkeypatch):
    real = lifecycle.start

    def start(call_id, by, snapshot, **options):
        call = yield from real(call_id, by, snapshot, **options)
        if isinstance(call, lifecycle.Started) or call.status != "running":
            return call
        tool = snapshot.app.catalog.tools[call.proposed.tool].definition
        return lifecycle.Started(call, call.state, snapshot.app, tool, call.proposed.arguments)

    monkeypatch.setattr(lifecycle, "start", start)


def charge_no_computed_amount(monkeypatch):
    monkeypatch.setattr(amounts, "charges", lambda *arguments: ())


def count_no_spend_of_the_same_batch(monkeypatch):
    real = snapshot.Snapshot.use_of
    monkeypatch.setattr(snapshot.Snapshot, "use_of", lambda self, cap: real(self, cap)._replace(spent=self[cap].spent))


def keep_a_doubt_within_its_run(monkeypatch):
    monkeypatch.setattr(unknown_writes, "same_writes", lambda candidate, snapshot: [])


def start_whatever_became_unknown_meanwhile(monkeypatch):
    monkeypatch.setattr(unknown_writes, "on_start", lambda candidate, snapshot: [])


def free_a_key_whose_request_is_open(monkeypatch):
    real = changes.Change.freeing
    monkeypatch.setattr(changes.Change, "freeing", lambda self, keep_key=False: real(self))


def never_give_up_a_running_call(monkeypatch):
    real = lifecycle.is_overdue
    monkeypatch.setattr(lifecycle, "is_overdue", lambda call, now: call.status != "running" and real(call, now))


def stand_in_no_line(monkeypatch):
    monkeypatch.setattr(resource_queues, "of", lambda candidate: [])


def stand_in_no_line_for_what_a_fact_reads(monkeypatch):
    monkeypatch.setattr(resource_queues, "are_empty", lambda wanted, snapshot: True)


def let_an_unknown_write_leave_its_lines(monkeypatch):
    monkeypatch.setattr(transitions, "_holds_up_facts", lambda call: False)


def judge_calls_while_an_earlier_one_runs(monkeypatch):
    monkeypatch.setattr(candidates.Candidate, "reads_calls", False)


def take_a_yes_for_any_question(monkeypatch):
    real = rules._hold

    def hold(*given):
        verdict, rulings = real(*given)
        return PASS if isinstance(verdict, Block) else verdict, rulings

    monkeypatch.setattr(rules, "_hold", hold)


def take_a_yes_from_anyone(monkeypatch):
    real = settling.confirm

    def confirm(call_id, by, snapshot, **answer):
        yield [CallById(call_id)]
        return (yield from real(call_id, by, snapshot, **answer | {"actor": snapshot.call(call_id).origin.actor}))

    monkeypatch.setattr(settling, "confirm", confirm)


def take_a_yes_after_the_deadline(monkeypatch):
    real = rules.hold_s
    monkeypatch.setattr(rules, "hold_s", lambda tool: real(tool) + 0.3)


def take_the_retry_of_a_yes_too(monkeypatch):
    real = settling.confirm

    def confirm(call_id, by, snapshot, **answer):
        change = yield from changes.Change.of(snapshot, call_id, by)
        if change.call.rulings.confirmation and not change.call.ended:
            return change.to(change.call, "confirmed")
        return (yield from real(call_id, by, snapshot, **answer))

    monkeypatch.setattr(settling, "confirm", confirm)


def free_the_key_at_a_yes(monkeypatch):
    """The model's repeat then becomes a call of its own."""
    real = changes.Change.to

    def to(self, after, kind, data=None, *effects):
        return real(self, after, kind, data, *effects, *([FreeKey()] if kind == "confirmed" else []))

    monkeypatch.setattr(changes.Change, "to", to)


def keep_an_approval_only_briefly(monkeypatch):
    monkeypatch.setattr(settling, "hold_s", lambda tool: 10)


def keep_an_approval_too_long(monkeypatch):
    monkeypatch.setattr(settling, "hold_s", lambda tool: 100)


def hand_out_with_the_facts_of_the_approval(monkeypatch):
    monkeypatch.setattr(recheck, "is_outdated", lambda call, snapshot: False)


def wait_for_the_app_at_the_front_of_the_line(monkeypatch):
    monkeypatch.setattr(recheck, "_is_worth_rechecking", lambda call, snapshot: False)


def ask_an_absent_app_for_a_fact(monkeypatch):
    monkeypatch.setattr(recheck, "_needs_the_app", lambda gathered: False)


@pytest.mark.parametrize(
    ("plant", "promise", "first_seed"),
    [
        (let_the_loser_of_a_race_start_too, "2. A write starts at most once", 1),
        (free_the_claim_on_unknown, "3. A key admits one write", 37),
        (keep_a_doubt_within_its_run, "An unknown write is not made again", 1),
        (start_whatever_became_unknown_meanwhile, "An unknown write is not made again", 81),
        (free_a_key_whose_request_is_open, "A key is kept while its request is open", 43),
        (call_a_lost_write_failed, "4. A status is true", 11),
        (never_give_up_a_running_call, "5. Every call ends", 6),
        (count_no_spend_of_the_same_batch, "A cap holds", 47),
        (charge_no_computed_amount, "A cap counts the amount that runs", 12),
        (stand_in_no_line, "A guarded balance is not overdrawn", 118),
        (stand_in_no_line_for_what_a_fact_reads, "A guarded balance is not overdrawn", 72),
        (let_an_unknown_write_leave_its_lines, "A guarded balance is not overdrawn", 32),
        (judge_calls_while_an_earlier_one_runs, "sees every earlier call", 52),
        (take_a_yes_for_any_question, "only after its actor's yes", 15),
        (take_a_yes_from_anyone, "only after its actor's yes", 54),
        (take_a_yes_after_the_deadline, "A yes counts only while the call is held", 15),
        (take_the_retry_of_a_yes_too, "A yes is recorded once", 15),
        (free_the_key_at_a_yes, "3. A key admits one write", 25),
        (keep_an_approval_only_briefly, "An approval keeps", 15),
        (keep_an_approval_too_long, "A lapsed approval is not collected", 25),
        (hand_out_with_the_facts_of_the_approval, "facts are read again when it is collected", 15),
        (wait_for_the_app_at_the_front_of_the_line, "An uncollected call holds up no other", 15),
        (ask_an_absent_app_for_a_fact, "An uncollected call holds up no other", 25),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, promise, first_seed):
    """The seed only saves time. If a change to the core alters its world, a later one finds the bug."""
    plant(monkeypatch)
    with pytest.raises(Failure, match=rf"(?s)Seed (\d+), .*{promise}.*--replay \1"):
        simulate(5 * STEPS, first_seed)
