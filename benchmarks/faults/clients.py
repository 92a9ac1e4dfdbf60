"""Apps that retry, for models that repeat themselves."""

import random
import time

import httpx

_GIVE_UP_AFTER_S = 120


class Clients:
    def __init__(self, apis, seed: int) -> None:
        self.apis, self.seed = apis, seed
        # For each Idempotency-Key, every turn id and call id that an answer gave.
        self.acknowledged: dict[str, set[tuple[str, str]]] = {}
        self.retries = 0

    def write(self, number: int) -> None:
        """One order, proposed again if it did not go through, and often even if it did."""
        chance = random.Random(f"{self.seed} {number}")
        for attempt in range(3):
            note = "reworded" if attempt and chance.random() < 0.3 else "first wording"
            status = self._send(f"{number}-{attempt}", {"order": f"O-{number}", "note": note}, chance)
            if status not in ("failed", "refused") and chance.random() > (0.2 if status == "succeeded" else 0.7):
                return

    def _send(self, key: str, arguments: dict[str, str], chance: random.Random) -> str:
        give_up = time.monotonic() + _GIVE_UP_AFTER_S
        fields = {"headers": {"Idempotency-Key": key}, "conversation": key, "run": "1"}
        while time.monotonic() < give_up:
            try:
                response = chance.choice(self.apis).propose(
                    ("pay", arguments), wait_s=chance.choice([0, 1, 1, 1]), **fields
                )
            except httpx.TransportError:
                response = None
            if response is not None and response.is_success:
                turn = response.json()
                self.acknowledged.setdefault(key, set()).add((turn["id"], turn["calls"][0]["id"]))
                return turn["calls"][0]["status"]
            if response is not None and response.status_code != 503:
                raise RuntimeError(f"Unexpected answer {response.status_code}: {response.text}")
            self.retries += 1
            time.sleep(0.1)
        raise TimeoutError(f"No server accepted {key} within {_GIVE_UP_AFTER_S} s.")
