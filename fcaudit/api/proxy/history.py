"""Reads a request's history: finds its conversation, records and masks its results, and restores hidden rounds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from fcaudit import engine, models
from fcaudit.api.proxy import held, replies, runs
from fcaudit.api.proxy.held import HeldCall
from fcaudit.api.proxy.replies import HandedOut, Marks
from fcaudit.api.proxy.runs import ProxyCaller, RunPosition
from fcaudit.core import outcomes, settling
from fcaudit.core.apps import Catalog
from fcaudit.core.calls import Ended
from fcaudit.core.outcomes import Outcome
from fcaudit.core.settling import Reporter
from fcaudit.engine import catalog
from fcaudit.engine.handlers import attempts
from fcaudit.engine.store import following
from fcaudit.errors import RequestError
from fcaudit.models import App, Call, Reply, ToolVersion
from fcaudit.policy import omissions
from fcaudit.policy.jsontext import plain
from fcaudit.policy.redaction import Redaction
from fcaudit.providers import framework_texts, messages
from fcaudit.providers.envelope import text, without_spaces
from fcaudit.providers.messages import HistoryCall, Pairing, Replied, Result
from fcaudit.providers.protocol import ModelRequest, Protocol, Round
from fcaudit.providers.values import Json
from fcaudit.registry.keys import Caller

_CALLS_AT_ONCE = 500
# An app gets a new catalog with each change to its tools.
_known: WeakKeyDictionary[Catalog, dict[str, dict[int, Redaction]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class ReadHistory:
    position: RunPosition
    marks: Marks
    # The body is no longer as the app sent it.
    is_changed: bool
    # The calls that were held for a person, and whose end the model has yet to hear of.
    held: list[HeldCall]
    # The model's latest reply in the history is not recognised, as when an app keeps only the last few messages.
    has_lost_track: bool


def take_in(speaker: ProxyCaller, protocol: Protocol, asked: ModelRequest, body: Json) -> ReadHistory:
    """Changes `body` in place."""
    history, caller = asked.history, speaker.caller
    marks = Marks(caller.app, speaker.scope_of_replies, history)
    ours = replies.replies_in(speaker, history, marks)
    position = runs.position(speaker, history, ours)
    replied = {place: entry for place, entry in enumerate(history) if isinstance(entry, Replied)}
    has_lost_track = bool(replied) and max(replied) not in ours
    still_held = held.take_over(speaker, protocol.dialect_name, history, ours, marks.of_request, position.run)
    _join_parts(replied, ours)
    pairs = {place: list(paired(replied[place].calls, replies.handed_out(ours[place]))) for place in ours}

    latest: dict[UUID, Result] = {}
    earlier: dict[UUID, Result] = {}
    for place, some in pairs.items():
        (latest if ours[place].id == position.parent_id else earlier).update((one.call_id, got) for one, got in some)
    record(caller, latest, earlier)

    # A request that continues from a handle, or only refers to a call, does not name the calls that it answers.
    nameless = [place for place in pairs if not all(call.name for call in replied[place].calls)]
    named = [(one.name, result) for place in nameless for one, result in pairs[place]]
    named += [(call.name, call.result) for entry in replied.values() for call in entry.calls if call.result]
    masked = mask_all(caller.app, named, earlier | latest)
    restored = _restore(protocol, body, replied, ours)
    mended = protocol.mend_history(body, None if restored else asked.messages)
    return ReadHistory(position, marks, asked.is_changed or restored or mended or masked, still_held, has_lost_track)


def _join_parts(replied: dict[int, Replied], ours: dict[int, Reply]) -> None:
    """An app may put each result straight after its call, so that one reply reads as several."""
    for place in sorted(ours):
        if place - 1 in ours and ours[place - 1].id == ours[place].id:
            first, rest = replied.pop(place - 1), replied[place]
            replied[place] = replace(first, text=first.text + rest.text, calls=first.calls + rest.calls, end=rest.end)
            del ours[place - 1]


def _restore(protocol: Protocol, body: Json, replied: Mapping[int, Replied], ours: Mapping[int, Reply]) -> bool:
    restored = False
    for place in sorted(ours, reverse=True):
        entry, rounds = replied[place], replies.hidden_rounds(ours[place])
        if rounds and _is_as_sent(protocol, entry, rounds):
            protocol.restore(body, entry, [*rounds[:-1], with_repeats_answered(rounds[-1], ours[place].id)])
            restored = True
    return restored


def _is_as_sent(protocol: Protocol, entry: Replied, rounds: Sequence[Round]) -> bool:
    """An app that has edited a reply, by dropping a call or rewriting its text, keeps its own version."""
    last = rounds[-1]
    if entry.handle:
        return True
    if len(entry.calls) != len(last.passed):
        return False
    if last.passed or last.answers:
        return True
    # In a stream, the app also got the text of the earlier rounds.
    words = messages.without_references(messages.of_response(protocol.dialect_name, last.response).text)
    return without_spaces(messages.without_references(entry.text)).endswith(without_spaces(words))


def paired(calls: Sequence[HistoryCall], handed: Sequence[HandedOut]) -> Iterator[tuple[HandedOut, Result]]:
    """Each call that the app was handed, with the result that its history has for it."""
    pairing: Pairing[HandedOut] = Pairing()
    for one in handed:
        pairing.add(one.provider_id, one.name, one)
    for call in calls:
        if (answered := pairing.call_for(call.id, call.name)) and call.result:
            yield answered, call.result


def record(caller: Caller, latest: Mapping[UUID, Result], earlier: Mapping[UUID, Result]) -> None:
    """Record results as their calls' outcomes. Each request repeats the `earlier` ones, so those only fill gaps."""
    lacking = models.Call.objects.filter(id__in=earlier, status__in=("running", "unknown")) if earlier else None
    results = {one: earlier[one] for one in lacking.values_list("id", flat=True)} if lacking is not None else {}
    reporter = Reporter(by=caller.by, is_app=True, is_actor=caller.is_bound)
    reports = [
        partial(settling.record_outcome, call_id, outcome_of(result), reporter)
        for call_id, result in (results | dict(latest)).items()
    ]
    for outcome in engine.current().perform_all_now(caller.app.pk, reports, judge_later=True) if reports else ():
        # A contradiction is in the call's record, and is no reason to keep the model waiting.
        if isinstance(outcome, Exception) and not isinstance(outcome, RequestError):
            raise outcome


