"""A candidate is a call as the checks see it: its tool, its unredacted arguments, and what it needs to claim.

`read` makes one from a model's proposal, and `recorded` from a stored call. Throughout the core, a "true" value is one
without redaction's masks.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any
from uuid import UUID

from fcaudit.core import claims
from fcaudit.core.apps import AppSetup, RegisteredTool
from fcaudit.core.calls import Call, Json, Origin, Proposed
from fcaudit.core.claims import ClaimRequest, Resource, digests, named_by
from fcaudit.core.needs import Claim, UseOfCap
from fcaudit.core.outcomes import Outcome
from fcaudit.core.rule_results import NO_RULE_RESULTS, RuleResults
from fcaudit.core.turns import Turn
from fcaudit.core.verdicts import Block
from fcaudit.errors import Damaged
from fcaudit.policy import names
from fcaudit.policy.arguments import Checked, check_arguments
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.jsontext import dumps, find_unsafe_values, printable
from fcaudit.policy.paths import Path, embedded
from fcaudit.policy.redaction import MASK, Echoes, Redaction, could_be_masked_from, could_hold_a_secret
from fcaudit.providers.dialects import ProposedCall

LONGEST_NAME = 255


@dataclass(frozen=True, slots=True)
class Proxied:
    """What the proxy knows of the request that led to a turn."""

    # Stands in for the run, within which a write without a business key is unique. A retried request has the same one.
    claims: str
    # False for the first request of a conversation, if it names no actor and no conversation.
    can_tell_a_retry: bool
    # The history has model replies that the gate has no record of, so the recorded conversation may lack some calls.
    has_gaps: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnContext:
    """What all the calls of a turn have in common."""

    app: AppSetup
    origin: Origin
    turn_id: UUID
    roles: Collection[str] = ()
    allowed_tools: Collection[str] | None = None
    truncated: bool = False
    finish_reason: str | None = None
    # Identifies the run and actor, within which a write without a business key is unique.
    claim_run: str = ""
    run_key: str | None = None
    # The user's messages that came with this turn, unredacted.
    said: Sequence[str] = ()
    context: Json | None = None
    # Whether the app can be asked to run a read that fetches a fact. Over MCP it cannot.
    app_runs_lookups: bool = True
    # Behind the proxy, the app gets all the calls that it runs in one response.
    proxied: Proxied | None = None
    # The turn came with an API key that is bound to one actor, who is trusted less than the app.
    bound_key: bool = False
    # The call fetches a fact, so the model did not propose it.
    for_fact: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Position:
    """Where a call stands in its turn and its run."""

    # The limit that has stopped the run.
    run_limit: str | None = None
    # The earlier calls of the turn, as they have been judged.
    ahead: Sequence[Call] = ()
    # Some of those must end before it starts.
    behind_others: bool = False
    # It holds its key and caps, and has nothing left to wait for.
    has_claimed: bool = False
    # It has had an attempt already.
    is_retry: bool = False
    # An earlier attempt may have had an effect.
    in_doubt: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class InLog:
    """For a replay: what a call would claim, and what the log's earlier turns have already claimed."""

    request: ClaimRequest
    # Those of all the turn's calls, by position.
    requests_of_turn: Sequence[ClaimRequest]
    claim: Claim | None
    spent: Mapping[UseOfCap, Decimal]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Candidate:
    turn_context: TurnContext
    proposed: Proposed
    # The name as the model wrote it, but for redaction.
    name: str
    # What is registered under that name now, and the version that judges the call. They differ only after a wait.
    registered: RegisteredTool | None = None
    tool: ToolDefinition | None = None
    checked: Checked = Checked(None)
    resources: tuple[Resource, ...] = ()
    resource_digests: frozenset[str] = frozenset()
    claim: ClaimRequest = ClaimRequest()
    # What the rules made of it last time, and whether a reviewer has approved it since.
    rulings: RuleResults = NO_RULE_RESULTS
    approved: bool = False
    # For a call that is judged again: its id and revision. See `QueueFor.seen_by`.
    seen_by: tuple[UUID, int] | None = None
    # Its facts once they are fetched: unredacted, redacted, and the reasons why any are missing.
    facts: Mapping[str, Any] | None = None
    masked_facts: Mapping[str, Any] | None = None
    fact_failures: Mapping[str, Block] = field(default_factory=dict)
    # The same call under its tool's present version, if that was edited while the call was held.
    present: "Candidate | None" = None
    # The earlier call that the proxy knows this one to repeat, where no key would show that.
    repeats: UUID | None = None
    # In a replay: how the log says that it ended, with the result as that may be shown.
    logged: Outcome | None = None
    # In a replay this is used in place of `claim`, so that a log never touches live keys and caps.
    in_log: InLog | None = None

    @property
    def arguments(self) -> Json:
        return self.checked.arguments or {}

    @property
    def request(self) -> ClaimRequest:
        """What it would claim, among live calls or among those of its log."""
        return self.in_log.request if self.in_log else self.claim

    @property
    def versions(self) -> list["Candidate"]:
        """The call under each version whose policy it must pass."""
        present = self.present
        return [self, present] if present and present.tool and not present.tool.observe else [self]

    @property
    def reads_calls(self) -> bool:
        """Whether its rules read `calls`, so that it must wait for the earlier calls of its conversation to end.

        A fact's read never waits for that: the call that asked for it is one of them.
        """
        return self.tool is not None and "calls" in self.tool.rulebook.uses and not self.turn_context.for_fact


