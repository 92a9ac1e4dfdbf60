"""Judges recorded calls again, in order, under draft definitions. It runs nothing, asks nobody and records nothing.

    for call, now in rejudging.verdicts(Record(app), {"refund": draft}, tools=["refund"]):
        print(call.id, call.was.name, now.name, now.causes)

To try several drafts in one pass, make a `Backtest` for each, and give each call of `Record.calls` to all of them.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from fcaudit.core import candidates, changes, claims, facts, needs
from fcaudit.core.apps import AppSetup, Catalog, RegisteredTool
from fcaudit.core.calls import UNENDED, WITH_RESULT, Origin
from fcaudit.core.candidates import Candidate, Position, TurnContext
from fcaudit.core.checks import REASONS, Judgement
from fcaudit.core.outcomes import Outcome
from fcaudit.core.rule_results import NO_RULE_RESULTS, RuleResults
from fcaudit.core.rule_variables import RuleVariables
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import Block
from fcaudit.models import Event
from fcaudit.policy import jsontext, omissions
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.redaction import MASK
from fcaudit.policy.rules import Fact, Rulebook
from fcaudit.providers.dialects import ProposedCall
from fcaudit.registry.tools.backtest import judge, masks
from fcaudit.registry.tools.backtest.judge import Gap, Verdict
from fcaudit.registry.tools.backtest.ledger import Ledger
from fcaudit.registry.tools.backtest.recorded import FactRead, Owner, Record, RecordedCall

# These come from the response or its run, and no tool's definition would have changed them.
_STANDING_REASONS = ("truncated", "round_limit", "repair_limit", "earlier_call_failed", "invalid_json", "bad_value")
_STAGES_BEFORE_OWNERSHIP = (1, 2, 3, 4)


class _CannotJudge(Exception):
    def __init__(self, gap: Gap) -> None:
        self.gap = gap


def verdicts(
    record: Record,
    drafts: Mapping[str, ToolDefinition],
    *,
    since: datetime | None = None,
    tools: Collection[str] | None = None,
) -> Iterator[tuple[RecordedCall, Verdict]]:
    """Each call since then, of these tools or of all, with its verdict under the drafts. `call.was` is the old one."""
    with closing(Backtest(record, drafts)) as backtest:
        bearing = backtest.tools_that_bear_on(tools)
        if since:
            for call in record.calls(until=since, tools=bearing):
                backtest.count_as_recorded(call)
        for call in record.calls(since=since, tools=None if tools is None else {*tools, *bearing}):
            if tools is None or call.tool in tools:
                yield call, backtest.judge(call)
            else:
                backtest.count_as_recorded(call)


def with_drafts(app: AppSetup, drafts: Mapping[str, ToolDefinition]) -> AppSetup:
    """The app as if the drafts were saved. What a replaced version redacted stays out of messages."""
    stored = app.catalog
    tools = {name: RegisteredTool(name, 0, tool.document, tool) for name, tool in drafts.items()}
    replaced = [stored.tools[name] for name in drafts if name in stored.tools]
    return replace(app, catalog=Catalog({**stored.tools, **tools}, [*stored.retired, *replaced], stored.resolvers))


class Backtest:
    """Give it calls oldest first, and close it.

    Without `reads_secrets`, a rule that reads what the user said is not judged where the record masks that. Otherwise
    whoever may draft a rule could find a card's number by trying one digit after another.
    """

    def __init__(self, record: Record, drafts: Mapping[str, ToolDefinition], *, reads_secrets: bool = True) -> None:
        self._record, self._drafts, self._reads_secrets = record, drafts, reads_secrets
        self._app = with_drafts(record.setup, drafts)
        self._apps_by_version: dict[int | None, AppSetup] = {None: self._app}
        self._ledger = Ledger()

    def close(self) -> None:
        self._ledger.close()

    def tools_that_bear_on(self, names: Collection[str] | None) -> set[str]:
        """The tools whose calls can change a later verdict on one of these, or on any."""
        tools = {name: one.document for name, one in self._app.catalog.tools.items()}
        judged = {name: one for name, one in tools.items() if names is None or name in names}
        scopes = {one["key_scope"] or name for name, one in judged.items()}
        types = {rule["type"] for one in judged.values() for rule in one["resources"]}
        has_rules = any(one["rules"] for one in judged.values())
        return {
            name
            for name, one in tools.items()
            if (name in judged and (one["effect"] != "read" or one["caps"]))
            or (one["key"] and (one["key_scope"] or name) in scopes)
            or any(rule["type"] in types for rule in one["grants"])
            or (has_rules and name in self._drafts and (one["refused_when"] or one["succeeded_when"]))
        }

    def judge(self, call: RecordedCall) -> Verdict:
        if call.was.reason in _STANDING_REASONS and call.was.status == "blocked":
            return call.was
        if call.is_erased:
            return Verdict("not judged", gap="erased")
        candidate = self._candidate(call)
        try:
            judgement = self._judgement(call, candidate)
        except _CannotJudge as cannot:
            self._follow(call, candidate, call.was, call.rulings)
            return Verdict("not judged", gap=cannot.gap)
        verdict = judge.verdict_of(judgement)
        self._follow(call, candidate, verdict, judgement.rulings or NO_RULE_RESULTS)
        return verdict

    def count_as_recorded(self, call: RecordedCall) -> None:
        """For a call that is not judged again: if it went ahead, it takes the draft's business key and caps."""
        if call.is_erased or not call.was.goes_ahead:
            return
        candidate, rulings = self._candidate(call), call.rulings
        if candidate.claim.computed:
            # Only the check of the rules works out a cap's `sum_of`.
            with suppress(_CannotJudge):
                rulings = self._judgement(call, candidate).rulings or rulings
        self._follow(call, candidate, call.was, rulings)

    def _candidate(self, call: RecordedCall) -> Candidate:
        app = self._app_for(call)
        origin = Origin(
            app_id=app.id,
            created_at=call.at,
            actor=call.actor,
            conversation=call.conversation,
            run=call.run,
            # A logged call was really made, so its repeat of an `unknown` write is a duplicate, as a live one is.
            mode="execute" if call.is_replayed else call.mode,
        )
        registered = app.catalog.tools.get(call.tool)
        tool = registered and registered.definition
        run = call.keyless_run
        if run is None and tool and tool.is_write:
            run = app.digest("claims", call.conversation, call.run or [call.turn_id.hex], call.actor)
        turn = TurnContext(
            app=app,
            origin=origin,
            turn_id=call.turn_id,
            roles=call.roles,
            allowed_tools=call.allowed_tools,
            claim_run=run or "",
            context=self._context(call) if tool and "context" in tool.rulebook.uses else None,
        )
        candidate = candidates.read(turn, ProposedCall(call.tool, jsontext.loads(call.raw_arguments), {}))
        if call.rulings.has_gaps:
            candidate = replace(candidate, rulings=replace(candidate.rulings, has_gaps=True))
        return masks.with_schema_as_recorded(candidate, call) if MASK in call.raw_arguments else candidate

    def _app_for(self, call: RecordedCall) -> AppSetup:
        """An adopted tool's schema follows the app, so a call is judged by the one that its model was given."""
        if call.version_id not in self._apps_by_version:
            app, then, now = self._app, call.version, self._app.catalog.tools.get(call.tool)
            if then and now and then.adopts and now.definition.adopts and not then.mismatch:
                declared = {"declared_parameters": then.document["declared_parameters"]}
                if (document := now.document | declared) != now.document:
                    app = with_drafts(app, {call.tool: RegisteredTool(call.tool, 0, document).definition})
            self._apps_by_version[call.version_id] = app
        return self._apps_by_version[call.version_id]

    def _context(self, call: RecordedCall) -> Any:
        if call.encrypted_inputs and self._reads_secrets:
            return self._app.decrypt(call.encrypted_inputs, "turn inputs", call.turn_id)["context"]
        return call.context

    def _judgement(self, call: RecordedCall, candidate: Candidate) -> Judgement:
        snapshot = judge.snapshot_for(candidate, call.at, partial(self._answer, call))
        tool = candidate.tool
        gap: Gap | None = None
        if tool and MASK in call.raw_arguments and masks.hide_a_verdict(candidate, call):
            raise _CannotJudge("masked")
        if _has_not_reached_its_rules(call):
            gap = "queued"
        elif tool and tool.rulebook and candidate.checked.arguments is not None:
            try:
                candidate, gap = self._with_facts(call, candidate, snapshot)
            except _CannotJudge as cannot:
                gap = cannot.gap
        if gap:
            # The rules cannot be judged, but a check that comes before them may stop the call all the same.
            judgement = judge.judge(replace(candidate, tool=tool and replace(tool, rulebook=Rulebook())), snapshot)
            if judgement.reached_policy:
                raise _CannotJudge(gap)
            return judgement
        return judge.judge(candidate, snapshot)

    def _answer(self, call: RecordedCall, need: needs.Need[Any]) -> Any:
        match need:
            case needs.RecordedOwnership(_, resource_type, resource_id):
                return self._ownership(call, resource_type, resource_id)
            case needs.ResolvedOwnership(_, resource_type, resource_id):
                if answer := _ownership_then(call, resource_type, resource_id):
                    return answer
                raise _CannotJudge("resolver")
            case needs.SaidSoFar():
                if (said := call.said_by_turn) is None:
                    raise _CannotJudge("too_long")
                if said and not self._reads_secrets and self._record.setup.catalog.any_redaction.argument_rules:
                    raise _CannotJudge("masked")
                return said
            case needs.CallsSoFar():
                if (earlier := call.earlier) is None:
                    raise _CannotJudge("too_long")
                return [self._as_it_would_have_ended(one) for one in earlier]
            case needs.ClaimOn():
                claim = self._ledger.answer(need, call.at.timestamp())
                return None if claim and _was_released(claim, call) else claim
        return self._ledger.answer(need, call.at.timestamp())

    def _as_it_would_have_ended(self, past: needs.PastCall) -> needs.PastCall:
        if (status := self._ledger.ending(past.id)) is None:
            return past
        return replace(past, status=status, result=None if status == "blocked" else past.result)

    def _ownership(self, call: RecordedCall, resource_type: str, resource_id: str) -> needs.Ownership:
        """A record that was loaded since counts, as owners are often loaded only once a policy needs them."""
        records = self._record.owners(resource_type, resource_id)
        owners = {
            one.actor
            for one in records
            if (one.revoked_at is None or one.revoked_at > call.at)
            and (one.granted_by is None or self._still_grants(one, resource_type, call))
        }
        # A grant creates only what has never had a record.
        if all(one.granted_by for one in records) and (grantee := self._ledger.grantee(resource_type, resource_id)):
            owners.add(grantee)
        elif call.was.status == "blocked" and (then := _ownership_then(call, resource_type, resource_id)):
            return then
        return "owned" if owners & {call.actor, "*"} else "forbidden" if owners else "not_found"

    def _still_grants(self, owner: Owner, resource_type: str, call: RecordedCall) -> bool:
        assert owner.granted_by
        if owner.granted_by > call.id or self._ledger.ending(owner.granted_by) not in (None, "allowed", *WITH_RESULT):
            return False
        draft = self._drafts.get(owner.granting_tool or "")
        return draft is None or any(rule.type == resource_type for rule in draft.grants)

    def _with_facts(self, call: RecordedCall, candidate: Candidate, snapshot: Snapshot) -> tuple[Candidate, Gap | None]:
        """A fact is the read that was made for the call, or else one from its conversation that no write outdated."""
        assert candidate.tool
        rulebook, known, gap = candidate.tool.rulebook, facts.Facts(), None
        if call.rulings.has_gaps and "calls" in rulebook.required_variables:
            # The check of the rules blocks it before it reads any fact.
            return replace(candidate, facts={}), None
        variables = RuleVariables(candidate, Position(), snapshot)
        fetched = call.fact_reads()
        for fact in rulebook.facts:
            read = known.failure_of(fact.after) or facts.read_for(fact, candidate, variables, known)
            if isinstance(read, Block):
                known.failures[fact.name] = read
            elif same := next((one for one in fetched if _is_the_read(one, read)), None):
                gap = gap or _learn(fact, same, read, known)
            elif fact.name not in call.rulings.facts and _lacked_it_then(call, candidate.tool):
                known.failures[fact.name] = Block("facts_unavailable")
            elif failure := facts.recall(fact, read, variables.past_calls(), known):
                known.failures[fact.name] = failure
                if fact.name in rulebook.required_facts:
                    gap = gap or "no_fact"
        candidate = replace(candidate, facts=known.true, masked_facts=known.masked, fact_failures=known.failures)
        return candidate, gap or masks.gap_in_rules(candidate, variables, known)

    def _follow(self, call: RecordedCall, candidate: Candidate, verdict: Verdict, rulings: RuleResults) -> None:
        """Enter in the ledger what the call leaves behind for later ones."""
        if not (candidate.tool and verdict.goes_ahead):
            if call.was.goes_ahead:
                self._ledger.note_ending(call.id, "duplicate" if verdict.status == "duplicate" else "blocked")
            elif _waited_for_its_rules(call) and verdict.name == call.was.name and call.ended_at:
                self._ledger.take(
                    call.id, candidate, NO_RULE_RESULTS, "blocked", call.at.timestamp(), call.ended_at.timestamp()
                )
            return
        status = _ending(call, candidate.tool, verdict)
        if status != call.status:
            self._ledger.note_ending(call.id, status)
        if candidate.claim.key or candidate.claim.buckets:
            ended = call.ended_at if call.mode == "execute" and call.ended_at else call.at
            self._ledger.take(
                call.id, candidate, rulings, status, call.at.timestamp(), _settled_at(call, ended).timestamp()
            )
        if candidate.tool.grants and candidate.tool.can_rely_on(status):
            self._ledger.grant(candidate, call.result)


