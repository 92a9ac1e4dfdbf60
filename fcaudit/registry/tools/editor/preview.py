"""How a changed definition would have judged a tool's recent calls. It runs nothing, and writes nothing.

It is a backtest of both definitions, so that a difference comes from this change alone, and not from an earlier one.
"""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from uuid import UUID

from fcaudit.models import App, Call
from fcaudit.policy.definition import ToolDefinition
from fcaudit.registry.tools.backtest.judge import Gap, Verdict
from fcaudit.registry.tools.backtest.recorded import Record
from fcaudit.registry.tools.backtest.rejudging import Backtest
from fcaudit.review.calls import selection

_CALLS = 100
# The business keys and caps of this many are counted, so that the page comes at once however long the record is.
_CALLS_COUNTED = 2000
_LONGEST_ARGUMENTS = 65_536


@dataclass(frozen=True)
class Preview:
    judged: int
    # Erased, too long, still queued, or with an owner that only a resolver knows.
    unreadable: int
    without_fact: int
    masked: int
    changed: list[tuple[Call, Verdict, Verdict]]


def of(app: App, after: ToolDefinition) -> Preview:
    record, name = Record(app), after.name
    judged_from, counted_from = (record.start_of_last(count, name) for count in (_CALLS, _CALLS_COUNTED))
    gaps: Counter[Gap | None] = Counter()
    changed: dict[UUID, tuple[Verdict, Verdict]] = {}
    with (
        closing(Backtest(record, {}, reads_secrets=False)) as present,
        closing(Backtest(record, {name: after}, reads_secrets=False)) as draft,
    ):
        for call in record.calls(since=counted_from, tools=[name]):
            is_recent = judged_from is None or call.at >= judged_from
            if len(call.raw_arguments) > _LONGEST_ARGUMENTS:
                gaps["too_long"] += is_recent
            elif not is_recent:
                present.count_as_recorded(call)
                draft.count_as_recorded(call)
            else:
                old, new = present.judge(call), draft.judge(call)
                # A call that the change blocks is worth showing, even if the present rules cannot be judged.
                gap = new.gap or (old.gap if new.status != "blocked" else None)
                gaps[gap] += 1
                if not gap and not _agree(old, new):
                    changed[call.id] = old, new
    calls = selection.listed(_LONGEST_ARGUMENTS + 1).filter(pk__in=changed).order_by("-pk")
    return Preview(
        judged=gaps[None],
        unreadable=gaps["erased"] + gaps["too_long"] + gaps["resolver"] + gaps["queued"],
        without_fact=gaps["no_fact"],
        masked=gaps["masked"],
        changed=[(call, *changed[call.pk]) for call in calls],
    )


def _agree(old: Verdict, new: Verdict) -> bool:
    old_rules, new_rules = ({rule.name for rule in one.rules} for one in (old, new))
    return (old.status, old.reason, old_rules) == (new.status, new.reason, new_rules)
