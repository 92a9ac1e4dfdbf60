"""What one proxied request records: a turn for each round, the reply, and any tools that it adopts."""

import logging
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.utils import timezone

from fcaudit.api import refusals
from fcaudit.api.proxy import held, replies, runs
from fcaudit.api.proxy.held import HeldCall, Stage
from fcaudit.api.proxy.history import ReadHistory
from fcaudit.api.proxy.provider import BadGateway
from fcaudit.api.proxy.replies import HandedOut, ReplyMarks
from fcaudit.api.proxy.runs import ProxyCaller
from fcaudit.api.proxy.verdicts import Verdicts
from fcaudit.audit.privacy import words
from fcaudit.core import candidates
from fcaudit.core.admission import Submission
from fcaudit.core.apps import RegisteredTool
from fcaudit.core.calls import Call
from fcaudit.core.candidates import Proxied
from fcaudit.engine import turns
from fcaudit.engine.database import threads
from fcaudit.engine.request import MOST_CALLS, MOST_NAMES
from fcaudit.engine.store import bulk, following, statements
from fcaudit.errors import RequestError, Unavailable
from fcaudit.models import App, Reply
from fcaudit.models.fields import ID_LENGTH
from fcaudit.policy.definition import NAME
from fcaudit.policy.jsontext import plain, printable
from fcaudit.providers import messages
from fcaudit.providers.base import Fit
from fcaudit.providers.declarations import Declared, tool_from
from fcaudit.providers.dialects import Dialect, DialectError
from fcaudit.providers.messages import HistoryCall, Replied
from fcaudit.providers.protocol import ModelRequest, Protocol, Round, Unreadable
from fcaudit.providers.values import Json, ProposedCall
from fcaudit.registry.keys import Caller
from fcaudit.registry.tools import registration, syncing
from fcaudit.registry.upstreams import UpstreamConfig

# No more than a turn takes. They are the latest.
_MOST_SAID = 2000
log = logging.getLogger(__name__)
# The author of an adopted version.
ADOPTED_BY = "proxy"


