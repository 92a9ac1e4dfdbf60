"""The faults. Each is repaired as a supervisor would repair it."""

import random
import threading
from collections import Counter
from functools import partial


class Saboteur:
    def __init__(self, deployment, postgres, redis, seed: int, outage_s: float) -> None:
        self.deployment, self.postgres, self.redis, self.outage_s = deployment, postgres, redis, outage_s
        self.chance = random.Random(seed)
        self.done: Counter[str] = Counter()
        self._outage: threading.Timer | None = None
        self._deck: list[str] = []
        self._faults = {"kill the server": partial(self._kill, None)}
        if redis:
            self._faults = {f"kill {role}": partial(self._kill, role) for role in ("web", "worker", "scheduler")}
            self._faults |= {"flush Redis": self._flush, "stop Redis": self._stop_redis}
            self._faults["restart PostgreSQL"] = self._restart_postgres

    def strike(self) -> None:
        """Faults are dealt from a shuffled deck, so even a short run meets every kind."""
        self._deck = self._deck or self.chance.sample(list(self._faults), len(self._faults))
        name = self._deck.pop()
        self._faults[name]()
        self.done[name] += 1

    def wait_for_redis(self) -> None:
        if self._outage:
            self._outage.join()

    def _kill(self, role: str | None) -> None:
        process = self.chance.choice([one for one in self.deployment.processes if one.only == role])
        process.kill()
        process.start()

    def _flush(self) -> None:
        self.wait_for_redis()
        self.redis.client.flushall()

    def _stop_redis(self) -> None:
        """Other faults go on during the outage."""
        self.wait_for_redis()
        self.redis.stop()
        self._outage = threading.Timer(self.outage_s, self.redis.start)
        self._outage.start()

    def _restart_postgres(self) -> None:
        self.postgres.stop(self.chance.choice(["immediate", "fast"]))
        self.postgres.start()

    def restart_the_dead(self) -> None:
        """A process that starts while the database is down exits, and expects to be started again."""
        for process in self.deployment.processes:
            if process.popen.poll() is not None:
                process.start()
