"""Ends a call, or settles it, with all that this means for its key, its caps and what it grants."""

from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID

from fcaudit.core import end_states, mcp_replies, outcomes, secrets_in_words, unknown_writes
from fcaudit.core.apps import AppSetup
from fcaudit.core.calls import WITH_RESULT, Call, Ended, Json
from fcaudit.core.candidates import LONGEST_NAME, arguments_to_mask, masking
from fcaudit.core.claims import as_id
from fcaudit.core.needs import CallById, Definition, EverRecorded, GrantsOf, TurnById
from fcaudit.core.outcomes import OVER_ITS_SHARE, PERHAPS_A_REFUSAL, Outcome
from fcaudit.core.snapshot import Snapshot, Steps
from fcaudit.core.transitions import (
    Effect,
    ExpireKey,
    FreeCaps,
    FreeKey,
    Grant,
    KeepTrueResult,
    ReviseGrant,
    StartCapWindows,
    move,
)
from fcaudit.errors import Damaged, NotFound
from fcaudit.policy import omissions
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.definition.values import ResourceRule
from fcaudit.policy.jsontext import dumps, find_unsafe_values, plain, printable
from fcaudit.policy.redaction import MASK, Redaction, digests_of, find_by_digest

_SECRET_DIGESTS = "secret digests"
_LONGEST_MESSAGE = 2000


class Shown(NamedTuple):
    """An outcome's result and message, as the record may show them."""

    result: Any
    message: str
    mcp_reply: Json | None = None


