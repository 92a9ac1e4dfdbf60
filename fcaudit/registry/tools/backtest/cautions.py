"""What a backtest's verdicts do not show: what loading the file would do besides, and which tools were not tried."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from difflib import get_close_matches

from fcaudit.errors import RequestError
from fcaudit.models import App
from fcaudit.policy.definition.loads import Load, LoadEntry
from fcaudit.registry.tools import file_commands, loading
from fcaudit.registry.tools.backtest.recorded import Record
from fcaudit.registry.tools.registration import Saved

# Looking for a near name reads every tool's, and a file can have thousands of new ones.
_MOST_NAMED_APART = 20


def of_loading(app: App, entries: list[LoadEntry], drafts: Sequence[Saved], *, by: str) -> Iterator[str]:
    """It makes the dry run of `loadtools`, so it meets the same warnings and refusals."""
    for one in drafts:
        yield from one.warnings
        yield from file_commands.removals(one.tool.name, one.removed, "loading this would remove")
    try:
        report = loading.load(app, Load(tools=entries, dry_run=True, skip_invalid=True), by=by)
    except RequestError as error:
        refusals = [error.message]
    else:
        yield from report.warnings
        refusals = [one.message for one in report.skipped]
    yield from (f"loadtools would refuse this file: {message}" for message in refusals)


def of_untried_tools(record: Record, drafts: Sequence[Saved], since: datetime | None) -> Iterator[str]:
    """With `pay_bil` for `pay_bill`, no verdict changes, and the file would seem harmless."""
    called = record.called_among([one.tool.name for one in drafts if one.changed], since=since)
    untried = [one for one in drafts if one.changed and one.tool.name not in called]
    new = [one.tool.name for one in untried if one.created][:_MOST_NAMED_APART]
    no_calls = "no recorded calls since then" if since else "no recorded calls"
    for name in new:
        near = get_close_matches(name, record.setup.catalog.tools, n=1, cutoff=0.8)
        yield f"{name} is new and has {no_calls}, so it was not tried." + (f" Did you mean {near[0]}?" if near else "")
    if others := [one.tool.name for one in untried if one.tool.name not in new]:
        yield f"These have {no_calls}, so their changes were not tried: {', '.join(others)}."