def _ending(call: RecordedCall, tool: ToolDefinition, verdict: Verdict) -> Any:
    """How a call that goes ahead would have ended, with its result read by the draft's `refused_when` and the like."""
    if not call.was.goes_ahead or (call.was.status == "held" and call.status == "blocked" and verdict.status != "held"):
        # It never ran, so nothing says that it would have failed.
        return "allowed"
    then, status = call.version, call.status
    fields = ("refused_when", "succeeded_when")
    if then is None or call.settled_by or all(then.document[one] == tool.document[one] for one in fields):
        return status
    if call.result is None or status not in (*WITH_RESULT, "refused", "unknown"):
        return status
    if (status == "refused" and then.refuses(call.result)) or (status == "succeeded" and then.succeeds(call.result)):
        status = "returned"
    return changes.interpret(tool, Outcome(status, result=call.result)).status  # type: ignore[arg-type]


def _waited_for_its_rules(call: RecordedCall) -> bool:
    """Such a call held its business key and caps while its facts were read, even if a rule then blocked it."""
    return bool(call.rulings.rules) and _has_rules_that_wait(call)


def _has_not_reached_its_rules(call: RecordedCall) -> bool:
    """Such as a payment behind an unanswered question. What its rules will read has not all happened yet."""
    is_waiting = call.status == "queued" or call.reason == "expired"
    return is_waiting and call.was.status != "held" and not call.rulings.rules and _has_rules_that_wait(call)


