"""What an app has set up, as the checks see it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from fcaudit.core.app_values import SigningSecret
from fcaudit.policy.definition import Handler, ToolDefinition
from fcaudit.policy.redaction import Redaction

# The fields of a definition that hold expressions.
_SOURCES = ("rules", "facts", "confirm")


@dataclass(eq=False)
class RegisteredTool:
    """One version of a tool. It is compiled when a call first needs it, as most tools of a large catalog sit idle."""

    name: str
    version_id: int
    document: dict[str, Any] = field(repr=False)
    _compiled: ToolDefinition | None = None

    @property
    def definition(self) -> ToolDefinition:
        if self._compiled is None:
            # Imported here, because the parser is built from the checks, and they import this module.
            from fcaudit.core.definitions import parse_definition

            self._compiled = parse_definition(self.name, self.document)
        return self._compiled

    @property
    def enabled(self) -> bool:
        return self.document["enabled"]

    @property
    def internal(self) -> bool:
        """For facts alone: no model is offered it, or may call it."""
        return self.document["internal"]

    @property
    def run_by_app(self) -> bool:
        return self.document["handler"]["type"] == "app"

    def is_offered(self, roles: Collection[str], allowed_tools: Collection[str] | None) -> bool:
        has_role = not self.document["roles"] or any(role in roles for role in self.document["roles"])
        return has_role and (allowed_tools is None or self.name in allowed_tools)

    def is_permitted(self, roles: Collection[str], allowed_tools: Collection[str] | None) -> bool:
        return self.enabled and not self.internal and self.is_offered(roles, allowed_tools)


class Resolver(NamedTuple):
    handler: Handler
    timeout_s: float


@dataclass(eq=False)
class Catalog:
    """An app's tools and resolvers."""

    tools: Mapping[str, RegisteredTool]
    retired: Collection[RegisteredTool] = ()
    # By resource type.
    resolvers: Mapping[str, Resolver] = field(default_factory=dict)
    _any_redaction: Redaction | None = None

    def __post_init__(self) -> None:
        documents = [tool.document for tool in (*self.tools.values(), *self.retired)]
        self.has_rules = any(document.get("rules") for document in documents)
        sources = (repr(document.get(field)) for document in documents for field in _SOURCES)
        self.may_read_calls = any("calls" in source or "returned_by" in source for source in sources)
        # As in `ToolDefinition.can_rely_on`, `returned` is all that a tool with no `succeeded_when` can show.
        self.trust_returned = {name for name, tool in self.tools.items() if tool.document.get("succeeded_when") is None}
        # Only these types need resource queues: those that a fact reads, and those that a write with facts names.
        with_facts = [document for document in documents if document.get("facts")]
        read = {fact["tool"] for document in with_facts for fact in document["facts"].values()}
        reads = [self.tools[name].document for name in read if name in self.tools]
        writes = [document for document in with_facts if document["effect"] != "read"]
        self.types_with_facts = {one["type"] for document in (*reads, *writes) for one in document["resources"]}

    def permitted(self, roles: Collection[str], allowed_tools: Collection[str] | None) -> list[str]:
        return [tool.name for tool in self.tools.values() if tool.is_permitted(roles, allowed_tools)]

    @property
    def any_redaction(self) -> Redaction:
        """All tools' redactions in one. A call to the unknown `pay_crd` may hold the card meant for `pay_card`."""
        if self._any_redaction is None:
            redacting = [tool for tool in (*self.tools.values(), *self.retired) if tool.document["redact"]]
            self._any_redaction = Redaction.union(tool.definition.redact for tool in redacting)
        return self._any_redaction


class Digest(Protocol):
    def __call__(self, *parts: Any) -> str:
        """A keyed hash, so that values can be compared without being stored."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AppSetup:
    id: int
    name: str
    catalog: Catalog
    max_rounds: int
    max_repairs: int
    # How long a call that could start may stay unstarted.
    start_within_s: float
    signing_secrets: tuple[SigningSecret, ...]
    # Whether it stores what the user and the agent write.
    keep_words: bool = False
    digest: Digest
    # Both take the value, a purpose such as "call arguments", and the id of the row. A ciphertext that was copied to
    # another row or purpose does not decrypt, and raises Damaged.
    encrypt: Callable[[Any, str, UUID | int], str]
    decrypt: Callable[[str, str, UUID | int], Any]
