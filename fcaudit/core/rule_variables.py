"""The variables that a tool's expressions can read: `args`, `facts`, `actor`, `said`, `calls` and the rest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fcaudit.core.calls import Json
from fcaudit.core.candidates import Candidate, Position, TurnContext, masked_context, masked_said
from fcaudit.core.needs import CallsSoFar, Conversation, Need, PastCall, Said, SaidSoFar
from fcaudit.core.snapshot import Snapshot
from fcaudit.policy.rules import ExpressionError, Scope


def needs(candidate: Candidate) -> Iterator[Need[Any]]:
    """The conversation is read only for a tool whose expressions use it."""
    assert candidate.tool
    rulebook, turn = candidate.tool.rulebook, candidate.turn_context
    if "said" in rulebook.uses:
        yield SaidSoFar(conversation_of(candidate))
    if "calls" in rulebook.uses or (rulebook.facts and (turn.origin.mode == "check" or not turn.app_runs_lookups)):
        yield _calls_so_far(candidate)


def _calls_so_far(candidate: Candidate) -> CallsSoFar:
    return CallsSoFar(conversation_of(candidate), candidate.seen_by)


def conversation_of(candidate: Candidate) -> Conversation:
    return conversation_in(candidate.turn_context)


def conversation_in(turn: TurnContext) -> Conversation:
    origin = turn.origin
    return Conversation(origin.actor, origin.conversation, turn.run_key, turn.turn_id, origin.mode, turn.bound_key)


class RuleVariables:
    def __init__(self, candidate: Candidate, position: Position, snapshot: Snapshot) -> None:
        assert candidate.tool
        self._candidate, self._snapshot, self._position = candidate, snapshot, position
        turn, uses = candidate.turn_context, candidate.tool.rulebook.uses
        # Why `said` or `calls` cannot be read. This is only noted if just observed rules use it, and otherwise raised.
        self.unreadable: dict[str, ExpressionError] = {}
        self._shared: Json = {
            "actor": turn.origin.actor,
            "roles": list(turn.roles),
            # A turn from a log is judged as of its own time.
            "now": turn.origin.created_at if turn.origin.mode == "check" else snapshot.now,
            "context": turn.context or {},
            "said": self._history("said", self._said) if "said" in uses else [],
            "calls": self._history("calls", self._calls) if "calls" in uses else [],
            "trust_returned": turn.app.catalog.trust_returned,
        }

    def _history(self, name: str, read: Callable[[], list[Any]]) -> list[Any]:
        assert self._candidate.tool
        try:
            return read()
        except ExpressionError as error:
            if name in self._candidate.tool.rulebook.required_variables:
                raise
            self.unreadable[name] = error
            return []

    def scope(self, facts: Mapping[str, Any]) -> Scope:
        return Scope(args=self._candidate.arguments, facts=dict(facts), **self._shared)

    def masked_scope(self, masked_facts: Mapping[str, Any]) -> Scope:
        """The variables with their masks, for filling in messages that are stored and shown."""
        shared = self._shared
        if self.masks_inputs:
            shared = shared | {"said": masked_said(shared["said"]), "context": masked_context(shared["context"])}
        return Scope(args=self._candidate.proposed.arguments or {}, facts=dict(masked_facts), **shared)

    @property
    def masks_inputs(self) -> bool:
        """Whether the expressions read `said` or `context`, and the record hides those."""
        tool, catalog = self._candidate.tool, self._candidate.turn_context.app.catalog
        return bool(tool and tool.rulebook.uses & {"said", "context"} and catalog.any_redaction.argument_rules)

    def past_calls(self) -> Sequence[PastCall]:
        return _whole(self._snapshot[_calls_so_far(self._candidate)])

    def _calls(self) -> list[Json]:
        if self._candidate.rulings.has_gaps:
            raise ExpressionError(
                "The history holds replies that the gate cannot place, so `calls` may be incomplete. "
                "Send the header Fcaudit-Conversation."
            )
        ahead = [
            PastCall(
                id=one.id,
                tool=one.proposed.tool,
                arguments=one.proposed.arguments,
                status=one.status,
                result=one.result,
            )
            for one in self._position.ahead
            if one.ended
        ]
        return [one.for_rules for one in (*self.past_calls(), *ahead) if not one.is_fact]

    def _said(self) -> list[str]:
        turn = self._candidate.turn_context
        turns = list(_whole(self._snapshot[SaidSoFar(conversation_of(self._candidate))]))
        if turn.turn_id.int not in [one.turn_id.int for one in turns]:
            turns.append(Said(turn.turn_id, turn.origin.run, turn.said))
        return merged(turns)


def _whole(history: Sequence[Any] | None) -> Sequence[Any]:
    # With part of it, a rule such as "there was no earlier refund" could pass wrongly.
    if history is None:
        raise ExpressionError("The conversation is too long to be read whole.")
    return history


def merged(turns: Iterable[Said]) -> list[str]:
    """The user's messages, each once. An app may send [a], then [a, b], then [c], and this gives [a, b, c]."""
    said: list[str] = []
    last_run = None
    for turn in (turn for turn in turns if turn.messages):
        messages = list(turn.messages)
        # A new run has a new message, even if the user says the same again.
        said += messages[overlap(said, messages, len(messages) - (turn.run != last_run)) :]
        last_run = turn.run
    return said


def overlap(earlier: list[str], later: list[str], most: int) -> int:
    """How many messages both end `earlier` and start `later`, up to `most`."""
    if most <= 0:
        return 0
    counts = range(min(len(earlier), most), 0, -1)
    return next((n for n in counts if earlier[-n] == later[0] and earlier[-n:] == later[:n]), 0)
