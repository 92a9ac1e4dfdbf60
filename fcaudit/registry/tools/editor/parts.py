"""A form for each part of a tool's definition: its settings, handler and approval, and each cap, fact, rule and
argument.

A form changes only the values that the person edited. Everything else is saved as it was stored.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from fcaudit.policy.definition.handlers import HANDLER_FIELDS, METHODS
from fcaudit.policy.jsontext import location_text
from fcaudit.policy.schema import declared
from fcaudit.policy.schema.compiled import Schema
from fcaudit.registry.tools.editor.inputs import (
    JsonNumber,
    JsonObject,
    Lines,
    NamedExpressions,
    Seconds,
    TextBox,
    code_box,
    path_choices,
)

# A schema may be vast, or refer to itself. Any other path can be written in the JSON.
_MOST_VISITED = 60
_DEEPEST = 4


@dataclass(frozen=True)
class ArgumentPaths:
    """The paths of a tool's arguments, such as `$.order.id`, for the controls to offer as choices."""

    every: list[str]
    required: list[str]
    numbers: list[str]


def paths_in(schema: Schema) -> ArgumentPaths:
    """The paths that lead to a single value, and not to an object or array. The shallowest come first."""
    found, unseen = ArgumentPaths([], [], []), deque([("$", [schema.root], True, 0)])
    for _visit in range(_MOST_VISITED):
        if not unseen:
            break
        path, nodes, required, depth = unseen.popleft()
        names = sorted(declared.mentioned(declared.possible(nodes)))[:_MOST_VISITED]
        types = {kind for node in nodes for kind in node.types} - {"null"}
        if depth == _DEEPEST and (names or types == {"array"}):
            continue
        if types == {"array"}:
            unseen.append((f"{path}[*]", declared.enter(nodes, None) or [], required, depth + 1))
        elif names or not depth:
            for name in names:
                if (inner := declared.enter(nodes, name)) is not None:
                    always = required and any(declared.requires(node, name) for node in nodes)
                    unseen.append((path + location_text((name,))[1:], inner, always, depth + 1))
        else:
            found.every.append(path)
            if required:
                found.required.append(path)
            if types and types <= {"integer", "number"}:
                found.numbers.append(path)
    return found


Json = dict[str, Any]

_OAUTH_FIELDS = ("token_url", "client_id", "scope")
# The controls that each choice under Approval reads.
_NEEDED = {"minimum": ("argument", "threshold"), "exclusiveMinimum": ("argument", "threshold"), "custom": ("when",)}


class PartForm(forms.Form):
    """Edits one JSON object of the definition. Its fields have the names of that object's keys."""

    use_required_attribute = False

    def __init__(self, data: Any, prefix: str, stored: Json, paths: ArgumentPaths) -> None:
        super().__init__(data, prefix=prefix, initial=dict(stored))
        self.stored = stored
        self.prepare(paths)

    def prepare(self, paths: ArgumentPaths) -> None:
        """Fit the controls to this tool."""

    def offer(self, name: str, choices: list[tuple[str, Any]]) -> None:
        field: Any = self.fields[name]
        field.choices = choices

    def edited(self) -> Json:
        changes = {name: self.cleaned_data[name] for name in self.changed_data}
        emptied = {name for name, value in changes.items() if value in (None, "")}
        return {name: value for name, value in (self.stored | changes).items() if name not in emptied}