class Change:
    """One call that an operation is about to change, with the version of the tool that judged it."""

    def __init__(self, snapshot: Snapshot, call: Call, by: str) -> None:
        self.snapshot, self.call, self.by = snapshot, call, by
        self.now = snapshot.now

    @classmethod
    def of(cls, snapshot: Snapshot, call_id: UUID, by: str) -> Steps["Change"]:
        yield [CallById(call_id)]
        if (call := snapshot[CallById(call_id)]) is None:
            raise NotFound("There is no such call.")
        if call.proposed.tool_version_id is not None:
            yield [Definition(call.proposed.tool_version_id)]
        return cls(snapshot, snapshot.call(call_id), by)

    @property
    def tool(self) -> ToolDefinition:
        assert self.call.proposed.tool_version_id is not None
        tool = self.snapshot[Definition(self.call.proposed.tool_version_id)]
        return masking(tool, self.call.rulings.masked_arguments)

    @property
    def has_caps(self) -> bool:
        rulings = self.call.rulings
        return bool(self.tool.caps or rulings.charged_later or rulings.amounts or rulings.encrypted_amounts)

    def to(self, after: Call, kind: str, data: Json | None = None, *effects: Effect) -> Call:
        """Store `after`, with an audit event of this kind."""
        return self.snapshot.apply(move(self.call, after, kind, self.by, data, *effects))

    def end(
        self, ended: Ended, kind: str | None = None, data: Json | None = None, after: Call | None = None, *also: Effect
    ) -> Call:
        """End the call without a result. `after` is the call with any other changes to store."""
        after, effects = after or self.call, list[Effect]()
        if ended.status == "unknown" and not after.duplicate_of:
            after = _keep_secret_digests(self.snapshot.app, after, self.tool.redact)
        if ended.status != "unknown":
            # Only a write that is known to have had no effect frees its key and caps. It keeps the key while its
            # request is open, because the tool may yet contradict a person who said that it did not happen.
            keep_key = after.attempts.has_open_request(self.now)
            effects = [] if after.duplicate_of else self.freeing(keep_key=keep_key)
            after = after if keep_key else not_listening(after)
        elif after.proposed.effect == "undeclared":
            ended, effects = end_states.free_to_retry(ended), [] if self.tool.key else [FreeKey()]
        elif not after.duplicate_of:
            effects = unknown_writes.on_unknown(self.snapshot.app.digest, after)
        return self.to(self._ended(after, ended), kind or ended.status, data, *effects, *also)

    def abandon(self, ended: Ended) -> Call:
        """End the call instead of starting it.

        If an earlier attempt was made, it ends as `failed` and not `blocked`, or as `unknown` if that may have had an
        effect.
        """
        attempts = self.call.attempts
        if attempts.doubt:
            ended = end_states.unsuccessful(self.now, "unknown", attempts.doubt.reason, attempts.last_error)
        elif attempts.count and ended.status == "blocked":
            ended = end_states.unsuccessful(
                self.now, "failed", "tool_error", f"The next try was stopped: {ended.reason}."
            )
        return self.end(ended)

    def fail_as_damaged(self, error: Damaged) -> Call:
        return self.abandon(end_states.unsuccessful(self.now, "failed", "tool_error", error.message))

    def conclude(
        self, outcome: Outcome, arguments: Json | None, kind: str | None = None, after: Call | None = None
    ) -> Steps[Call]:
        """End or settle the call with what its handler, or a person, reports. `arguments` are the true ones."""
        outcome = _within_its_share(outcome, self.call.rulings.largest_result)
        shown = visible(self.tool, outcome, arguments)
        if outcome.mcp_reply and not self.call.fact_for:
            shown = shown._replace(mcp_reply=mcp_replies.shown(outcome.mcp_reply, self.tool.redact, arguments))
        return (yield from self.conclude_as(outcome, shown, kind, after))

    def conclude_as(
        self, outcome: Outcome, shown: Shown, kind: str | None, after: Call | None, details: Json | None = None
    ) -> Steps[Call]:
        """The record gets `shown`, and its event `details`. Grants and rules read the outcome's true result."""
        result, message = shown.result, shown.message
        # `result` has unsafe values, such as NUL, spelled out as text, so the event keeps the exact original.
        is_unsafe = not self.tool.redact and any(find_unsafe_values(outcome.result))
        data: Json = (details or {}) | ({"raw_result": dumps(outcome.result)} if is_unsafe else {})
        may_grant = outcome.may_grant and self.tool.can_rely_on(outcome.status)
        revisions, revised = yield from self.revised_grants(outcome.result if may_grant else None)
        data |= revised
        if outcome.status not in WITH_RESULT:
            ended = end_states.unsuccessful(self.now, outcome.status, outcome.reason or "tool_error", message)
            ended = yield from self._passing_on(ended, shown.mcp_reply)
            return self.end(ended, kind, data or None, after, *revisions)
        grants: list[Grant] = []
        if self.tool.grants and may_grant:
            grants, data["grants"] = yield from self.grants(outcome.result)
        after = secrets_in_words.noted(self.snapshot.app, after or self.call, self.tool.redact, outcome.result)
        # A person who sees "accepted" at the bank may settle a refund that no read shows yet. So it stays in its queues
        # until its request closes.
        if not (kind == "settled" and after.in_line and after.attempts.has_open_request(self.now)):
            after = not_listening(after)
        ended = yield from self._passing_on(end_states.with_result(self.now, outcome.status, result), shown.mcp_reply)
        after = self._ended(after, ended)
        for_rules = yield from self._for_rules(outcome, result)
        return self.to(
            after, kind or outcome.status, data or None, *self._confirming(), *grants, *revisions, *for_rules
        )

    def shown_later(self, outcome: Outcome) -> Shown:
        """For an outcome that is reported after the call has ended, when its true arguments are gone."""
        tool = self.tool
        if not tool.redact.argument_rules:
            return visible(tool, outcome, {})
        # Masking a result rewrites JSON text inside it, which can spell a secret anew.
        values = [outcome.message, tool.redact.result(outcome.result, {})]
        if (found := _find_secrets(self.snapshot.app, self.call, values)) is None:
            return visible(tool, outcome, None)
        return visible(replace(tool, redact=replace(tool.redact, other_secrets=tuple(found))), outcome, {})

    def freeing(self, *, keep_key: bool = False) -> list[Effect]:
        return [
            *([FreeKey()] if self.tool.is_write and not keep_key else []),
            *([FreeCaps()] if self.has_caps else []),
        ]

    def _ended(self, after: Call, ended: Ended) -> Call:
        if isinstance(before := self.call.state, Ended):
            # When it ended, and what the model read, stay as they were.
            ended = replace(ended, at=before.at, model_reply=before.model_reply)
        return replace(after, state=ended)

    def _passing_on(self, ended: Ended, mcp_reply: Json | None) -> Steps[Ended]:
        """A reply may hold megabytes of images, so it is stored whole only for an MCP client, which can take it."""
        if mcp_reply is None:
            return ended
        yield [TurnById(self.call.turn_id)]
        turn = self.snapshot[TurnById(self.call.turn_id)]
        return end_states.with_mcp_reply(ended, mcp_reply, keep_whole=turn is not None and turn.dialect == "mcp")

    def _confirming(self) -> list[Effect]:
        """The effects of a result: `key_ttl_s` and the caps' windows count from now."""
        tool, effects = self.tool, list[Effect]()
        if self.has_caps:
            effects.append(StartCapWindows())
        if tool.is_write and tool.key_ttl_s:
            effects.append(ExpireKey(self.now + timedelta(seconds=tool.key_ttl_s)))
        return effects

    def _for_rules(self, outcome: Outcome, shown: Any) -> Steps[list[Effect]]:
        """Rules compare true values, so a fact whose record shows masks is kept for the call that asked for it."""
        if self.call.fact_for is None or (true_result := plain(outcome.result)) == shown:
            return []
        yield [CallById(self.call.fact_for)]
        is_wanted = not self.snapshot.call(self.call.fact_for).ended
        return (
            [KeepTrueResult(self.snapshot.app.encrypt(true_result, "fact result", self.call.id))] if is_wanted else []
        )

    def grants(self, result: Any) -> Steps[tuple[list[Grant], list[Json]]]:
        """What the call created for its actor and, for the audit, what each rule found."""
        usable = [(rule, _ids_in(result, rule)) for rule in self.tool.grants]
        yield [EverRecorded(rule.type, one) for rule, ids in usable for one in ids]
        grants: dict[Grant, None] = {}
        report = []
        for rule, ids in usable:
            before = len(grants)
            if self.call.origin.actor:
                fresh = (one for one in ids if not self.snapshot[EverRecorded(rule.type, one)])
                grants |= dict.fromkeys(Grant(rule.type, one) for one in fresh)
            report.append(
                {"path": rule.path.text, "type": rule.type, "found": len(ids), "granted": len(grants) - before}
            )
        return list(grants), report

    def revised_grants(self, result: Any) -> Steps[tuple[list[Effect], Json]]:
        """When `result` takes the place of a settled one, the call's earlier grants hold only if it names them too.

        Also gives what changed, for the audit.
        """
        call = self.call
        if not (call.review.settled_by and self.tool.grants and call.origin.actor):
            return [], {}
        yield [earlier := GrantsOf(call.id, call.origin.actor)]
        named = self._resources_in(result)
        # An id that the tool redacts stays out of the event.
        shown = self._resources_in(call.result) | self._resources_in(
            self.shown_later(outcomes.succeeded(result)).result
        )
        effects: list[Effect] = []
        data: Json = {}
        for resource, was_in_force in sorted(self.snapshot[earlier].items()):
            if (in_force := resource in named) != was_in_force:
                effects.append(ReviseGrant(*resource, in_force))
                record = {"type": resource[0], "id": resource[1] if resource in shown else MASK}
                data.setdefault("ownership_restored" if in_force else "ownership_revoked", []).append(record)
        return effects, data

    def _resources_in(self, result: Any) -> set[tuple[str, str]]:
        return {(rule.type, one) for rule in self.tool.grants for one in _ids_in(result, rule)}


