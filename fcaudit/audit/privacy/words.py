"""Keeps what the user and the agent wrote, for an app that has chosen so. The conversation's page shows it.

A user may type a card number that only a later call shows to be a secret, and the agent may repeat it after that call
has ended. So a turn that brings new secrets masks them in the conversation's earlier words, and their digests are
handed on from turn to turn, to mask later words.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import UUID

from django.db import Error

from fcaudit.audit.change import Change, commit
from fcaudit.audit.tombstones import ERASED
from fcaudit.client.encoding import newest_that_fit
from fcaudit.core import rule_variables
from fcaudit.core.admission import Submission
from fcaudit.core.apps import AppSetup, Catalog
from fcaudit.core.secrets_in_words import digest_key
from fcaudit.engine import catalog
from fcaudit.engine.database import sql
from fcaudit.errors import Damaged, Unavailable
from fcaudit.models import App, Turn, TurnWords
from fcaudit.policy import prose
from fcaudit.policy.jsontext import find_unsafe_values, plain
from fcaudit.policy.paths import embedded
from fcaudit.policy.redaction import Digests, Echoes, digests_of
from fcaudit.providers import dialects, messages
from fcaudit.providers.messages import HistoryCall, Replied, UserMessage
from fcaudit.registry.keys import Caller

log = logging.getLogger(__name__)
_PLACE = "turn words"
_LONGEST_ANSWER = 100_000


class Message(NamedTuple):
    text: str
    # The app vouches that the user wrote it, so rules may read it.
    is_said: bool


@dataclass(frozen=True, kw_only=True)
class Words:
    """What is stored for one turn."""

    # The user's messages that were new with this turn, and the text of the model's response.
    user: list[Message] = field(default_factory=list)
    agent: str = ""
    # Of all the secrets that the conversation has shown.
    secret_digests: Digests = field(default_factory=list)
    # Digests of the user's messages as the app last sent them, and the run. Most apps send them all again each time.
    last_sent: list[str] = field(default_factory=list)
    last_run: str | None = None


@dataclass(frozen=True)
class History:
    """What a request or a log shows beyond the turn itself."""

    # All the user's messages, `said` or not. None if there are only those that the turn has as `said`.
    user_messages: Sequence[str] | None = None
    secrets: Collection[str] = ()


def of_history(app: App, entries: Sequence[UserMessage | Replied]) -> History | None:
    """None if the app keeps no words. Call it before the results in `entries` are masked."""
    if not app.keep_words:
        return None
    calls = [call for entry in entries if isinstance(entry, Replied) for call in entry.calls]
    return History(messages.users_words(entries), secrets_of(catalog.of(app).catalog, calls))


def secrets_of(registered: Catalog, calls: Iterable[HistoryCall]) -> set[str]:
    """The values that the record of these calls masks, folded."""
    return prose.folded_secrets(spelling for call in calls for spelling in _spellings(registered, call))


def _spellings(registered: Catalog, call: HistoryCall) -> Iterator[str]:
    tool = registered.tools.get(call.name)
    redact = tool.definition.redact if tool else registered.any_redaction
    if redact.argument_rules and not any(find_unsafe_values(call.arguments)):
        yield from redact.spellings(call.arguments)
    if redact.result_rules and call.result:
        yield from Echoes(redact.secrets_in_result(embedded(call.result.value))).forms


def keep(caller: Caller, submission: Submission, response: Any, history: History | None = None) -> None:
    """Store the words of a turn that has been submitted. `response` is the model's.

    Its calls may be running already, so a failure here is logged, and does not fail the request.
    """
    turn, app, history = submission.turn, submission.turn_context.app, history or History()
    proposed = dialects.get(turn.dialect).read(response).calls
    calls = [HistoryCall("", call.name, None, call.arguments) for call in proposed]
    # Normalising may have changed a value, and the words may have either spelling.
    calls += [HistoryCall("", one.name, None, one.checked.arguments) for one in submission.candidates.values()]
    secrets = {*history.secrets, *secrets_of(app.catalog, calls)}
    answer = plain(_text_of(turn.dialect, response)[:_LONGEST_ANSWER]).strip()
    # A bound API key may name a stranger's conversation, and must not be able to mask what was said there.
    thread = app.digest("words of", caller.own_name(turn.origin.conversation or turn.run_key or turn.id.hex))
    rows = TurnWords.objects.filter(thread=thread)

    def work(change: Change) -> None:
        change.begin()
        sql.lock(f"words {thread}")
        # A retry records no turn of its own. The lock on the row keeps an erasure from missing these words.
        if not Turn.objects.filter(pk=turn.id).exclude(body_digest=ERASED).select_for_update().values_list("pk"):
            return
        if TurnWords.objects.filter(pk=turn.id).exists():
            return
        latest = rows.order_by("-pk").first()
        before = opened(app, latest) if latest else Words()
        digests = sorted({*before.secret_digests, *digests_of(secrets, digest_key(app))})
        if digests != before.secret_digests:
            for row in rows.iterator(100):
                _mask_again(app, row, secrets, digests)
        words = replace(_with_new_messages(before, submission, history), agent=answer, secret_digests=digests)
        encrypted = _sealed(app, turn.id, masked(app, words, digests))
        TurnWords.objects.create(id=turn.id, thread=thread, encrypted=encrypted)

    try:
        commit(caller.by, work)
    except (Error, Unavailable, Damaged) as error:
        log.error("A turn's words could not be kept.", exc_info=error)


def _text_of(dialect: str, response: Any) -> str:
    """The text in a provider's whole response, or in its bare message."""
    if dialect not in messages.DIALECTS:
        return ""
    if isinstance(response, dict) and (text := messages.of_response(dialect, response).text):
        return text
    read = map(messages.format_of(dialect).read, response if isinstance(response, list) else [response])
    return "".join(text for message in read if message.author == "model" for text in message.texts)


