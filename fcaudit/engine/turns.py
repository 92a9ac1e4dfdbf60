"""A turn's way in: read it, have it judged and recorded, and wait for its calls."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.conf import settings
from django.template.defaultfilters import pluralize
from django.utils import timezone

from fcaudit import engine
from fcaudit.core import candidates
from fcaudit.core.admission import Submission
from fcaudit.core.calls import Origin
from fcaudit.core.candidates import Proxied, TurnContext
from fcaudit.core.traces import TraceContext
from fcaudit.core.turns import IdempotencyKey, Turn
from fcaudit.engine import catalog, request
from fcaudit.engine.answers import Progress
from fcaudit.engine.database import sql, threads
from fcaudit.engine.request import TurnBody
from fcaudit.engine.store import following, statements
from fcaudit.engine.tracing import spans
from fcaudit.engine.waiting import Waiter
from fcaudit.errors import NotFound, RequestError, Unavailable
from fcaudit.models import Call
from fcaudit.models.fields import ID_LENGTH, new_id
from fcaudit.policy.jsontext import canonical, printable
from fcaudit.providers import dialects
from fcaudit.registry.keys import Caller

_COUNT_EVERY_S = 1
# For each app: until when its count holds, and how many of its calls were waiting for a worker.
_backlogs: dict[int, tuple[float, int]] = {}


async def submit(
    submission: Submission,
    wait_s: float,
    hung_up: asyncio.Future[None] | None = None,
    once_recorded: Callable[[], None] | None = None,
) -> Progress:
    """Judge, record and run a turn that `prepare` has read. Raises RequestError to refuse it.

    `once_recorded` is run in a thread, before the wait for the calls.
    """
    with spans.turn(submission) as submission, Waiter(submission.turn.id, submission.turn.by, hung_up) as waiter:
        admitted = await engine.current().submit(submission)
        await waiter.follow(admitted.turn, admitted.calls)
        if once_recorded:
            await threads.run(once_recorded)
        return await waiter.wait(wait_s)


def submit_now(caller: Caller, document: Any) -> Progress:
    """Like `submit`, for a command or another thread that can block."""
    return engine.current().run(submit(*prepare(caller, document, None)))


async def look(caller: Caller, turn_id: UUID, wait_s: float, hung_up: asyncio.Future[None] | None = None) -> Progress:
    turn = await threads.run(following.turn, turn_id)
    # A refused turn has no dialect.
    if turn is None or not caller.may_see(turn.origin.app_id, turn.origin.actor) or turn.dialect not in dialects.NAMES:
        raise NotFound("There is no such turn.")
    with Waiter(turn.id, caller.by, hung_up) as waiter:
        await waiter.follow(turn)
        # A user may hold an actor-bound API key, and could invent a fact. So lookups are left for the app.
        return await waiter.wait(wait_s, is_poll=True, takes_lookups=not caller.is_bound)


def prepare(
    caller: Caller,
    document: Any,
    idempotency_key: str | None,
    app_runs_lookups: bool = True,
    proxied: Proxied | None = None,
    at: datetime | None = None,
    trace: TraceContext | None = None,
) -> tuple[Submission, float]:
    """All that can be done before the turn joins a batch, given its body as `jsontext.loads` reads it.

    Also gives how long its sender wants to wait. Raises RequestError to refuse it.
    A turn from a log was made `at` an earlier time.
    """
    asked, app, now = request.read(document), catalog.of(caller.app), at or timezone.now()
    body, proposal, turn_id = asked.body, asked.proposal, new_id(now)
    caller.must_speak_for(body.actor)
    identity = None if idempotency_key is None else _identity(caller, document, idempotency_key)
    if caller.is_bound:
        # Release 0.2 let an actor-bound API key send any roles. A retry of such a turn only gets its stored answer.
        if not (identity and identity.text == idempotency_key):
            caller.must_vouch_for(body.roles, body.context)
        body = replace(body, roles=caller.roles_for(body.roles), context=None)
    model = body.model or proposal.model
    origin = Origin(
        app_id=app.id,
        created_at=now,
        actor=body.actor,
        conversation=body.conversation,
        run=body.run,
        model=printable(model, ID_LENGTH) if model else None,
        mode=body.mode,
    )
    turn = Turn(
        id=turn_id,
        origin=origin,
        by=caller.by,
        dialect=body.dialect,
        roles=body.roles,
        allowed_tools=body.allowed_tools,
        metadata=body.metadata,
        finish_reason=proposal.finish_reason and printable(proposal.finish_reason, 100),
        idempotency_key=identity,
        run_key=_run_key(caller, body),
    )
    turn_context = TurnContext(
        app=app,
        origin=origin,
        turn_id=turn_id,
        roles=frozenset(body.roles or ()),
        allowed_tools=None if body.allowed_tools is None else frozenset(body.allowed_tools),
        truncated=proposal.truncated,
        finish_reason=turn.finish_reason,
        claim_run=proxied.claims if proxied else _claim_run(caller, turn),
        run_key=turn.run_key,
        said=body.said or (),
        context=body.context,
        app_runs_lookups=app_runs_lookups,
        proxied=proxied,
        bound_key=caller.is_bound,
    )
    refusal = _refusal_for_backlog(app.id) if body.mode == "execute" and proposal.calls else None
    calls = () if refusal else proposal.calls
    read = {new_id(now, position): one for position, one in enumerate(candidates.read_all(turn_context, calls))}
    submission = Submission(
        turn=candidates.with_inputs(turn, turn_context, read.values()),
        turn_context=turn_context,
        candidates=read,
        sequential=body.sequential,
        refusal=refusal,
        trace=trace,
    )
    return submission, body.wait_s


def _identity(caller: Caller, document: dict[str, Any], key: str) -> IdempotencyKey:
    if not key or printable(key, ID_LENGTH) != key:
        raise RequestError(f"Idempotency-Key must be 1 to {ID_LENGTH} printable characters.")
    body = canonical({name: value for name, value in document.items() if name != "wait_s"})
    return IdempotencyKey(stored_idempotency_key(caller, key), caller.app.digest("body", body))


def stored_idempotency_key(caller: Caller, key: str) -> str:
    """An actor-bound API key's Idempotency-Keys are stored under the actor, so that they cannot match another user's.

    Releases up to 0.2 stored them as they came, and a retry must still find those.
    """
    if caller.is_bound and not caller.own_turns().filter(idempotency_key=key).exists():
        return caller.own_name(key)
    return key


def _claim_run(caller: Caller, turn: Turn) -> str:
    """Names the run within which a write without a business key may happen only once.

    The mode is not part of the name, so a turn in `check` mode sees what the executed run has already done.
    """
    origin = turn.origin
    name = caller.app.digest("claims", origin.conversation, origin.run or [turn.id.hex], origin.actor)
    if not (caller.is_bound and turn.run_key):
        return name
    # Releases up to 0.2 gave a bound key's run the app's name. A write must not run again across the upgrade.
    began_before = Call.objects.filter(turn__run_key=turn.run_key, keyless_run=name).exists()
    return name if began_before else caller.own_name(name)


def _run_key(caller: Caller, body: TurnBody) -> str | None:
    # A key that is bound to an actor has runs of its own, so it can neither stop nor probe anyone else's.
    return body.run and caller.app.digest("run", body.mode, caller.actor, caller.run_space, body.conversation, body.run)


def _refusal_for_backlog(app_id: int) -> Unavailable | None:
    """An app is turned away while too many of its calls wait for a worker. Other apps are not affected."""
    limit, now = settings.FCAUDIT_MAX_BACKLOG, time.monotonic()
    valid_until, count = _backlogs.get(app_id, (0, 0))
    if now > valid_until:
        threads.about_to_block()
        # Other threads go by the old count meanwhile.
        _backlogs[app_id] = (now + _COUNT_EVERY_S, count)
        [(count,)] = sql.run(statements.BACKLOG, [app_id, limit])
        _backlogs[app_id] = (now + _COUNT_EVERY_S, count)
    if count < limit:
        return None
    message = f"{limit:,} of this app's calls {pluralize(limit, 'is,are')} waiting for a worker."
    return Unavailable(message, code="overloaded", retry_after_s=2)
