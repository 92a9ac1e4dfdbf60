"""What a person typed, given back when their form cannot be shown again."""

import re

from django.http import HttpRequest

from fcaudit.admin import once

# Tokens mean nothing to a reader, and secrets are never shown.
_LEFT_OUT = re.compile(r"^(once|seen|back)$|token|password|secret|headers|webhook")


def of(request: HttpRequest) -> list[tuple[str, str]]:
    """Each field's name and text. Another site must not get to put words on our pages."""
    if once.FIELD not in request.POST or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return []
    return [
        (name, ", ".join(texts)) for name, texts in request.POST.lists() if any(texts) and not _LEFT_OUT.search(name)
    ]