def _has_rules_that_wait(call: RecordedCall) -> bool:
    rulebook = call.version.rulebook if call.version else Rulebook()
    return call.mode == "execute" and bool(rulebook.facts or "calls" in rulebook.uses)


def _settled_at(call: RecordedCall, otherwise: datetime) -> datetime:
    """A write that was `unknown` held its business key until a person settled it."""
    events = Event.objects.filter(call=call.id, kind="settled") if call.settled_by else None
    return (events is not None and events.values_list("at", flat=True).last()) or otherwise


def _was_released(claim: needs.Claim, call: RecordedCall) -> bool:
    """Whether a person had freed that business key by the time of this call."""
    if call.mode != "execute" or call.was.reason in ("duplicate", "key_conflict"):
        return False
    return Event.objects.filter(call=claim.holder, kind="key_released", at__lte=call.at).exists()


def _ownership_then(call: RecordedCall, resource_type: str, resource_id: str) -> Any:
    """What the gate found at the time, or None if it did not check that resource."""
    was, then = call.was, call.version
    is_ownership = was.reason in facts.OWNERSHIP_REASONS
    stopped_before = was.reason and not is_ownership and REASONS[was.reason].stage in _STAGES_BEFORE_OWNERSHIP
    if then is None or call.arguments is None or stopped_before:
        return None
    for resource in claims.named_by(then, call.arguments):
        if (resource.type, resource.id) == (resource_type, resource_id):
            return next((one.code for one in was.problems if is_ownership and one.path == resource.path), "owned")
    return None


