"""The kinds of alert: how each is detected, and what it says. `KINDS`, at the end, lists them.

A `Watch` is one subscription's state for one kind. A detector takes it and returns the `News` that has not been sent
yet. `watch.told` is the detector's own note of what has been sent, so its form differs from kind to kind. Calls in
check mode, which include replayed ones, never cause an alert.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import BooleanField, F, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone
from django.utils.translation import gettext, gettext_lazy, ngettext

from fcaudit.admin.site import link
from fcaudit.core.ids import first_id_at
from fcaudit.engine.worker import worker
from fcaudit.models import App, Call, Problem, Rejection, ServerChange, Status, Tool, ToolVersion, Watch
from fcaudit.policy.definition.effects import is_named_as_a_write
from fcaudit.review.counts import buckets, totals
from fcaudit.review.problems import open_effects
from fcaudit.review.queues import awaiting

# After a long outage, nothing older than this causes an alert. It can still be seen in the admin.
_NEWS_FOR = timedelta(days=1)
# How many lines an alert has at most.
MOST_ITEMS = 10

_RECENT, _USUAL = timedelta(hours=1), "7d"
_SMALLEST_SAMPLE, _LARGEST_SAMPLE = 20, 50
# In percentage points above the usual share of blocks. An alert is raised at the first, and can be raised again only
# after the share has fallen below the second. So a share that hovers round one threshold alerts once.
_JUMP, _SETTLED = 25, 10


class AlertLine(NamedTuple):
    """A line of an alert. It names only what was registered, so nothing in it comes from a model or a user."""

    # Empty for calls to a name that is no tool.
    tool: str
    calls: int
    # The path of its page in the admin.
    path: str
    # For a problem.
    reason: str | None = None
    # For a jump: the share of the tool's calls that are blocked.
    percent: int | None = None
    usual_percent: int | None = None
    # For a change on an MCP server: its kind. Such a line counts no calls.
    change: str | None = None
    # For an adopted tool: its effect, and whether that is a guess from its name. Such a line counts no calls.
    effect: str | None = None
    effect_assumed: bool | None = None


@dataclass(frozen=True)
class News:
    # What to store as `watch.told` once this news has been sent.
    told: Any
    count: int = 0
    items: Sequence[AlertLine] = ()
    path: str = ""


def _since(watch: Watch) -> datetime:
    return max(watch.since, timezone.now() - _NEWS_FOR)


def _news_of(watch: Watch, told: Any, count: int, items: list[AlertLine], list_page: str) -> News:
    """News of one thing links to that thing's page, and news of several links to their list."""
    path = items[0].path if count == 1 else link(list_page, app=watch.subscription.app.name)
    return News(told, count, sorted(items, key=lambda item: -item.calls), path)


def approvals(watch: Watch) -> News:
    return _in_queue(watch, held_for_a_reviewer(), _became("held"), "approvals")


def held_for_a_reviewer() -> QuerySet[Call]:
    return Call.objects.filter(status="held", ended_at=None).exclude(RawSQL(awaiting.THE_USER, [], BooleanField()))


def unknown_outcomes(watch: Watch) -> News:
    unknown = awaiting.settling().filter(ended_at__gte=_since(watch))
    return _in_queue(watch, unknown, _became("unknown"), "outcomes")


def disputes(watch: Watch) -> News:
    disputed = Call.objects.filter(disputed_at__isnull=False)
    return _in_queue(watch, disputed, Q(events__kind="late_result", events__at=F("disputed_at")), "outcomes")


def _became(status: str) -> Q:
    others = [other for other in Status.values if other != status]
    return Q(events__status=status) & (Q(events__revision=0) | Q(events__previous_status__in=others))


