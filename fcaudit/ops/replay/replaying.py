"""Judges a log's turns in check mode, and records each once, at the time that the log gives."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from fcaudit import engine, models
from fcaudit.api.proxy import history
from fcaudit.audit.privacy import retention, words
from fcaudit.core import changes
from fcaudit.core.admission import Submission
from fcaudit.core.calls import Json
from fcaudit.core.candidates import Candidate
from fcaudit.core.claims import ClaimRequest
from fcaudit.core.outcomes import Outcome
from fcaudit.core.rule_results import RuleResults
from fcaudit.core.turns import IdempotencyKey
from fcaudit.engine import catalog, turns
from fcaudit.engine.store import columns
from fcaudit.errors import RequestError
from fcaudit.ops.replay.logs.history import LoggedResult
from fcaudit.ops.replay.logs.records import PlaceInLog
from fcaudit.ops.replay.logs.spool import Spool, SpooledTurn
from fcaudit.policy.definition import ADOPT
from fcaudit.policy.jsontext import printable
from fcaudit.providers import dialects
from fcaudit.providers.messages import HistoryCall
from fcaudit.registry.keys import Caller
from fcaudit.registry.tools import registration, syncing
from fcaudit.registry.tools.backtest.ledger import Ledger

# The author of an adopted version.
_ADOPTED_BY = "replay"
_LARGEST_TURN = 2 * 2**20
_TURNS_AT_ONCE = 400
_BYTES_AT_ONCE = 4 * 2**20
# Turns without a time are set this far apart, so that none falls within a window or a `key_ttl_s` of another.
_AGES_S = 10**10
_NO_TIME = "Some turns have no time, so a cap's `window_s` and a `key_ttl_s` are counted only within each of them."


class _Prepared(NamedTuple):
    submission: Submission
    # In Unix time.
    at: float
    # If an earlier load recorded the turn: the calls that it allowed, by position.
    allowed_before: dict[int, tuple[UUID, RuleResults]] | None


@dataclass
class Summary:
    turns: int = 0
    loaded_before: int = 0
    without_actor: int = 0
    earliest: datetime | None = None
    # The first version that this replay saved of each tool.
    adopted: dict[str, registration.Saved] = field(default_factory=dict)
    # Calls, by status and reason.
    verdicts: Counter[tuple[str, str]] = field(default_factory=Counter)
    # The tools that had a call which was `policy_mismatch`.
    mismatched: set[str] = field(default_factory=set)


class Replay:
    def __init__(
        self,
        app: models.App,
        by: str,
        spool: Spool,
        *,
        adopts: bool,
        warn: Callable[[str], None],
        skip: Callable[[PlaceInLog, str], None],
    ) -> None:
        """`skip` is given the place and the cause of each turn that cannot be checked."""
        # Runs of its own, so that a log can neither stop nor be stopped by live traffic.
        self._caller = Caller(app, by, run_space=uuid4().hex)
        self._spool, self._adopts, self._warn, self._skip = spool, adopts, warn, skip
        # A tool that was loaded with `"parameters": "adopt"` follows the log's declarations even without --adopt.
        registered = catalog.of(app).catalog.tools.values()
        self._follows = adopts or any(tool.document["parameters"] == ADOPT for tool in registered)
        self._declared = lru_cache(maxsize=16)(lambda digest: self._functions(spool.tools(digest)))
        self._warned: set[str] = set()
        self._ledger = Ledger()
        self._stand_in_times = count(_AGES_S * 10, _AGES_S)
        self.summary = Summary()

    def run(self) -> Iterator[int]:
        """Gives how many turns are done, now and then."""
        if self._follows:
            for listed in self._spool.every_list_of_tools():
                self._adopt(self._functions(listed))
        done = 0
        try:
            for page in _pages(self._spool):
                self._check(page)
                yield (done := done + len(page))
        finally:
            self._ledger.close()
            if self.summary.earliest:
                retention.look_again_from(self._caller.app.pk, self.summary.earliest)

    def _check(self, page: list[SpooledTurn]) -> None:
        app = self._caller.app
        keyed = {models.Call.REPLAYED + app.digest("logged", turn.identity): turn for turn in page}
        of_page = models.Turn.objects.filter(app=app, idempotency_key__in=keyed)
        loaded_before = set(of_page.values_list("idempotency_key", flat=True))
        self.summary.loaded_before += len(loaded_before)
        self.summary.earliest = self.summary.earliest or page[0].at

        allowed_before: dict[str, dict[int, tuple[UUID, RuleResults]]] = {key: {} for key in loaded_before}
        allowed = models.Call.objects.filter(turn__in=of_page, status="allowed")
        for key, position, call_id, rulings in allowed.values_list(
            "turn__idempotency_key", "position", "id", "rulings"
        ):
            allowed_before.setdefault(key, {})[position] = call_id, columns.rulings_from(rulings)

        prepared, new = [], []
        for key, turn in keyed.items():
            try:
                submission = self._prepare(turn, key, is_new=key not in loaded_before)
            except RequestError as error:
                self._skip(turn.place, error.message)
                continue
            if turn.at is None and any(map(_needs_a_time, submission.candidates.values())):
                self._warn_once(_NO_TIME)
            at = turn.at.timestamp() if turn.at else next(self._stand_in_times)
            prepared.append(_Prepared(submission, at, allowed_before.get(key)))
            if app.keep_words and key not in loaded_before:
                new.append((submission, turn))
        engine.current().run(self._record_all(prepared))
        for submission, turn in new:
            self._keep_words(submission, turn)

        actors = list(of_page.values_list("actor", flat=True))
        self.summary.turns += len(actors)
        self.summary.without_actor += actors.count(None)
        calls = models.Call.objects.filter(turn__in=of_page).values_list("tool", "status", "reason", "would_block")
        for tool, status, reason, observed in calls:
            self.summary.verdicts[("would_block", observed) if observed else (status, reason or "")] += 1
            if "policy_mismatch" in (reason, observed):
                self.summary.mismatched.add(tool)

    def _keep_words(self, submission: Submission, turn: SpooledTurn) -> None:
        """The log's model read the results unmasked, and may quote them in its answers."""
        answered = zip(submission.candidates.values(), turn.results, strict=False)
        calls = [HistoryCall("", one.name, logged.as_result()) for one, logged in answered if logged]
        secrets = words.secrets_of(submission.turn_context.app.catalog, calls)
        words.keep(self._caller, submission, turn.body["proposal"], words.History(secrets=secrets))

    async def _record_all(self, prepared: list[_Prepared]) -> None:
        """Turns are recorded concurrently, but in order where they share a conversation, a business key or a cap."""
        latest: dict[Any, asyncio.Task[None]] = {}
        tasks = []
        for one in prepared:
            turn = one.submission.turn
            conversation = ("conversation", turn.origin.conversation or turn.origin.run or turn.id)
            shared = [conversation, *_keys_and_caps(one.submission)]
            tasks.append(asyncio.create_task(self._record(one, {latest[name] for name in shared if name in latest})))
            latest |= dict.fromkeys(shared, tasks[-1])
        await asyncio.gather(*tasks)

    async def _record(self, prepared: _Prepared, earlier: Iterable[asyncio.Task[None]]) -> None:
        submission, at, allowed = prepared
        await asyncio.gather(*earlier)
        if allowed is None:
            admitted = await engine.current().submit(self._among_the_logs_calls(submission, at))
            allowed = {
                call.position: (call.id, call.rulings) for call in admitted.calls or () if call.status == "allowed"
            }
        for position, candidate in enumerate(submission.candidates.values()):
            if position in allowed:
                call_id, rulings = allowed[position]
                self._ledger.take(
                    call_id, candidate, rulings, candidate.logged.status if candidate.logged else "allowed", at
                )

    def _among_the_logs_calls(self, submission: Submission, at: float) -> Submission:
        """The turn, to be judged against the log's business keys and caps in place of the live ones."""
        requests = [candidate.claim for candidate in submission.candidates.values()]
        candidates = {
            call_id: replace(one, claim=ClaimRequest(), in_log=self._ledger.standing_of(one, requests, at))
            for call_id, one in submission.candidates.items()
        }
        return replace(submission, candidates=candidates, replayed=True)

    def _prepare(self, turn: SpooledTurn, key: str, *, is_new: bool) -> Submission:
        if turn.size > _LARGEST_TURN:
            raise RequestError("The response is over 2 MiB, the limit for a turn.")
        # Changed in place: a copy would forget that the JSON had a key twice.
        turn.body["mode"] = "check"
        submission, _ = turns.prepare(self._caller, turn.body, None, at=turn.at)
        # A schema may have changed within the log, and a call is judged by the one that its model was given.
        if is_new and self._follows and turn.tools_digest:
            declared = self._declared(turn.tools_digest)
            called = {one.name for one in submission.candidates.values()} & declared.keys()
            if self._adopt({name: declared[name] for name in called}, called):
                submission, _ = turns.prepare(self._caller, turn.body, None, at=turn.at)
        logged = dict(zip(submission.candidates, turn.results, strict=False))
        return replace(
            submission,
            turn=replace(submission.turn, idempotency_key=IdempotencyKey(key, self._caller.app.digest("body", key))),
            candidates={id_: _with_result(one, logged.get(id_)) for id_, one in submission.candidates.items()},
        )

    def _functions(self, listed: list[Any]) -> dict[str, Json]:
        """A trace may keep the tools in another dialect than the response, so each entry speaks for itself."""
        found: dict[str, Json] = {}
        for entry in listed:
            try:
                imported = dialects.get(dialects.detect_tools([entry]) or "plain").read_tools([entry])
                found |= {tool["name"]: tool for tool in imported.tools}
            except dialects.DialectError as error:
                self._warn_once(f"A declared tool was not adopted. {error}")
        return found

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._warn(printable(warning, 1000))

    def _adopt(self, declared: dict[str, Json], called: Collection[str] = ()) -> bool:
        """Gives whether the registry has changed."""
        adopted = syncing.adopt(
            self._caller.app, declared, called=called, by=_ADOPTED_BY, may_add=self._adopts, may_change=True
        )
        self.summary.adopted |= {
            one.tool.name: one for one in adopted.saved if one.tool.name not in self.summary.adopted
        }
        for warning in adopted.warnings:
            self._warn_once(warning)
        return bool(adopted.saved)


