"""A validated definition and its parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar

from fcaudit.policy.definition.fields import Effect
from fcaudit.policy.definition.handlers import Handler
from fcaudit.policy.jsontext import find_unsafe_values, plain
from fcaudit.policy.paths import Path
from fcaudit.policy.redaction import Redaction
from fcaudit.policy.rules import Rulebook
from fcaudit.policy.schema.compiled import Schema
from fcaudit.policy.schema.node import exact

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class ResourceRule:
    path: Path
    type: str


@dataclass(frozen=True, slots=True)
class NormalizeRule:
    path: Path
    apply: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Cap:
    sum: Path | None
    per: tuple[Path | Literal["actor"], ...]
    max: Decimal
    window_s: float | None
    # The text of an expression, in place of `sum`. The tool's rulebook has it compiled.
    sum_of: str | None = None

    @property
    def counts(self) -> Any:
        """What it adds up, however that is spelt or wrapped. None if it counts calls."""
        return " ".join(self.sum_of.split()) if self.sum_of else self.sum and self.sum.steps


@dataclass(frozen=True, slots=True)
class Approval:
    when: Schema
    expires_s: float

    def applies(self, arguments: Any) -> bool:
        """True also when it cannot be decided."""
        return any(find_unsafe_values(arguments)) or self.when.matches(exact(arguments)) is not False


@dataclass(frozen=True)
class Setting(Generic[Value]):
    """A field that a check adds to every tool's definition. Stored tools that lack it get the default."""

    name: str
    # Any type that pydantic can validate, with its bounds, such as `Annotated[int, Field(ge=1)] | None`.
    type: Any
    default: Any
    # Turns the validated value into what the check uses, once for each version of a tool, or raises DefinitionError.
    # It is given the schema of the arguments, or None if a path cannot be checked against that.
    compile: Callable[[Any, Schema | None], Value] = lambda value, schema: value

    def of(self, tool: "ToolDefinition") -> Value:
        return tool.settings[self.name]


class _FromSettings(Generic[Value]):
    """A typed attribute that reads the setting of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tool: "ToolDefinition", owner: type) -> Value:
        return tool.settings[self._name]


@dataclass(frozen=True, kw_only=True, eq=False)
class ToolDefinition:
    name: str
    document: dict[str, Any] = field(repr=False)
    description: str
    # The schema itself, also where the document says "adopt".
    parameters: dict[str, Any]
    schema: Schema
    adopts: bool
    # Why the policy cannot be applied to what the app has declared. While there is a cause, calls are blocked.
    mismatch: str | None = None
    effect: Effect
    repeatable: bool
    handler: Handler
    timeout_s: float
    retries: int
    idempotent: bool
    succeeded_when: Schema | None
    refused_when: Schema | None
    observe: bool
    grants: tuple[ResourceRule, ...]
    redact: Redaction
    rulebook: Rulebook
    internal: bool
    # The compiled value of each check's setting, by name. A check reads its own with `Setting.of`.
    settings: Mapping[str, Any] = field(repr=False)

    # The settings that are also read outside their check, as `caps` is when a call ends.
    enabled = _FromSettings[bool]()
    fallback = _FromSettings[bool]()
    roles = _FromSettings[tuple[str, ...]]()
    resources = _FromSettings[tuple[ResourceRule, ...]]()
    key = _FromSettings[tuple[Path, ...]]()
    key_ttl_s = _FromSettings[float | None]()
    key_scope = _FromSettings[str]()
    extra_fields = _FromSettings[str]()
    coerce = _FromSettings[bool]()
    normalize = _FromSettings[tuple[NormalizeRule, ...]]()
    caps = _FromSettings[tuple[Cap, ...]]()
    approval = _FromSettings[Approval | None]()

    @property
    def is_write(self) -> bool:
        """Whether it may change something. A tool whose effect is undeclared may."""
        return self.effect != "read"

    def succeeds(self, result: Any) -> bool:
        """Whether the result shows that the tool did its job. Without `succeeded_when`, none does."""
        return self.succeeded_when is not None and self.succeeded_when.describes(plain(result))

    def can_rely_on(self, status: str) -> bool:
        """Whether a result with this status may be a fact, or grant ownership.

        `returned` may be an error's text. It counts only if the tool has no `succeeded_when` to tell the two apart.
        """
        return status == "succeeded" or (status == "returned" and self.succeeded_when is None)

    def refuses(self, result: Any) -> bool:
        """False when it cannot be decided: a refusal frees the call's key, so it must be certain."""
        return self.refused_when is not None and self.refused_when.describes(plain(result))
