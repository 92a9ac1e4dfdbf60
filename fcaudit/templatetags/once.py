"""The tag that every POST form holds. It needs no `{% load %}`."""

import secrets

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()


@register.simple_tag
def once() -> SafeString:
    """The token by which `fcaudit.admin.once` knows a repeat."""
    return format_html('<input type="hidden" name="once" value="{}">', secrets.token_urlsafe(12))
