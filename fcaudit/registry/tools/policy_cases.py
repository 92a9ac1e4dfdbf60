"""The command `testpolicy`: reads test cases from a file, and judges each as a backtest would.

There is no database. Whatever a check would read from one, such as ownership or earlier calls, comes from the case.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from hashlib import sha256
from typing import Annotated, Any
from uuid import uuid4

import yaml
from pydantic import BeforeValidator, Field

from fcaudit.core import candidates, checks, needs
from fcaudit.core.apps import AppSetup, Catalog, RegisteredTool
from fcaudit.core.calls import EndStatus, Origin
from fcaudit.core.candidates import Candidate, TurnContext
from fcaudit.core.checks import REASONS
from fcaudit.core.rule_results import NO_RULE_RESULTS
from fcaudit.core.verdicts import Block, Duplicate, Hold, Pass
from fcaudit.policy.definition import DefinitionError, ToolDefinition
from fcaudit.policy.definition.fields import Fields, read_fields
from fcaudit.policy.jsontext import dumps, printable
from fcaudit.policy.problems import Problem
from fcaudit.policy.rules.errors import did_you_mean
from fcaudit.providers.dialects import ProposedCall
from fcaudit.providers.envelope import kind_of
from fcaudit.registry.files import UTF8, FilePath, LoadError, place
from fcaudit.registry.tools.backtest import judge
from fcaudit.registry.tools.backtest.ledger import Ledger
from fcaudit.registry.tools.json_and_yaml import read_document

Tools = Mapping[str, ToolDefinition]

# The integer 7 is the id "7", as everywhere.
Id = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value), Field(min_length=1)]
Messages = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class EarlierCall(Fields):
    tool: str
    arguments: dict[str, Any] = {}
    status: EndStatus = "succeeded"
    result: Any = None
    # For a cap whose `sum_of` reads a fact.
    facts: dict[str, Any] = {}


class CaseFields(Fields):
    name: Id | None = None
    tool: str
    arguments: Any = {}
    expect: str
    actor: Id | None = None
    roles: list[str] = []
    context: dict[str, Any] = {}
    said: Messages = []
    calls: list[EarlierCall] = []
    facts: dict[str, Any] = {}
    now: str | None = None
    owns: dict[str, list[Id]] | None = None


@dataclass(frozen=True)
class Case:
    # Its place in the file, its number and its name.
    label: str
    given: CaseFields
    now: datetime
    # Ownership is not checked, because the case gives neither `owns` nor `actor`.
    anyone: bool


def read_cases(path: FilePath, tools: Tools, encoding: str = UTF8) -> list[Case]:
    """Refuses the file if any case is bad, and names each that is."""
    document = read_document(path, encoding)
    if not isinstance(document.value, list) or not document.value:
        cause = "the file has no cases. Expected a list, each with `tool`, `arguments` and `expect`."
        raise LoadError.at(path, document.line_of(document.value), cause)
    cases, faults = [], []
    for number, entry in enumerate(document.value, 1):
        label = f"{place(path, document.lines.get(id(entry)))}: case {number}"
        try:
            cases.append(_case(label, entry, tools))
        except DefinitionError as fault:
            faults.append(f"{label}: {fault}")
    if faults:
        raise LoadError("\n".join(faults))
    return cases


def _case(label: str, entry: Any, tools: Tools) -> Case:
    if not isinstance(entry, dict):
        raise DefinitionError(f"it is {kind_of(entry)}, not an object with `tool`, `arguments` and `expect`.")
    given = read_fields(CaseFields, entry)
    for field, what, name, known in _names(given, tools):
        if name not in known:
            raise DefinitionError(f"{field}: '{printable(name, 128)}' is not {what}{did_you_mean(name, known)}")
    if entry.get("arguments") is not None:
        # As written: validation has rounded any number that a float cannot hold.
        given.arguments = entry["arguments"]
    now = datetime.now(UTC) if given.now is None else _moment(given.now)
    anyone = given.owns is None and "actor" not in entry
    return Case(f"{label} ({printable(given.name or given.tool, 200)})", given, now, anyone)


def _names(case: CaseFields, tools: Tools) -> Iterator[tuple[str, str, str, Collection[str]]]:
    """Each name that could be misspelt: its field, what it should be, the name, and those that exist."""
    if case.expect != "unknown_tool":
        yield "tool", "a tool of the file", case.tool, tools
    if tool := tools.get(case.tool):
        outcomes = ["allowed", "held", *REASONS, *(rule["name"] for rule in tool.document["rules"])]
        yield "expect", f"allowed, held, a reason or a rule of {tool.name}", case.expect, outcomes
        for name in case.facts:
            yield "facts", f"a fact of {tool.name}", name, tool.document["facts"]
    for index, call in enumerate(case.calls):
        if call.status != "blocked":
            yield f"calls[{index}].tool", "a tool of the file", call.tool, tools
    types = {rule.type for one in tools.values() for rule in (*one.resources, *one.grants)} - {"actor"}
    for name in case.owns or ():
        yield "owns", "a type of resource that a tool names", name, types


def _moment(text: str) -> datetime:
    """ISO 8601, or YAML's looser form of it. With no zone it is UTC, so that a case passes on any machine."""
    for read in (datetime.fromisoformat, yaml.safe_load):
        with suppress(ValueError, OverflowError, RecursionError, yaml.YAMLError):
            if isinstance(moment := read(text), date):
                moment = datetime.fromisoformat(moment.isoformat())
                return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    raise DefinitionError(f"now: '{printable(text, 60)}' is not a date or a time, such as 2024-05-15T15:00:00Z.")


_LONGEST_DETAIL = 2000


