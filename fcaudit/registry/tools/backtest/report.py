"""What `fcaudit backtest` prints: a summary for people, or every call for programs."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import Any, Literal, NamedTuple

from fcaudit.policy.jsontext import printable
from fcaudit.registry.tools.backtest.judge import Gap, Verdict
from fcaudit.registry.tools.backtest.recorded import RecordedCall

Judged = Iterable[tuple[RecordedCall, Verdict]]
Kind = Literal["changed", "observed", "not_judged"]

_EXAMPLES = 5
_MOST_GROUPS = 200
_GAPS: dict[Gap, str] = {
    "masked": "a check reads a value that the record masks",
    "erased": "its data has been erased",
    "no_fact": "a fact was never read",
    "resolver": "only the app's resolver knows the owner",
    "too_long": "its conversation is too long to read",
    "queued": "it was queued behind another call, and its rules have not been judged",
}
_HEADINGS: dict[Kind, str] = {
    "changed": "Judged differently",
    "observed": "Allowed, but newly noted under `observe`",
    "not_judged": "Could not be judged",
}


def _kind(was: Verdict, now: Verdict) -> Kind | None:
    if now.gap:
        return "not_judged"
    if now.name != was.name:
        return "changed"
    return "observed" if now.observed not in (None, was.observed) else None


def write_json(judged: Judged, write: Callable[[str], None]) -> None:
    """One object. Its lists may have any length, so they are gathered in temporary files."""
    verdicts: Counter[str] = Counter()
    with ExitStack() as stack:
        lists = {kind: stack.enter_context(TemporaryFile("w+", encoding="ascii")) for kind in _HEADINGS}
        for call, now in judged:
            verdicts[now.name] += 1
            if kind := _kind(call.was, now):
                lists[kind].write(json.dumps(_entry(kind, call, now)) + "\n")
        calls, not_judged = verdicts.total(), verdicts.pop("not judged", 0)
        write(f'{{"calls": {calls}, "judged": {calls - not_judged}, "verdicts": {json.dumps(verdicts)}')
        for kind, entries in lists.items():
            entries.seek(0)
            write(f',\n "{kind}": [')
            for number, entry in enumerate(entries):
                write(f"{',' if number else ''}\n  {entry.rstrip()}")
            write("]")
        write("}\n")


def _entry(kind: Kind, call: RecordedCall, now: Verdict) -> dict[str, Any]:
    entry = {"id": str(call.id), "tool": call.tool, "was": call.was.name}
    if kind == "not_judged":
        return entry | {"cause": now.gap}
    return entry | ({"now": now.name} if kind == "changed" else {"would_block": now.observed})


class _Group(NamedTuple):
    kind: Kind
    tool: str
    what: str


def text_lines(judged: Judged) -> Iterator[str]:
    """The calls in groups that changed alike, the largest first, each with its first few calls."""
    counts: Counter[_Group] = Counter()
    examples: dict[_Group, list[str]] = defaultdict(list)
    total = 0
    for call, now in judged:
        total += 1
        if kind := _kind(call.was, now):
            group = _Group(kind, call.tool, _what(call.was, now, with_causes=len(counts) < _MOST_GROUPS))
            counts[group] += 1
            if counts[group] <= _EXAMPLES:
                examples[group].append(f"{call.id}  {call.at:%Y-%m-%d %H:%M}  {_detail(now)}".rstrip())
    by_kind: Counter[Kind] = Counter()
    for kind, heading in _HEADINGS.items():
        groups = [(group, count) for group, count in counts.most_common() if group.kind == kind]
        if groups:
            yield f"{heading}:"
        for group, count in groups:
            by_kind[kind] += count
            yield f"{count:>7,}  {printable(f'{group.tool}: {group.what}', 300)}"
            yield from (f"{'':11}{example}" for example in examples[group])
            if count > _EXAMPLES:
                yield f"{'':11}and {count - _EXAMPLES:,} more, which --format json lists"
        if groups:
            yield ""
    changed, not_judged = by_kind["changed"], by_kind["not_judged"]
    yield f"Calls: {changed:,} changed, {total - changed - not_judged:,} unchanged, {not_judged:,} not judged."


def _what(was: Verdict, now: Verdict, *, with_causes: bool) -> str:
    if now.gap:
        return _GAPS[now.gap]
    causes = ", ".join(one for one in now.causes if one != "$") if with_causes else ""
    change = f"would be {now.observed}" if was.name == now.name else f"{was.name} -> {now.name}"
    return f"{change} ({causes})" if causes else change


def _detail(now: Verdict) -> str:
    return printable(now.problem or next((rule.message for rule in now.rules), ""), 200)