def _with_new_messages(before: Words, submission: Submission, history: History) -> Words:
    app, run, said = submission.turn_context.app, submission.turn.origin.run, submission.turn_context.said
    texts = newest_that_fit(history.user_messages or said)
    if not texts:
        return replace(before, user=[])
    sent = [app.digest("message", text)[:12] for text in texts]
    # A new run has a new message, even if the user says the same again.
    most = len(sent) - (run != before.last_run)
    # A user who edits their last message sends the same start, and another end.
    same_start = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before.last_sent, sent[:most], strict=False))))
    new = texts[max(same_start, rule_variables.overlap(before.last_sent, sent, most)) :]
    # The header `Fcaudit-Said` may have the user's own words, where the message wraps them in a prompt.
    new += [text for text in newest_that_fit(said) if new and text not in texts]
    return replace(before, user=[Message(text, text in said) for text in new], last_sent=sent, last_run=run)


def _mask_again(app: AppSetup, row: TurnWords, secrets: Collection[str], digests: Digests) -> None:
    words = opened(app, row)
    user = [one._replace(text=prose.masked(one.text, secrets)) for one in words.user]
    words = replace(words, user=user, agent=prose.masked(words.agent, secrets), secret_digests=digests)
    TurnWords.objects.filter(pk=row.pk).update(encrypted=_sealed(app, row.pk, words))


def masked(app: AppSetup, words: Words, digests: Digests) -> Words:
    key = digest_key(app)
    user = [one._replace(text=prose.masked_by_digest(one.text, digests, key)) for one in words.user]
    return replace(words, user=user, agent=prose.masked_by_digest(words.agent, digests, key))


def _sealed(app: AppSetup, turn_id: UUID, words: Words) -> str:
    return app.encrypt(asdict(words), _PLACE, turn_id)


def opened(app: AppSetup, row: TurnWords) -> Words:
    """Raises Damaged for words that were copied from another row."""
    words = Words(**app.decrypt(row.encrypted, _PLACE, row.pk))
    digests = [(length, digest) for length, digest in words.secret_digests]
    return replace(words, user=[Message(*one) for one in words.user], secret_digests=digests)
