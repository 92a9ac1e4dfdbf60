"""How calls and their values are written in templates."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from fcaudit.admin import jsonview, links
from fcaudit.checks import jsontext
from fcaudit.models import Call
from fcaudit.runners.attempts import LISTEN_S

register = template.Library()
register.filter("json", jsonview.render)
register.filter("one_line", jsonview.one_line)
register.simple_tag(links.calls, name="calls_url")

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))
_LONGEST_EXCERPT = 120


@register.filter
def at(mapping: dict[Any, Any], key: Any) -> Any:
    return mapping.get(key, "")


@register.filter
def grouped(number: int) -> str:
    return f"{number:,}"


@register.filter
def words(code: str) -> str:
    return code.replace("_", " ")


@register.filter
def ago(moment: datetime | None) -> str:
    """The distance from now, with the exact time on hover."""
    if not moment:
        return ""
    seconds = (timezone.now() - moment).total_seconds()
    size = next((f"{int(abs(seconds) // span)} {unit}" for unit, span in _UNITS if abs(seconds) >= span), None)
    text = (f"{size} ago" if size else "just now") if seconds >= 0 else f"in {size or 'under a minute'}"
    exact = f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, text)


@register.filter
def late_answer(call: Call) -> str:
    """A warning for whoever is about to settle an unknown call, while its handler may still be heard."""
    if call.reason == "worker_lost":
        return "An answer can still arrive, if the worker was only held up."
    if call.reason != "timeout" or call.ended_at is None:
        return ""
    if call.handler_type == "app":
        return "An answer can still arrive, if the app is still running the call."
    listening_until = call.ended_at + timedelta(seconds=LISTEN_S)
    if call.handler_type != "python" and listening_until > timezone.now():
        return f"The tool's answer can still arrive, until {listening_until:%H:%M:%S} UTC. It would settle the call."
    return ""


@register.filter
def until(start: datetime | None, end: datetime | None) -> str:
    if not (start and end):
        return ""
    seconds = (end - start).total_seconds()
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


@register.filter
def arguments(excerpt: str | None) -> str:
    """The start of a call's raw arguments, without the layers of escapes that they are stored in."""
    value: Any = excerpt or ""
    with suppress(jsontext.JsonError):
        for _ in range(2):
            value = jsontext.loads(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        value = ", ".join(f"{name}: {jsonview.one_line(one, _LONGEST_EXCERPT)}" for name, one in value.items())
    return jsontext.printable(value if isinstance(value, str) else jsontext.dumps(value), _LONGEST_EXCERPT)


@register.simple_tag
def badge(status: str, label: str | None = None) -> SafeString:
    return format_html('<span class="badge is-{}">{}</span>', status, label or status)
