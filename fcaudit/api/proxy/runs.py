"""Works out which conversation and run a proxied request belongs to, and whether it is a retry.

A write runs once in a run. A history that holds one of the gate's replies gives the same run each time that it is
sent, so its retry is safe. The first request of a conversation holds none. It is taken for a retry if the same named
actor sent the same messages before, and nothing shows that the app got the answer.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Exists, OuterRef
from django.utils import timezone

from fcaudit import models
from fcaudit.core import candidates
from fcaudit.core.admission import Submission
from fcaudit.core.calls import UNENDED
from fcaudit.core.candidates import Candidate
from fcaudit.engine.store import following
from fcaudit.models import Reply
from fcaudit.policy.jsontext import canonical
from fcaudit.providers.messages import Replied, UserMessage
from fcaudit.providers.values import Json
from fcaudit.registry.keys import Caller

# For so long, an actor's same words can be a retry.
RETRY_WINDOW = timedelta(hours=12)
_MOST_REPLIES = 100
_OPEN = (*UNENDED, "unknown")
_DONE = ("succeeded", "returned")


@dataclass(frozen=True, kw_only=True)
class ProxyCaller:
    """Who makes a proxied request: the API key, and what the app says of its user in the headers."""

    caller: Caller
    actor: str | None
    # Only if the app names it.
    conversation: str | None = None
    roles: list[str] | None = None
    context: Json | None = None
    # The header `Fcaudit-Said`.
    said: str | None = None
    trusts_user_messages: bool = False

    @property
    def possible_actors(self) -> list[str | None]:
        """The actors under which earlier replies may be stored: a chat may begin before its user logs in.

        An API key that is bound to an actor sees only that actor's.
        """
        return [self.actor] if self.actor is None or self.caller.actor else [self.actor, None]

    @property
    def scope_of_replies(self) -> str | None:
        """Replies are recognised only within this scope, which keeps an actor-bound API key's apart from the app's."""
        return self.caller.own_name(self.conversation or "") or None

    def vouched_for(self, user_messages: Sequence[str]) -> list[str]:
        """What rules may take for the user's own words.

        A message with the user's role may be a framework's: a summary of the history, or the prompt for a sub-agent.
        """
        if self.said is not None:
            return [self.said]
        return list(filter(None, user_messages)) if self.trusts_user_messages else []

    def turn_fields(self) -> dict[str, Any]:
        return {"actor": self.actor, "roles": self.roles, "context": self.context}


@dataclass(frozen=True, kw_only=True)
class RunPosition:
    """The conversation and the run of a request."""

    conversation: str
    run: str
    # The latest of the gate's replies in the request's history.
    parent_id: UUID | None
    # A digest of the actor and of the user's messages. A retry has the same.
    words: str
    # What the app vouches that the user said, as far as the conversation does not have it yet.
    said: list[str]
    # Nothing can have been recorded under this conversation or run.
    is_new: bool
    # The history holds replies that cannot be placed, as when an app keeps only their text.
    has_gaps: bool


def position(speaker: ProxyCaller, history: Sequence[UserMessage | Replied], ours: Mapping[int, Reply]) -> RunPosition:
    """`ours` has the gate's own replies, by their places in the history."""
    app, latest = speaker.caller.app, max(ours, default=-1)
    parent = ours.get(latest)
    new_messages = [entry.text for entry in history[latest + 1 :] if _starts_a_run(entry)]
    if parent and not new_messages:
        run, words = parent.run, parent.words
    else:
        spoken = [
            entry.handle if isinstance(entry, Replied) else _starts_a_run(entry) and entry.text for entry in history
        ]
        words = app.digest("words", speaker.actor, speaker.scope_of_replies, list(filter(None, spoken)))
        # A history that is sent again names the same run. Opening words alone name none.
        anchor = parent.id.hex if parent else speaker.conversation or uuid4().hex
        run = app.digest("proxied run", anchor, words)
    return RunPosition(
        conversation=speaker.conversation or (parent.conversation if parent else str(uuid4())),
        run=run,
        parent_id=parent.id if parent else None,
        words=words,
        said=speaker.vouched_for(new_messages),
        is_new=not (parent or speaker.conversation),
        has_gaps=not speaker.conversation and len(ours) < sum(isinstance(entry, Replied) for entry in history),
    )


def _starts_a_run(entry: UserMessage | Replied) -> bool:
    return isinstance(entry, UserMessage) and not entry.follows_result


