"""Erases one actor. The request is stored first, so the scheduler finishes what a call or a crash held up."""

import re
import time
from itertools import chain
from uuid import UUID

from django.db.models import Q
from django.utils import timezone

from fcaudit import vault
from fcaudit.audit.change import Change, commit
from fcaudit.audit.tombstones import ERASED, erased_resource
from fcaudit.checks.jsontext import plain, printable
from fcaudit.db import rows, sql
from fcaudit.errors import RequestError
from fcaudit.models import UNENDED, ApiKey, App, Call, Erasure, Event, Ownership, Status, Turn
from fcaudit.models.fields import ID_LENGTH, to_json
from fcaudit.privacy import names
from fcaudit.privacy.emptying import Tally, erase_turns, flush_log, reduce_data

# Time for whoever made a request to carry it out, before the scheduler takes it for abandoned.
_HEAD_START_S = 60
_LOG_TRIES = 5


def _check(actor: str) -> None:
    if actor in ("", "*") or len(actor) > ID_LENGTH or plain(actor) != actor:
        raise RequestError(f"An actor is 1 to {ID_LENGTH} characters, and not *. Got '{printable(actor, 40)}'.")


def preview(app: App, actor: str) -> list[tuple[str, int]]:
    """How much is held under this id, so that a person can see that it is the right one."""
    _check(actor)
    calls = Call.objects.filter(app=app, actor=actor)
    return [
        ("calls", calls.count()),
        ("calls that have not ended", calls.filter(status__in=UNENDED).count()),
        ("unknown calls, which are easier to settle first", calls.filter(status=Status.UNKNOWN).count()),
        ("ownership records", Ownership.objects.filter(app=app, owner=actor).count()),
        ("bound keys", ApiKey.objects.filter(app=app, actor=actor).count()),
    ]


def erase_actor(app: App, actor: str, *, by: str) -> tuple[Erasure, Tally]:
    _check(actor)

    def work(change: Change) -> Erasure:
        change.begin()
        asked = {"requested_at": change.now, "requested_by": by, "encrypted_actor": vault.encrypt(actor)}
        request = Erasure.objects.create(app=app, **asked)
        # With the secret key, this digest can show whom a request was for. It does not give the id back.
        change.record(app.pk, "erasure_requested", str(request), {"actor_digest": app.digest("actor", actor)})
        return request

    request = commit(by, work)
    return request, _carry_out(request, actor)


def describe(request: Erasure, tally: Tally) -> list[str]:
    lines = [f"Erasure {request.pk}: erased {tally.calls:,} calls and {tally.turns:,} turns."]
    if tally.unknown:
        lines.append(f"{tally.unknown:,} of those calls are unknown. They keep their keys, and can still be settled.")
    if tally.waiting:
        lines.append(f"Not finished: {len(tally.waiting):,} turns have calls that have not ended.")
        lines.append("When they have, the scheduler erases them, and the actor's ownership records and keys.")
    elif request.finished_at:
        lines.append("Done. The actor's ownership records and keys, if any, are revoked and erased.")
    else:
        lines.append("Not finished: a long read keeps old pages in SQLite's log. The scheduler will remove them.")
    return lines


def resume() -> None:
    for request in Erasure.objects.filter(finished_at=None).select_related("app"):
        if request.waiting_turns is None and (timezone.now() - request.requested_at).total_seconds() < _HEAD_START_S:
            continue
        if not Call.objects.filter(turn__in=request.waiting_turns or [], status__in=UNENDED).exists():
            _carry_out(request, request.encrypted_actor and vault.decrypt(request.encrypted_actor))


def _carry_out(request: Erasure, actor: str | None) -> Tally:
    """`actor` is None once only the database's file is left to clean."""
    tally, open_request = Tally(), Erasure.objects.filter(pk=request.pk, finished_at=None)
    if actor is not None:
        turns = chain(request.waiting_turns or [], _turns_of(request.app, actor))
        by, why = request.requested_by, {"erasure": request.pk}
        tally = erase_turns(dict.fromkeys(map(str, turns)), spare=UNENDED, why=why, by=by)
        if tally.waiting:
            # Ownership and keys stay too: those calls may need them in order to start or to report.
            open_request.update(waiting_turns=tally.waiting)
            return tally
        commit(by, lambda change: _erase_set_up(change, request, actor))
    if _clean_file():
        request.finished_at = timezone.now()
        open_request.update(finished_at=request.finished_at)
    return tally


