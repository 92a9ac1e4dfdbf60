"""Loads of many requests at once."""

import asyncio
import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from urllib.parse import urlsplit

import psycopg

from benchmarks.neighbours.site import Site, timed, traffic
from benchmarks.speed.measuring import verdict
from benchmarks.speed.targets import Tool, roles
from tests.support.api import ok
from tests.support.services import Postgres
from tests.support.tools import TICKET

# The defaults of FCAUDIT_RESOLVER_SLOTS and FCAUDIT_PYTHON_PROCESSES.
_RESOLVER_SLOTS, _PYTHON_PROCESSES = 100, 32
_WAITING = 5000


def resolver(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    """One app's resolver hangs, under steady traffic."""
    site, timeout_s = Site(stack, tool, postgres.new_database()), 5
    site.register("look", resources=TICKET)
    ok(site.noisy.put("resolvers/ticket", json={"handler": site.handler("held"), "timeout_s": timeout_s}))

    stack.callback(tool.let_go)
    with site.probing(), ThreadPoolExecutor(600) as threads:
        sent, most_open = [], 0
        for _ in range(600):
            sent.append(threads.submit(timed, site.noisy, "look", {"ticket_id": "TKT-1"}))
            time.sleep(1 / 60)
            if len(sent) % 30 == 0:
                most_open = max(most_open, tool.held())
    answers = [one.result() for one in sent]
    past_the_bound = [answer.seconds for answer in answers if answer.seconds < timeout_s]
    verdict("requests open at the resolver", most_open, most=_RESOLVER_SLOTS)
    verdict("answers but resolver_unavailable", sum(one.verdict != "resolver_unavailable" for one in answers), most=0)
    verdict("calls past the bound", len(past_the_bound), least=1)
    verdict("their worst seconds", max(past_the_bound, default=timeout_s), most=1)


def waiting(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    """5,000 requests wait for a slow tool, in one web process."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    site = Site(stack, tool, postgres.new_database())
    site.register("slow", "held", timeout_s=300)
    [web] = roles(site.server)["web"]
    body = json.dumps(
        {"actor": "u-7", "dialect": "plain", "wait_s": 60, "proposal": [{"name": "slow", "arguments": {}}]}
    )
    head = f"POST /api/v1/turns HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {site.noisy.key}\r\n"
    request = f"{head}Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def ask() -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", site.server.port)
        writer.write(request)
        answer = await reader.read()
        writer.close()
        return answer

    def recorded() -> int:
        return site.deployment.sql("SELECT count(*) FROM fcaudit_call WHERE tool = 'slow'")[0][0]

    async def crowd() -> list[bytes]:
        asked = []
        with site.probing("as they gather"):
            while len(asked) < _WAITING:
                asked += [asyncio.create_task(ask()) for _ in range(100)]
                while await asyncio.to_thread(recorded) + sum(one.done() for one in asked) < len(asked):
                    await asyncio.sleep(0.05)
        with site.probing("as they wait"):
            await asyncio.sleep(4)
            verdict("requests waiting at once", sum(not one.done() for one in asked), least=_WAITING)
            print(f"       the web process has {web.num_threads()} threads and {web.memory_info().rss / 1e6:.0f} MB")
        with site.probing("as they end"):
            while not all(one.done() for one in asked):
                tool.let_go()
                await asyncio.sleep(0.1)
        return [one.result() for one in asked]

    stack.callback(tool.let_go)
    answers = asyncio.run(crowd())
    verdict("requests answered with a result", sum(b'"status":"succeeded"' in one for one in answers), least=_WAITING)


def handlers(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    """A burst of Python handlers, which together take far longer than the timeout of one."""
    site = Site(stack, tool, postgres.new_database(), FCAUDIT_HANDLERS="benchmarks.neighbours.handlers")
    site.register("nap", handler={"type": "python", "name": "nap"}, timeout_s=2, retries=0)
    worker = roles(site.server)["worker"][0]

    def turn(_) -> list[dict]:
        return site.noisy.turn(*(("nap", {"seconds": 0.3 + number / 1e6}) for number in range(50)), wait_s=60)["calls"]

    with site.probing(), traffic(1, lambda: len(worker.children()), 0.1) as counts, ThreadPoolExecutor(8) as threads:
        began = time.monotonic()
        calls = [call for calls in threads.map(turn, range(8)) for call in calls]
        seconds = time.monotonic() - began
    verdict("most handler processes at once", max(counts), most=_PYTHON_PROCESSES)
    verdict(
        f"processes that ran the {len(calls)} calls", len({call["result"] for call in calls}), most=_PYTHON_PROCESSES
    )
    failed = sum(call["status"] != "succeeded" for call in calls)
    verdict(f"calls that failed, with a timeout of 2 s in a burst of {seconds:.1f} s", failed, most=0)


def connections(stack: ExitStack, tool: Tool, postgres: Postgres, options) -> None:
    """PostgreSQL grants only 5 connections."""
    database = urlsplit(postgres.new_database()).path.lstrip("/")
    with psycopg.connect(postgres.url(database), autocommit=True) as admin:
        admin.execute("CREATE ROLE limited LOGIN")
        admin.execute(f"ALTER DATABASE {database} OWNER TO limited")
    site = Site(stack, tool, postgres.url(database).replace("postgres@", "limited@"))
    site.register("pay", effect="write", key=["$.id"])
    # The commands that set the apps up needed connections too. Now the server starts again, under the limit.
    site.server.stop()
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute("ALTER ROLE limited CONNECTION LIMIT 5")
    site.server.start()
    site.server.wait_for()
    ids = count()
    with site.probing(), traffic(32, lambda: timed(site.noisy, "pay", {"id": next(ids)})) as answers:
        time.sleep(15)
    failed = [answer.verdict for answer in answers if answer.verdict != "succeeded"]
    verdict(f"calls that failed, of {len(answers):,} {sorted(set(failed)) or ''}".strip(), len(failed), most=0)
    verdict("their worst seconds", max(answer.seconds for answer in answers), most=2)
    verdict("log lines that name the cause", site.deployment.logs().count("grants no more connections"), least=1)
