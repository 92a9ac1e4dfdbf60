"""A call, and the five states that it passes through: Waiting, Held, Ready, Running and Ended.

A write that may or may not have happened, as after a timeout, ends with the status `unknown`. To *settle* it is to
record afterwards what really happened.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal
from uuid import UUID

from fcaudit.core.claims import WriteKey
from fcaudit.core.rule_results import NO_RULE_RESULTS, RuleResults
from fcaudit.core.traces import TraceContext
from fcaudit.policy.definition.fields import Effect

Json = dict[str, Any]
Mode = Literal["execute", "check"]
EndStatus = Literal[
    "blocked", "duplicate", "allowed", "succeeded", "returned", "refused", "failed", "unknown", "skipped"
]
Status = Literal["held", "queued", "running"] | EndStatus

# A model's calls have the positions 0 to 127 in their turn. The reads that fetch facts for rules come after those.
FIRST_FACT_POSITION = 128

UNENDED: tuple[Status, ...] = ("held", "queued", "running")
SUCCESSES: tuple[Status, ...] = ("succeeded", "duplicate", "allowed")
# The tool ran and gave a result. A write with one of these statuses keeps its business key, and counts against its
# caps.
WITH_RESULT: tuple[Status, ...] = ("succeeded", "returned")


@dataclass(frozen=True, slots=True)
class Waiting:
    """It waits for other calls to end. Then it starts or, if it is a repeat, takes the outcome of the call it repeats.

    `claim` was stored only by releases up to 0.2, for a call that had yet to claim its business key. Such a call is
    never run.
    """

    status: ClassVar[Status] = "queued"
    then: Literal["start", "repeat", "claim"] = "start"


@dataclass(frozen=True, slots=True)
class Held:
    """It waits for the user's answer, or a reviewer's decision."""

    status: ClassVar[Status] = "held"
    until: datetime


@dataclass(frozen=True, slots=True)
class Ready:
    """A worker or the app may start it from `since` on. For a retry, that is the end of the backoff."""

    status: ClassVar[Status] = "queued"
    since: datetime
    # Set while a call that a person agreed to waits for the app to collect it. It is in no queue meanwhile.
    kept_until: datetime | None = None


@dataclass(frozen=True, slots=True)
class Running:
    """An attempt is under way. With no outcome by `until`, it is given up."""

    status: ClassVar[Status] = "running"
    until: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Ended:
    status: EndStatus
    at: datetime
    reason: str | None = None
    result: Any = None
    # The tool's reason for refusing, or its error. The model is shown a refusal, but an error only from an MCP server.
    message: str = ""
    # For a block: what was wrong.
    problems: tuple[Json, ...] = ()
    # What the model is told: `{"output": …}` or `{"error": …}`. It stays the same if the call is settled later, because
    # the model has already read it. For an MCP client, `mcp` beside those has an MCP server's own reply.
    model_reply: Json | None = None


CallState = Waiting | Held | Ready | Running | Ended


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """Where a turn and its calls came from."""

    app_id: int
    created_at: datetime
    actor: str | None
    conversation: str | None = None
    run: str | None = None
    model: str | None = None
    mode: Mode = "execute"


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposed:
    """What the model asked for, with redacted values masked. It never changes."""

    tool: str
    # JSON text of the name, kept only where `tool` had to be escaped or cut.
    raw_name: str | None = None
    # JSON text of the arguments as they came.
    raw_arguments: str
    # What the dialect needs in order to answer, such as the provider's call id.
    reply_address: Json
    tool_version_id: int | None = None
    effect: Effect = "read"
    handler_type: str = ""
    arguments: Json | None = None
    fixups: tuple[Json, ...] = ()
    undeclared: tuple[str, ...] = ()
    suggestion: str | None = None

    @property
    def is_write(self) -> bool:
        """Whether it may change something. A tool whose effect is undeclared may."""
        return self.effect != "read"


@dataclass(frozen=True, slots=True)
class Observed:
    """What would have stopped a call that was let through because of `observe`, or because its effect is undeclared."""

    reason: str
    problems: tuple[Json, ...] = ()


@dataclass(frozen=True, slots=True)
class Doubt:
    """The first attempt at a write that may have had an effect, such as one that timed out, and its reason."""

    attempt: int
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempts:
    count: int = 0
    first_at: datetime | None = None
    doubt: Doubt | None = None
    # The last attempt's error, while the call waits for a retry.
    last_error: str = ""
    # After a timeout the worker keeps the request open, in case the tool still answers. This is when it will give up.
    listening_until: datetime | None = None

    def has_open_request(self, now: datetime) -> bool:
        return self.listening_until is not None and self.listening_until > now


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """Who approved or settled a call, and whether the tool later contradicted them."""

    needs_approval: bool = False
    decided_by: str | None = None
    settled_by: str | None = None
    # A result arrived after the call had been settled.
    flagged: bool = False
    # Set while that result contradicts the settling and nobody has looked at it: a person said that the refund did not
    # happen, and then the bank answered that it did.
    disputed_at: datetime | None = None
    # The key that was freed when the call was settled as not done. If the tool then reports a success, the call takes
    # it back.
    freed_key: WriteKey | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    id: UUID
    turn_id: UUID
    position: int
    origin: Origin
    proposed: Proposed
    state: CallState
    # For optimistic concurrency: of two processes that change the call from the same revision, only one can commit.
    revision: int = 0
    # The unredacted arguments, if `proposed` has masks. They are erased when the call ends.
    encrypted_arguments: str | None = None
    observed: Observed | None = None
    duplicate_of: UUID | None = None
    # Positions of the earlier calls of its turn that must end first.
    waits_for: tuple[int, ...] = ()
    # It is skipped unless all the calls in `waits_for` succeed.
    sequential: bool = False
    # A later call of the turn, or a repeat, waits for this one.
    awaited: bool = False
    # It was held or had to wait, so resolvers are asked again before it starts.
    has_waited: bool = False
    # For a write without a business key: a digest of the run and actor within which it is unique.
    claim_run: str | None = None
    # Releases up to 0.2 stored this. Nothing reads it, but the row's digest covers it, so it is saved as it was read.
    stored_footprint: Json | None = None
    attempts: Attempts = Attempts()
    review: Review = Review()
    rulings: RuleResults = NO_RULE_RESULTS
    # The call whose rules asked for this one. The model did not propose it.
    fact_for: UUID | None = None
    # It has a place in the queues of resource_queues.py. Stored names call such a queue a line.
    in_line: bool = False
    # Its turn has a `context` to pass to the handler. Without one, the turn need not be read at the start.
    has_context: bool = False
    # Its turn's place in a trace.
    trace: TraceContext | None = None

    @property
    def status(self) -> Status:
        return self.state.status

    @property
    def ended(self) -> bool:
        return isinstance(self.state, Ended)

    @property
    def reason(self) -> str | None:
        return self.state.reason if isinstance(self.state, Ended) else None

    @property
    def result(self) -> Any:
        return self.state.result if isinstance(self.state, Ended) else None

    @property
    def problems(self) -> tuple[Json, ...]:
        """What blocked it, or would have."""
        if isinstance(self.state, Ended) and self.state.status == "blocked":
            return self.state.problems
        return self.observed.problems if self.observed else ()

    @property
    def awaits(self) -> Literal["user", "reviewer"] | None:
        if not isinstance(self.state, Held):
            return None
        return "user" if self.rulings.question is not None and not self.rulings.confirmation else "reviewer"

    @property
    def is_open(self) -> bool:
        """Its outcome is not known yet: it has not ended, or it ended as `unknown`."""
        return not self.ended or self.status == "unknown"

    @property
    def had_no_effect(self) -> bool:
        """It ended without a result of its own, or a person settled it as not done."""
        return not self.is_open and self.status not in WITH_RESULT

    @property
    def is_erased(self) -> bool:
        return self.proposed.reply_address == {"erased": True}

    @property
    def run_by_app(self) -> bool:
        return self.proposed.handler_type == "app"