def _in_queue(watch: Watch, waiting: QuerySet[Call], arrival: Q, queue: str) -> News:
    """The calls that have joined a queue and still wait in it.

    `told` is the sequence number of the last event that was reported. Events are numbered after they commit, so a slow
    transaction cannot add one below it.
    """
    app = watch.subscription.app
    new = waiting.filter(arrival, events__seq__gt=watch.told or 0, events__at__gte=_since(watch))
    # A duplicate needs no decision of its own: it takes the outcome of the call that it repeats.
    new = new.filter(app=app, mode="execute", duplicate_of=None)
    # Asked to group them, SQLite would read every call of the app, in the order of their tools.
    by_tool: dict[str, set[UUID]] = defaultdict(set)
    told = watch.told or 0
    for call_id, tool, seq in new.values_list("pk", "tool", "events__seq"):
        by_tool[tool].add(call_id)
        told = max(told, seq)
    items = [
        AlertLine(
            tool, len(ids), link("fcaudit_call_change", *ids) if len(ids) == 1 else link(queue, app=app.name, tool=tool)
        )
        for tool, ids in by_tool.items()
    ]
    return _news_of(watch, told, sum(item.calls for item in items), items, queue)


def new_problems(watch: Watch) -> News:
    new = Problem.objects.filter(app=watch.subscription.app_id, first_seen__gte=_since(watch))
    return _problems(watch, {str(one.pk): (one, one.first_seen) for one in new})


def returned_problems(watch: Watch) -> News:
    back = Problem.objects.filter(app=watch.subscription.app_id, last_seen__gt=F("resolved_at"))
    return _problems(watch, {f"{one.pk} {one.resolved_at}": (one, one.resolved_at) for one in back if one.resolved_at})


def _problems(watch: Watch, opened: dict[str, tuple[Problem, datetime]]) -> News:
    """`opened` gives each problem with the time when it opened or reopened.

    `told` lists the entries that were already considered.
    """
    told = set(watch.told or ())
    items = [
        AlertLine(problem.tool, problem.count, link("problem", problem.pk), problem.reason)
        for key, (problem, start) in opened.items()
        if key not in told and problem.state in ("open", "reopened") and _opened_live(problem, start, _since(watch))
    ]
    return _news_of(watch, sorted(opened), len(items), items, "problems")


def _opened_live(problem: Problem, start: datetime, since: datetime) -> bool:
    """Whether the call that opened the problem is recent, and was sent to be executed and not only checked."""
    calls = Rejection.objects.filter(app=problem.app_id, problem=problem, at__gte=start)
    first = calls.order_by("at").values_list("at", "call__mode").first()
    return first is not None and first[0] >= since and first[1] == "execute"


