"""Waiting for a turn's calls, and the answer that describes them."""

import threading
import time
from dataclasses import dataclass, field
from queue import Empty
from typing import Any
from uuid import UUID

from django.conf import settings

from fcaudit import dialects
from fcaudit.audit.records import summary
from fcaudit.db import rows, sql
from fcaudit.execution import bus, flow, order, steps
from fcaudit.models import Call, Status, Turn
from fcaudit.registry.keys import Caller

# How soon a request notices progress if the message about it was lost.
_POLL_S = 0.5

# An eighth of the threads never wait, so new requests are always served. A request that may not wait gets 202.
_may_wait = threading.Semaphore(settings.FCAUDIT_WEB_THREADS * 7 // 8)
# Set at shutdown, so that no request holds it up waiting for a call that has not started.
_closing = threading.Event()


@dataclass(frozen=True)
class Progress:
    turn: Turn
    calls: list[Call]
    # The true arguments of the calls that this response, and no other, hands to the app.
    handed_out: dict[UUID, Any] = field(default_factory=dict)

    @property
    def ended(self) -> bool:
        return all(call.ended for call in self.calls)

    def as_json(self) -> dict[str, Any]:
        ended = self.ended
        answers = [(call.wire, call.told) for call in self.calls if call.status != Status.ALLOWED]
        return {
            "id": str(self.turn.id),
            "next": self.turn.conclusion if ended else "wait",
            "calls": [summary(call) | self._instruction(call) for call in self.calls],
            "append": dialects.get(self.turn.dialect).write(answers) if ended else None,
        }

    def _instruction(self, call: Call) -> dict[str, Any]:
        if call.id not in self.handed_out:
            return {"execute": False}
        return {"execute": True, "arguments": self.handed_out[call.id]}


def begin_closing() -> None:
    _closing.set()


def follow(caller: Caller, turn: Turn, wait_s: float, new_calls: list[Call] | None = None) -> Progress:
    """Start `new_calls`, then wait until all have ended, one is the app's to run, or the time is up."""
    if new_calls is not None and all(call.ended for call in new_calls):
        return Progress(turn, new_calls)
    give_up = time.monotonic() + wait_s
    with bus.watching(turn.id) as news:
        if new_calls:
            flow.carry_on(call for call in new_calls if not call.ended)
        progress = _hand_out(caller, turn, new_calls or _calls(turn))
        if progress.ended or progress.handed_out or not _may_wait.acquire(blocking=False):
            return progress
        try:
            while not (progress.ended or progress.handed_out) and (left := give_up - time.monotonic()) > 0:
                if _closing.is_set() and not any(map(_on_a_worker, progress.calls)):
                    break
                sql.release()
                progress = _hand_out(caller, turn, _refreshed(turn, progress.calls, _heard(news, min(left, _POLL_S))))
        finally:
            _may_wait.release()
    return progress


def _on_a_worker(call: Call) -> bool:
    return call.status == Status.RUNNING and call.handler_type != "app"


def _calls(turn: Turn) -> list[Call]:
    return rows.select(Call, 'turn_id = %s ORDER BY "position"', turn.id)


def _heard(news: bus.News, seconds: float) -> list[Call | None]:
    try:
        return [news.get(timeout=seconds), *(news.get() for _ in range(news.qsize()))]
    except Empty:
        return [None]


def _refreshed(turn: Turn, calls: list[Call], heard: list[Call | None]) -> list[Call]:
    """The calls again, reading only the rows that changed."""
    if len(calls) == 1 and heard[-1] and heard[-1].ended:
        return [heard[-1]]
    if len(calls) == 1:
        return _calls(turn)
    seen, parameter = sql.among("(\"position\" || ':' || revision)", (f"{c.position}:{c.revision}" for c in calls))
    changed = {call.position: call for call in rows.select(Call, f"turn_id = %s AND NOT {seen}", turn.id, parameter)}
    return [changed.get(call.position, call) for call in calls]


def _hand_out(caller: Caller, turn: Turn, calls: list[Call]) -> Progress:
    handed_out = {}
    mine = [call for call in calls if call.handler_type == "app" and order.is_ready(call)]
    for call in mine:
        step, changed = flow.apply(call.id, caller.by, steps.start)
        calls[call.position] = step.call
        if changed and step.call.status == Status.RUNNING:
            handed_out[call.id] = step.call.true_arguments
    return Progress(turn, calls, handed_out)