def _keys_and_caps(submission: Submission) -> Iterator[str]:
    """Two turns that share one must be judged in order. An `unknown` write is found by its fingerprint."""
    for claim in (candidate.claim for candidate in submission.candidates.values()):
        yield from (claim.key.digest, claim.key.fingerprint) if claim.key else ()
        yield from (bucket for _, bucket in claim.buckets)


def _needs_a_time(candidate: Candidate) -> bool:
    tool = candidate.tool
    return tool is not None and bool(tool.key_ttl_s or any(cap.window_s for cap in tool.caps))


def _pages(spooled: Iterable[SpooledTurn]) -> Iterator[list[SpooledTurn]]:
    page, size = [], 0
    for turn in spooled:
        page.append(turn)
        size += turn.size
        if len(page) == _TURNS_AT_ONCE or size > _BYTES_AT_ONCE:
            yield page
            page, size = [], 0
    if page:
        yield page


def _with_result(candidate: Candidate, logged: LoggedResult | None) -> Candidate:
    """Judged as the proxy judges a result, so that rules see the same status."""
    if logged is None or candidate.tool is None:
        return candidate
    outcome = changes.interpret(candidate.tool, history.outcome_of(logged.as_result()))
    result = changes.visible(candidate.tool, outcome, candidate.checked.arguments).result
    return replace(candidate, logged=Outcome(outcome.status, result=result))