class Recorder:
    def __init__(
        self,
        speaker: ProxyCaller,
        upstream: UpstreamConfig,
        protocol: Protocol,
        asked: ModelRequest,
        taken: ReadHistory,
        written: words.History | None,
    ) -> None:
        self._written = written
        self._speaker, self._upstream, self._protocol, self._asked = speaker, upstream, protocol, asked
        self._where, self._marks = taken.position, taken.marks
        self._said = [plain(text) for text in taken.position.said[-_MOST_SAID:]]
        self._declared = functions(protocol.dialect, asked.declarations)
        self._offered = offered(self._declared, asked.allowed)
        self._claims: str | None = None
        self._has_claims = False
        self._writes: list[UUID] = []
        # Read when the model first proposes a write for the gate to run.
        self._earlier_tries: list[UUID] | None = None
        self._held = {one.id: one for one in taken.held}
        self._has_lost_track = taken.has_lost_track

    @property
    def has_held_calls(self) -> bool:
        return any(one.stage != "over" for one in self._held.values())

    def calls_to_resume(self) -> tuple[list[Call], dict[UUID, Stage | None], dict[UUID, tuple[Json, int]]]:
        """The held calls that this request can take up, what the model last heard of each, and how it proposed them."""
        last = self._asked.history[-1] if self._asked.history else None
        if last is None or (isinstance(last, Replied) and not (last.calls or last.handle)):
            # The app has begun the model's reply for it, and no call can follow that.
            return [], {}, {}
        if not (self._where.parent_id or self._declared):
            # This is a request on the side, as for the conversation's title.
            return [], {}, {}
        proposed = held.as_proposed([one for one in self._held.values() if one.stage != "over"])
        calls = [
            call
            for call in following.by_id(list(proposed))
            if call.ended or not call.run_by_app or call.proposed.tool in self._offered
        ]
        return calls, {one.id: one.stage for one in self._held.values()}, proposed

    def prepare(self, response: Json) -> Submission:
        """Raises Unreadable for a response that cannot be a turn."""
        speaker, dialect, where = self._speaker, self._protocol.dialect, self._where
        # The model may have taken minutes, and a tool may have been switched off since.
        _refresh(speaker.caller.app)
        try:
            proposal = dialect.read(response)
            if len(proposal.calls) > MOST_CALLS:
                message = f"The model proposed {len(proposal.calls)} calls at once, and the gate takes {MOST_CALLS}."
                self.note_failure(too_many := BadGateway(f"{message} None was run.", code="too_many_calls"))
                raise too_many
            called = {call.name for call in proposal.calls}
            versions = adopt(speaker.caller, self._declared, called, new_tools=self._upstream.adopt)
            if proposal.calls and not self._has_claims:
                self._claims = runs.claims_name(speaker, where)
            document = speaker.turn_fields() | {
                "dialect": dialect.name,
                "proposal": response,
                "conversation": where.conversation,
                "run": where.run,
                "said": self._said,
                "allowed_tools": self._offered,
                "model": printable(proposal.model or self._asked.model or "", ID_LENGTH) or None,
                "metadata": {"upstream": self._upstream.name},
            }
            proxied = Proxied(self._claims or where.run, bool(speaker.actor) or not where.is_new, where.has_gaps)
            submission, _ = turns.prepare(speaker.caller, document, None, app_runs_lookups=False, proxied=proxied)
            submission = judged_as_declared(submission, proposal.calls, versions)
        except (BadGateway, Unavailable):
            raise
        except (DialectError, RequestError) as error:
            raise Unreadable(str(error)) from None
        self._note_writes_for_the_gate(submission)
        resumed = [one.id for one in self._held.values() if one.stage == "over"]
        return runs.with_repeats(submission, where, self._earlier_tries or [], resumed)

    def _note_writes_for_the_gate(self, submission: Submission) -> None:
        """A worker starts these writes as soon as they are recorded. Store their ids first, for a retry to find."""
        writes = [
            call_id
            for call_id, one in submission.candidates.items()
            if one.tool and one.tool.effect == "write" and one.proposed.handler_type != "app"
        ]
        if not writes:
            return
        assert self._claims
        if self._earlier_tries is None:
            self._earlier_tries = runs.writes_of_earlier_tries(self._where, self._claims, self._marks.of_request)
        self._has_claims = True
        self._writes += writes
        replies.keep(self._reply(submission.turn.id))

    async def keep_words(self, submission: Submission, response: Json) -> None:
        if self._written:
            await threads.run(words.keep, self._speaker.caller, submission, response, self._written)

    def note(self, verdicts: Verdicts, round_number: int) -> None:
        """The round's turn has been recorded."""
        self._said = []
        for position, call in verdicts.calls.items():
            if (stage := held.stage_of(call)) != "over":
                is_asked = call.id in verdicts.questions
                self._held[call.id] = HeldCall(
                    id=call.id,
                    stage=stage if is_asked or stage != "user" else None,
                    reply_id=None,
                    round=round_number,
                    position=position,
                    is_asked=is_asked,
                )
            elif call.id in self._held:
                self._held[call.id] = replace(self._held[call.id], stage="over")
        self._has_claims |= verdicts.has_claims
        self._writes += verdicts.writes

    def note_failure(self, error: RequestError) -> None:
        refusals.record(self._speaker.caller, error, document={"actor": self._speaker.actor})

    def keep_reply(
        self, turn_id: UUID, body: Json, rounds: Sequence[Round], last: Verdicts, fallback: str | None
    ) -> str | None:
        """Store the reply, and give the text that the gate ends it with, if any.

        This may give the last round's calls new ids, so write the app's response afterwards.
        """
        fallback = self._own_text(rounds, last, fallback)
        hidden = rounds if any(one.answers or one.is_own for one in rounds) else ()
        handles = self._protocol.handles(body, rounds)
        seen = self._as_the_app_sees(rounds, fallback)
        its_marks = self._marks.to_keep(seen, handles, self._speaker.actor)
        if seen.calls and self._needs_new_ids(seen, its_marks, must_be_recognised=bool(hidden) or last.results_matter):
            ids = {
                position: replies.new_call_id(call.id) for position, call in zip(last.started, seen.calls, strict=True)
            }
            self._protocol.set_call_ids(rounds[-1].response, ids)
            seen = self._as_the_app_sees(rounds, fallback)
            its_marks = self._marks.to_keep(seen, handles, self._speaker.actor)
        handed = [
            HandedOut(started.call.id, call.id, call.name)
            for started, call in zip(last.started.values(), seen.calls, strict=True)
        ]
        reply = self._reply(turn_id)
        reply.held = held.as_stored(list(self._held.values()), turn_id, self._speaker, self._protocol.dialect_name)
        replies.keep(reply, its_marks.all, handed, hidden)
        return fallback

    def _own_text(self, rounds: Sequence[Round], last: Verdicts, fallback: str | None) -> str | None:
        """The user's questions or the fallback, and a reference if the next request could not find this reply.

        Without finding it, the gate could not take the user's yes, nor hand out a call that has been approved since.
        """
        if last.questions:
            follows_text = self._asked.streamed and self._as_the_app_sees(rounds, None).text
            fallback = ("\n\n" if follows_text else "") + "\n".join(last.questions.values())
        has_new_holds = any(one.reply_id is None for one in self._held.values())
        if last.started or not has_new_holds:
            return fallback
        written = messages.of_response(self._protocol.dialect_name, rounds[-1].response)
        if fallback is None and (last.answers or written.signatures or self._speaker.conversation):
            return None
        is_named = self._speaker.actor or self._speaker.conversation
        is_placed = is_named or (self._where.parent_id and not last.questions)
        if is_placed and not self._has_lost_track and self._stands_out(self._as_the_app_sees(rounds, fallback)):
            return fallback
        if fallback is None:
            fallback = "" if self._asked.streamed else written.text
        return fallback + messages.reference(secrets.token_hex(8))

    def _stands_out(self, seen: Replied) -> bool:
        """Whether no other reply has this text at this place. One that this is a retry of gives way."""
        marks = self._marks.to_keep(seen, [], self._speaker.actor)
        for other in replies.look_alikes(replace(marks, unique=[])).defer("encrypted_rounds")[:2]:
            went_on = Reply.objects.filter(app=other.app_id, conversation=other.conversation, parent_id=other.id)
            if {one.id for one in held.listed_in(other)} != self._held.keys() or went_on.exists():
                return False
            replies.forget_marks(other.id)
        return True

    def _as_the_app_sees(self, rounds: Sequence[Round], fallback: str | None) -> Replied:
        """The reply, as it will be in the app's history."""
        last, read = rounds[-1], [messages.of_response(self._protocol.dialect_name, one.response) for one in rounds]
        proposed = self._protocol.dialect.read(last.response).calls
        calls = tuple(
            HistoryCall(str(proposed[position].wire.get("id") or ""), proposed[position].name, None, arguments)
            for position, arguments in last.passed.items()
        )
        signatures = tuple(signature for one in read for signature in one.signatures)
        signatures += tuple(messages.references_in(fallback or ""))
        texts = [one.text for one in read] + ([] if fallback is None else [fallback])
        # A stream brings the app the text of every round.
        return Replied(text="".join(texts) if self._asked.streamed else texts[-1], calls=calls, signatures=signatures)

    def _needs_new_ids(self, seen: Replied, its_marks: ReplyMarks, *, must_be_recognised: bool) -> bool:
        """Whether this reply could be mistaken for another, to ill effect. Some servers name every call `call_0`."""
        is_named = self._speaker.actor or self._speaker.conversation
        if not (is_named or replies.has_unique_mark(seen)):
            return must_be_recognised
        alike = replies.look_alikes(its_marks)
        if must_be_recognised:
            return alike.exists()
        return alike.exclude(writes__isnull=True, encrypted_rounds__isnull=True).exists()

    def _reply(self, turn_id: UUID) -> Reply:
        return Reply(
            id=turn_id,
            app_id=self._speaker.caller.app.pk,
            created_at=timezone.now(),
            conversation=self._where.conversation,
            run=self._where.run,
            parent_id=self._where.parent_id,
            request=self._marks.of_request,
            words=self._where.words,
            claims=self._claims if self._has_claims else None,
            writes=[one.hex for one in dict.fromkeys(self._writes)] or None,
        )