def outcome_of(result: Result) -> Outcome:
    """The outcome that the result alone shows. The tool's `refused_when` and `succeeded_when` are applied later."""
    value = value_of(result)
    if framework_texts.is_denial(value):
        return replace(outcomes.refused(value if isinstance(value, str) else value["error"]), result=value)
    if result.is_error or framework_texts.is_error(value):
        # A tool that raised may have had its effect first.
        return replace(outcomes.in_doubt("The app reported an error."), result=value)
    return outcomes.returned(value)


def value_of(result: Result) -> Any:
    """Text that is JSON is read as JSON."""
    given = result.value
    return attempts.read_result(plain(given).encode()) if isinstance(given, str) else attempts.within_limit(given)


def with_repeats_answered(last: Round, turn_id: UUID) -> Round:
    """If the model made one call twice in a round, replace the repeat's "pending" with the real outcome."""
    if not any(text(told.get("error"), "code") == "pending" for told in last.answers.values()):
        return last
    calls = following.calls_of(turn_id)
    own = {call.id for call in calls}
    answered = {
        call.position: call.state.model_reply
        for call in calls
        if call.duplicate_of in own and isinstance(call.state, Ended) and call.state.model_reply
    }
    return replace(last, answers={**last.answers, **answered})


def mask_all(app: App, named: Sequence[tuple[str, Result]], handed_out: Mapping[UUID, Result]) -> bool:
    """Hide from the model what each tool's `redact` names in the history's results. Returns whether any changed.

    The app sends its whole history each time, so yesterday's result comes again today, when its tool may have been
    edited or retired. A result is therefore masked by both the present version and the one that judged its call. If
    the gate did not hand out the call, it is masked by every version.
    """
    tools = catalog.of(app).catalog
    if (by_tool := _known.get(tools)) is None:
        by_tool = _known[tools] = _redactions(app.pk)
    concerned = [(name, result) for name, result in named if name in by_tool]
    if not concerned:
        return False
    judged_by = _versions_that_judged(handed_out, [result for _, result in concerned])
    changed = False
    for name, result in concerned:
        versions = list(by_tool[name])
        if (own := judged_by.get(id(result))) and name in tools.tools:
            versions = [one for one in versions if one in (own, tools.tools[name].version_id)]
        changed |= _mask(Redaction.union(by_tool[name][one] for one in versions), result)
    return changed


def _redactions(app_id: int) -> dict[str, dict[int, Redaction]]:
    """By tool and version, for the versions that redact a part of a result."""
    found: dict[str, dict[int, Redaction]] = defaultdict(dict)
    by_paths: dict[tuple[str, ...], Redaction] = {}
    redacting = ToolVersion.objects.filter(tool__app=app_id).exclude(definition__contains='"redact":[]')
    for name, version_id, definition in redacting.values_list("tool__name", "pk", "definition").iterator(100):
        if (paths := tuple(definition["redact"])) not in by_paths:
            by_paths[paths] = Redaction(result_rules=catalog.definition(app_id, version_id).redact.result_rules)
        if by_paths[paths]:
            found[name][version_id] = by_paths[paths]
    return dict(found)


def _versions_that_judged(handed_out: Mapping[UUID, Result], wanted: Sequence[Result]) -> dict[int, int]:
    """The id of the tool version that judged each result's call, keyed by `id(result)`."""
    identities = set(map(id, wanted))
    call_ids = [call_id for call_id, result in handed_out.items() if id(result) in identities]
    found: dict[int, int] = {}
    for start in range(0, len(call_ids), _CALLS_AT_ONCE):
        calls = Call.objects.filter(pk__in=call_ids[start : start + _CALLS_AT_ONCE])
        found |= {id(handed_out[call_id]): version for call_id, version in calls.values_list("pk", "tool_version")}
    return found


def _mask(redaction: Redaction, result: Result) -> bool:
    if not redaction:
        return False
    value = plain(value_of(result))
    masked = redaction.result(value, None)
    if masked == value and not omissions.is_marker(value):
        return False
    result.replace(masked)
    return True
