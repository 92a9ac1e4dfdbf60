"""Writes a report's stored figures as HTML, text, a chat message or JSON.

The links to the calls are not stored. They are added here, from the same period and filters that chose the calls.
"""

import json
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.template.loader import render_to_string
from django.utils import dateformat
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from fcaudit.admin import links
from fcaudit.policy.jsontext import printable
from fcaudit.review.delivery.chats import ChatLine, ChatMessage
from fcaudit.review.delivery.sending import site_address

Part = dict[str, Any]


def with_links(content: Any, site: str | None = None) -> Any:
    """The figures with their links.

    `site` is put before each path. It is the public URL by default, and "" within the admin.
    """
    return _on_site(_add_links(content), site_address() if site is None else site)


def _on_site(part: Any, site: str) -> Any:
    if isinstance(part, dict):
        return {key: site + value if key.endswith("url") else _on_site(value, site) for key, value in part.items()}
    return [_on_site(item, site) for item in part] if isinstance(part, list) else part


def period_text(content: dict[str, Any]) -> str:
    zone = ZoneInfo(content["time_zone"])
    since, until = (datetime.fromisoformat(content[end]).astimezone(zone) for end in ("since", "until"))
    whole = _("j M Y, H:i")
    ends = {
        "since": dateformat.format(since, whole),
        "until": dateformat.format(until, "H:i" if since.date() == until.date() else whole),
    }
    return _("%(since)s to %(until)s (%(zone)s)") % {**ends, "zone": zone}


def subject(content: dict[str, Any]) -> str:
    rejected = content["totals"]["rejected"]
    line = ngettext(
        "%(name)s: %(count)s rejected call in %(app)s, %(period)s",
        "%(name)s: %(count)s rejected calls in %(app)s, %(period)s",
        rejected,
    )
    parts = {"name": content["name"], "count": f"{rejected:,}", "app": content["app"], "period": period_text(content)}
    return printable("[fcaudit] " + line % parts, 300)


def chat(content: dict[str, Any]) -> ChatMessage:
    """The totals and the top problems. Names of tools and arguments that a model made up stay in the admin."""
    report = with_links(content)
    rejected = report["totals"]["rejected"]
    headline = ngettext("%(count)s rejected call", "%(count)s rejected calls", rejected) % {"count": f"{rejected:,}"}
    lines = [
        ChatLine(
            " · ".join(filter(None, [_(problem["headline"]), problem["tool"], problem["rule"]])),
            ngettext("%(count)s call", "%(count)s calls", problem["count"]) % {"count": f"{problem['count']:,}"},
            problem["url"],
        )
        for problem in report["problems"]
    ]
    lines += [
        ChatLine(one["tool"], _("Its calls were repeated. Does it read or write?"), one["url"])
        for one in report["undeclared_repeats"]
    ]
    before = _("%(number)s in the period before") % {"number": f"{report['previous']['rejected']:,}"}
    title = ChatLine(f"{report['name']} · {report['app']}", headline, report["report_url"])
    return ChatMessage(title, lines, f"{period_text(content)} · {before}")


def context(content: dict[str, Any], site: str | None = None) -> dict[str, Any]:
    checkpoint = content["checkpoint"] and json.dumps(content["checkpoint"], indent=1)
    report = with_links(content, site)
    unlisted = [problem for problem in report["new_problems"] if problem not in report["problems"]]
    return {"report": report, "period": period_text(content), "checkpoint": checkpoint, "more_new_problems": unlisted}


def html(content: dict[str, Any], **more: Any) -> str:
    return render_to_string("fcaudit/reports/email.html", context(content) | more)


def text(content: dict[str, Any], **more: Any) -> str:
    return render_to_string("fcaudit/reports/email.txt", context(content) | more)


def _add_links(content: Part) -> Part:
    """Beside each count, add a `url`: the path of the list of its calls."""
    now, before = _Links(content, content), _Links(content, content["previous"])
    listings = [name for name in ("rules", "problems", "new_problems") if name in content]
    problems: Part = {name: [now.problem(one) for one in content[name]] for name in listings}
    return {
        **content,
        **problems,
        "url": now.rejected(),
        "totals": now.totals(content["totals"]),
        "previous": before.totals(content["previous"]),
        "reasons": [now.count(one, reason=one["reason"]) for one in content["reasons"]],
        # A report that an earlier release stored has none.
        "undeclared_repeats": [now.repeats(one) for one in content.get("undeclared_repeats", [])],
        "unknown_names": [now.names(group) for group in content["unknown_names"]],
    }


class _Links:
    def __init__(self, content: Part, period: Part) -> None:
        self.filters = {
            "app": content["app"],
            **{end: datetime.fromisoformat(period[end]) for end in ("since", "until")},
            **{name.removesuffix("s"): values for name, values in content["filters"].items()},
        }

    def rejected(self, **narrower: Any) -> str:
        return links.calls(**self.filters | narrower, dated="rejected")

    def count(self, part: Part, **narrower: Any) -> Part:
        return part | {"url": self.rejected(**narrower), "repaired_url": self.rejected(**narrower, repaired=True)}

    def repeats(self, part: Part) -> Part:
        narrower = {"tool": part["tool"], "reason": None, "would_block": "duplicate"}
        return part | {"url": links.calls(**self.filters | narrower, proposed=True)}

    def totals(self, totals: Part) -> Part:
        every_call = links.calls(**self.filters | {"reason": None}, proposed=True)
        return self.count(totals) | {"calls_url": every_call, "duplicate_url": self.rejected(status="duplicate")}

    def problem(self, problem: Part) -> Part:
        """Its `url` stays that of its own page."""
        linked = self.count(problem, problem=problem["id"])
        return linked | {"url": problem["url"], "calls_url": linked["url"]}

    def names(self, group: Part) -> Part:
        names = [
            member | {"url": self.rejected(reason="unknown_tool", tool=[member["name"]])} for member in group["names"]
        ]
        if sum(member["count"] for member in names) < group["count"]:
            # The report lists only some of its names.
            return group | {"names": names}
        every_name = [member["name"] for member in names]
        return group | {"names": names, "url": self.rejected(reason="unknown_tool", tool=every_name)}
