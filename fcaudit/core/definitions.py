"""Reads a tool's definition: the fields that every tool has, and the settings that the checks declare.

`parse_definition` compiles a stored version as it stands. `parse_submission` is for a new one: it also converts
non-standard schemas, warns of likely mistakes, and refuses rules that can never work.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, create_model, model_validator

from fcaudit.core.checks import SETTINGS
from fcaudit.policy.definition.effects import NEED_AN_EFFECT
from fcaudit.policy.definition.fields import (
    ADOPT,
    DAY,
    LONGEST_DESCRIPTION,
    MOST_ITEMS,
    NAME,
    DefinitionError,
    Effect,
    Fields,
    Number,
    PathText,
    ResourceFields,
    SchemaDocument,
    check_declared,
    compiled_schema,
    parsed_path,
    read_fields,
    schema_of,
)
from fcaudit.policy.definition.handlers import Handler, check_arguments, parse_handler
from fcaudit.policy.definition.loads import READ_ONLY
from fcaudit.policy.definition.rulebooks import parse_rulebook, refuse_what_cannot_work
from fcaudit.policy.definition.served import check_served
from fcaudit.policy.definition.values import ResourceRule, ToolDefinition
from fcaudit.policy.paths import Path
from fcaudit.policy.redaction import MASK, Redaction
from fcaudit.policy.rules import Expression
from fcaudit.policy.schema.compiled import Schema
from fcaudit.policy.schema.conversion import convert
from fcaudit.policy.schema.lint import empty_ranges, misspellings

_MOST_OF_A_KIND = 20
# The app's framework would take "5" for 5, and its schema says for itself whether it takes other fields.
_ADOPTED_DEFAULTS = {"coerce": True, "extra_fields": "allow"}


_CheckFields: Any = create_model(
    "CheckFields",
    __base__=Fields,
    **dict[str, Any]({name: (setting.type, setting.default) for name, setting in SETTINGS.items()}),
)


class ToolFields(_CheckFields):
    # These describe the tool and how it runs. The checks' settings are inherited.
    description: str = Field("", max_length=LONGEST_DESCRIPTION)
    parameters: SchemaDocument = {"type": "object", "properties": {}}
    # Only with `"parameters": "adopt"`. None until the app has declared the tool.
    declared_parameters: SchemaDocument = None
    # What the tool's MCP server says of it besides, such as its `title` and `outputSchema`.
    mcp: dict[str, Any] | None = None
    effect: Effect = "write"
    # It is a write only because its name sounds like one.
    effect_assumed: bool = False
    repeatable: bool = False
    handler: Any = {"type": "app"}
    timeout_s: Annotated[Number, Field(gt=0, le=DAY)] = 30
    retries: int = Field(0, ge=0, le=10)
    idempotent: bool = False
    succeeded_when: SchemaDocument = None
    refused_when: SchemaDocument = None
    observe: bool = False
    grants: list[ResourceFields] = Field([], max_length=MOST_ITEMS)
    redact: list[PathText] = Field([], max_length=MOST_ITEMS)
    internal: bool = False

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_an_adopted_tool(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("parameters") != ADOPT:
            return given
        return given | {name: value for name, value in _ADOPTED_DEFAULTS.items() if given.get(name) is None}


if _clashes := SETTINGS.keys() & ToolFields.__annotations__.keys():
    raise TypeError(f"A check declares a setting that every tool has already: {', '.join(_clashes)}.")

# People keep the files of `dumptools` in version control, so the order is fixed. A field that is not here comes last.
_ORDER = (
    *("description", "parameters", "declared_parameters", "effect", "effect_assumed", "repeatable", "handler"),
    *("timeout_s", "retries", "idempotent", "succeeded_when", "refused_when", "enabled", "observe", "fallback"),
    *("roles", "resources", "grants", "reveal_forbidden", "key", "key_ttl_s", "key_scope", "extra_fields", "coerce"),
    *("normalize", "caps", "approval", "redact", "facts", "rules", "confirm", "internal"),
)
FIELD_NAMES = tuple(dict.fromkeys([*_ORDER, *ToolFields.model_fields]))
_FROM_A_DECLARATION = ("description", "parameters", "declared_parameters", "effect_assumed", "mcp")
# All that a provider's declaration does not carry.
POLICY_FIELDS = tuple(name for name in FIELD_NAMES if name not in _FROM_A_DECLARATION)


def defaults_for(document: Mapping[str, Any], names: Iterable[str] = FIELD_NAMES) -> dict[str, Any]:
    """The value that each of these fields has if this definition leaves it out."""
    adopted = _ADOPTED_DEFAULTS if document.get("parameters") == ADOPT else {}
    return {name: adopted[name] if name in adopted else ToolFields.model_fields[name].get_default() for name in names}


def with_defaults(stored: dict[str, Any]) -> dict[str, Any]:
    # Most stored definitions lack nothing, and making every default would be most of the work of listing tools.
    missing = [name for name in FIELD_NAMES if name not in stored]
    return dict.fromkeys(FIELD_NAMES) | defaults_for(stored, missing) | stored


def parse_definition(name: str, document: Any) -> ToolDefinition:
    """Raises `DefinitionError`. The document may repeat the tool's `name`, as the entries of a file do."""
    return definition_from(name, fields_of(name, document))


