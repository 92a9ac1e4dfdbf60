"""The OpenAPI document's shapes. The views build their answers directly, and tests hold the two together."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field

from fcaudit.models import Status
from fcaudit.reasons import FAULTS, REASONS


class ErrorDetail(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: ErrorDetail


class Problem(BaseModel):
    code: str
    path: str
    expected: str
    received: Any


class Fixup(BaseModel):
    code: str
    path: str
    before: Any
    after: Any


class CallSummary(BaseModel):
    id: UUID
    tool: str
    effect: Literal["read", "write"] | None
    status: str = Field(json_schema_extra={"enum": list(Status.values)})
    reason: str | None = Field(description=f"This list may grow: {', '.join(REASONS)}.")
    fault: str | None = Field(description=f"Where to look: {', '.join(FAULTS)}.")
    arguments: dict[str, Any] | None = Field(description="After fixups.")
    result: Any
    message: str | None = Field(description="A refusal's words, or what broke.")
    problems: list[Problem]
    fixups: list[Fixup]
    undeclared: list[str]
    suggestion: str | None
    would_block: str | None
    needs_approval: bool
    duplicate_of: UUID | None


class TurnCall(CallSummary):
    execute: bool = Field(description="Run this call yourself, now. Only one response ever says so.")


class TurnState(BaseModel):
    id: UUID
    next: Literal["continue", "wait", "final", "regenerate", "stop"]
    calls: list[TurnCall]
    append: list[Any] | None = Field(description="To add after the model's message. Null until every call has ended.")


class CallEvent(BaseModel):
    at: datetime
    kind: str
    by: str
    status: str | None
    reason: str | None
    data: Any


class CallRecord(CallSummary):
    turn: UUID
    position: int
    actor: str | None
    conversation: str | None
    run: str | None
    model: str | None
    mode: str
    dialect: str
    roles: list[str] | None
    metadata: dict[str, Any] | None
    provider_call_id: Any
    tool_version: int | None
    raw_name: str | None = Field(description="The name as JSON text, where `tool` had to be escaped or cut.")
    raw_arguments: Any = Field(description="As proposed. An object that JSON cannot carry safely is given as text.")
    told: dict[str, Any] | None = Field(description="What the model read.")
    attempts: int
    decided_by: str | None
    settled_by: str | None
    flagged: bool = Field(description="A result arrived after the call was settled.")
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    duration_ms: float | None
    events: list[CallEvent]


class CallPage(BaseModel):
    results: list[CallRecord]
    next: str | None = Field(description="The address of the next page.")


def route(
    summary: str,
    responses: dict[int, Any],
    request: Any = None,
    parameters: tuple[OpenApiParameter, ...] = (),
    **options: Any,
) -> Callable[[Any], Any]:
    refusals = dict.fromkeys((400, 401, 403, 404, 409, 413, 422, 429, 503), Error)
    bearer: Any = [{"key": []}]
    return extend_schema(
        summary=summary,
        request=request,
        responses=responses | refusals,
        parameters=[*parameters],
        auth=bearer,
        **options,
    )