def _refresh(app: App) -> None:
    """Like `refresh_from_db`, in a fraction of its time."""
    [row] = bulk.read(statements.APP_BY_ID, [{"id": app.pk}])
    for column, value in zip(statements.APP, row, strict=True):
        # It never changes, and SQLite would give it without its zone.
        if column != "created_at":
            setattr(app, column, value)


def functions(dialect: Dialect, declarations: Sequence[Any]) -> dict[str, Json]:
    """The declared functions by name. One that cannot be read is not offered, and is left to the provider to refuse."""
    return {tool["name"]: tool for tool in _readable(dialect, declarations) if NAME.fullmatch(tool["name"])}


def offered(declared: Collection[str], allowed: Collection[str] | None) -> list[str]:
    """The names that the model may call. Raises RequestError for more than a turn takes, before the model is paid."""
    names = [name for name in declared if allowed is None or name in allowed]
    if len(names) > MOST_NAMES:
        message = f"A request may offer {MOST_NAMES:,} tools, and this offers {len(names):,}."
        raise RequestError(message, code="too_many_tools")
    return names


def _readable(dialect: Dialect, declarations: Sequence[Any]) -> Iterator[Json]:
    for entry in declarations:
        if isinstance(entry, dict) and dialect.declaration_fit(entry) is not Fit.NO:
            with suppress(DialectError):
                yield from (tool_from(found) for found in dialect.declared(entry) if isinstance(found, Declared))