def _ids_in(result: Any, rule: ResourceRule) -> list[str]:
    ids = {as_id(value) for _, value in rule.path.find(result, misshapen=False)}
    return sorted(filter(_can_be_stored, filter(None, ids)))


def not_listening(call: Call) -> Call:
    return replace(call, attempts=replace(call.attempts, listening_until=None))


def _within_its_share(outcome: Outcome, largest: int | None) -> Outcome:
    if largest is None or len(dumps(outcome.result)) <= largest:
        return outcome
    return outcomes.not_done(f"Its result is over {largest:,} bytes, {OVER_ITS_SHARE}")


def _can_be_stored(resource_id: str) -> bool:
    is_whole = MASK not in resource_id and not omissions.is_marker(resource_id)
    return is_whole and len(resource_id) <= LONGEST_NAME and plain(resource_id) == resource_id


def interpret(tool: ToolDefinition, outcome: Outcome) -> Outcome:
    """Apply the tool's `refused_when` and `succeeded_when`. A read is never `unknown`, as it changes nothing."""
    has_result = outcome.status in WITH_RESULT or outcome.result is not None
    is_readable = not omissions.is_marker(outcome.result)
    if has_result and is_readable and tool.refuses(outcome.result):
        words = _words(outcome.result)
        return Outcome("refused", "business_refusal", outcome.result, words, mcp_reply=outcome.mcp_reply)
    if outcome.status in WITH_RESULT and tool.refused_when and not omissions.is_whole(outcome.result):
        outcome = outcomes.in_doubt(PERHAPS_A_REFUSAL)
    if outcome.status == "returned" and is_readable and tool.succeeds(outcome.result):
        return outcomes.succeeded(outcome.result)
    if outcome.status == "unknown" and (not tool.is_write or _is_mcp_failure(tool, outcome)):
        return replace(outcome, status="failed", reason=outcome.reason or "tool_error", result=None, listening_s=0)
    return outcome


