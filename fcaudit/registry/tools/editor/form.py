"""The editor's form: a draft of a tool's definition, shown either as controls or as JSON.

With controls, a hidden field holds the definition that they started from, so that fields with no control survive. New
secret headers, and a new client secret, are held in other hidden fields, encrypted.
"""

import json
from collections.abc import Iterable
from typing import Any

from django import forms
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from fcaudit import vault
from fcaudit.admin import access, typed
from fcaudit.admin.forms import AppForm, EditForm
from fcaudit.admin.secret_fields import SecretHeaders, SecretInput, names_a_variable
from fcaudit.core.definitions import ParsedDefinition, parse_submission, with_defaults
from fcaudit.engine import catalog
from fcaudit.errors import Damaged, RequestError
from fcaudit.models import Tool, ToolVersion
from fcaudit.policy.definition import NAME, DefinitionError, ToolDefinition, handler_secrets
from fcaudit.policy.definition.effects import as_write_if_needed
from fcaudit.policy.definition.handlers import HANDLER_FIELDS
from fcaudit.policy.schema.document import find_subschemas
from fcaudit.policy.schema.lint import empty_ranges
from fcaudit.registry.tools.editor import differences
from fcaudit.registry.tools.editor.controls import Controls, definition_signature
from fcaudit.registry.tools.editor.differences import as_text, edits, without_secrets
from fcaudit.registry.tools.editor.inputs import code_box, json_object

# Marks our own ciphertext, so that no other secret can be passed off as headers.
_PENDING = "pending headers "
_HANDLER_FIELDS = {"type"}.union(*(needed | optional for needed, optional in HANDLER_FIELDS.values()))
_UNNAMED = "new_tool"


