"""What a call stores about its rules, facts and question, in the column `rulings`. Redacted values are masked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

# Starts the name of a conversation's queue. The names of other queues are hexadecimal digests.
CONVERSATION_QUEUE = "in:"


class RuleResult(NamedTuple):
    name: str
    result: Literal["passed", "broken", "error", "not_judged"]
    otherwise: str
    observe: bool
    # A broken rule's message, or what went wrong.
    message: str = ""

    def asks_for(self, otherwise: str) -> bool:
        return (self.result, self.otherwise, self.observe) == ("broken", otherwise, False)


class Confirmation(NamedTuple):
    confirm: bool
    note: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleResults:
    rules: tuple[RuleResult, ...] = ()
    # The call that gave each fact. They are fetched again after a hold.
    facts: Mapping[str, UUID] = field(default_factory=dict)
    # How many calls have been made for its facts in all.
    fetched: int = 0
    # The app cannot be asked to run a read for its facts, as over MCP or behind the proxy.
    no_lookups: bool = False
    proxied: bool = False
    # It was proposed with an API key that is bound to its actor.
    bound_key: bool = False
    # The proxy has no record of part of its request's history, so `calls` may be incomplete.
    has_gaps: bool = False
    # The resource queues that it is in, or was last in.
    lines: tuple[str, ...] = ()
    # When a person's yes last ended a hold.
    let_go_at: datetime | None = None
    # Until when the app may act on that yes: collect the call, or make the read that it wants. A wait for
    # earlier calls of its turn puts it off.
    agreed_until: datetime | None = None
    # `due`: it may not start before it has taken its turn and had its facts read again. `done`: it has.
    recheck: Literal["due", "done"] | None = None
    # Behind the proxy: a person has agreed to it, but the model must make this read and then propose it again.
    wanted_read: str | None = None
    question: str | None = None
    # A digest of the unredacted question. If that changes, say to a higher price, the user's yes no longer counts.
    question_digest: str | None = None
    confirmation: Confirmation | None = None
    # The messages that were put to the reviewer, and a digest of each with its true values. None before that hold.
    review: tuple[str, ...] | None = None
    review_digests: tuple[str, ...] = ()
    # How those words would have read at the start, if that blocked the call as `facts_changed`.
    question_at_start: str | None = None
    review_at_start: tuple[str, ...] = ()
    # For a call whose tool was edited while it was held: the later version that last judged it, the results of that
    # version's rules where they differ, and the buckets of the caps that were added.
    present_version_id: int | None = None
    present_rules: tuple[RuleResult, ...] = ()
    charged_later: tuple[str, ...] = ()
    # What it counts in each bucket of the caps that have `sum_of`. Read and write them through amounts.py.
    amounts: Mapping[str, str] = field(default_factory=dict)
    encrypted_amounts: str | None = None
    # Rules have now blocked this same call too often, which stopped the run.
    stops_run: bool = False
    # For a fact's own call: the arguments that were made from redacted values.
    masked_arguments: tuple[str, ...] = ()
    # For a fact's own call: the most bytes that its result may have, where its tool has many facts.
    largest_result: int | None = None
    # For a call that ended as `unknown`: see `_keep_secret_digests` in changes.py.
    secret_digests: str | None = None
    # If the app keeps words: see secrets_in_words.py.
    result_digests: str | None = None

    @property
    def for_reviewer(self) -> tuple[str, ...]:
        """What a reviewer is shown, or was. A call that an earlier release held has only its rules' results."""
        if self.review is not None:
            return self.review
        return tuple(one.message for one in self.asking_for_review)

    @property
    def asking_for_review(self) -> list[RuleResult]:
        return [one for one in (*self.rules, *self.present_rules) if one.asks_for("review")]


NO_RULE_RESULTS = RuleResults()
