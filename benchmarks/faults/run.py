"""One fault run, and its verdict."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from benchmarks.faults.bank import TIMEOUT_S, Bank
from benchmarks.faults.clients import Clients
from benchmarks.faults.saboteur import Saboteur
from tests.support.api import Api
from tests.support.services import until
from tests.support.tool_server import ToolServer
from tests.support.tools import parameters

_CLIENTS = 16
_SETTLE_WITHIN_S = 60


@dataclass
class Report:
    faults: Counter[str]
    statuses: Counter[str]
    effects: int
    retries: int
    all_ended_after_s: float
    violations: dict[str, int]


def run(deployment, postgres, redis, *, writes: int, faults: int, seed: int, outage_s: float = 10) -> Report:
    for role in ("web", "web", "worker", "worker", "scheduler") if redis else (None,):
        deployment.start(role)
    urls = [process.wait_for().url for process in deployment.processes if process.only in ("web", None)]
    app, bank = deployment.new_app(), Bank(seed)
    clients = Clients([Api(url, app.key) for url in urls], seed)
    saboteur = Saboteur(deployment, postgres, redis, seed, outage_s)
    with ToolServer() as tools:
        schema = parameters(order="string", note="string")
        app.tool(
            "pay", parameters=schema, key=["$.order"], timeout_s=TIMEOUT_S, handler=tools.endpoint(bank.reply).handler
        )
        last_fault = _drive(clients, saboteur, bank, writes, faults)

        def all_ended():
            saboteur.restart_the_dead()
            return not deployment.sql("SELECT 1 FROM fcaudit_call WHERE ended_at IS NULL LIMIT 1")

        with suppress(TimeoutError):
            until(all_ended, last_fault + _SETTLE_WITHIN_S - time.monotonic())
        ended_after = time.monotonic() - last_fault
        saboteur.wait_for_redis()
        tools.shutdown()
    rows = deployment.sql("SELECT id, turn_id, status FROM fcaudit_call")
    calls = {str(UUID(str(id))): (str(UUID(str(turn))), status) for id, turn, status in rows}
    statuses = Counter(status for _, status in calls.values())
    violations = _violations(calls, bank.effects, clients.acknowledged)
    return Report(saboteur.done, statuses, len(bank.effects), clients.retries, ended_after, violations)


def _drive(clients: Clients, saboteur: Saboteur, bank: Bank, writes: int, faults: int) -> float:
    """Send the writes in batches, with a fault in each once the tool is busy. Gives the time of the last fault."""
    last_fault = time.monotonic()
    batches = [range(writes)[index :: max(faults, 1)] for index in range(max(faults, 1))]
    with ThreadPoolExecutor(_CLIENTS) as threads:
        sent = []

        def wait_until(condition) -> None:
            until(lambda: saboteur.restart_the_dead() or condition(), 180, "the writes to go on")

        for batch in batches:
            busy_at = len(bank.effects) + saboteur.chance.randint(1, max(1, len(batch) // 2))
            sent.extend(threads.submit(clients.write, number) for number in batch)
            if faults:
                wait_until(lambda busy_at=busy_at: len(bank.effects) >= busy_at)
                saboteur.strike()
                last_fault = time.monotonic()
            wait_until(lambda: sum(not write.done() for write in sent) < _CLIENTS)
        wait_until(lambda: all(write.done() for write in sent))
    for write in sent:
        write.result()
    return last_fault


def _violations(calls, effects, acknowledged) -> dict[str, int]:
    status = {id: status for id, (_, status) in calls.items()}
    with_effect = {id for id, _ in effects}
    answers = [answer for answers in acknowledged.values() for answer in answers]
    return {
        "double effects": len(effects) - len({order for _, order in effects}),
        "effects without an audit row": len(with_effect - set(status)),
        "succeeded without an effect": sum(status[id] == "succeeded" for id in set(status) - with_effect),
        "an effect, yet neither succeeded nor unknown": sum(
            status[id] not in ("succeeded", "unknown") for id in with_effect & set(status)
        ),
        "acknowledged turns missing": sum(calls.get(call, [None])[0] != turn for turn, call in answers),
        "one Idempotency-Key, two turns": max(0, len(calls) - len(acknowledged)),
        "unended after 60 s": sum(state in ("held", "queued", "running") for state in status.values()),
    }
