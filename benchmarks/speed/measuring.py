"""Interleaved measurements, each checked against the tool's count and the audit rows."""

import statistics
from collections import Counter, defaultdict
from contextlib import nullcontext

from benchmarks.speed import load
from benchmarks.speed.load import Load
from benchmarks.speed.targets import Tool, Turns

_TURN_S = 0.7
_WARM_UP_PAIRS = 2


def checked(target, tool: Tool, clients: int, seconds: float, *, catch_up: bool = True, during=None) -> Load:
    """`during` is a context manager to hold around the load alone, without the checks."""
    ours = isinstance(target, Turns)
    calls_before, rows_before = tool.calls(), target.audit_rows() if ours else 0
    used_before = target.gate.processor_seconds() if ours else None
    with during or nullcontext():
        result = load.apply(target, clients, seconds)
    answered = len(result.latencies) * getattr(target, "calls", 1)
    if ours:
        assert not result.failures, f"{len(result.failures)} answers failed, such as {result.failures[0]!r}"
        assert target.audit_rows() - rows_before == answered, "The audit rows do not match the answers."
        if catch_up:
            target.gate.catch_up()
        result.processor_seconds = target.gate.processor_seconds() - used_before
    reached = tool.calls() - calls_before
    least = answered if target.runs_tool else 0
    assert least <= reached <= least + len(result.failures), f"{answered} answers, but the tool saw {reached} calls."
    return result


def interleaved(cases: dict[str, tuple], tool: Tool, rounds: int) -> dict[str, list[Load]]:
    """`cases` maps a name to a target, its clients and its seconds. Each round takes every case once."""
    for target, clients, seconds in cases.values():
        checked(target, tool, clients, min(seconds, 4))
    results = defaultdict(list)
    for _ in range(rounds):
        for name, (target, clients, seconds) in cases.items():
            results[name].append(checked(target, tool, clients, seconds))
    for name, loads in results.items():
        rates = ", ".join(f"{one.rate:,.0f}" for one in loads)
        print(f"{name:<44} {rate(loads):>7,.1f}/s  median {latency(loads):>6.1f} ms  (rounds: {rates})", flush=True)
    return results


def in_pairs(first, second, tool: Tool, clients: int, seconds: float) -> list[tuple[Load, Load]]:
    """Two targets take turns, for `seconds` each in all. A shared host's speed drifts, but little within a pair."""
    pairs = [
        tuple(checked(target, tool, clients, _TURN_S, catch_up=False) for target in (first, second))
        for _ in range(_WARM_UP_PAIRS + round(seconds / _TURN_S))
    ]
    return pairs[_WARM_UP_PAIRS:]


def rate(loads: list[Load]) -> float:
    return statistics.median(one.rate for one in loads)


def latency(loads: list[Load]) -> float:
    return statistics.median(one.median_ms for one in loads)


def processor_s(one: Load) -> float:
    """For each answer, all roles together."""
    return sum(one.processor_seconds.values()) / len(one.latencies)


def processor_ms(loads: list[Load]) -> str:
    """For each answer, by role."""
    answers = sum(len(one.latencies) for one in loads)
    used = sum((Counter(one.processor_seconds) for one in loads), Counter())
    return ", ".join(
        f"{name} {seconds / answers * 1000:.2f}" for name, seconds in [*used.items(), ("all", used.total())]
    )


def verdict(measure: str, value: float, *, least: float | None = None, most: float | None = None) -> None:
    met = value >= least if least is not None else value <= most
    target = f"at least {least:g}" if least is not None else f"at most {most:.3g}"
    print(f"{'met   ' if met else 'MISSED'} {measure}: {value:,.4g} ({target})", flush=True)
