"""Serves one request of the app: asks the model again and again, until a call passes or it answers in text."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from uuid import UUID

from django.db import Error

from fcaudit.api.proxy import replies, sse
from fcaudit.api.proxy.provider import BadGateway, Provider, Response, limit_values
from fcaudit.api.proxy.recorder import Recorder
from fcaudit.api.proxy.verdicts import ResumedCalls, RoundTurn, Verdicts
from fcaudit.core.admission import Submission
from fcaudit.core.traces import TraceContext
from fcaudit.engine.database import threads
from fcaudit.engine.tracing import spans
from fcaudit.errors import RequestError, Unavailable
from fcaudit.policy import jsontext
from fcaudit.providers.protocol import Protocol, Round, StreamEvent, StreamFailed, Unreadable
from fcaudit.providers.values import Json

log = logging.getLogger(__name__)
# How long a request waits for the facts that rules need, over all its rounds.
FACTS_WAIT_S = 30.0
# Each round is billed. After this many in which nothing ran, the app gets the upstream's fallback text.
MOST_FRUITLESS_ROUNDS = 4
# A stream is never silent for longer, even while a call is being run. An app's read timeout may be 5 s.
KEEP_ALIVE_S = 4.0
# While the pieces of a call are held back, the app gets a keep-alive this often in their place.
_WHILE_HOLDING_BACK_S = 0.25
# A larger response is read in a thread, so that the event loop goes on serving others.
_QUICKLY_READ = 2**18


class AppDisconnected(Exception):
    """The app has disconnected."""


@dataclass(frozen=True)
class ResponseHead:
    status: int
    headers: dict[str, str]
    # None if a stream follows.
    body: bytes | None = None


class Outbox:
    """Carries the response from a relay, which runs as a task of its own, to the view."""

    def __init__(self, hung_up: asyncio.Future[None], why_cut_off: Callable[[], RequestError | None]) -> None:
        """`why_cut_off` gives an error if it was the gate that hung up, as it does when the API key expires."""
        self.hung_up, self.why_cut_off = hung_up, why_cut_off
        self.head: asyncio.Future[ResponseHead] = asyncio.get_running_loop().create_future()
        self._pieces: asyncio.Queue[bytes | None] = asyncio.Queue()

    def begin(self, head: ResponseHead) -> None:
        self._refuse_if_gone()
        self.head.set_result(head)

    def send(self, piece: bytes) -> None:
        self._refuse_if_gone()
        self._pieces.put_nowait(piece)

    def send_after_cut_off(self, piece: bytes) -> None:
        self._pieces.put_nowait(piece)

    def end(self) -> None:
        self._pieces.put_nowait(None)

    def hang_up(self) -> None:
        if not self.hung_up.done():
            self.hung_up.set_result(None)

    async def drained(self) -> None:
        """Wait until the app has taken all that was sent, so that a slow reader slows the provider."""
        await self._pieces.join()

    async def pieces(self) -> AsyncIterator[bytes]:
        while (piece := await self._pieces.get()) is not None:
            self._pieces.task_done()
            yield piece

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Whatever the block awaits is cancelled when the app hangs up, and AppDisconnected is raised."""
        self._refuse_if_gone()
        is_inside = True

        def interrupt(_: object) -> None:
            if is_inside:
                scope.reschedule(0)

        try:
            async with asyncio.timeout(None) as scope:
                self.hung_up.add_done_callback(interrupt)
                yield
        except TimeoutError:
            self._refuse_if_gone()
            raise
        finally:
            is_inside = False
            self.hung_up.remove_done_callback(interrupt)

    def _refuse_if_gone(self) -> None:
        if self.hung_up.done():
            raise AppDisconnected


class _ProviderError(Exception):
    def __init__(self, head: ResponseHead) -> None:
        super().__init__()
        self.head = head


