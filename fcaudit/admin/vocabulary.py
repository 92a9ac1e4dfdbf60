"""Stored codes and spans of time, as words in the viewer's language."""

import re
from datetime import datetime

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import pgettext, pgettext_lazy

WORDS = {
    # Statuses.
    "blocked": pgettext_lazy("code", "blocked"),
    "duplicate": pgettext_lazy("code", "duplicate"),
    "allowed": pgettext_lazy("code", "allowed"),
    "held": pgettext_lazy("code", "held"),
    "queued": pgettext_lazy("code", "queued"),
    "running": pgettext_lazy("code", "running"),
    "succeeded": pgettext_lazy("code", "succeeded"),
    "returned": pgettext_lazy("code", "returned"),
    "refused": pgettext_lazy("code", "refused"),
    "failed": pgettext_lazy("code", "failed"),
    "unknown": pgettext_lazy("code", "unknown"),
    "skipped": pgettext_lazy("code", "skipped"),
    # Faults.
    "model": pgettext_lazy("code", "model"),
    "policy": pgettext_lazy("code", "policy"),
    "business": pgettext_lazy("code", "business"),
    "tool": pgettext_lazy("code", "tool"),
    "gate": pgettext_lazy("code", "gate"),
    # What a rule made of a call.
    "passed": pgettext_lazy("code", "passed"),
    "broken": pgettext_lazy("code", "broken"),
    "error": pgettext_lazy("code", "error"),
    "not_judged": pgettext_lazy("code", "not judged"),
    # States of a problem.
    "open": pgettext_lazy("code", "open"),
    "muted": pgettext_lazy("code", "muted"),
    "resolved": pgettext_lazy("code", "resolved"),
    "reopened": pgettext_lazy("code", "reopened"),
    # Filters on calls.
    "status": pgettext_lazy("code", "status"),
    "reason": pgettext_lazy("code", "reason"),
    "fault": pgettext_lazy("code", "fault"),
    "would_block": pgettext_lazy("code", "would block"),
    "conversation": pgettext_lazy("code", "conversation"),
    "rule": pgettext_lazy("code", "rule"),
    "actor": pgettext_lazy("code", "actor"),
    # Roles.
    "viewer": pgettext_lazy("code", "viewer"),
    "reviewer": pgettext_lazy("code", "reviewer"),
    "operator": pgettext_lazy("code", "operator"),
    "superuser": pgettext_lazy("code", "superuser"),
    # The other events of a call.
    "proposed": pgettext_lazy("code", "proposed"),
    "lined_up": pgettext_lazy("code", "lined up"),
    "ready": pgettext_lazy("code", "ready"),
    "rechecking": pgettext_lazy("code", "to be checked again"),
    "read_wanted": pgettext_lazy("code", "waits for a fresh read"),
    "facts_requested": pgettext_lazy("code", "facts requested"),
    "handed_out": pgettext_lazy("code", "handed out"),
    "started": pgettext_lazy("code", "started"),
    "taken_back": pgettext_lazy("code", "taken back"),
    "retry_scheduled": pgettext_lazy("code", "retry scheduled"),
    "approved": pgettext_lazy("code", "approved"),
    "denied": pgettext_lazy("code", "denied"),
    "confirmed": pgettext_lazy("code", "confirmed"),
    "declined": pgettext_lazy("code", "declined"),
    "repeated": pgettext_lazy("code", "repeated"),
    "late_result": pgettext_lazy("code", "late result"),
    "settled": pgettext_lazy("code", "settled"),
    "settling_upheld": pgettext_lazy("code", "settling upheld"),
    "request_closed": pgettext_lazy("code", "request closed"),
    "key_lapsed": pgettext_lazy("code", "key lapsed"),
    "key_released": pgettext_lazy("code", "key released"),
    "restored": pgettext_lazy("code", "restored"),
    # Changes.
    "app_created": pgettext_lazy("code", "app created"),
    "app_changed": pgettext_lazy("code", "app changed"),
    "secret_rotated": pgettext_lazy("code", "secret rotated"),
    "secret_overlap_ended": pgettext_lazy("code", "old secret withdrawn"),
    "key_created": pgettext_lazy("code", "key created"),
    "key_revoked": pgettext_lazy("code", "key revoked"),
    "ownership_added": pgettext_lazy("code", "ownership added"),
    "ownership_revoked": pgettext_lazy("code", "ownership revoked"),
    "resolver_saved": pgettext_lazy("code", "resolver saved"),
    "resolver_removed": pgettext_lazy("code", "resolver removed"),
    "tool_saved": pgettext_lazy("code", "tool saved"),
    "tool_retired": pgettext_lazy("code", "tool retired"),
    "server_change_accepted": pgettext_lazy("code", "server change accepted"),
    "server_change_dismissed": pgettext_lazy("code", "server change dismissed"),
    "suggestions_drafted": pgettext_lazy("code", "suggestions drafted"),
    "suggestion_accepted": pgettext_lazy("code", "suggestion accepted"),
    "suggestion_observed": pgettext_lazy("code", "suggestion observed"),
    "suggestion_dismissed": pgettext_lazy("code", "suggestion dismissed"),
    "suggestion_restored": pgettext_lazy("code", "suggestion restored"),
    "upstream_saved": pgettext_lazy("code", "upstream saved"),
    "upstream_removed": pgettext_lazy("code", "upstream removed"),
    "user_created": pgettext_lazy("code", "user created"),
    "user_changed": pgettext_lazy("code", "user changed"),
    "password_set": pgettext_lazy("code", "password set"),
    "problem_resolved": pgettext_lazy("code", "problem resolved"),
    "problem_muted": pgettext_lazy("code", "problem muted"),
    "problem_reopened": pgettext_lazy("code", "problem reopened"),
    "problem_noted": pgettext_lazy("code", "problem noted"),
    "schedule_created": pgettext_lazy("code", "schedule created"),
    "schedule_changed": pgettext_lazy("code", "schedule changed"),
    "schedule_deleted": pgettext_lazy("code", "schedule deleted"),
    "alerts_created": pgettext_lazy("code", "alerts created"),
    "alerts_changed": pgettext_lazy("code", "alerts changed"),
    "alerts_deleted": pgettext_lazy("code", "alerts deleted"),
    "alerts_tested": pgettext_lazy("code", "alerts tested"),
    "report_requested": pgettext_lazy("code", "report requested"),
    "report_resent": pgettext_lazy("code", "report resent"),
    "actor_exported": pgettext_lazy("code", "actor's records exported"),
    "erasure_requested": pgettext_lazy("code", "erasure requested"),
    "actor_erased": pgettext_lazy("code", "actor erased"),
    "retention_applied": pgettext_lazy("code", "retention applied"),
    "mcp_asked_again": pgettext_lazy("code", "mcp asked again"),
}

