"""Gives back what a person typed when their form cannot be shown again, as after their login ran out.

Secrets are left out.
"""

import re

from django.http import HttpRequest, QueryDict
from django.urls import reverse
from django.utils.translation import gettext as _

from fcaudit.registry.tools.editor import controls

# Whoever knows a webhook's address can post to it.
_SECRET_NAME = re.compile(r"token|password|secret|headers|webhook|_url$")
_MEANS_NOTHING_TO_A_READER = ("seen", "saw", "back", "last_event", "switch_seen", "definition_signature")

# A tool definition may be invalid JSON, so secrets in it are found as text. This matches any field of its handler that
# is not known to be open, which also catches a misspelt "headers". Quoted text is skipped whole, because "${KEY}" holds
# braces.
_TEXT = r"""(?:"[^"\n]*+"|[^{}])"""
_QUOTED = r"""(?:"[^"\n]*+"|'[^'\n]*+'|null)"""
_OPEN_NAME = "(?:type|url|name|server|method|body|encoding|actor_header)"
_OPEN_OAUTH_FIELD = rf"""["'](?:token_url|client_id|scope)["']\s*+:\s*+{_QUOTED}[\s,]*+"""
_OPEN_FIELD = (
    rf"""(?:["']?{_OPEN_NAME}["']?\s*+:\s*+{_QUOTED}"""
    r"""|"query"\s*+:\s*+\[[^\[\]{}:]*+\]|"rename"\s*+:\s*+\{[^{}]*+\}"""
    rf"""|"oauth"\s*+:\s*+\{{\s*+(?:{_OPEN_OAUTH_FIELD})*+\}})[\s,]*+"""
)
_HANDLER = re.compile(
    rf"""(?P<start>handler["']?\s*+:\s*+\{{\s*+(?:{_OPEN_FIELD})*+)"""
    rf"""(?!["']?{_OPEN_NAME}\b|\}})(?:{_TEXT}++(?:\{{{_TEXT}*+\}}?)?)"""
)
# Wherever it stands, as it may follow the headers or a field with a slip in it.
_CLIENT_SECRET = re.compile(r"""(?P<start>client_secret["']?\s*+:\s*+)(?!\s*+\{)(?:"(?:\\.|[^"\\\n])*+"|[^\n]++)""")
# Headers that were put outside the handler: a flat object, unless it starts like the schema of an argument named
# "headers".
_STRAY_HEADERS = re.compile(
    rf"""(?P<start>["']headers["']\s*+:\s*+)\{{(?!\s*+(?:["'](?:type|\$ref|description|title)["']|\}})){_TEXT}*+\}}"""
)


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def without_headers(definition: str) -> str:
    """The text of a tool's definition, valid or not, with "…" in place of its handler's secrets."""
    for secret in (_HANDLER, _STRAY_HEADERS, _CLIENT_SECRET):
        definition = secret.sub(r"\g<start>…", definition)
    return definition


def is_from_a_page(request: HttpRequest) -> bool:
    """Whether a person sent one of our forms, other than those that log in and out. A script sends a header."""
    return "csrfmiddlewaretoken" in request.POST and request.path not in map(reverse, ("admin:login", "admin:logout"))


def of(request: HttpRequest) -> list[tuple[str, str]]:
    """The name and text of each field.

    Nothing is given back for a cross-site request, which could put any words on our page.
    """
    if not is_from_a_page(request) or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return []
    if "pending_headers" in request.POST and (draft := _tool_draft(request.POST)):
        return draft
    return [
        (name, without_headers(", ".join(texts)))
        for name, texts in request.POST.lists()
        if any(texts) and not is_secret(name) and name not in _MEANS_NOTHING_TO_A_READER
    ]


def _tool_draft(sent: QueryDict) -> list[tuple[str, str]] | None:
    """The tool editor sends a hundred fields, which together make one definition."""
    if sent.get("view") != "controls":
        draft = [(_("Definition"), without_headers(sent.get("definition", "")))]
    elif not (draft := controls.unsent_draft(sent) or []):
        return None
    named = [(_("App"), sent.get("app", "")), (_("Name"), sent.get("name", ""))]
    return [(label, text) for label, text in named + draft if text]
