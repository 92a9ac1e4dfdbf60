"""Reading a turn's body. A fault here refuses the whole turn; a fault inside one call blocks that call alone."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator
from pydantic_core import PydanticUseDefault

from fcaudit import dialects, shapes
from fcaudit.checks.jsontext import envelope_fault
from fcaudit.errors import RequestError
from fcaudit.shapes import Id, Shape

MOST_CALLS = 128
LONGEST_WAIT_S = 60

Names = Annotated[list[str], Field(max_length=10_000)]


class TurnBody(Shape):
    actor: Id | None = Field(description="The user for whom the model acts; null until they are identified.")
    dialect: str = Field(json_schema_extra={"enum": list(dialects.NAMES)})
    proposal: Any = Field(description="The provider's whole response, or its bare message.")
    conversation: Id | None = None
    run: Id | None = Field(None, description="Shared by the turns that answer one user message.")
    mode: Literal["execute", "check"] = "execute"
    wait_s: float = Field(30, ge=0, le=LONGEST_WAIT_S)
    sequential: bool = False
    allowed_tools: Names | None = None
    roles: Names | None = None
    model: Annotated[str, Field(max_length=255)] | None = None
    metadata: dict[str, Any] | None = None

    @field_validator("mode", "wait_s", "sequential", mode="before")
    @classmethod
    def _null_means_default(cls, value: Any) -> Any:
        if value is None:
            raise PydanticUseDefault
        return value


@dataclass(frozen=True)
class TurnRequest:
    body: TurnBody
    proposal: dialects.Proposal


def read(document: Any) -> TurnRequest:
    if isinstance(document, dict):
        # Outside the proposal, even NUL in a string is refused, since those fields are stored as they are.
        fault = envelope_fault({name: value for name, value in document.items() if name != "proposal"})
        if fault:
            raise RequestError(fault)
    body = shapes.read(TurnBody, document)
    if body.actor == "*":
        raise RequestError("actor: * stands for everyone, so it cannot act. Send null for a user who is not known yet.")
    if body.conversation and not body.run:
        raise RequestError("run: it is required with conversation. Use a new one for each user message.")
    try:
        proposal = dialects.get(body.dialect).read(body.proposal)
    except dialects.DialectError as error:
        raise RequestError(str(error), code="invalid_proposal") from None
    if len(proposal.calls) > MOST_CALLS:
        count = len(proposal.calls)
        raise RequestError(f"A turn may hold {MOST_CALLS} calls, and this has {count}.", code="too_many_calls")
    if fault := envelope_fault(document, [call.arguments for call in proposal.calls], text=False):
        raise RequestError(fault)
    return TurnRequest(body, proposal)