class SettingsPart(PartForm):
    description = TextBox(
        label=_("Description"),
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text=_("What the model is told about this tool."),
    )
    effect = forms.ChoiceField(
        label=_("Effect"),
        choices=[
            ("write", _("It changes something (write)")),
            ("read", _("It only looks something up (read)")),
            ("undeclared", _("Not declared, so repeats are not stopped")),
        ],
        help_text=_("A write is never run twice by mistake. A read may be repeated freely."),
    )
    repeatable = forms.BooleanField(
        label=_("Repeatable"),
        required=False,
        help_text=_("Lets a write with no key run again with the same arguments, as a toggle must."),
    )
    timeout_s = Seconds(
        label=_("Timeout"), help_text=_("How long one attempt may take. After that, a write's outcome is unknown.")
    )
    key = forms.MultipleChoiceField(
        label=_("Only once for each"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=_("With none ticked, only an identical call in the same run counts as a repeat."),
    )
    key_ttl_s = Seconds(
        label=_("Allow it again after"), help_text=_("Counted from a success. Leave it empty for never.")
    )
    confirm = TextBox(
        label=_("Ask the user first"),
        required=False,
        widget=forms.Textarea({"rows": 1}),
        help_text=_(
            "A question that needs a yes before each call. Quote a value as {args.amount}. Empty asks nothing."
        ),
    )

    def prepare(self, paths: ArgumentPaths) -> None:
        self.offer("key", path_choices(self.stored["key"], paths.required))
        if self.stored["repeatable"] or self.stored["effect"] != "write":
            self.fields["key"].help_text = _("With none ticked, an identical call runs again.")


class HandlerPart(PartForm):
    type = forms.ChoiceField(
        label=_("Run by"),
        choices=[
            ("app", _("The app itself (app)")),
            ("http", _("An HTTP endpoint (http)")),
            ("rest", _("An existing REST API (rest)")),
            ("mcp", _("An MCP server (mcp)")),
            ("python", _("A Python function (python)")),
        ],
    )
    method = forms.ChoiceField(
        label=_("Method"), required=False, choices=[("", "—"), *((method, method) for method in METHODS)]
    )
    url = TextBox(label=_("URL"), required=False, help_text=_("Put credentials in the secret headers, not here."))
    server = TextBox(
        label=_("Server"),
        required=False,
        help_text=_("In place of a URL: the name of a server in FCAUDIT_MCP_SERVERS, which a command starts."),
    )
    name = TextBox(
        label=_("Name"),
        required=False,
        help_text=_("The Python handler's name, or the tool's name on the MCP server if it has another there."),
    )
    query = Lines(
        label=_("Arguments in the query"),
        required=False,
        help_text=_("One on each line. Write {name} in the URL for one in the path. The others make the body."),
    )
    encoding = forms.ChoiceField(
        label=_("Body format"), required=False, choices=[("", "JSON"), ("form", _("Form (URL-encoded)"))]
    )
    body = TextBox(
        label=_("Whole body"), required=False, help_text=_("The argument that is the body by itself, such as a list.")
    )
    rename = NamedExpressions(
        label=_("Renamed arguments"),
        required=False,
        widget=code_box(2),
        help_text=_("On each line, argument: its name in the API."),
    )
    actor_header = TextBox(
        label=_("Header for the user"), required=False, help_text=_("Tells the API who is calling, such as X-User-Id.")
    )
    # These three are the fields of `oauth`. Its secret is typed beside the secret headers.
    token_url = TextBox(
        label=_("OAuth token URL"), required=False, help_text=_("Only to get a token by OAuth client credentials.")
    )
    client_id = TextBox(label=_("OAuth client ID"), required=False)
    scope = TextBox(label=_("OAuth scope"), required=False)

    def prepare(self, paths: ArgumentPaths) -> None:
        self.initial.update({name: self.stored.get("oauth", {}).get(name) for name in _OAUTH_FIELDS})
        if self.stored.get("encoding") == "json":
            self.initial["encoding"] = ""

    def edited(self) -> Json:
        """The page hides the boxes that the chosen type has no use for, though they may still hold text."""
        needed, optional = HANDLER_FIELDS[self.cleaned_data["type"]]
        oauth = {name: self.cleaned_data[name] for name in _OAUTH_FIELDS if self.cleaned_data[name]}
        handler = super().edited() | {"oauth": oauth}
        return {name: value for name, value in handler.items() if value and name in {"type", *needed, *optional}}


class ApprovalPart(PartForm):
    mode = forms.ChoiceField(
        label=_("Hold for a reviewer"),
        choices=[
            ("never", _("No call")),
            ("always", _("Every call")),
            ("minimum", _("When an amount is at least…")),
            ("exclusiveMinimum", _("When an amount is over…")),
            ("custom", _("When the arguments match a schema…")),
        ],
        help_text=_("A held call runs only if someone approves it under Approvals."),
    )
    argument = forms.ChoiceField(label=_("Argument"), required=False, help_text=_("The number to compare."))
    threshold = JsonNumber(label=_("Amount"), required=False, help_text=_("Smaller amounts need no approval."))
    when = JsonObject(
        label=_("Condition"),
        required=False,
        widget=code_box(5),
        help_text=_("A JSON Schema. Calls that match are held."),
    )
    expires_s = Seconds(label=_("Wait at most"), help_text=_("If nobody decides by then, the call is blocked."))

    def prepare(self, paths: ArgumentPaths) -> None:
        when = self.stored.get("when")
        self.initial.setdefault("expires_s", 3600)
        if threshold := _threshold_of(when, paths):
            self.initial.update(zip(("argument", "mode", "threshold"), threshold, strict=True))
        else:
            self.initial["mode"] = "never" if not self.stored else "always" if when in ({}, True) else "custom"
        if not (when and isinstance(when, dict)):
            self.initial["when"] = {"not": {}} if when is False else None
        top_level = [path[2:] for path in paths.numbers if path[2:].isidentifier()]
        self.offer("argument", [("", "—"), *path_choices([self.initial.get("argument")], top_level)])

    def clean(self) -> None:
        for name in _NEEDED.get(self.cleaned_data.get("mode", ""), ()):
            if name not in self.errors and self.cleaned_data[name] in (None, ""):
                self.add_error(name, self.fields[name].error_messages["required"])

    def edited(self) -> Json:
        given, mode = self.cleaned_data, self.cleaned_data["mode"]
        if mode == "never":
            return {}
        if not {"mode", *_NEEDED.get(mode, ())} & set(self.changed_data):
            when = self.stored["when"]
        elif mode == "always":
            when = {}
        elif mode == "custom":
            when = given["when"]
        else:
            when = {"required": [given["argument"]], "properties": {given["argument"]: {mode: given["threshold"]}}}
        return {"when": when, "expires_s": given["expires_s"]}


def _threshold_of(when: Any, paths: ArgumentPaths) -> tuple[str, str, float] | None:
    """The argument, keyword and amount of a condition that says no more than "this argument is so large"."""
    if not isinstance(when, dict) or set(when) - {"required", "properties"} or len(when.get("properties", {})) != 1:
        return None
    [(name, limits)] = when["properties"].items()
    # A condition that does not require its argument also holds the calls that leave it out.
    required = when.get("required", [name] if f"$.{name}" in paths.required else [])
    if not name or required != [name] or not isinstance(limits, dict) or len(limits) != 1:
        return None
    [(keyword, amount)] = limits.items()
    return (name, keyword, amount) if keyword in ("minimum", "exclusiveMinimum") else None


class RowForm(PartForm):
    """One item of a list. With nothing stored it is the blank row, which adds an item if it is filled in."""

    remove = forms.BooleanField(label=_("Remove"), required=False)

    def __init__(self, data: Any, prefix: str, stored: Json, paths: ArgumentPaths) -> None:
        super().__init__(data, prefix, stored, paths)
        self.empty_permitted = not stored
        if self.is_bound:
            # What was left alone stands as it is stored, even a text of nothing but spaces.
            for name in (stored.keys() & self.fields.keys()) - set(self.changed_data):
                self.fields[name].required = False

    @property
    def is_kept(self) -> bool:
        return not self["remove"].value() if self.stored else self.has_changed()

    @property
    def name_after(self) -> str:
        """For a row that has a name: the one that it will be saved under."""
        if "name" in self.changed_data:
            return str(self.fields["name"].to_python(self["name"].data))
        return self.stored["name"]

    def is_valid(self) -> bool:
        return not self.is_kept or super().is_valid()


class ResourceRow(RowForm):
    path = forms.ChoiceField(label=_("Argument"), help_text=_("The one that holds the id."))
    type = TextBox(
        label=_("Kind of thing"),
        help_text=_("As it is named under Ownership, such as order. Write actor if it must be the user's own id."),
    )

    def prepare(self, paths: ArgumentPaths) -> None:
        self.offer("path", [("", "—"), *path_choices([self.stored.get("path")], paths.every)])


class CapRow(RowForm):
    max = JsonNumber(label=_("At most"), help_text=_("A call that would pass this is blocked."))
    sum = forms.ChoiceField(label=_("Counting"), required=False, help_text=_("Calls, or the total of an argument."))
    sum_of = TextBox(
        label=_("Or the total of an expression"),
        required=False,
        widget=code_box(2),
        help_text=_("It sees args and facts, as in sum(args.items.map(i, i.price)). Leave Counting at calls."),
    )
    window_s = Seconds(label=_("Within any"), help_text=_("Leave it empty for all time."))
    per = forms.MultipleChoiceField(
        label=_("Separately for each"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=_("With none ticked, everyone shares the one limit."),
    )

    def prepare(self, paths: ArgumentPaths) -> None:
        totals = [
            (path, gettext("the total of %(argument)s") % {"argument": name})
            for path, name in path_choices([self.stored.get("sum")], paths.numbers)
        ]
        self.offer("sum", [("", gettext("calls")), *totals])
        self.offer("per", path_choices(self.stored.get("per", []), ["actor", *paths.every]))


class FactRow(RowForm):
    name = TextBox(label=_("Name"), help_text=_("A rule reads the fact named order as facts.order."))
    tool = TextBox(
        label=_("Read from the tool"),
        widget=forms.TextInput({"list": "reads"}),
        help_text=_("One of this app's tools whose effect is read."),
    )
    arguments = NamedExpressions(
        label=_("With the arguments"),
        required=False,
        widget=code_box(2),
        help_text=_("One on each line, such as order_id: args.order_id"),
    )

    def edited(self) -> Json:
        return {field: value for field, value in super().edited().items() if field != "name"}


class RuleRow(RowForm):
    name = TextBox(label=_("Name"), help_text=_("Reviewers see it beside each call that breaks the rule."))
    otherwise = forms.ChoiceField(
        label=_("If it is broken"),
        initial="block",
        choices=[("block", _("Block the call")), ("review", _("Ask a reviewer")), ("confirm", _("Ask the user"))],
        help_text=_("Asking holds the call until there is an answer."),
    )
    require = TextBox(
        label=_("Must be true"),
        widget=code_box(2),
        help_text=_(
            "A CEL expression, such as args.amount <= 100. "
            "It sees args, facts, actor, roles, context, said, calls and now. "
            "sum(list) is a total, typed(value) is true if the user wrote that value, "
            "and returned_by(value, 'tool') is true if that tool returned it in this conversation."
        ),
    )
    message = TextBox(
        label=_("Message"),
        widget=forms.Textarea({"rows": 2}),
        help_text=_("What the model, reviewer or user is told. Quote a value as {args.amount}."),
    )
    observe = forms.BooleanField(
        label=_("Only observe"), required=False, help_text=_("Records the calls that break it, and stops none.")
    )


_NUMBERS = {"integer", "number"}
_TYPES = [
    ("string", _("Text (string)")),
    ("integer", _("Whole number (integer)")),
    ("number", _("Number (number)")),
    ("boolean", _("Yes or no (boolean)")),
    ("array", _("List (array)")),
    ("object", _("Object (object)")),
    ("", _("Not stated")),
]
_KEYWORDS = ("type", "description", "minimum", "maximum", "enum")


class ArgumentRow(RowForm):
    name = TextBox(label=_("Name"))
    type = forms.ChoiceField(label=_("Type"), required=False, choices=_TYPES)
    description = TextBox(label=_("Description"), required=False, widget=forms.Textarea({"rows": 1}))
    minimum = JsonNumber(label=_("At least"), required=False)
    maximum = JsonNumber(label=_("At most"), required=False)
    enum = Lines(label=_("Allowed values"), required=False, help_text=_("One on each line. Empty allows any text."))
    required = forms.BooleanField(label=_("Required"), required=False)

    def __init__(self, data: Any, prefix: str, paths: ArgumentPaths, parameters: Json, name: str | None) -> None:
        """With no `name`, it is the blank row."""
        self.schema = {} if name is None else parameters["properties"][name]
        self._keywords: Json = self.schema if isinstance(self.schema, dict) else {} if self.schema else {"not": {}}
        kind = self._keywords.get("type", [])
        self._types = [kind] if isinstance(kind, str) else kind
        shown: Json = {}
        if name is not None:
            shown = {keyword: self._keywords[keyword] for keyword in _KEYWORDS if keyword in self._keywords}
            shown |= {"name": name, "type": ", ".join(self._types), "required": name in parameters.get("required", [])}
        super().__init__(data, prefix, shown, paths)

    def prepare(self, paths: ArgumentPaths) -> None:
        if not self.stored:
            self.initial["type"] = "string"
            return
        if self.stored["type"] not in dict(_TYPES):
            self.offer("type", [(self.stored["type"], self.stored["type"]), *_TYPES])
        if not _NUMBERS.intersection(self._types):
            del self.fields["minimum"], self.fields["maximum"]
        if self._types != ["string"] or not Lines.can_hold(self.stored.get("enum")):
            del self.fields["enum"]

    @property
    def bounds(self) -> list[forms.BoundField]:
        return [field for field in self if field.name in ("minimum", "maximum")]

    @property
    def rest(self) -> Json:
        """The argument's schema keywords that have no control in its row."""
        shown = {"type", "description", *(field.name for field in self.bounds)}
        return {keyword: value for keyword, value in self._keywords.items() if keyword not in shown}

    def clean(self) -> None:
        given, changed = self.cleaned_data, set(self.changed_data)
        types = set(given.get("type", "").split(", "))
        if given.get("enum") and types != {"string"} and changed & {"type", "enum"}:
            self.add_error("enum", gettext("These values are text. Remove them, or choose that type."))
        for bound in ("minimum", "maximum"):
            if given.get(bound) is not None and not types & _NUMBERS and changed & {"type", bound}:
                self.add_error(bound, gettext("Only a number has bounds. Remove this, or choose a number's type."))
        least, most = given.get("minimum"), given.get("maximum")
        if least is not None and most is not None and least > most:
            self.add_error("minimum", gettext("The minimum is above the maximum, so no call could pass."))

    def edited_schema(self) -> Any:
        changes = {keyword: self.cleaned_data[keyword] for keyword in _KEYWORDS if keyword in self.changed_data}
        if not self.stored:
            changes = {"type": self.cleaned_data["type"]} | changes
        if not changes:
            return self.schema
        emptied = {keyword for keyword, value in changes.items() if value in (None, "")}
        return {keyword: value for keyword, value in (self._keywords | changes).items() if keyword not in emptied}


def edited_parameters(stored: Json, rows: list[ArgumentRow]) -> Json:
    if not any(row.has_changed() for row in rows):
        return stored
    kept = [row for row in rows if row.is_kept]
    edited = stored | {"properties": {row.name_after: row.edited_schema() for row in kept}}
    wanted = [row.name_after for row in kept if row.cleaned_data["required"]]
    # A required name may be declared elsewhere, such as under `allOf`, and so have no row.
    required = [
        name for name in stored.get("required", []) if name in wanted or name not in stored.get("properties", {})
    ]
    required += [name for name in wanted if name not in required]
    if required:
        return edited | {"required": required}
    return {keyword: value for keyword, value in edited.items() if keyword != "required"}