@dataclass(frozen=True)
class CaseResult:
    summary: str
    # The values of `expect` with which the case passes.
    answers_to: set[str]
    details: list[str]


def app_with(tools: Mapping[str, ToolDefinition]) -> AppSetup:
    """An app that has these tools and exists only in memory. Nothing is stored or sent, so it needs no secrets."""
    return AppSetup(
        id=0,
        name="testpolicy",
        catalog=Catalog({name: RegisteredTool(name, 0, tool.document) for name, tool in tools.items()}),
        max_rounds=1,
        max_repairs=1,
        start_within_s=0,
        signing_secrets=(),
        digest=lambda *parts: sha256(dumps(parts).encode()).hexdigest(),
        encrypt=lambda value, *place: dumps(value),
        decrypt=lambda token, *place: json.loads(token),
    )


def result_of(app: AppSetup, case: Case) -> CaseResult:
    """The case's earlier `calls` were made a moment ago, by its actor and in its run. They hold their keys and caps."""
    with closing(Ledger()) as ledger:
        answer = partial(_answer, case, app, ledger)
        for call in case.given.calls:
            if call.status not in ("blocked", "duplicate"):
                earlier = _candidate(app, case, call)
                # Only the check of the rules works out a cap's `sum_of`.
                rulings = judge.judge(earlier, judge.snapshot_for(earlier, case.now, answer)).rulings
                ledger.take(uuid4(), earlier, rulings or NO_RULE_RESULTS, call.status, case.now.timestamp())
                if earlier.tool and earlier.tool.can_rely_on(call.status):
                    ledger.grant(earlier, call.result)
        candidate = _candidate(app, case, case.given)
        return _result(judge.judge(candidate, judge.snapshot_for(candidate, case.now, answer)))


def _candidate(app: AppSetup, case: Case, call: CaseFields | EarlierCall) -> Candidate:
    given = case.given
    origin = Origin(app_id=app.id, created_at=case.now, actor=given.actor, run="case")
    turn = TurnContext(
        app=app, origin=origin, turn_id=uuid4(), roles=given.roles, said=given.said, context=given.context
    )
    candidate = candidates.read(turn, ProposedCall(call.tool, call.arguments, {}))
    absent = (
        [fact.name for fact in candidate.tool.rulebook.facts if fact.name not in call.facts] if candidate.tool else []
    )
    return replace(
        candidate,
        # The values are the author's own, and with masks the cause of a rule's error would be withheld.
        proposed=replace(candidate.proposed, arguments=candidate.arguments),
        resources=() if case.anyone or call is not given else candidate.resources,
        facts=call.facts,
        fact_failures={name: Block("facts_unavailable", hint=f"The case has no facts.{name}.") for name in absent},
    )


def _answer(case: Case, app: AppSetup, ledger: Ledger, need: needs.Need[Any]) -> Any:
    given = case.given
    match need:
        case needs.RecordedOwnership(_, resource_type, resource_id):
            is_listed = given.owns is None or resource_id in given.owns.get(resource_type, ())
            if is_listed or ledger.grantee(resource_type, resource_id):
                return "owned"
            # `owns` does not say whether someone else has it, so either reason is right.
            return "forbidden" if given.expect == "forbidden" else "not_found"
        case needs.CallsSoFar():
            return [_as_recorded(call, app) for call in given.calls]
        case needs.SaidSoFar():
            return []
    return ledger.answer(need, case.now.timestamp())


def _as_recorded(call: EarlierCall, app: AppSetup) -> needs.PastCall:
    """An earlier call, masked as the gate stores it. Otherwise a rule that reads a secret would pass only here."""
    tool = app.catalog.tools.get(call.tool)
    redact = tool.definition.redact if tool else app.catalog.any_redaction
    arguments, result = redact.arguments(call.arguments), redact.result(call.result, call.arguments)
    return needs.PastCall(id=uuid4(), tool=call.tool, arguments=arguments, status=call.status, result=result)


def _result(judgement: checks.Judgement) -> CaseResult:
    rules = judgement.rulings.rules if judgement.rulings else ()
    broken = {rule.name for rule in rules if rule.result == "broken"}
    details = [printable(detail, _LONGEST_DETAIL) for detail in _details(judgement)]
    match judgement.verdict:
        case Pass():
            observed = f" (only observed: {judgement.observed.reason})" if judgement.observed else ""
            return CaseResult(f"allowed{observed}", broken | {"allowed"}, details)
        case Hold(awaits=awaits):
            reason = "confirmation_required" if awaits == "user" else "approval_required"
            return CaseResult(f"held ({reason})", broken | {"held", reason}, details)
        case Block(reason):
            return CaseResult(f"blocked ({reason})", broken | {reason}, details)
        case Duplicate():
            return CaseResult("a duplicate of an earlier call", {"duplicate"}, details)
    raise NotImplementedError(f"A case comes with its facts, so nothing is put off: {judgement.verdict}")


def _details(judgement: checks.Judgement) -> Iterator[str]:
    rules = judgement.rulings.rules if judgement.rulings else ()
    for rule in rules:
        if rule.result in ("broken", "error"):
            what = "is broken" if rule.result == "broken" else "has an error"
            yield f"{rule.name}{' (observed)' if rule.observe else ''} {what}: {rule.message}"
    if isinstance(block := judgement.verdict, Block):
        for problem in block.problems:
            if isinstance(problem, Problem):
                yield problem.sentence()
            elif all(rule.name != problem.rule for rule in rules):
                yield f"{problem.rule} has an error: {problem.message}"
        if block.hint:
            yield block.hint
    elif judgement.rulings and judgement.rulings.question:
        yield f"The question is: {judgement.rulings.question}"
