"""Suggests `refused_when` and `succeeded_when` from the shapes of results.

A suggested schema quotes field names, and words from the lists below. It never quotes other text of a result.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fcaudit.review.suggestions.traffic import MOST_PATHS, SeenCall, Tool, is_field_name, is_named_as_an_id
from fcaudit.review.suggestions.values import Evidence, Json, Suggestion

# The first say that the tool would not act. The others leave open whether it had begun.
_REFUSALS = ("declined", "denied", "refused", "rejected", "invalid", "forbidden", "unauthorized", "not found")
_ERRORS = ("error", "failed", "failure")
_SUCCESSES = (
    *("ok", "success", "successful", "successfully", "succeeded", "done", "completed", "confirmed", "created"),
    *("paid", "sent", "accepted", "approved", "booked", "refunded", "cancelled", "canceled", "updated", "deleted"),
)
# Causes that a tool finds before it acts, as in "Error: order not found".
_CAUSES = (
    *("not found", "not enough", "not allowed", "not available", "not eligible", "not permitted", "does not"),
    *("no such", "insufficient", "invalid", "declined", "denied", "expired", "already", "cannot be", "must", "should"),
)
_CAUSE = re.compile("|".join(_CAUSES).replace(" ", "[ _]"), re.IGNORECASE)
# After one of these, the write may well have happened.
_MISHAP = re.compile(r"time[d ]*out|connect|internal|unavailable|unknown|partial|exception|\b50[0-4]\b", re.IGNORECASE)
_FIRST_WORD = re.compile(rf"({'|'.join(_REFUSALS + _ERRORS + _SUCCESSES)})\b", re.IGNORECASE | re.ASCII)
_FLAGS = ("ok", "success", "succeeded")
_STATUSES = ("status", "result", "outcome")

_FEWEST_REFUSALS = 2
_FEWEST_SUCCESSES = 5
_SURE_SUCCESSES = 20
_MOST_REQUIRED_FIELDS = 3
_MOST_SHAPES = 20


class Sign(NamedTuple):
    """What in a result says how the call went."""

    # None for a result that is text.
    field: str | None
    # The first word of that text, or the field's whole value. None for an `error` field that holds anything.
    value: str | bool | None

    @property
    def is_failure(self) -> bool:
        return self.value is not True and str(self.value).lower() not in _SUCCESSES

    @property
    def is_plain_refusal(self) -> bool:
        return str(self.value).lower() in _REFUSALS


def sign_of(result: Any, *, is_read: bool) -> Sign | None:
    if isinstance(result, str):
        found = _FIRST_WORD.match(result)
        return Sign(None, found[0]) if found else None
    # A read of a payment may say `status: declined` of that payment, among its other fields.
    if not isinstance(result, dict) or (is_read and len(result) > 3):
        return None
    for name in _FLAGS:
        if isinstance(result.get(name), bool):
            return Sign(name, result[name])
    for name in () if is_read else _STATUSES:
        if isinstance(status := result.get(name), str) and _FIRST_WORD.fullmatch(status):
            return Sign(name, status)
    return Sign("error", None) if result.get("error") and isinstance(result["error"], str | dict) else None


def is_acknowledgement(call: SeenCall) -> bool:
    """Whether the result tells only that the call worked, as `{"ok": true, "id": 7}` and "Done." do."""
    result = call.result
    if not isinstance(result, dict):
        return result is True or result == "" or sign_of(result, is_read=False) is not None
    if any(isinstance(value, dict | list) for value in result.values()):
        return False
    given = [value for _, value in call.argument_leaves]
    news = {name: value for name, value in result.items() if value is not None and value not in given}
    # `"dispensed": true` and `"message": "Sent."` say the same as `"ok": true`.
    data = [name for name, value in news.items() if value is not True and not sign_of(value, is_read=False)]
    if len(data) == len(news):
        return not news
    return all(name in ("message", "timestamp") or is_named_as_an_id((name,)) for name in data)


@dataclass
class _Failures:
    count: int = 0
    # Each as it was spelt.
    causes: Counter[str] = field(default_factory=Counter)
    mishaps: int = 0
    mishaps_with_cause: int = 0


@dataclass
class _Results:
    total: int = 0
    failures: defaultdict[Sign, _Failures] = field(default_factory=lambda: defaultdict(_Failures))
    fields_of_failures: set[str] = field(default_factory=set)
    # The rest is about the results that are no failure.
    others: int = 0
    signs: Counter[Sign] = field(default_factory=Counter)
    lists: int = 0
    # The fields that every one of them has. None before the first.
    common_fields: list[str] | None = None


class Results:
    def __init__(self, reads: set[str]) -> None:
        self._reads = reads
        self._results: defaultdict[str, _Results] = defaultdict(_Results)

    def see(self, call: SeenCall) -> None:
        if (result := call.result) is None:
            return
        seen = self._results[call.tool.name]
        seen.total += 1
        sign = sign_of(result, is_read=call.tool.name in self._reads)
        fields = result if isinstance(result, dict) else {}
        if sign and sign.is_failure:
            if sign in seen.failures or len(seen.failures) < _MOST_SHAPES:
                _add_failure(seen.failures[sign], sign, result)
            if len(seen.fields_of_failures) < MOST_PATHS:
                seen.fields_of_failures.update(fields)
        elif not call.failed:
            seen.others += 1
            seen.lists += isinstance(result, list)
            if sign:
                seen.signs[sign] += 1
            known = filter(is_field_name, fields) if seen.common_fields is None else seen.common_fields
            seen.common_fields = [name for name in known if name in fields]

    def schemas(self, tool: Tool, *, is_read: bool) -> Iterator[Suggestion]:
        seen = self._results[tool.name]
        if not tool.definition.refused_when and seen.failures:
            yield _refused_when(tool, seen, is_read=is_read)
        if not tool.definition.succeeded_when and seen.others >= _FEWEST_SUCCESSES and (schema := _success(seen)):
            evidence = [Evidence("successes", {"count": seen.others, "total": seen.total})]
            if is_doubtful := seen.others < _SURE_SUCCESSES:
                evidence.append(Evidence("few_values", {"total": seen.others, "needed": _SURE_SUCCESSES}))
            yield tool.suggest("results", "succeeded_when", {"succeeded_when": schema}, *evidence, doubtful=is_doubtful)


def _add_failure(failures: _Failures, sign: Sign, result: Any) -> None:
    failures.count += 1
    is_mishap = _MISHAP.search(str(result)[:1_000]) is not None
    failures.mishaps += is_mishap
    text = result if sign.field is None else result.get("error")
    cause = _CAUSE.search(text[:1_000].partition("\n")[0]) if isinstance(text, str) else None
    if cause and (cause[0] in failures.causes or len(failures.causes) < _MOST_SHAPES):
        failures.causes[cause[0]] += 1
        failures.mishaps_with_cause += is_mishap


def _refused_when(tool: Tool, seen: _Results, *, is_read: bool) -> Suggestion:
    """A refusal frees a write's business key. So of a write's errors, it matches those that name a harmless cause."""
    safe: list[tuple[Json, int]] = []
    for sign, failures in seen.failures.items():
        if is_read or (sign.is_plain_refusal and not failures.mishaps):
            safe.append((_schema_of(sign), failures.count))
        elif failures.causes and not failures.mishaps_with_cause:
            safe.append((_schema_of(sign, sorted(failures.causes)), failures.causes.total()))
    shapes = safe or [(_schema_of(sign), failures.count) for sign, failures in seen.failures.items()]
    count = sum(count for _, count in shapes)
    doubts = [] if safe else [Evidence("error_may_have_acted")]
    if count < _FEWEST_REFUSALS:
        doubts.append(Evidence("few_values", {"total": count, "needed": _FEWEST_REFUSALS}))
    if not seen.others:
        doubts.append(Evidence("no_successes"))
    if tool.definition.key or tool.definition.caps:
        doubts.append(Evidence("loosens"))
    change = {"refused_when": _any_of([schema for schema, _ in shapes])}
    evidence = Evidence("refusals", {"count": count, "total": seen.total})
    return tool.suggest("results", "refused_when", change, evidence, *doubts, doubtful=bool(doubts))


def _schema_of(sign: Sign, causes: list[str] | None = None) -> Json:
    cause = f"({'|'.join(causes)})" if causes else ""
    if sign.field is None:
        return {"type": "string", "pattern": rf"^{sign.value}\b" + (cause and f".*{cause}")}
    fields: Json = {}
    if sign.value is not None:
        fields[sign.field] = {"const": sign.value}
    if cause:
        fields["error"] = {"type": "string", "pattern": cause}
    fields = fields or {"error": {"type": ["string", "object"], "minLength": 1, "minProperties": 1}}
    return {"required": list(fields), "properties": fields}


def _success(seen: _Results) -> Json | None:
    """A schema that every result matches, but for the failures."""
    if seen.signs.total() == seen.others:
        return _any_of([_schema_of(sign) for sign in seen.signs])
    if seen.lists == seen.others:
        return {"type": "array", "minItems": 0}
    telling = [name for name in seen.common_fields or () if name not in seen.fields_of_failures and name != "error"]
    return {"required": telling[:_MOST_REQUIRED_FIELDS]} if telling else None


def _any_of(schemas: list[Json]) -> Json:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
