"""The template tags and filters of the admin's pages and emails. Load them with `{% load audit %}`."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any

from django import template
from django.template.defaultfilters import stringfilter
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from fcaudit.admin import jsonview, links, vocabulary
from fcaudit.core.rule_results import RuleResults
from fcaudit.models import Call, Event, Spend
from fcaudit.policy import jsontext
from fcaudit.policy.jsontext import printable
from fcaudit.policy.jsontext.text import readable
from fcaudit.review.calls import expectations
from fcaudit.review.problems import name_matching

register = template.Library()
register.filter("json", jsonview.render)
register.filter("one_line", jsonview.one_line)
register.filter("expectation", stringfilter(expectations.translated))
register.filter("readable", readable)
register.filter("who", vocabulary.who)
register.filter("words", vocabulary.word)
register.simple_tag(links.calls, name="calls_url")

_LONGEST_EXCERPT = 120

register.filter("age", vocabulary.distance)
register.filter("probably_meant", name_matching.probably_meant)


@register.filter
def at(mapping: dict[Any, Any], key: Any) -> Any:
    return mapping.get(key, "")


@register.filter
def grouped(number: int) -> str:
    return f"{number:,}"


@register.filter
def ago(moment: datetime | None) -> str:
    """The distance from now, with the exact time on hover."""
    if not moment:
        return ""
    exact = f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S} {timezone.get_current_timezone_name()}"
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, vocabulary.distance(moment)
    )


@register.filter
def late_answer(call: Call) -> str:
    """A warning for whoever is about to settle an unknown call, while its handler may still be heard."""
    if call.reason == "worker_lost":
        return _("An answer can still arrive, if the worker was only held up.")
    if call.reason == "timeout" and call.handler_type == "app":
        return _("An answer can still arrive, if the app is still running the call.")
    if call.listening_until and call.listening_until > timezone.now():
        time = f"{timezone.localtime(call.listening_until):%H:%M:%S} {timezone.get_current_timezone_name()}"
        return _("The tool's answer can still arrive, until %(time)s. It would settle the call.") % {"time": time}
    return ""


@register.filter
def has_caps(call: Call) -> bool:
    return Spend.objects.filter(call=call).exists()


@register.filter
def other_details(event: Event) -> Any:
    """An event's data, without what the timeline already gives in words."""
    if not isinstance(event.data, dict):
        return event.data
    in_words = ("reason",) if event.kind == "key_released" else ("note", "earlier_message", "ownership_revoked")
    return {name: value for name, value in event.data.items() if name not in in_words}


@register.filter
def until(start: datetime | None, end: datetime | None) -> str:
    if not (start and end):
        return ""
    seconds = (end - start).total_seconds()
    return vocabulary.milliseconds(f"{seconds * 1000:.0f}") if seconds < 1 else vocabulary.seconds(f"{seconds:,.1f}")


@register.filter
def arguments(excerpt: str | None) -> str:
    """The start of a call's raw arguments, without the layers of escapes that they are stored in."""
    value: Any = readable(excerpt or "")
    with suppress(jsontext.JsonError):
        for _layer in range(2):
            value = jsontext.loads(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        value = ", ".join(f"{name}: {jsonview.one_line(one, _LONGEST_EXCERPT)}" for name, one in value.items())
    return jsontext.printable(value if isinstance(value, str) else readable(jsontext.dumps(value)), _LONGEST_EXCERPT)


@register.simple_tag
def badge(status: str, label: str | None = None) -> SafeString:
    return format_html('<span class="badge is-{}">{}</span>', status, label or vocabulary.word(status))


@register.filter
def percent(share: float | None) -> str:
    """A share as a percentage. It is never rounded to 0% or 100%."""
    if share is None:
        return "-"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


@register.filter
def versus(number: int, before: int) -> str:
    return _("no change") if number == before else f"{number - before:+,}"


@register.filter
def lasting(milliseconds: float) -> str:
    """A duration, to two significant figures, which is as exact as the running totals are."""
    rounded = float(f"{milliseconds:.2g}")
    return vocabulary.milliseconds(f"{rounded:.0f}") if rounded < 1000 else vocabulary.seconds(f"{rounded / 1000:g}")


@register.filter
def as_json(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False), 160)


@register.filter
@stringfilter
def visible(name: str) -> str:
    """A name as a model sent it, which may be no name at all."""
    return name_matching.visible(name) if name else _("(empty)")


@register.simple_tag
def counted(url: str, calls: int) -> SafeString:
    """The attributes of a link from a count to its calls. The tests follow every such link, and check the count."""
    return format_html('href="{}" data-calls="{}"', url, calls)


@register.filter
def words_for_reviewer(rulings: RuleResults) -> str:
    """For a form to send back what it showed. It is JSON, because a browser changes a field's line breaks."""
    return json.dumps(rulings.for_reviewer)
