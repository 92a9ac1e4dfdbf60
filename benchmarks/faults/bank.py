"""The tool. It carries out every request that it does not turn down, so it would pay twice if asked twice."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

from fcaudit.client import BadSignature, verify_signature

TIMEOUT_S = 1
# How long after its `not_after` a request still passes `verify_signature`.
CLOCK_ALLOWANCE_S = 1
# Long enough for a reviewer to settle the call, and for a client to repeat it.
_HELD_UP_S = TIMEOUT_S + CLOCK_ALLOWANCE_S + 2

# Each order can cover two refunds, and not three.
BALANCE, REFUND = 100, 40

# How it answers, whether that had an effect, and how often in a hundred.
_BEHAVIOURS = {
    ("answer", True): 87,
    ("refuse", False): 3,
    ("busy", False): 3,
    ("break", True): 2,
    ("break", False): 2,
    ("hang up", True): 1.5,
    ("overrun", True): 0.5,
    ("held up on the way", True): 1,
}
_STATUS = {"refuse": 422, "busy": 429, "break": 500}


@dataclass(frozen=True)
class Effect:
    call_id: str
    order: str
    # "pay", or the step of a write without a key.
    step: str
    # What it took from the order's balance.
    amount: int


class Bank:
    def __init__(self, seed: int, secret: str) -> None:
        self.seed, self.secret = seed, secret
        self.effects: list[Effect] = []
        # Turned off at the end of a run, so that repeats make no new work for the reviewer.
        self.misbehaves = True
        self.on_the_way = 0
        self.turned_away = 0
        self._arrivals: Counter[tuple[str, str]] = Counter()
        # Searching the ledger would make the bank late in a long run.
        self._calls_carried_out: set[str] = set()
        self._taken: Counter[str] = Counter()
        self._cancelled: set[str] = set()
        self._lock = threading.Lock()

    def carried_out(self, call_id: str) -> bool:
        """The reviewer asks this, and so cancels a request to the REST API that is still on its way."""
        with self._lock:
            self._cancelled.add(call_id)
            return call_id in self._calls_carried_out

    def balance(self, received):
        with self._lock:
            taken = self._taken[received.arguments["order"]]
        return 200, {"left": BALANCE - taken}

    def reply(self, received):
        """As a service that is written for the gate, which checks the signature and `not_after`."""
        return self._answer(
            received.arguments, lambda: verify_signature(self.secret, received.raw, received.headers)["call_id"]
        )

    def reply_as_rest_api(self, received):
        """POST /orders/{order}/steps. Nothing tells such an API the deadline."""
        call_id = received.headers["idempotency-key"]

        def accept() -> str:
            if call_id in self._cancelled:
                raise BadSignature("The request was cancelled.")
            return call_id

        return self._answer(received.body | {"order": unquote(received.target.split("/")[2])}, accept)

    def reply_to_anyone(self, received):
        """As a service that checks no signature, deadline or idempotency key, and so favours no caller."""
        return self._answer(received.arguments, lambda: received.arguments["order"])

    def _answer(self, arguments: dict, accept: Callable[[], str]):
        """`accept` gives the call's id, or turns the request away."""
        write = arguments["order"], arguments.get("step", "pay")
        with self._lock:
            self.on_the_way += 1
            self._arrivals[write] += 1
            chance = random.Random(f"{self.seed} {write} {self._arrivals[write]}")
        [(how, has_effect)] = chance.choices(list(_BEHAVIOURS), list(_BEHAVIOURS.values()))
        if not self.misbehaves:
            how, has_effect = "answer", True
        time.sleep(_HELD_UP_S if how == "held up on the way" else chance.uniform(0, 0.03))
        # Under one lock, so that the reviewer never reads the ledger between the check and the effect.
        with self._lock:
            self.on_the_way -= 1
            try:
                call_id = accept()
            except BadSignature as error:
                self.turned_away += 1
                return 401, {"message": str(error)}
            if has_effect:
                effect = Effect(call_id, *write, arguments.get("amount", 0))
                self.effects.append(effect)
                self._calls_carried_out.add(effect.call_id)
                self._taken[effect.order] += effect.amount
        time.sleep(TIMEOUT_S + 0.5 if how == "overrun" else chance.uniform(0, 0.03))
        return None if how == "hang up" else (_STATUS.get(how, 200), {"message": how})