def read(turn_context: TurnContext, call: ProposedCall) -> Candidate:
    """Parse, validate and redact a proposed call. This is costly but needs no stored state, so it is done only once."""
    can_have_tool = call.is_function or (turn_context.proxied and call.is_named)
    registered = turn_context.app.catalog.tools.get(call.name) if can_have_tool else None
    if registered is None or registered.definition.internal:
        return _without_tool(turn_context, call)
    candidate = _read(turn_context, call, registered, registered.definition)
    # A call that can be held may meet facts and rules that are added meanwhile.
    may_meet_rules = registered.definition.rulebook or registered.definition.approval
    if may_meet_rules and not turn_context.app_runs_lookups:
        candidate = replace(candidate, rulings=RuleResults(no_lookups=True, proxied=turn_context.proxied is not None))
    if turn_context.bound_key:
        candidate = replace(candidate, rulings=replace(candidate.rulings, bound_key=True))
    if may_meet_rules and turn_context.proxied and turn_context.proxied.has_gaps:
        candidate = replace(candidate, rulings=replace(candidate.rulings, has_gaps=True))
    return candidate


def read_all(turn_context: TurnContext, calls: Sequence[ProposedCall]) -> list[Candidate]:
    """Read a turn's calls, masking one call's secrets in the others too.

    A model may pay with a card and, in the same turn, write its number into a note.
    """
    found = [read(turn_context, call) for call in calls]
    if len(calls) < 2 or not turn_context.app.catalog.any_redaction.argument_rules:
        return found
    secrets = tuple(secret for call, one in zip(calls, found, strict=True) for secret in _secrets_of(call, one))
    echoes = Echoes(list(secrets))
    return [_without_copies(call, one, secrets, echoes) for call, one in zip(calls, found, strict=True)]


def _secrets_of(call: ProposedCall, candidate: Candidate) -> list[Any]:
    redact = candidate.tool.redact if candidate.tool else candidate.turn_context.app.catalog.any_redaction
    if not redact.argument_rules:
        return []
    # Normalising may have changed a value, and a copy may have either spelling.
    return [*redact.secrets_in(call.arguments), *redact.secrets_in(candidate.checked.arguments)]


