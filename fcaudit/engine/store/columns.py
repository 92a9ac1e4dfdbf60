"""The core's calls and turns, to and from the columns in which they are stored."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from functools import cache
from typing import Any
from uuid import UUID

from django.db.models import Model

from fcaudit.core.calls import (
    Attempts,
    Call,
    CallState,
    Doubt,
    Ended,
    Held,
    Observed,
    Origin,
    Proposed,
    Ready,
    Review,
    Running,
    Waiting,
)
from fcaudit.core.checks import REASONS
from fcaudit.core.claims import WriteKey
from fcaudit.core.rule_results import NO_RULE_RESULTS, Confirmation, RuleResult, RuleResults
from fcaudit.core.traces import TraceContext
from fcaudit.core.turns import IdempotencyKey, Repeated, Run, Turn
from fcaudit.engine.database import sql
from fcaudit.models.fields import JsonText, to_json

Row = dict[str, Any]


def decoded(model: type[Model], stored: Sequence[Any]) -> Row:
    """A whole row from either database, with the values that the ORM would give."""
    names, readers = _layout(model)
    row = dict(zip(names, stored, strict=True))
    for name, read in readers:
        if row[name] is not None:
            row[name] = read(row[name])
    return row


def encoded(model: type[Model], row: Row) -> Row:
    """The columns that are not null, with JSON as text."""
    json_columns = _json_columns(model)
    return {name: to_json(value) if name in json_columns else value for name, value in row.items() if value is not None}


@cache
def _json_columns(model: type[Model]) -> frozenset[str]:
    return frozenset(field.attname for field in model._meta.concrete_fields if isinstance(field, JsonText))


@cache
def _layout(model: type[Model]) -> tuple[list[str], list[tuple[str, Callable[[Any], Any]]]]:
    by_type: dict[str, Callable[[Any], Any]] = {} if sql.POSTGRES else {"UUIDField": UUID, "DateTimeField": sql.aware}
    kinds = {one.attname: getattr(one, "target_field", one).get_internal_type() for one in model._meta.concrete_fields}
    readers = {name: by_type[kind] for name, kind in kinds.items() if kind in by_type}
    return list(kinds), [*readers.items(), *((name, json.loads) for name in _json_columns(model))]


def call_from(row: Mapping[str, Any]) -> Call:
    freed_key = row["freed_key"]
    return Call(
        id=row["id"],
        turn_id=row["turn_id"],
        position=row["position"],
        origin=_origin_from(row),
        proposed=Proposed(
            tool=row["tool"],
            raw_name=row["raw_name"],
            raw_arguments=row["raw_arguments"],
            reply_address=row["wire"],
            tool_version_id=row["tool_version_id"],
            effect="undeclared" if row["effect_undeclared"] else "write" if row["is_write"] else "read",
            handler_type=row["handler_type"],
            arguments=row["arguments"],
            fixups=tuple(row["fixups"]),
            undeclared=tuple(row["undeclared"]),
            suggestion=row["suggestion"],
        ),
        state=_state_from(row),
        revision=row["revision"],
        encrypted_arguments=row["encrypted_arguments"],
        observed=Observed(row["would_block"], tuple(row["problems"])) if row["would_block"] else None,
        duplicate_of=row["duplicate_of_id"],
        waits_for=tuple(row["waits_for"]),
        sequential=row["sequential"],
        awaited=row["awaited"],
        has_waited=row["recheck"],
        claim_run=row["keyless_run"],
        stored_footprint=row["footprint"],
        attempts=Attempts(
            count=row["attempts"],
            first_at=row["started_at"],
            doubt=Doubt(row["doubt_attempt"], row["doubt_reason"]) if row["doubt_reason"] else None,
            last_error="" if row["ended_at"] else row["message"],
            listening_until=row["listening_until"],
        ),
        review=Review(
            needs_approval=row["needs_approval"],
            decided_by=row["decided_by"],
            settled_by=row["settled_by"],
            flagged=row["flagged"],
            disputed_at=row["disputed_at"],
            freed_key=freed_key and WriteKey(**freed_key),
        ),
        rulings=rulings_from(row["rulings"]),
        fact_for=row["fact_for_id"],
        in_line=bool(row["in_line"]),
        has_context=bool(row["has_context"]),
        trace=TraceContext(row["traceparent"], row["tracestate"]) if row["traceparent"] else None,
    )


def rulings_from(stored: Mapping[str, Any] | None) -> RuleResults:
    if not stored:
        return NO_RULE_RESULTS
    return RuleResults(
        **{name: _RULINGS[name][0](value) if name in _RULINGS else value for name, value in stored.items()}
    )


def _of_rulings(rulings: RuleResults) -> Row | None:
    """Only the fields that say something."""
    if rulings is NO_RULE_RESULTS:
        return None
    values = {field.name: getattr(rulings, field.name) for field in fields(RuleResults)}
    said = {name: value for name, value in values.items() if value != getattr(NO_RULE_RESULTS, name)}
    return {name: _RULINGS[name][1](value) if name in _RULINGS else value for name, value in said.items()} or None


# How each field that is not plain JSON is read, and written.
_RULINGS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "rules": (lambda stored: tuple(RuleResult(*one) for one in stored), list),
    "facts": (
        lambda stored: {name: UUID(call_id) for name, call_id in stored.items()},
        lambda facts: {name: str(call_id) for name, call_id in facts.items()},
    ),
    "confirmation": (lambda stored: Confirmation(*stored), list),
    "masked_arguments": (tuple, list),
    "lines": (tuple, list),
    "present_rules": (lambda stored: tuple(RuleResult(*one) for one in stored), list),
    **dict.fromkeys(("review", "review_digests", "review_at_start", "charged_later"), (tuple, list)),
    **dict.fromkeys(("let_go_at", "agreed_until"), (datetime.fromisoformat, datetime.isoformat)),
}


def _state_from(row: Mapping[str, Any]) -> CallState:
    match row["status"], row["due_at"]:
        case "held", until:
            return Held(until)
        case "running", until:
            return Running(until)
        case "queued", None:
            return Waiting("repeat" if row["duplicate_of_id"] else "claim" if row["claim_pending"] else "start")
        case "queued", due_at:
            rulings = rulings_from(row["rulings"]) if row["recheck"] else NO_RULE_RESULTS
            if rulings.let_go_at and due_at == rulings.agreed_until:
                return Ready(rulings.let_go_at, kept_until=due_at)
            return Ready(due_at)
    return Ended(
        status=row["status"],
        at=row["ended_at"],
        reason=row["reason"],
        result=row["result"],
        message=row["message"],
        problems=tuple(row["problems"]) if row["status"] == "blocked" else (),
        model_reply=row["told"],
    )


def _due_at(state: CallState) -> datetime | None:
    match state:
        case Ready(since, kept_until):
            return kept_until or since
        case Held(until) | Running(until):
            return until
    return None


def of_call(call: Call) -> Row:
    proposed, state, attempts, review = call.proposed, call.state, call.attempts, call.review
    ended, freed_key = state if isinstance(state, Ended) else None, review.freed_key
    return {
        "id": call.id,
        "turn_id": call.turn_id,
        "position": call.position,
        **_of_origin(call.origin),
        "tool": proposed.tool,
        "raw_name": proposed.raw_name,
        "raw_arguments": proposed.raw_arguments,
        "wire": proposed.reply_address,
        "tool_version_id": proposed.tool_version_id,
        "is_write": proposed.is_write,
        "effect_undeclared": proposed.effect == "undeclared" or None,
        "handler_type": proposed.handler_type,
        "arguments": proposed.arguments,
        "fixups": proposed.fixups,
        "undeclared": proposed.undeclared,
        "suggestion": proposed.suggestion,
        "problems": call.problems,
        "would_block": call.observed and call.observed.reason,
        "status": call.status,
        "reason": call.reason,
        "fault": call.reason and REASONS[call.reason].fault,
        "result": call.result,
        "message": ended.message if ended else attempts.last_error,
        "told": ended and ended.model_reply,
        "ended_at": ended and ended.at,
        "due_at": _due_at(state),
        "claim_pending": isinstance(state, Waiting) and state.then == "claim",
        "revision": call.revision,
        "encrypted_arguments": call.encrypted_arguments,
        "duplicate_of_id": call.duplicate_of,
        "waits_for": call.waits_for,
        "sequential": call.sequential,
        "awaited": call.awaited,
        "recheck": call.has_waited,
        "keyless_run": call.claim_run,
        "footprint": call.stored_footprint,
        "rulings": _of_rulings(call.rulings),
        "fact_for_id": call.fact_for,
        "in_line": call.in_line or None,
        "has_context": call.has_context or None,
        "traceparent": call.trace and call.trace.traceparent,
        "tracestate": call.trace and call.trace.tracestate,
        "attempts": attempts.count,
        "started_at": attempts.first_at,
        "doubt_attempt": attempts.doubt and attempts.doubt.attempt,
        "doubt_reason": attempts.doubt and attempts.doubt.reason,
        "listening_until": attempts.listening_until,
        "needs_approval": review.needs_approval,
        "decided_by": review.decided_by,
        "settled_by": review.settled_by,
        "flagged": review.flagged,
        "disputed_at": review.disputed_at,
        "freed_key": freed_key
        and {"digest": freed_key.digest, "fingerprint": freed_key.fingerprint, "scope": freed_key.scope},
    }


def turn_from(row: Mapping[str, Any]) -> Turn:
    repeated, said = said_from(row["said"])
    return Turn(
        id=row["id"],
        origin=_origin_from(row),
        by=row["by"],
        dialect=row["dialect"],
        roles=row["roles"],
        allowed_tools=row["allowed_tools"],
        metadata=row["metadata"],
        said=said,
        repeated=repeated,
        context=row["context"],
        encrypted_inputs=row["encrypted_inputs"],
        finish_reason=row["finish_reason"],
        idempotency_key=row["idempotency_key"] and IdempotencyKey(row["idempotency_key"], row["body_digest"]),
        run_key=row["run_key"],
        run=run_from(row["ordinal"], row["run_state"] or {}),
        conclusion=row["conclusion"],
    )


def run_from(turns: int, state: Mapping[str, Any]) -> Run:
    return Run(turns=turns, rounds=state.get("rounds", 0), misses=state.get("misses", {}), stopped=state.get("stopped"))


def of_turn(turn: Turn) -> Row:
    run, key = turn.run, turn.idempotency_key
    state = {"rounds": run.rounds, "misses": run.misses, "stopped": run.stopped}
    return {
        "id": turn.id,
        **_of_origin(turn.origin),
        "by": turn.by,
        "dialect": turn.dialect,
        "roles": turn.roles,
        "allowed_tools": turn.allowed_tools,
        "metadata": turn.metadata,
        "said": _of_said(turn),
        "context": turn.context,
        "encrypted_inputs": turn.encrypted_inputs,
        "finish_reason": turn.finish_reason,
        "conclusion": turn.conclusion,
        "refusal": None,
        "idempotency_key": key and key.text,
        "body_digest": key and key.body_digest,
        "run_key": turn.run_key,
        "ordinal": run.turns,
        "run_state": state,
    }


_ORIGIN = ("app_id", "created_at", "actor", "conversation", "run", "model", "mode")


def _origin_from(row: Mapping[str, Any]) -> Origin:
    return Origin(**{name: row[name] for name in _ORIGIN})


def _of_origin(origin: Origin) -> Row:
    return {name: getattr(origin, name) for name in _ORIGIN}


def said_from(stored: Any) -> tuple[Repeated | None, list[str] | None]:
    """The column has a list of messages or, if the turn sent earlier ones again, an object."""
    if not isinstance(stored, dict):
        return None, stored
    return Repeated(UUID(stored["repeats_turn"]), stored["count"], stored["length"]), stored["new"]


def _of_said(turn: Turn) -> Any:
    if turn.repeated is None:
        return turn.said
    earlier = turn.repeated
    # `audit.sizes` reads the length from the start of the text.
    return {"length": earlier.length, "repeats_turn": str(earlier.turn_id), "count": earlier.count, "new": turn.said}