class Relay:
    def __init__(
        self,
        *,
        provider: Provider,
        protocol: Protocol,
        recorder: Recorder,
        body: Json,
        sent: bytes,
        streamed: bool,
        fallback: str,
        outbox: Outbox,
        model: str | None,
        trace: TraceContext | None,
    ) -> None:
        """`sent` is `body` as the provider is to get it."""
        self._provider, self._protocol, self._recorder, self._outbox = provider, protocol, recorder, outbox
        self._body, self._sent, self._fallback = body, sent, fallback
        self._model, self._trace = model, trace
        self._stream = protocol.stream(body) if streamed else None
        self._rounds: list[Round] = []
        # The provider's latest response.
        self._head = ResponseHead(200, {})
        self._wait_s = FACTS_WAIT_S
        self._fruitless_rounds = 0
        self._last_sent = time.monotonic()

    async def run(self) -> None:
        """However it ends, the outbox has an answer unless the app has gone."""
        keeping_alive = asyncio.create_task(self._keep_alive())
        try:
            await self._answer_or_explain()
        except AppDisconnected:
            if self._stream and (error := self._outbox.why_cut_off()):
                events = self._stream.fail(self._protocol.error(error.status, error.code, error.message))
                self._outbox.send_after_cut_off(sse.written(events))
        finally:
            keeping_alive.cancel()
            self._outbox.end()

    async def _keep_alive(self) -> None:
        with suppress(AppDisconnected):
            while self._stream:
                await asyncio.sleep(self._last_sent + KEEP_ALIVE_S - time.monotonic())
                self._break_silence(KEEP_ALIVE_S)

    def _break_silence(self, longest_s: float) -> None:
        if self._stream and time.monotonic() - self._last_sent >= longest_s:
            self._last_sent = time.monotonic()
            self._send(self._stream.keep_alive())

    async def _answer_or_explain(self) -> None:
        try:
            with spans.opened(spans.of_proxy(self._trace)) as trace:
                await self._answer(trace)
        except AppDisconnected:
            raise
        except StreamFailed as failure:
            self._send(list(failure.events))
        except _ProviderError as error:
            self._fail(error.head)
        except Unreadable as error:
            unreadable = BadGateway(f"The provider's response cannot be read. {error}", code="unreadable_response")
            await threads.run(self._recorder.note_failure, unreadable)
            self._refuse(unreadable)
        except RequestError as error:
            self._refuse(error)
        except Exception as error:
            log.error("A proxied request could not be served.", exc_info=error)
            cause = "The database is unavailable" if isinstance(error, Error) else "fcaudit broke"
            self._refuse(Unavailable(f"{cause}, so no call was handed out. Try again."))

    async def _answer(self, trace: TraceContext | None) -> None:
        body = await self._resume_held_calls(trace) if self._recorder.has_held_calls else self._body
        while body is not None:
            async with self._outbox.while_connected():
                with spans.opened(spans.of_model(trace, self._protocol.dialect.name, self._model)) as asking:
                    response = self._protocol.mend(await self._ask(asking))
            submission = await threads.run(self._recorder.prepare, response)
            with spans.turn(replace(submission, trace=trace)) as submission:
                turn = RoundTurn(submission, self._outbox.hung_up)
                try:
                    verdicts = await turn.judge(self._wait_s)
                    await self._recorder.keep_words(submission, response)
                    self._note(Round(response), verdicts)
                    is_for_the_app = verdicts.started or verdicts.questions or not verdicts.answers
                    if is_for_the_app or not self._protocol.may_retry(response):
                        return await self._finish(submission.turn.id, verdicts)
                    if verdicts.stops or self._fruitless_rounds == MOST_FRUITLESS_ROUNDS:
                        return await self._finish(submission.turn.id, verdicts, self._fallback)
                except Exception:
                    await turn.withdraw()
                    await self._recorder.keep_words(submission, response)
                    raise
            body = await self._next_request(body, submission, verdicts)
        return None

    async def _resume_held_calls(self, trace: TraceContext | None) -> Json | None:
        """If a held call has moved on, the gate takes the first round, and makes that call in the model's place.

        Gives the body to send to the provider, or None if the app has been answered.
        """
        calls, told, proposed = await threads.run(self._recorder.calls_to_resume)
        if not calls:
            return self._body
        no_calls = self._protocol.own_response(self._body, [])
        submission = await threads.run(self._recorder.prepare, no_calls)
        turn = ResumedCalls(replace(submission, trace=trace), self._outbox.hung_up, calls, told)
        try:
            verdicts = await turn.judge(self._wait_s)
            if not verdicts.calls:
                self._wait_s -= verdicts.waited_s
                return self._body
            await self._recorder.keep_words(submission, no_calls)
            response = self._protocol.own_response(self._body, [proposed[call.id] for call in verdicts.calls.values()])
            is_last = bool(verdicts.started or verdicts.questions)
            unsent = self._protocol.unsent(self._body) if is_last else None
            self._note(Round(response, is_own=True, unsent=unsent), verdicts)
            if is_last:
                self._head = ResponseHead(200, {"content-type": "application/json"})
                await self._finish(submission.turn.id, verdicts)
                return None
        except Exception:
            await turn.withdraw()
            raise
        return await self._next_request(self._body, submission, verdicts)

    async def _next_request(self, body: Json, submission: Submission, verdicts: Verdicts) -> Json:
        body = self._protocol.next_request(body, self._rounds[-1])
        if not _has_a_call_left(submission, verdicts):
            body = self._protocol.unforced(body)
        await threads.run(self._protocol.mend_history, body)
        self._sent = await threads.run(encoded, body)
        return body

    def _note(self, round_: Round, verdicts: Verdicts) -> None:
        self._wait_s -= verdicts.waited_s
        self._fruitless_rounds += not (verdicts.gate_ran or round_.is_own)
        self._recorder.note(verdicts, len(self._rounds))
        passed = {position: started.arguments for position, started in verdicts.started.items()}
        self._rounds.append(replace(round_, passed=passed, answers=verdicts.answers))

    async def _ask(self, trace: TraceContext | None) -> Json:
        """The provider's whole response. Of a stream, the app gets meanwhile whatever is not a call."""
        async with self._provider.ask(self._sent, trace) as response:
            self._sent, self._head = b"", ResponseHead(response.status, response.headers)
            if self._stream and not response.is_error:
                return await self._pass_on(response)
            body = await response.body()
        self._head = replace(self._head, body=body)
        if response.is_error:
            raise _ProviderError(self._head)
        return await asyncio.to_thread(_parsed, body) if len(body) > _QUICKLY_READ else _parsed(body)

    async def _pass_on(self, response: Response) -> Json:
        assert self._stream
        async with aclosing(response.events()) as arrivals:
            async for events in arrivals:
                passing = []
                # Each is dropped once it is read, as one event may hold a whole image.
                events.reverse()
                try:
                    while events:
                        passing += self._stream.feed(events.pop())
                finally:
                    self._send(passing)
                self._break_silence(_WHILE_HOLDING_BACK_S)
                await self._outbox.drained()
        return self._stream.end_round()

    async def _finish(self, turn_id: UUID, last: Verdicts, fallback: str | None = None) -> None:
        """Sending comes last, with nothing awaited after it: until then the calls can be withdrawn."""
        rounds = self._rounds
        own_text = await threads.run(self._recorder.keep_reply, turn_id, self._body, rounds, last, fallback)
        try:
            if self._stream:
                opening = self._stream.begin_own(rounds[-1].response) if rounds[-1].is_own else []
                self._send(opening + self._stream.finish(rounds, own_text))
            elif len(rounds) == 1 and not (last.started or last.answers or own_text):
                self._outbox.begin(self._head)
            else:
                reply = jsontext.dumps(self._protocol.reply(rounds, own_text))
                self._outbox.begin(replace(self._head, body=reply.encode()))
        except Exception:
            with suppress(Error):
                await threads.run(replies.forget_marks, turn_id)
            raise

    def _send(self, events: list[StreamEvent]) -> None:
        """The stream begins with its first event, so that an error before that keeps its status."""
        if events:
            if not self._outbox.head.done():
                headers = self._head.headers | {"content-type": "text/event-stream", "x-accel-buffering": "no"}
                self._outbox.begin(ResponseHead(200, headers))
            self._outbox.send(sse.written(events))
            self._last_sent = time.monotonic()

    def _refuse(self, error: RequestError) -> None:
        body = encoded(self._protocol.error(error.status, error.code, error.message))
        self._fail(ResponseHead(error.status, {"content-type": "application/json"}, body))

    def _fail(self, head: ResponseHead) -> None:
        if not (self._stream and self._outbox.head.done()):
            return self._outbox.begin(head)
        try:
            error = _parsed(head.body or b"")
        except Unreadable:
            error = self._protocol.error(head.status, BadGateway.code, f"The provider answered {head.status}.")
        return self._send(self._stream.fail(error))


