"""Follows the calls that wait for a person from one request to the next, and reads the user's answer to a question.

Each stored reply lists the calls whose end the model has yet to hear of. A request takes over the list of the reply
that it continues. So a retry, which continues the same reply, starts from the same list, and a later request does not
tell the model again.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal
from uuid import UUID

from django.db.models import Exists, OuterRef

from fcaudit import engine
from fcaudit.api.proxy import replies
from fcaudit.api.proxy.runs import ProxyCaller
from fcaudit.core import proxy_order, settling
from fcaudit.core.calls import Call, Ended
from fcaudit.engine.store import following
from fcaudit.errors import Conflict
from fcaudit.models import Call as StoredCall
from fcaudit.models import Reply
from fcaudit.providers.envelope import without_spaces
from fcaudit.providers.messages import Replied, UserMessage
from fcaudit.providers.values import Json

_ENGLISH_YES = {"yes", "y", "yeah", "yep", "yes please", "yes, please", "ok", "okay", "sure", "confirm", "go ahead"}
_CHINESE_YES = {"是", "是的", "好", "好的", "对", "可以", "确认", "确定", "同意", "確認", "確定"}
# No question mark: "yes?" and "ok?" agree to nothing.
_CLOSING_PUNCTUATION = ".!,;~。、 "
# What a call waits for: the user's yes, an approval, a read that the model must make, or another call.
# One that is `over` has started or ended. It stays listed until the run ends, so that it is not made twice in it.
Stage = Literal["user", "reviewer", "read", "queue", "over"]


@dataclass(frozen=True, kw_only=True)
class HeldCall:
    id: UUID
    # As the model last heard. None if the user has yet to be asked.
    stage: Stage | None
    # Where the model proposed it. The reply is None while it is still being made.
    reply_id: UUID | None
    round: int
    position: int
    # The reply that lists this call ends with its question.
    is_asked: bool = False


def stage_of(call: Call) -> Stage:
    if not proxy_order.is_unstarted(call):
        return "over"
    return "read" if call.rulings.wanted_read else call.awaits or "queue"


def is_plain_yes(message: str) -> bool:
    words = unicodedata.normalize("NFKC", message).casefold().split()
    return " ".join(words).rstrip(_CLOSING_PUNCTUATION) in _ENGLISH_YES | _CHINESE_YES


def as_stored(calls: Sequence[HeldCall], reply_id: UUID, speaker: ProxyCaller, dialect_name: str) -> Json | None:
    """The value of `Reply.held`."""
    rows = [
        [one.id.hex, one.stage, (one.reply_id or reply_id).hex, one.round, one.position, one.is_asked] for one in calls
    ]
    if not rows:
        return None
    is_bound = speaker.caller.is_bound
    return {"calls": rows, "dialect": dialect_name, "said": _digest_of_said(speaker), "is_bound": is_bound}


def listed_in(reply: Reply) -> list[HeldCall]:
    return [
        HeldCall(id=UUID(id_), stage=stage, reply_id=UUID(source), round=round_, position=position, is_asked=is_asked)
        for id_, stage, source, round_, position, is_asked in (reply.held["calls"] if reply.held else ())
    ]


def take_over(
    speaker: ProxyCaller,
    dialect_name: str,
    history: Sequence[UserMessage | Replied],
    ours: Mapping[int, Reply],
    request: str,
    run: str,
) -> list[HeldCall]:
    """The calls that this request follows. If it answers a question, that answer is recorded first.

    `ours` has the gate's replies by their places in the history, and `request` is the history's digest.
    """
    place = max(ours, default=None)
    reply = _latest_of_conversation(speaker, request) if place is None else ours[place]
    if not (reply and reply.held and reply.held["dialect"] == dialect_name):
        return []
    listed = [one for one in listed_in(reply) if one.stage != "over" or reply.run == run]
    # A chat may begin before its user logs in, and that user takes over nothing from before.
    own = StoredCall.objects.filter(id__in=[one.id for one in listed], actor=speaker.actor).values_list("id", flat=True)
    calls = {call.id: call for call in following.by_id(list(own)) if not call.is_erased}
    listed = [one for one in listed if one.id in calls]
    asked = [one for one in listed if one.is_asked]
    # In a conversation that the provider keeps, a retry of the request that asked also seems to follow the question.
    if asked and place is not None and reply.request != request:
        questions = [calls[one.id].rulings.question or "" for one in asked]
        yes = _answer(speaker, reply, questions, history[place:])
        if yes is not None:
            _record_answer(speaker, asked, yes=yes)
            told = _tell_in_place(reply, asked)
            listed = [one for one in listed if one.id not in told]
    return [replace(one, is_asked=False) for one in listed]


def _latest_of_conversation(speaker: ProxyCaller, request: str) -> Reply | None:
    """For an app that names its conversation, but has trimmed or rewritten the history."""
    if not speaker.conversation:
        return None
    same_user = speaker.caller.own_turns().filter(pk=OuterRef("pk"), actor=speaker.actor)
    earlier = Reply.objects.filter(Exists(same_user), app=speaker.caller.app, conversation=speaker.conversation)
    reply = earlier.exclude(request=request).defer("encrypted_rounds").order_by("-id").first()
    is_same_kind_of_key = reply and reply.held and reply.held["is_bound"] == speaker.caller.is_bound
    return reply if is_same_kind_of_key else None


def _answer(
    speaker: ProxyCaller, reply: Reply, questions: Sequence[str], from_question_on: Sequence[UserMessage | Replied]
) -> bool | None:
    """Yes or no. None unless the user has just read these questions, and the app vouches for what they then wrote."""
    shown, *later = from_question_on
    assert isinstance(shown, Replied)
    written = [entry.text for entry in later if isinstance(entry, UserMessage) and not entry.follows_result]
    if not written or len(written) < len(later):
        return None
    is_kept_by_provider = shown.handle and not shown.text
    if not (is_kept_by_provider or all(without_spaces(one) in without_spaces(shown.text) for one in questions)):
        return None
    # The user said "yes" to the model, the gate asked its question, and the app has left the header as it was.
    is_old_header = speaker.said is not None and _digest_of_said(speaker) == reply.held["said"]
    if is_old_header and written[-1].strip() != (speaker.said or "").strip():
        return None
    said = speaker.vouched_for(written)
    return all(map(is_plain_yes, said)) if any(said) else None


def _digest_of_said(speaker: ProxyCaller) -> str:
    return speaker.caller.app.digest("said", speaker.said)


def _record_answer(speaker: ProxyCaller, asked: Sequence[HeldCall], *, yes: bool) -> None:
    caller = speaker.caller
    answers = [partial(settling.confirm, one.id, caller.by, actor=speaker.actor, yes=yes, note="") for one in asked]
    for result in engine.current().perform_all_now(caller.app.pk, answers, judge_later=True):
        # A conflict means that the question is closed: it has expired, or an earlier try of this request answered it.
        if isinstance(result, Exception) and not isinstance(result, Conflict):
            raise result


def _tell_in_place(reply: Reply, asked: Sequence[HeldCall]) -> set[UUID]:
    """For each call that is declined or has expired, store that in place of "pending". Returns their ids.

    The model has yet to read that round, so it will read the refusal first, and the user's message last.
    """
    *earlier, last = replies.hidden_rounds(reply)
    answers, told = dict(last.answers), set()
    for one, call in zip(asked, following.by_id([one.id for one in asked]), strict=True):
        if isinstance(call.state, Ended) and call.state.model_reply and not _was_confirmed(call):
            answers[one.position] = call.state.model_reply
            told.add(one.id)
    if answers != last.answers:
        replies.rewrite_rounds(reply, [*earlier, replace(last, answers=answers)])
    return told


def _was_confirmed(call: Call) -> bool:
    return bool(call.rulings.confirmation and call.rulings.confirmation.confirm)


def as_proposed(calls: Sequence[HeldCall]) -> dict[UUID, tuple[Json, int]]:
    """For each call, the model's response that has it, and its position there. An erased one is left out."""
    stored = Reply.objects.in_bulk({one.reply_id for one in calls})
    rounds = {reply_id: replies.hidden_rounds(reply) for reply_id, reply in stored.items()}
    return {one.id: (rounds[one.reply_id][one.round].response, one.position) for one in calls if one.reply_id in rounds}