class ToolForm(AppForm):
    name = forms.CharField(
        label=_("Name"), max_length=128, help_text=_("What the model calls it: letters, digits and _ . : -")
    )
    definition = forms.CharField(label=_("Definition"), widget=code_box(28))
    headers = SecretHeaders(
        label=_("Secret headers"),
        required=False,
        help_text=_(
            "For an HTTP or MCP handler: one Name: value on each line. They replace the stored ones. "
            "Leave this empty to keep those."
        ),
    )
    remove_headers = forms.BooleanField(label=_("Remove the secret headers"), required=False)
    pending_headers = forms.CharField(required=False, widget=forms.HiddenInput)
    client_secret = forms.CharField(
        label=_("OAuth client secret"),
        required=False,
        widget=SecretInput({"type": "password", "autocomplete": "new-password"}),
        help_text=_("For a handler with an OAuth token URL. It is never shown. Leave this empty to keep it."),
    )
    pending_secret = forms.CharField(required=False, widget=forms.HiddenInput)
    version = forms.IntegerField(required=False, min_value=1, max_value=2**31 - 1, widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, tool: Tool | None) -> None:
        super().__init__(request)
        self.data = self.data.copy()  # type: ignore[attr-defined]
        self.tool = tool
        # None while the JSON is shown.
        self.controls: Controls | None = None
        # The definition as it would be saved, once that is known.
        self.draft: ParsedDefinition | None = None
        self.too_large_for_controls = False
        self._controls_have_errors = False
        if tool:
            del self.fields["app"], self.fields["name"]
            watch(self, tool)
            self._follow_own_switches(tool, access.by(request))
        elif "show" in self.data:
            self.fields["app"].required = self.fields["name"].required = False
        if not self.is_bound:
            stored = tool.current.full_definition if tool and tool.current else with_defaults({})
            self.show(stored, as_json=request.GET.get("view") == "json")

    def _follow_own_switches(self, tool: Tool, by: str) -> None:
        """If this user has disabled or enabled the tool since opening the draft, update `enabled` in the draft.

        That is no conflict, and saving must not undo it. If the draft's JSON does not parse, this waits until it does.
        """
        if not (self.is_from_page and (opened := before_own_switches(tool, self.data.get("version", ""), by))):
            return
        try:
            document = json_object(self.data.get("definition", ""))
        except forms.ValidationError:
            return
        if not isinstance(drafted := document.get("enabled", True), bool):
            return
        assert tool.current
        draft_disables = opened.definition["enabled"] and not drafted
        enabled = tool.current.definition["enabled"] and not draft_disables
        if enabled != drafted:
            self._put("definition", json.dumps(document | {"enabled": enabled}, indent=2, ensure_ascii=False))
        self._put("version", str(tool.current.number))
        self.reopen()

    @property
    def definition_signature(self) -> str:
        return definition_signature(self["definition"].value())

    @property
    def tool_name(self) -> str:
        return self.tool.name if self.tool else self.data.get("name", "").strip() or _UNNAMED

    @property
    def opened_version(self) -> int:
        return self.cleaned_data["version"] or 0

    @property
    def has_headers(self) -> bool:
        return bool(self["pending_headers"].value() or self._stored_headers())

    @property
    def has_client_secret(self) -> bool:
        return bool(handler_secrets.client_secret(self._stored_handler()))

    @property
    def is_unsaved(self) -> bool:
        """Whether the page, as it is drawn, holds anything that the stored version does not."""
        if not self.is_bound:
            return False
        if self.errors or not (self.draft and self.tool and self.tool.current):
            return True
        changes = differences.edits(self.tool.current.full_definition, without_secrets(self.draft.definition))
        return any(changes) or any(
            self[name].value() for name in ("pending_headers", "remove_headers", "pending_secret")
        )

    def matches_stored(self) -> bool:
        """Whether the draft, secret headers included, is the very definition that is in force."""
        if not (self.draft and self.tool and self.tool.current) or self.tool.retired_at:
            return False
        return not any(differences.edits(catalog.document(self.tool.current), self.draft.definition.document))

    def show(self, document: dict[str, Any], *, as_json: bool) -> None:
        """Draw the page afresh from this definition. One that the controls cannot hold is shown as JSON."""
        self.controls, self.draft = None, self._readable(document)
        if self.draft and not as_json:
            controls = Controls(self.draft.definition)
            self.too_large_for_controls = not controls.fit_in_a_request
            if controls.fit_in_a_request:
                self.controls, document = controls, without_secrets(self.draft.definition)
        self._put("definition", as_text(document))

    def _readable(self, document: dict[str, Any]) -> ParsedDefinition | None:
        name = self.tool_name if NAME.fullmatch(self.tool_name) else _UNNAMED
        try:
            return parse_submission(name, document)
        except DefinitionError:
            return None

    def _put(self, field: str, text: str) -> None:
        values: Any = self.data if self.is_bound else self.initial
        values[field] = text

    def clean_definition(self) -> dict[str, Any]:
        document = self._without_headers(self.cleaned_data["definition"])
        if self.data.get("view") != "controls" or (drawn_from := self._readable(document)) is None:
            return document
        self.controls = Controls(drawn_from.definition, self.data)
        if not self.controls.is_valid():
            self._controls_have_errors = True
            return document
        return self.controls.edited()

    def clean(self) -> None:
        """The page is long, so an error in any field is announced at its top."""
        if not (self.errors or self._controls_have_errors):
            return
        if "switch" in self.data:
            text = gettext("Your draft is kept. Before you save it, correct the fields that are marked below.")
        else:
            text = gettext("Nothing was saved. Correct the fields that are marked below.")
        self.add_error(None, text)

    def _without_headers(self, text: str) -> dict[str, Any]:
        """Secrets that were typed into the JSON are taken out of the box, even if they are mistyped."""
        taken_out = gettext("What may be secret was taken out of the handler. Type its headers under Secret headers.")
        try:
            document = json_object(text)
        except forms.ValidationError as error:
            if (shown := typed.without_headers(text)) == text:
                raise
            self._put("definition", shown)
            raise forms.ValidationError([error, taken_out]) from None
        handler = document["handler"] if isinstance(document.get("handler"), dict) else {}
        # Such as "header", or "headers" beside the handler instead of in it.
        strays = [(handler, name) for name in handler.keys() - _HANDLER_FIELDS]
        strays += [(document, name) for name in ("headers", "oauth") if name in document]
        oauth = handler.get("oauth")
        if isinstance(oauth, dict):
            if isinstance(oauth.get("client_secret"), str):
                self._hold_client_secret(oauth.pop("client_secret"))
            strays += [(oauth, name) for name in oauth.keys() - {"token_url", "client_id", "scope"}]
        elif oauth is not None:
            strays.append((handler, "oauth"))
        if not strays and "headers" not in handler and oauth is None:
            return document
        headers = handler.get("headers")
        if isinstance(headers, dict) and all(isinstance(value, str) for value in headers.values()):
            self._hold(handler.pop("headers"))
        elif "headers" in handler:
            strays.append((handler, "headers"))
        for holder, name in strays:
            del holder[name]
        self._put("definition", json.dumps(document, indent=2, ensure_ascii=False))
        if strays:
            raise forms.ValidationError(taken_out)
        return document

    def clean_headers(self) -> None:
        self._put("headers", "")
        if headers := self.cleaned_data["headers"]:
            self._hold(headers)

    def clean_remove_headers(self) -> bool:
        """It removes those that were typed earlier too."""
        if self.cleaned_data["remove_headers"]:
            self._put("pending_headers", "")
        return self.cleaned_data["remove_headers"]

    def _hold(self, headers: Any) -> None:
        """New headers outlast a preview or an error, encrypted in a hidden field. They take the place of a removal."""
        self._put("pending_headers", vault.encrypt(_PENDING + json.dumps(headers), "form headers"))
        self._put("remove_headers", "")

    def clean_client_secret(self) -> None:
        self._put("client_secret", "")
        if secret := self.cleaned_data["client_secret"]:
            self._hold_client_secret(secret)

    def _hold_client_secret(self, secret: str) -> None:
        self._put("pending_secret", vault.encrypt(_PENDING + json.dumps(secret), "form headers"))

    def parse(self) -> ToolDefinition:
        """A refusal is also shown beside the control that it is about."""
        try:
            self.draft = parse_submission(self.tool_name, self.document())
        except DefinitionError as error:
            self.point_at(str(error))
            raise RequestError(str(error)) from None
        return self.draft.definition

    def point_at(self, cause: str) -> None:
        if self.controls:
            self.controls.point_at(cause)

    def refuse_empty_ranges(self, tool: ToolDefinition) -> None:
        """An adopted schema is the app's own, and cannot be mended here."""
        if not tool.adopts and (empty := empty_ranges(find_subschemas(tool.parameters)[0])):
            raise RequestError(f"parameters: {empty[0]}")

    def document(self) -> dict[str, Any]:
        """The whole definition, with the new secrets or else the stored ones."""
        document = self.cleaned_data["definition"]
        if self.tool and self.tool.current and self.tool.current.definition["effect"] == "undeclared":
            document = as_write_if_needed(document)
        return self._with_headers(self._with_client_secret(document))

    def _with_client_secret(self, document: dict[str, Any]) -> dict[str, Any]:
        handler, stored = document.get("handler"), self._stored_handler()
        pending = self.cleaned_data["pending_secret"]
        if not (isinstance(handler, dict) and handler.get("oauth")):
            if pending:
                self._put("pending_secret", "")
                raise RequestError(gettext("A client secret needs an OAuth token URL. Give one, and type it again."))
            return document
        if pending:
            secret = self._opened(pending)
            self._refuse_variables("pending_secret", [secret])
        elif (secret := handler_secrets.client_secret(stored)) and not handler_secrets.may_keep_client_secret(
            stored, handler
        ):
            raise RequestError(gettext("The stored client secret is not used with another host. Type it again."))
        return {**document, "handler": handler_secrets.with_client_secret(handler, secret)}

    def _with_headers(self, document: dict[str, Any]) -> dict[str, Any]:
        if pending := self.cleaned_data["pending_headers"]:
            headers = self._opened(pending)
            self._refuse_variables("pending_headers", headers.values() if isinstance(headers, dict) else [])
        else:
            headers = None if self.cleaned_data["remove_headers"] else self._stored_headers()
        if not headers:
            return document
        handler = document.get("handler")
        if not isinstance(handler, dict) or handler.get("type") not in ("http", "rest", "mcp"):
            raise RequestError(
                gettext("Only an HTTP or MCP handler has secret headers. Remove them, or keep its type.")
            )
        return {**document, "handler": {**handler, "headers": headers}}

    def take_in_other_change(self, mine: ToolDefinition) -> list[differences.Edit]:
        """Merge the draft with what someone else has saved meanwhile. Returns the places that both changed."""
        assert self.tool
        assert self.tool.current
        versions = ToolVersion.objects.filter(tool=self.tool)
        opened = versions.filter(number=self.opened_version).first() or self.tool.current
        merged = differences.merge(opened.full_definition, without_secrets(mine), self.tool.current.full_definition)
        self.show(merged.value, as_json=self.controls is None)
        changes_headers = self.cleaned_data["pending_headers"] or self.cleaned_data["remove_headers"]
        theirs, before = (catalog.document(one)["handler"] for one in (self.tool.current, opened))
        secrets = []
        if changes_headers and theirs.get("headers") != before.get("headers"):
            secrets.append("handler.headers")
        they_changed_secret = handler_secrets.client_secret(theirs) != handler_secrets.client_secret(before)
        if self.cleaned_data["pending_secret"] and they_changed_secret:
            secrets.append("handler.oauth.client_secret")
        return [*merged.clashes, *(differences.Edit(place, "•••", "•••") for place in secrets)]

    def _refuse_variables(self, field: str, secrets: Iterable[Any]) -> None:
        """Reading them would let an operator send the server's own secrets to any address."""
        if any(names_a_variable(str(secret)) for secret in secrets):
            self._put(field, "")
            raise RequestError(
                gettext("${VARIABLE} is not read here, and would be sent as it is written. Type the value itself.")
            )

    def _stored_handler(self) -> dict[str, Any]:
        current = self.tool.current if self.tool else None
        return catalog.document(current)["handler"] if current else {}

    def _stored_headers(self) -> Any:
        return self._stored_handler().get("headers")

    def _opened(self, pending: str) -> Any:
        try:
            text = vault.decrypt(pending, "form headers")
        except (ImproperlyConfigured, Damaged, ValueError):
            text = ""
        if not text.startswith(_PENDING):
            raise RequestError(gettext("The new secret headers could not be read. Type them again."))
        return json.loads(text.removeprefix(_PENDING))


