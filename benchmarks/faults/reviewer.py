"""The person who settles `unknown` writes, truthfully, from the bank's ledger."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

import httpx

from benchmarks.faults.bank import CLOCK_ALLOWANCE_S, TIMEOUT_S, Bank


class Reviewer:
    def __init__(self, apis, bank: Bank, seed: int) -> None:
        self.apis, self.bank, self.chance = apis, bank, random.Random(seed)
        self.settled: Counter[str] = Counter()

    def settle_what_is_due(self) -> Iterator[dict]:
        """Go through the queue once, and give each call that was settled. An outage leaves the rest for next time."""
        api = self.chance.choice(self.apis)
        with suppress(httpx.TransportError):
            for call in filter(_is_due, _queue(api)):
                status = "succeeded" if self.bank.carried_out(call["id"]) else "failed"
                if _went_through(api.settle(call, status)):
                    self.settled[status] += 1
                    yield call


def _queue(api) -> Iterator[dict]:
    """Every page, as repeats can fill the first, and they stay until the older call that they follow is settled."""
    query = "status=unknown&limit=500"
    while query and _went_through(response := api.get("calls", params=httpx.QueryParams(query))):
        page = response.json()
        yield from page["results"]
        query = urlsplit(page["next"] or "").query


def _is_due(call: dict) -> bool:
    """Whether the bank would now refuse the call's request. A repeat sent none, and follows its first call."""
    if not call["started_at"]:
        return False
    # The request may never have arrived, so its `not_after` is worked out from the audit row, and rounded up.
    # A worker that was held up sends a later one, but the gate does not give the call up before it.
    started, ended = (datetime.fromisoformat(call[moment]).timestamp() for moment in ("started_at", "ended_at"))
    not_after = math.ceil(max(started + TIMEOUT_S, ended))
    return time.time() > not_after + CLOCK_ALLOWANCE_S


def _went_through(response: httpx.Response) -> bool:
    # 409 means that the tool's late answer settled the call first.
    if response.is_client_error and response.status_code != 409:
        raise RuntimeError(f"Unexpected answer {response.status_code}: {response.text}")
    return response.is_success