def jumps(watch: Watch) -> News:
    """The tools whose share of blocked calls has jumped.

    `told` lists those that were reported and have not come down since.
    """
    app, since = watch.subscription.app, max(watch.since, timezone.now() - _RECENT)
    lately = Problem.objects.filter(app=app, last_seen__gte=since).exclude(tool=totals.NONE)
    tools = sorted(set(lately.values_list("tool", flat=True)))
    weekly: dict[str, Counter[str]] = {tool: Counter() for tool in tools}
    for tool, status, calls in totals.within(
        [app.pk], buckets.period(_USUAL).buckets, "tool", "status", tool__in=tools
    ):
        weekly[tool][status] = 0 if status == totals.WOULD_BLOCK else calls

    items, high = [], []
    for tool, week in weekly.items():
        # Sample at most half of the week's calls, so that the rest give a fair usual share.
        sample = _latest_calls(app, tool, since, min(_LARGEST_SAMPLE, week.total() // 2))
        if len(sample) < _SMALLEST_SAMPLE:
            continue
        blocked = sum(status == "blocked" for status, _ in sample)
        percent = round(100 * blocked / len(sample))
        usual = round(100 * max(0, week["blocked"] - blocked) / (week.total() - len(sample)))
        if tool in (watch.told or ()):
            high += [tool] if percent >= usual + _SETTLED else []
        elif percent >= usual + _JUMP:
            high.append(tool)
            first = min(created_at for _, created_at in sample)
            path = link("blocked", app=app.name, tool=tool, status="blocked", since=first.isoformat())
            items.append(AlertLine(tool, len(sample), path, percent=percent, usual_percent=usual))
    return _news_of(watch, high, len(items), items, "blocked")


def _latest_calls(app: App, tool: str, since: datetime, most: int) -> list[tuple[str, datetime]]:
    """The status and time of the tool's latest executed calls.

    At most four times `most` are read, however many of them are in check mode or fetch a fact.
    """
    latest = Call.objects.filter(app=app, tool=tool, pk__gte=first_id_at(since)).order_by("-pk")[: 4 * most]
    rows = latest.values_list("status", "created_at", "mode", "fact_for")
    return [(status, at) for status, at, mode, fact_for in rows if mode == "execute" and not fact_for][:most]


def server_changes(watch: Watch) -> News:
    """`told` lists the changes that were already reported. A new tool gets no line, as the server chose its name."""
    app, told = watch.subscription.app, set(watch.told or ())
    waiting = list(
        ServerChange.objects.filter(app=app, dismissed=False, noticed_at__gte=_since(watch)).defer("offered")
    )
    new, path = [one for one in waiting if one.pk not in told], link("server_changes", app=app.name)
    items = [AlertLine(one.tool, 0, path, change=one.kind) for one in new if one.kind != ServerChange.Kind.NEW]
    return News(sorted(one.pk for one in waiting), len(new), items, path)


def adopted_tools(watch: Watch) -> News:
    """The tools that the proxy has registered. `told` lists those that were already reported.

    Those of a replay are left out, since the command lists them to whoever runs it.
    """
    first_versions = ToolVersion.objects.filter(number=1, created_by="proxy", created_at__gte=_since(watch))
    in_use = first_versions.filter(tool__app=watch.subscription.app_id, tool__retired_at=None)
    names, told = dict(in_use.values_list("tool", "tool__name")), set(watch.told or ())
    # Of 500 tools only a few are named, so `refund` goes before `get_weather`.
    new = sorted(names.keys() - told, key=lambda pk: (not is_named_as_a_write(names[pk]), names[pk]))
    named = Tool.objects.select_related("current").in_bulk(new[:MOST_ITEMS])
    items = [_adopted_line(named[pk]) for pk in new[:MOST_ITEMS]]
    return _news_of(watch, sorted(names), len(new), items, "guards")


def _adopted_line(tool: Tool) -> AlertLine:
    assert tool.current
    fields, path = tool.current.full_definition, link("fcaudit_tool_change", tool.pk)
    return AlertLine(tool.name, 0, path, effect=fields["effect"], effect_assumed=fields["effect_assumed"])


def undeclared_repeats(watch: Watch) -> News:
    """`told` lists the tools that were already asked about, so one that is polled all day is asked about once."""
    app, since, told = watch.subscription.app, _since(watch), set(watch.told or ())
    repeats = Call.objects.filter(app=app, would_block="duplicate", mode="execute", pk__gte=first_id_at(since))
    items = []
    for tool, calls in open_effects.repeated([app.pk], buckets.covering(since, None)).items():
        if tool.pk not in told and (latest := repeats.filter(tool=tool.name).values_list("pk").order_by("pk").last()):
            told.add(tool.pk)
            items.append(AlertLine(tool.name, calls, link("fcaudit_call_change", *latest)))
    return _news_of(watch, sorted(told), len(items), items, "problems")


def no_worker(watch: Watch) -> News:
    """`told` is whether the present outage has been reported."""
    if worker.any_alive():
        return News(told=False)
    return News(True, 0 if watch.told else 1, path=link("alerts", app=watch.subscription.app.name))


TEST = "test"
# These two give a message for each call, and are not gathered. `single_calls.py` raises them.
HELD_CALL, CALL_DECIDED = "held_call", "call_decided"


class Kind(NamedTuple):
    label: Any
    look: Callable[[Watch], News]
    # Takes the count, and gives a sentence that may hold `%(count)s`.
    headline: Callable[[int], str]
    advice: Any
    # The alert is sent once nothing new has come for this long, so that a burst gives one message.
    calm: timedelta = timedelta(seconds=10)


KINDS = {
    "approval": Kind(
        gettext_lazy("A call awaits approval"),
        approvals,
        lambda count: ngettext("%(count)s call awaits approval", "%(count)s calls await approval", count),
        gettext_lazy("A call that nobody decides in time expires, and does not run."),
    ),
    "unknown_outcome": Kind(
        gettext_lazy("An outcome is unknown"),
        unknown_outcomes,
        lambda count: ngettext("%(count)s outcome is unknown", "%(count)s outcomes are unknown", count),
        gettext_lazy("Such a write may or may not have happened. Look it up in the tool's own system, and settle it."),
    ),
    "contradicted_outcome": Kind(
        gettext_lazy("An outcome is contradicted"),
        disputes,
        lambda count: ngettext("%(count)s outcome is contradicted", "%(count)s outcomes are contradicted", count),
        gettext_lazy("A late answer from the tool disagrees with how the call was settled. Read it, and decide again."),
    ),
    "new_problem": Kind(
        gettext_lazy("A problem is new"),
        new_problems,
        lambda count: ngettext("%(count)s problem is new", "%(count)s problems are new", count),
        gettext_lazy("Calls were rejected in a way that had not been seen before."),
    ),
    "returned_problem": Kind(
        gettext_lazy("A problem has come back"),
        returned_problems,
        lambda count: ngettext("%(count)s problem has come back", "%(count)s problems have come back", count),
        gettext_lazy("Calls were rejected again in a way that had been marked as resolved."),
    ),
    "blocks_jumped": Kind(
        gettext_lazy("A tool's share of blocks jumps"),
        jumps,
        lambda count: ngettext(
            "Blocks have jumped for %(count)s tool", "Blocks have jumped for %(count)s tools", count
        ),
        gettext_lazy("Look for a recent change to the tool, the prompt or the model."),
    ),
    "server_changed": Kind(
        gettext_lazy("An MCP server changes its tools"),
        server_changes,
        lambda count: ngettext(
            "%(count)s tool has changed on an MCP server", "%(count)s tools have changed on MCP servers", count
        ),
        gettext_lazy("The model is told nothing of a change until someone accepts it."),
    ),
    "tool_adopted": Kind(
        gettext_lazy("A new tool is adopted"),
        adopted_tools,
        lambda count: ngettext("%(count)s new tool was adopted", "%(count)s new tools were adopted", count),
        gettext_lazy("An adopted tool starts with no policy. Say whether it reads or writes, and guard each write."),
    ),
    "undeclared_repeat": Kind(
        gettext_lazy("A call to an undeclared tool is repeated"),
        undeclared_repeats,
        lambda count: ngettext(
            "Does %(count)s repeated tool read or write?", "Do %(count)s repeated tools read or write?", count
        ),
        gettext_lazy("Nobody has said, so their repeats were not stopped. Open one of the calls to answer."),
    ),
    "no_worker": Kind(
        gettext_lazy("No worker is alive"),
        no_worker,
        lambda count: gettext("No worker is alive"),
        gettext_lazy("No call is run until a worker is started."),
        # Long enough for a restart.
        calm=timedelta(minutes=1),
    ),
}

# Every kind that a subscription can choose.
LABELS = {name: kind.label for name, kind in KINDS.items()} | {
    HELD_CALL: gettext_lazy("A call is held for a reviewer: a message for each, with Approve and Deny"),
    CALL_DECIDED: gettext_lazy("A call is approved, is denied or expires: tell the app, by the signed webhook"),
}