# The parts of fcaudit that act by themselves, and others who have no name of their own.
_OWN_PARTS = {
    "gate": pgettext_lazy("who acted", "gate"),
    "worker": pgettext_lazy("who acted", "worker"),
    "proxy": pgettext_lazy("who acted", "proxy"),
    "replay": pgettext_lazy("who acted", "replay"),
    "retention": pgettext_lazy("who acted", "retention"),
    "upgrade": pgettext_lazy("who acted", "upgrade"),
    "single sign-on": pgettext_lazy("who acted", "single sign-on"),
    "demo": pgettext_lazy("who acted", "demo"),
    "access token": pgettext_lazy("who acted", "access token"),
}


def word(code: str) -> str:
    return str(WORDS.get(code, code)).replace("_", " ")


def distance(moment: datetime) -> str:
    """From now, in the largest unit that fits."""
    past = (timezone.now() - moment).total_seconds()
    units = ((_("%(count)d d"), 86_400), (_("%(count)d h"), 3600), (_("%(count)d min"), 60))
    span = next((unit % {"count": abs(past) // size} for unit, size in units if abs(past) >= size), None)
    if past >= 0:
        return _("%(span)s ago") % {"span": span} if span else _("just now")
    return _("in %(span)s") % {"span": span} if span else _("in under a minute")


def milliseconds(figure: str) -> str:
    return _("%(figure)s ms") % {"figure": figure}


def seconds(figure: str) -> str:
    return _("%(figure)s s") % {"figure": figure}


# What follows `user NAME` in the trail when that user decided from a message. A username has no spaces.
BY_EMAILED_LINK = " by emailed link"
BY_SHARED_LINK = " by shared link"


def without_link(by: str) -> str:
    return by.removesuffix(BY_EMAILED_LINK).removesuffix(BY_SHARED_LINK)


def who(by: str | None) -> str:
    """Who acted, from the English that the trail stores. Names, such as `demo` in `user demo`, stay as they are."""
    by = by or ""
    if by.startswith("user "):
        names = {"name": without_link(by).removeprefix("user ")}
        if by.endswith(BY_EMAILED_LINK):
            return pgettext("who acted", "user %(name)s by emailed link") % names
        if by.endswith(BY_SHARED_LINK):
            return pgettext("who acted", "user %(name)s by shared link") % names
        return pgettext("who acted", "user %(name)s") % names
    if by.startswith("key "):
        return pgettext("who acted", "key %(prefix)s") % {"prefix": by.removeprefix("key ")}
    if login := re.fullmatch(r"command line \((.*)\)", by):
        return pgettext("who acted", "command line (%(login)s)") % {"login": login[1]}
    return str(_OWN_PARTS.get(by, by))
