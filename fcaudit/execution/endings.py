"""The columns with which a call ends, including what the model is told."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.problems import MAX_PROBLEMS, Problem
from fcaudit.models import Call, Status
from fcaudit.reasons import REASONS

Columns = dict[str, Any]

_SENTENCES = 5
_IN_DOUBT = "It may or may not have been carried out. Do not try it again; tell the user that it will be checked."


def ended(now: datetime, status: str, reason: str | None = None, **columns: Any) -> Columns:
    fault = REASONS[reason].fault if reason else None
    cleared = {"due_at": None, "encrypted_arguments": None}
    return {"status": status, "reason": reason, "fault": fault, "ended_at": now, **cleared, **columns}


def error(reason: str, message: str, problems: Sequence[Problem] = (), *, retryable: bool | None = None) -> Columns:
    return {
        "error": {
            "code": reason,
            "message": " ".join([message, *(problem.sentence() for problem in problems[:_SENTENCES])]),
            "problems": [problem.as_json() for problem in problems],
            "retryable": REASONS[reason].retryable if retryable is None else retryable,
        }
    }


def blocked(now: datetime, reason: str, problems: Sequence[Problem] = (), hint: str = "") -> Columns:
    """`problems` are already redacted."""
    problems = problems[:MAX_PROBLEMS]
    told = error(reason, f"{REASONS[reason].message} {hint}".strip(), problems)
    return ended(now, Status.BLOCKED, reason, problems=told["error"]["problems"], told=told)


def not_owned(now: datetime, tool: ToolDefinition, problems: Sequence[Problem]) -> Columns:
    """The audit gets the true reason. The model learns nothing about what exists, not even from the order."""
    shown = [
        replace(problem, code="not_found") if problem.code == "forbidden" and not tool.reveal_forbidden else problem
        for problem in problems
    ]
    code = shown[0].code
    in_path_order = sorted(shown, key=lambda problem: (problem.path, problem.expected))[:MAX_PROBLEMS]
    return {**blocked(now, problems[0].code, problems), "told": error(code, REASONS[code].message, in_path_order)}


def succeeded(now: datetime, result: Any) -> Columns:
    return ended(now, Status.SUCCEEDED, result=result, message="", told={"output": result})


def unsuccessful(now: datetime, status: str, reason: str, message: str = "") -> Columns:
    words = REASONS[reason].message
    if status == Status.UNKNOWN:
        told = error(reason, f"{words} {_IN_DOUBT}", retryable=False)
    else:
        told = error(reason, message if status == Status.REFUSED and message else words)
    return ended(now, status, reason, message=message, told=told)


def skipped(now: datetime) -> Columns:
    return unsuccessful(now, Status.SKIPPED, "earlier_call_failed")


def like(now: datetime, first: Call) -> Columns:
    """The end of a repeat, given how the first call ended."""
    if first.status == Status.SUCCEEDED:
        told = {"output": first.result, "duplicate": True}
        return ended(now, Status.DUPLICATE, "duplicate", result=first.result, message="", told=told)
    if first.status == Status.BLOCKED:
        return ended(now, first.status, first.reason, problems=first.problems, told=first.told)
    return unsuccessful(now, first.status, first.reason or "tool_error", first.message)


def revised(columns: Columns) -> Columns:
    """For a call that had already ended: when it ended, and what the model read, stay as they were."""
    return {name: value for name, value in columns.items() if name not in ("ended_at", "told")}
