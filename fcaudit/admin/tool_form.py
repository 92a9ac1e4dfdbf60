"""A tool's definition as text to edit. Secret headers travel apart from it, and never reach a page."""

import json
from typing import Any

from django import forms
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from fcaudit import vault
from fcaudit.admin.forms import AppForm
from fcaudit.checks import jsontext
from fcaudit.checks.definition import ToolDefinition, parse_definition
from fcaudit.errors import RequestError
from fcaudit.models import Tool
from fcaudit.registry import catalog, tools

_DEFAULTS = parse_definition("defaults", {}).document
_ALWAYS_SHOWN = ("description", "parameters", "effect", "handler")
# Marks our own ciphertext, so that no other secret can be passed off as headers.
_PENDING = "pending headers "


def as_text(definition: dict[str, Any]) -> str:
    """Without the fields that are at their defaults."""
    set_apart = {name: one for name, one in definition.items() if name in _ALWAYS_SHOWN or one != _DEFAULTS.get(name)}
    return json.dumps(set_apart, indent=2, ensure_ascii=False)


class ToolForm(AppForm):
    name = forms.CharField(max_length=128)
    definition = forms.CharField(
        widget=forms.Textarea({"rows": 24, "class": "code", "spellcheck": "false"}),
        help_text="JSON. Fields left out keep their defaults: "
        + ", ".join(list(_DEFAULTS)[len(_ALWAYS_SHOWN) :])
        + ".",
    )
    headers = forms.CharField(
        label="Secret headers",
        required=False,
        widget=forms.Textarea({"rows": 2, "class": "code", "autocomplete": "off", "spellcheck": "false"}),
        help_text="For an HTTP or MCP handler: one Name: value on each line. They replace the stored ones. "
        "Leave this empty to keep those.",
    )
    remove_headers = forms.BooleanField(label="Remove the secret headers", required=False)
    pending_headers = forms.CharField(required=False, widget=forms.HiddenInput)
    version = forms.IntegerField(required=False, widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, tool: Tool | None) -> None:
        self.current = tool.current if tool else None
        text = as_text(self.current.definition if self.current else _DEFAULTS)
        super().__init__(request, definition=text, version=self.current and self.current.number)
        if tool:
            del self.fields["app"], self.fields["name"]
        if not (self.current and self.current.encrypted_headers):
            del self.fields["remove_headers"]
        self.data = self.data.copy()  # type: ignore[attr-defined]

    def clean_definition(self) -> dict[str, Any]:
        try:
            document = jsontext.loads(self.cleaned_data["definition"])
        except jsontext.JsonError as error:
            raise forms.ValidationError(f"This is not JSON: {error}") from None
        if not isinstance(document, dict):
            raise forms.ValidationError("A definition is a JSON object.")
        if fault := jsontext.envelope_fault(document):
            raise forms.ValidationError(fault)
        if isinstance(handler := document.get("handler"), dict) and "headers" in handler:
            self._hold(handler.pop("headers"))
            self._show("definition", json.dumps(document, indent=2, ensure_ascii=False))
        return document

    def clean_headers(self) -> None:
        lines = [line.partition(":") for line in self.cleaned_data["headers"].splitlines() if line.strip()]
        self._show("headers", "")
        if not all(colon for _, colon, _ in lines):
            raise forms.ValidationError("Write each header as Name: value. Type them again.")
        if lines:
            self._hold({name.strip(): value.strip() for name, _, value in lines})

    def _show(self, field: str, text: str) -> None:
        data: Any = self.data
        data[field] = text

    def _hold(self, headers: Any) -> None:
        """New headers outlast a preview or an error, encrypted in a hidden field."""
        self._show("pending_headers", vault.encrypt(_PENDING + json.dumps(headers)))

    def document(self) -> dict[str, Any]:
        """The whole definition, with the new headers or else the stored ones."""
        document, headers = self.cleaned_data["definition"], self._headers()
        if not headers:
            return document
        handler = document.get("handler")
        if not isinstance(handler, dict) or handler.get("type") not in ("http", "mcp"):
            self._show("pending_headers", "")
            raise RequestError("Only an HTTP or MCP handler has secret headers. Remove them, or keep its type.")
        return {**document, "handler": {**handler, "headers": headers}}

    def parsed(self, name: str) -> ToolDefinition:
        return tools.parse(name, self.document())

    def _headers(self) -> Any:
        if pending := self.cleaned_data["pending_headers"]:
            return json.loads(_opened(pending))
        if self.current is None or self.cleaned_data.get("remove_headers"):
            return None
        return catalog.document(self.current)["handler"].get("headers")


def _opened(pending: str) -> str:
    try:
        text = vault.decrypt(pending)
    except (ImproperlyConfigured, ValueError):
        text = ""
    if not text.startswith(_PENDING):
        raise RequestError("The new secret headers could not be read. Type them again.")
    return text.removeprefix(_PENDING)
