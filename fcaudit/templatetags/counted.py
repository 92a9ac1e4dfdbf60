"""The one markup of a figure that links to its calls."""

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()


@register.simple_tag
def counted(url: str, calls: int) -> SafeString:
    """The attributes of a link that promises so many calls. The tests follow every such link, and count."""
    return format_html('href="{}" data-calls="{}"', url, calls)