def adopt(
    caller: Caller, declared: dict[str, Json], called: Collection[str], *, new_tools: bool
) -> dict[str, RegisteredTool]:
    """Register the request's declarations. Returns the tool versions that match them, for `judged_as_declared`."""
    # A tool's schema holds for every actor, so a key that is bound to one cannot change it.
    adopted = syncing.adopt(
        caller.app, declared, called=called, by=ADOPTED_BY, may_add=new_tools, may_change=caller.actor is None
    )
    for warning in adopted.warnings:
        log.warning("An adopted tool has a warning.", extra={"fields": {"warning": warning}})
    for note in registration.notes_on_effects(adopted.saved):
        log.warning("Tools were adopted. %s", note, extra={"fields": {"app": caller.app.name}})
    return adopted.versions


def judged_as_declared(
    submission: Submission, calls: Sequence[ProposedCall], versions: dict[str, RegisteredTool]
) -> Submission:
    """Two agents may declare `final_result` differently. If the other's request has just replaced this one's schema,
    the calls are read again, under the version that their own request declared."""
    app = submission.turn_context.app
    present = app.catalog.tools
    own = {
        name: one for name, one in versions.items() if name in present and present[name].version_id != one.version_id
    }
    if not own:
        return submission
    catalog = replace(app.catalog, tools={**present, **own})
    turn_context = replace(submission.turn_context, app=replace(app, catalog=catalog))
    # A turn that is refused has no candidates.
    read = dict(zip(submission.candidates, candidates.read_all(turn_context, calls), strict=False))
    return replace(submission, turn_context=turn_context, candidates=read)