def _is_the_read(fetched: FactRead, read: Candidate) -> bool:
    return fetched.tool == read.name and fetched.arguments == read.proposed.arguments


def _learn(fact: Fact, fetched: FactRead, read: Candidate, known: facts.Facts) -> Gap | None:
    assert read.tool
    status = fetched.status
    if status in WITH_RESULT:
        status = changes.interpret(read.tool, Outcome(status, result=fetched.result)).status
    if read.tool.can_rely_on(status) and omissions.is_whole(fetched.result):
        known.add(fact.name, fetched.id, fetched.result, fetched.result)
        return None
    is_ownership = fetched.reason in facts.OWNERSHIP_REASONS
    known.failures[fact.name] = Block(fetched.reason if fetched.reason and is_ownership else "facts_unavailable")
    return "erased" if fetched.result == omissions.ERASED else "no_fact" if status in UNENDED else None


def _lacked_it_then(call: RecordedCall, tool: ToolDefinition) -> bool:
    """Whether the gate itself could not get these same facts, so that their absence is the verdict."""
    same_facts = call.version is not None and call.version.document["facts"] == tool.document["facts"]
    left_rules_out = any(rule.result == "not_judged" for rule in call.rulings.rules)
    return same_facts and (call.was.reason == "facts_unavailable" or left_rules_out)
