"""The kinds of alert: how each is noticed, and what it says."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils.translation import gettext, gettext_lazy, ngettext

from fcaudit.models import Watch
from fcaudit.review.alerts import news

TEST = "test"


class Kind(NamedTuple):
    label: Any
    look: Callable[[Watch], news.News]
    # Given the count. What it gives may have a place for `count`.
    headline: Callable[[int], str]
    advice: Any
    # It is sent once nothing has been added for this long, so that a storm gives one message.
    calm: timedelta = timedelta(seconds=10)


KINDS = {
    "approval": Kind(
        gettext_lazy("A call awaits approval"),
        news.approvals,
        lambda count: ngettext("%(count)s call awaits approval", "%(count)s calls await approval", count),
        gettext_lazy("A call that nobody decides in time expires, and does not run."),
    ),
    "unknown_outcome": Kind(
        gettext_lazy("An outcome is unknown"),
        news.unknown_outcomes,
        lambda count: ngettext("%(count)s outcome is unknown", "%(count)s outcomes are unknown", count),
        gettext_lazy("Such a write may or may not have happened. Look it up in the tool's own system, and settle it."),
    ),
    "contradicted_outcome": Kind(
        gettext_lazy("An outcome is contradicted"),
        news.disputes,
        lambda count: ngettext("%(count)s outcome is contradicted", "%(count)s outcomes are contradicted", count),
        gettext_lazy("A late answer from the tool disagrees with how the call was settled. Read it, and decide again."),
    ),
    "new_problem": Kind(
        gettext_lazy("A problem is new"),
        news.new_problems,
        lambda count: ngettext("%(count)s problem is new", "%(count)s problems are new", count),
        gettext_lazy("Calls were rejected in a way that had not been seen before."),
    ),
    "returned_problem": Kind(
        gettext_lazy("A problem has come back"),
        news.returned_problems,
        lambda count: ngettext("%(count)s problem has come back", "%(count)s problems have come back", count),
        gettext_lazy("Calls were rejected again in a way that had been marked as resolved."),
    ),
    "blocks_jumped": Kind(
        gettext_lazy("A tool's share of blocks jumps"),
        news.jumps,
        lambda count: ngettext(
            "Blocks have jumped for %(count)s tool", "Blocks have jumped for %(count)s tools", count
        ),
        gettext_lazy("Look for a recent change to the tool, the prompt or the model."),
    ),
    "no_worker": Kind(
        gettext_lazy("No worker is alive"),
        news.no_worker,
        lambda count: gettext("No worker is alive"),
        gettext_lazy("No call is run until a worker is started."),
        # Long enough for a restart.
        calm=timedelta(minutes=1),
    ),
}
