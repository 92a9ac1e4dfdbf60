"""The page of a conversation, which reads like the chat: the user's messages, the agent's answers, and each call."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from fcaudit.admin import access, paging
from fcaudit.admin.site import site
from fcaudit.audit.privacy import words
from fcaudit.audit.tombstones import ERASED
from fcaudit.core import secrets_in_words
from fcaudit.core.rule_results import RuleResults
from fcaudit.engine import catalog
from fcaudit.engine.store import columns
from fcaudit.models import App, Call, Event, Rejection, Turn, TurnWords
from fcaudit.policy.redaction import MASK
from fcaudit.review.calls import selection
from fcaudit.review.counts import rollup

_UNREAD = ("metadata", "roles", "allowed_tools", "run_state", "said", "context", "encrypted_inputs")
_DECISIONS = ("approved", "denied")


class Fact(NamedTuple):
    name: str
    read: Call
    # When the call that needed it started or, if it never did, ended. None while it waits.
    used_at: datetime | None


class ShownCall(NamedTuple):
    call: Call
    rulings: RuleResults
    facts: list[Fact]
    # A reviewer's approval or denial.
    decision: Event | None
    # Whether the model's next try passed. None if it made none.
    repaired: bool | None


class Step(NamedTuple):
    turn: Turn
    words: words.Words | None
    calls: list[ShownCall]

    @property
    def is_erased(self) -> bool:
        return self.turn.body_digest == ERASED


@site.page("conversation/<str:turn_id>/", "conversation")
def conversation(request: HttpRequest, turn_id: str) -> HttpResponse:
    """The URL names a conversation by one of its turns, because the app's own id for it may be any text, or absent."""
    rollup.catch_up()
    anchor = access.find(request, Turn.objects.filter(refusal__isnull=True).defer(*_UNREAD), turn_id)
    app, whole = App.objects.get(pk=anchor.app_id), _turns_of_conversation(anchor)
    if (before := paging.cursor(request, Turn)) is None:
        # The page ends a little after the turn that the reader came from.
        beyond = whole.filter(pk__gt=anchor.pk).order_by("pk").values_list("pk", flat=True)[paging.PAGE_SIZE // 2 :]
        before = beyond.first()
    turns = whole.filter(pk__lt=before) if before else whole
    page = paging.page_of(list(turns.defer(*_UNREAD).order_by("-pk")[: paging.PAGE_SIZE + 1]))
    if not page.rows:
        raise Http404(_("This conversation has no earlier turns."))

    kept, calls = _words_by_turn(app, page.rows, whole), _calls_by_turn(page.rows)
    is_withheld = bool(kept) and _has_unknown_secrets(whole)
    steps = [Step(turn, None if is_withheld else kept.get(turn.pk), calls[turn.pk]) for turn in reversed(page.rows)]
    name = anchor.conversation
    return site.render(
        request,
        "fcaudit/calls/conversation.html",
        _("Conversation %(name)s") % {"name": name} if name else _("A run outside any conversation"),
        anchor=anchor,
        app=app,
        steps=steps,
        is_withheld=is_withheld,
        older=page.older,
        has_later=before is not None,
    )


def _turns_of_conversation(turn: Turn) -> QuerySet[Turn]:
    """The turns of this turn's conversation, or of its run if it has no conversation."""
    turns = Turn.objects.filter(app=turn.app_id)
    if turn.conversation:
        return turns.filter(conversation=turn.conversation)
    return turns.filter(run_key=turn.run_key) if turn.run_key else turns.filter(pk=turn.pk)


def _words_by_turn(app: App, turns: list[Turn], whole: QuerySet[Turn]) -> dict[UUID, words.Words]:
    rows = list(TurnWords.objects.filter(pk__in=[turn.pk for turn in turns]))
    if not rows:
        return {}
    setup = catalog.of(app)
    # A result comes after its turn's words were stored, so its secrets are masked here.
    with_secrets = Call.objects.filter(turn__in=whole.values("pk"), rulings__contains='"result_digests"')
    digests = {
        digest
        for call_id, stored in with_secrets.values_list("pk", "rulings")
        for digest in secrets_in_words.of_result(setup, call_id, columns.rulings_from(stored))
    }
    return {row.pk: words.masked(setup, words.opened(setup, row), sorted(digests)) for row in rows}


def _has_unknown_secrets(turns: QuerySet[Turn]) -> bool:
    """Whether a call has a redacted value that the words may still hold, as when it came before they were kept."""
    without_words = turns.exclude(Exists(TurnWords.objects.filter(pk=OuterRef("pk"))))
    has_a_mask = Q(raw_arguments__contains=MASK) | Q(result__contains=MASK)
    return Call.objects.filter(has_a_mask, turn__in=without_words.values("pk")).exists()


def _calls_by_turn(turns: list[Turn]) -> dict[UUID, list[ShownCall]]:
    """The model's calls. A read that the gate made for a rule is shown with the call that needed it."""
    of_turns = Call.objects.filter(turn__in=turns)
    calls = {call.pk: call for call in selection.listed().filter(turn__in=turns).order_by("turn", "position")}
    rulings = {pk: columns.rulings_from(stored) for pk, stored in of_turns.values_list("pk", "rulings")}
    repaired = dict(Rejection.objects.filter(pk__in=of_turns.values("pk")).values_list("pk", "repaired"))
    decided = Event.objects.filter(call__in=of_turns.values("pk"), kind__in=_DECISIONS).order_by("revision")
    decisions = {event.call_id: event for event in decided}
    fact_ids = [fact_id for one in rulings.values() for fact_id in one.facts.values()]
    reads = selection.listed().in_bulk(fact_ids)

    by_turn: dict[UUID, list[ShownCall]] = defaultdict(list)
    for pk, call in calls.items():
        if not call.fact_for_id:
            used_at = call.started_at or call.ended_at
            facts = [Fact(name, reads[read], used_at) for name, read in rulings[pk].facts.items() if read in reads]
            by_turn[call.turn_id].append(ShownCall(call, rulings[pk], facts, decisions.get(pk), repaired.get(pk)))
    return by_turn