def _without_copies(call: ProposedCall, candidate: Candidate, secrets: tuple[Any, ...], echoes: Echoes) -> Candidate:
    """Each argument that holds a copy is redacted whole, from now until the call ends."""
    turn_context, proposed = candidate.turn_context, candidate.proposed
    if not (candidate.tool and candidate.registered):
        return _without_tool(turn_context, call, secrets)
    if echoes.scrub(shown := [proposed.raw_arguments, proposed.arguments]) == shown:
        return candidate
    readings = [one for one in (proposed.arguments, embedded(call.arguments)) if isinstance(one, dict)]
    copies = {echoes.scrub(name) for one in readings for name, value in one.items() if _has_copy(echoes, value)}
    # If no argument can be named, use a path that matches none. Having any path makes a tool mask its unparsable and
    # undeclared arguments.
    names = tuple(sorted(copies)) or (MASK,)
    tool = masking(candidate.tool, names)
    tool = replace(tool, redact=replace(tool.redact, other_secrets=secrets))
    rulings = replace(candidate.rulings, masked_arguments=names)
    return replace(_read(turn_context, call, candidate.registered, tool), rulings=rulings)


def _has_copy(echoes: Echoes, value: Any) -> bool:
    return any(find_unsafe_values(value)) or echoes.scrub(value) != value


def read_fact(turn_context: TurnContext, call: ProposedCall, masked_arguments: Sequence[str]) -> Candidate:
    """A read that a call's rules ask for. It need not be among the tools that the model was offered."""
    turn_context = replace(turn_context, allowed_tools=None, for_fact=True)
    if (registered := turn_context.app.catalog.tools.get(call.name)) is None or registered.definition.is_write:
        return _without_tool(turn_context, call)
    candidate = _read(turn_context, call, registered, masking(registered.definition, masked_arguments))
    return replace(candidate, rulings=RuleResults(masked_arguments=tuple(masked_arguments)))


def masking(tool: ToolDefinition, arguments: Sequence[str]) -> ToolDefinition:
    """The tool, with these arguments redacted as well."""
    if not arguments:
        return tool
    more = Redaction.of([Path(name, (name,)) for name in arguments], (), tool.schema)
    return replace(tool, redact=Redaction.union([tool.redact, more]))


def _read(turn_context: TurnContext, call: ProposedCall, registered: RegisteredTool, tool: ToolDefinition) -> Candidate:
    checked, redact = check_arguments(tool, call.arguments), tool.redact
    true = checked.arguments
    proposed = Proposed(
        tool=call.name,
        raw_arguments=dumps(redact.raw(call.arguments)),
        reply_address=call.wire,
        tool_version_id=registered.version_id,
        effect=tool.effect,
        handler_type=tool.handler.type,
        arguments=None if true is None else redact.arguments(true),
        fixups=tuple(fixup.as_json() for fixup in redact.fixups(checked.fixups, true)),
        undeclared=tuple(printable(redact.text(name, true), LONGEST_NAME) for name in checked.undeclared),
    )
    return with_tool(turn_context, proposed, tool, checked)


def recorded(app: AppSetup, call: Call, tool: ToolDefinition, turn: Turn | None = None) -> Candidate:
    """A stored call that has not ended, to be checked again. Pass its `turn` if its rules will be judged."""
    turn_context = TurnContext(app=app, origin=call.origin, turn_id=call.turn_id, claim_run=call.claim_run or "")
    if turn:
        said, context = true_inputs(app, turn)
        turn_context = replace(
            turn_context,
            roles=turn.roles or (),
            run_key=turn.run_key,
            said=said or (),
            context=context,
            app_runs_lookups=not call.rulings.no_lookups,
            bound_key=call.rulings.bound_key,
        )
    candidate = with_tool(turn_context, call.proposed, tool, Checked(true_arguments(app, call)))
    approved = call.review.decided_by is not None
    return replace(candidate, rulings=call.rulings, approved=approved, seen_by=(call.id, call.revision))