def _is_mcp_failure(tool: ToolDefinition, outcome: Outcome) -> bool:
    """MCP has the one flag `isError` for "no such folder" and for "the payment provider timed out".

    A write that a business key or a cap guards may be the second, and stays `unknown`. Any other may be tried again.
    """
    is_guarded = tool.key or tool.caps
    return bool(outcome.mcp_reply and outcome.mcp_reply["isError"] and not is_guarded)


def visible(tool: ToolDefinition, outcome: Outcome, arguments: Json | None) -> Shown:
    """An outcome's result and message, redacted.

    Without the true `arguments`, a copy of a secret cannot be found, so both are masked whole.
    """
    if arguments is None and tool.redact.argument_rules:
        return Shown(None if outcome.result is None else MASK, outcome.message and MASK)
    result, message = plain(tool.redact.result(outcome.result, arguments)), outcome.message
    if outcome.status == "refused" and outcome.result is not None and message == _words(outcome.result):
        message = _words(result)
    return Shown(result, printable(tool.redact.text(message, arguments), _LONGEST_MESSAGE))


def _words(result: Any) -> str:
    message = result.get("message") if isinstance(result, dict) else result
    return message if isinstance(message, str) else dumps(result)


def _keep_secret_digests(app: AppSetup, call: Call, redact: Redaction) -> Call:
    """A call's true arguments are erased when it ends, but an `unknown` call still gets notes and late answers.

    So it keeps keyed digests of its redacted values. With them, "Card 4111… was charged" loses the number and no more.
    The digests are encrypted, as they show how long each secret is.
    """
    if not call.encrypted_arguments or (arguments := arguments_to_mask(app, call)) is None:
        return call
    encrypted = app.encrypt(digests_of(redact.spellings(arguments), _digest_key(app, call)), _SECRET_DIGESTS, call.id)
    return replace(call, rulings=replace(call.rulings, secret_digests=encrypted))


def _find_secrets(app: AppSetup, call: Call, values: list[Any]) -> list[str] | None:
    """The call's secrets that occur in these values. None if that cannot be told."""
    if call.rulings.secret_digests is None:
        return None
    try:
        return find_by_digest(
            app.decrypt(call.rulings.secret_digests, _SECRET_DIGESTS, call.id), _digest_key(app, call), values
        )
    except Damaged:
        return None


def _digest_key(app: AppSetup, call: Call) -> bytes:
    return app.digest(_SECRET_DIGESTS, str(call.id)).encode()
