"""A call as the checks see it: with its tool, its true arguments, and what those name and claim."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from fcaudit.checks import names
from fcaudit.checks.arguments import Checked, check_arguments
from fcaudit.checks.definition import ToolDefinition
from fcaudit.checks.jsontext import dumps, printable
from fcaudit.core import claims
from fcaudit.core.apps import AppSetup, RegisteredTool
from fcaudit.core.calls import Call, Json, Origin, Proposed
from fcaudit.core.claims import ClaimRequest
from fcaudit.core.resources import Resource, named_by
from fcaudit.dialects import ProposedCall

LONGEST_NAME = 255


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    """What all the calls of a turn have in common."""

    app: AppSetup
    origin: Origin
    turn_id: UUID
    roles: Collection[str] = ()
    allowed_tools: Collection[str] | None = None
    truncated: bool = False
    # Identifies the run and actor, within which a write without a business key is unique.
    claim_run: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    """Where a call stands in its turn and its run."""

    position: int = 0
    # The limit that has stopped the run.
    run_limit: str | None = None
    # It is part of a sequence of writes that the model has just made.
    repeats_sequence: bool = False
    # The earlier calls of the turn, as they have been judged.
    ahead: Sequence[Call] = ()
    # Its claim was deferred, and those calls have now ended.
    deferred: bool = False


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Candidate:
    circumstances: Circumstances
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

    @property
    def arguments(self) -> Json:
        return self.checked.arguments or {}


def read(circumstances: Circumstances, call: ProposedCall) -> Candidate:
    """All the costly work on a proposed call, which needs no stored state and so is done once."""
    registered = circumstances.app.catalog.tools.get(call.name) if call.is_function else None
    if registered is None:
        return _without_tool(circumstances, call)
    tool = registered.definition
    checked, redact = check_arguments(tool, call.arguments), tool.redact
    true = checked.arguments
    proposed = Proposed(
        tool=call.name,
        raw_arguments=dumps(redact.raw(call.arguments)),
        reply_address=call.wire,
        tool_version_id=registered.version_id,
        is_write=tool.is_write,
        handler_type=tool.handler.type,
        arguments=None if true is None else redact.arguments(true),
        fixups=tuple(fixup.as_json() for fixup in redact.fixups(checked.fixups, true)),
        undeclared=tuple(printable(redact.text(name, true), LONGEST_NAME) for name in checked.undeclared),
    )
    return with_tool(circumstances, proposed, tool, checked)


def recorded(app: AppSetup, call: Call, tool: ToolDefinition) -> Candidate:
    """A call that has not ended, to be checked again."""
    claim_run = call.footprint.run if call.footprint else ""
    circumstances = Circumstances(app=app, origin=call.origin, turn_id=call.turn_id, claim_run=claim_run)
    return with_tool(circumstances, call.proposed, tool, Checked(true_arguments(app, call)))


def true_arguments(app: AppSetup, call: Call) -> Any:
    return app.decrypt(call.encrypted_arguments) if call.encrypted_arguments else call.proposed.arguments


def with_tool(circumstances: Circumstances, proposed: Proposed, tool: ToolDefinition, checked: Checked) -> Candidate:
    app, arguments = circumstances.app, checked.arguments
    resources: tuple[Resource, ...] = ()
    claim = ClaimRequest()
    if arguments is not None and (not checked.reason or tool.observe):
        resources = named_by(tool, arguments)
        claim = claims.request(app.digest, tool, circumstances.origin.actor, arguments, circumstances.claim_run)
    return Candidate(
        circumstances=circumstances,
        proposed=proposed,
        name=proposed.tool,
        registered=app.catalog.tools.get(proposed.tool),
        tool=tool,
        checked=checked,
        resources=resources,
        resource_digests=frozenset(app.digest(one.type, one.id)[:20] for one in resources),
        claim=claim,
    )


def _without_tool(circumstances: Circumstances, call: ProposedCall) -> Candidate:
    catalog = circumstances.app.catalog
    permitted = catalog.permitted(circumstances.roles, circumstances.allowed_tools)
    # A model may write its arguments into the name.
    name = catalog.any_redaction.name(call.name, call.arguments)
    shown, masked = printable(name, LONGEST_NAME), name != call.name
    proposed = Proposed(
        tool=shown,
        raw_name=None if masked or shown == name else dumps(name),
        raw_arguments=dumps(catalog.any_redaction.raw(call.arguments)),
        reply_address={**call.wire, "name": shown} if masked else call.wire,
        suggestion=names.suggest(call.name, permitted) if call.is_function else None,
    )
    return Candidate(circumstances=circumstances, proposed=proposed, name=name)
