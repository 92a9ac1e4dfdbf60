"""What went wrong in a run, found by comparing the bank's ledger, the clients' answers and the audit rows."""

from collections import Counter
from uuid import UUID

from benchmarks.faults.bank import Effect
from benchmarks.faults.clients import Clients


def violations(deployment, effects: list[Effect], clients: Clients) -> dict[str, int]:
    rows = deployment.sql(
        "SELECT c.id, c.status, t.id, t.idempotency_key FROM fcaudit_call c JOIN fcaudit_turn t ON t.id = c.turn_id"
    )
    status = {_public(call): status for call, status, _, _ in rows}
    recorded = {(key, _public(turn), _public(call)) for call, _, turn, key in rows}
    acknowledged = {(key, *answer) for key, answers in clients.acknowledged.items() for answer in answers}
    keys = {_public(turn): key for _, _, turn, key in rows}
    with_effect = {effect.call_id for effect in effects}
    doubles = _doubles(effects)
    return {
        "double effects of a write with a key": doubles["pay"],
        "double effects of a keyless write": doubles.total() - doubles["pay"],
        "a lock after an unlock, taken for a repeat": sum(map(_relock_was_dropped, clients.relocks)),
        "effects without an audit row": len(with_effect - set(status)),
        "succeeded without an effect": sum(status[id] == "succeeded" for id in set(status) - with_effect),
        "an effect, yet neither succeeded nor unknown": sum(
            status[id] not in ("succeeded", "unknown") for id in with_effect & set(status)
        ),
        "acknowledged calls missing": len(acknowledged - recorded),
        "answered 429 or 503, yet recorded": len(clients.shed & set(keys.values())),
        "one Idempotency-Key, two turns": len(keys) - len(set(keys.values()) & {*clients.acknowledged, *clients.shed}),
        "unended or unsettled after 60 s": sum(
            state in ("held", "queued", "running", "unknown") for state in status.values()
        ),
    }


def _public(stored_id) -> str:
    """SQLite keeps ids without their hyphens."""
    return str(UUID(str(stored_id)))


def _doubles(effects: list[Effect]) -> Counter[str]:
    """For each step, the effects beyond those that were meant: one, and a second lock after an unlock."""
    times = Counter((effect.order, effect.step) for effect in effects)
    doubles: Counter[str] = Counter()
    for (order, step), count in times.items():
        meant = 2 if step == "lock" and (order, "unlock") in times else 1
        doubles[step] += max(0, count - meant)
    return doubles


def _relock_was_dropped(told: list[dict]) -> bool:
    lock, unlock, relock = told
    return "output" in lock and "output" in unlock and relock.get("duplicate", False)
