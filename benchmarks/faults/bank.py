"""The tool. It carries out every request that it does not turn down, so it would pay twice if asked twice."""

import random
import threading
import time
from collections import Counter

TIMEOUT_S = 2

# How it answers, whether that had an effect, and how often in a hundred.
_BEHAVIOURS = {
    ("answer", True): 88,
    ("refuse", False): 3,
    ("busy", False): 3,
    ("break", True): 2,
    ("break", False): 2,
    ("hang up", True): 1.5,
    ("overrun", True): 0.5,
}
_STATUS = {"answer": 200, "refuse": 422, "busy": 429, "break": 500, "overrun": 200}


class Bank:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.effects: list[tuple[str, str]] = []  # (call id, order)
        self._arrivals: Counter[str] = Counter()
        self._lock = threading.Lock()

    def reply(self, received):
        order = received.arguments["order"]
        with self._lock:
            self._arrivals[order] += 1
            chance = random.Random(f"{self.seed} {order} {self._arrivals[order]}")
        [(how, has_effect)] = chance.choices(list(_BEHAVIOURS), list(_BEHAVIOURS.values()))
        time.sleep(chance.uniform(0, 0.03))
        if has_effect:
            self.effects.append((received.body["call_id"], order))
        time.sleep(TIMEOUT_S + 0.5 if how == "overrun" else chance.uniform(0, 0.03))
        return None if how == "hang up" else (_STATUS[how], {"message": how})
