"""The faults. Each is repaired as a supervisor would repair it."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.faults.bank import TIMEOUT_S
from tests.support.services import until

# The gate declares a worker lost 5 s after the timeout. A freeze also outlasts the call's settling and its repeat.
_STOPPED_FOR_S = {"pause": (0.1, TIMEOUT_S + 1), "freeze": (TIMEOUT_S + 7, TIMEOUT_S + 8)}
# Time for a thawed process to send what it was about to.
_WAKING_S = 0.5


class Saboteur:
    def __init__(self, deployment, postgres, redis, seed: int, outage_s: float, pooler=None) -> None:
        self.deployment, self.postgres, self.redis, self.outage_s = deployment, postgres, redis, outage_s
        self.chance = random.Random(seed)
        self.done: Counter[str] = Counter()
        self._outage: threading.Timer | None = None
        self._deck: list[str] = []
        self._thaws: dict[object, threading.Timer] = {}
        self._faults = {"kill the server": partial(self._kill, None)}
        if redis:
            self._faults = {f"kill {role}": partial(self._kill, role) for role in ("web", "worker", "scheduler")}
            self._faults |= {"flush Redis": self._flush, "stop Redis": self._stop_redis}
            self._faults["restart PostgreSQL"] = self._restart_postgres
        if pooler:
            self._faults["kill PgBouncer"] = partial(self._kill_pooler, pooler)
        for role in ("web", "worker") if redis else (None,):
            for name, seconds in _STOPPED_FOR_S.items():
                self._faults[f"{name} {role or 'the server'}"] = partial(self._freeze, role, seconds)

    def strike(self) -> None:
        """Faults are dealt from a shuffled deck, so even a short run meets every kind."""
        self._deck = self._deck or self.chance.sample(list(self._faults), len(self._faults))
        name = self._deck.pop()
        self._faults[name]()
        self.done[name] += 1

    def still_frozen(self) -> bool:
        return any(thaw.is_alive() for thaw in self._thaws.values())

    def close(self) -> None:
        self._wait_for_redis()
        for thaw in self._thaws.values():
            thaw.join()

    def _wait_for_redis(self) -> None:
        if self._outage:
            self._outage.join()

    def _kill(self, role: str | None) -> None:
        process = self._pick(role)
        process.kill()
        process.start()

    def _freeze(self, role: str | None, seconds: tuple[float, float]) -> None:
        """Other faults go on while it is stopped."""
        process = self._pick(role)
        family = process.family()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.suspend()
        self._thaws[process] = threading.Timer(self.chance.uniform(*seconds), _thaw, [family])
        self._thaws[process].start()

    def _pick(self, role: str | None):
        """Not a frozen process, which must wake to show what it does then. If all are, this waits for one."""

        def awake():
            processes = [one for one in self.deployment.processes if one.only == role]
            return [one for one in processes if one not in self._thaws or not self._thaws[one].is_alive()]

        return self.chance.choice(until(awake))

    def _flush(self) -> None:
        self._wait_for_redis()
        self.redis.client.flushall()

    def _stop_redis(self) -> None:
        """Other faults go on during the outage."""
        self._wait_for_redis()
        self.redis.stop()
        self._outage = threading.Timer(self.outage_s, self.redis.start)
        self._outage.start()

    def _restart_postgres(self) -> None:
        self.postgres.stop(self.chance.choice(["immediate", "fast"]))
        self.postgres.start()

    def _kill_pooler(self, pooler) -> None:
        """Every connection breaks at once, and a statement that PostgreSQL already has may still commit."""
        pooler.stop()
        time.sleep(self.chance.uniform(0, 1))
        pooler.start()

    def restart_the_dead(self) -> None:
        """A process that starts while the database is down exits, and expects to be started again."""
        for process in self.deployment.processes:
            if process.popen.poll() is not None:
                process.start()


def _thaw(family: list[psutil.Process]) -> None:
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.resume()
    time.sleep(_WAKING_S)