def fields_of(name: str, document: Any) -> ToolFields:
    return read_fields(ToolFields, _without_name(name, document))


def definition_from(name: str, given: ToolFields) -> ToolDefinition:
    if given.parameters is True:
        given.parameters = {"type": "object"}
    if isinstance(given.parameters, str) and given.parameters != ADOPT:
        raise DefinitionError(f'parameters: it should be a JSON Schema, or "{ADOPT}".')
    if given.parameters != ADOPT:
        given.declared_parameters = None
    elif not isinstance(given.declared_parameters, dict | None):
        raise DefinitionError("declared_parameters: it should be an object.")
    if given.effect != "write" or given.repeatable or any(getattr(given, field) for field in NEED_AN_EFFECT):
        given.effect_assumed = False
    schema = compiled_schema("parameters", schema_of(vars(given)))
    if "object" not in schema.types:
        raise DefinitionError("parameters: it must describe an object, since arguments are named.")
    if given.parameters != ADOPT:
        return _compiled(name, given, schema, schema)
    if given.declared_parameters is None:
        return _mismatched(name, given, schema, "The app has not declared this tool yet, so it has no schema.")
    try:
        return _compiled(name, given, schema, schema)
    except DefinitionError as error:
        return _mismatched(name, given, schema, str(error))


def _mismatched(name: str, given: ToolFields, schema: Schema, cause: str) -> ToolDefinition:
    """A tool whose calls are blocked, because its policy does not fit the schema that the app has declared.

    The app may change its schema at any time, so that is no reason to refuse the definition. Any other fault raises.
    """
    tool = _compiled(name, given, schema, None)
    if tool.redact.argument_rules:
        # If `card` has been renamed, the blocked call's record must not show it under its new name.
        everything = Redaction.of([Path("$.arguments", ())], (), schema)
        tool = replace(tool, redact=Redaction.union([tool.redact, everything]))
    return replace(tool, mismatch=cause)


def _compiled(name: str, given: ToolFields, schema: Schema, declaring: Schema | None) -> ToolDefinition:
    """Each argument that the policy names must be in `declaring`, unless that is None."""
    handler = parse_handler(given.handler)
    if given.mcp is not None:
        check_served(given.mcp)
    _check_combinations(given, handler)
    if declaring:
        check_arguments(handler, declaring)
    settings = {field: setting.compile(getattr(given, field), declaring) for field, setting in SETTINGS.items()}
    settings["key_scope"] = settings["key_scope"] or name
    document = given.model_dump(warnings=False) | {"handler": handler.as_json()}
    succeeded_when, refused_when = given.succeeded_when, given.refused_when
    return ToolDefinition(
        name=name,
        document={field: document[field] for field in FIELD_NAMES},
        description=given.description,
        parameters=schema_of(vars(given)),
        schema=schema,
        adopts=given.parameters == ADOPT,
        effect=given.effect,
        repeatable=given.repeatable,
        handler=handler,
        timeout_s=given.timeout_s,
        retries=given.retries,
        idempotent=given.idempotent,
        observe=given.observe,
        internal=given.internal,
        succeeded_when=None if succeeded_when is None else compiled_schema("succeeded_when", succeeded_when),
        refused_when=None if refused_when is None else compiled_schema("refused_when", refused_when),
        grants=tuple(
            ResourceRule(parsed_path(f"grants[{index}].path", rule.path), rule.type)
            for index, rule in enumerate(given.grants)
        ),
        redact=_redaction(given.redact, schema, declaring),
        rulebook=parse_rulebook(given.rules, given.facts, given.confirm, settings["caps"], declaring),
        settings=settings,
    )


def _without_name(name: str, document: Any) -> Any:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise DefinitionError("name: it should be 1 to 128 letters, digits or the characters _ . : -")
    if type(document) is not dict or "name" not in document:
        return document
    if document["name"] != name:
        raise DefinitionError(f"name: it differs from the tool's name, {name}.")
    return {field: value for field, value in document.items() if field != "name"}