def watch(form: EditForm, tool: Tool) -> None:
    """Make the form refuse to save if someone has changed the tool since the form was opened.

    The check refreshes `tool`, so whatever is saved or shown next starts from the state that was checked.
    """

    def stored() -> dict[str, Any]:
        tool.refresh_from_db(fields=["current", "retired_at"])
        assert tool.current
        return {
            "version": tool.current.number,
            "retired": tool.retired_at is not None,
            "saved": as_text(tool.current.definition),
        }

    labels = {"version": gettext("Version"), "retired": gettext("Retired"), "saved": gettext("Definition")}
    form.watch(stored, app_id=tool.app_id, subject=f"tool {tool.name}", labels=labels)


def before_own_switches(tool: Tool, number: str, by: str) -> ToolVersion | None:
    """The version of this number, if all that has happened since is that this user disabled or enabled the tool."""
    assert tool.current
    if tool.retired_at or not (number.isascii() and number.isdigit() and len(number) < 10):
        return None
    versions = ToolVersion.objects.filter(tool=tool, number__lte=tool.current.number)
    opened = versions.filter(number=number).first()
    if opened in (None, tool.current) or versions.filter(number__gt=number).exclude(created_by=by).exists():
        return None
    assert opened
    changes = edits(catalog.document(opened), catalog.document(tool.current))
    return opened if all(change.place == "enabled" for change in changes) else None
