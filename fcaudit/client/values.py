"""The types that an app gives to the client, and gets from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypedDict
from uuid import uuid4

Json = dict[str, Any]


class GateError(Exception):
    """A request was refused, or fcaudit could not be reached. A blocked call is a result, not one of these."""

    def __init__(self, message: str, code: str, status: int | None = None) -> None:
        super().__init__(message, code, status)
        self.message, self.code, self.status = message, code, status

    def __str__(self) -> str:
        return self.message


def new_id() -> str:
    """A name for a new run or conversation."""
    return str(uuid4())


class Policy(TypedDict, total=False):
    """The fields of a tool's definition that code may set. None means the default."""

    effect: Literal["read", "write", "undeclared"]
    repeatable: bool
    succeeded_when: Json | None
    timeout_s: float | None
    refused_when: Json | None
    observe: bool
    fallback: bool
    roles: Sequence[str] | None
    resources: Sequence[Mapping[str, str]] | None
    grants: Sequence[Mapping[str, str]] | None
    reveal_forbidden: bool
    key: Sequence[str] | None
    key_ttl_s: float | None
    key_scope: str | None
    extra_fields: Literal["reject", "drop", "allow"]
    coerce: bool
    normalize: Sequence[Json] | None
    caps: Sequence[Json] | None
    approval: Json | None
    redact: Sequence[str] | None
    rules: Sequence[Json] | None
    facts: Mapping[str, Json] | None
    confirm: str | None
    internal: bool


class TurnOptions(TypedDict, total=False):
    conversation: str | None
    run: str | None
    sequential: bool
    allowed_tools: Sequence[str] | None
    roles: Sequence[str] | None
    model: str | None
    metadata: Json | None
    context: Json | None
    said: str | Sequence[str] | None


@dataclass(frozen=True)
class Question:
    """What the gate asks `actor` before a call may run. Show `text` as it is, and never let the model answer."""

    call_id: str
    tool: str
    text: str
    actor: str | None


@dataclass(frozen=True)
class HeldCall:
    """A call that waits for a person. It has a `question`, ready for `confirm`, while that person is the user."""

    id: str
    tool: str
    awaits: Literal["user", "reviewer"]
    question: Question | None

    @classmethod
    def read(cls, listed: Json, actor: str) -> Self:
        asks = listed["awaits"] == "user"
        question = Question(listed["id"], listed["tool"], listed["question"], actor) if asks else None
        return cls(listed["id"], listed["tool"], listed["awaits"], question)


# Sync or async. Only True is a yes. Text is a no, which the model reads.
OnQuestion = Callable[[Question], Any]


@dataclass(frozen=True)
class Call:
    id: str
    tool: str
    status: str
    reason: str | None
    fault: str | None
    arguments: Json | None
    result: Any
    message: str | None
    problems: list[Json]
    fixups: list[Json]
    suggestion: str | None
    would_block: str | None
    duplicate_of: str | None
    awaits: Literal["user", "reviewer"] | None = None
    question: str | None = None
    trace_id: str | None = None


@dataclass(frozen=True)
class Turn:
    id: str
    actor: str | None
    next: Literal["continue", "wait", "final", "regenerate", "stop"]
    calls: list[Call]
    _append: list[Any] | None = field(repr=False)
    # The gate was unreachable, so the client answered the turn itself, under `fail_open`.
    unchecked: bool = False

    @classmethod
    def read(cls, state: Json, actor: str | None) -> Self:
        calls = [Call(*(call[one.name] for one in fields(Call))) for call in state["calls"]]
        return cls(state["id"], actor, state["next"], calls, state["append"])

    @property
    def questions(self) -> list[Question]:
        """Those that the user has yet to answer."""
        asking = [call for call in self.calls if call.awaits == "user"]
        return [Question(call.id, call.tool, call.question or "", self.actor) for call in asking]

    @property
    def append(self) -> list[Any]:
        """The messages to add after the model's own."""
        if self.questions:
            raise GateError("The user must answer `turn.questions` first. Confirm each, then resume.", "waiting")
        if self._append is None:
            raise GateError("Some calls have not ended, so there is nothing to append yet. Resume the turn.", "waiting")
        return self._append


@dataclass(frozen=True)
class Synced:
    created: list[str]
    updated: list[str]
    defaulted_to_write: list[str]
    warnings: list[str]
    # New tools whose code states no effect and no policy. One with a name like `refund` is taken for a write.
    assumed_writes: list[str] = field(default_factory=list)
    undeclared: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Answer:
    """How a loop ended. `text` is the model's, or if `stopped`, the fallback's or that of the `questions`."""

    text: str
    stopped: bool
    response: Any
    turns: list[Turn]
    conversation: str
    run: str

    @property
    def questions(self) -> list[Question]:
        """What the loop stopped to ask, if it had no `on_question`."""
        return self.turns[-1].questions if self.turns else []
