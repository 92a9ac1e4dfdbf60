"""The routes under /turns: submit a model's proposed calls, and wait for their outcomes."""

from functools import partial

from django.db import Error
from django.http.response import HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.response import Response

from fcaudit.api import refusals
from fcaudit.api.base import ApiRequest, AsyncApiKeyView, as_uuid
from fcaudit.api.formats import answer
from fcaudit.api.serializers import TurnStateSerializer
from fcaudit.audit.privacy import words
from fcaudit.engine import turns
from fcaudit.engine.answers import Progress
from fcaudit.engine.database import threads
from fcaudit.engine.request import LONGEST_WAIT_S, TurnSerializer
from fcaudit.errors import RequestError, Unconfirmed
from fcaudit.models import Turn
from fcaudit.models.fields import ID_LENGTH
from fcaudit.policy.jsontext import printable, rough_size

_STATES = {200: TurnStateSerializer, 202: TurnStateSerializer}
_RETRY_KEY = OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER, description="Makes a retry safe.")
_TRACE = OpenApiParameter("traceparent", str, OpenApiParameter.HEADER, description="Puts the calls in a W3C trace.")
_LARGE_ANSWER = 2**18


class WaitSerializer(serializers.Serializer):
    wait_s = serializers.FloatField(default=0, min_value=0, max_value=LONGEST_WAIT_S)


class BaseTurnView(AsyncApiKeyView):
    """The base of the views that record turns.

    A client reads 429 and 503 as "nothing was recorded", and may then send the calls again as a new turn. So a retry
    with a recorded turn's Idempotency-Key is never throttled, and in an outage it is told that the outcome is
    unconfirmed.
    """

    scopes = ("turns",)

    @property
    def idempotency_key(self) -> str | None:
        return self.request.META.get("HTTP_IDEMPOTENCY_KEY")

    def spared_by_throttle(self, request: ApiRequest) -> bool:
        key = printable(self.idempotency_key or "", ID_LENGTH)
        recorded = Turn.objects.filter(app=self.caller.app)
        return bool(key) and recorded.filter(idempotency_key=turns.stored_idempotency_key(self.caller, key)).exists()

    def handle_exception(self, exc: Exception) -> Response:
        return super().handle_exception(Unconfirmed() if isinstance(exc, Error) and self.idempotency_key else exc)


class TurnCreateView(BaseTurnView):
    async def _submit(self, request: ApiRequest) -> Progress:
        document = None
        try:
            document = await request.read_data()
            prepare = partial(turns.prepare, self.caller, document, self.idempotency_key, trace=request.trace_header())
            submission, wait_s = await (threads.run_if_it_blocks if request.has_small_body else threads.run)(prepare)
            keep_words = None
            if self.caller.app.keep_words:
                keep_words = partial(words.keep, self.caller, submission, document["proposal"])
            return await turns.submit(submission, wait_s, self.hung_up, keep_words)
        except RequestError as error:
            await threads.run(refusals.record, self.caller, error, request.raw_body, document)
            raise

    @extend_schema(
        summary="Check, record and run a model's proposed calls",
        request=TurnSerializer,
        parameters=[_RETRY_KEY, _TRACE],
        responses=_STATES,
    )
    async def post(self, request: ApiRequest) -> HttpResponseBase:
        progress = await self._submit(request)
        return await _describe(self, progress)


class TurnDetailView(AsyncApiKeyView):
    scopes = ("turns",)

    @extend_schema(summary="A turn's present state", parameters=[WaitSerializer], responses=_STATES)
    async def get(self, request: ApiRequest, id: str) -> HttpResponseBase:
        query = WaitSerializer(data=request.query_params)
        query.is_valid(raise_exception=True)
        wait_s = query.validated_data["wait_s"]
        return await _describe(self, await turns.look(self.caller, as_uuid(id, "turn"), wait_s, self.hung_up))


async def _describe(view: AsyncApiKeyView, progress: Progress) -> HttpResponseBase:
    status = 200 if progress.ended else 202
    if rough_size([call.result for call in progress.calls]) < _LARGE_ANSWER:
        return answer(progress.as_json(), status)
    return view.streamed(await threads.run(progress.as_json), status)