def _check_combinations(given: ToolFields, handler: Handler) -> None:
    if given.repeatable and given.effect != "write":
        raise DefinitionError("repeatable: it is only for a write. The repeats of any other tool run anyway.")
    if given.repeatable and given.key:
        raise DefinitionError("repeatable: a write with a key runs once for that key, so it cannot be repeatable.")
    for field in NEED_AN_EFFECT:
        if getattr(given, field) and given.effect == "undeclared":
            raise DefinitionError(f"{field}: the tool's effect cannot be undeclared. Set effect to write.")
    if given.retries and handler.type == "app":
        raise DefinitionError("retries: fcaudit cannot retry a tool that the app runs.")
    if given.retries and given.effect != "read" and not given.idempotent:
        raise DefinitionError("retries: a write can be retried only with idempotent: true.")
    if given.grants and given.effect == "read":
        raise DefinitionError("grants: only a write can grant ownership.")
    if given.internal and given.effect != "read":
        raise DefinitionError("internal: only a read can be internal.")
    if any(rule.type == "actor" for rule in given.grants):
        raise DefinitionError("grants: the type actor cannot be granted.")


def _redaction(texts: list[str], schema: Schema, declaring: Schema | None) -> Redaction:
    paths: dict[str | None, list[Path]] = {"arguments": [], "result": []}
    for index, text in enumerate(texts):
        steps = parsed_path(f"redact[{index}]", text).steps
        if not steps or steps[0] not in paths:
            raise DefinitionError(f"redact[{index}]: the path must start with $.arguments or $.result.")
        paths[steps[0]].append(Path(text, steps[1:]))
        if declaring and steps[0] == "arguments":
            check_declared(f"redact[{index}]", paths["arguments"][-1], declaring)
    return Redaction.of(paths["arguments"], paths["result"], schema)


@dataclass(frozen=True)
class ParsedDefinition:
    definition: ToolDefinition
    # Each starts with the tool's name.
    warnings: list[str]


def parse_submission(name: str, document: Any, *, policy_is_stored: bool = False) -> ParsedDefinition:
    """Raises `DefinitionError`. A fault in a stored policy does not stop an app from declaring a new schema."""
    if isinstance(document, dict) and any(field in document for field in READ_ONLY):
        document = {field: value for field, value in document.items() if field not in READ_ONLY}
    given = fields_of(name, document)
    warnings: list[str] = []

    def standard(field: str, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        converted = convert(schema)
        remarks = [
            *_first(misspellings(converted.subschemas), "more keywords seem misspelt"),
            *_first(empty_ranges(converted.subschemas), "more ranges are empty"),
            *_first([f"converted: {note}." for note in converted.notes], "more forms were converted"),
        ]
        warnings.extend(f"{name}: {field}: {remark}" for remark in remarks)
        return converted.schema

    if given.parameters == []:
        given.parameters = {"type": "object", "properties": {}}
        warnings.append(f"{name}: parameters: converted: `[]` became an object with no arguments.")
    given.parameters = standard("parameters", given.parameters)
    given.declared_parameters = standard("parameters", given.declared_parameters)
    given.succeeded_when = standard("succeeded_when", given.succeeded_when)
    given.refused_when = standard("refused_when", given.refused_when)
    if given.approval:
        given.approval.when = standard("approval.when", given.approval.when)
    definition = definition_from(name, given)
    if not policy_is_stored:
        refuse_what_cannot_work(definition.rulebook)
        _refuse_masked_question(definition)
    if definition.mismatch and given.declared_parameters is not None:
        warnings.append(
            f"{name}: its calls are blocked until the app's declaration fits its policy. {definition.mismatch}"
        )
    return ParsedDefinition(definition, warnings)


def _refuse_masked_question(tool: ToolDefinition) -> None:
    """Nobody can tell what "Pay [redacted]?" is about. A fact's masks are known only when the call is judged."""
    paths = [Path.parse(text).steps for text in tool.document["redact"]]
    redacted = [("args", *steps[1:]) for steps in paths if steps[0] == "arguments"]

    def is_mask(value: Expression) -> bool:
        return any(_is_within(read.steps, path) for read in value.reads.all for path in redacted)

    book = tool.rulebook
    always = list(book.confirm.expressions.values()) if book.confirm else []
    questions = {"confirm": always}
    for index, rule in enumerate(book.rules):
        if rule.otherwise == "confirm":
            questions[f"rules[{index}].message"] = [*rule.message.expressions.values(), *always]
    for field, values in questions.items():
        if values and all(map(is_mask, values)):
            raise DefinitionError(
                f"{field}: every value in this question is redacted, so the user would see only {MASK}. "
                "Show a value that is not redacted."
            )


def _is_within(steps: Sequence[str | None], path: Sequence[str | None]) -> bool:
    return len(steps) >= len(path) and all(step in (None, mine) for mine, step in zip(steps, path, strict=False))


def _first(remarks: list[str], more: str) -> list[str]:
    left_out = len(remarks) - _MOST_OF_A_KIND
    return [*remarks[:_MOST_OF_A_KIND], f"{left_out:,} {more}."] if left_out > 0 else remarks