def claims_name(speaker: ProxyCaller, where: RunPosition) -> str:
    """The scope within which a write that has no business key runs only once.

    An actor's requests with the same messages get the same scope for as long as one may be a retry of another. If
    they race, a unique constraint then lets only one make the write.
    """
    app, now, with_claims = speaker.caller.app, timezone.now(), Reply.objects.filter(claims__isnull=False)
    if not where.is_new and (own := with_claims.filter(run=where.run).values_list("claims", flat=True).first()):
        return own
    if not (speaker.actor or speaker.conversation):
        return where.run
    same_words = list(with_claims.filter(words=where.words).defer("encrypted_rounds").order_by("-id")[:_MOST_REPLIES])
    if name := _name_of_unfinished(speaker, [reply for reply in same_words if reply.created_at > now - RETRY_WINDOW]):
        return name
    # Replies are erased in time, and a name must not come round again.
    return app.digest("claims", where.words, same_words[0].id.hex if same_words else now.date().isoformat())


def _name_of_unfinished(speaker: ProxyCaller, newest_first: list[Reply]) -> str | None:
    """The scope of an earlier request whose outcome the app may not have received."""
    names = {UUID(call_id): reply.claims for reply in newest_first for call_id in reply.writes or ()}
    if not names:
        return None
    writes = list(models.Call.objects.filter(id__in=names).order_by("-id").values_list("id", "status", "handler_type"))
    if without_result := next((call_id for call_id, status, _ in writes if status in _OPEN), None):
        return names[without_result]
    # The app sends no result for a write that the gate ran. It has got the reply if it goes on from there.
    latest, run_by_app = newest_first[0], {call_id for call_id, _, handler in writes if handler == "app"}
    for_the_gate = any(name == latest.claims and call_id not in run_by_app for call_id, name in names.items())
    later = Reply.objects.filter(app=latest.app_id, conversation=latest.conversation, parent_id__gte=latest.id)
    later = later.filter(Exists(speaker.caller.own_turns().filter(pk=OuterRef("pk"))))
    return latest.claims if for_the_gate and not later.exists() else None


def with_repeats(
    submission: Submission, where: RunPosition, earlier_tries: list[UUID], resumed: Sequence[UUID]
) -> Submission:
    """Point each call at the earlier one that it proposes again, where no claim would show that.

    That is a call of this conversation that was held and has not started, or one of `earlier_tries`. Each of those
    is taken off the list when it is matched, so that a model which pressed "next page" twice may do so twice.

    Or it is a write without a key that was `resumed` in this run. Its claim is in the run that proposed it.
    """
    held = [] if where.is_new or not submission.candidates else _held(submission, where)
    if not (held or earlier_tries or resumed):
        return submission
    app = submission.turn_context.app
    alike: dict[tuple[str, str], list[UUID]] = defaultdict(list)
    made = [call for call in following.by_id(resumed) if call.claim_run and not call.had_no_effect]
    writes = [call for call in made if call.proposed.effect == "write"]
    for call in [*following.by_id([*held, *earlier_tries]), *writes]:
        if call.rulings.bound_key == submission.turn_context.bound_key:
            alike[call.proposed.tool, canonical(candidates.true_arguments(app, call))].append(call.id)

    def pointed(candidate: Candidate) -> Candidate:
        matching = alike[candidate.proposed.tool, canonical(candidate.checked.arguments)]
        if matching and matching[0] in earlier_tries:
            earlier_tries.remove(matching[0])
            return replace(candidate, repeats=matching.pop(0))
        return replace(candidate, repeats=matching[0] if matching else None)

    return replace(submission, candidates={call_id: pointed(one) for call_id, one in submission.candidates.items()})


def writes_of_earlier_tries(where: RunPosition, claims: str, request: str) -> list[UUID]:
    """The writes that workers ran for earlier copies of this request. A `repeatable` one has no claim to find."""
    tries = Reply.objects.filter(words=where.words, claims=claims, request=request)
    noted = {call_id for writes in tries.values_list("writes", flat=True) for call_id in writes or ()}
    made = models.Call.objects.filter(id__in=noted, status__in=(*_OPEN, *_DONE), duplicate_of=None)
    return list(made.exclude(handler_type="app").order_by("id").values_list("id", flat=True))


def _held(submission: Submission, where: RunPosition) -> list[UUID]:
    origin = submission.turn.origin
    calls = models.Call.objects.filter(app=origin.app_id, conversation=where.conversation, actor=origin.actor)
    held = calls.filter(status__in=UNENDED, attempts=0, needs_approval=True, duplicate_of=None)
    return list(held.values_list("id", flat=True))
