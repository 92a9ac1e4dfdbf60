"""The reads that the core can ask the engine for.

An operation yields `[CallById(id)]`, and when it is resumed `snapshot[CallById(id)]` is the answer. The answer's type
is the one in `Need[...]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID

from fcaudit.core.apps import AppSetup
from fcaudit.core.calls import Call, Json, Mode, Status
from fcaudit.core.claims import WriteKey
from fcaudit.core.rule_results import CONVERSATION_QUEUE
from fcaudit.core.turns import Run, Turn
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.rules.history import EarlierCall

Answer = TypeVar("Answer", covariant=True)
Ownership = Literal["owned", "forbidden", "not_found", "resolver_unavailable"]


class Need(Generic[Answer]):
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class CurrentSetup(Need[AppSetup]):
    """The app's tools and limits, read afresh. The cached `snapshot.app` may not show that a tool was disabled."""


@dataclass(frozen=True, slots=True)
class Definition(Need[ToolDefinition]):
    version_id: int


@dataclass(frozen=True, slots=True)
class CallById(Need[Call | None]):
    id: UUID


@dataclass(frozen=True, slots=True)
class StatusesInTurn(Need[dict[int, Status]]):
    """The status of each call of a turn, by its position."""

    turn_id: UUID


@dataclass(frozen=True, slots=True)
class CallIdsInTurn(Need[dict[int, UUID]]):
    """The id of each call of a turn, by its position."""

    turn_id: UUID


@dataclass(frozen=True, slots=True)
class RunSoFar(Need[Run]):
    run_key: str


@dataclass(frozen=True, slots=True)
class TurnById(Need[Turn | None]):
    id: UUID


@dataclass(frozen=True, slots=True)
class TurnWithKey(Need[Turn | None]):
    idempotency_key: str


@dataclass(frozen=True, slots=True)
class OpenTurn(Need[Turn | None]):
    """The turn of an MCP write whose outcome has not yet reached a client."""

    fingerprint: str


class Claim(NamedTuple):
    key: WriteKey
    holder: UUID


@dataclass(frozen=True, slots=True)
class ClaimOn(Need[Claim | None]):
    """Which call holds a write's key. That call is loaded into the snapshot too."""

    digest: str


@dataclass(frozen=True, slots=True)
class WritesInDoubt(Need[Sequence[UUID]]):
    """The same write from any run, if it has no business key and is `unknown` or still has a request open.

    Those calls are loaded into the snapshot too.
    """

    tool: str
    fingerprint: str


@dataclass(frozen=True, slots=True)
class RepeatsOf(Need[Sequence[UUID]]):
    """The calls that were recorded as repeats of this one. They are loaded into the snapshot too."""

    call_id: UUID


SETTLING_EVENTS = ("settled", "settling_upheld", "late_result")


@dataclass(frozen=True, slots=True)
class SettlingHistory(Need[Sequence[tuple[str, Json]]]):
    """The kind and data of each of a call's SETTLING_EVENTS, oldest first."""

    call_id: UUID


@dataclass(frozen=True, slots=True)
class KeyOf(Need[WriteKey | None]):
    call_id: UUID


@dataclass(frozen=True, slots=True)
class CounterValue(Need[int]):
    """A count that starts at 0 and only rises, such as how often a run has had one call blocked."""

    subject: str


class CapUse(NamedTuple):
    spent: Decimal
    # How many times the bucket has been charged.
    charges: int


@dataclass(frozen=True, slots=True)
class UseOfCap(Need[CapUse]):
    bucket: str
    window_s: float | None


@dataclass(frozen=True, slots=True)
class RecordedOwnership(Need[Ownership]):
    actor: str | None
    resource_type: str
    resource_id: str


@dataclass(frozen=True, slots=True)
class EverRecorded(Need[bool]):
    """Whether a resource has ever had an ownership record, even one since revoked or erased."""

    resource_type: str
    resource_id: str


@dataclass(frozen=True, slots=True)
class GrantsOf(Need[dict[tuple[str, str], bool]]):
    """The ownership that only this call granted: for each type and id, whether it is still in force.

    A grant is out of force if the call's result was withdrawn. Ownership that a person has added or revoked is left
    out.
    """

    call_id: UUID
    actor: str


class QueueState(NamedTuple):
    # How many calls have ever joined it.
    length: int
    # The first that has not ended.
    front: UUID | None
    # A write in it may still take effect: it is `unknown`, or was settled while its request is still open.
    has_doubt: bool = False
    # The order in which its last write ended. A read with a lower `start_order` is outdated.
    last_write: int = -1


@dataclass(frozen=True, slots=True)
class QueueFor(Need[QueueState]):
    """The state of one queue of resource_queues.py."""

    resource: str
    # A call's id and revision. It only makes this need distinct, so that the queue is read after that call was.
    # Otherwise a batch could reuse an earlier read of the queue.
    seen_by: tuple[UUID, int] | None = None

    @property
    def is_for_facts(self) -> bool:
        return not self.resource.startswith(CONVERSATION_QUEUE)


@dataclass(frozen=True, slots=True)
class TrueResult(Need[str | None]):
    """A result without its masks, encrypted. One is kept for a fact, and for a late answer that is in dispute."""

    call_id: UUID


class Conversation(NamedTuple):
    """Whose history to read. If the conversation has no name it is the run, and with no run it is the one turn."""

    actor: str | None
    name: str | None
    run_key: str | None
    turn_id: UUID
    mode: Mode
    # An API key that is bound to one actor has a history apart from the app's, even under the same name.
    bound_key: bool = False


class Said(NamedTuple):
    turn_id: UUID
    run: str | None
    messages: Sequence[str]
    actor: str | None = None


@dataclass(frozen=True, slots=True)
class SaidSoFar(Need[Sequence[Said] | None]):
    """The user's messages in a conversation, oldest first. None if there are too many to read."""

    conversation: Conversation


@dataclass(frozen=True, kw_only=True)
class PastCall:
    id: UUID
    tool: str
    arguments: Json | None
    status: Status
    result: Any
    is_write: bool = False
    is_fact: bool = False
    run: str | None = None
    started_at: datetime | None = None
    # Higher for a call that was recorded later, and for one that ended later.
    start_order: int = 0
    end_order: int = 0

    @cached_property
    def for_rules(self) -> EarlierCall:
        return EarlierCall(tool=self.tool, arguments=self.arguments or {}, status=self.status, result=self.result)


@dataclass(frozen=True, slots=True)
class CallsSoFar(Need[Sequence[PastCall] | None]):
    """The actor's ended calls, oldest first. None if there are too many."""

    conversation: Conversation
    # As in `QueueFor`. An earlier read may lack the call that was ahead of this one in its queue.
    seen_by: tuple[UUID, int] | None = None


@dataclass(frozen=True, slots=True)
class EarlierCallIsOpen(Need[bool]):
    """Whether a call that the actor's model proposed before this one, in its conversation, has not ended."""

    conversation: Conversation
    call_id: UUID


@dataclass(frozen=True, slots=True)
class ResolvedOwnership(Need[Ownership]):
    """Ownership according to the app's resolver. The engine asks it outside the batch, holding no connection."""

    actor: str | None
    resource_type: str
    resource_id: str