def _has_a_call_left(submission: Submission, verdicts: Verdicts) -> bool:
    """Whether a model that is forced to call a tool can still end the request so: by a repair, or a call for the app.

    One that is forced to call `refund`, and is told that this was done already, could only refund something else.
    """
    final = {
        verdicts.calls[position].proposed.tool
        for position, told in verdicts.answers.items()
        if not told.get("error", {}).get("retryable")
    }
    tools, allowed = submission.turn_context.app.catalog.tools, submission.turn_context.allowed_tools or ()
    return not final or any(name in tools and tools[name].run_by_app for name in allowed if name not in final)


def encoded(body: Json) -> bytes:
    try:
        return jsontext.as_utf8(body)
    except (TypeError, RecursionError):
        # What the model sent may be past what `json` can write.
        return jsontext.as_utf8(jsontext.plain(body))


def _parsed(body: bytes) -> Json:
    limit_values(body)
    try:
        value = jsontext.loads(body)
    except jsontext.JsonError:
        raise Unreadable("It is not JSON.") from None
    if not isinstance(value, dict):
        raise Unreadable("It is not an object.")
    return value


async def let_through(provider: Provider, body: bytes, outbox: Outbox) -> ResponseHead:
    """A request that can return no call. Raises AppDisconnected or RequestError."""
    try:
        async with outbox.while_connected(), provider.ask(body) as response:
            return ResponseHead(response.status, response.headers, await response.body())
    except Unreadable as error:
        raise BadGateway(f"The provider's response cannot be read. {error}") from None
