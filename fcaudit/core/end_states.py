"""The ways in which a call can end, and what the model is told of each."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from fcaudit.core import mcp_replies
from fcaudit.core.calls import WITH_RESULT, Call, Ended, EndStatus, Json
from fcaudit.core.checks import REASONS
from fcaudit.core.outcomes import REPLY_TOO_LARGE, Outcome
from fcaudit.core.verdicts import Block, RuleProblem
from fcaudit.policy.jsontext.text import shorten
from fcaudit.policy.problems import Problem
from fcaudit.reasons import IN_DOUBT, NOT_RUN_AGAIN, PERHAPS_DONE

_SENTENCES = 5
# Starts the stored message of a replayed call, and is followed by a status. It is read back, so it must not change.
_LOGGED = "In the log: "
_NO_MORE_TRIES = "No more tries are left for this request. Do not call a tool again."
_SAME_END = f"{NOT_RUN_AGAIN} That one ended as follows."
_NEVER_RUN = f"{NOT_RUN_AGAIN} That one was never run."
# Comes before an MCP server's own words in an error's message. It is read back, so it must not change.
_TOOL_SAID = " The tool said: "
_LONGEST_QUOTE = 4000


def allowed(now: datetime, logged: Outcome | None = None) -> Ended:
    """A replayed call keeps how it ended in the log, for the rules of later calls."""
    if logged is None:
        return Ended(status="allowed", at=now)
    return Ended(status="allowed", at=now, result=logged.result, message=_LOGGED + logged.status)


def status_in_log(message: str, result: Any) -> Any:
    """What rules see of an `allowed` call: how it ended in a replayed log, if that shows it."""
    if message.startswith(_LOGGED):
        return message.removeprefix(_LOGGED)
    # Before 0.3.0, a replay kept the results that were no errors, and no status.
    return "allowed" if result is None else "returned"


def with_result(now: datetime, status: EndStatus, result: Any) -> Ended:
    return Ended(status=status, at=now, result=result, model_reply={"output": result})


def with_mcp_reply(ended: Ended, mcp_reply: Json, *, keep_whole: bool) -> Ended:
    """The same end, telling the model what the MCP server said."""
    assert ended.model_reply
    told = ended.model_reply
    if "output" in told:
        told = mcp_replies.as_output(mcp_reply, ended.result)
    elif ended.status != "refused":
        told = _quoting(told, shorten(mcp_replies.words(mcp_reply), _LONGEST_QUOTE))
    return replace(ended, model_reply=told | ({"mcp": mcp_reply} if keep_whole else {}))


def without_quote(message: str) -> str:
    """The gate's own part of an error's message."""
    return message.partition(_TOOL_SAID)[0]


def _quoting(told: Json, words: str) -> Json:
    return {"error": told["error"] | {"message": told["error"]["message"] + _TOOL_SAID + words}} if words else told


def _reworded(ended: Ended, told: Json) -> Json:
    """A new error for the model, with what an MCP server said in the one that `ended` has."""
    earlier = ended.model_reply or {}
    if "error" not in earlier:
        return told
    if ended.status != "refused":
        told = _quoting(told, earlier["error"]["message"].partition(_TOOL_SAID)[2])
    return told | ({"mcp": earlier["mcp"]} if "mcp" in earlier else {})


def blocked(now: datetime, block: Block) -> Ended:
    shown = block.shown_to_model or block
    message = f"{REASONS[shown.reason].message} {shown.hint}".strip()
    reply = _error(shown.reason, message, shown.problems, retryable=False if shown.is_lasting else None)
    problems = tuple(problem.as_json() for problem in block.problems)
    return Ended(status="blocked", at=now, reason=block.reason, problems=problems, model_reply=reply)


def unanswered(now: datetime, held: Call) -> Ended:
    """The end of a hold whose time is up."""
    hint = "The user did not confirm it in time." if held.awaits == "user" else "No reviewer approved it in time."
    return blocked(now, Block("approval_expired", hint=hint))


def for_good(ended: Ended) -> Ended:
    """The same block, but telling the model that it has no tries left."""
    assert ended.model_reply
    error = ended.model_reply["error"]
    error = {**error, "message": f"{error['message']} {_NO_MORE_TRIES}", "retryable": False}
    return replace(ended, model_reply={"error": error})


def unsuccessful(now: datetime, status: EndStatus, reason: str, message: str = "") -> Ended:
    words = REASONS[reason].message
    if REPLY_TOO_LARGE in message:
        words += " Its answer is over 16 MiB, which is too large to pass on."
    if status == "unknown":
        reply = _error(reason, f"{words} {IN_DOUBT}", retryable=False)
    else:
        reply = _error(reason, message if status == "refused" and message else words)
    return Ended(status=status, at=now, reason=reason, message=message, model_reply=reply)


def skipped(now: datetime) -> Ended:
    return unsuccessful(now, "skipped", "earlier_call_failed")


def free_to_retry(ended: Ended) -> Ended:
    """The same `unknown` end, but letting the model try again. For a tool whose effect is undeclared."""
    assert ended.reason
    told = _error(ended.reason, f"{REASONS[ended.reason].message} {PERHAPS_DONE}")
    return replace(ended, model_reply=_reworded(ended, told))


def like(now: datetime, first: Ended) -> Ended:
    """The end of a repeat, given how the first call ended."""
    if first.status in (*WITH_RESULT, "duplicate", "allowed"):
        # It does not say that the first call succeeded, as a `returned` result may be an error's text.
        reply = _output_of(first) | {"duplicate": True, "message": REASONS["duplicate"].message}
        return Ended(status="duplicate", at=now, reason="duplicate", result=first.result, model_reply=reply)
    if first.status != "blocked":
        afresh = unsuccessful(now, first.status, first.reason or "tool_error", first.message)
        assert afresh.model_reply
        first = replace(afresh, model_reply=_reworded(first, afresh.model_reply))
    assert first.model_reply
    error = first.model_reply["error"]
    # "Not run again" would tell the model that a call which a rule stopped had run once.
    start = _NEVER_RUN if first.status in ("blocked", "skipped") or first.reason == "expired" else _SAME_END
    message = f"{start} {error['message'].removeprefix(_SAME_END).removeprefix(_NEVER_RUN).lstrip()}"
    return replace(first, at=now, model_reply=first.model_reply | {"error": error | {"message": message}})


def _output_of(ended: Ended) -> Json:
    """What the model read of a call, unless settling may have given it another result since."""
    told = ended.model_reply or {}
    is_current = "mcp" in told or (ended.status in WITH_RESULT and ended.result is not None)
    return told if "output" in told and is_current else {"output": ended.result}


def _error(
    reason: str, message: str, problems: Sequence[Problem | RuleProblem] = (), *, retryable: bool | None = None
) -> Json:
    return {
        "error": {
            "code": reason,
            "message": " ".join([message, *(problem.sentence() for problem in problems[:_SENTENCES])]),
            "problems": [problem.as_json() for problem in problems],
            "retryable": REASONS[reason].retryable if retryable is None else retryable,
        }
    }