def _turns_of(app: App, actor: str) -> list[UUID]:
    """The actor's own come last, because the others are found through them."""
    turns = Turn.objects.filter(app=app)
    own = turns.filter(actor=actor)
    # What was said before the user was identified is theirs too.
    conversations, runs = own.values("conversation"), own.filter(conversation=None).values("run")
    unidentified = turns.filter(Q(conversation__in=conversations) | Q(conversation=None, run__in=runs), actor=None)
    found = [*unidentified.values_list("id", flat=True), *_refusals_naming(app, actor)]
    return [*found, *own.values_list("id", flat=True)]


def _refusals_naming(app: App, actor: str) -> list[UUID]:
    """A body that could not be read has no actor on record, but may well hold the id."""
    refused = Turn.objects.filter(app=app, refusal__isnull=False).values_list("id", "refusal").iterator(100)
    mention = _mention_of(actor)
    return [turn for turn, refusal in refused if mention.search(f"{refusal['message']} {refusal.get('body', '')}")]


def _mention_of(actor: str) -> re.Pattern[str]:
    """The id, plain or as JSON spells it, where it is not part of a longer word or number."""
    spellings = "|".join(map(re.escape, {actor, to_json(actor)[1:-1]}))
    return re.compile(rf"(?<![^\W_])(?:{spellings})(?![^\W_])")


def _erase_set_up(change: Change, request: Erasure, actor: str) -> None:
    app = request.app
    change.lock("erasure", f"ownership {app.pk}")
    still_open = Erasure.objects.filter(pk=request.pk, encrypted_actor__isnull=False)
    if still_open.update(encrypted_actor=None, waiting_turns=[]):
        counts = {"ownership_records": _erase_ownership(change, app, actor), "keys": _erase_keys(change, app, actor)}
        _erase_in_events(change, app, actor)
        names.forget(app, _mention_of(actor))
        change.record(app.pk, "actor_erased", str(request), counts)


def _erase_ownership(change: Change, app: App, actor: str) -> int:
    """Each record stays, revoked and under a digest of its id, so that the id can never be granted again."""
    records = rows.select(Ownership, "app_id = %s AND owner = %s", app.pk, actor)
    for record in records:
        record.resource_id = erased_resource(app, record.resource_type, record.resource_id)
        record.owner, record.revoked_at = f"[erased {record.pk}]", record.revoked_at or change.now
        sql.run(*rows.update(record, ["resource_id", "owner", "revoked_at"]))
    return len(records)


def _erase_keys(change: Change, app: App, actor: str) -> int:
    keys = ApiKey.objects.filter(app=app, actor=actor)
    for key in keys.filter(revoked_at=None):
        change.record(app.pk, "key_revoked", str(key))
    keys.filter(revoked_at=None).update(revoked_at=change.now)
    return keys.update(actor=ERASED, label="")


def _erase_in_events(change: Change, app: App, actor: str) -> None:
    naming = Event.objects.filter(app=app, subject__isnull=False, data__contains=to_json(actor))
    for event_id in list(naming.values_list("id", flat=True)):
        event = Event.objects.get(pk=event_id)
        data = dict(event.data)
        if event.subject == "ownership":
            data["records"] = [[one[0], ERASED, ERASED] if one[2] == actor else one for one in data["records"]]
        elif data.get("actor") == actor:
            data |= {"actor": ERASED, "label": ""}
        if data != event.data:
            reduce_data(change, event, data)
            change.flush()


def _clean_file() -> bool:
    """SQLite leaves stray copies inside pages when it moves rows, and only a rebuild removes them."""
    if sql.POSTGRES:
        return True
    # While a long read holds the log, a rebuild would only make it grow.
    if not _flush_log_patiently():
        return False
    sql.run("VACUUM")
    return _flush_log_patiently()


def _flush_log_patiently() -> bool:
    for _ in range(_LOG_TRIES):
        if flush_log():
            return True
        time.sleep(0.2)
    return False