def with_inputs(turn: Turn, turn_context: TurnContext, calls: Iterable[Candidate]) -> Turn:
    """The turn with its `said` and `context`. If any tool redacts an argument, they are masked and kept encrypted."""
    app, said, context = turn_context.app, list(turn_context.said) or None, turn_context.context
    if not app.catalog.any_redaction.argument_rules:
        return replace(turn, said=said, context=context)
    encrypted = app.encrypt({"said": said, "context": context}, "turn inputs", turn.id) if said or context else None
    secrets = [secret for call in calls if call.tool for secret in call.tool.redact.secrets_in(call.checked.arguments)]
    echoes = Echoes(secrets)
    return replace(
        turn,
        said=said and masked_said(said),
        context=_scrubbed(echoes, context and masked_context(context)),
        metadata=_scrubbed(echoes, turn.metadata),
        encrypted_inputs=encrypted,
    )


def masked_said(said: Sequence[str]) -> list[str]:
    """All of it is masked: the user may type a card number now that only a later call shows to be a secret."""
    return [MASK] * len(said)


def masked_context(context: Json) -> Json:
    """Any value that could be a secret is masked, since the call that redacts it may come in another turn."""
    return {name: MASK if could_hold_a_secret(value) else value for name, value in context.items()}


def _scrubbed(echoes: Echoes, fields: Json | None) -> Json | None:
    scrubbed = echoes.scrub(fields)
    return {MASK: MASK} if scrubbed is MASK else scrubbed


def true_inputs(app: AppSetup, turn: Turn) -> tuple[list[str] | None, Json | None]:
    if turn.encrypted_inputs is None:
        return turn.said, turn.context
    inputs = app.decrypt(turn.encrypted_inputs, "turn inputs", turn.id)
    return inputs["said"], inputs["context"]


def true_arguments(app: AppSetup, call: Call) -> Any:
    if not call.encrypted_arguments:
        return call.proposed.arguments
    arguments = app.decrypt(call.encrypted_arguments, "call arguments", call.id)
    # Earlier releases did not bind a ciphertext to its row, so it could have been copied from another call.
    if not could_be_masked_from(call.proposed.arguments, arguments):
        raise Damaged("call arguments")
    return arguments


def arguments_to_mask(app: AppSetup, call: Call) -> Any:
    """The true arguments, to mask their copies in an outcome. None if they are damaged: then all of it is masked."""
    try:
        return true_arguments(app, call)
    except Damaged:
        return None


def with_tool(turn_context: TurnContext, proposed: Proposed, tool: ToolDefinition, checked: Checked) -> Candidate:
    app, arguments = turn_context.app, checked.arguments
    resources: tuple[Resource, ...] = ()
    claim = ClaimRequest()
    if arguments is not None and (not checked.reason or tool.observe):
        resources = named_by(tool, arguments)
        claim = claims.request(app.digest, tool, turn_context.origin.actor, arguments, turn_context.claim_run)
    return Candidate(
        turn_context=turn_context,
        proposed=proposed,
        name=proposed.tool,
        registered=app.catalog.tools.get(proposed.tool),
        tool=tool,
        checked=checked,
        resources=resources,
        resource_digests=digests(app.digest, resources),
        claim=claim,
    )


def _without_tool(turn_context: TurnContext, call: ProposedCall, other_secrets: tuple[Any, ...] = ()) -> Candidate:
    catalog = turn_context.app.catalog
    permitted = catalog.permitted(turn_context.roles, turn_context.allowed_tools)
    redact = replace(catalog.any_redaction, other_secrets=other_secrets)
    # A model may write its arguments into the name.
    name = redact.name(call.name, call.arguments)
    shown, masked = printable(name, LONGEST_NAME), name != call.name
    proposed = Proposed(
        tool=shown,
        raw_name=None if masked or shown == name else dumps(name),
        raw_arguments=dumps(redact.raw(call.arguments)),
        reply_address={**call.wire, "name": shown} if masked else call.wire,
        suggestion=names.suggest(call.name, permitted) if call.is_function else None,
    )
    return Candidate(turn_context=turn_context, proposed=proposed, name=name)
