"""fcaudit and DBOS under the same kills, with a bank that pays for every request that reaches it."""

import random
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

import httpx
import psycopg

from benchmarks.faults.bank import Bank
from benchmarks.speed import peer
from tests.support import services
from tests.support.api import Api
from tests.support.deployment import Deployment
from tests.support.tool_server import ToolServer
from tests.support.tools import parameters

_CLIENTS = 16
_CALLS_FOR_EACH_KILL = 100
# Long, so that a busy machine makes no call `unknown`, and no client repeats a request that is still running.
_TOOL_TIMEOUT_S, _CLIENT_TIMEOUT_S = 5, 60
_END_WITHIN_S = 60


class Fcaudit:
    """Two whole servers. As with DBOS, a kill then takes both the requests and the tool calls of one."""

    name = "fcaudit"

    def __init__(self, stack: ExitStack, postgres: services.Postgres, bank_url: str) -> None:
        redis = stack.enter_context(closing(services.Redis()))
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        self.deployment = Deployment(directory, postgres.new_database(), redis.url, FCAUDIT_HANDLERS="")
        stack.callback(self.deployment.close)
        servers = [self.deployment.start() for _ in range(2)]
        app = self.deployment.new_app()
        self.apis = [Api(server.wait_for().url, app.key) for server in servers]
        for api in self.apis:
            api.timeout = _CLIENT_TIMEOUT_S
        app.tool(
            "refund",
            parameters=parameters(order="string", refund_id="string"),
            key=["$.refund_id"],
            timeout_s=_TOOL_TIMEOUT_S,
            handler={"type": "http", "url": bank_url},
        )

    def send(self, server: int, arguments: dict) -> httpx.Response:
        headers = {"Idempotency-Key": arguments["refund_id"]}
        return self.apis[server].propose(("refund", arguments), headers=headers, wait_s=1)

    def kill_and_restart(self, server: int) -> None:
        process = self.deployment.processes[server]
        process.kill()
        process.start()
        process.wait_for()

    def outcomes(self) -> Counter[str]:
        rows = self.deployment.sql("SELECT status, reason, ended_at FROM fcaudit_call")
        return Counter(
            "none" if not ended else status if status in ("succeeded", "unknown") else f"{status}: {reason}"
            for status, reason, ended in rows
        )


class Dbos:
    name = f"DBOS {peer.VERSION}"
    _OUTCOMES = {"SUCCESS": "succeeded", "PENDING": "none", "ENQUEUED": "none"}

    def __init__(self, stack: ExitStack, postgres: services.Postgres, bank_url: str) -> None:
        peer.install()
        self.database_url = postgres.new_database()
        self.start = partial(peer.start, stack, self.database_url, bank_url)
        self.ports = [services.free_port() for _ in range(2)]
        self.processes = [self.start(port) for port in self.ports]
        self.http = stack.enter_context(httpx.Client(timeout=_CLIENT_TIMEOUT_S))

    def send(self, server: int, arguments: dict) -> httpx.Response:
        return self.http.post(f"http://127.0.0.1:{self.ports[server]}{peer.Dbos.path}", json=arguments)

    def kill_and_restart(self, server: int) -> None:
        self.processes[server].kill()
        self.processes[server].wait()
        self.processes[server] = self.start(self.ports[server])

    def outcomes(self) -> Counter[str]:
        with psycopg.connect(self.database_url) as connection:
            rows = connection.execute("SELECT status FROM dbos.workflow_status").fetchall()
        return Counter(self._OUTCOMES.get(status, status) for (status,) in rows)


def compare(kills: int, seed: int) -> int:
    """Prints both sides' counts. The run fails only for fcaudit: DBOS promises no more than at least once."""
    ours, theirs = (_count(kind, kills, seed) for kind in (Fcaudit, Dbos))
    print(f"{f'Seed {seed}':<36}{Fcaudit.name:>12}{Dbos.name:>12}")
    for measure in ours | theirs:
        print(f"{measure:<36}{ours.get(measure, 0):>12,}{theirs.get(measure, 0):>12,}")
    if ours["effects"] < ours["calls"] / 2:
        print("Most calls had no effect, so this run shows nothing.")
        return 1
    return int(bool(ours["double effects"] or ours["without an outcome"]))


def _count(kind: type[Fcaudit | Dbos], kills: int, seed: int) -> dict[str, int]:
    bank = Bank(seed, secret="")
    bank.misbehaves = False
    with closing(services.Postgres(durable=True)) as postgres, ToolServer() as tools, ExitStack() as stack:
        stack.callback(tools.shutdown)
        side = kind(stack, postgres, tools.endpoint(bank.reply_to_anyone).url)
        _drive(side, bank, kills, seed)
        with suppress(TimeoutError):
            services.until(lambda: not (side.outcomes()["none"] or bank.on_the_way), _END_WITHIN_S)
        outcomes = side.outcomes()
    calls, paid = kills * _CALLS_FOR_EACH_KILL, {effect.order for effect in bank.effects}
    assert outcomes.total() == calls, f"{kind.name} accepted {calls} calls, but stored {dict(outcomes)}."
    return {
        "calls": calls,
        "kills": kills,
        "effects": len(bank.effects),
        "double effects": len(bank.effects) - len(paid),
        "calls with no effect": calls - len(paid),
        "succeeded": outcomes.pop("succeeded", 0),
        "unknown, left to a person": outcomes.pop("unknown", 0),
        "without an outcome": outcomes.pop("none", 0),
        **outcomes,
    }


def _drive(side: Fcaudit | Dbos, bank: Bank, kills: int, seed: int) -> None:
    """One kill in each batch of calls. The seed says which server dies, and after how many of the batch's effects."""
    chance = random.Random(seed)
    with ThreadPoolExecutor(_CLIENTS) as threads:
        for batch in range(kills):
            orders = [f"O-{batch}-{number}" for number in range(_CALLS_FOR_EACH_KILL)]
            busy_at = len(bank.effects) + chance.randint(_CLIENTS, _CALLS_FOR_EACH_KILL // 2)
            sent = threads.map(partial(_call, side), orders)
            services.until(lambda busy_at=busy_at: len(bank.effects) >= busy_at, 60, "the bank to be busy")
            side.kill_and_restart(chance.randrange(2))
            list(sent)


def _call(side: Fcaudit | Dbos, order: str) -> None:
    """Send it to either server, with the same business key each time, until one accepts it."""
    chance = random.Random(order)

    def accepted() -> bool:
        with suppress(httpx.TransportError):
            return side.send(chance.randrange(2), {"order": order, "refund_id": f"R-{order}"}).is_success
        return False

    services.until(accepted, 2 * _CLIENT_TIMEOUT_S, f"{side.name} to accept {order}")
